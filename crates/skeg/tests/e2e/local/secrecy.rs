//! Searches for a cluster's secrets where they must not be.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::*;

/// The first line of each private key, and the keys that encrypt Secrets.
fn keys_in(value: &Value) -> Vec<String> {
    match value {
        Value::String(pem) if pem.contains("PRIVATE KEY") => vec![pem.lines().nth(1).unwrap().into()],
        Value::Object(fields) if fields.contains_key("secret") => vec![text(&fields["secret"])],
        Value::Object(fields) => fields.values().flat_map(keys_in).collect(),
        Value::Array(list) => list.iter().flat_map(keys_in).collect(),
        _ => Vec::new(),
    }
}

/// Each secret as it is, and as it would be at any offset in a longer text in base64.
fn disguises(secrets: &[String]) -> String {
    let encoded =
        |secret: &String, skip: usize| BASE64_STANDARD.encode(&secret[skip..][..(secret.len() - skip) / 3 * 3]);
    let forms = secrets.iter().flat_map(|secret| (0..3).map(|skip| encoded(secret, skip)).chain([secret.clone()]));
    forms.collect::<Vec<_>>().join("\n")
}

/// The files that hold any of `secrets`, among those that the shell expands `places` to.
pub fn holders(lab: &Lab, secrets: &[String], places: &str) -> String {
    lab.write("secrets", disguises(secrets));
    lab.sh(&format!("grep -rlFf secrets {places} || [ $? = 1 ]")).ok()
}

/// The keys of a local cluster, of its nodes and of its administrator, and `markers`.
pub fn secrets(lab: &Lab, name: &str, markers: &[&str]) -> Vec<String> {
    let nodes = nodes_folder(lab, name).display().to_string();
    let mut secrets = keys_in(&state(lab, name)["keys"]);
    assert!(secrets.len() >= 5, "three authorities, a signing key and an encryption key");
    secrets.extend(markers.iter().map(|marker| marker.to_string()));
    let of_nodes =
        format!("find {nodes}/*/root/etc {nodes}/*/root/var/lib/kubelet/pki -name '*.key' -exec sed -sn 2p {{}} +");
    secrets.extend(lab.sh(&of_nodes).quiet().ok().lines().map(String::from));
    let admin = json_of(lab.kubectl("config view --raw"))["users"][0]["user"]["client-key-data"].take();
    secrets.extend(keys_in(&String::from_utf8(BASE64_STANDARD.decode(text(&admin)).unwrap()).unwrap().into()));
    assert_eq!(holders(lab, &secrets, "kubeconfig"), "kubeconfig", "the search sees through base64");
    secrets
}

pub fn nothing_is_told(lab: &Lab, name: &str, markers: &[&str], progress: &str) {
    let (secrets, nodes) = (secrets(lab, name, markers), nodes_folder(lab, name).display().to_string());
    let mut told = progress.to_owned() + &lab.sh("ps -eww -o args").quiet().ok();
    for command in [&format!("plan -f {name}.yaml"), &format!("status {name}"), &format!("history {name}"), "list"] {
        for form in ["text", "json"] {
            let output = lab.skeg(command).words("-vv -o").arg(form).quiet().output();
            told.extend([output.stdout, output.stderr]);
        }
    }
    lab.write("told", told);
    assert_eq!(holders(lab, &secrets, &format!("told state/{name}/history.jsonl {nodes}/*/root/var/log")), "");
}

pub fn keys_stay_where_they_belong(lab: &Lab, name: &str, worker: &str) {
    let nodes = nodes_folder(lab, name).display().to_string();
    let of_cluster = keys_in(&state(lab, name)["keys"]);
    let own_files = |node: &str| format!("{nodes}/{node}/root/etc {nodes}/{node}/root/var/lib/kubelet/pki");
    assert_eq!(holders(lab, &of_cluster, &own_files(worker)), "");

    let secrets = [of_cluster, vec!["PRIVATE KEY".into()]].concat();
    let key_files = holders(lab, &secrets, &format!("kubeconfig state/{name} {}", own_files("*")));
    assert_holds(&key_files, &["kubeconfig", "state.json", "ca.key", "encryption.json", "kubelet.key"]);
    assert_eq!(Command::new("find").words(&key_files).words("-perm /077").quiet().ok(), "");
}
