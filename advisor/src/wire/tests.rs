use std::fmt::Debug;

use perstep_proto::v1::{AgentHealth, Batch, Event, Loss, NodeInfo, Problem, PushRequest};

use super::*;
use crate::records::*;
use crate::scenario::one_batch;
use crate::store::Detail;

/// Every field is named and differs from its neighbours, so that a new one cannot be forgotten.
pub fn full_ledger() -> NodeHour {
    let causes = vec![CauseTime { cause: 2, basis: 1, seconds: 0.5 }, CauseTime::default()];
    let integral = |quantity| Integral { quantity, seconds: 1.5, sum: -2.5 };
    let logged = |sum| Some(Logged { steps: 3.0, sum });
    let tally = Tally {
        causes: causes.clone(),
        held_seconds: 2.0,
        steady_seconds: 3.0,
        steady_read_seconds: 4.0,
        steady_busy_seconds: 5.0,
        wait_logged_seconds: 6.0,
        steady_metered_seconds: 7.0,
        steady_joules: 8.0,
        integrals: vec![integral(1), integral(1003)],
        stall_integrals: vec![integral(-1)],
        steady_unexplained_seconds: 11.0,
        peer_stall_seconds: 12.0,
        peer_unexplained_seconds: 13.0,
    };
    let steps = StepTally {
        steps: 1.0,
        wall_seconds: 2.0,
        stated_seconds: 3.0,
        arrival_steps: 4.0,
        single_steps: 5.0,
        single_sum: 6.0,
        single_squares: 7.0,
        wait: logged(8.0),
        device_tflop: logged(9.0),
        device_tokens: logged(10.0),
        histogram: [-300, 0, 7].map(|index| Bucket { index, steps: 1.0, seconds: 2.0 }).into(),
        losses_not_finite: 12,
        tokens: logged(13.0),
        samples: logged(14.0),
        not_finite_tail: logged(15.0),
        not_finite_tail_reports: 16,
    };
    let (device_id, job_id, model) = (String::from("GPU-é"), String::from("job"), "h100");
    let rank = Rank {
        device_id: device_id.clone(),
        index: 2,
        rank: Some(0),
        causes,
        delaying_seconds: 5.0,
        arithmetic: Some(integral(1000)),
    };
    let entry = Entry {
        job_id: job_id.clone(),
        model: model.into(),
        node_devices: 8,
        devices: 4,
        working_devices: 3,
        tally: Some(tally),
        steps: Some(steps),
        ranks: vec![rank, Rank::default()],
    };
    let (seconds, clocked_seconds, mhz_seconds) = (3.0, 4.0, 5.0);
    let condition = Condition {
        device_id,
        index: 2,
        model: model.into(),
        levels: vec![Level { metric: 17, last: -2, most: 700, steady_minutes: 60 }],
        spells: vec![Spell {
            job_id,
            restraint: 3,
            seconds,
            clocked_seconds,
            mhz_seconds,
            last_ms: 6,
        }],
        incidents: vec![Incident { kind: 1, code: Some(79), ..Incident::default() }],
        read_ms: Some(0),
        unread_seconds: 8.0,
    };
    let labels = [("pool".into(), "a".into())].into();
    NodeHour {
        start_ms: 1 << 40,
        analysis_version: 2,
        node: Some(NodeInfo { id: "node".into(), labels, ..NodeInfo::default() }),
        weight: 4,
        entries: vec![Entry::default(), entry],
        conditions: vec![condition],
    }
}

pub fn full_request() -> PushRequest {
    let Batch { roster, mut frames, holdings, .. } = one_batch();
    frames.truncate(2);
    frames.iter_mut().for_each(|frame| frame.columns[0].values[0] = -1);
    let batch = Batch {
        run_id: "run".into(),
        sequence: 2,
        from_ms: 3,
        to_ms: 4,
        boot_id: "boot".into(),
        uptime_ms: 6,
        roster,
        frames,
        holdings,
        steps: vec![Default::default()],
        events: vec![Event { time_ms: 5, ..Event::default() }],
        losses: vec![Loss { batches: 1, ..Loss::default() }],
        problems: vec![Problem { reason: "why".into(), ..Problem::default() }],
    };
    PushRequest { batch: Some(batch), health: Some(AgentHealth::default()) }
}

pub fn assert_same<M: Message + Default + Clone>(
    full: &M,
    bytes: &[u8],
    refill: impl FnOnce(&mut M, &[u8]) -> Result<(), DecodeError>,
) {
    let mut used = full.clone();
    let found = refill(&mut used, bytes).map(|()| used.encode_to_vec());
    assert_eq!(found, M::decode(bytes).map(|it| it.encode_to_vec()), "{bytes:?}");
}

/// Cuts, changes and repeats the bytes in many ways, and decodes each over the whole message.
fn assert_like_prost<M: Message + Default + Clone + Debug>(
    full: &M,
    mut refill: impl FnMut(&mut M, &[u8]) -> Result<(), DecodeError>,
) {
    let whole = full.encode_to_vec();
    let changed =
        |at: usize, bits: u8| [&whole[..at], &[whole[at] ^ bits], &whole[at + 1..]].concat();
    let damaged = (0..whole.len())
        .flat_map(|at| [whole[..at].to_vec(), changed(at, 1), changed(at, 8), changed(at, 0x80)]);
    for bytes in damaged.chain([whole.repeat(2)]) {
        assert_same(full, &bytes, &mut refill);
    }
}

#[test]
fn every_field_is_read_without_falling_back_on_prost() {
    let (mut ledger, mut request) = (NodeHour::default(), PushRequest::default());
    let read = |it: &mut _, input: &mut Input<'_>| ledger::node_hour(it, input, Detail::Whole);
    assert!(whole(&mut ledger, &full_ledger().encode_to_vec(), read));
    assert!(whole(&mut request, &full_request().encode_to_vec(), |it, input| {
        Spare::default().request(it, input);
    }));
    assert_eq!((ledger, request), (full_ledger(), full_request()));
}

#[test]
fn any_bytes_give_what_prost_gives_and_nothing_of_the_message_before() {
    assert_like_prost(&full_ledger(), |ledger, bytes| refill_ledger(ledger, bytes, Detail::Whole));
    let mut spare = Spare::default();
    assert_like_prost(&full_request(), |request, bytes| spare.refill_request(request, bytes));
}

#[test]
fn what_is_not_needed_is_left_out_and_the_rest_is_whole() {
    let (mut found, mut expected) = (full_ledger(), full_ledger());
    let bytes = expected.encode_to_vec();
    expected.conditions.clear();
    refill_ledger(&mut found, &bytes, Detail::Ranks).unwrap();
    assert_eq!(found, expected);
    expected.entries[1].ranks.clear();
    refill_ledger(&mut found, &bytes, Detail::Sums).unwrap();
    assert_eq!(found, expected);
}
