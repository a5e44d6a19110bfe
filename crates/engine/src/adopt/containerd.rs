//! containerd's configuration, as overrides of skeg's.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use skeg_pki::Secret;
use skeg_protocol::{Facts, paths};
use skeg_spec::ConfigPatch;

use super::Findings;

pub const CRI: &str = "io.containerd.grpc.v1.cri";
/// containerd 2 has these in place of that one.
pub const RUNTIME: &str = "io.containerd.cri.v1.runtime";
const IMAGES: &str = "io.containerd.cri.v1.images";
pub const REGISTRIES: &str = "/etc/containerd/certs.d";

/// A user's name and password, by registry.
pub type Logins = BTreeMap<String, (String, Secret)>;

pub struct Settings {
    pub config: ConfigPatch,
    pub logins: Logins,
    /// `None` if another file may say.
    pub has_systemd_cgroups: Option<bool>,
}

pub fn take(value: &mut Value, pointer: &str) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
    value.pointer_mut(parent).and_then(|parent| parent.as_object_mut()?.remove(key)).unwrap_or_default()
}

/// What `value` says that `standard` does not.
fn without(value: Value, standard: &Value) -> Option<Value> {
    let Value::Object(entries) = value else { return (value != *standard).then_some(value) };
    let entries = entries.into_iter().filter_map(|(key, value)| without(value, &standard[&key]).map(|it| (key, it)));
    Some(entries.collect::<ConfigPatch>()).filter(|entries| !entries.is_empty()).map(Value::Object)
}

/// `defaults` are those of the program that runs, which a file made by `containerd config default` repeats.
pub fn read(file: &str, defaults: &str, facts: &Facts, findings: &mut Findings) -> Result<Settings> {
    // The parser's message would quote a line, which may hold a password.
    let mut config: Value = toml::from_str(file).ok().context("containerd's configuration is not TOML")?;
    let mut defaults: Value = toml::from_str(defaults).context("cannot read containerd's defaults")?;
    let version = take(&mut config, "/version");
    if config["plugins"].is_object() && version != defaults["version"] {
        findings
            .problem("containerd's configuration is in an older format; write it anew with `containerd config dump`");
    }
    let (runtime, images) = if defaults["version"] == 2 { (CRI, CRI) } else { (RUNTIME, IMAGES) };
    let imports = config["imports"].as_array().is_some_and(|imports| !imports.is_empty());
    let systemd = take(&mut config, &format!("/plugins/{runtime}/containerd/runtimes/runc/options/SystemdCgroup"));
    for own in [format!("/plugins/{images}/sandbox_image"), format!("/plugins/{images}/pinned_images/sandbox")] {
        take(&mut config, &own);
    }
    take(&mut config, "/disabled_plugins");
    // Where skeg would not have their program's default, such as Debian's folder of plug-ins, that is a setting too.
    let skegs = [
        (&["cni", "bin_dir"][..], json!(paths::CNI_BIN)),
        (&["enable_selinux"], json!(facts.selinux)),
        (&["restrict_oom_score_adj"], json!(!facts.can_raise_limits)),
    ];
    for (path, ours) in skegs {
        let [given, default] = [&mut config, &mut defaults]
            .map(|all| path.iter().fold(&mut all["plugins"][runtime], |it, key| &mut it[*key]));
        let theirs = std::mem::replace(default, ours);
        let theirs = if given.is_null() { theirs } else { given.take() };
        *given = if theirs.is_null() || theirs == "" { default.clone() } else { theirs };
    }
    let logins = logins(&mut config["plugins"][images]["registry"], findings);

    let mut config = without(config, &defaults).unwrap_or(json!({}));
    let registry = config["plugins"][images]["registry"].clone();
    let configs = registry["configs"].as_object().into_iter().flatten();
    if registry["mirrors"].is_object() || configs.into_iter().any(|(_, host)| host["tls"].is_object()) {
        // containerd takes these or a folder, and skeg names one.
        config["plugins"][images]["registry"]["config_path"] = "".into();
        findings.note("containerd has mirrors in the older form, which keeps `spec.registries` from giving any");
    }
    let plugin = &config["plugins"][images];
    if plugin["snapshotter"].is_string() || plugin["containerd"]["snapshotter"].is_string() {
        config["disabled_plugins"] = json!([]);
    }
    if !config["grpc"]["address"].is_null() {
        findings.problem(format!("containerd's socket is not {}", paths::CONTAINERD_SOCKET));
    }
    if imports {
        findings.note("containerd imports further files, which stay on these hosts; a new host needs them too");
    }
    if runtime == CRI && config["plugins"][CRI].is_object() {
        findings.note(
            "`components.containerd.config` is for containerd 1; rewrite it before an upgrade to Kubernetes 1.35",
        );
    }
    let has_systemd_cgroups = systemd.as_bool().or((!imports).then_some(false));
    Ok(Settings { config: serde_json::from_value(config)?, logins, has_systemd_cgroups })
}

