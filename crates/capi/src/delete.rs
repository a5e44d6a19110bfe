//! `delete`: takes providers out of a management cluster.

use anyhow::Result;
use skeg_kube::{Id, Kinds, in_parallel};

use crate::management::{Definition, Named};
use crate::objects::{PROVIDER, id};
use crate::{Installed, Log, Management, Provider, refuse, without};

/// `delete`. It touches neither cert-manager nor any workload cluster.
#[derive(Clone, Debug, Default)]
pub struct Delete {
    /// A version, where one is given, must be the installed one.
    pub providers: Vec<Provider>,
    /// Every installed provider, in place of `providers`.
    pub all: bool,
    /// Also their namespaces, with all that is in them. Refused while one holds a Cluster or another provider.
    pub include_namespace: bool,
    /// Also their CustomResourceDefinitions. Refused while there are objects of those kinds.
    pub include_crds: bool,
}

impl Delete {
    /// Returns the providers that it deleted, once all that was theirs is gone.
    pub async fn run(&self, management: &Management, log: &Log) -> Result<Vec<Installed>> {
        let (going, staying) = self.choose(management.providers().await?)?;
        let mut found = management.labelled(log).await?;
        let mut definitions = if self.include_crds { management.definitions().await? } else { Vec::new() };
        let is_going = |label: &String| going.iter().any(|provider| provider.label() == *label);
        definitions.retain(|definition| definition.metadata.labels.get(PROVIDER).is_some_and(is_going));
        let mut problems = in_use(management, &definitions).await?;
        let mut namespaces: Vec<_> = going.iter().filter(|_| self.include_namespace).map(|it| &it.namespace).collect();
        namespaces.sort();
        namespaces.dedup();
        if !namespaces.is_empty() {
            let clusters = management.clusters().await?.into_iter().map(|Named { metadata }| {
                (metadata.namespace.unwrap_or_default(), format!("the Cluster `{}`", metadata.name))
            });
            let others =
                staying.iter().map(|other| (other.namespace.clone(), format!("the provider `{}`", other.label())));
            let within = others.chain(clusters).filter(|(namespace, _)| namespaces.contains(&namespace));
            problems.extend(within.map(|(namespace, what)| format!("the namespace {namespace} holds {what}")));
        }
        without("nothing was deleted, since more would go than the providers", problems)?;

        let named =
            |it: &Definition| id("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, &it.metadata.name);
        let definitions: Vec<_> = definitions.iter().map(named).collect();
        let namespaces: Vec<_> = namespaces.iter().map(|name| id("v1", "Namespace", None, name)).collect();
        let entries: Vec<_> = going.iter().map(|provider| Id::of(&provider.object())).collect();
        management.api.discover(&mut found.kinds, definitions.iter().chain(&namespaces).chain(&entries)).await?;
        for provider in going.iter().rev() {
            log.step(format!("delete {} {}", provider.label(), provider.version));
            management.uninstall(&found.kinds, found.of(provider), log).await?;
        }
        // The inventory stays to the end, so that a repeated run finds what is left.
        for ids in [definitions, namespaces, entries] {
            management.uninstall(&found.kinds, ids.iter().collect(), log).await?;
        }
        Ok(going)
    }

    /// Those that go, and those that stay.
    fn choose(&self, installed: Vec<Installed>) -> Result<(Vec<Installed>, Vec<Installed>)> {
        if self.all != self.providers.is_empty() {
            refuse!("name the providers to delete, or ask for all, but not both");
        }
        for asked in &self.providers {
            let label = asked.label();
            match (installed.iter().find(|provider| provider.label() == label), &asked.version) {
                (None, _) => refuse!("`{label}` is not installed"),
                (Some(Installed { version, .. }), Some(asked)) if version != asked => {
                    refuse!("`{label}` is installed at {version}, not at {asked}")
                }
                _ => {}
            }
        }
        Ok(installed
            .into_iter()
            .partition(|it| self.all || self.providers.iter().any(|asked| asked.label() == it.label())))
    }
}

async fn in_use(management: &Management, definitions: &[Definition]) -> Result<Vec<String>> {
    let (likes, mut kinds): (Vec<_>, _) = (definitions.iter().map(Definition::kind).collect(), Kinds::default());
    management.api.discover(&mut kinds, &likes).await?;
    let check = async |like: &Id| {
        let objects = management.all::<Named>(&kinds, like, "").await?;
        Ok(objects.first().map(|Named { metadata }| {
            let first = Id { namespace: metadata.namespace.clone(), name: metadata.name.clone(), ..like.clone() };
            format!("{first} still exists ({} of its kind in all)", objects.len())
        }))
    };
    let mut problems: Vec<_> = in_parallel(likes.iter().map(check)).await?.into_iter().flatten().collect();
    problems.sort();
    Ok(problems)
}
