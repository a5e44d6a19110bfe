//! A running `ssh`, until skeg answers at its other end.

use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use skeg_protocol::{Connection, Disconnected};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::host_keys;

/// Marks the scripts' reports among whatever a login prints.
const MARK: &str = "skeg-bootstrap: ";
const BUFFER: usize = 256 << 10;
/// Once a user's pipes have 64 MiB, Linux gives them only tiny ones.
const WIDE_SESSIONS: usize = 16;
static SPAWNED: AtomicUsize = AtomicUsize::new(0);
const LONGEST_LINE: u64 = 64 << 10;
const STDERR_KEPT: usize = 16 << 10;
const LINES_SHOWN: usize = 4;
const ANSWER_DEADLINE: Duration = Duration::from_secs(60);
const UPLOAD_DEADLINE: Duration = Duration::from_secs(30 * 60);

/// `ssh` is killed when this, or the connection made of it, is dropped. Should skeg be killed instead, the host's end
/// reads the end of its input and exits, and `ssh` with it.
pub struct Session {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    complaints: Complaints,
}

/// The end of what `ssh` and the host write to standard error.
struct Complaints {
    text: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Session {
    pub fn spawn(command: std::process::Command) -> Result<Self> {
        let mut command = Command::from(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().context("cannot run `ssh`")?;
        let input = child.stdin.take().expect("it is piped");
        let output = BufReader::with_capacity(BUFFER, child.stdout.take().expect("it is piped"));
        if SPAWNED.fetch_add(1, Ordering::Relaxed) < WIDE_SESSIONS {
            skeg_protocol::widen_pipe(&input);
            skeg_protocol::widen_pipe(output.get_ref());
        }
        let complaints = Complaints::collect(child.stderr.take().expect("it is piped"));
        Ok(Self { child, input, output, complaints })
    }

    /// The scripts' next report: its first word, and the rest.
    pub async fn report(&mut self, awaited: &str) -> Result<(String, String)> {
        match timeout(ANSWER_DEADLINE, self.next_report()).await {
            Ok(Some(report)) => Ok(report),
            Ok(None) => Err(self.complaints.explain(&format!("the session ended before {awaited}")).await),
            Err(_) => Err(anyhow!("gave up waiting for {awaited} after {ANSWER_DEADLINE:?}")),
        }
    }

    async fn next_report(&mut self) -> Option<(String, String)> {
        loop {
            let mut line = Vec::new();
            (&mut self.output).take(LONGEST_LINE).read_until(b'\n', &mut line).await.ok().filter(|&read| read > 0)?;
            if let Some((_, report)) = String::from_utf8_lossy(&line).split_once(MARK) {
                let (word, rest) = report.split_once(' ').unwrap_or((report, ""));
                return Some((word.trim().into(), rest.trim().into()));
            }
        }
    }

    pub async fn send(&mut self, what: &str, content: impl AsyncRead + Unpin) -> Result<()> {
        let mut content = BufReader::with_capacity(BUFFER, content);
        match timeout(UPLOAD_DEADLINE, tokio::io::copy_buf(&mut content, &mut self.input)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(self.complaints.explain(&error.to_string()).await),
            Err(_) => Err(anyhow!("gave up after {UPLOAD_DEADLINE:?}")),
        }
        .with_context(|| format!("cannot send {what}"))
    }

    pub async fn into_connection(mut self) -> Result<Connection> {
        let opened = timeout(ANSWER_DEADLINE, Connection::open(self.output, self.input, self.child)).await;
        match opened.with_context(|| format!("gave up waiting for skeg to start after {ANSWER_DEADLINE:?}"))? {
            Err(error) if error.is::<Disconnected>() => {
                Err(self.complaints.explain("it printed nothing").await.context("skeg did not start there"))
            }
            opened => opened,
        }
    }
}

impl Complaints {
    /// Reads for as long as `ssh` runs, so that it never blocks on a full pipe.
    fn collect(mut stderr: ChildStderr) -> Self {
        let text = Arc::new(Mutex::new(Vec::new()));
        let kept = text.clone();
        let reader = tokio::spawn(async move {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
                let mut kept = kept.lock().unwrap();
                kept.extend(&buffer[..length]);
                let excess = kept.len().saturating_sub(STDERR_KEPT);
                kept.drain(..excess);
            }
        });
        Self { text, reader }
    }

    /// Why the session ended.
    async fn explain(&mut self, if_silent: &str) -> Error {
        // A proxy command may keep the pipe open after `ssh` has gone.
        _ = timeout(Duration::from_secs(2), &mut self.reader).await;
        let text = String::from_utf8_lossy(&self.text.lock().unwrap()).into_owned();
        if let Some(untrusted) = host_keys::refusal(&text).await {
            return untrusted.into();
        }
        let lines = text.lines().map(|line| line.trim().replace(char::is_control, " "));
        let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.contains("Permanently added")).collect();
        match &lines[lines.len().saturating_sub(LINES_SHOWN)..] {
            [] => anyhow!("{if_silent}"),
            last => anyhow!(last.join("; ")),
        }
    }
}
