//! Running `helm template`, and the other commands of helm and kustomize.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;
use skeg_spec::{Chart, Version};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::documents;

const DEADLINE: Duration = Duration::from_secs(300);
/// Without a cluster Helm knows groups but no kinds, and charts that ask for these would choose removed APIs.
const KINDS: [&str; 7] = [
    "apps/v1/Deployment",
    "autoscaling/v2/HorizontalPodAutoscaler",
    "batch/v1/CronJob",
    "networking.k8s.io/v1/Ingress",
    "networking.k8s.io/v1/IngressClass",
    "networking.k8s.io/v1/NetworkPolicy",
    "policy/v1/PodDisruptionBudget",
];

/// Its serialized form leaves out where things are on this machine.
#[derive(Serialize)]
pub(crate) struct Template {
    #[serde(skip)]
    helm: PathBuf,
    #[serde(skip)]
    chart: PathBuf,
    release: String,
    flags: Vec<String>,
    values: Value,
}

impl Template {
    pub fn new(
        helm: PathBuf,
        path: PathBuf,
        release: &str,
        namespace: &str,
        kubernetes: Version,
        chart: &Chart,
        values: Value,
    ) -> Self {
        let apis = KINDS.into_iter().chain(chart.api_versions.iter().map(String::as_str));
        let flags = [format!("--namespace={namespace}"), format!("--kube-version={kubernetes}")];
        let flags = flags.into_iter().chain(apis.map(|api| format!("--api-versions={api}"))).collect();
        Self { helm, chart: path, release: release.into(), flags, values }
    }

    pub async fn render(&self) -> Result<Vec<Value>> {
        let mut command = Command::new(&self.helm);
        command.arg("template").arg(&self.release).arg(&self.chart).args(&self.flags);
        // Values may be secret, so they are neither arguments nor a file.
        command.args(["--include-crds", "--skip-tests", "--values=-"]).env("KUBECONFIG", "/dev/null");
        let text = run("helm template", &mut command, self.values.to_string()).await?;
        documents::objects(&text).context("what the chart renders")
    }
}

/// Runs a command of helm's that writes one archive into `folder`, and returns that archive.
pub(crate) async fn archive(what: &str, command: &mut Command, folder: &Path) -> Result<PathBuf> {
    command.arg("--destination").arg(folder).env("HELM_CACHE_HOME", folder.join(".cache"));
    run(what, command, String::new()).await?;
    documents::files(folder, |name| name.ends_with(".tgz"))?.pop().with_context(|| format!("`{what}` wrote no chart"))
}

/// Returns what the command printed.
pub(crate) async fn run(what: &str, command: &mut Command, input: String) -> Result<String> {
    let running = async {
        command.env_remove("HELM_DEBUG").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        let mut stdin = child.stdin.take().context("it has no input")?;
        // A command that fails early reads nothing, and its own complaint says why.
        let feeding = async move { _ = stdin.write_all(input.as_bytes()).await };
        anyhow::Ok(tokio::join!(feeding, child.wait_with_output()).1?)
    };
    let output = tokio::time::timeout(DEADLINE, running).await.context("it did not end within five minutes").flatten();
    let output = output.with_context(|| format!("cannot run `{what}`"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.split("\nUse --debug").next().unwrap_or_default().trim();
    ensure!(output.status.success(), "`{what}` failed: {complaint}");
    Ok(String::from_utf8(output.stdout)?)
}
