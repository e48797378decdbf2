//! Any log gives the same steps however it is cut into reads, and only figures that can be true.

use std::sync::LazyLock;

use perstep_config::StepPattern;
use perstep_proto::v1::Step;

use super::events::checksum;
pub use super::follow::fuzz::charts;
use super::{Beginning, LogReader, RunFacts};
use crate::fuzz::pieces;

pub fn text(log: &[u8]) {
    check(log, &[]);
}

pub fn pattern(log: &[u8]) {
    static PATTERN: LazyLock<StepPattern> = LazyLock::new(|| {
        let text = r"e(?<epoch>\S+) (?<step>\S+)/(?<total>\S+) (?<ms>\S+) (?<data_wait>\S+)";
        text.parse().unwrap()
    });
    check(log, std::slice::from_ref(&PATTERN));
}

/// Each piece becomes a TensorBoard record, whose checksums no fuzzer would guess.
pub fn events(input: &[u8]) {
    let record = |payload: &[u8]| {
        let length = (payload.len() as u64).to_le_bytes();
        [&length[..], &checksum(&length), payload, &checksum(payload)].concat()
    };
    let [payloads @ .., damage] = pieces::<7>(input);
    let records = payloads.map(record).concat();
    check(&[&records[..], damage, &records].concat(), &[]);
}

fn check(log: &[u8], patterns: &[StepPattern]) {
    let whole = read(log, patterns, usize::MAX);
    for step in &whole.0 {
        let times = [step.clock_seconds, step.step_seconds, step.data_wait_seconds];
        let work = [step.tokens, step.samples, step.device_tflops, step.device_tokens_per_second];
        let mut figures = times.into_iter().chain(work).flatten();
        assert!(figures.all(|figure| figure.is_finite() && figure >= 0.0), "{step:?}");
        assert_ne!(step.covered, Some(0));
    }
    assert_eq!(read(log, patterns, 16 + log.len() % 23), whole);
}

fn read(log: &[u8], patterns: &[StepPattern], chunk_bytes: usize) -> (Vec<Step>, RunFacts) {
    let mut reader = LogReader::with_patterns(Beginning::Seen, patterns);
    let mut steps = Vec::from_iter(log.chunks(chunk_bytes).flat_map(|it| reader.feed(it, None)));
    steps.extend(reader.finish(None));
    (steps, reader.facts().clone())
}
