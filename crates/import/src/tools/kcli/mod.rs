//! kcli's parameter files, and the clusters of its plans.

mod apps;
mod cluster;
mod jinja;
mod machines;
mod parameters;

use std::collections::HashMap;

use skeg_spec::foreign::quoted;
use skeg_spec::{Invalid, Problem};

use crate::draft::Draft;
use crate::source::{Node, Reader, refusal};
use crate::{File, Options};
use parameters::Parameters;

/// A file with no `apiVersion` is kcli's if it has one of these.
const TELLING: &str = "api_ip apps cluster clusterprofile clustertype ctlplane_memory ctlplanes disk_size domain engine image kubetype \
    masters memory network numcpus okd pull_secret sdn sno version workers";
/// Only OpenShift has these, and a parameter file does not say what it is for.
const OF_OPENSHIFT: &str = "okd sno fips pull_secret network_type bootstrap_memory bootstrap_numcpus ingress_ip baremetal_hosts \
    disconnected_deploy tag";
const CHANNELS: [&str; 6] = ["stable", "nightly", "ci", "candidate", "latest", "dev-preview"];
/// Each has its own copy of the plan's parameters.
const MOST_CLUSTERS: usize = 100;

pub fn convert(files: &[File], options: &Options, reader: &mut Reader) -> Result<Vec<Draft>, Invalid> {
    let (mut defaults, mut overrides, mut objects, mut templates) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for file in files {
        let (head, body) = split_parameters(file);
        defaults.extend(reader.read(&head, None, &Some)?.iter().map(|head| head.get("parameters")));
        if jinja::is_template(&body.text) {
            templates.push(body);
        } else {
            sort(reader.read(&body, None, &Some)?, &mut overrides, &mut objects);
        }
    }
    let flags = parameters::from_flags(&options.parameters, reader)?;
    let layered = |overrides: &[Node]| {
        let mut parameters = Parameters::default();
        defaults.iter().chain(overrides).chain(&flags).for_each(|layer| parameters.add(layer));
        parameters
    };
    let variables = layered(&overrides);
    for template in templates {
        let rendered = render(&template, &variables)?;
        let file = File { text: rendered.text, ..template };
        sort(reader.read(&file, None, &|line| rendered.lines.get(line - 1).copied())?, &mut overrides, &mut objects);
    }
    let shared = layered(&overrides);
    for (_, value) in shared.all().filter(|(_, value)| value.peek() == Some("?required")) {
        value.refuse("this parameter needs a value", "give it one with `-P KEY=VALUE`");
    }
    if !objects.is_empty() {
        return clusters_of_plan(&objects, &shared, options).ok_or_else(|| {
            let hint = "skeg imports the entries of a plan that have `type: cluster` or `type: kube`";
            reader.verdict().err().unwrap_or_else(|| refusal(files, "this kcli plan describes no cluster", hint))
        });
    }
    if !TELLING.split_whitespace().chain(OF_OPENSHIFT.split_whitespace()).any(|key| shared.given(key).is_some()) {
        return Err(refusal(
            files,
            "it has no `apiVersion`, and none of the parameters of a kcli cluster",
            super::KNOWN,
        ));
    }
    if let Some((source, message, hint)) = other_kind(&shared, true) {
        return Err(source.problem(message, hint).into());
    }
    Ok(vec![cluster::convert(&shared, None, &HashMap::new(), options)])
}

/// A plan's `parameters`, which are YAML before the rest is, and that rest. Every line keeps its number.
fn split_parameters(file: &File) -> (File, File) {
    let (mut texts, mut is_inside) = ([String::new(), String::new()], false);
    for line in file.text.trim_start_matches('\u{feff}').replace("\r\n", "\n").split(['\r', '\n']) {
        if !line.is_empty() && !line.starts_with([' ', '\t', '#']) {
            is_inside = line.starts_with("parameters:");
        }
        texts[usize::from(is_inside)] += line;
        texts.iter_mut().for_each(|text| text.push('\n'));
    }
    let [body, head] = texts.map(|text| File { name: file.name.clone(), text });
    (head, body)
}

