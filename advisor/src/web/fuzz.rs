//! Any address is refused, or gives a period in the past and links that hold no markup.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use axum::extract::FromRequestParts;
use axum::http::Request;

use super::asked::Asked;

pub fn address(input: &[u8]) {
    let Ok(request) = Request::get(input).body(()) else { return };
    let (mut parts, ()) = request.into_parts();
    let reading = pin!(Asked::from_request_parts(&mut parts, &()));
    let Poll::Ready(asked) = reading.poll(&mut Context::from_waker(Waker::noop())) else {
        panic!("reading an address waits for something");
    };
    let Ok(asked) = asked else { return };
    assert!(asked.period.from >= 0 && asked.period.ms() > 0);
    assert!(!asked.paged(&[0; 9], 2).0.is_empty());
    assert!(!asked.at("/jobs").contains(['<', '"', ' ']));
    asked.finds([asked.span().as_str()].into_iter());
}
