//! Decides what moves, what is only copied and what is left, and in which order. It has no I/O.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use skeg_kube::Id;

use super::node::{Node, Reference, Selects};
use super::{Account, Entry, Fate};
use crate::objects::{is, is_cluster};

/// The namespace and name of each class that a Cluster outside the move uses.
pub(super) type SharedClasses = BTreeSet<(String, String)>;

/// How an object that goes to the target goes.
#[derive(Clone, Debug)]
pub(super) struct Passage {
    /// Why it also stays in the source.
    pub stays: Option<String>,
    /// Whether it replaces an object of its name in the target.
    pub overwrites: bool,
}

pub(super) struct Graph {
    pub nodes: Vec<Node>,
    /// For each node; `None` if it is left behind.
    pub passages: Vec<Option<Passage>>,
    by_uid: HashMap<String, usize>,
    by_name: HashMap<(String, String), Vec<usize>>,
}

impl Graph {
    /// Nothing goes anywhere yet.
    fn new(mut nodes: Vec<Node>) -> Self {
        nodes.sort_by(|one, other| one.id.key().cmp(&other.id.key()));
        let (mut by_uid, mut by_name) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (index, node) in nodes.iter().enumerate() {
            by_uid.extend((!node.uid.is_empty()).then(|| (node.uid.clone(), index)));
            by_name.entry((node.id.kind.clone(), node.id.name.clone())).or_default().push(index);
        }
        Self { passages: vec![None; nodes.len()], nodes, by_uid, by_name }
    }

    /// Everything goes, and replaces nothing.
    pub fn restoring(nodes: Vec<Node>) -> Self {
        let mut graph = Self::new(nodes);
        graph.passages.fill(Some(Passage { stays: None, overwrites: false }));
        graph
    }

    pub fn selecting(nodes: Vec<Node>, shared: &SharedClasses) -> Self {
        let mut graph = Self::new(nodes);
        let all = 0..graph.nodes.len();
        let mut children = vec![Vec::new(); all.len()];
        all.clone().for_each(|child| graph.parents(child).into_iter().for_each(|parent| children[parent].push(child)));
        // Two management clusters must never run one Cluster, so nothing above it can make it stay.
        let descendants = |graph: &Self, root: usize, past_clusters: bool| {
            let (mut found, mut unread) = (BTreeSet::from([root]), vec![root]);
            while let Some(next) = unread.pop() {
                let below =
                    children[next].iter().filter(|child| past_clusters || !is_cluster(&graph.nodes[**child].id));
                unread.extend(below.filter(|child| found.insert(**child)));
            }
            found
        };
        for root in all.clone() {
            let selected = match graph.nodes[root].selects {
                Selects::Nothing => continue,
                Selects::Itself => BTreeSet::from([root]),
                Selects::Hierarchy => descendants(&graph, root, true),
            };
            selected
                .into_iter()
                .for_each(|index| graph.passages[index] = Some(Passage { stays: None, overwrites: true }));
        }
        for root in all {
            let Node { id, selects, .. } = &graph.nodes[root];
            let (why, overwrites) = match &id.namespace {
                _ if graph.passages[root].is_none() => continue,
                None => (format!("{id} is cluster-wide"), false),
                Some(namespace) if is(id, "ClusterClass") && shared.contains(&(namespace.clone(), id.name.clone())) => {
                    (format!("{id} is used in another namespace"), true)
                }
                _ => continue,
            };
            for index in
                if *selects == Selects::Itself { BTreeSet::from([root]) } else { descendants(&graph, root, false) }
            {
                let Some(passage) = &mut graph.passages[index] else { continue };
                *passage = Passage { stays: Some(why.clone()), overwrites: overwrites && passage.overwrites };
            }
        }
        graph.add_what_is_needed();
        graph
    }

