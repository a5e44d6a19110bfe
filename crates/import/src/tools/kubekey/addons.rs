//! The add-ons of a Cluster: a chart, manifests, or both.

use crate::draft::{Out, map, plain_name};
use crate::settings::addons;
use crate::source::Node;

pub fn convert(spec: &mut Out, source: &Node) {
    let (named, chart) = (source.get("name"), source.get("sources.chart"));
    let Some(name) = named.read().map(|name| plain_name(&named, name)) else {
        return source.leave("an add-on needs a name");
    };
    let release = name.as_str().unwrap_or_default().to_owned();
    source.leave_all("preInstall postInstall", "an add-on runs no scripts");
    let mut addon = map! {"name": name, "namespace": source.get("namespace")};

    let mut manifests = addon.clone();
    for path in source.get("sources.yaml.path").items() {
        manifests
            .at(if path.peek().is_some_and(|path| path.contains("://")) { "urls" } else { "manifests" })
            .push(path);
    }
    let origin = origin(&chart);
    if origin.is_none() && !chart.is_empty() {
        source.otherwise("the add-on's chart is not carried over");
    }
    if let Some(origin) = origin {
        addon.set("chart", origin);
        values(&mut addon, &release, &chart);
        addons::add_chart(spec, source, addon, chart.get("name").peek().unwrap_or_default());
        manifests.remove("name");
        manifests.set("name", format!("{release}-manifests"));
    }
    if manifests.get("urls").or(manifests.get("manifests")).is_some() {
        spec.at("addons").push(Out::of(&source.get("sources.yaml"), manifests));
    }
}

fn origin(chart: &Node) -> Option<Out> {
    let (name, repository, folder) = (chart.get("name"), chart.get("repo"), chart.get("path"));
    let name = name.text()?;
    match folder.text().filter(|_| repository.is_empty()) {
        Some(folder) => Some(map! {"path": format!("{}/{name}", folder.trim_end_matches('/'))}),
        None if repository.is_empty() => Some(map! {"path": name}),
        None => addons::chart(chart, &repository, name),
    }
}

fn values(addon: &mut Out, release: &str, chart: &Node) {
    chart.get("wait").leave_unless(&["true"], "skeg waits for an add-on unless it has `wait: false`");
    addon.at("valuesFiles").push(chart.get("valuesFile"));
    let listed = chart.get("values");
    // The first releases took a file here.
    if !listed.is_list() {
        return addon.at("valuesFiles").push(&listed);
    }
    for assignment in listed.items() {
        let parsed = assignment.read().and_then(|text| text.split_once('='));
        match parsed.filter(|(path, value)| !path.contains(['[', '\\']) && !value.contains([',', '{', '\\'])) {
            Some((path, _)) if path.matches('.').count() > skeg_spec::foreign::MOST_DEPTH => {
                assignment.leave("it is nested too deeply")
            }
            Some((path, _)) if crate::source::names_a_secret(path) => {
                addons::secret_value(addon, release, path, assignment)
            }
            Some((path, value)) => addon.at("values").set(path, Out::of(assignment, set_value(value))),
            None => match assignment.secret_name() {
                Some(path) => addons::secret_value(addon, release, path, assignment),
                None => {
                    assignment.leave("only a plain `NAME=VALUE` is read; write this one under the add-on's `values`")
                }
            },
        }
    }
}

/// `helm --set` knows booleans and whole numbers.
fn set_value(text: &str) -> Out {
    let number = text.parse::<u64>().ok().filter(|number| number.to_string() == text);
    Out::from(text.parse::<bool>().ok()).or(number).or(text)
}
