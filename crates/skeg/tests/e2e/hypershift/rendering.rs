//! Rendering, with no cluster and no kubeconfig.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use insta::assert_snapshot;
use serde_json::Value;
use tempfile::TempDir;

use super::inputs::{self, CLUSTERS, COMMON};
use super::{documents, masked};
use crate::lab::{Command, SKEG};

pub struct Folder(pub TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        inputs::write(folder.path());
        Self(folder)
    }

    pub fn create(&self, words: &str) -> Command {
        let mut command = std::process::Command::new(SKEG);
        command.current_dir(&self.0).env_clear().env("HOME", self.0.path()).env("PATH", "/usr/bin:/bin");
        Command::from(command).words("hypershift create cluster").words(words)
    }
}

#[test]
fn each_platform_renders_what_its_flags_and_files_say() {
    let (folder, mut all) = (Folder::new(), String::new());
    for (name, flags) in CLUSTERS {
        let words = format!("{flags} {COMMON} --name {name} --render");
        let objects = masked(&folder.create(&words).arg("--render-sensitive").ok());
        let public: Vec<_> = objects.iter().filter(|object| object["kind"] != "Secret").cloned().collect();
        assert_eq!(masked(&folder.create(&words).ok()), public);
        all.extend(objects.iter().map(|object| format!("{object}\n")).chain(["\n".into()]));
    }
    assert_snapshot!(all);
}

#[test]
fn flags_and_files_are_taken_as_hypershift_s_users_write_them() {
    let folder = Folder::new();
    let plain = format!("{} {COMMON} --name plain --render-sensitive", CLUSTERS[0].1);
    let expected = masked(&folder.create(&plain).arg("--render").ok());
    for name in ["pull.json", "id.pub", "ca.pem", "mirrors.yaml"] {
        let path = folder.0.path().join(name);
        let text = format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n"));
        fs::write(path, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    }
    let out = folder.0.path().join("out.yaml");
    fs::write(&out, "older, and readable by all").unwrap();
    let habits = "--render-into out.yaml --timeout 0 --name other --name=plain --fips=true --release-stream= -v --yes";
    assert_eq!(folder.create(&plain).words(habits).ok(), "");
    assert_eq!(masked(&fs::read_to_string(&out).unwrap()), expected);
    assert_eq!(fs::metadata(out).unwrap().permissions().mode() & 0o777, 0o600);

    let bare = "kubevirt --name a --pull-secret pull.json --render --render-sensitive --node-pool-replicas -1";
    let list: Value = serde_json::from_str(&folder.create(bare).words("-o json --generate-ssh").ok()).unwrap();
    let items = list["items"].as_array().unwrap();
    assert_eq!(items.last().unwrap()["spec"]["sshKey"]["name"], "a-ssh-key");
    let entry = |key: &str| BASE64_STANDARD.decode(items[2]["data"][key].as_str().unwrap()).unwrap();
    let private = folder.0.path().join("id_rsa");
    fs::write(&private, entry("id_rsa")).unwrap();
    fs::set_permissions(&private, fs::Permissions::from_mode(0o600)).unwrap();
    let derived = Command::new("ssh-keygen").arg("-yf").arg(private).ok() + "\n";
    assert_eq!(derived.as_bytes(), entry("id_rsa.pub"));
    assert_ne!(documents(&folder.create(bare).ok())[2], items[3], "each rendering has its own encryption key");
}

#[test]
fn bad_input_exits_with_2_and_names_its_cause() {
    let folder = Folder::new();
    fs::write(folder.0.path().join("broken"), "users:\n- token: marker\n  - [\n").unwrap();
    fs::write(folder.0.path().join("huge"), "x".repeat(2 << 20)).unwrap();
    let (aws, azure) = (CLUSTERS[3].1, CLUSTERS[5].1);
    for (platform, flags, cause) in [
        ("kubevirt", "--name Upper", "RFC 1123"),
        ("kubevirt", "--pull-secret=", "--pull-secret is required"),
        ("kubevirt", "--pull-secret absent", "cannot read --pull-secret absent"),
        ("kubevirt", "--pull-secret huge", "larger than 1 MiB"),
        ("kubevirt", "--wait --node-pool-replicas 0", "--wait needs"),
        ("kubevirt", "--ssh-key id.pub --generate-ssh", "exclude each other"),
        ("kubevirt", "--ssh-key signer.pem", "is a private key"),
        ("kubevirt", "--cluster-cidr 10.0.0.0", "--cluster-cidr"),
        ("kubevirt", "--annotations =x", "KEY=VALUE"),
        ("kubevirt", "--pausedUntil 2031-05-06", "neither `true` nor a time"),
        ("kubevirt", "--toleration effect=never", "none of NoSchedule"),
        ("kubevirt", "--disable-multi-network", "needs --network-type Other"),
        ("kubevirt", "--ovn-kubernetes-mtu 575", "from 576 to 9216"),
        ("kubevirt", "--disable-cluster-capabilities Ingress", "only with Console"),
        ("kubevirt", "--image-content-sources aws-iam.json", "is not a list"),
        ("kubevirt", "--memory 4GB", "not a size"),
        ("kubevirt", "--root-volume-size 15", "--root-volume-size"),
        ("kubevirt", "--api-server-address 192.0.2.1", "needs --service-publishing-strategy NodePort"),
        ("kubevirt", "--infra-namespace a", "need each other"),
        ("kubevirt", "--infra-storage-class-mapping a", "INFRA/GUEST"),
        ("kubevirt", "--attach-default-network=false", "needs an --additional-network"),
        ("kubevirt", "--render=false", "there is no kubeconfig"),
        ("kubevirt", "--render=false --kubeconfig broken", "malformed at line"),
        ("none", "", "no address was given"),
        ("agent", "--api-server-address a --render=false", "--agent-namespace is required"),
        ("agent", "--default-dual --service-cidr 10.0.0.0/16", "cannot be used with"),
        ("aws", "", "--infra-json"),
        (aws, "--infra-json azure-managed.json", "is for `amazon-1`"),
        (aws, "--iam-json powervs.json", "has no text in `karpenterRoleARN`"),
        (azure, "--azure-creds broken", "not sound JSON or YAML"),
        (azure, "--endpoint-access Private --render=false", "nat-subnet-id is required"),
        (azure, "--marketplace-sku a", "need each other"),
        (azure, "--managed-identities-file a", "--data-plane-identities-file"),
        (azure, "--external-dns-domain azure.test", "would shadow"),
        (azure, "--encryption-key-id https://safe.test/keys/a/b", "vault.azure.net"),
    ] {
        let output = folder.create(&format!("{platform} {COMMON} --name a --render {flags}")).exits(2);
        let is_told = output.stderr.contains(cause) && !output.stderr.contains("marker");
        assert!(is_told && output.stdout.is_empty(), "{flags}: {output:?}");
    }
}