    /// What the selected objects use but do not own is copied, since others may use it too.
    fn add_what_is_needed(&mut self) {
        let mut needed: Vec<(usize, String)> = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let cluster = node.claimed_for.as_ref().and_then(|name| self.cluster(&node.id, name));
            needed.extend(cluster.map(|cluster| (index, format!("it is labelled for {}", self.nodes[cluster].id))));
        }
        let mut unread: Vec<_> = self.going().map(|(index, _)| index).collect();
        loop {
            for (index, why) in needed.drain(..) {
                if self.passages[index].is_none() {
                    self.passages[index] = Some(Passage { stays: Some(why), overwrites: false });
                    unread.push(index);
                }
            }
            let Some(node) = unread.pop().map(|index| &self.nodes[index]) else { return };
            let owners = node.owners.iter().filter_map(|owner| self.with_uid(&owner.uid));
            needed.extend(owners.map(|owner| (owner, format!("it owns {}", node.id))));
            let named = node.references.iter().flat_map(|reference| self.resolve(&node.id, reference));
            needed.extend(named.map(|other| (other, format!("{} refers to it", node.id))));
        }
    }

    fn resolve<'a>(&'a self, from: &'a Id, reference: &'a Reference) -> impl Iterator<Item = usize> + 'a {
        let namespace = reference.namespace.as_ref().or(from.namespace.as_ref());
        let namesakes = self.by_name.get(&(reference.kind.clone(), reference.name.clone()));
        namesakes.into_iter().flatten().copied().filter(move |index| {
            let id = &self.nodes[*index].id;
            reference.group.iter().all(|group| group == id.group())
                && namespace.zip(id.namespace.as_ref()).is_none_or(|(wanted, found)| wanted == found)
        })
    }

    fn cluster(&self, beside: &Id, name: &str) -> Option<usize> {
        let namesakes = self.by_name.get(&("Cluster".into(), name.into()))?.iter().copied();
        namesakes
            .into_iter()
            .find(|it| is_cluster(&self.nodes[*it].id) && self.nodes[*it].id.namespace == beside.namespace)
    }

    pub fn with_uid(&self, uid: &str) -> Option<usize> {
        self.by_uid.get(uid).copied()
    }

    /// Its owners, the Cluster that it belongs to, and its class.
    fn parents(&self, index: usize) -> Vec<usize> {
        let node = &self.nodes[index];
        let classes = node.references.iter().filter(|it| is_cluster(&node.id) && it.kind == "ClusterClass");
        (node.owners.iter().filter_map(|owner| self.with_uid(&owner.uid)))
            .chain(node.cluster.as_ref().and_then(|name| self.cluster(&node.id, name)))
            .chain(classes.flat_map(|class| self.resolve(&node.id, class)))
            .collect()
    }

    /// The nodes that go to the target.
    pub fn going(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.nodes.iter().enumerate().filter(|(index, _)| self.passages[*index].is_some())
    }

    pub fn fate(&self, index: usize) -> Fate {
        self.passages[index]
            .as_ref()
            .map_or(Fate::Left, |it| if it.stays.is_some() { Fate::Copied } else { Fate::Moved })
    }

    /// Each object comes in the first wave after all its parents.
    pub fn waves(&self) -> Result<Vec<Vec<usize>>> {
        let mut waiting: Vec<_> = self.going().map(|(index, _)| (index, self.parents(index))).collect();
        let mut is_waiting: Vec<_> = self.passages.iter().map(Option::is_some).collect();
        let mut waves = Vec::new();
        while !waiting.is_empty() {
            let free = waiting.extract_if(.., |(_, parents)| !parents.iter().any(|parent| is_waiting[*parent]));
            let wave: Vec<_> = free.map(|(index, _)| index).collect();
            if wave.is_empty() {
                let stuck = waiting.iter().map(|(index, _)| self.nodes[*index].id.to_string());
                crate::without("these objects own each other in a circle, or descend from such", stuck.collect())?;
            }
            wave.iter().for_each(|index| is_waiting[*index] = false);
            waves.push(wave);
        }
        Ok(waves)
    }

    /// `None` for an object that was read only in passing.
    pub fn entry(&self, index: usize) -> Option<Entry> {
        let node = &self.nodes[index];
        let reason = match (&self.passages[index], node.owners.first()) {
            (Some(passage), _) => passage.stays.clone(),
            (None, _) if node.is_outside => return None,
            (None, Some(owner)) if self.with_uid(&owner.uid).is_some_and(|it| self.passages[it].is_some()) => {
                Some(format!("its owner, {}, goes without what it owns", owner.id))
            }
            (None, Some(owner)) => Some(format!("its owner, {}, does not move", owner.id)),
            (None, None) => Some("nothing that moves owns it or refers to it".into()),
        };
        Some(Entry { object: node.id.clone(), fate: self.fate(index), reason })
    }

    pub fn account(&self) -> Account {
        let strangers = self.going().flat_map(|(_, node)| {
            let unknown = node.owners.iter().filter(|owner| self.with_uid(&owner.uid).is_none());
            unknown.map(|owner| format!("{} loses its owner, {}, which cannot move", node.id, owner.id))
        });
        Account::new((0..self.nodes.len()).filter_map(|index| self.entry(index)).collect(), strangers.collect())
    }

    /// Whether the same objects go, with the same content.
    pub fn is_like(&self, other: &Self) -> bool {
        let digests = |graph: &Self| graph.going().map(|(_, it)| (it.uid.clone(), it.digest)).collect::<Vec<_>>();
        digests(self) == digests(other)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::node::MOVE;
    use super::*;

    /// Its name is its UID too. `owners` are names.
    fn node(kind: &str, name: &str, owners: &[&str], rest: Value) -> Node {
        let api_version = if kind == "Secret" { "v1" } else { "cluster.x-k8s.io/v1beta2" };
        let owners: Vec<_> = owners.iter().map(|name| json!({"kind": "Some", "name": name, "uid": name})).collect();
        let namespace = (kind != "Identity").then_some("team");
        let metadata = json!({"name": name, "uid": name, "namespace": namespace, "ownerReferences": owners, "labels": rest["labels"]});
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": rest["spec"]});
        Node::new(&object, if kind == "Identity" { Selects::Hierarchy } else { Selects::Nothing }, false).unwrap()
    }

    #[test]
    fn every_object_has_a_fate_and_comes_after_its_parents() {
        let spec = json!({"topology": {"classRef": {"name": "class"}}, "login": {"secretName": "login"}});
        let nodes = vec![
            node("ClusterClass", "class", &[], json!({})),
            node("Template", "template", &["class"], json!({})),
            node("Cluster", "one", &[], json!({"spec": spec})),
            node("Machine", "machine", &["one", "sponsor", "gone"], json!({})),
            node("Sponsor", "sponsor", &[], json!({})),
            node("Secret", "one-ca", &[], json!({})),
            node("Secret", "two-ca", &[], json!({})),
            node("Secret", "login", &[], json!({})),
            node("Secret", "claimed", &[], json!({"labels": {"cluster.x-k8s.io/cluster-name": "one"}})),
            node("Secret", "alone", &[], json!({"labels": {MOVE: ""}})),
            node("Secret", "of-alone", &["alone"], json!({})),
            node("Identity", "identity", &[], json!({})),
            node("Secret", "of-identity", &["identity"], json!({})),
        ];
        let graph = Graph::selecting(nodes, &[("team".into(), "class".into())].into());
        let names = |indices: Vec<usize>| {
            let sorted: BTreeSet<_> = indices.into_iter().map(|index| graph.nodes[index].id.name.as_str()).collect();
            Vec::from_iter(sorted).join(" ")
        };
        let with = |fate| names((0..graph.nodes.len()).filter(|index| graph.fate(*index) == fate).collect());
        assert_eq!(with(Fate::Moved), "alone machine one one-ca");
        assert_eq!(with(Fate::Copied), "claimed class identity login of-identity sponsor template");
        assert_eq!(with(Fate::Left), "of-alone two-ca");
        let waves: Vec<_> = graph.waves().unwrap().into_iter().map(names).collect();
        assert_eq!(waves, ["alone claimed class identity login sponsor", "of-identity one template", "machine one-ca"]);
        assert_eq!(graph.account().notes, ["Machine `team/machine` loses its owner, Some `gone`, which cannot move"]);
    }

    #[test]
    fn a_circle_of_owners_is_refused() {
        let nodes =
            vec![node("Cluster", "one", &["machine"], json!({})), node("Machine", "machine", &["one"], json!({}))];
        let error = Graph::selecting(nodes, &SharedClasses::new()).waves().unwrap_err().to_string();
        assert!(error.contains("circle") && error.contains("team/machine"), "{error}");
    }
}
