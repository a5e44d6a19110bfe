//! Reasons to wait, each with what to do about it.

use serde::Serialize;
use skeg_spec::Version;

#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(tag = "reason", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Blocker {
    #[error("`{node}` is left as it is: {why}")]
    Unusable { node: String, why: String },
    #[error("no cluster is founded while control plane `{node}` cannot be used: {why}")]
    FounderMissing { node: String, why: String },
    #[error("founding began with the control planes {}; list those again, or delete the cluster", founders.join(", "))]
    FoundersChanged { founders: Vec<String> },
    #[error("this cluster was founded, but no control plane holds its data; use `skeg restore`, or `skeg delete` it")]
    Gone,
    #[error("etcd has no quorum; bring its members back, or recover with `skeg restore -f FILE --from-member NODE`")]
    NoQuorum,
    #[error("a restore has not finished; finish it with `{command}`")]
    Restoring { command: String },
    #[error("the cluster is still to be handed over from kubeadm: {why}")]
    Handover { why: String },
    #[error(
        "the control plane is not changed while `{node}` is out of reach; bring it back or take it out of the file"
    )]
    ControlPlaneMissing { node: String },
    #[error("the control plane is not changed until `{node}` has left the cluster, or is in the file again")]
    StillLeaving { node: String },
    #[error("etcd member {member} is not healthy")]
    MemberUnhealthy { member: String },
    #[error("the API server of `{node}` is not ready")]
    ApiServerNotReady { node: String },
    #[error("removing etcd member {member} would leave {healthy} healthy of {voters}, which is no quorum")]
    WouldCostQuorum { member: String, healthy: usize, voters: usize },
    #[error("`{node}` holds the volumes of {}; move that data, or pass --delete-local-volumes", claims.join(", "))]
    LocalVolumes { node: String, claims: Vec<String> },
    #[error(
        "the cluster has run 1.{running}, which is past the point of no return to {target}; restore a backup instead"
    )]
    Downgrade { running: u32, target: Version },
    #[error("the kubelet of `{node}` is at {version}, too old for 1.{next}; bring it back or take it out of the file")]
    KubeletTooOld { node: String, version: Version, next: u32 },
    #[error(
        "etcd cannot go from {from} to {to}: it moves up one minor at a time, and to 3.6 only from 3.5.26 or later"
    )]
    EtcdPath { from: Version, to: Version },
    #[error(
        "`{api}` is still in use, and 1.{removed_in} removes it; move its clients on, or pass --ignore-removed-apis"
    )]
    RemovedApi { api: String, removed_in: u32 },
    #[error(
        "budget `{budget}` would never let pod `{pod}` be evicted from `{node}`; add a replica, or pass --ignore-budgets"
    )]
    Budget { node: String, pod: String, budget: String },
}
