//! Streams of bytes that travel beside a call or its answer.

use std::io;
use std::pin::Pin;
use std::task::{Poll, ready};

use bytes::BytesMut;
use futures::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use crate::frame::{CHUNK, Frame, Kind};

/// A body that was cut short ends in an error, never in a plain end of file.
pub type Body = Pin<Box<dyn AsyncRead + Send>>;

/// `keep` lives as long as the body.
pub(crate) fn receive(mut frames: mpsc::Receiver<Frame>, keep: impl Send + 'static) -> Body {
    let mut failure = None;
    let chunks = futures::stream::poll_fn(move |context| {
        let _keep = &keep;
        // A failure is repeated, lest a second read take the body for complete.
        if failure.is_none() {
            match ready!(frames.poll_recv(context)) {
                Some(frame) if frame.kind == Kind::Data => return Poll::Ready(Some(Ok(frame.payload))),
                Some(frame) if frame.kind == Kind::End => return Poll::Ready(None),
                Some(frame) => failure = Some(frame.text()),
                None => return Poll::Ready(Some(Err(io::Error::other(crate::Disconnected)))),
            }
        }
        Poll::Ready(failure.clone().map(|text| Err(io::Error::other(text))))
    });
    Box::pin(StreamReader::new(futures::StreamExt::fuse(chunks)))
}

pub(crate) async fn send(call: u32, mut body: Body, frames: &mpsc::Sender<Frame>) {
    let mut buffer = BytesMut::new();
    let mut ending = None;
    loop {
        if buffer.capacity() < CHUNK / 8 {
            buffer = BytesMut::with_capacity(CHUNK);
        }
        let read = match ending.take() {
            Some(ending) => ending,
            None => body.read_buf(&mut buffer).await,
        };
        let frame = match read {
            Ok(0) => Frame::new(call, Kind::End, ""),
            Ok(_) => {
                ending = top_up(&mut body, &mut buffer);
                Frame::new(call, Kind::Data, buffer.split())
            }
            Err(error) => Frame::new(call, Kind::Failure, error.to_string()),
        };
        let last = frame.kind != Kind::Data;
        if frames.send(frame).await.is_err() || last {
            return;
        }
    }
}

/// Adds what can be had without waiting, since each frame costs several switches between threads and processes.
/// Returns the body's end or failure, if it gets that far.
fn top_up(body: &mut Body, buffer: &mut BytesMut) -> Option<io::Result<usize>> {
    while buffer.len() < buffer.capacity() {
        match body.read_buf(buffer).now_or_never()? {
            Ok(1..) => {}
            ending => return Some(ending),
        }
    }
    None
}
