//! The provider, and the names and sizes of pools.

use super::settings::check_name;
use super::{labels, most_nodes, node_count, pools_of};
use crate::field::Field;
use crate::report::{Report, Unique};
use crate::{CONTROL_PLANE_POOL, Cluster, Pool, Spec};

/// What the two names may take of the host name `CLUSTER-POOL-NNN`.
const ROOM_FOR_NAMES: usize = 63 - "--NNN".len();
pub const LONGEST_CLUSTER_NAME: usize = ROOM_FOR_NAMES - CONTROL_PLANE_POOL.len();
/// Each is an etcd member, and every write waits for most of them.
const MOST_CONTROL_PLANES: u32 = 9;

pub fn check(cluster: &Cluster, report: &mut Report) {
    let spec = &cluster.spec;
    check_workers(cluster, report);
    for (field, pool) in pools_of(spec) {
        labels::check(pool.labels, &field, report);
        labels::check_taints(pool.taints, &field, report);
    }

    let provider = Field::spec("provider");
    let given = serde_json::json!(spec.provider);
    let names: Vec<_> = given.as_object().into_iter().flatten().map(|(name, _)| format!("`{name}`")).collect();
    if names.len() > 1 {
        report.key(&provider, "a cluster has one provider", format!("keep either {}", names.join(" or ")));
    } else if spec.provider.ssh.is_some() || report.is_whole(&provider) {
        let replicas =
            std::iter::once(spec.control_plane.replicas).chain(spec.workers.iter().map(|pool| pool.replicas));
        for ((field, pool), replicas) in pools_of(spec).zip(replicas).skip(spec.is_hosted().into()) {
            check_fit_to_provider(spec, pool, replicas, &field, report);
        }
        check_sizes(spec, report);
    }
}

pub fn check_workers(cluster: &Cluster, report: &mut Report) {
    let longest = ROOM_FOR_NAMES - cluster.metadata.name.len().min(LONGEST_CLUSTER_NAME);
    let mut names = Unique::new();
    for (field, pool) in Field::spec("workers").items(&cluster.spec.workers) {
        let name = field.key("name");
        check_name(&pool.name, longest, &name, report);
        names.claim(&pool.name, "this pool name", &name, report);
        if pool.name == CONTROL_PLANE_POOL {
            report.value(&name, format!("the name `{CONTROL_PLANE_POOL}` is reserved"), "give the pool another name");
        }
        if pool.max_unavailable == Some(0) {
            report.value(&field.key("maxUnavailable"), "with 0, no node could ever be changed", "write 1 or more");
        }
    }
}

fn check_fit_to_provider(spec: &Spec, pool: Pool, replicas: Option<u32>, field: &Field, report: &mut Report) {
    if spec.provider.ssh.is_none() && !pool.hosts.is_empty() {
        let hint = "use `replicas`, or choose `provider: {ssh: {}}` for existing hosts";
        report.key(&field.key("hosts"), format!("the `{}` provider takes no hosts", spec.provider.name()), hint);
    }
    if spec.provider.ssh.is_some() && replicas.is_some() {
        let hint = "remove it, and list them under `hosts`";
        report.key(&field.key("replicas"), "the `ssh` provider makes no machines", hint);
    }
    for (key, count) in [("ports", pool.ports.len()), ("mounts", pool.mounts.len())] {
        if count > 0 && !spec.provider.is_local() {
            report.key(&field.key(key), format!("only the `local` provider has {key}"), "remove them");
        }
    }
}

fn check_sizes(spec: &Spec, report: &mut Report) {
    let (key, hint) = match spec.provider.ssh {
        Some(_) => ("hosts", "list one or more `hosts` under `controlPlane`; three outlive the loss of one"),
        None => ("replicas", "write 1 or more; three outlive the loss of one"),
    };
    let field = Field::spec("controlPlane").key(key);
    let (nodes, most) = (node_count(spec), most_nodes(spec));
    match spec.pools().next().map_or(0, |pool| pool.size) {
        0 if !spec.is_hosted() => report.value(&field, "a cluster needs a control plane", hint),
        size if size > MOST_CONTROL_PLANES => {
            let message = format!("{size} control planes are more than the limit of {MOST_CONTROL_PLANES}");
            report.value(&field, message, "three or five are usual; make the others workers");
        }
        _ if nodes > most => {
            let message =
                format!("{nodes} nodes are more than the `{}` provider's limit of {most}", spec.provider.name());
            report.key(&Field::spec("workers"), message, "make the pools smaller");
        }
        _ => {}
    }
}
