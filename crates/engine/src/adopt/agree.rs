//! One set of overrides from those of several nodes.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;
use skeg_spec::{Component, Overrides};

use super::Findings;

type Leaves = BTreeMap<Vec<String>, Value>;

fn flatten(value: Value, path: Vec<String>, leaves: &mut Leaves) {
    match value {
        Value::Object(all) => all.into_iter().for_each(|(key, it)| flatten(it, [&path[..], &[key]].concat(), leaves)),
        leaf => _ = leaves.insert(path, leaf),
    }
}

/// A setting that only some have goes to all, with a note. One that has two values is a problem.
pub fn agree(component: Component, all: &[(&str, &Overrides)], findings: &mut Findings) -> Result<Overrides> {
    let mut holders = BTreeMap::<_, Vec<_>>::new();
    for &(node, overrides) in all {
        let mut leaves = Leaves::new();
        flatten(serde_json::to_value(Overrides { files: Vec::new(), ..overrides.clone() })?, Vec::new(), &mut leaves);
        for file in &overrides.files {
            leaves.insert(vec!["files".into(), file.path.clone()], serde_json::to_value(file)?);
        }
        leaves.into_iter().for_each(|(path, value)| holders.entry(path).or_default().push((node, value)));
    }
    let (mut agreed, mut files) = (serde_json::json!({}), Vec::new());
    for (path, held) in holders {
        let ((first, value), name) = (&held[0], path.join("."));
        if let Some((other, _)) = held.iter().find(|(_, other)| other != value) {
            findings
                .problem(format!("{component}'s `{name}` differs between `{first}` and `{other}`; make them agree"));
        } else if held.len() < all.len() {
            findings
                .note(format!("`{first}` has {component}'s `{name}` and some nodes do not; the file gives it to all"));
        }
        if path[0] == "files" {
            files.push(serde_json::from_value(value.clone())?);
        } else {
            *path.iter().fold(&mut agreed, |parent, key| &mut parent[key]) = value.clone();
        }
    }
    Ok(Overrides { files, ..serde_json::from_value(agreed)? })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_of_some_goes_to_all_and_two_values_of_one_are_a_problem() {
        let overrides = |value| serde_json::from_value::<Overrides>(value).unwrap();
        let file = |content| json!([{"path": "/etc/tokens", "content": content}]);
        let one = overrides(json!({"flags": {"v": "2"}, "config": {"a": {"b": [1]}}, "files": file("hush")}));
        let two = overrides(json!({"config": {"a": {"b": [1]}}, "files": file("other")}));
        let mut findings = Findings::default();
        assert_eq!(agree(Component::Kubelet, &[("one", &one), ("two", &two)], &mut findings).unwrap(), one);
        assert_eq!(
            findings.problems,
            ["kubelet's `files./etc/tokens` differs between `one` and `two`; make them agree"]
        );
        assert!(findings.notes.len() == 1 && findings.notes.first().unwrap().contains("`flags.v`"));
    }
}
