//! A fleet's repository, judged by the real `git`, `sops` and `flux`.

mod folders;
mod repository;

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::lab::{self, Command, Hosts};
pub use repository::Repository;

const EKS: &str = "metadata: {name: shop}\nspec:\n  version: 1.33\n  provider: {eks: {region: eu-west-1}}\n  \
                   workers: [{name: general, replicas: 2}]\n";
const SSH: &str =
    "metadata: {name: edge}\nspec: {provider: {ssh: {identityFile: id}}, controlPlane: {hosts: [10.0.0.11]}}\n";
/// Each secret value of the test holds this.
const MARK: &str = "hunter2";

pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

#[track_caller]
pub fn fails(command: Command, code: i32, cause: &str) {
    let output = command.exits(code);
    assert!(output.stderr.contains(cause) && !output.stderr.contains(MARK), "{output:?}");
}

fn decoded(value: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
}

#[test]
fn flux_builds_the_repository_and_only_the_right_keys_open_its_secrets() {
    lab::run(Hosts::none(), |lab| {
        let repository = Repository::new(lab);
        let fleet = |words: &str| repository.fleet(words);
        lab.write("shop.yaml", EKS);
        lab.write("edge.yaml", SSH);
        lab.write("id", format!("ssh-{MARK}"));
        lab.write("local.yaml", "metadata: {name: here}");
        lab.write(
            "login.yaml",
            format!("{{apiVersion: v1, kind: Secret, metadata: {{name: a}}, stringData: {{password: git-{MARK}}}}}"),
        );
        let add = |words: &str| repository.add(words);
        fails(fleet("add -f shop.yaml --no-bootstrap"), 2, "needs --recipient");
        fails(add("-f shop.yaml"), 2, "--flux-url");
        fails(add("-f shop.yaml --flux-url git@git.test:fleet.git"), 2, "--git-secret");
        fails(add("-f shop.yaml --flux-url").arg(format!("https://{MARK}@git.test/fleet")), 2, "holds a login");
        fails(add("-f local.yaml"), 2, "the `local` provider would work in");
        assert_eq!(repository.commits(), 0);

        let shop = "-f shop.yaml --flux-url git@git.test:fleet.git --git-secret login.yaml";
        add(shop).ok();
        assert_eq!(add(shop).arg("-ojson").ok().replace([' ', '\n'], ""), r#"{"commit":null}"#);
        add("-f edge.yaml --flux-url https://git.test/fleet.git").ok();
        fails(fleet("update -f edge.yaml --branch other"), 2, "has no branch `other`");

        // As `kubectl get` prints one, and as Windows saves it. The labels are no text to a careless reader.
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "immutable": true,
            "metadata": {"name": "db", "labels": {"day": "2027-01-02", "on": "yes", "n": "1e3"}, "uid": "1",
                "annotations": {"kubectl.kubernetes.io/last-applied-configuration": MARK}},
            "stringData": {"password": format!("db-{MARK}\nü"), "empty": ""},
        });
        let wide: Vec<u8> = format!("\u{feff}{secret:#}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        lab.write("db.yaml", wide);
        lab.write("typo.yaml", secret.to_string().replace("stringData", "stringdata"));
        fails(fleet("secret shop -f typo.yaml"), 2, "no field \"stringdata\"");
        fleet("secret shop -f db.yaml").ok();
        fleet("secret shop -f db.yaml --identity management.key").ok();
        fleet("secret edge -f db.yaml --profile infrastructure").ok();
        assert_eq!(repository.commits(), 4);

        repository.pull();
        let open = |key: &str, path: &str| repository.sops(key).arg("decrypt").arg(format!("copy/clusters/{path}"));
        let key_of = |name: &str| {
            let secret = documents(&open("management.key", &format!("{name}/flux/sops-age.yaml")).ok()).remove(0);
            let key = decoded(&secret["data"]["age.agekey"]);
            lab.write(&format!("{name}.key"), &key);
            key
        };
        let keys = ["shop", "edge"].map(key_of);
        let db = "shop/applications/secret.default.db.yaml";
        let opened = documents(&open("shop.key", db).ok()).remove(0);
        assert_eq!(decoded(&opened["data"]["password"]), secret["stringData"]["password"]);
        assert_eq!(opened["metadata"]["labels"], secret["metadata"]["labels"]);
        assert!(!open("edge.key", db).succeeds() && !open("shop.key", "shop/flux/git-login.yaml").succeeds());
        open("management.key", "edge/infrastructure/secret.flux-system.db.yaml").ok();
        let files = documents(&open("management.key", "edge/infrastructure/files.yaml").ok()).remove(0);
        assert_eq!(decoded(&files["data"]["identityFile-1"]), format!("ssh-{MARK}"));
        let reveal = |path: &str| fleet("reveal --identity management.key").arg(format!("clusters/{path}"));
        assert_eq!(documents(&reveal(db).ok()), [opened]);

        // The other way round: `sops` finds the cluster's key by itself.
        let plain = format!(
            "apiVersion: v1\nkind: Secret\nmetadata: {{name: own, namespace: a}}\nimmutable: false\nstringData:\n  # why\n  \
             z: own-{MARK}, which is longer than one block\n  a: ''\n---\nkind: Secret\napiVersion: v1\nmetadata: {{name: two}}\n\
             data:\n  list:\n    # note\n    - 12\n    - 1.5\n    - true\n    - null\n"
        );
        let commit_own = |flags: &str, edit: fn(String) -> String| {
            lab.write("copy/clusters/shop/resources/own.yaml", &plain);
            let sops = repository.sops("none").words("--config copy/clusters/shop/.sops.yaml").words(flags);
            let sealed = sops.words("--encrypt copy/clusters/shop/resources/own.yaml").ok();
            lab.write("copy/clusters/shop/resources/own.yaml", edit(sealed) + "\n");
            repository.push();
            reveal("shop/resources/own.yaml")
        };
        fails(commit_own("", |text| text.replace("name: own", "name: other")), 1, "changed after it was encrypted");
        assert_eq!(documents(&commit_own("--mac-only-encrypted", |text| text).ok()), documents(&plain));
        assert_eq!(documents(&commit_own("", |text| text).ok()), documents(&plain));
        fs::remove_file(lab.path("copy/clusters/shop/resources/own.yaml")).unwrap();
        repository.push();

        let built = repository.build("management/shop.yaml");
        let order: Vec<_> = built.iter().map(|(name, after, _)| format!("{after} > {name}")).collect();
        assert_eq!(order, [" > cluster-shop", "cluster-shop > flux-on-shop"]);
        let has = |objects: &[Value], kind: &str, name: &str| {
            objects.iter().any(|it| it["kind"] == kind && it["metadata"]["name"] == name)
        };
        assert!(
            has(&built[0].2, "NodeGroup", "shop.general") && has(&built[1].2, "Deployment", "kustomize-controller")
        );
        assert!(has(&built[1].2, "Secret", "sops-age") && has(&built[1].2, "Secret", "flux-system"));
        assert!(built[1].2.iter().any(|object| object["spec"]["url"] == "ssh://git@git.test/fleet.git"));
        let built = repository.build("clusters/shop/flux/sync.yaml");
        let order: Vec<_> = built.iter().map(|(name, after, _)| format!("{after} > {name}")).collect();
        assert_eq!(
            order,
            [" > controllers", "controllers > configuration", "configuration > resources", "resources > applications"]
        );
        assert!(has(&built[3].2, "Secret", "db"));
        let edge = repository.build("management/edge.yaml").remove(0).2;
        let ssh = json!({"identityFileSecretRef": {"name": "edge-files", "key": "identityFile-1"}});
        assert!(
            has(&edge, "Secret", "edge-files") && edge.iter().any(|object| object["spec"]["provider"]["ssh"] == ssh)
        );
        let entry = documents(&fs::read_to_string(lab.path("copy/clusters/shop/flux/sync.yaml")).unwrap()).remove(1);
        assert!(has(&repository.build_folder(&entry, "management"), "Kustomization", "flux-on-edge"));

        let history = repository.git("-C fleet.git log --all --patch").quiet().ok();
        let values = [format!("git-{MARK}"), format!("ssh-{MARK}"), format!("db-{MARK}\nü")].into_iter().chain(keys);
        for text in values.flat_map(|value| [BASE64_STANDARD.encode(&value), value]).chain([MARK.into()]) {
            assert!(!history.contains(&text), "the history holds {text}");
        }
    });
}

