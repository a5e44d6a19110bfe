//! The planner: a pure function from what is wanted and what was observed to a graph of steps.
//!
//! Version skew and etcd quorum are rules here and nowhere else. Nothing in this crate does I/O.

mod adopt;
mod blocker;
mod bring_up;
mod course;
mod graph;
mod hosted;
mod membership;
mod places;
mod quorum;
mod removal;
mod roll;
mod step;
mod world;

pub use adopt::{AdoptStep, Handover};
pub use blocker::Blocker;
pub use course::{Course, Versions, check_etcd_path, course};
pub use hosted::{Hosted, HostedStep, Template};
pub use places::{Occupant, Seating, seat};
pub use quorum::Guard;
pub use skeg_spec::Phase;
pub use step::{Action, Change, Disturbance, HookPoint, Plan, Step, StepId};
pub use world::*;

use graph::Graph;

/// Every step is safe to repeat, so a plan may be abandoned at any point and made again from a new observation.
pub fn plan(world: &World) -> Plan {
    let mut graph = Graph::default();
    if let Some(pending) = &world.handover {
        adopt::hand_over(world, pending, &mut graph);
        return graph.finish();
    }
    if let Some(blocker) = membership::hopeless(world) {
        graph.block(blocker);
        return graph.finish();
    }
    let hosted_api = hosted::bring_up(world, &mut graph);
    if !bring_up::power_on(world, &mut graph) {
        let mut up = bring_up::prepare(world, &mut graph);
        membership::grow(world, &mut graph, &mut up);
        bring_up::services(world, &mut graph, &mut up, hosted_api);
        let removed = removal::remove(world, &mut graph, &up);
        roll::roll(world, &mut graph, &up, removed);
    }
    // A node that has missed one stage would be shut out by the next.
    if world.rotating && world.api.is_some() && graph.is_at_rest() {
        graph.on_cluster(Action::AdvanceRotation, None);
    }
    graph.finish()
}
