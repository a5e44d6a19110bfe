//! A bare repository `fleet.git`, a person's clone `copy`, and the key `management.key`, in the scratch folder.

use serde_json::Value;

use super::documents;
use crate::lab::{Command, Lab};

pub struct Repository<'a> {
    lab: &'a Lab,
    recipient: String,
}

impl<'a> Repository<'a> {
    pub fn new(lab: &'a Lab) -> Self {
        let hooks = lab.path("hooks");
        lab.write(
            "gitconfig",
            format!("[user]\nname = Ops\nemail = ops@git.test\n[core]\nhooksPath = {}\n", hooks.display()),
        );
        let recipient = lab.sh("mkdir hooks scratch; age-keygen -o management.key; age-keygen -y management.key").ok();
        let repository = Self { lab, recipient };
        repository.git("init -q --bare -b main fleet.git").ok();
        repository
    }

    fn configured(&self, command: Command) -> Command {
        let path = format!("{}:{}", self.lab.prepared("gitops/bin").display(), std::env::var("PATH").unwrap());
        command
            .env("GIT_CONFIG_GLOBAL", self.lab.path("gitconfig"))
            .env("PATH", path)
            .env("TMPDIR", self.lab.path("scratch"))
    }

    pub fn git(&self, words: &str) -> Command {
        self.configured(Command::new("git").words(words))
    }

    pub fn fleet(&self, words: &str) -> Command {
        self.configured(self.lab.skeg("fleet").words(words).env("SKEG_FLEET_REPO", "fleet.git"))
    }

    pub fn add(&self, words: &str) -> Command {
        self.fleet("add --recipient").arg(&self.recipient).words(words)
    }

    pub fn sops(&self, key_file: &str) -> Command {
        Command::new(self.lab.prepared("gitops/bin/sops")).env("SOPS_AGE_KEY_FILE", key_file)
    }

    pub fn before_push(&self, script: &str) {
        let path = "hooks/pre-push";
        self.lab.write(path, format!("#!/bin/sh -e\n{script}\n"));
        Command::new("chmod").arg("+x").arg(path).quiet().ok();
    }

    pub fn commits(&self) -> usize {
        self.git("-C fleet.git rev-list --all").quiet().ok().lines().count()
    }

    pub fn pull(&self) {
        self.git(if self.lab.path("copy").exists() { "-C copy pull -q" } else { "clone -q fleet.git copy" }).ok();
    }

    pub fn push(&self) {
        self.configured(self.lab.sh("cd copy; git add -A; git commit -qm Edit; git push -q")).ok();
    }

    /// For each Kustomization of a file: its name, what it waits for, and what `flux build` makes of it.
    pub fn build(&self, file: &str) -> Vec<(String, String, Vec<Value>)> {
        let objects = documents(&std::fs::read_to_string(self.lab.path("copy").join(file)).unwrap());
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let build = |it: &Value| {
            let objects = self.build_folder(it, &text(&it["spec"]["path"]));
            (text(&it["metadata"]["name"]), text(&it["spec"]["dependsOn"][0]["name"]), objects)
        };
        objects.iter().filter(|object| object["kind"] == "Kustomization").map(build).collect()
    }

    pub fn build_folder(&self, kustomization: &Value, folder: &str) -> Vec<Value> {
        self.lab.write("kustomization.json", kustomization.to_string());
        let flux = Command::new(self.lab.prepared("gitops/bin/flux")).words("build kustomization --dry-run");
        let flux = flux.arg(kustomization["metadata"]["name"].as_str().unwrap());
        documents(&flux.words("--kustomization-file kustomization.json --path").arg(format!("copy/{folder}")).ok())
    }
}
