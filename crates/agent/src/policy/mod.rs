//! NetworkPolicy, enforced on this node's pod links.
//!
//! While any policy exists, a link is closed until the table names it. So a late or absent agent costs a new pod
//! its network, never its protection.

mod access;
mod directory;
mod pods;
mod ranges;
mod ruleset;
mod sandboxes;
mod spec;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ipnet::IpNet;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use self::access::{Access, Cluster};
use self::pods::{NamespaceObject, PodObject};
use self::ruleset::{Ruleset, TABLE};
use self::sandboxes::Changes;
use self::spec::{Policy, PolicyObject};
use self::table::Table;
use crate::api::{Api, Mirror, Mirrored};
use crate::task::{Retry, Task};
use crate::{network, nft};

const LONGEST_REST: Duration = Duration::from_millis(200);

/// Call it before the balancer lets the kubelet reach the API.
pub async fn start(node_ranges: &[IpNet], api: Api) -> Result<Task> {
    // A boot empties the kernel's rules, and policies may have been made while the node was off.
    // A new node is spared, because a new cluster starts its first pods before agents may read anything.
    if sandboxes::ever_existed() && !network::has_had_pods() {
        table::overwrite(&Ruleset::new(&Access::default(), node_ranges)).await?;
    }
    Ok(Task::spawn(follow(node_ranges.into(), api)))
}

async fn follow(node_ranges: Vec<IpNet>, api: Api) {
    let mut policies = Mirror::start(api.clone(), "/apis/networking.k8s.io/v1/networkpolicies", "");
    let mut retry = Retry::default();
    loop {
        let outcome = match policies.current().map(|known| known.len()) {
            None => Ok(()),
            Some(0) => clean_up().await,
            Some(_) => {
                Enforcer::start(&api, &node_ranges).run(&mut policies).await;
                continue;
            }
        };
        let pause = if outcome.is_ok() { Duration::MAX } else { retry.pause_after(outcome) };
        policies.changed_within(pause).await;
    }
}

pub async fn clean_up() -> Result<()> {
    nft::remove_table(TABLE).await
}

/// It exists only while a policy does.
struct Enforcer {
    node_ranges: Vec<IpNet>,
    namespaces: Mirror<NamespaceObject>,
    pods: Mirror<PodObject>,
    sandboxes: Changes,
    table: Table,
    new_links_are_closed: bool,
}

impl Enforcer {
    fn start(api: &Api, node_ranges: &[IpNet]) -> Self {
        Self {
            node_ranges: node_ranges.into(),
            namespaces: Mirror::start(api.clone(), "/api/v1/namespaces", ""),
            pods: Mirror::start(api.clone(), "/api/v1/pods", ""),
            sandboxes: Changes::default(),
            table: Table::default(),
            new_links_are_closed: false,
        }
    }

    /// Returns when the last policy is gone.
    async fn run(mut self, policies: &mut Mirror<PolicyObject>) {
        let mut retry = Retry::default();
        while let Some(current) = snapshot(policies).filter(|current| !current.is_empty()) {
            let started = Instant::now();
            let pause = retry.pause_after(self.enforce(current).await);
            // Endless change must not take a whole processor.
            sleep(started.elapsed().min(LONGEST_REST)).await;
            tokio::select! {
                () = policies.changed_within(pause) => {}
                () = self.namespaces.changed_within(pause) => {}
                () = self.pods.changed_within(pause) => {}
                () = self.sandboxes.next() => {}
            }
        }
    }

    async fn enforce(&mut self, policies: Vec<Arc<Policy>>) -> Result<()> {
        let watching = self.sandboxes.watch();
        let cluster = snapshot(&mut self.namespaces).zip(snapshot(&mut self.pods));
        let cluster = cluster.map(|(namespaces, pods)| Cluster { policies, namespaces, pods });
        // Listing a large cluster's pods takes longer than starting one. Meanwhile the links that are open stay so.
        if cluster.is_some() || !(self.new_links_are_closed || table::has_rules().await?) {
            let node_ranges = self.node_ranges.clone();
            // On another thread, so that it delays neither adverts nor connections.
            let ruleset = spawn_blocking(move || {
                let sandboxes = sandboxes::read()?;
                let access = match cluster {
                    Some(cluster) => Access::of(&cluster, &sandboxes, &node_ranges),
                    None => Access::unrestricted(&sandboxes),
                };
                anyhow::Ok(Ruleset::new(&access, &node_ranges))
            });
            self.table.write(ruleset.await??).await?;
        }
        self.new_links_are_closed = true;
        watching
    }
}

fn snapshot<T: Mirrored>(mirror: &mut Mirror<T>) -> Option<Vec<T::Summary>> {
    mirror.current().map(|summaries| summaries.values().cloned().collect())
}