#[test]
fn changes_are_guarded_and_a_lost_race_is_retried_on_top_of_the_winner() {
    lab::run(Hosts::none(), |lab| {
        let repository = Repository::new(lab);
        let with = |from: &str, to: &str, words: &str| {
            lab.write("shop.yaml", EKS.replace(from, to));
            repository.fleet(words).words("-f shop.yaml")
        };
        lab.write("shop.yaml", EKS);
        repository.add("-f shop.yaml --no-bootstrap").ok();
        repository.pull();
        let read = |path: &str| fs::read_to_string(lab.path("copy/clusters/shop").join(path)).unwrap();
        let key = read("flux/sops-age.yaml");
        fails(with("2}", "3}", "add --no-bootstrap"), 2, "`skeg fleet update` changes it");
        fails(with("shop", "other", "update"), 2, "has no cluster named `other`");
        fails(with("west", "north", "update"), 2, "`provider.eks.region` cannot change");
        fails(with("1.33", "1.35", "update --yes"), 2, "one minor at a time");
        fails(with("shop", "shop, namespace: a", "update"), 2, "namespace of `shop` cannot change");
        fails(with("shop", "kustomization", "add --no-bootstrap"), 2, "choose another name");
        fails(with("2}", "1}", "update"), 2, "pass --yes");
        fails(repository.fleet("remove shop"), 2, "pass --yes");
        fails(repository.fleet("remove shopp --yes"), 2, "has no cluster named");

        // Between skeg's commit and its push, somebody else pushes.
        lab.write("copy/clusters/shop/applications/mine.txt", "mine");
        let rival = format!(
            "rm \"$0\"; cd '{}'; unset GIT_DIR; git add -A; git commit -qm Rival; git push -q",
            lab.path("copy").display()
        );
        repository.before_push(&rival);
        let output = with("2}", "3}", "update").exits(0);
        assert!(output.stderr.contains("another push came first"), "{output:?}");
        assert_eq!(repository.git("-C fleet.git log --format=%s").ok(), "Update shop\nRival\nAdd shop");
        repository.pull();
        assert!(read("infrastructure/objects.yaml").contains("desiredSize: 3"));
        assert_eq!((read("applications/mine.txt"), read("flux/sops-age.yaml")), ("mine".into(), key));

        repository.before_push("rm \"$0\"; echo the branch is protected >&2; exit 1");
        fails(with("2}", "4}", "update"), 1, "the branch is protected");

        let adding = ["a", "b", "c", "d"].map(|name| {
            lab.write(&format!("{name}.yaml"), EKS.replace("shop", name));
            repository.add("--no-bootstrap -f").arg(format!("{name}.yaml")).spawn()
        });
        adding.into_iter().for_each(|adding| assert_eq!(adding.wait().code, Some(0)));
        repository.fleet("remove shop --yes").ok();
        repository.fleet("remove shop").ok();
        assert_eq!(repository.commits(), 8);
        repository.pull();
        assert_eq!(
            lab.sh("echo $(ls copy/clusters) $(ls copy/management)").ok(),
            "a b c d a.yaml b.yaml c.yaml d.yaml"
        );
        lab.write("copy/skeg-fleet.yaml", "format: 2\nkeys: {}\n");
        repository.push();
        for words in ["add -f a.yaml --no-bootstrap", "remove shop", "reveal --identity management.key a.yaml"] {
            fails(repository.fleet(words), 1, "format 2, which needs a newer skeg");
        }
        assert_eq!(fs::read_dir(lab.path("scratch")).unwrap().count(), 0, "no checkout is left, whatever the outcome");
    });
}
