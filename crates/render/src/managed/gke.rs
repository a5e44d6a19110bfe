//! GKE. It upgrades nodes by itself, after the control plane, so pools name no version.

use serde_json::{Value, json};
use skeg_spec::Gke;

use super::{Managed, taints};

const GKE: &str = "container.gcp/v1beta2";

pub fn objects(managed: &Managed, gke: &Gke) -> Vec<Value> {
    let cluster = json!({
        "project": gke.project,
        "location": gke.location,
        "nodeLocations": gke.zones,
        "minMasterVersion": managed.version(),
        // A cluster cannot be made without a pool.
        "initialNodeCount": 1,
        "removeDefaultNodePool": true,
        "deletionProtection": false,
    });
    let pools = managed.cluster.spec.workers.iter().map(|pool| {
        let settings = json!({
            "project": gke.project,
            "location": gke.location,
            "clusterRef": {"name": managed.name()},
            "nodeCount": pool.replicas.unwrap_or(1) as usize / gke.zones.len().max(1),
            "management": {"autoRepair": true, "autoUpgrade": true},
            "nodeConfig": {
                "machineType": pool.machine.kind.as_deref().unwrap_or("e2-standard-2"),
                "diskSizeGb": pool.machine.disk_gib,
                "spot": pool.machine.spot,
                "serviceAccount": gke.service_account,
                // An account of the user's is limited by its roles. The default one may edit the whole project.
                "oauthScopes": gke.service_account.as_ref().map(|_| ["https://www.googleapis.com/auth/cloud-platform"]),
                "labels": pool.labels,
                "taint": taints(pool),
            },
        });
        managed.pool(GKE, "NodePool", pool, settings)
    });
    let cluster = managed.with_kubeconfig(managed.object(GKE, "Cluster", managed.name(), cluster));
    std::iter::once(cluster).chain(pools).collect()
}
