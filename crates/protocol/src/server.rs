//! The answering side.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use crate::frame::{self, Frame, GREETING, Kind};
use crate::{Body, Call, body};

/// A caller that vanished without closing the connection must not hold the host's lock for good.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The bodies of one call.
pub struct Exchange {
    /// What the caller uploads. Read it promptly: until then it holds up other calls.
    pub input: Body,
    output: Arc<Mutex<Option<Body>>>,
}

impl Exchange {
    /// Sends `body` after the answer.
    pub fn stream(&self, body: impl AsyncRead + Send + 'static) {
        *self.output.lock().unwrap() = Some(Box::pin(body));
    }
}

type Handler<S> = Box<dyn Fn(S, &[u8], Exchange) -> Result<BoxFuture<'static, Result<Vec<u8>>>> + Send + Sync>;

/// Answers calls side by side. When the caller goes, handlers are dropped where they wait, as in a power cut.
pub struct Router<S> {
    state: S,
    handlers: HashMap<&'static str, Handler<S>>,
    longest_silence: Duration,
    on_ping: fn(&S),
}

impl<S: Clone + Send + 'static> Router<S> {
    pub fn new(state: S) -> Self {
        Self { state, handlers: HashMap::new(), longest_silence: LONGEST_SILENCE, on_ping: |_| {} }
    }

    /// How long a caller may say nothing before it counts as gone.
    pub fn longest_silence(self, longest_silence: Duration) -> Self {
        Self { longest_silence, ..self }
    }

    /// `on_ping` runs every few seconds, for as long as the caller is there.
    pub fn on_ping(self, on_ping: fn(&S)) -> Self {
        Self { on_ping, ..self }
    }

    pub fn on<C: Call, F>(mut self, handler: impl Fn(S, C, Exchange) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<C::Reply>> + Send + 'static,
    {
        let erased: Handler<S> = Box::new(move |state, request, exchange| {
            let reply = handler(state, serde_json::from_slice(request)?, exchange);
            Ok(reply.map(|reply| Ok(serde_json::to_vec(&reply?)?)).boxed())
        });
        self.handlers.insert(C::NAME, erased);
        self
    }

    /// Returns when the caller has gone.
    pub async fn serve(self, input: impl AsyncRead + Unpin, mut output: impl AsyncWrite + Unpin) -> Result<()> {
        output.write_all(format!("{GREETING}\n").as_bytes()).await?;
        output.flush().await?;
        let (frames, queued) = frame::queue();
        tokio::select! {
            _ = frame::write_all(queued, output) => {}
            () = self.dispatch(BufReader::with_capacity(frame::PIPE_SIZE, input), frames) => {}
        }
        Ok(())
    }

    async fn dispatch(self, mut input: impl AsyncRead + Unpin, frames: mpsc::Sender<Frame>) {
        let mut tasks = JoinSet::new();
        let mut running: HashMap<u32, (mpsc::Sender<Frame>, AbortHandle)> = HashMap::new();
        while let Ok(Ok(frame)) = tokio::time::timeout(self.longest_silence, Frame::read(&mut input)).await {
            while let Some(finished) = tasks.try_join_next() {
                finished.map(|call| running.remove(&call)).ok();
            }
            match frame.kind {
                Kind::Request => {
                    let (upload, uploaded) = frame::queue();
                    let output = Arc::default();
                    let exchange = Exchange { input: body::receive(uploaded, ()), output: Arc::clone(&output) };
                    let task = tasks.spawn(answer(frame.call, self.begin(&frame, exchange), output, frames.clone()));
                    running.insert(frame.call, (upload, task));
                }
                Kind::Ping => (self.on_ping)(&self.state),
                Kind::Cancel => running.remove(&frame.call).into_iter().for_each(|(_, task)| task.abort()),
                _ => {
                    if let Some((upload, _)) = running.get(&frame.call) {
                        _ = upload.send(frame).await;
                    }
                }
            }
        }
    }

    fn begin(&self, request: &Frame, exchange: Exchange) -> Result<BoxFuture<'static, Result<Vec<u8>>>> {
        let (name, arguments) = str::from_utf8(&request.payload)?.split_once('\n').context("a call without a name")?;
        let handler = self.handlers.get(name).with_context(|| format!("this node does not know the call {name}"))?;
        handler(self.state.clone(), arguments.as_bytes(), exchange)
    }
}

async fn answer(
    call: u32,
    reply: Result<BoxFuture<'static, Result<Vec<u8>>>>,
    output: Arc<Mutex<Option<Body>>>,
    frames: mpsc::Sender<Frame>,
) -> u32 {
    let reply = AssertUnwindSafe(async { Frame::checked(call, Kind::Reply, reply?.await?) }).catch_unwind();
    match reply.await.unwrap_or_else(|_| Err(anyhow!("the node's handler panicked"))) {
        Ok(reply) => {
            _ = frames.send(reply).await;
            let body = output.lock().unwrap().take();
            match body {
                Some(body) => body::send(call, body, &frames).await,
                None => _ = frames.send(Frame::new(call, Kind::End, "")).await,
            }
        }
        Err(error) => _ = frames.send(Frame::new(call, Kind::Failure, format!("{error:#}"))).await,
    }
    call
}
