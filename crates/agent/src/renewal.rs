//! Keeps certificates fresh. The work is done by processes of their own, so that none can delay the balancer.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use skeg_protocol::agent::Config;
use skeg_protocol::certificates::{AGENT_STEM, REQUEST_LABEL, REQUESTS};
use skeg_protocol::hosted::SKEG;
use skeg_spec::Role;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::api::{Api, Metadata, Mirror, Mirrored};
use crate::task::Task;

const TICK: Duration = Duration::from_secs(3);
/// In seconds.
const LONGEST_PAUSE: i64 = 3600;
const PAUSE_AFTER_FAILURE: i64 = 60;
const LOOKS_IN_A_LIFETIME: i64 = 40;
const DEADLINE: Duration = Duration::from_secs(900);

pub fn start(config: &Config, api: Api) -> Task {
    let (program, role) = (config.program.clone(), config.role);
    Task::spawn(async move {
        let signing = async {
            if role == Role::ControlPlane {
                sign_requests(&program, api).await;
            }
        };
        tokio::join!(renew(&program, "renew"), signing);
    })
}

/// The same in the pod of a hosted control plane.
pub async fn in_pod(api: Api) {
    tokio::join!(renew(SKEG, "renew-pod"), sign_requests(SKEG, api));
}

/// It goes by the wall clock, as certificates do, so a host that wakes from a long sleep looks at once.
async fn renew(program: &str, job: &str) {
    let (mut last, mut longest) = (0, LONGEST_PAUSE);
    loop {
        sleep(TICK).await;
        let Some(lifetime) = own_lifetime().await else { continue };
        let now = jiff::Timestamp::now().as_second();
        if (now - last).abs() >= longest.min(lifetime / LOOKS_IN_A_LIFETIME) {
            let outcome = run(program, job).await.inspect_err(|error| eprintln!("{error:#}"));
            (last, longest) = (now, if outcome.is_ok() { LONGEST_PAUSE } else { PAUSE_AFTER_FAILURE });
        }
    }
}

/// All certificates of a node last as long as the agent's.
async fn own_lifetime() -> Option<i64> {
    let own = skeg_pki::inspect(&tokio::fs::read_to_string(format!("{AGENT_STEM}.crt")).await.ok()?).ok()?;
    Some(own.not_after - own.issued())
}

async fn sign_requests(program: &str, api: Api) {
    let mut open = Mirror::<SigningRequest>::start(api, REQUESTS, REQUEST_LABEL);
    loop {
        if open.current().is_some_and(|open| !open.is_empty()) {
            _ = run(program, "sign").await.inspect_err(|error| eprintln!("{error:#}"));
        }
        open.changed_within(Duration::from_secs(10)).await;
    }
}

async fn run(program: &str, job: &str) -> Result<()> {
    let mut command = Command::new(program);
    let ended = timeout(DEADLINE, command.args(["node", job]).stdin(Stdio::null()).kill_on_drop(true).status()).await;
    let status = ended.with_context(|| format!("`node {job}` did not end within {DEADLINE:?}"))?;
    let status = status.with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "`node {job}` will be tried again");
    Ok(())
}

#[derive(Deserialize)]
struct SigningRequest {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    certificate: Option<IgnoredAny>,
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
}

impl Mirrored for SigningRequest {
    type Summary = ();

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn summary(self) -> Option<()> {
        let is_refused = self.status.conditions.iter().any(|condition| condition.r#type != "Approved");
        (self.status.certificate.is_none() && !is_refused).then_some(())
    }
}
