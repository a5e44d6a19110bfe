//! A pod in which the programs of another version only parse their flags and gates.

use anyhow::Result;
use serde_json::{Value, json};
use skeg_spec::Component;

use super::pod::{environment, plain_container};
use super::{Build, Tenant};

impl Tenant<'_> {
    /// It has no keys, and none of the labels that Services select.
    pub fn rehearsal(&self, build: Build) -> Result<Value> {
        let container = |component| {
            let mut service = self.service(build, component)?;
            let program = service.command.remove(0);
            service.command.push("--version".into());
            let mut container = plain_container(&service, build.image);
            (container["command"], container["env"]) = (json!([program]), environment(&service).collect());
            // A quota may demand both.
            container["resources"] =
                json!({"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}});
            Ok(container)
        };
        let components = [Component::ApiServer, Component::ControllerManager, Component::Scheduler];
        let mut pod = self.plain_pod(components.into_iter().map(container).collect::<Result<_>>()?);
        (pod["restartPolicy"], pod["terminationGracePeriodSeconds"]) = ("Never".into(), 0.into());
        let metadata = json!({"name": "rehearsal", "namespace": self.namespace});
        Ok(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}))
    }
}
