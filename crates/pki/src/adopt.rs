//! Keys that another tool made.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use x509_parser::extensions::GeneralName;
use x509_parser::pem::{Pem, parse_x509_pem};
use yasna::models::ObjectIdentifier;

use crate::inspect::blocks;
use crate::{Authority, EncryptionKey, Keys, Secret};

const RSA: &[u64] = &[1, 2, 840, 113549, 1, 1, 1];
const ELLIPTIC: &[u64] = &[1, 2, 840, 10045, 2, 1];
/// P-256 and P-384.
const CURVES: [&[u64]; 2] = [&[1, 2, 840, 10045, 3, 1, 7], &[1, 3, 132, 0, 34]];

/// Reads a key in PKCS#8, or in one of the older forms that kubeadm writes: PKCS#1 for RSA, SEC1 for elliptic curves.
pub(crate) fn read_any_key(pem: &str) -> Result<rcgen::KeyPair> {
    let mut blocks = Pem::iter_from_buffer(pem.as_bytes()).map_while(Result::ok);
    let block = blocks.find(|block| block.label.ends_with("PRIVATE KEY")).context("it is not a key in PEM")?;
    let forms = match block.label.as_str() {
        "PRIVATE KEY" => vec![block.contents],
        "RSA PRIVATE KEY" => vec![pkcs8(RSA, None, &block.contents)],
        "EC PRIVATE KEY" => CURVES.map(|curve| pkcs8(ELLIPTIC, Some(curve), &block.contents)).into(),
        other => bail!("it is an {}", other.to_lowercase()),
    };
    let key = forms.into_iter().find_map(|der| rcgen::KeyPair::try_from(der).ok());
    key.context("it is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
}

fn pkcs8(algorithm: &[u64], curve: Option<&[u64]>, key: &[u8]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|writer| {
            writer.next().write_u8(0);
            writer.next().write_sequence(|writer| {
                writer.next().write_oid(&ObjectIdentifier::from_slice(algorithm));
                match curve {
                    Some(curve) => writer.next().write_oid(&ObjectIdentifier::from_slice(curve)),
                    None => writer.next().write_null(),
                }
            });
            writer.next().write_bytes(key);
        });
    })
}

impl Authority {
    /// Every certificate of `trust`. The one with this key comes first; the others are only trusted.
    pub fn inherit(trust: &str, key: Secret) -> Result<Vec<Self>> {
        crate::keys::read_key(&key)?;
        let signer = Self::among(trust, key)?;
        let others = blocks(trust).filter(|other| *other != signer.certificate);
        let others = others.map(|certificate| Self { certificate, key: "".into(), bridges: String::new() });
        Ok([signer.clone()].into_iter().chain(others).collect())
    }
}

/// The DNS names and addresses that the first certificate of a PEM text is for.
pub fn names_in(pem: &str) -> Result<Vec<String>> {
    let (_, block) = parse_x509_pem(pem.as_bytes()).context("not a PEM certificate")?;
    let certificate = block.parse_x509()?;
    let text = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|address| address.to_string())
        }
        _ => None,
    };
    let names = certificate.subject_alternative_name()?;
    Ok(names.iter().flat_map(|names| &names.value.general_names).filter_map(text).collect())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl EncryptionKey {
    /// Stands for the `resources` of another tool's EncryptionConfiguration, or for no encryption at all.
    pub fn inherit(resources: Option<Value>) -> Self {
        let plain = || json!([{"resources": ["secrets"], "providers": [{"identity": {}}]}]);
        Self { name: String::new(), secret: resources.unwrap_or_else(plain).to_string().into(), inherited: true }
    }

    fn rules(&self) -> Result<Vec<Value>> {
        serde_json::from_str(self.secret.expose()).ok().context("the inherited encryption settings are damaged")
    }

    /// A rotation rewrites Secrets alone, and would put a key of skeg's in the place of a key service.
    pub(crate) fn check_replaceable(&self) -> Result<()> {
        for rule in if self.inherited { self.rules()? } else { Vec::new() } {
            let has_service = items(&rule["providers"]).iter().any(|provider| provider["kms"].is_object());
            ensure!(!has_service, "this cluster's keys are kept by a KMS plug-in; rotate them there");
            ensure!(rule["resources"] == json!(["secrets"]), "this cluster encrypts more than skeg would rewrite");
        }
        Ok(())
    }
}

