use perstep_proto::v1::{Holding, Step};
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

fn any_reading() -> impl Strategy<Value = (i32, u32, f32, i64, i64)> {
    let likely = (0..9000i64, 0..900i64, 0.0..1.0f32).prop_map(|(min, range, part)| {
        (1, 60_000, min as f32 + part * range as f32, min, min + range)
    });
    let wild = any::<(i32, u32, u32, i64, i64)>()
        .prop_map(|(quantity, ms, mean, min, max)| (quantity, ms, f32::from_bits(mean), min, max));
    prop_oneof![likely, wild, Just((2, 60_000, 7.0, 7, 7)), Just((0, 0, -0.0, i64::MIN, i64::MAX))]
}

fn any_span() -> impl Strategy<Value = Span> {
    let track = || prop_oneof![vec(any::<u8>(), 0..66), vec(160..170u8, 60), vec(Just(9), 0..3)];
    let lists =
        (vec(0..3u32, 0..2), vec(any_reading(), 0..4), [track(), track(), track(), track()]);
    (any::<[u32; 3]>(), lists).prop_map(|([device, from_ms, to_ms], (holders, read, tracks))| {
        let [duty_by_second, awake_by_second, writing_by_second, input_wait_by_second] = tracks;
        Span {
            device,
            from_ms,
            to_ms,
            holders,
            quantities: read.iter().map(|it| it.0).collect(),
            sources: read.iter().map(|it| it.0 / 2).collect(),
            covered_ms: read.iter().map(|it| it.1).collect(),
            means: read.iter().map(|it| it.2).collect(),
            minima: read.iter().map(|it| it.3).collect(),
            maxima: read.iter().map(|it| it.4).collect(),
            duty_by_second,
            awake_by_second,
            writing_by_second,
            input_wait_by_second,
        }
    })
}

fn any_minute() -> impl Strategy<Value = Minute> {
    let holding = any::<(Option<u32>, i64)>().prop_map(|(device, to_ms)| Holding {
        device,
        to_ms,
        ..Holding::default()
    });
    let step = any::<(u64, Option<f64>)>().prop_map(|(number, step_seconds)| Step {
        number,
        step_seconds,
        ..Step::default()
    });
    (any::<i64>(), vec(any_span(), 0..4), vec(holding, 0..4), vec(step, 0..4)).prop_map(
        |(start_ms, spans, holdings, steps)| {
            let events = vec![Default::default(); steps.len() / 2];
            Minute { start_ms, spans, holdings, steps, events, ..Minute::default() }
        },
    )
}

proptest! {
    /// As bytes, since a mean may be no number.
    #[test]
    fn any_minute_comes_back_bit_for_bit(mut minute in any_minute(), uneven in 0..9usize) {
        minute.spans.iter_mut().skip(uneven).for_each(|span| span.minima.push(1));
        prop_assert_eq!(unpack(pack(&minute)).unwrap().encode_to_vec(), minute.encode_to_vec());
    }

    #[test]
    fn cut_bits_are_refused_and_changed_ones_do_no_harm(minute in any_minute(), at: usize, flip: u8) {
        let mut stored = pack(&minute);
        prop_assume!(stored.packed.len() > 1);
        let at = at % (stored.packed.len() - 1);
        let cut = Minute { packed: stored.packed[..=at].to_vec(), ..stored.clone() };
        prop_assert!(unpack(cut).is_err());
        stored.packed[at] ^= flip;
        let _ = unpack(stored);
    }
}

#[test]
fn a_device_that_reads_as_its_neighbour_does_costs_a_bit_a_quantity() {
    let span = |device| Span {
        device,
        to_ms: 60_000,
        quantities: (1..=48).collect(),
        sources: vec![1; 48],
        covered_ms: vec![60_000; 48],
        means: vec![700.0; 48],
        minima: vec![700; 48],
        maxima: vec![700; 48],
        ..Span::default()
    };
    let bytes = |devices| {
        pack(&Minute { spans: (0..devices).map(span).collect(), ..Minute::default() }).packed.len()
    };
    assert!(bytes(8) - bytes(1) <= 7 * (6 + 2));
}
