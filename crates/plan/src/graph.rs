//! Builds a plan step by step.

use skeg_spec::Component;

use crate::{Action, Blocker, Change, Disturbance, Guard, Node, Plan, Step, StepId};

#[derive(Default)]
pub(crate) struct Graph(Plan);

impl Graph {
    pub fn on(&mut self, node: &Node, action: Action, after: impl IntoIterator<Item = StepId>) -> StepId {
        self.push(Some(node.name.clone()), action, after.into_iter().collect())
    }

    pub fn on_cluster(&mut self, action: Action, after: impl IntoIterator<Item = StepId>) -> StepId {
        self.push(None, action, after.into_iter().collect())
    }

    /// One step that stands for all of `steps`, if there are any.
    pub fn gate(&mut self, steps: impl IntoIterator<Item = StepId>) -> Option<StepId> {
        match steps.into_iter().collect::<Vec<_>>() {
            steps if steps.len() < 2 => steps.first().copied(),
            steps => Some(self.push(None, Action::Gate, steps)),
        }
    }

    pub fn guard(&mut self, step: StepId, guard: Guard) -> StepId {
        self.0.steps[step].guard = Some(guard);
        step
    }

    pub fn disturbs(&mut self, step: StepId, disturbance: Disturbance) -> StepId {
        self.0.steps[step].disturbance = disturbance;
        step
    }

    pub fn block(&mut self, blocker: Blocker) {
        if !self.0.blockers.contains(&blocker) {
            self.0.blockers.push(blocker);
        }
    }

    pub fn mark_partial(&mut self) {
        self.0.partial = true;
    }

    /// Whether nothing is to do, nothing stands in the way, and nothing is unknown.
    pub fn is_at_rest(&self) -> bool {
        self.0.steps.is_empty() && self.0.blockers.is_empty() && !self.0.partial
    }

    pub fn finish(self) -> Plan {
        self.0
    }

    fn push(&mut self, node: Option<String>, action: Action, after: Vec<StepId>) -> StepId {
        let disturbance = match action {
            // The agent takes a new configuration or binary without dropping a connection.
            Action::Converge { component: Component::Agent, .. } => Disturbance::None,
            Action::Converge { change: Change::Install, .. } => Disturbance::None,
            Action::Converge { .. } | Action::Stop { .. } => Disturbance::Restart,
            Action::Drain => Disturbance::Drain,
            Action::Reboot => Disturbance::Reboot,
            Action::Destroy | Action::Forget | Action::RemoveMember { .. } => Disturbance::Destroy,
            _ => Disturbance::None,
        };
        self.0.steps.push(Step { node, action, disturbance, after, guard: None });
        self.0.steps.len() - 1
    }
}
