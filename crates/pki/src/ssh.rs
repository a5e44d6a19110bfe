//! Ed25519 keys in OpenSSH's formats, as its `PROTOCOL.key` has them.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};

use crate::Secret;

const KIND: &str = "ssh-ed25519";

#[derive(Clone, Debug, PartialEq)]
pub struct SshKey {
    /// As in `authorized_keys`.
    pub public: String,
    pub private: Secret,
}

impl SshKey {
    /// The same for the same secret and purpose. No key tells anything of another, or of the secret.
    pub fn derive(secret: &Secret, purpose: &str) -> Self {
        let seed = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes()), purpose.as_bytes());
        let pair = Ed25519KeyPair::from_seed_unchecked(seed.as_ref()).expect("a SHA-256 digest is a seed");
        let point = pair.public_key().as_ref();
        let public = strings(&[KIND.as_bytes(), point]);
        // Two equal numbers show that a passphrase was right, and there is none.
        let mut private = [&[0; 8][..], &public, &strings(&[&[seed.as_ref(), point].concat(), b""])].concat();
        private.extend((1..).take(private.len().next_multiple_of(8) - private.len()));
        let (cipher, count) = (strings(&[b"none", b"none", b""]), 1_u32.to_be_bytes());
        let file = BASE64_STANDARD
            .encode([&b"openssh-key-v1\0"[..], &cipher, &count, &strings(&[&public, &private])].concat());
        Self {
            public: format!("{KIND} {}", BASE64_STANDARD.encode(public)),
            private: format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{file}\n-----END OPENSSH PRIVATE KEY-----\n").into(),
        }
    }
}

fn strings(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().flat_map(|part| (part.len() as u32).to_be_bytes().into_iter().chain(part.iter().copied())).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn openssh_finds_the_public_key_in_the_private_one() {
        let [key, other] = ["a", "b"].map(|purpose| SshKey::derive(&"secret".into(), purpose));
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(key.private.expose().as_bytes()).unwrap();
        let output = std::process::Command::new("ssh-keygen").arg("-yf").arg(file.path()).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap().trim(), key.public);
        assert_ne!(key, other);
    }

    /// Another derivation would lock skeg out of every machine that it has made.
    #[test]
    fn a_derived_key_never_changes() {
        let public = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIxspPte0UqKs8MHxSJwA97SeEixE9avLlXGVGkn5MJa";
        assert_eq!(SshKey::derive(&"secret".into(), "a").public, public);
    }
}
