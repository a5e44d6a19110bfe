//! Pipelines without Flux: a folder of cluster files, and its plan as Markdown.

use super::fails;
use crate::lab::{self, Hosts};

#[test]
fn a_folder_is_checked_whole_and_planned_as_markdown() {
    lab::run(Hosts::none(), |lab| {
        lab.sh("mkdir -p fleet/addons; echo text | tee fleet/README.md fleet/.sops.yaml fleet/addons/a.yaml").ok();
        fails(lab.skeg("validate -f fleet"), 2, "the folder holds no cluster file");
        let file = |name: &str| {
            format!("metadata: {{name: {name}}}\nspec: {{version: 1.34.3, artifacts: {{source: packages}}}}\n")
        };
        lab.write("fleet/b.yml", file("two"));
        lab.write("fleet/a.yaml", file("one"));
        assert_eq!(lab.skeg("validate -f fleet").ok(), "`one` is valid\n`two` is valid");

        let plan = lab.skeg("plan -f fleet -o markdown --exit-code").exits(3).stdout;
        assert!(plan.starts_with("| Cluster |") && plan.contains("\n| `two` | 1.34.3 | changes | none |\n"), "{plan}");
        assert!(plan.contains("<details><summary>one</summary>\n\n```text\nPlan for `one`"), "{plan}");
        fails(lab.skeg("list -o markdown"), 2, "only `plan`");

        lab.write("fleet/c.yaml", file("one"));
        lab.write("fleet/d.json", r#"{"metadata": {"name": "Bad"}}"#);
        let refused = lab.skeg("apply -f fleet").exits(2).stderr;
        assert!(
            refused.contains("the other one is in fleet/a.yaml") && refused.contains("fleet/d.json:1"),
            "{refused}"
        );
        assert_eq!(lab.skeg("list -o json").ok(), "[]");
    });
}
