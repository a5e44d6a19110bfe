//! The one process that runs as root on the user's behalf.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use skeg_protocol::Connection;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::OnceCell;

use super::Site;

/// Long enough to type a password.
const START_DEADLINE: Duration = Duration::from_secs(300);

type Notify = Arc<dyn Fn(String) + Send + Sync>;

pub struct Helper {
    /// A failure is kept too, so that a refused password is not asked for again by each node.
    started: OnceCell<Result<Connection>>,
    notify: Notify,
}

impl Helper {
    pub fn new(notify: Notify) -> Self {
        Self { started: OnceCell::new(), notify }
    }

    pub async fn connection(&self, site: &Site) -> Result<&Connection> {
        let started = self.started.get_or_init(|| start(site, self.notify.clone())).await;
        started.as_ref().map_err(|error| anyhow!("cannot start the helper that runs local nodes as root: {error:#}"))
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// `skeg machines SUBCOMMAND SITE`, as root.
pub fn as_root(subcommand: &str, site: &Site) -> Result<Command> {
    anyhow::ensure!(cfg!(target_os = "linux"), "local nodes need Linux");
    let skeg = std::env::current_exe().context("cannot find skeg's own executable")?;
    let mut command = Command::new(if is_root() { skeg.as_os_str() } else { "sudo".as_ref() });
    if !is_root() {
        command.args(["--prompt", "skeg needs root to run local nodes. Password for %p: ", "--"]).arg(skeg);
    }
    command.args(["machines", subcommand]).arg(serde_json::to_string(site)?);
    Ok(command)
}

async fn start(site: &Site, notify: Notify) -> Result<Connection> {
    let mut command = tokio::process::Command::from(as_root("serve", site)?);
    // With no stream on the terminal, sudo leaves its modes alone.
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {:?}", command.as_std().get_program()))?;
    let (Some(input), Some(output), Some(messages)) = (child.stdout.take(), child.stdin.take(), child.stderr.take())
    else {
        unreachable!("all three streams are piped")
    };
    let shown = tokio::spawn(async move {
        let mut lines = BufReader::new(messages).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            notify(String::from_utf8_lossy(&line).into());
        }
    });
    let greeted = async {
        let opened = Connection::open(BufReader::new(input), output, ()).await;
        if opened.is_err() {
            _ = shown.await;
            anyhow::bail!("{:?} ended with {}", command.as_std().get_program(), child.wait().await?);
        }
        opened
    };
    tokio::time::timeout(START_DEADLINE, greeted).await.context("it sent no greeting in time")?
}
