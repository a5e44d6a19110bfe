//! `create kubeconfig`: the admin credentials that the operator has issued.

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use crate::management::{Access, Management, decoded, name_of};
use crate::values::{self, text};
use crate::{Printed, User, bad_input, files};

#[derive(Args)]
pub struct CreateKubeconfig {
    /// The name of the cluster [default: all, each as the context NAMESPACE-NAME]
    #[arg(long, value_parser = values::dns_label)]
    name: Option<String>,
    #[command(flatten)]
    access: Access,
    /// Point the kubeconfig of a private cluster at localhost, for kubectl port-forward
    #[arg(long)]
    port_forward: bool,
}

impl CreateKubeconfig {
    pub async fn run(self, user: &dyn User) -> Result<Printed> {
        let reading = async {
            let management = &self.access.connect().await?;
            let Some(name) = &self.name else { return self.of_all(management, user).await };
            let id = management.id("HostedCluster", name);
            let cluster = management.get(&id).await?.ok_or_else(|| bad_input(format!("there is no {id}")))?;
            self.of_one(management, &cluster, user).await
        };
        self.access.promptly(reading).await
    }

    async fn of_one(&self, management: &Management, cluster: &Value, user: &dyn User) -> Result<Printed> {
        let id = management.id("HostedCluster", name_of(cluster));
        let secret = cluster["status"]["kubeconfig"]["name"].as_str().filter(|name| !name.is_empty());
        let secret = management.id("Secret", secret.with_context(|| format!("{id} has no kubeconfig yet"))?);
        let found = management.get(&secret).await?.and_then(|secret| decoded(&secret, "kubeconfig"));
        let text = found.with_context(|| format!("there is no kubeconfig in {secret}"))?;
        let mut json = files::parse(&text).with_context(|| format!("cannot read {secret}"))?;
        let is_whole = json["clusters"][0]["cluster"].is_object() && json["users"][0]["user"].is_object();
        ensure!(is_whole, "the kubeconfig in {secret} lacks a cluster or a user");
        if !(self.port_forward && is_private(cluster)) {
            return Ok(Printed { text, json });
        }
        let namespace = format!("{}-{}", management.namespace, id.name);
        let service =
            skeg_kube::Id { namespace: Some(namespace.clone()), ..management.id("Service", "kube-apiserver") };
        let service = management.get(&service).await?.with_context(|| format!("there is no {service}"))?;
        let port = service["spec"]["ports"][0]["port"].as_u64().unwrap_or(6443);
        user.tell(&format!(
            "to reach `{}`, run: kubectl port-forward -n {namespace} svc/kube-apiserver {port}",
            id.name
        ));
        json["clusters"][0]["cluster"]["server"] = json!(format!("https://localhost:{port}"));
        Ok(Printed { text: serde_saphyr::to_string(&json)?, json })
    }

    async fn of_all(&self, management: &Management, user: &dyn User) -> Result<Printed> {
        let (mut clusters, mut users, mut contexts) = (Vec::new(), Vec::new(), Vec::new());
        for cluster in management.list("HostedCluster").await? {
            match self.of_one(management, &cluster, user).await {
                Err(error) => user.tell(&format!("leaving out `{}`: {error:#}", name_of(&cluster))),
                Ok(Printed { json: own, .. }) => {
                    let name = format!("{}-{}", management.namespace, name_of(&cluster));
                    let admin = format!("{name}-admin");
                    clusters.push(json!({"name": name, "cluster": own["clusters"][0]["cluster"]}));
                    users.push(json!({"name": admin, "user": own["users"][0]["user"]}));
                    contexts.push(
                        json!({"name": name, "context": {"cluster": name, "user": admin, "namespace": "default"}}),
                    );
                }
            }
        }
        let none = || format!("no HostedCluster in the namespace `{}` has a kubeconfig", management.namespace);
        let current = &contexts.first().with_context(none)?["name"];
        let json = json!({"apiVersion": "v1", "kind": "Config", "clusters": clusters, "users": users, "contexts": contexts, "current-context": current});
        Ok(Printed { text: serde_saphyr::to_string(&json)?, json })
    }
}

fn is_private(cluster: &Value) -> bool {
    let platform = &cluster["spec"]["platform"];
    let choices =
        [&platform["aws"]["endpointAccess"], &platform["gcp"]["endpointAccess"], &platform["azure"]["topology"]];
    choices.iter().any(|access| text(access).ends_with("Private"))
}