/// Takes the passwords out, since a cluster file holds none.
fn logins(registry: &mut Value, findings: &mut Findings) -> Logins {
    if registry.is_null() {
        *registry = json!({});
    }
    let is_given = |value: &Value| without(value.clone(), &Value::Null).is_some();
    let mut has_other_secrets = is_given(&registry["auths"]) || is_given(&registry["headers"]);
    let mut logins = Logins::new();
    for (host, settings) in registry.get_mut("configs").and_then(Value::as_object_mut).into_iter().flatten() {
        let login = take(settings, "/auth");
        match login["username"].as_str().zip(login["password"].as_str()).filter(|(user, _)| !user.is_empty()) {
            Some((user, password)) => _ = logins.insert(host.clone(), (user.into(), password.into())),
            None => has_other_secrets |= is_given(&login),
        }
    }
    if has_other_secrets {
        findings
            .problem("containerd logs in to a registry by other means than `username` and `password` under `configs`");
    }
    logins
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULTS: &str = r#"version = 2
        root = "/var/lib/containerd"
        [plugins."io.containerd.grpc.v1.cri"]
        max_concurrent_downloads = 3
        enable_selinux = false
        cni.bin_dir = "/usr/lib/cni"
        containerd.runtimes.runc.options.SystemdCgroup = false"#;

    fn settings(file: &str) -> (Settings, Findings) {
        let mut findings = Findings::default();
        (
            read(file, DEFAULTS, &Facts { selinux: file.is_empty(), ..Facts::default() }, &mut findings).unwrap(),
            findings,
        )
    }

    #[test]
    fn of_a_whole_dump_only_the_edits_are_kept_and_no_password() {
        let edits = r#"
            sandbox_image = "a.test/pause:1"
            registry.mirrors."docker.io".endpoint = ["https://a.test"]
            registry.configs."a.test".auth = {username = "me", password = "hush"}"#;
        let file = DEFAULTS.replace("Cgroup = false", "Cgroup = true").replace("/usr/lib/cni", "/opt/cni/bin") + edits;
        let (settings, findings) = settings(&file);
        let registry = json!({"config_path": "", "mirrors": {"docker.io": {"endpoint": ["https://a.test"]}}});
        assert_eq!(json!(settings.config), json!({"plugins": {CRI: {"registry": registry}}}));
        assert_eq!(settings.logins["a.test"], ("me".into(), "hush".into()));
        assert!(settings.has_systemd_cgroups == Some(true) && findings.problems.is_empty());
    }

    #[test]
    fn defaults_that_skeg_would_change_are_kept() {
        let (settings, _) = settings("");
        assert_eq!(
            json!(settings.config),
            json!({"plugins": {CRI: {"cni": {"bin_dir": "/usr/lib/cni"}, "enable_selinux": false}}})
        );
    }

    #[test]
    fn an_older_format_and_another_socket_are_problems() {
        assert_eq!(
            settings("grpc.address = \"/run/a.sock\"\n[plugins.cri]\nsnapshotter = \"zfs\"").1.problems.len(),
            2
        );
    }
}
