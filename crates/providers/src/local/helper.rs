//! The one process that runs as root on the user's behalf.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use skeg_protocol::Connection;
use tokio::io::BufReader;
use tokio::sync::OnceCell;

use super::Site;

/// Long enough to type a password.
const START_DEADLINE: Duration = Duration::from_secs(300);

/// A failure is kept too, so that a refused password is not asked for again by each node.
#[derive(Default)]
pub struct Helper(OnceCell<Result<Connection>>);

impl Helper {
    pub async fn connection(&self, site: &Site) -> Result<&Connection> {
        let started = self.0.get_or_init(|| start(site)).await;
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

async fn start(site: &Site) -> Result<Connection> {
    let mut command = tokio::process::Command::from(as_root("serve", site)?);
    // With no stream on the terminal, sudo leaves its modes alone.
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {:?}", command.as_std().get_program()))?;
    let (Some(input), Some(output), Some(mut messages)) =
        (child.stdout.take(), child.stdin.take(), child.stderr.take())
    else {
        unreachable!("all three streams are piped")
    };
    let shown = tokio::spawn(async move { tokio::io::copy(&mut messages, &mut tokio::io::stderr()).await });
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
