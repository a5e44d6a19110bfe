//! Empties a node through the eviction API.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use serde_json::json;
use skeg_kube::{Api, refusal};

use crate::survey::{Pod, evictable_pods};
use crate::{gather, node_object, retry};

const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub deadline: Duration,
    pub ignore_budgets: bool,
    /// A host that is out of reach may be dead, and then its pods never finish shutting down.
    pub await_shutdown: bool,
}

pub(super) async fn drain(api: &Api, node: &str, terms: Terms) -> Result<()> {
    let end = tokio::time::Instant::now() + terms.deadline;
    node_object::set_cordon(api, node, true).await?;
    // The scheduler may place one more pod before it sees the cordon, so look again. Not for ever:
    // a pod that tolerates the cordon comes back every time.
    for _ in 0..2 {
        let (pods, left) = (evictable_pods(api, node).await?, end - tokio::time::Instant::now());
        let evicted = pods.iter().map(|pod| retry(left.max(PAUSE), PAUSE, move || evict(api, pod, terms)));
        gather(join_all(evicted).await)?;
    }
    Ok(())
}

/// Succeeds once the pod is gone.
async fn evict(api: &Api, pod: &Pod, terms: Terms) -> Result<()> {
    let (name, namespace, label) = (&pod.metadata.name, &pod.metadata.namespace, pod.label());
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
    let live = api.get::<Pod>(&path).await?.filter(|live| live.metadata.uid == pod.metadata.uid);
    let live = live.filter(|live| terms.await_shutdown || live.metadata.deletion_timestamp.is_none());
    let Some(live) = live else { return Ok(()) };
    ensure!(live.metadata.deletion_timestamp.is_none(), "pod `{label}` is still shutting down");
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
    });
    if let Err(error) = api.create(&format!("{path}/eviction"), &eviction).await {
        let Some(status) = refusal(&error).filter(|status| status.code == 429) else {
            return Err(error).with_context(|| format!("cannot evict pod `{label}`"));
        };
        let cause = status.details.iter().flat_map(|details| &details.causes).next();
        ensure!(
            terms.ignore_budgets,
            "pod `{label}` may not be evicted: {}",
            cause.map_or(&status.message, |cause| &cause.message)
        );
        api.delete(&path).await?;
    }
    bail!("pod `{label}` is still shutting down")
}
