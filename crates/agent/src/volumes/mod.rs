//! Local volumes: folders on a node, behind PersistentVolumes.
//!
//! Control planes make and delete the objects, and each node makes and removes its own folders. A node cannot write
//! to a volume, so it reports a removed folder in an event, the receipt, which the control planes wait for.

mod claims;
mod folders;
mod volume;

use anyhow::{Result, ensure};
use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use skeg_protocol::agent::{Config, VOLUME_NODE_LABEL};
use skeg_spec::Role;

use self::claims::Claim;
use self::volume::{FINALIZER, Fate, PersistentVolume, Volume};
use crate::api::{Api, Mirror};
use crate::task::{Task, on_disk};

const PROVISIONER: &str = "skeg.dev/local";
const VOLUMES: &str = "/api/v1/persistentvolumes";
/// Where the events of objects with no namespace belong.
const EVENT_NAMESPACE: &str = "default";
const RECEIPT: &str = "FolderRemoved";

pub fn start(config: &Config, api: Api) -> Task {
    let (role, own) = (config.role, format!("{VOLUME_NODE_LABEL}={}", config.node));
    Task::spawn(async move {
        let folders = volumes(&api, &own).reconcile(async |volume| tend_folder(&api, volume).await);
        if role == Role::Worker {
            return folders.await;
        }
        tokio::join!(folders, provide(&api));
    })
}

/// A control plane's part.
pub async fn provide(api: &Api) {
    let claims = Mirror::<Claim>::start(api.clone(), "/api/v1/persistentvolumeclaims", "");
    tokio::join!(
        claims.reconcile(async |claim| claim.provision(api).await),
        volumes(api, VOLUME_NODE_LABEL).reconcile(async |volume| retire(api, volume).await),
    );
}

fn volumes(api: &Api, selector: &str) -> Mirror<PersistentVolume> {
    Mirror::start(api.clone(), VOLUMES, selector)
}

async fn tend_folder(api: &Api, volume: &Volume) -> Result<()> {
    let name = volume.name.clone();
    match volume.fate {
        Fate::InUse => on_disk(move || folders::make(&name)).await,
        Fate::Retained => Ok(()),
        Fate::Discarded => {
            // The mirror may lag behind a change of mind.
            let latest = api.get::<PersistentVolume>(&volume.path()).await?.and_then(Volume::of);
            if latest.as_ref() != Some(volume) {
                return Ok(());
            }
            let removal = on_disk(move || folders::remove(&name)).await;
            match &removal {
                Ok(()) => report(api, volume.reference(), "Normal", RECEIPT, "the node removed the folder").await?,
                Err(error) => {
                    report(api, volume.reference(), "Warning", "VolumeFailedDelete", &format!("{error:#}")).await?
                }
            }
            removal
        }
    }
}

/// Lets a volume's object go once nothing remains to be done on its node.
async fn retire(api: &Api, volume: &Volume) -> Result<()> {
    if volume.fate == Fate::InUse {
        return Ok(());
    }
    if volume.fate == Fate::Discarded {
        let exists = async |path: String| anyhow::Ok(api.get::<IgnoredAny>(&path).await?.is_some());
        let receipt = format!("{}/{}", events(EVENT_NAMESPACE), event_name(&volume.uid, RECEIPT));
        let settled = exists(receipt).await? || !exists(format!("/api/v1/nodes/{}", volume.node)).await?;
        ensure!(settled, "waiting for node {} to remove the folder of volume {}", volume.node, volume.name);
    }
    let unchanged = json!({"uid": volume.uid, "resourceVersion": volume.version});
    if !volume.deleting {
        return api.write(Method::DELETE, &volume.path(), &json!({"preconditions": unchanged})).await;
    }
    let others: Vec<_> = volume.finalizers.iter().filter(|finalizer| *finalizer != FINALIZER).collect();
    if others.len() == volume.finalizers.len() {
        return Ok(());
    }
    let mut metadata = unchanged;
    metadata["finalizers"] = json!(others);
    api.write(Method::PATCH, &volume.path(), &json!({"metadata": metadata})).await
}

/// Records an event about the object that `subject` refers to, once for each reason.
async fn report(api: &Api, subject: Value, severity: &str, reason: &str, message: &str) -> Result<()> {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let event = json!({
        "metadata": {"name": event_name(subject["uid"].as_str().unwrap_or_default(), reason)},
        "involvedObject": subject,
        "type": severity,
        "reason": reason,
        "message": message,
        "source": {"component": PROVISIONER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    api.write(Method::POST, &events(subject["namespace"].as_str().unwrap_or(EVENT_NAMESPACE)), &event).await
}

fn events(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/events")
}

fn event_name(uid: &str, reason: &str) -> String {
    format!("{uid}.{}", reason.to_lowercase())
}
