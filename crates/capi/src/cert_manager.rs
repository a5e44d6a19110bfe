//! cert-manager, which issues the certificates of the providers' webhooks.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use http::Method;
use serde::Serialize;
use serde_json::{Value, json};
use skeg_kube::{poll, reason, unless};

use crate::components::brand;
use crate::objects::CORE;
use crate::repository::Releases;
use crate::{Config, Log, Management, Version, bad_input};

const NAME: &str = "cert-manager";
const DEFAULT_URL: &str = "https://github.com/cert-manager/cert-manager/releases/v1.21.1/cert-manager.yaml";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const VERSION: &str = "cert-manager.clusterctl.cluster.x-k8s.io/version";
/// It is installed last, so its presence and its version speak for all the rest.
const LAST_DEFINITION: &str = "certificates.cert-manager.io";

/// What an upgrade does to a cert-manager that skeg or clusterctl installed.
#[derive(Clone, Debug, Serialize)]
pub struct CertManagerUpgrade {
    /// `None` if it is too old to say.
    pub current: Option<Version>,
    /// `None` if it stays as it is.
    pub next: Option<Version>,
}

pub(crate) struct CertManager<'a> {
    pub config: &'a Config,
    pub management: &'a Management,
    pub log: &'a Log,
}

/// The objects and images of the configured release.
pub(crate) async fn manifest(config: &Config, log: &Log) -> Result<(Vec<Value>, BTreeSet<String>)> {
    let (releases, version) = release(config, log).await?;
    let text = releases.file(&version, &releases.components_file).await?;
    let mut objects = skeg_addons::objects(&text).context("cert-manager's manifest is faulty").map_err(bad_input)?;
    let images = brand(&mut objects, config, NAME, (CORE, NAME));
    objects.iter_mut().for_each(|object| object["metadata"]["annotations"][VERSION] = json!(version));
    Ok((objects, images))
}

async fn release(config: &Config, log: &Log) -> Result<(Releases, Version)> {
    let releases = Releases::at(config.cert_manager.url.as_deref().unwrap_or(DEFAULT_URL), NAME, config, log)?;
    let version = match config.cert_manager.version.as_ref().or(releases.named_version.as_ref()) {
        Some(version) => version.clone(),
        None => releases.versions().await?.into_iter().next().context("cert-manager has no release")?,
    };
    Ok((releases, version))
}

impl CertManager<'_> {
    pub async fn is_needed(&self) -> Result<bool> {
        Ok(!self.config.cert_manager.is_external() && self.management.definition(LAST_DEFINITION).await?.is_none())
    }

    /// One that somebody else installed is waited for, and never written over.
    pub async fn ensure(&self) -> Result<()> {
        if self.is_needed().await? {
            self.log.step("install cert-manager");
            self.install(manifest(self.config, self.log).await?.0).await?;
        }
        self.await_api().await
    }

    /// `None` if somebody else looks after it.
    pub async fn plan(&self) -> Result<Option<CertManagerUpgrade>> {
        let definition = self.management.definition(LAST_DEFINITION).await?;
        let ours =
            definition.filter(|it| it.metadata.labels.contains_key(CORE) && !self.config.cert_manager.is_external());
        let Some(ours) = ours else { return Ok(None) };
        let current = ours.metadata.annotations.get(VERSION).and_then(|version| version.parse().ok());
        let next = Some(release(self.config, self.log).await?.1).filter(|next| Some(next) > current.as_ref());
        Ok(Some(CertManagerUpgrade { current, next }))
    }

    pub async fn upgrade(&self) -> Result<()> {
        if let Some(next) = self.plan().await?.and_then(|plan| plan.next) {
            self.log.step(format!("upgrade cert-manager to {next}"));
            let (objects, _) = manifest(self.config, self.log).await?;
            self.management.check_stored_versions(&objects.iter().collect::<Vec<_>>()).await?;
            let found = self.management.labelled(self.log).await?;
            // Its webhook configurations stay, so that nothing gets in unchecked meanwhile.
            let old = found.objects.iter().filter(|(id, metadata)| {
                metadata.labels.get(CORE).is_some_and(|name| name == NAME) && !id.kind.ends_with("WebhookConfiguration")
            });
            self.management.uninstall(&found.kinds, old.map(|(id, _)| id).collect(), self.log).await?;
            self.install(objects).await?;
        }
        match self.management.definition(LAST_DEFINITION).await? {
            Some(_) => self.await_api().await,
            None => Ok(()),
        }
    }

    async fn install(&self, objects: Vec<Value>) -> Result<()> {
        let (last, rest): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|it| it["metadata"]["name"] == LAST_DEFINITION);
        self.management.install(&rest, self.log).await?;
        self.management.install(&last, self.log).await
    }

    /// A dry run goes through its webhook, and leaves nothing behind.
    async fn await_api(&self) -> Result<()> {
        self.log.step("wait for cert-manager");
        let certificate = json!({"secretName": "probe", "dnsNames": ["probe.invalid"], "issuerRef": {"name": "probe"}});
        let probes = [("Issuer", json!({"selfSigned": {}})), ("Certificate", certificate)];
        let deadline = self.config.cert_manager.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0);
        let probing = poll(deadline, || async {
            for (kind, spec) in &probes {
                let path =
                    format!("/apis/cert-manager.io/v1/namespaces/kube-system/{}s?dryRun=All", kind.to_lowercase());
                let object = json!({"apiVersion": "cert-manager.io/v1", "kind": kind, "metadata": {"name": "skeg-probe"}, "spec": spec});
                match unless(404, self.management.api.send(Method::POST, &path, "application/json", &object).await) {
                    Ok(Some(_)) => {}
                    Ok(None) => return Ok(Some(format!("the cluster has no kind {kind}"))),
                    Err(error) => return Ok(Some(reason(&error))),
                }
            }
            Ok(None)
        });
        probing.await.context("cert-manager does not work")
    }
}