/// A plan holds only mappings, and a parameter file has other values.
fn sort(documents: Vec<Node>, parameter_files: &mut Vec<Node>, objects: &mut Vec<(String, Node)>) {
    for document in documents {
        let is_object = |value: &Node| value.is_map() && !value.get("type").is_empty();
        let entries = if document.is_map() { document.entries() } else { continue };
        if entries.iter().any(|(_, value)| is_object(value))
            || (!entries.is_empty() && entries.iter().all(|(_, value)| value.is_map()))
        {
            objects.extend(
                entries
                    .iter()
                    .filter(|(_, value)| value.is_map())
                    .map(|(name, value)| (name.to_string(), value.clone())),
            );
        } else {
            parameter_files.push(document);
        }
    }
}

fn render(template: &File, parameters: &Parameters) -> Result<jinja::Rendered, Invalid> {
    let lookup = |name: &str| parameters.given(name).inspect(|value| value.take()).map(Node::for_template);
    jinja::render(&template.text, &lookup).map_err(|(line, message)| {
        let hint = "set what is missing with `-P KEY=VALUE`, or import what `kcli render -f` prints";
        let mut problem = Problem::new(&template.name, format!("the template cannot be filled in: {message}"), hint);
        problem.line = Some(line);
        problem.into()
    })
}

/// Nothing if none can be imported. Then those of another kind are refused, and otherwise they are listed.
fn clusters_of_plan(objects: &[(String, Node)], shared: &Parameters, options: &Options) -> Option<Vec<Draft>> {
    let of_type = |types: &'static [&str]| {
        objects.iter().filter(move |(_, object)| object.get("type").peek().is_some_and(|its| types.contains(&its)))
    };
    objects
        .iter()
        .for_each(|(_, object)| object.otherwise("of a plan, skeg takes only the clusters and their networks"));
    let networks = of_type(&["network"]).map(|(name, network)| (name.as_str(), network)).collect();
    let (mut drafts, mut others) = (Vec::new(), Vec::new());
    for (index, (name, object)) in of_type(&["cluster", "kube"]).enumerate() {
        if index == MOST_CLUSTERS || !shared.all().all(|(_, value)| value.may_repeat()) {
            object.refuse(
                format!("the plan is past the limit of {MOST_CLUSTERS} clusters, or of their size"),
                "split it",
            );
            return None;
        }
        let mut parameters = shared.clone();
        parameters.add(object);
        object.get("type").take();
        match other_kind(&parameters, false) {
            Some((source, message, hint)) => {
                object.leave(&message);
                others.push((source, message, hint));
            }
            None => drafts.push(cluster::convert(&parameters, Some((name, object)), &networks, options)),
        }
    }
    if drafts.is_empty() {
        others.into_iter().for_each(|(source, message, hint)| source.refuse(message, hint));
    }
    Some(drafts).filter(|drafts| !drafts.is_empty())
}

/// Where it says that it is no `generic` cluster, with a message and a hint.
fn other_kind(parameters: &Parameters, may_guess: bool) -> Option<(Node, String, &'static str)> {
    const AS_GENERIC: &str = "to make plain Kubernetes on the same machines, set `kubetype` to `generic`";
    let openshift =
        |source: Node| (source, "this describes OpenShift, which cannot be a skeg cluster".to_owned(), AS_GENERIC);
    let stated = parameters.get("kubetype").or(parameters.get("clustertype"));
    match stated.text() {
        Some("generic" | "kubeadm") => None,
        Some("openshift" | "openshift-sno" | "okd" | "microshift" | "hypershift") => Some(openshift(stated)),
        Some(cloud @ ("eks" | "aks" | "gke")) => {
            let message =
                format!("this describes a cluster of `{cloud}`, whose region and account are not in the file");
            Some((stated.clone(), message, "write a cluster file with that provider"))
        }
        Some(other) => Some((
            stated.clone(),
            format!("this describes {}, and skeg runs stock Kubernetes", quoted(other)),
            AS_GENERIC,
        )),
        None if may_guess => {
            let is_set = |value: &Node| {
                !value.is_empty() && !value.peek().is_some_and(|text| text.eq_ignore_ascii_case("false"))
            };
            let telling = OF_OPENSHIFT.split_whitespace().map(|key| parameters.get(key)).find(is_set);
            let channel = Some(parameters.get("version"))
                .filter(|it| it.peek().is_some_and(|it| CHANNELS.contains(&it) || it.starts_with("4.")));
            let profile = Some(parameters.get("clusterprofile"))
                .filter(|it| it.peek().is_some_and(|it| it.contains("openshift")));
            telling.or(channel).or(profile).map(openshift)
        }
        None => None,
    }
}
