//! Keeps the later pages of a long list, which cost as much to work out as the whole list does.
//!
//! A page is given once. One that is not here, for whatever reason, is worked out afresh.

use std::any::{Any, TypeId};
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use perstep_proto::v1::*;
use prost::Message;
use tokio::time::{Instant, sleep};

use super::AT_ONCE;

/// Long enough for a client to read a large fleet's list to its end.
const KEPT_FOR: Duration = Duration::from_secs(60);

/// A longer list is kept encoded, which takes a third of the memory and three times the work.
const MOST_PLAIN_ITEMS: usize = 8000;

/// A request for one page of a list.
pub trait Paged: Message + Clone + 'static {
    type Page: Message + Default + 'static;

    /// The request for the page after this one.
    fn after(&self, page: &Self::Page) -> Self;

    fn items(page: &Self::Page) -> usize;
}

impl Paged for ListJobsRequest {
    type Page = ListJobsResponse;

    fn items(page: &Self::Page) -> usize {
        page.jobs.len()
    }

    fn after(&self, page: &Self::Page) -> Self {
        Self { page_token: page.next_page_token().into(), ..self.clone() }
    }
}

impl Paged for ListRecommendationsRequest {
    type Page = ListRecommendationsResponse;

    fn items(page: &Self::Page) -> usize {
        page.recommendations.len() + page.abstentions.len()
    }

    fn after(&self, page: &Self::Page) -> Self {
        Self { page_token: page.next_page_token().into(), ..self.clone() }
    }
}

/// Pages or their bytes, by the type and the encoding of the request for each.
type List = HashMap<(TypeId, Vec<u8>), Box<dyn Any + Send>>;

#[derive(Default)]
pub struct Later {
    /// Oldest first, each with when it was made.
    lists: Mutex<VecDeque<(Instant, List)>>,
}

impl Later {
    fn lists(&self) -> MutexGuard<'_, VecDeque<(Instant, List)>> {
        self.lists.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take<R: Paged>(&self, request: &R) -> Option<R::Page> {
        let key = (TypeId::of::<R>(), request.encode_to_vec());
        let page = self.lists().iter_mut().find_map(|(_, list)| list.remove(&key))?;
        match page.downcast() {
            Ok(plain) => Some(*plain),
            Err(other) => R::Page::decode(&other.downcast_ref::<Vec<u8>>()?[..]).ok(),
        }
    }

    /// Gives the first of `pages`, which answers `request`, and keeps the rest.
    pub fn keep<R: Paged>(self: &Arc<Self>, request: &R, pages: Vec<R::Page>) -> R::Page {
        let plain = pages.iter().map(R::items).sum::<usize>() <= MOST_PLAIN_ITEMS;
        let mut pages = pages.into_iter();
        let (first, mut list) = (pages.next().unwrap_or_default(), List::new());
        let mut next = request.after(&first);
        for page in pages {
            let key = (TypeId::of::<R>(), next.encode_to_vec());
            next = request.after(&page);
            list.insert(key, if plain { Box::new(page) } else { Box::new(page.encode_to_vec()) });
        }
        if !list.is_empty() {
            let (mut lists, later) = (self.lists(), self.clone());
            lists.retain(|(_, list)| !list.is_empty());
            if lists.len() >= AT_ONCE {
                lists.pop_front();
            }
            lists.push_back((Instant::now(), list));
            tokio::spawn(async move {
                sleep(KEPT_FOR).await;
                later.lists().retain(|(made, _)| made.elapsed() < KEPT_FOR);
            });
        }
        first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pages(name: &str) -> Vec<ListJobsResponse> {
        so_many(name, 3)
    }

    fn so_many(name: &str, count: usize) -> Vec<ListJobsResponse> {
        let page = |at| ListJobsResponse {
            jobs: vec![Job { id: format!("{name}{at}"), ..Job::default() }],
            next_page_token: (at + 1 < count).then(|| format!("{name}{at}")),
        };
        (0..count).map(page).collect()
    }

    #[tokio::test]
    async fn a_long_list_comes_back_whole() {
        let (later, request) = (Arc::<Later>::default(), ListJobsRequest::default());
        let all = so_many("long", MOST_PLAIN_ITEMS + 1);
        let first = later.keep(&request, all.clone());
        let pages = std::iter::successors(Some(first), |page| later.take(&request.after(page)));
        assert_eq!(Vec::from_iter(pages), all);
    }

    #[tokio::test]
    async fn later_pages_go_once_to_the_same_request_and_only_the_newest_lists_are_kept() {
        let (later, request) = (Arc::<Later>::default(), ListJobsRequest::default());
        let oldest = later.keep(&request, pages("oldest"));
        let first = later.keep(&request, pages("a"));
        for other in 1..AT_ONCE {
            later.keep(&request, pages(&other.to_string()));
        }
        assert_eq!(later.take(&request.after(&oldest)), None);
        assert_eq!(later.take(&request), None);
        assert_eq!(later.take(&ListJobsRequest { page_size: 7, ..request.after(&first) }), None);
        let second = later.take(&request.after(&first)).unwrap();
        let third = later.take(&request.after(&second)).unwrap();
        assert_eq!(later.take(&request.after(&first)), None);
        assert_eq!(pages("a"), [first, second, third]);
    }
}
