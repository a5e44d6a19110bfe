//! Gets the pods' image to the management cluster's nodes.

use std::path::PathBuf;

use anyhow::{Context, Result};
use futures::future::join_all;
use serde_json::Value;
use skeg_artifacts::Cached;
use skeg_kube::Api;
use skeg_pki::Issuer;
use skeg_plan::Level;
use skeg_protocol::Image;
use skeg_protocol::calls::ImportImage;
use skeg_render::Member;

use super::View;
use super::management::items;
use crate::machines::key;
use crate::node_object::NODES;
use crate::record::Record;
use crate::run::{Opening, Subject};
use crate::{Engine, gather, refuse};

impl Engine {
    async fn packed_image(&self, record: &Record, skeg: &Cached, level: Level) -> Result<(Image, PathBuf)> {
        let release = record.release(level.version, record.tenant()?.hosted.arch())?;
        self.artifacts.hosted_image(&record.origin(), release, skeg, &record.image_reference(skeg, level)?).await
    }

    /// Packs the image of each of the record's releases.
    pub(crate) async fn fetch_hosted_images(&self, record: &Record) -> Result<()> {
        let Some(hosted) = &record.spec().control_plane.hosted else { return Ok(()) };
        let skeg = self.hosted_skeg(record).await?;
        for release in record.releases.iter().filter(|release| release.arch == hosted.arch()) {
            self.packed_image(record, &skeg, Level::of(release.kubernetes)).await?;
        }
        Ok(())
    }

    pub(super) async fn deliver_image(&self, record: &Record, view: &View, level: Level) -> Result<()> {
        let (api, hosted) = (&view.management.api, record.tenant()?.hosted);
        let packed = self.packed_image(record, &view.skeg, level);
        if hosted.registry.is_some() {
            return self.artifacts.push_hosted_image(&record.origin(), packed.await?.1).await;
        }
        let (nodes, reference) = (api.list::<Value>(NODES, None).await?, record.image_reference(&view.skeg, level)?);
        if hosted.kubeconfig.is_none() && self.confinement.iter().any(|it| it.loaded_images.contains(&reference)) {
            return Ok(());
        }
        let Some(name) = self.managing_cluster(api, &nodes).await? else {
            let images = nodes.iter().flat_map(|node| items(&node["status"]["images"]));
            if images.flat_map(|image| items(&image["names"])).any(|name| *name == *reference) {
                return Ok(());
            }
            refuse!(
                "the management cluster is not in skeg's state, and its nodes lack {reference}; \
                 name a `controlPlane.hosted.registry` that they can pull from"
            );
        };
        let ((image, archive), (run, Opening { record: manager, sights })) =
            tokio::try_join!(packed, self.look(Subject::Name(&name)))?;
        let load = async |member: &Member| {
            let machine = manager.machine(member);
            let Some(seen) = sights[&key(&machine)].observation() else {
                self.notice(format!("`{}` of `{name}` is out of reach, and gets no image", member.name));
                return Ok(());
            };
            if seen.facts.arch != Some(hosted.arch()) || seen.images.contains(&image.digest) {
                return Ok(());
            }
            let (call, file) = (ImportImage { digest: image.digest.clone() }, tokio::fs::File::open(&archive).await?);
            let imported = run.machines.connect(&machine).await?.upload(call, file).await;
            imported.map(drop).with_context(|| format!("on `{}`", member.name))
        };
        gather(join_all(manager.members.iter().map(load)).await).map(drop)
    }

    /// The cluster in the state that has this API's authority. A copy from its backup has too, but other nodes.
    pub(crate) async fn managing_cluster(&self, api: &Api, nodes: &[Value]) -> Result<Option<String>> {
        let published: Option<Value> = api.get("/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt").await?;
        let trust = published.as_ref().and_then(|map| map["data"]["ca.crt"].as_str()).unwrap_or_default();
        let names = self.store.names().await?;
        let records = join_all(names.iter().map(|name| self.read(name))).await;
        let found = records.into_iter().filter_map(|record| record.ok()?).find(|record| {
            trust.contains(record.keys.signer(Issuer::Cluster).certificate.trim_end())
                && record.members.iter().any(|member| nodes.iter().any(|node| node["metadata"]["name"] == *member.name))
        });
        Ok(found.map(|record| record.name().into()))
    }
}
