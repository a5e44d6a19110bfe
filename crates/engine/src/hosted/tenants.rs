//! The hosted control planes that would end with a management cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::select_ok;
use serde_json::Value;
use skeg_render::hosted::OWNER_LABEL;

use crate::control_plane::ControlPlane;
use crate::machines::key;
use crate::run::{Opening, Run};

/// A cluster is often deleted because it is broken.
const PATIENCE: Duration = Duration::from_secs(3);

impl Run<'_> {
    /// Each in words, if an API server answers.
    pub(crate) async fn tenants(&self, Opening { record, sights }: &Opening) -> Vec<String> {
        let control_plane = ControlPlane::new(self.machines.clone(), Vec::new(), BTreeSet::new(), None);
        let machines = record.control_planes().map(|member| record.machine(member));
        let up = machines.filter(|machine| sights.get(&key(machine)).is_some_and(|it| it.observation().is_some()));
        let apis: Vec<_> = up.filter(|_| record.founded).map(|machine| control_plane.api_of(machine)).collect();
        if apis.is_empty() {
            return Vec::new();
        }
        let lists = apis.iter().map(|api| Box::pin(api.list_labelled::<Value>("/api/v1/namespaces", OWNER_LABEL)));
        let Ok(Ok((namespaces, _))) = tokio::time::timeout(PATIENCE, select_ok(lists)).await else { return Vec::new() };
        let names = namespaces.iter().filter_map(|namespace| namespace["metadata"]["name"].as_str());
        names.map(|name| format!("the hosted control plane in namespace {name}")).collect()
    }
}
