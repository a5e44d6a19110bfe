//! A real libvirtd, in the test's closed network.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use skeg_makers::retry::until;
use tempfile::TempDir;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

pub struct Host {
    folder: TempDir,
}

impl Host {
    /// Its domains are those of libvirt's test driver.
    pub async fn new() -> Self {
        let host = Self { folder: TempDir::new().unwrap() };
        host.sh(&format!("'{CRATE}/../../lab/libvirt' \"$PWD\" true; qemu-img create -q -f qcow2 image 1G"));
        host.offer("x86_64", "kvm");
        // That driver forgets everything with its last connection.
        let holder = format!(
            "/usr/bin/virsh -c '{}' 'destroy test; undefine test; event --all --loop'",
            host.uri("test", "default")
        );
        host.sh(&format!(
            "mkdir -p ~/bin; ln -s '{CRATE}/tests/makers/libvirt/virsh' ~/bin; {holder} >holder.log 2>&1 &"
        ));
        let is_held = async || Ok(host.sh("v list --all --name").trim().is_empty().then_some(()));
        until("the test driver", Duration::from_secs(60), is_held).await.unwrap();
        host
    }

    /// Makes it a host of that architecture, with that kind of domain.
    pub fn offer(&self, machine: &str, kind: &str) {
        let guest =
            format!("<guest><arch name='{machine}'><domain type='qemu'/><domain type='{kind}'/></arch></guest>");
        self.write(
            "capabilities",
            &format!("<capabilities><host><cpu><arch>{machine}</arch></cpu></host>{guest}</capabilities>"),
        );
    }

    fn uri(&self, driver: &str, path: &str) -> String {
        format!("{driver}+unix:///{path}?socket={}", self.path("run/libvirt/libvirt-sock").display())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::write(self.path(name), content).unwrap();
    }

    /// In the script, `v` is `virsh`, and `$images` is the folder of pools.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let script =
            format!("v() {{ virsh --quiet --connect \"$0\" \"$@\"; }}; images=var/lib/libvirt/images; {script}");
        let mut command = Command::new("bash");
        let output =
            command.args(["-ec", &script, &self.uri("qemu", "system")]).current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn provider(&self, mut settings: Value) -> Value {
        settings["uri"] = self.uri("qemu", "system").into();
        json!({"libvirt": settings})
    }

    pub fn machine(&self) -> Value {
        json!({"imageFile": self.path("image"), "memoryMiB": 1024, "extraDisksGiB": [3]})
    }

    /// All that it holds.
    pub fn account(&self) -> Value {
        let networks =
            "cat etc/libvirt/qemu/networks/*.xml 2>/dev/null || true; ip -o link | grep -o 'virbr[^:]*:' || true";
        let all = format!("v list --all | sort; v pool-list --all; find $images -printf '%p %i\\n' | sort; {networks}");
        self.sh(&all).lines().collect()
    }
}
