//! The results of `skeg capi`, as text.

use std::collections::BTreeMap;
use std::fmt::{Display, Write as _};

use serde::Serialize;
use skeg_capi::{Account, CertManagerUpgrade, Components, Fate, Part, Plans, ProviderType, Repository, State, Step};

use crate::show::table;

/// With the keys that clusterctl prints.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct RepositoryRow {
    file: String,
    name: String,
    provider_type: ProviderType,
    #[serde(rename = "URL")]
    url: String,
}

pub fn repositories(all: Vec<Repository>) -> Vec<RepositoryRow> {
    let row = |Repository { name, kind, url }| {
        let (folder, file) = url.split_at(url.rfind('/').map_or(0, |slash| slash + 1));
        RepositoryRow { file: file.into(), name, provider_type: kind, url: folder.into() }
    };
    all.into_iter().map(row).collect()
}

pub fn repository_table(rows: &[RepositoryRow]) -> String {
    let cells =
        |row: &RepositoryRow| [row.name.clone(), row.provider_type.to_string(), row.url.clone(), row.file.clone()];
    table(["NAME", "TYPE", "URL", "FILE"], rows.iter().map(cells))
}

/// Nothing where there are no items.
pub fn list(heading: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    let lines: String = items.into_iter().map(|item| format!("  - {item}\n")).collect();
    if lines.is_empty() { lines } else { format!("{heading}\n{lines}") }
}

pub fn variables(all: &BTreeMap<String, Option<String>>) -> String {
    let required = all.iter().filter(|(_, default)| default.is_none()).map(|(name, _)| name);
    let width = all.keys().map(String::len).max().unwrap_or_default();
    let optional =
        all.iter().filter_map(|(name, default)| Some(format!("{name:width$}  (defaults to {})", default.as_ref()?)));
    list("Required Variables:", required) + &list("Optional Variables:", optional)
}

pub fn components(Components { provider, file, variables, images, .. }: &Components) -> String {
    let facts: [(_, &dyn Display); 5] = [
        ("Name:", &provider.name),
        ("Type:", &provider.kind),
        ("Version:", &provider.version),
        ("File:", file),
        ("TargetNamespace:", &provider.namespace),
    ];
    let facts: String = facts.iter().map(|(name, value)| format!("{name:20}{value}\n")).collect();
    facts + &list("Variables:", variables) + &list("Images:", images)
}

pub fn plans(plans: &Plans) -> String {
    let mut text = match &plans.cert_manager {
        None => String::new(),
        Some(CertManagerUpgrade { next: Some(next), .. }) => format!("cert-manager will be upgraded to {next}.\n\n"),
        Some(_) => "cert-manager is up to date.\n\n".into(),
    };
    let row = |Step { provider, next }: &Step| {
        let next = next.as_ref().map_or("Already up to date".into(), ToString::to_string);
        [provider.label(), provider.namespace.clone(), provider.kind.to_string(), provider.version.to_string(), next]
    };
    for plan in &plans.plans {
        let rows =
            table(["NAME", "NAMESPACE", "TYPE", "CURRENT VERSION", "NEXT VERSION"], plan.providers.iter().map(row));
        _ = write!(text, "The newest releases for the contract {}:\n\n{rows}\n", plan.contract);
        if plan.providers.iter().any(|step| step.next.is_some()) {
            _ = writeln!(text, "To apply them: skeg capi upgrade apply --contract {}\n", plan.contract);
        }
    }
    format!("{}\n", text.trim_end())
}

/// Objects that moved are counted, and named only in a dry run or if `is_verbose`. All others are named, with why.
pub fn account(account: &Account, is_dry_run: bool, is_verbose: bool) -> String {
    let fates = [(Fate::Moved, "moved"), (Fate::Copied, "copied"), (Fate::Left, "left")];
    let (mut text, mut counts) = (String::new(), Vec::new());
    for (fate, word) in fates {
        let entries = account.objects.iter().filter(|entry| entry.fate == fate);
        counts.push(format!("{} {word}", entries.clone().count()));
        for entry in entries.filter(|entry| entry.reason.is_some() || is_dry_run || is_verbose) {
            let reason = entry.reason.iter().map(|reason| format!(": {reason}")).collect::<String>();
            _ = writeln!(text, "{word} {}{reason}", entry.object);
        }
    }
    account.notes.iter().for_each(|note| _ = writeln!(text, "note: {note}"));
    let (plural, prefix) = (if account.clusters == 1 { "" } else { "s" }, if is_dry_run { "dry run: " } else { "" });
    format!("{text}{prefix}{} cluster{plural}; objects: {}\n", account.clusters, counts.join(", "))
}

pub fn tree(root: &Part, color: bool) -> String {
    let mut rows = Vec::new();
    add_rows(root, "", "", &mut rows);
    let headings = ["NAME", "REPLICAS", "AVAILABLE", "READY", "UP TO DATE", "STATUS", "REASON", "SINCE", "MESSAGE"];
    let is_amiss: Vec<_> = rows.iter().map(|(is_amiss, _)| *is_amiss).collect();
    let text = table(headings, rows.into_iter().map(|(_, cells)| cells));
    let lines = text.lines().zip([false].into_iter().chain(is_amiss));
    lines
        .map(
            |(line, is_amiss)| if color && is_amiss { format!("\x1b[31m{line}\x1b[0m\n") } else { format!("{line}\n") },
        )
        .collect()
}

/// Each row says whether its object is amiss. `lead` comes before the part's own line, `indent` before those below it.
fn add_rows(part: &Part, lead: &str, indent: &str, rows: &mut Vec<(bool, [String; 9])>) {
    let row = |name: String, [replicas, available, ready, up_to_date]: [String; 4], state: &State| {
        let status = if state.kind.is_empty() { String::new() } else { format!("{}: {}", state.kind, state.status) };
        [name, replicas, available, ready, up_to_date, status, state.reason.clone(), age(state), state.message.clone()]
    };
    let counts = part.replicas.as_ref().map(|it| {
        [
            format!("{}/{}", it.current, it.desired),
            it.available.to_string(),
            it.ready.to_string(),
            it.up_to_date.to_string(),
        ]
    });
    let is_amiss = part.state.as_ref().is_some_and(|state| state.status != "True" || state.kind == "Deleting");
    rows.push((
        is_amiss,
        row(format!("{lead}{}", part.name), counts.unwrap_or_default(), &part.state.clone().unwrap_or_default()),
    ));
    let rail = if part.children.is_empty() { " " } else { "│" };
    rows.extend(part.conditions.iter().map(|state| (false, row(format!("{indent}{rail}"), Default::default(), state))));
    for (index, child) in part.children.iter().enumerate() {
        let (branch, rail) = if index + 1 == part.children.len() { ("└─", "  ") } else { ("├─", "│ ") };
        add_rows(child, &format!("{indent}{branch}"), &format!("{indent}{rail}"), rows);
    }
}

fn age(state: &State) -> String {
    let Some(since) = state.since else { return String::new() };
    let seconds =
        std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().saturating_sub(since.as_second().unsigned_abs());
    let (length, unit) =
        [(86_400, "d"), (3600, "h"), (60, "m")].into_iter().find(|it| seconds >= 2 * it.0).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}
