//! What cloud-init is told. It holds no key of the cluster, since pods may be able to read it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use skeg_pki::{Secret, SshKey};

/// The account that skeg logs in to, whatever the image.
pub const USER: &str = "skeg";
/// Base64 has no `.`, so no part can hold this.
const BOUNDARY: &str = "skeg.part";

pub struct UserData<'a> {
    pub hostname: &'a str,
    pub login_key: &'a str,
    /// It serves for first contact only.
    pub host_key: &'a SshKey,
    /// For the image's own user.
    pub authorized_keys: &'a [String],
    /// The user's cloud-config or script.
    pub own: Option<&'a str>,
}

impl UserData<'_> {
    pub fn render(&self) -> Secret {
        let skeg = json!({
            "name": USER, "shell": "/bin/sh", "lock_passwd": true, "sudo": "ALL=(ALL) NOPASSWD:ALL",
            "ssh_authorized_keys": [self.login_key],
        });
        let mut config = json!({
            "hostname": self.hostname,
            "fqdn": self.hostname,
            // sudo looks the name up at every call.
            "manage_etc_hosts": "localhost",
            "users": ["default", skeg],
            "ssh_pwauth": false,
            "ssh_deletekeys": true,
            "ssh_keys": {"ed25519_private": self.host_key.private, "ed25519_public": self.host_key.public},
        });
        if !self.authorized_keys.is_empty() {
            config["ssh_authorized_keys"] = json!(self.authorized_keys);
        }
        let config = format!("#cloud-config\n{config}\n");
        let Some(own) = self.own else { return config.into() };
        // cloud-init tells a plain part's kind by its first line. Lists are joined, and otherwise the first part wins.
        let merging = "Merge-Type: list(append)+dict(no_replace,recurse_list)+str()";
        let parts = [config.as_str(), own].map(|text| {
            let headers =
                format!("Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: base64\n{merging}");
            format!("--{BOUNDARY}\n{headers}\n\n{}\n", BASE64_STANDARD.encode(text))
        });
        let headers = format!("Content-Type: multipart/mixed; boundary=\"{BOUNDARY}\"\nMIME-Version: 1.0");
        format!("{headers}\n\n{}--{BOUNDARY}--\n", parts.concat()).into()
    }
}
