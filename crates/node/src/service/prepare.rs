//! What comes before each start of a service's process.

use anyhow::{Context, Result};
use skeg_protocol::Service;
use skeg_spec::Component;

use crate::{command, probe};

/// The process starts even if this fails.
pub async fn before_start(service: &Service) -> Result<()> {
    let cleared = if service.component == Component::KubeProxy { delete_emptied_chains().await } else { Ok(()) };
    probe::await_needs(&service.needs).await.and(cleared.context("cannot delete kube-proxy's empty chains"))
}

/// kube-proxy empties the chain of an endpoint that goes, and deletes it only later. From 1.33 on, a new process takes
/// any chain that it finds for complete, so it would drop the traffic of an endpoint that has come back meanwhile.
async fn delete_emptied_chains() -> Result<()> {
    let tables = command::run("nft", ["list", "tables"]).await?;
    for family in tables.lines().filter_map(|line| line.strip_prefix("table ")?.strip_suffix(" kube-proxy")) {
        let rules = command::run("nft", ["--terse", "list", "table", family, "kube-proxy"]).await?;
        let lines: Vec<_> = rules.lines().map(str::trim).collect();
        let empty = lines.windows(2).filter(|pair| pair[1] == "}").map(|pair| pair[0]);
        let names = empty.filter_map(|heading| heading.strip_prefix("chain endpoint-")?.strip_suffix(" {"));
        let script: String = names.map(|name| format!("delete chain {family} kube-proxy endpoint-{name}\n")).collect();
        command::feed("nft", &["--file", "-"], &script).await?;
    }
    Ok(())
}
