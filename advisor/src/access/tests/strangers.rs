use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_stream::StreamExt;

use super::*;

#[tokio::test]
async fn a_connection_with_no_admitted_request_is_closed_at_its_deadline() {
    let made = Made::new();
    let mut listener = Listener::bind(([127, 0, 0, 1], 0).into(), made.gate().into()).unwrap();
    listener.probation = Duration::from_millis(300);
    let address = listener.address;
    let (mut connections, accepting) = listener.split();
    tokio::spawn(accepting);
    tokio::spawn(async move {
        while let Some(Ok(mut connection)) = connections.next().await {
            tokio::spawn(async move { connection.read_to_end(&mut Vec::new()).await });
        }
    });
    for beginning in [&b""[..], b"\x16\x03\x01", b"PRI * HTTP/2.0"] {
        let mut client = TcpStream::connect(address).await.unwrap();
        client.write_all(beginning).await.unwrap();
        let closed = timeout(Duration::from_secs(60), client.read_to_end(&mut Vec::new())).await;
        assert!(closed.is_ok(), "{beginning:?}");
    }
}
