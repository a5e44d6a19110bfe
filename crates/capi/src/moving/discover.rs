//! Reads all that a move of one namespace may concern.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use serde_json::value::RawValue;
use skeg_kube::{Id, Kinds};

use super::graph::{Graph, SharedClasses};
use super::node::{Node, Selects};
use super::side::Side;
use crate::ProviderType;
use crate::objects::{GROUP, class_of, id, is, is_cluster, text};

pub(super) struct Discovery<'a> {
    namespace: &'a str,
    /// As [`Id`]s without a name, each with what its definition selects.
    kinds: Vec<(Id, Selects)>,
    /// Infrastructure providers keep the credentials of cluster-wide identities in theirs.
    provider_namespaces: Vec<String>,
}

impl<'a> Discovery<'a> {
    pub async fn new(source: &mut Side<'_>, namespace: &'a str) -> Result<Self> {
        let (definitions, providers) =
            tokio::try_join!(source.management.definitions(), source.management.providers())?;
        let defined = definitions
            .iter()
            .map(|it| (it.kind(), Selects::by_labels(|label| it.metadata.labels.contains_key(label))));
        let built_in = ["Secret", "ConfigMap"].map(|kind| (id("v1", kind, None, ""), Selects::Nothing));
        let kinds: Vec<_> = defined.chain(built_in).collect();
        ensure!(
            kinds.iter().any(|(kind, _)| is_cluster(kind)),
            "the source has no Cluster API, or its CustomResourceDefinitions lack clusterctl's label"
        );
        source.learn(kinds.iter().map(|(kind, _)| kind).collect()).await?;
        let infrastructure = providers.into_iter().filter(|provider| provider.kind == ProviderType::Infrastructure);
        Ok(Self { namespace, kinds, provider_namespaces: infrastructure.map(|provider| provider.namespace).collect() })
    }

    /// Fails where there is nothing to move.
    pub async fn graph(&mut self, source: &mut Side<'_>) -> Result<Graph> {
        let within = |kind: &Id, namespace: &str| Id { namespace: Some(namespace.into()), ..kind.clone() };
        let own = self.kinds.iter().map(|(kind, selects)| (within(kind, self.namespace), *selects, false));
        let secrets =
            self.provider_namespaces.iter().map(|it| (id("v1", "Secret", Some(it), ""), Selects::Nothing, false));
        let mut unread: Vec<_> = own.chain(secrets).collect();
        let (mut read, mut asked, mut nodes, mut shared) = (HashSet::new(), BTreeSet::new(), Vec::new(), None);
        loop {
            unread.retain(|(like, ..)| read.insert(source.kinds.collection(like)));
            let lists = unread.iter().map(|(like, selects, is_outside)| {
                source.each(like, move |object| Node::new(&object, *selects, *is_outside))
            });
            nodes.extend(source.run(lists.collect()).await?.into_iter().flatten());
            let shared = match &shared {
                Some(shared) => shared,
                None => shared.insert(self.look_around(source, &nodes).await?),
            };
            let graph = Graph::selecting(nodes, shared);
            unread = Vec::new();
            for (_, node) in graph.going() {
                for reference in node.references.iter().filter(|it| it.kind != "Cluster") {
                    let is_meant =
                        |kind: &Id| kind.kind == reference.kind && reference.group.iter().all(|it| it == kind.group());
                    // A provider's kind is part of the cluster even if its definition has lost its label.
                    if let Some(group) = reference.group.as_ref().filter(|group| group.ends_with(GROUP))
                        && !self.kinds.iter().any(|(kind, _)| is_meant(kind))
                        && asked.insert((group.clone(), reference.kind.clone()))
                    {
                        let kind = source
                            .management
                            .locate(&mut source.kinds, group, id("", &reference.kind, None, ""))
                            .await?;
                        self.kinds.extend(source.kinds.collection(&kind).map(|_| (kind, Selects::Nothing)));
                    }
                    let namespace =
                        reference.namespace.as_deref().or(node.id.namespace.as_deref()).unwrap_or(self.namespace);
                    let likes =
                        self.kinds.iter().filter(|(kind, _)| is_meant(kind)).map(|(kind, _)| within(kind, namespace));
                    let new = likes.filter(|like| is_unread(&source.kinds, &read, like));
                    unread.extend(new.map(|like| (like, Selects::Nothing, namespace != self.namespace)));
                }
            }
            if unread.is_empty() {
                return Ok(graph);
            }
            nodes = graph.nodes;
        }
    }

    /// Looks at the Clusters of other namespaces, where they matter.
    async fn look_around(&self, source: &Side<'_>, nodes: &[Node]) -> Result<SharedClasses> {
        let has = |kind| nodes.iter().any(|node| is(&node.id, kind));
        if has("Cluster") && !has("ClusterClass") {
            return Ok(SharedClasses::new());
        }
        let (mut shared, mut namespaces) = (SharedClasses::new(), BTreeSet::new());
        for content in source.management.clusters::<Box<RawValue>>().await? {
            let cluster: Value = serde_json::from_str(content.get())?;
            let namespace = text(&cluster["metadata"]["namespace"]);
            if namespace != self.namespace {
                shared.extend(class_of(&cluster).map(|(namespace, name)| (namespace.into(), name.into())));
                namespaces.insert(namespace.to_owned());
            }
        }
        if !has("ClusterClass") {
            let others = Vec::from_iter(namespaces).join(", ");
            let hint = if others.is_empty() { String::new() } else { format!("; there are some in {others}") };
            bail!("nothing was moved: the namespace {} has no Cluster{hint}", self.namespace);
        }
        Ok(shared)
    }
}

fn is_unread(kinds: &Kinds, read: &HashSet<Option<String>>, like: &Id) -> bool {
    !read.contains(&kinds.collection(like))
}
