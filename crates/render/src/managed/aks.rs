//! AKS. The first pool is part of the cluster's own object.

use serde_json::{Value, json};
use skeg_spec::{Aks, Taint, WorkerPool};

use super::Managed;

const AKS: &str = "containerservice.azure/v1beta2";
/// Azure marks spot machines so. Left unsaid, the mark would be a difference that never goes away.
const SPOT: &str = "kubernetes.azure.com/scalesetpriority";

pub fn objects(managed: &Managed, aks: &Aks) -> Vec<Value> {
    let (name, mut pools) = (managed.name(), managed.cluster.spec.workers.iter());
    let group = aks.resource_group.is_none().then(|| managed.part("skeg"));
    let first = pools.next().map(|pool| {
        let mut settings = nodes(managed, pool);
        settings["name"] = json!(pool.name);
        settings
    });
    let cluster = json!({
        "location": aks.location,
        "kubernetesVersion": managed.version(),
        "dnsPrefix": name,
        "identity": {"type": "SystemAssigned"},
        "resourceGroupName": aks.resource_group,
        "resourceGroupNameRef": {"name": group},
        "defaultNodePool": first,
    });
    let others = pools.map(|pool| {
        let mut settings = nodes(managed, pool);
        let taint =
            |Taint { key, value, effect }: &Taint| format!("{key}={}:{effect:?}", value.as_deref().unwrap_or_default());
        let spot = pool.machine.spot.then(|| format!("{SPOT}=spot:NoSchedule"));
        settings["nodeTaints"] = pool.taints.iter().map(taint).chain(spot).collect();
        settings["kubernetesClusterIdRef"] = json!({"name": name});
        if pool.machine.spot {
            (settings["priority"], settings["evictionPolicy"]) = (json!("Spot"), json!("Delete"));
            settings["nodeLabels"][SPOT] = json!("spot");
        }
        managed.pool(AKS, "KubernetesClusterNodePool", pool, settings)
    });
    let place = json!({"location": aks.location});
    let group = group.map(|group| managed.object("azure/v1beta1", "ResourceGroup", &group, place));
    let cluster = managed.with_kubeconfig(managed.object(AKS, "KubernetesCluster", name, cluster));
    group.into_iter().chain([cluster]).chain(others).collect()
}

fn nodes(managed: &Managed, pool: &WorkerPool) -> Value {
    json!({
        "orchestratorVersion": managed.version(),
        "nodeCount": pool.replicas.unwrap_or(1),
        "vmSize": pool.machine.kind.as_deref().unwrap_or("Standard_D2s_v5"),
        "osDiskSizeGb": pool.machine.disk_gib,
        "nodeLabels": pool.labels,
    })
}
