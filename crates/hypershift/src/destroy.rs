//! `destroy cluster`: lets the operator take a cluster down, then removes what was made with it.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::{ArgAction, Args};
use serde_json::{Value, json};
use skeg_kube::{Id, Wait, reason};
use skeg_spec::Span;

use crate::force::Force;
use crate::go_style::{CloudFlags, Unused};
use crate::management::{Access, INFRA_LABEL, Management, name_of};
use crate::render::PULL_SECRET;
use crate::values::{self, text};
use crate::{Printed, User, bad_input};

#[derive(Args)]
pub struct DestroyCluster {
    /// If given, the cluster must be on it
    #[arg(value_parser = ["none", "agent", "kubevirt", "aws", "azure", "powervs"])]
    platform: Option<String>,
    /// The name of the cluster
    #[arg(long, value_parser = values::dns_label)]
    name: String,
    #[command(flatten)]
    access: Access,
    /// How long the operator may take; 0 for no limit
    #[arg(long, default_value = "10m", value_parser = values::duration, value_name = "TIME")]
    cluster_grace_period: Span,
    /// Have the operator delete the load balancers and volumes that the cluster made
    #[arg(long, action = ArgAction::Set, default_value_t = true, default_missing_value = "true")]
    #[arg(num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    destroy_cloud_resources: bool,
    /// After the grace period, remove the finalizers that hold the cluster; its machines may stay behind
    #[arg(long)]
    force: bool,
    /// Finds the Secrets of a HostedCluster that is gone already
    #[arg(long, default_value_t, value_name = "ID")]
    infra_id: String,
    #[command(flatten)]
    unused: Unused<DestroyCluster>,
}

impl CloudFlags for DestroyCluster {
    const WITH_VALUE: &str = "aws-creds sts-creds role-arn vpc-owner-aws-creds secret-creds region base-domain \
        base-domain-prefix aws-infra-grace-period azure-creds location resource-group-name dns-zone-rg-name \
        resource-group zone vpc-region vpc cloud-instance-id transit-gateway transit-gateway-location";
    const SWITCHES: &str = "preserve-iam private-zones-in-cluster-account preserve-resource-group debug";
}

impl DestroyCluster {
    pub async fn run(self, user: &dyn User) -> Result<Printed> {
        let access = &self.access;
        self.unused.notice().inspect(|notice| user.tell(notice));
        let management = &access.promptly(access.connect()).await?;
        let id = &management.id("HostedCluster", &self.name);
        let cluster = access.promptly(management.get(id)).await?;
        let infra_id = match &cluster {
            Some(cluster) => text(&cluster["spec"]["infraID"]).to_owned(),
            None => access.promptly(self.former_infra_id(management, id)).await?,
        };
        if self.force && self.cluster_grace_period.0.is_zero() {
            return Err(bad_input("--force acts when the grace period ends, and 0 has no end"));
        }
        let platform = cluster.as_ref().map(|cluster| text(&cluster["spec"]["platform"]["type"]).to_lowercase());
        if let Some((given, actual)) = self.platform.as_ref().zip(platform.as_ref()).filter(|(one, other)| one != other)
        {
            return Err(bad_input(format!("{id} is on the platform {actual}, not {given}")));
        }
        user.confirm(&format!("this destroys {id} with its nodes, its data and its Secrets"))?;

        let began = Instant::now();
        let grace = Some(self.cluster_grace_period.0).filter(|period| !period.is_zero());
        let limit = grace.into_iter().chain(access.limit()).min().unwrap_or(Duration::MAX);
        if let Some(cluster) = &cluster {
            access.promptly(self.delete(management, id, cluster)).await?;
            let Management { api, kinds, .. } = management;
            let wait = Wait { api, kinds, id, deadline: limit, report: &|line| user.tell(line) };
            match wait.until_gone(|condition| condition.kind.ends_with("Destroyed") && condition.status != "True").await
            {
                Err(error) if self.force && grace == Some(limit) => {
                    user.tell(&format!(
                        "{error:#}; removing it by force, which may leave machines and cloud resources behind"
                    ));
                    access.promptly(Force { management, user }.remove(id)).await?;
                }
                outcome => outcome?,
            }
        }
        let leftovers = access.promptly(self.leftovers(management, &infra_id)).await?;
        for id in &leftovers {
            management.api.remove(&management.kinds, &[id], limit.saturating_sub(began.elapsed())).await?;
            user.tell(&format!("deleted {id}"));
        }
        user.tell(&format!("{id} is gone"));
        if let Some(cloud @ ("aws" | "azure" | "powervs")) = platform.as_deref() {
            user.tell(&format!(
                "its infrastructure, `{infra_id}`, stays; `hypershift destroy infra {cloud}` removes it"
            ));
        }
        let json = json!({"name": self.name, "namespace": access.namespace, "infraID": infra_id});
        Ok(Printed { text: String::new(), json })
    }

    fn pull_secret(&self) -> String {
        format!("{}-{PULL_SECRET}", self.name)
    }

    async fn former_infra_id(&self, management: &Management, id: &Id) -> Result<String> {
        let secret = management.get(&management.id("Secret", &self.pull_secret())).await?.unwrap_or_default();
        match values::or(&self.infra_id, text(&secret["metadata"]["labels"][INFRA_LABEL])) {
            "" => Err(bad_input(format!("there is no {id}"))),
            infra_id => Ok(infra_id.into()),
        }
    }

    async fn delete(&self, Management { api, kinds, .. }: &Management, id: &Id, cluster: &Value) -> Result<()> {
        let path = kinds.path(id)?;
        // Written either way, so that `false` also holds against an annotation from before.
        let annotations =
            json!({"hypershift.openshift.io/cleanup-cloud-resources": self.destroy_cloud_resources.to_string()});
        let patch = json!({"metadata": {"uid": cluster["metadata"]["uid"], "annotations": annotations}});
        let deletion = async {
            skeg_kube::unless(404, api.merge(&path, &patch).await)?;
            api.delete(&path).await
        };
        deletion.await.map_err(|error| anyhow!("cannot delete {id}: {}", reason(&error)))
    }

    /// The pull secret comes last, since a run after a kill finds the others by its label.
    async fn leftovers(&self, management: &Management, infra_id: &str) -> Result<Vec<Id>> {
        let list = |kind| management.list(kind);
        let (pools, secrets, others) = tokio::try_join!(list("NodePool"), list("Secret"), list("HostedCluster"))?;
        let pools = pools.iter().filter(|pool| pool["spec"]["clusterName"] == self.name);
        let mentions: String = others.iter().map(|other| other["spec"].to_string()).collect();
        // Not every Secret of a cluster is named in its spec.
        let twins: Vec<_> = others.iter().filter(|other| other["spec"]["infraID"] == infra_id).map(name_of).collect();
        let is_free = |name: &&str| {
            !mentions.contains(&json!(name).to_string())
                && !twins.iter().any(|twin| name.starts_with(&format!("{twin}-")))
        };
        let labelled = secrets.iter().filter(|secret| secret["metadata"]["labels"][INFRA_LABEL] == infra_id);
        let mut secrets: Vec<_> = labelled.map(name_of).filter(is_free).collect();
        secrets.sort_by_key(|name| *name == self.pull_secret());
        let pools = pools.map(|pool| management.id("NodePool", name_of(pool)));
        Ok(pools.chain(secrets.into_iter().map(|name| management.id("Secret", name))).collect())
    }
}
