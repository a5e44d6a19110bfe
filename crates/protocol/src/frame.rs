//! The wire format: a greeting line from the node, then frames of call number, kind, length and payload.

use std::io;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;

/// The node's first line. Its number is the protocol's version.
pub const GREETING: &str = "skeg-node-protocol 1";
pub(crate) const CHUNK: usize = 256 << 10;
pub(crate) const PIPE_SIZE: usize = 1 << 20;
const LARGEST_PAYLOAD: u32 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A call's name, a newline and its JSON.
    Request,
    /// The JSON of a call's answer.
    Reply,
    Data,
    /// The sender's body is complete.
    End,
    /// The call or the sender's body failed; the payload says why.
    Failure,
    /// The caller wants no more of the answer.
    Cancel,
    Ping,
}

const KINDS: [Kind; 7] = [Kind::Request, Kind::Reply, Kind::Data, Kind::End, Kind::Failure, Kind::Cancel, Kind::Ping];

pub(crate) struct Frame {
    pub call: u32,
    pub kind: Kind,
    pub payload: Bytes,
}

impl Frame {
    pub fn new(call: u32, kind: Kind, payload: impl Into<Bytes>) -> Self {
        Self { call, kind, payload: payload.into() }
    }

    /// Refuses a payload that the other side would take for a broken stream.
    pub fn checked(call: u32, kind: Kind, payload: impl Into<Bytes>) -> anyhow::Result<Self> {
        let frame = Self::new(call, kind, payload);
        let fits = frame.payload.len() <= LARGEST_PAYLOAD as usize;
        anyhow::ensure!(fits, "the message is larger than {} MiB", LARGEST_PAYLOAD >> 20);
        Ok(frame)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.payload).into_owned()
    }

    pub async fn read(input: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let (call, kind, length) = (input.read_u32().await?, input.read_u8().await?, input.read_u32().await?);
        let kind = KINDS.get(usize::from(kind)).filter(|_| length <= LARGEST_PAYLOAD);
        let kind = *kind.ok_or_else(|| io::Error::other("the stream is not skeg's protocol"))?;
        let mut payload = vec![0; length as usize];
        input.read_exact(&mut payload).await?;
        Ok(Self::new(call, kind, payload))
    }
}

/// With a pipe of the usual size, an upload spends more time switching between processes than copying.
pub fn widen_pipe(_pipe: impl std::os::fd::AsFd) {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(_pipe, PIPE_SIZE);
}

/// A short queue, so that a large body neither fills memory nor holds up small calls.
pub(crate) fn queue() -> (mpsc::Sender<Frame>, mpsc::Receiver<Frame>) {
    mpsc::channel(2)
}

pub(crate) async fn write_all(mut frames: mpsc::Receiver<Frame>, output: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut output = BufWriter::new(output);
    while let Some(frame) = frames.recv().await {
        output.write_u32(frame.call).await?;
        output.write_u8(frame.kind as u8).await?;
        output.write_u32(frame.payload.len() as u32).await?;
        output.write_all(&frame.payload).await?;
        if frames.is_empty() {
            output.flush().await?;
        }
    }
    output.shutdown().await
}
