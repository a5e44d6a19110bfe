//! What the controller and a move need of the engine.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skeg_artifacts::hosted_reference;
use skeg_kube::Api;
use skeg_spec::{Arch, Cluster, Source, VersionRequest};
use skeg_state::{Holder, Location, Store};

use crate::node_object::NODES;
use crate::record::Record;
use crate::releases::Fetch;
use crate::{Engine, Proposal, refuse};

const FORMAT: u32 = 1;
/// The one key of the stored document.
const KEY: &str = "moving";

/// The limits of an engine that works for people whom it does not trust.
#[derive(Clone, Debug, Default)]
pub struct Confinement {
    /// The hosted images that the nodes of its own cluster were given.
    pub loaded_images: Vec<String>,
}

/// What a state holds in place of the document of a cluster that it does not own. Every command but a move refuses it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Moving {
    /// It is here on trial. `had_left` is where it had gone, if this state owned it once.
    Arriving { document: Value, had_left: Option<Place> },
    /// The document is kept until the new owner has shown that it works.
    Left { document: Option<Value>, to: Place },
}

/// A state that can own a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub id: String,
    /// For people.
    pub name: String,
}

impl Moving {
    pub fn of(document: &Value) -> Result<Option<Self>> {
        let Some(moving) = document.get(KEY) else { return Ok(None) };
        ensure!(moving["format"] == FORMAT, "the cluster's move has a format that needs a newer skeg");
        Self::deserialize(&moving["stage"]).ok().context("the record of the cluster's move is damaged").map(Some)
    }

    pub fn to_document(&self) -> Value {
        json!({KEY: {"format": FORMAT, "stage": self}})
    }
}

pub(crate) fn refuse_moving(document: &Value) -> Result<()> {
    match Moving::of(document)? {
        None => Ok(()),
        Some(Moving::Left { document: None, to }) => {
            refuse!("the cluster was moved to {}; `skeg move NAME --forget` frees its name here", to.name)
        }
        Some(_) => refuse!("a move of the cluster is unfinished; run the same `skeg move` again"),
    }
}

/// The controller's image, once its nodes can run it.
pub struct Delivered {
    pub image: String,
    pub source: Source,
    pub confinement: Confinement,
}

impl Engine {
    /// A confined engine takes no record from a host: that could name any of its files.
    pub fn confined(self, confinement: Confinement) -> Self {
        Self { confinement: Some(confinement), ..self }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Where the files of a cluster that came from a management cluster are kept.
    pub fn folder_of(&self, name: &str) -> PathBuf {
        self.folders.home.join(name)
    }

    /// Fills the cache from the image that this process runs in.
    pub async fn sow(&self) -> Result<()> {
        self.artifacts.sow().await
    }

    /// Like `apply` of a delegated cluster, without the wait for it.
    pub async fn order(&self, cluster: &Cluster) -> Result<()> {
        self.delegated(crate::Subject::File(cluster)).await?.context("skeg runs this cluster itself")?.order().await
    }

    /// What `apply` would do if the state held `document`.
    pub async fn plan_with(&self, document: &Value, cluster: &Cluster) -> Result<Proposal> {
        let draft = self.artifacts.draft()?;
        let store = Store::open(&Location::Folder(draft.path().into())).await?;
        store.lock(&cluster.metadata.name, Holder::current("move")).await?.write(document).await?;
        Self { store, ..self.clone() }.plan(cluster).await
    }

    /// Packs the controller's image with these versions, and gets it to the management cluster's nodes.
    ///
    /// `settings` has the registries' logins. Without a `registry`, `hosted` loads the hosted images too.
    pub async fn deliver_controller(
        &self,
        api: &Api,
        mut settings: Cluster,
        versions: &[VersionRequest],
        registry: Option<&str>,
        hosted: bool,
    ) -> Result<Delivered> {
        let nodes = api.list::<Value>(NODES, None).await.context("cannot reach the management cluster")?;
        let manager = match registry {
            Some(_) => None,
            None => match self.managing_cluster(api, &nodes).await? {
                Some(name) => Some(name),
                None => refuse!("the cluster is not in skeg's state; name a --registry that its nodes can pull from"),
            },
        };
        // They are for that file's nodes, and need not be here.
        settings.spec.artifacts.images.clear();
        let mut record = Record::new(&settings)?;
        self.intend(&mut record, &settings).await?;
        for request in versions {
            let version = self.artifacts.resolve(&record.origin(), *request).await?;
            self.pin(&mut record, version, Arch::NATIVE, Fetch::Yes).await?;
        }
        let (origin, draft) = (record.origin(), self.artifacts.draft()?);
        let name = format!("{}/controller", registry.unwrap_or("skeg.local"));
        let packing = self.artifacts.controller_image(&origin, &record.releases, name, &draft);
        let (image, archive) = self.step(None, "pack the controller's image", packing).await?;
        let mut delivered = Delivered { image, source: origin.source, confinement: Confinement::default() };
        let Some(manager) = manager else {
            let pushing = self.artifacts.push_hosted_image(&origin, archive);
            return self.step(None, "push the controller's image", pushing).await.map(|()| delivered);
        };
        self.load_image(&manager, &archive).await?;
        let skeg = self.artifacts.skeg(Arch::NATIVE, None, None).await?;
        for release in record.releases.iter().filter(|_| hosted) {
            let reference = hosted_reference(None, release, &skeg.program);
            let (_, archive) = self.artifacts.hosted_image(&origin, release, &skeg, &reference).await?;
            self.load_image(&manager, &archive).await?;
            delivered.confinement.loaded_images.push(reference);
        }
        Ok(delivered)
    }
}
