//! Streams a backup from the running advisor.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use perstep_proto::v1::admin_service_server::AdminService;
use perstep_proto::v1::{StreamBackupRequest, StreamBackupResponse};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use crate::store::Store;

/// Seals and retention wait for a backup, so a client may neither stall nor trickle for ever.
const LONGEST_STALL: Duration = Duration::from_secs(60);
const LONGEST_BACKUP: Duration = Duration::from_secs(6 * 3600);
/// A backup whose client has gone learns of it only when it has made its next frame.
const WAIT_FOR_TURN: Duration = Duration::from_secs(10);
const PIECE_BYTES: usize = 1 << 20;
const PIECES_AHEAD: usize = 4;

type Piece = Result<StreamBackupResponse, Status>;

pub struct Admin {
    store: Arc<dyn Store>,
    turn: Arc<Semaphore>,
    pub(super) longest_stall: Duration,
}

impl Admin {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, turn: Arc::new(Semaphore::new(1)), longest_stall: LONGEST_STALL }
    }
}

struct Pipe {
    pieces: mpsc::Sender<Piece>,
    runtime: Handle,
    longest_stall: Duration,
    began: Instant,
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.began.elapsed() > LONGEST_BACKUP {
            return Err(io::Error::other("it took over six hours; back up over a faster link"));
        }
        let length = bytes.len().min(PIECE_BYTES);
        let piece = Ok(StreamBackupResponse { data: bytes[..length].to_vec() });
        let sent = self.runtime.block_on(self.pieces.send_timeout(piece, self.longest_stall));
        sent.map(|()| length).map_err(|_| io::Error::other("the client stopped taking it"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tonic::async_trait]
impl AdminService for Admin {
    type StreamBackupStream = ReceiverStream<Piece>;

    async fn stream_backup(
        &self,
        _: Request<StreamBackupRequest>,
    ) -> Result<Response<Self::StreamBackupStream>, Status> {
        let turn = timeout(WAIT_FOR_TURN, self.turn.clone().acquire_owned()).await;
        let Ok(Ok(turn)) = turn else { return Err(Status::aborted("another backup is under way")) };
        let (pieces, stream) = mpsc::channel(PIECES_AHEAD);
        // Room is kept for the reason of a failure, so that giving it never waits.
        let last_word = pieces.clone().try_reserve_owned();
        let (store, longest_stall) = (self.store.clone(), self.longest_stall);
        let pipe =
            Pipe { pieces, runtime: Handle::current(), longest_stall, began: Instant::now() };
        tokio::task::spawn_blocking(move || {
            let outcome = super::write(&*store, pipe);
            drop(turn);
            match outcome {
                Ok(()) => tracing::info!("a backup has been sent"),
                Err(error) => {
                    let reason = format!("the backup was given up: {error:#}");
                    tracing::warn!("{reason}");
                    drop(last_word.map(|room| room.send(Err(Status::unavailable(reason)))));
                }
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}
