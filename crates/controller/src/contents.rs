//! Settings files can name commands and other files, so the controller uses only copies that it has made harmless.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

const CLUSTER_FIELDS: [&str; 5] =
    ["server", "certificate-authority-data", "tls-server-name", "insecure-skip-tls-verify", "extensions"];
const USER_FIELDS: [&str; 3] = ["client-certificate-data", "client-key-data", "token"];
/// They say where a host is and how to speak to it.
const SSH_KEYWORDS: [&str; 18] = [
    "AddressFamily",
    "Ciphers",
    "Compression",
    "ConnectTimeout",
    "ConnectionAttempts",
    "Host",
    "HostKeyAlgorithms",
    "HostKeyAlias",
    "HostName",
    "IdentitiesOnly",
    "KexAlgorithms",
    "MACs",
    "Port",
    "ProxyJump",
    "PubkeyAcceptedAlgorithms",
    "ServerAliveCountMax",
    "ServerAliveInterval",
    "User",
];

/// What a referenced file is read as.
#[derive(Clone, Copy)]
pub enum Content<'a> {
    Data,
    Kubeconfig { context: Option<&'a str> },
    SshConfig,
}

impl Content<'_> {
    pub fn harmless(self, given: Vec<u8>) -> Result<Vec<u8>> {
        match self {
            Self::Data => Ok(given),
            Self::Kubeconfig { context } => plain_kubeconfig(&given, context),
            Self::SshConfig => plain_ssh_config(&given),
        }
    }

    /// A Secret's name has no `_`, so no reference to data can put its own content in the place of a harmless copy.
    pub fn file_name(self, secret: &str, key: &str) -> String {
        let prefix = match self {
            Self::Data => "",
            // Its context is not in the name, since a cluster has only one kubeconfig.
            Self::Kubeconfig { .. } => "_kubeconfig_",
            Self::SshConfig => "_ssh_",
        };
        format!("{prefix}{secret}_{key}")
    }
}

/// One context of a kubeconfig alone. It is refused if it names a file or a command.
fn plain_kubeconfig(content: &[u8], context: Option<&str>) -> Result<Vec<u8>> {
    // The parser's own message quotes the text, which holds a key.
    let text = skeg_spec::read_text(content)?;
    let file: Value = serde_saphyr::from_str(&text).ok().context("it is not a kubeconfig")?;
    let name = json!(context.or(file["current-context"].as_str()).context("it has no current context")?);
    let find = |kind: &str, name: &Value| {
        let entry = file[format!("{kind}s")].as_array().into_iter().flatten().find(|entry| entry["name"] == *name);
        entry.and_then(|entry| entry[kind].as_object()).with_context(|| format!("it has no {kind} {name}"))
    };
    let chosen = Value::from(find("context", &name)?.clone());
    let (cluster, user) = (find("cluster", &chosen["cluster"])?, find("user", &chosen["user"])?);
    let others = cluster.keys().filter(|field| !CLUSTER_FIELDS.contains(&field.as_str()));
    if let Some(field) = others.chain(user.keys().filter(|field| !USER_FIELDS.contains(&field.as_str()))).next() {
        bail!("it has `{field}`, and the controller takes only embedded certificates or a token");
    }
    let plain = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    });
    Ok(plain.to_string().into())
}

/// Written anew from its words, so that `ssh` cannot read anything else into it.
fn plain_ssh_config(content: &[u8]) -> Result<Vec<u8>> {
    let mut plain = String::new();
    for (number, line) in (1..).zip(skeg_spec::read_text(content)?.lines()) {
        let line = line.replacen('=', " ", 1);
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        let Some(first) = words.next() else { continue };
        let keyword = SSH_KEYWORDS.iter().find(|known| known.eq_ignore_ascii_case(first));
        // The line is not quoted, since the file may be a key that was named by mistake.
        let keyword =
            keyword.with_context(|| format!("line {number}: the controller takes only {}", SSH_KEYWORDS.join(", ")))?;
        let value = Vec::from_iter(words).join(" ");
        let is_plain = value.chars().all(|letter| letter.is_ascii_alphanumeric() || " -._@:,[]*?!+^%".contains(letter));
        ensure!(is_plain, "line {number}: write the value of `{keyword}` with no quotes, slashes or the like");
        // These become arguments of a second `ssh`.
        let could_be_a_flag = value.contains(' ') || value.split([',', '@']).any(|part| part.starts_with('-'));
        let is_argument = ["ProxyJump", "HostName", "User"].contains(keyword);
        ensure!(!(is_argument && could_be_a_flag), "line {number}: `{keyword}` takes one word, with no dash in front");
        plain += &format!("{keyword} {value}\n");
    }
    Ok(plain.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ssh_configuration_keeps_its_routes_and_can_name_no_command_or_file() {
        let plain = |text: &str| Content::SshConfig.harmless(text.into()).map(|it| String::from_utf8(it).unwrap());
        let saved =
            "\u{feff}# ours\r\nhost db-* !db-0\r\n\tHostName = %h.test # why\r\n\r\n  PROXYJUMP=ops@[fd00::1]:2 \r\n";
        assert_eq!(plain(saved).unwrap(), "Host db-* !db-0\nHostName %h.test\nProxyJump ops@[fd00::1]:2\n");
        for line in [
            "ProxyCommand true",
            "Match exec true",
            "Include=other",
            "IdentityFile key",
            "User \"a b\"",
            "User $A",
            "ProxyJump a -v",
            "ProxyJump a,-v",
        ] {
            assert!(plain(&format!("Host a\n{line}")).unwrap_err().to_string().starts_with("line 2: "), "{line}");
        }
    }

    #[test]
    fn no_key_of_a_secret_gives_data_the_name_of_a_harmless_copy() {
        for content in [Content::Kubeconfig { context: None }, Content::SshConfig] {
            let name = content.file_name("login", "config");
            let (secret, key) = name.split_once('_').unwrap();
            assert_eq!(Content::Data.file_name(secret, key), name);
            assert!(!skeg_spec::is_dns_subdomain(secret), "{name}");
        }
    }
}
