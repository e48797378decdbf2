//! Cuts lists into pages.
//!
//! A token holds the time of the first page, so that a period left open means the same on each,
//! and the id of the last item sent. The next page begins after that item wherever it now stands.

use perstep_proto::stable_id;
use tonic::Status;

const DEFAULT_SIZE: usize = 100;
pub const LARGEST_SIZE: usize = 1000;

pub struct Page {
    /// "Now" for this listing.
    pub now_ms: i64,
    pub size: usize,
    /// How many items came before, and a hash of the last one's id.
    after: Option<(usize, String)>,
}

impl Page {
    pub fn parse(size: u32, token: &str, now_ms: i64) -> Result<Self, Status> {
        let size = if size == 0 { DEFAULT_SIZE } else { (size as usize).min(LARGEST_SIZE) };
        if token.is_empty() {
            return Ok(Self { now_ms, size, after: None });
        }
        let parse = || {
            let (time, rest) = token.split_once('.')?;
            let (count, last) = rest.split_once('.')?;
            let then = i64::from_str_radix(time, 16)
                .ok()
                .filter(|then| (0..=now_ms * 2).contains(then))?;
            Some(Self {
                now_ms: then,
                size,
                after: Some((usize::from_str_radix(count, 16).ok()?, last.to_owned())),
            })
        };
        parse().ok_or_else(|| {
            Status::invalid_argument("the page token is not one that this advisor gave")
        })
    }

    /// Where in a list this page begins.
    pub fn start<T>(&self, items: &[T], id: impl Fn(&T) -> String) -> usize {
        let Some((count, last)) = &self.after else { return 0 };
        let position = items.iter().position(|item| stable_id([id(item)]) == *last);
        position.map_or(*count, |position| position + 1).min(items.len())
    }

    /// The token for the page that begins at `position`.
    pub fn token_at<T>(&self, items: &[T], position: usize, id: impl Fn(&T) -> String) -> String {
        let last = items[..position].last().map(|last| stable_id([id(last)]));
        format!("{:x}.{position:x}.{}", self.now_ms, last.unwrap_or_default())
    }

    /// This page of a list, and the token for the next.
    pub fn cut<T>(&self, mut items: Vec<T>, id: impl Fn(&T) -> String) -> (Vec<T>, Option<String>) {
        let start = self.start(&items, &id);
        let end = (start + self.size).min(items.len());
        let token = (end < items.len()).then(|| self.token_at(&items, end, id));
        (items.drain(start..end).collect(), token)
    }

    /// This page and each one after it.
    pub fn cut_all<T>(
        &self,
        items: Vec<T>,
        id: impl Fn(&T) -> String,
    ) -> Vec<(Vec<T>, Option<String>)> {
        let start = self.start(&items, &id);
        let ends = (start + self.size..items.len()).step_by(self.size);
        let tokens = Vec::from_iter(ends.map(|end| Some(self.token_at(&items, end, &id))));
        let mut items = items.into_iter().skip(start);
        let page = |token| (items.by_ref().take(self.size).collect(), token);
        tokens.into_iter().chain([None]).map(page).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(items: &[u32], token: &str) -> (Vec<u32>, Option<String>) {
        Page::parse(2, token, 1000).unwrap().cut(items.to_vec(), u32::to_string)
    }

    #[test]
    fn an_item_added_ahead_does_not_repeat_one_on_the_next_page() {
        let (first, token) = page(&[1, 2, 3], "");
        assert_eq!(first, [1, 2]);
        assert_eq!(page(&[0, 1, 2, 3], &token.unwrap()), (vec![3], None));
    }

    #[test]
    fn pages_cut_all_at_once_are_those_cut_one_by_one() {
        for length in 0..6 {
            let (items, mut token) = (Vec::from_iter(0..length), Some(String::new()));
            for one in Page::parse(2, "", 1000).unwrap().cut_all(items.clone(), u32::to_string) {
                assert_eq!(one, page(&items, &token.unwrap()));
                token = one.1;
            }
            assert_eq!(token, None);
        }
    }

    #[test]
    fn a_made_up_token_is_refused() {
        assert!(Page::parse(0, "page-2", 1000).is_err());
    }
}
