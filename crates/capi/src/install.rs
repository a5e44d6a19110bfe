//! Puts components into a management cluster, finds them again by their labels, and takes them out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use skeg_kube::{Id, Kinds, in_parallel, patiently, poll, reason, unless};

use crate::management::{INVENTORY_API, Metadata, Named};
use crate::objects::{INSTALLED, PROVIDER, id, items, text};
use crate::{Components, Installed, Log, Management, bad_input, without};

/// Objects of one stage are installed side by side, after those that they need.
pub(crate) fn stage(id: &Id) -> u8 {
    match id.built_in_kind() {
        Some("Namespace") => 0,
        // A pod that finds its certificate missing waits for the kubelet's next try.
        None if id.group() == "cert-manager.io" => 1,
        None | Some("Deployment" | "DaemonSet" | "StatefulSet" | "Job") => 3,
        // Nothing answers them yet, so they would refuse the provider's own objects.
        Some("MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration") => 4,
        Some(_) => 2,
    }
}

/// Everything in a cluster that has clusterctl's label, but for definitions, namespaces and the inventory.
pub(crate) struct Labelled {
    pub kinds: Kinds,
    pub objects: Vec<(Id, Metadata)>,
}

impl Labelled {
    pub fn of(&self, provider: &Installed) -> Vec<&Id> {
        let label = provider.label();
        let own = self.objects.iter().filter(|(id, metadata)| {
            metadata.labels.get(PROVIDER) == Some(&label) && id.namespace.iter().all(|it| *it == provider.namespace)
        });
        own.map(|(id, _)| id).collect()
    }
}

impl Management {
    /// Creates each object, or merges it into the one that exists.
    pub(crate) async fn install(&self, objects: &[Value], log: &Log) -> Result<()> {
        let (mut stages, mut kinds) = (BTreeMap::<_, Vec<_>>::new(), Kinds::default());
        objects
            .iter()
            .map(|object| (Id::of(object), object))
            .for_each(|it| stages.entry(stage(&it.0)).or_default().push(it));
        for members in stages.values() {
            self.await_kinds(&mut kinds, &members.iter().map(|(id, _)| id).collect::<Vec<_>>()).await?;
            let writes: Vec<_> = members.iter().map(|(id, object)| self.put(&kinds, id, object, log)).collect();
            in_parallel(writes).await?;
        }
        Ok(())
    }

    /// A kind is served a moment after it is defined.
    async fn await_kinds(&self, kinds: &mut Kinds, ids: &[&Id]) -> Result<()> {
        let known = tokio::sync::Mutex::new(kinds);
        poll(self.timeout, || async {
            let mut kinds = known.lock().await;
            self.api.discover(&mut kinds, ids.iter().copied()).await?;
            let unserved = ids.iter().find_map(|id| Some((id, kinds.path(id).err()?)));
            match unserved {
                Some((id, error)) if id.built_in_kind().is_some() => Err(error),
                unserved => Ok(unserved.map(|(_, error)| error.to_string())),
            }
        })
        .await
    }

    async fn put(&self, kinds: &Kinds, id: &Id, object: &Value, log: &Log) -> Result<()> {
        log.detail(format!("install {id}"));
        let mut object = object.clone();
        skeg_addons::normalize(&mut object).with_context(|| id.to_string()).map_err(bad_input)?;
        let (path, collection) = (kinds.path(id)?, kinds.collection(id).unwrap_or_default());
        let writing = patiently(self.timeout, || async {
            match unless(404, self.api.merge(&path, &object).await)? {
                Some(merged) => Ok(merged),
                None => self.api.create(&collection, &object).await,
            }
        });
        writing.await.map(drop).with_context(|| format!("cannot install {id}"))
    }

