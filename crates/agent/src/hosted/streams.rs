//! Carrying a socket over an HTTP/2 stream.

use std::future::poll_fn;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::{Bytes, BytesMut};
use h2::{Ping, PingPong, RecvStream, SendStream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};

/// What one stream may have on its way. The connection's own window is as wide as can be, so that streams whose
/// readers have stalled hold up no other.
pub const STREAM_WINDOW: u32 = 512 << 10;
pub const CONNECTION_WINDOW: u32 = 1 << 30;
const PIECE: usize = 16 << 10;
/// Also keeps the mapping of a NAT alive.
const PING_PERIOD: Duration = Duration::from_secs(5);
const PING_DEADLINE: Duration = Duration::from_secs(15);

/// Ends when both directions have, or either is lost.
pub async fn carry(socket: impl AsyncRead + AsyncWrite, send: SendStream<Bytes>, receive: RecvStream) -> Result<()> {
    let (reader, writer) = tokio::io::split(socket);
    tokio::try_join!(send_all(reader, send), receive_all(receive, writer)).map(drop)
}

async fn send_all(mut reader: impl AsyncRead + Unpin, mut send: SendStream<Bytes>) -> Result<()> {
    loop {
        let mut piece = BytesMut::with_capacity(PIECE);
        let length = tokio::select! {
            length = reader.read_buf(&mut piece) => length?,
            // What has arrived before the reset is still delivered by the other direction.
            _ = poll_fn(|context| send.poll_reset(context)) => return Ok(()),
        };
        if length == 0 {
            _ = send.send_data(Bytes::new(), true);
            return Ok(());
        }
        while !piece.is_empty() {
            send.reserve_capacity(piece.len());
            while send.capacity() == 0 {
                let Some(Ok(_)) = poll_fn(|context| send.poll_capacity(context)).await else { return Ok(()) };
            }
            send.send_data(piece.split_to(send.capacity().min(piece.len())).freeze(), false)?;
        }
    }
}

async fn receive_all(mut receive: RecvStream, mut writer: impl AsyncWrite + Unpin) -> Result<()> {
    while let Some(piece) = receive.data().await.transpose()? {
        writer.write_all(&piece).await?;
        receive.flow_control().release_capacity(piece.len())?;
    }
    Ok(writer.shutdown().await?)
}

/// Fails once the other side has fallen silent.
pub async fn keep_alive(pings: Option<PingPong>) -> Result<()> {
    let mut pings = pings.context("the tunnel cannot ping")?;
    loop {
        sleep(PING_PERIOD).await;
        timeout(PING_DEADLINE, pings.ping(Ping::opaque())).await.context("the other side has fallen silent")??;
    }
}
