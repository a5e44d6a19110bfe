//! Talking to systemd.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use skeg_spec::Component;
use tokio::sync::Mutex;

use super::{Status, unit};
use crate::command;
use crate::supervisor::control::Order;

type Properties = BTreeMap<String, String>;

pub async fn systemctl(arguments: &[&str]) -> Result<String> {
    command::run("systemctl", arguments).await
}

/// The properties of each unit, in the order asked for.
async fn show(components: &[Component], properties: &str) -> Result<Vec<Properties>> {
    let units = components.iter().map(|component| component.name());
    let report = systemctl(&["show", "--property", properties].into_iter().chain(units).collect::<Vec<_>>()).await?;
    let pair = |line: &str| line.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
    Ok(report.split("\n\n").map(|block| block.lines().filter_map(pair).collect()).collect())
}

fn number(properties: &Properties, name: &str) -> u32 {
    properties.get(name).and_then(|value| value.parse().ok()).unwrap_or(0)
}

pub async fn statuses(components: &[Component]) -> Result<BTreeMap<Component, Status>> {
    let status = |unit: Properties| Status {
        process_id: Some(number(&unit, "MainPID")).filter(|id| *id != 0),
        restarts: number(&unit, "NRestarts"),
    };
    Ok(components.iter().copied().zip(show(components, "MainPID,NRestarts").await?.into_iter().map(status)).collect())
}

pub async fn refresh(component: Component) -> Result<()> {
    let unit = show(&[component], "NeedDaemonReload,FragmentPath,NRestarts").await?.pop().unwrap_or_default();
    let is_ours = unit.get("FragmentPath").is_some_and(|path| Path::new(path) == unit::path(component));
    if !is_ours || unit.get("NeedDaemonReload").is_none_or(|answer| answer != "no") {
        reload().await?;
    }
    // A restart in the middle of a crash loop would keep the old count.
    if number(&unit, "NRestarts") > 0 {
        systemctl(&["reset-failed", component.name()]).await?;
    }
    Ok(())
}

/// A unit that ended badly stays listed as failed even once its file has gone.
pub async fn forget_failures(components: &[Component]) -> Result<()> {
    for (component, unit) in components.iter().zip(show(components, "ActiveState").await?) {
        if unit.get("ActiveState").is_some_and(|state| state == "failed") {
            systemctl(&["reset-failed", component.name()]).await?;
        }
    }
    Ok(())
}

/// Has systemd read its units again. Callers that wait together share one reload.
pub async fn reload() -> Result<()> {
    static LAST_BEGUN: Mutex<Option<Instant>> = Mutex::const_new(None);

    let asked = Instant::now();
    let mut last_begun = LAST_BEGUN.lock().await;
    if last_begun.is_none_or(|begun| begun < asked) {
        let begun = Instant::now();
        systemctl(&["daemon-reload"]).await?;
        *last_begun = Some(begun);
    }
    Ok(())
}

pub async fn order(order: Order, component: Component) -> Result<()> {
    let verb = match order {
        Order::Start => "start",
        Order::Restart => "restart",
        Order::Stop => "stop",
    };
    let Err(error) = systemctl(&[verb, component.name()]).await else { return Ok(()) };
    let unit = show(&[component], "LoadState").await?.pop().unwrap_or_default();
    match unit.get("LoadState").map(String::as_str) {
        Some("loaded") => Err(error),
        _ if order == Order::Stop => Ok(()),
        // systemd notices new units by their folder's time, which two files written within one tick share.
        _ => {
            reload().await?;
            systemctl(&[verb, component.name()]).await.map(drop)
        }
    }
}
