//! The files that flags name, and those that these name in turn.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;
use skeg_kube::items;
use skeg_pki::Secret;
use skeg_protocol::adopt::ReadFiles;
use skeg_protocol::{Connection, paths};
use skeg_spec::{ExtraFile, Overrides};

use super::Findings;
use super::flags::Flags;

/// A flag names a file that names a kubeconfig that names a certificate.
const DEEPEST: usize = 4;
/// These are the host's own, or are written while a program runs.
const OF_THE_HOST: [&str; 11] = [
    "/dev",
    "/proc",
    "/run",
    "/sys",
    "/var/run",
    "/var/log",
    "/etc/resolv.conf",
    "/etc/ssl/certs",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/usr/share/ca-certificates",
];
/// Below `/etc/kubernetes`, and without their endings.
const OF_SKEG: &str = "admin kubelet controller-manager scheduler pki/ca pki/sa pki/apiserver pki/apiserver-etcd-client \
    pki/apiserver-kubelet-client pki/front-proxy-ca pki/front-proxy-client pki/etcd/ca pki/etcd/server pki/etcd/peer \
    pki/etcd/healthcheck-client";
const ENDINGS: [&str; 8] = ["yaml", "yml", "json", "conf", "kubeconfig", "crt", "key", "pem"];

pub async fn read(
    connection: &Connection,
    files: impl IntoIterator<Item: Into<String>>,
) -> Result<BTreeMap<String, Secret>> {
    connection.call(ReadFiles { files: files.into_iter().map(Into::into).collect(), folders: Vec::new() }).await
}

pub async fn read_folder(connection: &Connection, folder: &str) -> Result<BTreeMap<String, Secret>> {
    connection.call(ReadFiles { files: Vec::new(), folders: vec![folder.trim_end_matches('/').into()] }).await
}

pub fn extra_file((path, content): (String, Secret)) -> ExtraFile {
    ExtraFile { path, content: Some(content.expose().into()), from: None }
}

/// What a program sees of its host: pairs of its own path and the host's.
pub struct Mounts(Vec<(PathBuf, PathBuf)>);

impl Mounts {
    pub fn of_host() -> Self {
        Self(vec![("/".into(), "/".into())])
    }

    pub fn of_pod(pod: &Value) -> Self {
        let pair = |mount: &Value| {
            let volume = items(&pod["spec"]["volumes"]).find(|volume| volume["name"] == mount["name"])?;
            let outer = volume["hostPath"]["path"].as_str()?;
            let outer = Path::new(outer).join(mount["subPath"].as_str().unwrap_or_default());
            Some((mount["mountPath"].as_str()?.into(), outer))
        };
        let containers = items(&pod["spec"]["containers"]);
        Self(containers.flat_map(|it| items(&it["volumeMounts"])).filter_map(pair).collect())
    }

    pub fn shows_alone(&self, path: &str) -> bool {
        self.0.iter().any(|(_, outer)| outer == Path::new(path))
    }

    fn on_host(&self, path: &str) -> Option<String> {
        let holders =
            self.0.iter().filter_map(|(inner, outer)| Some((Path::new(path).strip_prefix(inner).ok()?, outer)));
        let (rest, outer) =
            holders.min_by_key(|(rest, _)| rest.as_os_str().len()).filter(|_| !path.starts_with("//"))?;
        Some(outer.join(rest).components().collect::<PathBuf>().display().to_string())
    }

    /// A service of the host has no mounts, so its flags must name the host's own paths.
    pub fn resolve(&self, flags: &mut Flags) {
        for value in flags.values_mut() {
            let piece = |piece: &str| {
                let (path, separator) = piece.split_at(piece.trim_end_matches([',', ':']).len());
                self.on_host(path).map_or(piece.to_owned(), |path| path + separator)
            };
            *value = value.split_inclusive([',', ':']).map(piece).collect();
        }
    }

    /// Nothing can be put in the place of a socket that a text names.
    pub fn check_sockets(&self, text: &str, findings: &mut Findings) {
        let sockets = text.split("unix://").skip(1).filter_map(|rest| words(rest).next());
        for socket in sockets.filter(|socket| self.on_host(socket).is_some_and(|path| path != *socket)) {
            findings.problem(format!("the socket {socket} has another path on the host; mount it at its own"));
        }
    }

