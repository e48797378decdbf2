//! One connection to the advisor, with the batches that await an answer on it.

use std::collections::VecDeque;
use std::time::Duration;

use perstep_proto::transport::{Fault, Target};
use perstep_proto::v1::ingest_service_client::IngestServiceClient;
use perstep_proto::v1::{AgentHealth, Batch, PushRequest, PushResponse};
use prost::Message;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::dates::{Telling, keep_asking};
use crate::spool::Ticket;

/// Enough in flight for the advisor to commit many at once; few enough that a live batch waits
/// behind little of a backlog.
const WINDOW_BATCHES: usize = 64;
const WINDOW_BYTES: usize = 2 << 20;
/// An advisor that answers pings but no batch for this long is taken to be stuck.
const ANSWER_DEADLINE: Duration = Duration::from_secs(30);
/// How long `check` waits for the advisor.
const PROBE_DEADLINE: Duration = Duration::from_secs(3);

pub enum Event {
    /// The first telling of the time, after which batches may be sent.
    Connected(Telling),
    Told(Telling),
    Answered {
        ticket: Ticket,
        refusal: Option<String>,
    },
    Failed(Fault),
}

enum Signal {
    Told(Telling),
    Response(PushResponse),
    Ended(Fault),
}

struct Sent {
    ticket: Ticket,
    run_id: String,
    sequence: u64,
    bytes: usize,
}

/// Dropping it closes the connection. The window bounds both of its channels.
pub struct Session {
    _task: JoinSet<()>,
    requests: mpsc::UnboundedSender<PushRequest>,
    signals: mpsc::UnboundedReceiver<Signal>,
    connected: bool,
    in_flight: VecDeque<Sent>,
    deadline: Instant,
}

impl Session {
    pub fn open(target: Target) -> Self {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let (report, signals) = mpsc::unbounded_channel();
        let mut task = JoinSet::new();
        task.spawn(async move {
            let fault = push(&target, outgoing, &report).await.err();
            let fault = fault.unwrap_or_else(|| Fault::passing("it closed the stream"));
            let _ = report.send(Signal::Ended(fault));
        });
        let (in_flight, deadline) = (VecDeque::new(), Instant::now() + ANSWER_DEADLINE);
        Self { _task: task, requests, signals, connected: false, in_flight, deadline }
    }

    pub fn has_room(&self) -> bool {
        self.connected
            && self.in_flight.len() < WINDOW_BATCHES
            && self.in_flight.iter().map(|sent| sent.bytes).sum::<usize>() < WINDOW_BYTES
    }

    /// Whether it is connected and everything sent has been answered.
    pub fn is_idle(&self) -> bool {
        self.connected && self.in_flight.is_empty()
    }

    pub fn send(&mut self, ticket: Ticket, batch: Batch, health: AgentHealth) {
        if self.in_flight.is_empty() {
            self.deadline = Instant::now() + ANSWER_DEADLINE;
        }
        let (run_id, bytes) = (batch.run_id.clone(), batch.encoded_len());
        self.in_flight.push_back(Sent { ticket, run_id, sequence: batch.sequence, bytes });
        // If the stream has ended, the next event says so.
        let _ = self.requests.send(PushRequest { batch: Some(batch), health: Some(health) });
    }

    /// What happens next. Cancelling the wait loses nothing. After `Failed` the session is over.
    pub async fn event(&mut self) -> Event {
        let signal = match self.is_idle() {
            true => Ok(self.signals.recv().await),
            false => timeout_at(self.deadline, self.signals.recv()).await,
        };
        match signal {
            Ok(Some(Signal::Told(time))) if self.connected => Event::Told(time),
            Ok(Some(Signal::Told(time))) => {
                self.connected = true;
                Event::Connected(time)
            }
            Ok(Some(Signal::Response(response))) => match self.in_flight.pop_front() {
                Some(sent)
                    if sent.sequence == response.sequence && sent.run_id == response.run_id =>
                {
                    self.deadline = Instant::now() + ANSWER_DEADLINE;
                    Event::Answered { ticket: sent.ticket, refusal: response.refusal }
                }
                _ => Event::Failed(Fault::passing("it answered a batch out of turn")),
            },
            Ok(Some(Signal::Ended(fault))) => Event::Failed(fault),
            Ok(None) => Event::Failed(Fault::passing("the connection ended")),
            Err(_) => Event::Failed(Fault::silence(ANSWER_DEADLINE)),
        }
    }
}

async fn push(
    target: &Target,
    outgoing: mpsc::UnboundedReceiver<PushRequest>,
    report: &mpsc::UnboundedSender<Signal>,
) -> Result<(), Fault> {
    let mut client = IngestServiceClient::new(target.connect().await?);
    let asker = client.clone();
    // On a stream of its own, since a proxy may hold the headers back until the first answer.
    let ask = |headers| {
        let (mut asker, mut request) =
            (asker.clone(), tonic::Request::new(tokio_stream::empty::<PushRequest>()));
        *request.metadata_mut() = headers;
        async move { Ok::<_, Fault>(asker.push(request).await?.into_parts().0) }
    };
    let answers = async {
        let mut responses = client.push(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
        while let Some(response) = responses.message().await? {
            let _ = report.send(Signal::Response(response));
        }
        Ok(())
    };
    tokio::select! {
        outcome = answers => outcome,
        Err(fault) = keep_asking(ask, |time| drop(report.send(Signal::Told(time)))) => Err(fault),
    }
}

/// Opens a stream and closes it empty, which shows that an advisor and not just a port answers.
pub async fn probe(target: &Target) -> Result<(), Fault> {
    let (_, nothing) = mpsc::unbounded_channel();
    let unheard = mpsc::unbounded_channel().0;
    timeout(PROBE_DEADLINE, push(target, nothing, &unheard))
        .await
        .map_err(|_| Fault::silence(PROBE_DEADLINE))?
}
