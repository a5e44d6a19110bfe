//! What is random, and the credentials that every cluster has.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use ring::rand::{self, SystemRandom};

use crate::flags::Flags;
use crate::management::{Management, decoded};
use crate::{bad_input, files};

/// Without vowels, so that no word comes up.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

#[derive(Default)]
pub struct Credentials {
    pub pull_secret: String,
    pub ssh_public: String,
    pub ssh_private: String,
}

impl Credentials {
    pub async fn from_secret(management: &Management, name: &str) -> Result<Self> {
        let id = management.id("Secret", name);
        let secret = management.get(&id).await?.ok_or_else(|| bad_input(format!("there is no {id}")))?;
        let entry = |key| decoded(&secret, key).ok_or_else(|| bad_input(format!("{id} has no `{key}`")));
        let (ssh_public, ssh_private) = (entry("ssh-publickey")?, entry("ssh-privatekey")?);
        Ok(Self { pull_secret: entry("pullSecret")?, ssh_public, ssh_private })
    }

    /// What flags give wins.
    pub fn overridden_by(mut self, flags: &Flags) -> Result<Self> {
        if !flags.pull_secret.is_empty() {
            self.pull_secret = files::read("--pull-secret", &flags.pull_secret).map_err(bad_input)?;
        }
        if flags.generate_ssh {
            (self.ssh_public, self.ssh_private) = ssh_keys().context("cannot make SSH keys with ssh-keygen")?;
        } else if !flags.ssh_key.is_empty() {
            let key = files::read("--ssh-key", &flags.ssh_key).map_err(bad_input)?;
            if key.contains("PRIVATE KEY-----") {
                return Err(bad_input(format!("--ssh-key {} is a private key; name its .pub file", flags.ssh_key)));
            }
            (self.ssh_public, self.ssh_private) = (key, String::new());
        }
        Ok(self)
    }
}

/// RSA, which nodes in FIPS mode accept, and which ring cannot make.
fn ssh_keys() -> Result<(String, String)> {
    let folder = tempfile::tempdir()?;
    let key = folder.path().join("id_rsa");
    let options = ["-q", "-t", "rsa", "-b", "4096", "-m", "PEM", "-N", "", "-C", "", "-f"];
    let output = Command::new("ssh-keygen").args(options).arg(&key).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok((fs::read_to_string(key.with_extension("pub"))?.trim().to_owned() + "\n", fs::read_to_string(key)?))
}

pub fn random() -> Result<[u8; 32]> {
    Ok(rand::generate(&SystemRandom::new()).map_err(|_| anyhow!("the system gives no random numbers"))?.expose())
}

/// At most 27 characters, as cloud resources are named after it.
pub fn infra_id(cluster: &str) -> Result<String> {
    let mut stem = cluster.split('-').filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    stem.truncate(21);
    let letter = |byte: u8| char::from(ALPHABET[usize::from(byte) % ALPHABET.len()]);
    Ok(format!("{}-{}", stem.trim_end_matches('-'), random()?.into_iter().take(5).map(letter).collect::<String>()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_infra_id_is_a_shortened_name_with_five_random_characters() {
        let id = super::infra_id("a--very-long-names-of-a-cluster").unwrap();
        assert_eq!((&id[..id.len() - 5], id.len()), ("a-very-long-names-of-", 26));
    }
}
