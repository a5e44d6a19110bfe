//! `describe cluster`: a cluster's objects as a tree, with their conditions.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use futures::future::try_join_all;
use serde::Serialize;
use serde_json::Value;
use skeg_kube::{Id, Kinds};

use crate::objects::{CLUSTER_NAME, GROUP, check_name, group_of, id, items, text};
use crate::{Management, refuse};

/// `describe cluster`.
#[derive(Clone, Debug, Default)]
pub struct Describe {
    /// The Cluster's name.
    pub name: String,
    /// Default: that of the kubeconfig's context.
    pub namespace: Option<String>,
    /// The objects whose every condition is shown: `all`, `KIND` or `KIND/NAME`.
    pub show_conditions: Vec<String>,
    /// Shows MachineSets between their MachineDeployment and their Machines.
    pub show_machine_sets: bool,
    /// Shows the ClusterResourceSets that apply to the cluster.
    pub show_resource_sets: bool,
    /// Shows the templates that machines are made from.
    pub show_templates: bool,
    /// Shows a Machine's infrastructure and bootstrap objects even where their state is the Machine's.
    pub echo: bool,
    /// Shows each Machine, even where several have one state.
    pub ungrouped: bool,
}

/// An object, or a heading for several.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Part {
    /// `Kind/name`, after its role if it has one.
    pub name: String,
    /// Of an object that keeps machines.
    pub replicas: Option<Replicas>,
    /// Its `Available` or `Ready` condition, or that it is being deleted.
    pub state: Option<State>,
    /// Its other conditions, where they were asked for.
    pub conditions: Vec<State>,
    /// What belongs to it.
    pub children: Vec<Part>,
}

/// Counts of machines.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the names are those of Cluster API's status fields")]
pub struct Replicas {
    pub desired: u64,
    pub current: u64,
    pub available: u64,
    pub ready: u64,
    pub up_to_date: u64,
}

/// A condition, on one line.
#[derive(Clone, Debug, Default, Serialize)]
#[expect(missing_docs, reason = "the names are those of a condition's fields")]
pub struct State {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub since: Option<jiff::Timestamp>,
    pub message: String,
}

impl State {
    fn of(condition: &Value) -> Self {
        // A controller's words are not ours to send to a terminal as they are.
        let [kind, status, reason, message] = ["type", "status", "reason", "message"].map(|field| {
            let words = text(&condition[field]).split(|letter: char| letter.is_whitespace() || letter.is_control());
            words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
        });
        Self { kind, status, reason, since: text(&condition["lastTransitionTime"]).parse().ok(), message }
    }
}

impl Part {
    fn heading(name: &str, children: Vec<Self>) -> Option<Self> {
        (!children.is_empty()).then(|| Self { name: name.into(), children, ..Self::default() })
    }

    fn verdict(&self) -> Option<(String, String)> {
        self.state.as_ref().map(|state| (state.status.clone(), state.reason.clone()))
    }
}

/// The fields that lead to an object's parts, each with the part's role, and whether that is a template.
const REFERENCES: [(&str, &str, bool); 7] = [
    ("/spec/infrastructureRef", "Infrastructure", false),
    ("/spec/controlPlaneRef", "ControlPlane", false),
    ("/spec/bootstrap/configRef", "BootstrapConfig", false),
    ("/spec/template/spec/infrastructureRef", "MachineInfrastructure", true),
    ("/spec/template/spec/bootstrap/configRef", "BootstrapConfig", true),
    ("/spec/machineTemplate/infrastructureRef", "MachineInfrastructure", true),
    ("/spec/machineTemplate/spec/infrastructureRef", "MachineInfrastructure", true),
];

/// The objects of one cluster.
struct Objects<'a> {
    asked: &'a Describe,
    all: &'a [Value],
    /// By kind and name, without the Cluster.
    by_name: HashMap<(&'a str, &'a str), &'a Value>,
}

