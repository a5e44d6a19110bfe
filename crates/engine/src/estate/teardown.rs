//! What a cluster has at its provider, found before it is deleted.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::Value;
use skeg_kube::Api;
use skeg_render::Member;

use crate::record::Record;
use crate::retry;
use crate::run::{Opening, Run};
use crate::survey::Survey;

/// A cloud's controller puts this on each Service for which it has made a load balancer.
const BALANCER_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const API_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Teardown {
    /// All that will be removed.
    pub doomed: Vec<String>,
    /// The paths of Services with load balancers, and the API that has them.
    balanced: Option<(Api, Vec<String>)>,
}

impl Record {
    /// With the credentials of another account nothing would be found, and the cluster would run on, forgotten.
    pub(crate) fn begin_teardown(&mut self, teardown: &Teardown, force: bool) -> Result<()> {
        let Some(estate) = &mut self.estate else { return Ok(()) };
        let has_made_any = !estate.shared.is_empty() || self.members.iter().any(Member::has_addresses);
        // An earlier `delete` may have removed it all.
        let has_begun = estate.prepared_for.is_none();
        ensure!(
            force || !has_made_any || has_begun || !teardown.doomed.is_empty(),
            "the provider has nothing of this cluster: use the credentials of the account that it was made in, \
             or pass --force to forget it"
        );
        (estate.shared, estate.prepared_for) = Default::default();
        Ok(())
    }
}

impl Run<'_> {
    /// Also tells of what workloads made and is kept.
    pub async fn list_teardown(&self, opening: Opening) -> Result<Teardown> {
        let Some(made) = self.machines.provider.as_made() else {
            let doomed = opening.record.members.into_iter().map(|member| member.name).collect();
            return Ok(Teardown { doomed, balanced: None });
        };
        let delay = made.maker.listing_delay().min(self.engine.options.timeout);
        if !delay.is_zero() && !opening.record.members.iter().all(Member::has_addresses) {
            self.engine
                .notice(format!("waiting {} s, until all that an unfinished run made is listed", delay.as_secs()));
            tokio::time::sleep(delay).await;
        }
        let mut doomed: Vec<_> = made.maker.holdings().await?.iter().map(ToString::to_string).collect();
        doomed.sort();
        let was_founded = opening.record.founded;
        let survey = Survey::take_regardless(self, opening, API_PATIENCE).await.ok();
        let Some((survey, _)) = survey.filter(|(survey, _)| survey.view.nodes.is_some()) else {
            if was_founded {
                self.engine.notice("the API does not answer, so any load balancers and volumes of workloads are kept");
            }
            return Ok(Teardown { doomed, balanced: None });
        };
        let api = survey.control_plane.api();
        let (services, volumes): (Vec<Value>, Vec<Value>) =
            tokio::try_join!(api.list("/api/v1/services", None), api.list("/api/v1/persistentvolumes", None))?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        for volume in volumes.iter().map(|volume| &volume["spec"]).filter(|spec| spec["csi"].is_object()) {
            let [driver, handle] = ["driver", "volumeHandle"].map(|key| text(&volume["csi"][key]));
            let [namespace, claim] = ["namespace", "name"].map(|key| text(&volume["claimRef"][key]));
            self.engine.notice(format!("the volume {handle} of {driver}, claimed as {namespace}/{claim}, is kept"));
        }
        let has_balancer = |metadata: &&Value| {
            metadata["finalizers"].as_array().is_some_and(|finalizers| finalizers.contains(&BALANCER_FINALIZER.into()))
        };
        let mut paths = Vec::new();
        for metadata in services.iter().map(|service| &service["metadata"]).filter(has_balancer) {
            let [namespace, name] = ["namespace", "name"].map(|key| text(&metadata[key]));
            doomed.push(format!("the load balancer of Service {namespace}/{name}"));
            paths.push(format!("/api/v1/namespaces/{namespace}/services/{name}"));
        }
        Ok(Teardown { doomed, balanced: Some((api, paths)) })
    }

    /// Has the cloud's controller remove the load balancers of Services, while it still runs.
    pub async fn remove_balancers(&self, teardown: &Teardown, force: bool) -> Result<()> {
        let Some((api, paths)) = teardown.balanced.as_ref().filter(|(_, paths)| !paths.is_empty()) else {
            return Ok(());
        };
        let remove = async |path: &String| {
            api.delete(path).await?;
            let gone = || async {
                let hint = "mend the cloud's controller, or pass --force to keep the load balancer";
                ensure!(api.get::<Value>(path).await?.is_none(), "{path} is still there; {hint}");
                Ok(())
            };
            retry(self.engine.options.timeout, Duration::from_millis(250), gone).await
        };
        let removing = try_join_all(paths.iter().map(remove));
        match self.engine.step(None, "remove the load balancers of Services", removing).await {
            Err(error) if force => self.engine.notice(format!("load balancers may be kept: {error:#}")),
            outcome => _ = outcome?,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As on KubeVirt under a hosted control plane, with a kubeconfig that has come to mean another cluster.
    #[test]
    fn machines_that_share_nothing_are_not_forgotten_where_none_is_found() {
        let (mut record, nothing) = (Record::example(), Teardown::default());
        record.estate.as_mut().unwrap().shared.clear();
        assert!(record.begin_teardown(&nothing, false).unwrap_err().to_string().contains("--force"));
        record.begin_teardown(&Teardown { doomed: vec!["a machine".into()], balanced: None }, false).unwrap();
        record.begin_teardown(&nothing, false).unwrap();
    }
}