    /// The files that a text may name: where each is to be, and where it is now. `text` is itself such a pair's.
    fn named_in(&self, text: &str, place: &str, source: &str) -> Vec<(String, String)> {
        let beside = |file: &str, name: &str| Path::new(file).with_file_name(name.trim_start_matches("./"));
        let pair = |word: &str| match word.starts_with('/') {
            true => Some((word.to_owned(), self.on_host(word)?)),
            false => ENDINGS
                .contains(&word.rsplit_once('.')?.1)
                .then(|| (beside(place, word).display().to_string(), beside(source, word).display().to_string())),
        };
        words(text).filter_map(pair).collect()
    }

    /// Adds the files that resolved flags name, so that a new node gets them too.
    pub async fn carry(
        &self,
        connection: &Connection,
        overrides: &mut Overrides,
        findings: &mut Findings,
    ) -> Result<()> {
        let inputs =
            overrides.flags.iter().filter(|(name, _)| !["audit-log-path", "log-outputs"].contains(&name.as_str()));
        let paths = inputs.flat_map(|(_, value)| value.split([',', ':'])).filter(|piece| piece.starts_with('/'));
        let mut wanted: BTreeMap<_, _> = paths.map(|path| (path.to_owned(), path.to_owned())).collect();
        for _ in 0..DEEPEST {
            wanted.retain(|place, _| is_carried(place) && overrides.files.iter().all(|file| file.path != *place));
            if wanted.is_empty() {
                break;
            }
            let found = read(connection, wanted.values()).await?;
            for (place, source) in std::mem::take(&mut wanted) {
                let Some(text) = found.get(&source) else { continue };
                self.check_sockets(text.expose(), findings);
                wanted.extend(self.named_in(text.expose(), &place, &source));
                overrides.files.push(extra_file((place, text.clone())));
            }
        }
        Ok(())
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && !"/._-@+".contains(letter)).filter(|word| !word.is_empty())
}

fn is_carried(path: &str) -> bool {
    let is_plain = path.split('/').skip(1).all(|part| !["", ".", ".."].contains(&part));
    let is_skegs = |stem: &str| Path::new(paths::KUBERNETES).join(stem) == Path::new(path).with_extension("");
    is_plain && !OF_THE_HOST.iter().any(|own| Path::new(path).starts_with(own)) && !OF_SKEG.split(' ').any(is_skegs)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mounts() -> Mounts {
        let pairs =
            [("a", "/etc/in", "/srv/out"), ("b", "/etc/in/one.yaml", "/root/1.yaml"), ("c", "/kms", "/run/kms")];
        let mounts = pairs.map(|(name, inner, _)| json!({"name": name, "mountPath": inner}));
        let volumes = pairs.map(|(name, _, outer)| json!({"name": name, "hostPath": {"path": outer}}));
        Mounts::of_pod(&json!({"spec": {"containers": [{"volumeMounts": mounts}], "volumes": volumes}}))
    }

    #[test]
    fn flags_come_to_name_the_hosts_paths() {
        let resolved = |value: &str| {
            let mut flags = Flags::from([("flag".into(), value.into())]);
            mounts().resolve(&mut flags);
            flags["flag"].clone()
        };
        assert_eq!(resolved("/etc/in/a.crt,/etc/in/one.yaml:a.test"), "/srv/out/a.crt,/root/1.yaml:a.test");
        for same in ["https://etc/in/x", "/etc/inner", "in/a", ""] {
            assert_eq!(resolved(same), same);
        }
    }

    #[test]
    fn a_file_leads_to_those_that_it_names_but_not_to_skegs_own_or_out_of_a_folder() {
        let text =
            "path: limits.yaml\nkubeConfigFile: \"/etc/in/hook.conf\"\nkind: a.k8s.io/v1\nother: /unmounted.yaml";
        let named = mounts().named_in(text, "/etc/in/a.yaml", "/srv/out/a.yaml");
        let expected = [("/etc/in/limits.yaml", "/srv/out/limits.yaml"), ("/etc/in/hook.conf", "/srv/out/hook.conf")];
        assert_eq!(named, expected.map(|(place, source)| (place.to_owned(), source.to_owned())));
        assert!(is_carried("/etc/kubernetes/pki/oidc.crt"));
        for path in ["/etc/kubernetes/pki/ca.key", "/etc/kubernetes/scheduler.conf", "/a/../b", "/var/log/a", "//a"] {
            assert!(!is_carried(path), "{path}");
        }
    }

    #[test]
    fn a_socket_at_another_path_is_a_problem() {
        let mut findings = Findings::default();
        mounts().check_sockets("endpoint: unix:///kms/plugin.sock\nother: unix:///tmp/a.sock", &mut findings);
        assert!(matches!(&findings.problems[..], [only] if only.contains("/kms/plugin.sock")));
    }
}