impl Describe {
    /// The tree, with the Cluster at its root.
    pub async fn run(&self, management: &Management) -> Result<Part> {
        let (namespace, mut kinds) = (management.namespace(self.namespace.as_deref())?, Kinds::default());
        check_name(&self.name)?;
        let named = |kind: &str, name: &str| id("", kind, Some(namespace), name);
        let root = management.locate(&mut kinds, GROUP, named("Cluster", &self.name)).await?;
        let Some(cluster) = management.api.read(&kinds, [&root]).await?.remove(&root) else {
            refuse!("there is no {root}");
        };
        let likes = ["Machine", "MachineSet", "MachineDeployment", "MachinePool"]
            .map(|it| Id { kind: it.into(), ..root.clone() });
        let selector = format!("{CLUSTER_NAME}={}", self.name);
        let mut all =
            try_join_all(likes.iter().map(|like| management.all::<Value>(&kinds, like, &selector))).await?.concat();
        all.insert(0, cluster);
        // The control plane is found through the Cluster, and its template through it.
        let (mut read, mut versions, mut asked) = (0, BTreeMap::new(), HashSet::new());
        while read < all.len() {
            let mut wanted = Vec::new();
            for (reference, _) in all[read..].iter().flat_map(|object| self.references(object)) {
                let key = (group_of(reference).unwrap_or_default().to_owned(), text(&reference["kind"]).to_owned());
                if !versions.contains_key(&key) {
                    versions.insert(key.clone(), management.locate(&mut kinds, &key.0, named(&key.1, "")).await?);
                }
                wanted.push(Id { name: text(&reference["name"]).into(), ..versions[&key].clone() });
            }
            wanted.retain(|id| asked.insert(id.clone()));
            read = all.len();
            all.extend(management.api.read(&kinds, &wanted).await?.into_values());
        }
        let by_name = all[1..].iter().map(|it| ((text(&it["kind"]), text(&it["metadata"]["name"])), it)).collect();
        let mut tree = Objects { asked: self, all: &all, by_name }.tree();
        if self.show_resource_sets {
            let like = named("ClusterResourceSetBinding", &self.name);
            let binding = management.find(&mut kinds, "addons.cluster.x-k8s.io", like).await?.unwrap_or_default();
            let sets = items(&binding["spec"]["bindings"]).iter().map(|set| Part {
                name: format!("ClusterResourceSet/{}", text(&set["clusterResourceSetName"])),
                ..Part::default()
            });
            tree.children.extend(Part::heading("ClusterResourceSets", sets.collect()));
        }
        Ok(tree)
    }

    fn references<'a>(&self, object: &'a Value) -> Vec<(&'a Value, &'static str)> {
        // A MachinePool's template names the objects themselves.
        let shown = REFERENCES
            .iter()
            .filter(|(.., is_template)| !is_template || self.show_templates || object["kind"] == "MachinePool");
        shown.filter_map(|(pointer, role, _)| Some((object.pointer(pointer)?, *role))).collect()
    }
}

