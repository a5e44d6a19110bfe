//! Frees the leader-election Leases of processes that are known to have ended, so that nobody waits them out.

use anyhow::Result;
use serde_json::{Value, json};
use skeg_kube::{Api, unless};
use skeg_spec::Component;

/// `started` is when the host's present process of a component began, in milliseconds by the host's own clock.
pub(crate) async fn release_leases(api: &Api, hostname: &str, started: impl Fn(Component) -> i64) -> Result<()> {
    for component in [Component::ControllerManager, Component::Scheduler] {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{component}");
        let Some(lease) = api.get::<Value>(&path).await? else { continue };
        let text = |field: &str| lease["spec"][field].as_str().unwrap_or_default();
        let is_this_host = text("holderIdentity").rsplit_once('_').is_some_and(|(host, _)| host == hostname);
        let is_stale = text("renewTime")
            .parse()
            .is_ok_and(|renewed: jiff::Timestamp| renewed.as_millisecond() < started(component));
        if is_this_host && is_stale {
            let version = &lease["metadata"]["resourceVersion"];
            unless(
                409,
                api.merge(&path, &json!({"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": ""}}))
                    .await,
            )?;
        }
    }
    Ok(())
}
