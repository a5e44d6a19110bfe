//! From kubeadm's CoreDNS to skeg's, which has the same names and listens on another port.

use anyhow::{Context, Result};
use http::Method;
use serde_json::{Value, json};
use skeg_kube::object_path;
use skeg_plan::Phase;

use crate::adopt::{DNS_PORTS, dns_object};
use crate::execute::Executor;
use crate::execute::steps::rolled_out;

/// The old pods reload their ConfigMap, so the first new ones get another.
const INTERIM: &str = "coredns-handover";

impl Executor<'_> {
    pub(super) async fn take_over_dns(&self) -> Result<()> {
        if self.api.get::<Value>(&dns_object("Deployment")).await?.is_some() {
            self.replace_dns_pods().await?;
        }
        self.apply_objects(Phase::Late).await?;
        self.api.delete(&format!("/api/v1/namespaces/kube-system/configmaps/{INTERIM}")).await
    }

    /// A Service that goes by the names of ports reaches each pod on its own port, so old and new serve side by side.
    async fn replace_dns_pods(&self) -> Result<()> {
        let objects = self.survey.objects(Phase::Late)?;
        let wanted = |kind: &str| objects.iter().find(|object| object["kind"] == kind).context("DNS lacks an object");
        let (mut settings, mut service) = (wanted("ConfigMap")?.clone(), wanted("Service")?.clone());
        let (deployment, path) = (wanted("Deployment")?, dns_object("Deployment"));

        // The Corefile may import the ConfigMap's other files.
        let former = self.api.get::<Value>(&object_path(&settings)?).await?.unwrap_or_default();
        let corefile = settings["data"]["Corefile"].take();
        (settings["metadata"]["name"], settings["data"]) = (INTERIM.into(), former["data"].clone());
        settings["data"]["Corefile"] = corefile;
        self.api.apply(&settings).await?;

        let mut template = deployment["spec"]["template"].clone();
        template["spec"]["volumes"][0]["configMap"]["name"] = INTERIM.into();
        let ports = service["spec"]["ports"].as_array_mut().context("DNS has no ports")?;
        let named = |port: &Value| json!({"name": port["name"], "protocol": port["protocol"], "containerPort": port["targetPort"]});
        template["spec"]["containers"][0]["ports"] = ports.iter().map(named).collect();
        for port in ports.iter_mut().filter(|port| DNS_PORTS.iter().any(|name| port["name"] == *name)) {
            port["targetPort"] = port["name"].clone();
        }
        self.api.apply(&service).await?;

        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}});
        let patch = json!([
            {"op": "replace", "path": "/spec/template", "value": template},
            {"op": "replace", "path": "/spec/strategy", "value": strategy},
        ]);
        self.api.send(Method::PATCH, &path, "application/json-patch+json", &patch).await?;
        let (collection, name) = path.rsplit_once('/').context("an object without a name")?;
        self.api.wait(collection, name, self.timeout(), |live: &Value| rolled_out(name, live)).await
    }
}
