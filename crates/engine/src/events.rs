//! What the engine tells whoever watches, and the one thing that it asks.

use std::collections::BTreeMap;

use serde::Serialize;
use skeg_plan::{Disturbance, Plan};
use skeg_spec::VersionRequest;

pub trait Ui: Send + Sync {
    fn event(&self, event: Event);

    /// Whether to go ahead with something that drains or destroys. It may block.
    fn confirm(&self, question: &str) -> anyhow::Result<()>;
}

pub enum Event<'a> {
    Download(skeg_artifacts::Progress),
    Notice(String),
    /// These steps are about to run, or to be asked about.
    Planned(&'a Proposal),
    Started {
        node: Option<String>,
        what: String,
    },
    Finished {
        node: Option<String>,
        what: String,
        failed: bool,
    },
}

/// A plan, with what a person needs to judge it.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Proposal {
    pub cluster: String,
    /// The Kubernetes version that these steps lead to.
    pub version: VersionRequest,
    /// The minors that follow, each rolled through every node in the same way.
    pub later_minors: Vec<u32>,
    /// The machines that are replaced afterwards, a few at a time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub later_replacements: Vec<String>,
    #[serde(flatten)]
    pub plan: Plan,
    /// What happens to the objects of add-ons.
    pub addons: Vec<crate::ObjectChange>,
    /// What happens to the objects of a cluster that another controller runs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<crate::Edit>,
    /// Consequences that the steps do not show, such as pods that a drain ends for good.
    pub notes: Vec<String>,
}

impl Proposal {
    pub fn has_changes(&self) -> bool {
        !self.plan.steps.is_empty() || !self.objects.is_empty()
    }

    /// The most that happens to each node; the empty name stands for the cluster.
    pub fn disturbances(&self) -> BTreeMap<&str, Disturbance> {
        let mut worst = BTreeMap::new();
        for step in &self.plan.steps {
            let entry = worst.entry(step.node.as_deref().unwrap_or_default()).or_default();
            *entry = step.disturbance.max(*entry);
        }
        worst
    }
}
