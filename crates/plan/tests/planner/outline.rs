//! A plan as people read it.

use std::collections::BTreeMap;
use std::fmt::Write;

use skeg_plan::{Action, Disturbance, Guard, Plan};

/// A step's number is one more than the highest among those it waits for. Copying programs is left out.
pub fn outline(plan: &Plan) -> String {
    let mut depths = Vec::new();
    let mut waves = BTreeMap::<usize, Vec<(String, Vec<&str>)>>::new();
    for step in &plan.steps {
        let is_shown = !matches!(step.action, Action::Gate | Action::Stage { .. });
        let depth = step.after.iter().map(|&before| depths[before]).max().unwrap_or(0) + usize::from(is_shown);
        depths.push(depth);
        if !is_shown {
            continue;
        }
        let mut text = step.action.to_string();
        if step.disturbance != Disturbance::None {
            write!(text, " [{}]", step.disturbance).unwrap();
        }
        text += match step.guard {
            Some(Guard::OthersHealthy { .. }) => "; needs: the others are healthy",
            Some(Guard::QuorumWithout { .. }) => "; needs: a quorum remains",
            None => "",
        };
        let (wave, node) = (waves.entry(depth).or_default(), step.node.as_deref().unwrap_or("cluster"));
        match wave.iter_mut().find(|(known, _)| *known == text) {
            Some((_, nodes)) => nodes.push(node),
            None => wave.push((text, vec![node])),
        }
    }
    let mut lines = Vec::new();
    for (depth, wave) in waves {
        lines.extend(wave.into_iter().map(|(text, nodes)| format!("{depth:02} {}: {text}", nodes.join(", "))));
    }
    lines.extend(plan.blockers.iter().map(|blocker| format!("blocked: {blocker}")));
    lines.extend(plan.partial.then(|| "then look again".into()));
    lines.join("\n")
}
