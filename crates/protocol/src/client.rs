//! The calling side.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::frame::{self, Frame, GREETING, Kind};
use crate::{Body, Call, body};

const PING_INTERVAL: Duration = Duration::from_secs(5);
/// How long answers may still arrive from a node that no longer listens.
const LAST_ANSWERS: Duration = Duration::from_secs(3);
const MOST_NOISE: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the connection was lost")]
pub struct Disconnected;

/// The calls in flight, or `None` once the other side has gone.
type Waiting = Arc<Mutex<Option<HashMap<u32, mpsc::Sender<Frame>>>>>;

/// One connection to a node. It closes when the last clone is dropped.
#[derive(Clone)]
pub struct Connection(Arc<Shared>);

struct Shared {
    frames: mpsc::Sender<Frame>,
    waiting: Waiting,
    next_call: AtomicU32,
    _tasks: JoinSet<()>,
    _keep: Box<dyn Send + Sync>,
}

/// Tells the node when nobody waits for a call any more.
struct Pending(Connection, u32);

impl Connection {
    /// Waits for the node's greeting, past whatever a login prints. `keep` lives as long as the connection.
    pub async fn open(
        mut input: impl AsyncBufRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
        keep: impl Send + Sync + 'static,
    ) -> Result<Self> {
        await_greeting(&mut input).await?;
        let (frames, queued) = frame::queue();
        let waiting = Waiting::new(Mutex::new(Some(HashMap::new())));
        let mut tasks = JoinSet::new();
        tasks.spawn(carry(input, output, queued, waiting.clone()));
        tasks.spawn(ping(frames.clone()));
        Ok(Self(Arc::new(Shared { frames, waiting, next_call: 1.into(), _tasks: tasks, _keep: Box::new(keep) })))
    }

    pub fn is_open(&self) -> bool {
        self.0.waiting.lock().unwrap().is_some()
    }

    pub async fn call<C: Call>(&self, call: C) -> Result<C::Reply> {
        Ok(self.exchange(call, None).await?.0)
    }

    /// A call with a body.
    pub async fn upload<C: Call>(&self, call: C, body: impl AsyncRead + Send + 'static) -> Result<C::Reply> {
        Ok(self.exchange(call, Some(Box::pin(body))).await?.0)
    }

    /// A call whose answer has a body. Until that is read or dropped, it can hold up other answers.
    pub async fn download<C: Call>(&self, call: C) -> Result<(C::Reply, Body)> {
        self.exchange(call, None).await
    }

    async fn exchange<C: Call>(&self, call: C, body: Option<Body>) -> Result<(C::Reply, Body)> {
        let request = format!("{}\n{}", C::NAME, serde_json::to_string(&call)?);
        let (reply, body) = self.exchange_frames(request, body).await?;
        let reply =
            serde_json::from_slice(&reply.payload).with_context(|| format!("unreadable answer to {}", C::NAME))?;
        Ok((reply, body))
    }

    async fn exchange_frames(&self, request: String, body: Option<Body>) -> Result<(Frame, Body)> {
        let number = self.0.next_call.fetch_add(1, Ordering::Relaxed);
        let request = Frame::checked(number, Kind::Request, request)?;
        let (answers, mut answer) = frame::queue();
        self.0.waiting.lock().unwrap().as_mut().ok_or(Disconnected)?.insert(number, answers);
        let pending = Pending(self.clone(), number);
        self.0.frames.send(request).await.map_err(|_| Disconnected)?;
        let sending = async {
            if let Some(body) = body {
                body::send(number, body, &self.0.frames).await;
            }
            std::future::pending().await
        };
        let reply = tokio::select! { reply = answer.recv() => reply, never = sending => never };
        match reply.ok_or(Disconnected)? {
            reply if reply.kind == Kind::Reply => Ok((reply, body::receive(answer, pending))),
            failure => bail!(failure.text()),
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let Self(Connection(shared), number) = self;
        let unfinished = shared.waiting.lock().unwrap().as_mut().and_then(|waiting| waiting.remove(number));
        if let (Some(_), Ok(runtime)) = (unfinished, tokio::runtime::Handle::try_current()) {
            let (frames, cancel) = (shared.frames.clone(), Frame::new(*number, Kind::Cancel, ""));
            runtime.spawn(async move { _ = frames.send(cancel).await });
        }
    }
}

async fn await_greeting(input: impl AsyncBufRead + Unpin) -> Result<()> {
    let mut input = input.take(MOST_NOISE);
    loop {
        let mut line = Vec::new();
        if input.read_until(b'\n', &mut line).await? == 0 {
            ensure!(input.limit() > 0, "no greeting in the first {} MiB of the node's output", MOST_NOISE >> 20);
            bail!(Disconnected);
        }
        let line = String::from_utf8_lossy(&line);
        if let Some(start) = line.rfind("skeg-node-protocol ") {
            let greeting = line[start..].trim_end();
            ensure!(greeting == GREETING, "the node speaks `{greeting}`, not `{GREETING}`");
            return Ok(());
        }
    }
}

/// Moves frames both ways until either way fails, and then fails every call.
async fn carry(
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    queued: mpsc::Receiver<Frame>,
    waiting: Waiting,
) {
    let write = async {
        _ = frame::write_all(queued, output).await;
        tokio::time::sleep(LAST_ANSWERS).await;
    };
    tokio::select! { () = deliver(input, &waiting) => {}, () = write => {} }
    *waiting.lock().unwrap() = None;
}

async fn deliver(mut input: impl AsyncRead + Unpin, waiting: &Waiting) {
    while let Ok(frame) = Frame::read(&mut input).await {
        let receiver = waiting.lock().unwrap().as_mut().and_then(|waiting| match frame.kind {
            Kind::End | Kind::Failure => waiting.remove(&frame.call),
            _ => waiting.get(&frame.call).cloned(),
        });
        if let Some(receiver) = receiver {
            _ = receiver.send(frame).await;
        }
    }
}

async fn ping(frames: mpsc::Sender<Frame>) {
    while frames.send(Frame::new(0, Kind::Ping, "")).await.is_ok() {
        tokio::time::sleep(PING_INTERVAL).await;
    }
}
