//! `upgrade plan` and `upgrade apply`.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde::Serialize;
use serde_json::{Value, json};
use skeg_kube::{Id, Kinds, poll};

use crate::cert_manager::CertManager;
use crate::components::Release;
use crate::init::misfits;
use crate::provider::accepts;
use crate::repository::{Metadata, Releases};
use crate::{
    CertManagerUpgrade, Config, Installed, Log, Management, Provider, ProviderType, Version, bad_input, refuse, without,
};

/// From this series on, Cluster API's own providers skip only so many minors.
const SKEW_SINCE: (u64, u64) = (1, 10);
const MOST_MINORS: u64 = 3;

/// `upgrade plan`: the upgrades that are on offer.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plans {
    /// `None` if somebody else looks after it.
    pub cert_manager: Option<CertManagerUpgrade>,
    /// One for the present contract, and one for each later contract that every provider can reach.
    pub plans: Vec<Plan>,
}

/// The newest releases that fit one contract.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    /// Such as `v1beta2`.
    pub contract: String,
    /// Every installed provider.
    pub providers: Vec<Step>,
}

/// One provider's part in a plan.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// What is installed.
    #[serde(flatten)]
    pub provider: Installed,
    /// `None` if there is nothing newer.
    pub next: Option<Version>,
}

/// What to upgrade to.
#[derive(Clone, Debug)]
pub enum Targets {
    /// The [`Plan`] of this contract.
    Contract(String),
    /// These providers, each of which must have a version.
    Providers(Vec<Provider>),
}

/// `upgrade apply`.
#[derive(Clone, Debug)]
pub struct Upgrade {
    /// What to upgrade to.
    pub targets: Targets,
    /// How long to wait for the new controllers. Default: not at all.
    pub wait: Option<Duration>,
}

/// What a provider's repository offers.
struct Offer {
    provider: Installed,
    versions: Vec<Version>,
    /// That of the newest release.
    metadata: Metadata,
}

impl Offer {
    /// The core provider's comes first.
    async fn all(installed: &[Installed], config: &Config, log: &Log) -> Result<Vec<Self>> {
        try_join_all(installed.iter().map(|provider| async move {
            let releases = Releases::of(&provider.at(&provider.version), config, log)?;
            let mut versions = releases.versions().await?;
            versions.retain(|version| version.is_final() && *version > provider.version);
            let candidates = [&versions[..], std::slice::from_ref(&provider.version)].concat();
            let (newest, metadata) = releases.newest(&candidates).await?;
            versions.retain(|version| *version <= newest);
            Ok(Self { provider: provider.clone(), versions, metadata })
        }))
        .await
    }

    fn step(&self, contract: &str) -> Result<Step> {
        let mut next = None;
        for version in self.versions.iter().rev() {
            let own = self.metadata.contract(version)?;
            let fits = if self.provider.kind == ProviderType::Core { own == contract } else { accepts(contract, own) };
            next = if fits { Some(version.clone()) } else { next };
        }
        Ok(Step { provider: self.provider.clone(), next })
    }
}

fn plan(offers: &[Offer], contract: &str) -> Result<Plan> {
    Ok(Plan { contract: contract.into(), providers: offers.iter().map(|it| it.step(contract)).collect::<Result<_>>()? })
}

/// The inventory, which starts with the core provider.
async fn installed(management: &Management) -> Result<Vec<Installed>> {
    let installed = management.providers().await?;
    if installed.first().is_none_or(|first| first.kind != ProviderType::Core) {
        refuse!("the cluster has no core provider; `init` installs it");
    }
    if let Some(pair) = installed.windows(2).find(|pair| pair[0].label() == pair[1].label()) {
        refuse!("`{}` is installed twice, in {} and {}", pair[0].label(), pair[0].namespace, pair[1].namespace);
    }
    Ok(installed)
}

impl Plans {
    /// Changes nothing.
    pub async fn find(config: &Config, management: &Management, log: &Log) -> Result<Self> {
        let offers = Offer::all(&installed(management).await?, config, log).await?;
        let Offer { provider: core, metadata, .. } = &offers[0];
        let present = metadata.contract(&core.version)?;
        let contracts = metadata.contracts_from(&core.version);
        let mut plans = contracts.into_iter().map(|contract| plan(&offers, contract)).collect::<Result<Vec<_>>>()?;
        plans.retain(|plan| plan.contract == present || plan.providers.iter().all(|step| step.next.is_some()));
        Ok(Self { cert_manager: CertManager { config, management, log }.plan().await?, plans })
    }
}

