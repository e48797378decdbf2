//! A connection, with or without TLS, that the gate can cut whatever it is doing.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::either::Either;
use tokio_util::sync::WaitForCancellationFutureOwned;
use tonic::transport::server::Connected;

use super::{Gate, Peer};

/// The first byte of a TLS handshake, which begins no HTTP request.
const HANDSHAKE: u8 = 0x16;

type Stream = Either<TcpStream, Box<tokio_rustls::server::TlsStream<TcpStream>>>;

pub struct Connection {
    stream: Stream,
    peer: Arc<Peer>,
    closed: Pin<Box<WaitForCancellationFutureOwned>>,
    _place: OwnedSemaphorePermit,
}

impl Connection {
    /// Absent if the client leaves without a word, as a port check does. One that speaks plain
    /// HTTP to a TLS port is let through, for the gate to tell it so in its own protocol.
    pub(super) async fn open(
        gate: &Gate,
        socket: TcpStream,
        peer: Arc<Peer>,
        place: OwnedSemaphorePermit,
    ) -> Result<Option<Self>> {
        let mut first = [0];
        if !matches!(socket.peek(&mut first).await, Ok(1)) || socket.set_nodelay(true).is_err() {
            return Ok(None);
        }
        let stream = match &gate.keyring {
            Some(keyring) if gate.requires_tls && first == [HANDSHAKE] => {
                let acceptor = keyring.borrow().acceptor()?;
                let stream = acceptor.accept(socket).await?;
                let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
                peer.handshake.get_or_init(|| chain.to_vec());
                Either::Right(Box::new(stream))
            }
            _ => Either::Left(socket),
        };
        let closed = Box::pin(peer.closed.clone().cancelled_owned());
        Ok(Some(Self { stream, peer, closed, _place: place }))
    }

    /// The stream, unless the connection was cut. A later cut wakes the caller.
    fn uncut(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut Stream>> {
        match self.closed.as_mut().poll(context) {
            Poll::Ready(()) => Err(io::ErrorKind::ConnectionAborted.into()),
            Poll::Pending => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.peer.closed.cancel();
    }
}

impl Connected for Connection {
    type ConnectInfo = Arc<Peer>;

    fn connect_info(&self) -> Arc<Peer> {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().uncut(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().uncut(context)?.poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().uncut(context)?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().uncut(context)?.poll_shutdown(context)
    }
}
