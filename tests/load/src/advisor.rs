//! Pushes each node's batches on its own connection, as its agent would.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, bail};
use perstep_load::node::Node;
use perstep_proto::transport::{Connection, Target};
use perstep_proto::v1::ingest_service_client::IngestServiceClient;
use perstep_proto::v1::{AgentHealth, PushRequest};
use prost::Message;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::plan::Plan;
use crate::totals::Totals;

/// An agent has at most this many batches without an answer.
const WINDOW: usize = 64;
/// Without a pace, the whole fleet has about this many, which keeps the nodes in step.
const UNPACED_WINDOW: usize = 1024;

pub fn send(plan: Plan, address: &str, until_eof: bool) -> Result<Totals> {
    let input = until_eof.then(|| thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink())));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, async {
        let mut connected = Vec::new();
        for node in plan.nodes() {
            let connection = Target::at(address).connect().await;
            connected.push((node, connection.with_context(|| format!("cannot reach {address}"))?));
        }
        let unpaced = (UNPACED_WINDOW / connected.len()).clamp(1, WINDOW);
        let window = plan.speed.map_or(unpaced, |_| WINDOW);
        let began = Instant::now();
        let run = Rc::new(Run { plan, window, began, input, totals: RefCell::default() });
        let mut streams = JoinSet::new();
        for (node, connection) in connected {
            streams.spawn_local(run.clone().push(node, connection));
        }
        while let Some(outcome) = streams.join_next().await {
            outcome??;
        }
        Ok(run.totals.take())
    })
}

struct Run {
    plan: Plan,
    window: usize,
    began: Instant,
    /// Once this has ended, each node sends one more batch.
    input: Option<JoinHandle<io::Result<u64>>>,
    totals: RefCell<Totals>,
}

impl Run {
    async fn push(self: Rc<Self>, node: Node, connection: Connection) -> Result<()> {
        let (requests, outgoing) = mpsc::unbounded_channel::<PushRequest>();
        let mut client = IngestServiceClient::new(connection);
        let mut answers = client.push(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
        let (mut numbers, mut unanswered) = (self.plan.batches(&node), VecDeque::new());
        while !(numbers.is_empty() && unanswered.is_empty()) {
            let due = self.plan.due(node.end_ms(numbers.start)).map(|after| self.began + after);
            let may_send = !numbers.is_empty() && unanswered.len() < self.window;
            tokio::select! {
                () = until(due), if may_send => {
                    let batch = node.batch(numbers.start);
                    let is_last = self.input.as_ref().is_some_and(JoinHandle::is_finished);
                    numbers.start = if is_last { numbers.end } else { numbers.start + 1 };
                    let mut totals = self.totals.borrow_mut();
                    totals.count(&batch);
                    totals.bytes += batch.encoded_len();
                    totals.behind = totals.behind.max(due.map(|due| due.elapsed()).unwrap_or_default());
                    unanswered.push_back(Instant::now());
                    let health = Some(AgentHealth { sent_ms: batch.to_ms, ..AgentHealth::default() });
                    // If the stream has ended, its next answer says why.
                    let _ = requests.send(PushRequest { batch: Some(batch), health });
                }
                answer = answers.message() => {
                    if let Some(refusal) = answer?.context("the advisor closed a stream")?.refusal {
                        bail!("the advisor refused a batch: {refusal}");
                    }
                    let sent = unanswered.pop_front().context("an answer came without a batch")?;
                    self.totals.borrow_mut().waits.push(sent.elapsed());
                }
            }
        }
        Ok(())
    }
}

async fn until(due: Option<Instant>) {
    if let Some(due) = due {
        sleep_until(due).await;
    }
}