impl Upgrade {
    /// Returns the providers that it replaced. No controller stops until all releases are downloaded and checked.
    pub async fn run(&self, config: &Config, management: &Management, log: &Log) -> Result<Vec<Step>> {
        let mut steps = self.steps(installed(management).await?, config, log).await?;
        let resulting = |step: &Step| step.provider.at(step.next.as_ref().unwrap_or(&step.provider.version));
        let mut problems = misfits(&steps.iter().map(resulting).collect::<Vec<_>>(), config, log).await?;
        problems.extend(steps.iter().filter_map(skew));
        without("the providers cannot be upgraded", problems).map_err(bad_input)?;
        steps.retain(|step| step.next.is_some());
        let releases = Release::fetch_all(&steps.iter().map(resulting).collect::<Vec<_>>(), config, log).await?;
        Release::require_variables(&releases, config)?;
        let prepared =
            releases.iter().zip(&steps).map(|(it, step)| it.prepare(config, Some(&step.provider.namespace), false));
        let components = prepared.collect::<Result<Vec<_>>>()?;
        management.check_stored_versions(&components.iter().flat_map(|it| &it.objects).collect::<Vec<_>>()).await?;

        CertManager { config, management, log }.upgrade().await?;
        if steps.is_empty() {
            return Ok(steps);
        }
        let found = management.labelled(log).await?;
        log.step("stop the controllers");
        let old = steps.iter().flat_map(|step| found.of(&step.provider));
        let stops =
            old.filter(|id| id.built_in_kind() == Some("Deployment")).map(|id| stop(management, &found.kinds, id));
        try_join_all(stops).await?;
        for (step, new) in steps.iter().zip(&components) {
            log.step(format!(
                "upgrade {} from {} to {}",
                new.provider.label(),
                step.provider.version,
                new.provider.version
            ));
            management.uninstall(&found.kinds, found.of(&step.provider), log).await?;
            management.install(&new.objects, log).await?;
            management.install(&[new.provider.object()], log).await?;
        }
        if let Some(deadline) = self.wait {
            management.await_providers(&components, deadline, log).await?;
        }
        Ok(steps)
    }

    async fn steps(&self, installed: Vec<Installed>, config: &Config, log: &Log) -> Result<Vec<Step>> {
        let targets = match &self.targets {
            Targets::Providers(targets) => targets,
            Targets::Contract(contract) => {
                let offers = Offer::all(&installed, config, log).await?;
                let known = offers[0].metadata.contracts_from(&installed[0].version);
                if !known.contains(&contract.as_str()) {
                    refuse!("`{contract}` is no contract to upgrade to; there is {}", known.join(", "));
                }
                return Ok(plan(&offers, contract)?.providers);
            }
        };
        let mut steps: Vec<_> = installed.into_iter().map(|provider| Step { provider, next: None }).collect();
        for target in targets {
            let label = target.label();
            match (steps.iter_mut().find(|step| step.provider.label() == label), &target.version) {
                (None, _) => refuse!("`{label}` is not installed"),
                (_, None) => refuse!("`{label}` needs the version to upgrade to, as in {}:v1.2.3", target.name),
                (Some(Step { next: Some(_), .. }), _) => refuse!("`{label}` is named twice"),
                (Some(step), version) => step.next = version.clone(),
            }
        }
        Ok(steps)
    }
}

fn skew(Step { provider, next }: &Step) -> Option<String> {
    let ((major, minor), next) = (provider.version.series(), next.as_ref()?);
    let is_own = provider.kind == ProviderType::Core || provider.name == "kubeadm";
    let furthest = (major, minor + MOST_MINORS);
    (is_own && (major, minor) >= SKEW_SINCE && next.series() > furthest).then(|| {
        format!(
            "`{}` {} goes at most to {major}.{} at once, not to {next}",
            provider.label(),
            provider.version,
            furthest.1
        )
    })
}

/// An old controller must not meet the new definitions.
async fn stop(management: &Management, kinds: &Kinds, deployment: &Id) -> Result<()> {
    let (api, path) = (&management.api, kinds.path(deployment)?);
    let stopping = async {
        api.merge(&path, &json!({"spec": {"replicas": 0}})).await?;
        let pods = async || Ok(api.get::<Value>(&path).await?.and_then(|it| it["status"]["replicas"].as_u64()));
        poll(management.timeout, || async {
            let left: Result<_> = pods().await;
            Ok(left?.filter(|left| *left > 0).map(|left| format!("it still has {left} pods")))
        })
        .await
    };
    stopping.await.with_context(|| format!("cannot stop {deployment}"))
}