impl Objects<'_> {
    fn tree(&self) -> Part {
        let mut root = self.part(&self.all[0]);
        let workers = ["MachineDeployment", "MachinePool"].into_iter().flat_map(|kind| self.of_kind(kind));
        root.children.extend(Part::heading("Workers", workers.map(|object| self.part(object)).collect()));
        let is_known = |owner: &Value| self.by_name.contains_key(&(text(&owner["kind"]), text(&owner["name"])));
        let is_loose = |object: &&Value| !items(&object["metadata"]["ownerReferences"]).iter().any(is_known);
        let mut loose: Vec<_> = self.of_kind("MachineSet").filter(is_loose).map(|set| self.part(set)).collect();
        loose.extend(self.machines(self.of_kind("Machine").filter(is_loose).collect()));
        root.children.extend(Part::heading("Other", loose));
        root
    }

    fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.all.iter().filter(move |object| object["kind"] == kind)
    }

    fn part(&self, object: &Value) -> Part {
        let Id { kind, name, .. } = Id::of(object);
        let mut conditions: Vec<_> = items(&object["status"]["conditions"]).iter().map(State::of).collect();
        let main = if kind == "Machine" { ["Ready", "Available"] } else { ["Available", "Ready"] };
        let main = main.iter().find_map(|main| conditions.iter().position(|condition| condition.kind == *main));
        let deleting = object["metadata"]["deletionTimestamp"].as_str().map(|since| State {
            kind: "Deleting".into(),
            status: "True".into(),
            since: since.parse().ok(),
            ..State::default()
        });
        let state = deleting.or_else(|| main.map(|index| conditions.remove(index)));
        let name = format!("{kind}/{name}");
        let is_asked = |asked: &String| ["all", &kind, &name].iter().any(|known| known.eq_ignore_ascii_case(asked));
        conditions.retain(|_| self.asked.show_conditions.iter().any(is_asked));
        let mut part = Part { name, replicas: replicas(object), state, conditions, children: Vec::new() };

        for (reference, role) in self.asked.references(object) {
            let child = self.by_name.get(&(text(&reference["kind"]), text(&reference["name"])));
            let Some(child) = child.filter(|child| **child != object) else { continue };
            let child = self.part(child);
            let status = |part: &Part| part.state.as_ref().map(|state| state.status.clone());
            if kind != "Machine" || self.asked.echo || (child.state.is_some() && status(&child) != status(&part)) {
                let owner = if role == "Infrastructure" { &kind } else { "" };
                part.children.push(Part { name: format!("{owner}{role} - {}", child.name), ..child });
            }
        }
        if kind == "Cluster" || kind == "Machine" {
            return part;
        }
        let sets: Vec<_> = self.of_kind("MachineSet").filter(|set| owns(object, set)).collect();
        let hidden = if self.asked.show_machine_sets { &[] } else { &sets[..] };
        part.children.extend(sets.iter().filter(|_| self.asked.show_machine_sets).map(|set| self.part(set)));
        let is_own = |machine: &&Value| owns(object, machine) || hidden.iter().any(|set| owns(set, machine));
        part.children.extend(self.machines(self.of_kind("Machine").filter(is_own).collect()));
        part
    }

    /// Machines of one state, with nothing more to show, share a line.
    fn machines(&self, machines: Vec<&Value>) -> Vec<Part> {
        let is_plain = |part: &Part| !self.asked.ungrouped && part.children.is_empty() && part.conditions.is_empty();
        let mut groups: Vec<Vec<Part>> = Vec::new();
        for part in machines.into_iter().map(|machine| self.part(machine)) {
            let is_like = |group: &&mut Vec<Part>| is_plain(&group[0]) && group[0].verdict() == part.verdict();
            match groups.iter_mut().find(is_like).filter(|_| is_plain(&part)) {
                Some(group) => group.push(part),
                None => groups.push(vec![part]),
            }
        }
        let merge = |mut group: Vec<Part>| {
            if group.len() > 1 {
                let names: Vec<_> = group.iter().take(3).map(|part| part.name.trim_start_matches("Machine/")).collect();
                let message = format!("See {}{}", names.join(", "), if group.len() > 3 { ", ..." } else { "" });
                group[0].name = format!("{} Machines", group.len());
                group[0].state.get_or_insert_default().message = message;
            }
            group.swap_remove(0)
        };
        groups.into_iter().map(merge).collect()
    }
}

fn owns(owner: &Value, object: &Value) -> bool {
    items(&object["metadata"]["ownerReferences"]).iter().any(|reference| reference["uid"] == owner["metadata"]["uid"])
}

impl Replicas {
    /// Those of a control plane, a MachineDeployment or the like, in either contract.
    pub fn of(object: &Value) -> Option<Self> {
        let count =
            |fields: &[&str]| fields.iter().find_map(|field| object["status"][field].as_u64()).unwrap_or_default();
        Some(Self {
            desired: object["spec"]["replicas"].as_u64()?,
            current: count(&["replicas"]),
            available: count(&["availableReplicas", "readyReplicas"]),
            ready: count(&["readyReplicas"]),
            up_to_date: count(&["upToDateReplicas", "updatedReplicas", "replicas"]),
        })
    }
}

/// A Cluster counts its control plane and its workers apart.
fn replicas(object: &Value) -> Option<Replicas> {
    let parts = [&object["status"]["controlPlane"], &object["status"]["workers"]];
    let sum = |field: &str| parts.iter().filter_map(|part| part[field].as_u64()).reduce(|one, other| one + other);
    let [current, available, ready, up_to_date] =
        ["replicas", "availableReplicas", "readyReplicas", "upToDateReplicas"]
            .map(|field| sum(field).unwrap_or_default());
    Replicas::of(object)
        .or_else(|| Some(Replicas { desired: sum("desiredReplicas")?, current, available, ready, up_to_date }))
}
