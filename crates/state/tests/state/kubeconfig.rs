//! What merging and removing do to a kubeconfig's content.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};
use skeg_pki::{Authority, KeyPair, embedded_kubeconfig};
use skeg_state::kubeconfig::{current, merge, remove};

use crate::sandbox::{fails_with, lab_program, mode, run, sandbox, write};

pub const CONFIG: &str = ".kube/config";
pub const NAME: &str = "skeg-prod";

/// A kubeconfig under a new CA, and that CA's certificate.
pub fn generate(name: &str) -> (Value, String) {
    let Authority { certificate, key, .. } = Authority::generate("kubernetes").unwrap();
    let pair = KeyPair { certificate: certificate.clone(), key };
    (embedded_kubeconfig(name, "https://[fd00::1]:6443", &certificate, &pair), certificate)
}

pub fn kubectl(arguments: &str) -> String {
    run(Command::new(lab_program("tools/bin/kubectl")).arg("config").args(arguments.split(' ')))
}

/// Everything, as kubectl understands it.
pub fn view() -> Value {
    kubectl("view --raw -o json").parse().unwrap()
}

pub fn text(path: &str) -> String {
    fs::read_to_string(path).unwrap()
}

const THEIRS: &str = r#"# Looked after by hand.
apiVersion: v1
kind: Config
unknown: kept # and why
clusters:
- name: "007"
  cluster:
    # The old address.
    server: https://work.example
    extensions:
    - name: odd
      extension:
        bare:
        - no
        - 0644
        - 1.30
        - 1e3
        - 0x1F
        - 12345678901234567890
        - 2001-12-14
        - ~
        - - nested
          - {}
        quoted:
        - "no"
        - "0644"
        - ""
        - "a: \"b\" \\ #c\n\u0085é"
        tagged: !!str 12
        5: number
users:
- name: me
  user:
    token: marker-secret
contexts:
- name: work
  context:
    cluster: "007"
    user: me
current-context: work
"#;

#[test]
fn the_first_merge_makes_a_private_file_that_kubectl_reads() {
    sandbox(&[], async {
        let (generated, trust) = generate(NAME);
        assert_eq!(current(NAME).await.unwrap(), None);
        remove(NAME, &trust).await.unwrap();
        assert!(!fs::exists(".kube").unwrap());

        let merged = merge(&generated).await.unwrap();
        assert!(merged.changed && merged.path.ends_with(CONFIG));
        assert_eq!((mode(".kube"), mode(CONFIG), fs::read_dir(".kube").unwrap().count()), (0o700, 0o600, 1));
        assert_eq!(view(), generated);
        assert_eq!(current(NAME).await.unwrap(), Some(generated));

        remove(NAME, &trust).await.unwrap();
        assert_eq!(view()["current-context"], "");
        assert!(!text(CONFIG).contains(NAME));
    });
}

#[test]
fn merging_and_removing_give_back_the_same_bytes() {
    sandbox(&[], async {
        write(CONFIG, THEIRS);
        let (generated, trust) = generate(NAME);
        merge(&generated).await.unwrap();
        assert_eq!(kubectl("get-contexts -o name"), "skeg-prod\nwork\n");
        assert_eq!(kubectl("current-context"), "work\n");
        remove(NAME, &trust).await.unwrap();
        assert_eq!(text(CONFIG), THEIRS);
    });
}

#[test]
fn other_layouts_mean_the_same_to_kubectl_afterwards() {
    sandbox(&[], async {
        write(CONFIG, THEIRS);
        let styles = "---\nusers:\n  - {name: a, user: &user {username: 'it''s', exec: null}}\n  - name: b\n    user:\n      \
                      <<: *user\n      password: |\n        two\n        lines\n      token: folded\n\n        plain\n\
                      clusters:\ncurrent-context: x\n...\n";
        let json = view().to_string().replace('\u{85}', "\\u0085");
        for layout in [styles, &json, &format!("\u{feff}{}", THEIRS.replace('\n', "\r\n"))] {
            write(CONFIG, layout);
            let (before, (generated, trust)) = (view(), generate(NAME));
            assert!(merge(&generated).await.unwrap().changed);
            remove(NAME, &trust).await.unwrap();
            assert_eq!(view(), before, "{}", text(CONFIG));
        }
    });
}

#[test]
fn what_the_user_set_stays_and_an_unchanged_merge_writes_nothing() {
    sandbox(&[], async {
        let (generated, _) = generate(NAME);
        merge(&generated).await.unwrap();
        kubectl("set-context skeg-prod --namespace shop");
        kubectl("set-cluster skeg-prod --proxy-url socks5://127.0.0.1:1080");
        let stamps =
            || [".kube", CONFIG].map(|path| fs::metadata(path).map(|m| (m.ino(), m.modified().unwrap())).unwrap());
        let before = stamps();
        assert!(!merge(&generated).await.unwrap().changed);
        assert_eq!(stamps(), before);

        kubectl("set-cluster skeg-prod --insecure-skip-tls-verify");
        let (mut renewed, _) = generate(NAME);
        assert!(merge(&renewed).await.unwrap().changed);
        renewed["contexts"][0]["context"]["namespace"] = json!("shop");
        renewed["clusters"][0]["cluster"]["proxy-url"] = json!("socks5://127.0.0.1:1080");
        assert_eq!(view(), renewed);
    });
}

#[test]
fn remove_spares_another_cluster_of_the_same_name() {
    sandbox(&[], async {
        let ((generated, trust), (_, other_trust)) = (generate(NAME), generate(NAME));
        merge(&generated).await.unwrap();
        for foreign in [&other_trust[..], ""] {
            remove(NAME, foreign).await.unwrap();
            assert_eq!(view(), generated);
        }
        remove(NAME, &(other_trust + &trust)).await.unwrap();
        assert_eq!(current(NAME).await.unwrap(), None);
    });
}

#[test]
fn an_unreadable_file_is_an_error_and_is_left_alone() {
    sandbox(&[], async {
        let (generated, trust) = generate(NAME);
        let doubling: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        for (content, expected) in [
            (&b"users: [{token: \"marker-secret"[..], "invalid YAML at line 1"),
            (b"marker-secret", "not a mapping"),
            (b"clusters: {a: b}", "`clusters` is not a list"),
            (b"kind: Deployment", "kind is not Config"),
            (b"a: 1\n---\nb: 2", "more than one YAML document"),
            (b"a: \xff", "UTF-8"),
            (format!("a0: &a0 x\n{doubling}").as_bytes(), "aliases expand too far"),
            ("- ".repeat(100).as_bytes(), "nested"),
        ] {
            write(CONFIG, content);
            let message = fails_with(merge(&generated).await, expected);
            assert!(message.contains(CONFIG) && !message.contains("marker-secret"), "{message}");
            fails_with(remove(NAME, &trust).await, expected);
            fails_with(current(NAME).await, expected);
            assert_eq!(fs::read(CONFIG).unwrap(), content);
        }
    });
}
