//! `destroy cluster --force`: lets objects go that their controllers have not finished with.

use std::time::Duration;

use anyhow::{Result, anyhow};
use http::Method;
use serde_json::{Value, json};
use skeg_kube::{Id, in_parallel, poll, reason, unless};

use crate::User;
use crate::management::{Management, name_of};

const CONTROL_PLANE_LABEL: &str = "hypershift.openshift.io/hosted-control-plane";
/// What may hold a control plane's namespace, by group and from the bottom up.
const KINDS: [(&str, &str); 5] = [
    (
        "infrastructure.cluster.x-k8s.io",
        "AWSMachine AWSCluster AzureMachine AzureCluster KubevirtMachine KubevirtCluster",
    ),
    ("capi-provider.agent-install.openshift.io", "AgentMachine AgentCluster"),
    ("cluster.x-k8s.io", "Machine MachineSet MachineDeployment Cluster"),
    ("hypershift.openshift.io", "HostedControlPlane"),
    ("apps", "Deployment"),
];
/// How long Kubernetes is given to empty the namespace. What is left then stays behind in etcd.
const EMPTYING: Duration = Duration::from_secs(45);

pub struct Force<'a> {
    pub management: &'a Management,
    pub user: &'a dyn User,
}

impl Force<'_> {
    /// The HostedCluster comes last, so that a run after a kill finds it.
    pub async fn remove(&self, cluster: &Id) -> Result<()> {
        let management = self.management;
        self.remove_namespace(&format!("{}-{}", management.namespace, cluster.name)).await?;
        let pools = management.list("NodePool").await?;
        for pool in pools.iter().filter(|pool| pool["spec"]["clusterName"] == cluster.name) {
            let id = management.id("NodePool", name_of(pool));
            self.delete_and_strip(&id, &management.kinds.path(&id)?, pool).await?;
        }
        let Some(live) = management.get(cluster).await? else { return Ok(()) };
        self.delete_and_strip(cluster, &management.kinds.path(cluster)?, &live).await
    }

    async fn remove_namespace(&self, name: &str) -> Result<()> {
        let (api, path) = (&self.management.api, format!("/api/v1/namespaces/{name}"));
        let is_operators = |namespace: &Value| namespace["metadata"]["labels"][CONTROL_PLANE_LABEL] == "true";
        let Some(namespace) = api.get(&path).await?.filter(is_operators) else { return Ok(()) };
        let id = Id::of(&namespace);
        self.delete_and_strip(&id, &path, &namespace).await?;
        self.strip_contents(name).await?;
        let left = || async { Ok(api.get::<Value>(&path).await?.map(|_| String::new())) };
        if let Ok(emptied) = tokio::time::timeout(EMPTYING, poll(Duration::MAX, left)).await {
            return emptied.inspect(|()| self.user.tell(&format!("deleted {id}")));
        }
        let Some(mut namespace) = api.get::<Value>(&path).await? else { return Ok(()) };
        namespace["spec"]["finalizers"] = json!([]);
        let finalized = api.send(Method::PUT, &format!("{path}/finalize"), "application/json", &namespace).await;
        unless(404, finalized).map_err(|error| anyhow!("cannot finalize {id}: {}", reason(&error)))?;
        self.user.tell(&format!("{id} did not become empty, and was removed with objects left in it"));
        Ok(())
    }

    /// Of the kinds that the management cluster has, in whichever version.
    async fn strip_contents(&self, namespace: &str) -> Result<()> {
        let (api, mut kinds) = (&self.management.api, self.management.kinds.clone());
        for (group, names) in KINDS {
            for kind in names.split(' ') {
                let (api_version, namespace) = (format!("{group}/v1"), Some(namespace.into()));
                let id = api
                    .in_served_version(
                        &mut kinds,
                        Id { api_version, kind: kind.into(), namespace, name: String::new() },
                    )
                    .await?;
                let Some(collection) = kinds.collection(&id) else { continue };
                let strip = async |object: Value| {
                    let id = Id { name: name_of(&object).into(), ..id.clone() };
                    self.delete_and_strip(&id, &kinds.path(&id)?, &object).await
                };
                in_parallel(api.list(&collection, None).await?.into_iter().map(strip)).await?;
            }
        }
        Ok(())
    }

    /// In that order, since a controller gives a living object its finalizer back.
    async fn delete_and_strip(&self, id: &Id, path: &str, object: &Value) -> Result<()> {
        if object["metadata"]["deletionTimestamp"].is_null() {
            self.management
                .api
                .delete(path)
                .await
                .map_err(|error| anyhow!("cannot delete {id}: {}", reason(&error)))?;
        }
        let finalizers = &object["metadata"]["finalizers"];
        if finalizers.is_array() {
            let stripped =
                unless(404, self.management.api.merge(path, &json!({"metadata": {"finalizers": null}})).await);
            stripped.map_err(|error| anyhow!("cannot remove the finalizers of {id}: {}", reason(&error)))?;
            self.user.tell(&format!("removed {finalizers} from {id}"));
        }
        Ok(())
    }
}
