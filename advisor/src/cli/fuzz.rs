//! The values of flags: numbers, the specs of `perstep compare`, times and addresses.

use super::{spec, values};
use crate::period::timestamp;

pub fn value(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let numbers = [spec::amount, spec::share, spec::parameters].map(|parse| parse(&text));
    assert!(numbers.iter().flatten().all(|number| number.is_finite()), "{numbers:?}");
    if let Ok(placement) = spec::placement(&text) {
        assert!(!placement.accelerator.is_empty());
    }
    if let Ok(ms) = values::since(&text) {
        crate::render::moment(Some(timestamp(ms)));
    }
    let _ = (values::duration(&text), values::address(&text));
}