impl Keys {
    /// The `resources` of the API servers' EncryptionConfiguration.
    pub fn encryption_rules(&self) -> Result<Vec<Value>> {
        if let [only @ EncryptionKey { inherited: true, .. }] = &self.encryption[..] {
            return only.rules();
        }
        let (mut providers, mut others, identity) = (Vec::new(), Vec::new(), json!({"identity": {}}));
        for keys in self.encryption.chunk_by(|one, next| !one.inherited && !next.inherited) {
            if !keys[0].inherited {
                let keys: Vec<_> = keys.iter().map(|key| json!({"name": key.name, "secret": key.secret})).collect();
                providers.push(json!({"secretbox": {"keys": keys}}));
                continue;
            }
            let rules = keys[0].rules()?;
            let covers = |name: &Value| ["secrets", "*.", "*.*"].iter().any(|covering| name == covering);
            let of_secrets = rules.iter().find(|rule| items(&rule["resources"]).iter().any(covers));
            providers.extend(of_secrets.map_or(vec![identity.clone()], |rule| items(&rule["providers"]).to_vec()));
            for mut rule in rules {
                rule["resources"] =
                    items(&rule["resources"]).iter().filter(|name| *name != "secrets").cloned().collect();
                others.extend((!items(&rule["resources"]).is_empty()).then_some(rule));
            }
        }
        if !providers.contains(&identity) {
            providers.push(identity);
        }
        Ok([json!({"resources": ["secrets"], "providers": providers})].into_iter().chain(others).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::Duration;

    use super::*;
    use crate::{Issuer, Part, Profile, Rotation, Usage};

    #[test]
    fn authorities_with_keys_in_the_older_forms_sign_what_openssl_accepts() {
        for making in
            ["genrsa -traditional 2048", "ecparam -name prime256v1 -genkey", "ecparam -name secp384r1 -genkey"]
        {
            let folder = tempfile::tempdir().unwrap();
            let run = |script: &str| {
                let output = Command::new("sh").args(["-ec", script]).current_dir(&folder).output().unwrap();
                assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
                String::from_utf8(output.stdout).unwrap()
            };
            let key = run(&format!("openssl {making} | tee ca.key"));
            assert!(!key.contains("BEGIN PRIVATE KEY"));
            let own = run("openssl req -x509 -key ca.key -subj /CN=kubernetes | tee ca.crt");
            let trust = Authority::generate("other").unwrap().certificate + &own;

            let authorities = Authority::inherit(&trust, key.into()).unwrap();
            assert_eq!((authorities.len(), &authorities[0].certificate), (2, &own));
            let names = ["api.example.com", "10.0.0.1", "fd00::1"].map(String::from).to_vec();
            let (issuer, common_name, lifetime) = (Issuer::Cluster, "server".into(), Duration::from_secs(60));
            let profile = Profile { issuer, common_name, group: None, names, usage: Usage::Server, lifetime };
            let leaf = authorities[0].issue(&profile).unwrap().certificate;
            assert_eq!(names_in(&leaf).unwrap(), profile.names);
            std::fs::write(folder.path().join("leaf.crt"), leaf).unwrap();
            run("openssl verify -CAfile ca.crt leaf.crt");
        }
    }

    fn keys(resources: Option<Value>) -> Keys {
        Keys { encryption: vec![EncryptionKey::inherit(resources)], ..Keys::generate().unwrap() }
    }

    fn rotate(keys: &mut Keys) -> Result<Rotation> {
        Rotation::begin(keys, [Part::Encryption].into(), Duration::ZERO)
    }

    #[test]
    fn inherited_encryption_stays_readable_until_a_rotation_has_replaced_it() {
        let theirs = json!([{"resources": ["secrets"], "providers": [{"aescbc": {"keys": []}}]}]);
        for (resources, stages) in [
            (Some(theirs), ["aescbc", "aescbc secretbox identity", "secretbox aescbc identity", "secretbox identity"]),
            (None, ["identity", "identity secretbox", "secretbox identity", "secretbox identity"]),
        ] {
            let providers = |keys: &Keys| {
                let rules = keys.encryption_rules().unwrap();
                let names = items(&rules[0]["providers"]).iter().flat_map(|it| it.as_object().unwrap().keys().cloned());
                names.collect::<Vec<_>>().join(" ")
            };
            let mut keys = keys(resources);
            let mut seen = vec![providers(&keys)];
            let mut rotation = Some(rotate(&mut keys).unwrap());
            while let Some(open) = rotation {
                seen.push(providers(&keys));
                rotation = open.advance(&mut keys);
            }
            assert_eq!(seen, stages);
        }
    }

    #[test]
    fn encryption_that_a_rotation_could_not_replace_is_kept_as_it_is() {
        for rules in [
            json!([{"resources": ["secrets", "configmaps"], "providers": [{"aescbc": {}}]}]),
            json!([{"resources": ["secrets"], "providers": [{"kms": {"name": "vault"}}]}]),
        ] {
            let mut keys = keys(Some(rules.clone()));
            assert!(rotate(&mut keys).is_err());
            assert_eq!(json!(keys.encryption_rules().unwrap()), rules);
        }
    }
}
