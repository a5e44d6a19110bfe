//! The commands that need no cluster.

use std::process::Stdio;

use insta::assert_snapshot;
use serde_json::Value;
use tempfile::TempDir;

use crate::lab::{Command, SKEG};

const FAULTY: &str = "\
apiVersion: skeg.dev/v1alpha1
kind: Cluster
metadata: {name: dev}
spec:
  verison: 1.34
  network: {dnsDomain: local}
";

/// An empty state, an empty cache and a working folder.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn process(&self, words: &str) -> std::process::Command {
        let mut command = std::process::Command::new(SKEG);
        command.args(words.split_whitespace()).current_dir(&self.0).env_clear().env("HOME", self.0.path());
        command
    }

    fn skeg(&self, words: &str) -> Command {
        self.process(words).into()
    }

    fn write(&self, name: &str, content: &str) {
        std::fs::write(self.0.path().join(name), content).unwrap();
    }

    /// Each command with its status and output. Lines of standard error are marked with `!`.
    fn transcript(&self, commands: &[&str]) -> String {
        let entry = |words: &&str| {
            let output = self.skeg(words).output();
            let errors: String =
                output.stderr.lines().map(|line| format!("! {line}").trim_end().to_owned() + "\n").collect();
            format!("$ skeg {words}  [{}]\n{}{errors}", output.code.unwrap(), output.stdout)
        };
        commands.iter().map(entry).collect()
    }
}

#[test]
fn a_starting_file_is_valid_as_yaml_and_as_json() {
    let home = Home::new();
    for provider in ["local", "ssh"] {
        let init = || home.skeg("init dev --provider").arg(provider);
        let json = init().words("-o json").ok();
        assert!(serde_json::from_str::<Value>(&json).unwrap()["spec"]["provider"][provider].is_object());
        for file in [init().ok(), json] {
            assert_eq!(home.skeg("validate -f -").stdin(file).ok(), "`dev` is valid");
        }
    }
}

#[test]
fn a_valid_file_is_planned_with_no_network_and_no_change() {
    let home = Home::new();
    home.write("dev.yaml", &home.skeg("init dev").ok());
    let plan = home.skeg("plan -f dev.yaml --exit-code").exits(3).stdout;
    assert!(
        plan.contains("dev-control-plane-1\n    make the machine") && plan.contains("etcd (not fetched yet)"),
        "{plan}"
    );
    let plan: Value = serde_json::from_str(&home.skeg("plan -f dev.yaml -o json").ok()).unwrap();
    assert_eq!(plan["cluster"], "dev");
    assert_snapshot!(home.transcript(&["validate -f dev.yaml -o json", "list", "list -o json"]));
}

#[test]
fn a_faulty_file_has_all_its_problems_shown_and_stops_every_command() {
    let home = Home::new();
    home.write("dev.yaml", FAULTY);
    let report = home.skeg("validate -f dev.yaml").exits(2).stderr;
    for command in ["plan", "apply", "fetch", "delete"] {
        let output = home.skeg(command).words("-f dev.yaml -o json").exits(2);
        assert_eq!((&*output.stdout, &output.stderr), ("", &report));
    }
    assert_snapshot!(home.transcript(&["validate -f dev.yaml -o json", "validate -f absent.yaml", "validate -f -"]));
}

#[test]
fn bad_arguments_exit_with_2_and_say_what_is_wrong() {
    let home = Home::new();
    assert_snapshot!(home.transcript(&[
        "init Dev",
        "up --version 1.30",
        "up --control-planes 0",
        "up --workers 4000000000",
        "list --state s3://bucket",
    ]));
    assert!(home.skeg("list").env("SKEG_SOURCE", "usptream").exits(2).stderr.contains("`usptream`"));
    assert!(home.skeg("list --timeout 0s").exits(2).stderr.contains("cannot be zero"));
    assert!(home.skeg("adopt host.invalid -i absent").exits(2).stderr.contains("cannot read absent"));
    home.write("fleet.conf", "{apiVersion: v1, kind: Config}");
    assert!(home.skeg("list --fleet fleet.conf --context far").exits(2).stderr.contains("no context `far`"));
    for words in ["", "aply", "apply", "list -o toml", "list --timeout soon", "init --provider cloud", "logs a -c b"] {
        assert_eq!(home.skeg(words).exits(2).stdout, "");
    }
}

#[test]
fn a_cluster_that_does_not_exist_is_bad_input() {
    let home = Home::new();
    let commands = "status history kubeconfig kubectl logs ssh stop start reboot rollback delete";
    for (command, name) in commands.split(' ').flat_map(|command| [(command, "absent"), (command, "../up")]) {
        let said = home.skeg(command).arg(name).exits(2).stderr;
        assert_eq!(said, format!("error: there is no cluster named `{name}`; see `skeg list`\n"));
    }
}

#[test]
fn all_that_follows_the_name_is_kubectls() {
    let said = Home::new().skeg("kubectl absent -o wide --help").exits(2).stderr;
    assert!(said.contains("no cluster named `absent`"), "{said}");
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let home = Home::new();
    let names = ["SKEG_STATE", "SKEG_STATE_IDENTITY", "SKEG_STATE_RECIPIENTS", "SKEG_SOURCE", "SKEG_FLEET_REPO"];
    let skeg = |words| names.iter().fold(home.skeg(words), |command, name| command.env(name, ""));
    assert_eq!(skeg("list -o json").ok(), "[]");
    assert!(skeg("fleet remove a").exits(2).stderr.contains("--repo <URL>"));
}

#[test]
fn the_schema_and_the_completions_can_be_used() {
    let home = Home::new();
    let schema: Value = serde_json::from_str(&home.skeg("schema").ok()).unwrap();
    assert!(schema["properties"]["spec"].is_object());
    let complete = "COMP_WORDS=(skeg kubeco) COMP_CWORD=1; _skeg skeg kubeco skeg; echo $COMPREPLY";
    let script = format!("{}\n{complete}", home.skeg("completions bash").ok());
    assert_eq!(Command::new("bash").stdin(script).ok(), "kubeconfig");
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    let home = Home::new();
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    home.write("dev.yaml", "metadata: {name: dev}");
    let commands = [
        ("schema", 0),
        ("validate -f absent.yaml -o json", 2),
        ("status absent", 2),
        ("plan -f dev.yaml --exit-code", 3),
    ];
    for (words, code) in commands {
        let status = home.process(words).stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(status.code(), Some(code), "{words}");
    }
}
