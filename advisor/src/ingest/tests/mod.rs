mod documented;
mod hostile;
mod refusals;

use std::sync::Arc;

use perstep_proto::v1::{Batch, PushRequest};
use prost::Message;

use super::admit::Door;
use crate::analysis::facts;
use crate::metrics::Intake;

/// The batch as it would be stored, or its refusal.
fn admit(door: &Door, batch: Batch, now_ms: i64) -> Result<Batch, String> {
    let bytes = PushRequest { batch: Some(batch), health: None }.encode_to_vec();
    let (answer, batch) = door.admit(&bytes, bytes.len(), |_, _| Ok(now_ms)).unwrap();
    batch.map(|it| Batch::decode(&it.bytes[..]).unwrap()).ok_or_else(|| answer.refusal.unwrap())
}

/// What an advisor would store of the batch.
pub fn admitted(batch: Batch, now_ms: i64) -> Result<Batch, String> {
    admit(&Door::default(), batch, now_ms)
}

/// Fails unless an advisor would store the whole batch.
pub fn check(batch: &Batch, now_ms: i64) -> Result<(), String> {
    let intake = Arc::new(Intake::default());
    admit(&Door::new(intake.clone()), batch.clone(), now_ms)?;
    let rejected = intake.rejected_of(facts::node_id(batch));
    rejected.map_or(Ok(()), |count| Err(format!("{count} readings were rejected")))
}
