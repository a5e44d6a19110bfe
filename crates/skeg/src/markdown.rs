//! Plans as a comment for a pull request.

use std::fmt::Write;

use skeg_engine::Proposal;
use skeg_plan::Disturbance;

use crate::show;

/// A table of all clusters, then the steps of each that changes.
pub fn plans(proposals: &[Proposal]) -> String {
    let mut table = String::from("| Cluster | Kubernetes | Plan | Disturbs |\n| --- | --- | --- | --- |\n");
    let mut details = String::new();
    for proposal in proposals {
        let (Proposal { cluster, version, .. }, is_blocked) = (proposal, !proposal.plan.blockers.is_empty());
        let of_objects = proposal.objects.iter().filter(|edit| edit.disturbs).map(|_| Disturbance::Destroy);
        let worst = proposal.disturbances().into_values().chain(of_objects).max().unwrap_or_default();
        let verdict = match proposal.has_changes() {
            _ if is_blocked => "**blocked**",
            true => "changes",
            false => "no change",
        };
        _ = writeln!(table, "| `{cluster}` | {version} | {verdict} | {worst} |");
        if is_blocked || proposal.has_changes() || !proposal.notes.is_empty() {
            let text = show::proposal(proposal);
            // Longer than any in the text, so that none of it is read as Markdown.
            let fence = "`".repeat(text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
            _ = write!(
                details,
                "\n<details><summary>{cluster}</summary>\n\n{fence}text\n{text}{fence}\n\n</details>\n"
            );
        }
    }
    table + &details
}
