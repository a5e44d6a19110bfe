//! `init`: installs providers.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;

use crate::cert_manager::{self, CertManager};
use crate::components::Release;
use crate::provider::accepts;
use crate::repository::Releases;
use crate::{Components, Config, Installed, Log, Management, Provider, ProviderType, bad_input, refuse, without};

const DEFAULTS: [(ProviderType, &str); 3] = [
    (ProviderType::Core, "cluster-api"),
    (ProviderType::Bootstrap, "kubeadm"),
    (ProviderType::ControlPlane, "kubeadm"),
];

/// `init`: installs providers, and cert-manager if the cluster has none.
#[derive(Clone, Debug, Default)]
pub struct Init {
    /// One without a version gets that of its URL, or else the newest. A cluster with no core provider also gets
    /// `cluster-api` and both `kubeadm` providers, for each type that is neither here nor in `without`.
    pub providers: Vec<Provider>,
    /// The types that get no default.
    pub without: Vec<ProviderType>,
    /// Default: the one in each provider's components.
    pub target_namespace: Option<String>,
    /// How long to wait for the providers' controllers. Default: not at all.
    pub wait: Option<Duration>,
    /// Goes ahead even if a provider would be there twice, or contracts do not fit.
    pub skip_validation: bool,
}

impl Init {
    /// Returns the providers that it installed. Nothing is changed until all are downloaded and checked.
    pub async fn run(&self, config: &Config, management: &Management, log: &Log) -> Result<Vec<Installed>> {
        let present = management.providers().await?;
        let releases = Release::fetch_all(&self.wanted(&present)?, config, log).await?;
        let is_present = |release: &Release| {
            present.iter().any(|it| {
                it.at(&it.version) == Provider { version: Some(release.version.clone()), ..release.provider.clone() }
                    && self.target_namespace.iter().all(|namespace| *namespace == it.namespace)
            })
        };
        let (same, new): (Vec<_>, Vec<_>) = releases.into_iter().partition(is_present);
        same.iter().for_each(|it| log.step(format!("{} {} is installed already", it.provider.label(), it.version)));
        Release::require_variables(&new, config)?;
        let prepare = |release: &Release, raw| release.prepare(config, self.target_namespace.as_deref(), raw);
        let mut components = new.iter().map(|release| prepare(release, false)).collect::<Result<Vec<_>>>()?;
        let installed: Vec<_> = components.iter().map(|components| components.provider.clone()).collect();
        match validate(&present, &installed, config, log).await {
            Err(error) if self.skip_validation => log.step(format!("going ahead, although {error:#}")),
            verdict => verdict?,
        }

        management.ensure_inventory(log).await?;
        CertManager { config, management, log }.ensure().await?;
        for Components { provider, objects, .. } in &components {
            log.step(format!("install {} {} in {}", provider.label(), provider.version, provider.namespace));
            management.install(objects, log).await?;
        }
        // The core provider comes last: once it is recorded, a repeated run no longer adds the defaults.
        for provider in installed.iter().rev() {
            management.install(&[provider.object()], log).await?;
        }
        if let Some(deadline) = self.wait {
            components.extend(same.iter().filter_map(|release| prepare(release, true).ok()));
            management.await_providers(&components, deadline, log).await?;
        }
        Ok(installed)
    }

    /// `init list-images`: the images that [`run`](Self::run) needs. Without a cluster, those of an empty one.
    pub async fn images(
        &self,
        config: &Config,
        management: Option<&Management>,
        log: &Log,
    ) -> Result<BTreeSet<String>> {
        let (present, needs_cert_manager) = match management {
            Some(management) => {
                (management.providers().await?, CertManager { config, management, log }.is_needed().await?)
            }
            None => (Vec::new(), !config.cert_manager.is_external()),
        };
        let mut images =
            if needs_cert_manager { cert_manager::manifest(config, log).await?.1 } else { BTreeSet::new() };
        for release in Release::fetch_all(&self.wanted(&present)?, config, log).await? {
            // A variable can be part of an image's name, but a list of images must not need credentials.
            let prepare = |raw| release.prepare(config, Some("default"), raw);
            images.extend(prepare(false).or_else(|_| prepare(true))?.images);
        }
        Ok(images)
    }

    fn wanted(&self, present: &[Installed]) -> Result<Vec<Provider>> {
        if self.without.contains(&ProviderType::Core) {
            refuse!("a management cluster cannot do without the core provider");
        }
        let mut wanted = self.providers.clone();
        if !present.iter().any(|provider| provider.kind == ProviderType::Core) {
            let is_open = |kind| !self.without.contains(&kind) && !self.providers.iter().any(|it| it.kind == kind);
            for (kind, name) in DEFAULTS.into_iter().filter(|(kind, _)| is_open(*kind)) {
                wanted.push(kind.named(name)?);
            }
        }
        wanted.sort_by_key(|provider| provider.kind);
        wanted.dedup();
        Ok(wanted)
    }
}

async fn validate(present: &[Installed], new: &[Installed], config: &Config, log: &Log) -> Result<()> {
    if new.is_empty() {
        return Ok(());
    }
    let mut problems = Vec::new();
    for (index, provider) in new.iter().enumerate() {
        let label = provider.label();
        problems.extend(present.iter().find(|other| other.label() == label).map(
            |Installed { version, namespace, .. }| {
                format!("`{label}` {version} is installed in {namespace}; `upgrade apply` changes its version")
            },
        ));
        problems.extend(
            new[..index].iter().any(|other| other.label() == label).then(|| format!("`{label}` is named twice")),
        );
    }
    let core = present.iter().filter(|provider| provider.kind == ProviderType::Core);
    let judged = core.chain(new).map(|provider| provider.at(&provider.version));
    problems.extend(misfits(&judged.collect::<Vec<_>>(), config, log).await?);
    without("the providers cannot be installed", problems).map_err(bad_input)
}

/// What is wrong with the contracts of these releases, of which the first is the core provider's.
pub(crate) async fn misfits(providers: &[Provider], config: &Config, log: &Log) -> Result<Vec<String>> {
    let contract = async |provider: &Provider| {
        let releases = Releases::of(provider, config, log)?;
        let version = releases.choose(provider.version.as_ref()).await?;
        anyhow::Ok((format!("`{}` {version}", releases.label), releases.contract(&version).await?))
    };
    let contracts = try_join_all(providers.iter().map(contract)).await?;
    let Some(((core, wanted), others)) = contracts.split_first() else { return Ok(Vec::new()) };
    let unfit = others.iter().filter(|(_, contract)| !accepts(wanted, contract));
    Ok(unfit.map(|(other, contract)| format!("{other} has the contract {contract}, and {core} has {wanted}")).collect())
}