    pub(crate) async fn labelled(&self, log: &Log) -> Result<Labelled> {
        let (groups, definitions) = tokio::try_join!(self.api.get::<Value>("/apis"), self.definitions())?;
        // What people make of a provider's kinds is not among its components, whatever labels it has.
        let providers_own = definitions.iter().filter(|definition| definition.metadata.labels.contains_key(PROVIDER));
        let providers_own: Vec<_> = providers_own.map(|definition| definition.kind()).collect();
        let groups = groups.unwrap_or_default();
        let versions = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
        let versions = ["v1"].into_iter().chain(versions.map(|version| text(&version["groupVersion"])));
        let lookups: Vec<_> = versions.map(|version| self.deletable_kinds(version, log)).collect();
        let mut seen = BTreeSet::new();
        let mut likes: Vec<_> = futures::future::try_join_all(lookups).await?.concat();
        likes.retain(|like| {
            !matches!(like.built_in_kind(), Some("CustomResourceDefinition" | "Namespace" | "Event" | "Endpoints"))
                && like.api_version != INVENTORY_API
                && !providers_own.iter().any(|own| own.key() == like.key())
                && seen.insert((like.group().to_owned(), like.kind.clone()))
        });
        let mut kinds = Kinds::default();
        self.api.discover(&mut kinds, &likes).await?;
        let list = async |like: &Id| {
            let named = |Named { metadata }| {
                (Id { namespace: metadata.namespace.clone(), name: metadata.name.clone(), ..like.clone() }, metadata)
            };
            Ok(self.all(&kinds, like, INSTALLED).await?.into_iter().map(named).collect::<Vec<_>>())
        };
        let objects = in_parallel(likes.iter().map(list)).await?.into_iter().flatten().collect();
        Ok(Labelled { kinds, objects })
    }

    async fn deletable_kinds(&self, version: &str, log: &Log) -> Result<Vec<Id>> {
        let path = if version == "v1" { "/api/v1".into() } else { format!("/apis/{version}") };
        let answer = unless(503, self.api.get::<Value>(&path).await);
        let Some(list) = answer.map_err(|error| anyhow!("cannot look up the API {version}: {}", reason(&error)))?
        else {
            log.step(format!("the API {version} does not answer, and is not searched"));
            return Ok(Vec::new());
        };
        let list = list.unwrap_or_default();
        let can = |resource: &Value, verb: &str| items(&resource["verbs"]).iter().any(|known| known == verb);
        let deletable = items(&list["resources"]).iter().filter(|it| can(it, "list") && can(it, "delete"));
        Ok(deletable.map(|resource| id(version, text(&resource["kind"]), None, "")).collect())
    }

    /// Deletes in the reverse of the order of installing, and waits until all is gone.
    pub(crate) async fn uninstall(&self, kinds: &Kinds, mut ids: Vec<&Id>, log: &Log) -> Result<()> {
        ids.sort_by_key(|id| std::cmp::Reverse(stage(id)));
        for members in ids.chunk_by(|one, next| stage(one) == stage(next)) {
            members.iter().for_each(|id| log.detail(format!("delete {id}")));
            self.api.remove(kinds, members, self.timeout).await?;
        }
        Ok(())
    }

    /// The API server would refuse such a definition, but only when the old controllers are gone already.
    pub(crate) async fn check_stored_versions(&self, objects: &[&Value]) -> Result<()> {
        let mut problems = Vec::new();
        for live in self.definitions().await? {
            let name = &live.metadata.name;
            let is_next = |it: &&&Value| it["kind"] == "CustomResourceDefinition" && it["metadata"]["name"] == *name;
            let Some(next) = objects.iter().find(is_next) else { continue };
            let stored = live.status.stored_versions.iter().flatten();
            let dropped = stored.filter(|old| !items(&next["spec"]["versions"]).iter().any(|it| it["name"] == **old));
            problems.extend(dropped.map(|old| format!("{name} may still have objects stored as {old}")));
        }
        without("the new release drops versions that are in use; go through one that migrates them", problems)
    }

    /// Waits for the Deployments that have a container `manager`.
    pub(crate) async fn await_providers(&self, all: &[Components], deadline: Duration, log: &Log) -> Result<()> {
        log.step("wait for the providers");
        let is_manager = |object: &&Value| {
            let containers = items(&object["spec"]["template"]["spec"]["containers"]);
            object["kind"] == "Deployment" && containers.iter().any(|container| container["name"] == "manager")
        };
        let ids: Vec<_> = all.iter().flat_map(|it| &it.objects).filter(is_manager).map(Id::of).collect();
        let mut kinds = Kinds::default();
        self.api.discover(&mut kinds, &ids).await?;
        self.api.await_ready(&kinds, &ids.iter().collect::<Vec<_>>(), deadline).await
    }
}
