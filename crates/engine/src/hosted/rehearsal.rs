//! Asks the programs of the next version about their flags, in a pod of their own.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use skeg_kube::{object_path, patiently};
use skeg_plan::Level;

use super::View;
use super::pods::Pod;
use crate::record::Record;

impl View {
    pub(super) async fn rehearse(&self, record: &Record, level: Level, timeout: Duration) -> Result<()> {
        let pod = record.render_with(&self.skeg, level, |tenant, build| tenant.rehearsal(build))?;
        let (api, path) = (&self.management.api, object_path(&pod)?);
        let (pods, name) = path.rsplit_once('/').context("the pod has no name")?;
        // A run that was killed may have left one with other flags.
        api.delete(&path).await?;
        patiently(timeout, || api.create(pods, &pod)).await?;
        let has_ended = |pod: &Pod| {
            let all = pod.containers().all(|container| container["state"]["terminated"].is_object());
            let why = || pod.trouble().unwrap_or_else(|| "its pod has not ended".into());
            (all && pod.containers().next().is_some()).then_some(()).ok_or_else(why)
        };
        let waited = api.wait(pods, name, timeout, has_ended).await;
        let ended = api.get::<Pod>(&path).await;
        waited.and(api.delete(&path).await)?;
        let ended = ended?.context("its pod has vanished")?;
        let refusals: Vec<_> = ended.containers().filter_map(|container| refusal(container, level)).collect();
        ensure!(refusals.is_empty(), refusals.join("\n"));
        Ok(())
    }
}

/// A program gives its reason after its usage.
fn refusal(container: &Value, level: Level) -> Option<String> {
    let (name, end) = (container["name"].as_str()?, &container["state"]["terminated"]);
    let words = end["message"].as_str().or(end["reason"].as_str()).unwrap_or_default();
    let reason = words.trim_end().lines().last().unwrap_or_default();
    (end["exitCode"] != 0).then(|| format!("{name} {} refuses its settings: {reason}", level.version))
}
