//! What skeg issues, as the real `openssl` judges it.

use std::fs;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use skeg_pki::{
    Authority, Issuer, Keys, Part, Profile, Rotation, SigningRequest, Usage, certificates_in, embedded_kubeconfig,
    inspect,
};

const HOUR: Duration = Duration::from_secs(3600);

/// Runs in a folder with `files`. Returns the output of a success, or the errors of a failure.
fn openssl(arguments: &str, files: &[(&str, &str)]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, content)| fs::write(folder.path().join(name), content).unwrap());
    let output = Command::new("openssl").args(arguments.split_whitespace()).current_dir(&folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn verify(trust: &str, certificate: &str, options: &str) -> Result<String, String> {
    openssl(&format!("verify -x509_strict -trusted trust {options} leaf"), &[("trust", trust), ("leaf", certificate)])
}

fn profile(usage: Usage) -> Profile {
    Profile {
        issuer: Issuer::Cluster,
        common_name: "system:node:cp-1".into(),
        group: Some("system:nodes".into()),
        names: ["cp-1.example", "10.0.0.11", "fd00::11"].map(String::from).into(),
        usage,
        lifetime: HOUR,
    }
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64
}

#[test]
fn a_certificate_serves_only_its_usage_and_is_no_authority() {
    let keys = Keys::generate().unwrap();
    let trust = keys.trust(Issuer::Cluster);
    for (usage, expected) in [(Usage::Client, [true, false]), (Usage::Server, [false, true]), (Usage::Peer, [true; 2])]
    {
        let leaf = keys.issue(&profile(usage)).unwrap().certificate;
        let purposes = ["-purpose sslclient", "-purpose sslserver"];
        assert_eq!(purposes.map(|purpose| verify(&trust, &leaf, purpose).is_ok()), expected, "{usage:?}");
        assert!(
            openssl("x509 -in leaf -noout -ext basicConstraints", &[("leaf", &leaf)]).unwrap().contains("CA:FALSE")
        );
    }
}

#[test]
fn a_certificate_has_its_subject_its_names_and_its_key() {
    let authority = Authority::generate("kubernetes").unwrap();
    let pair = authority.issue(&profile(Usage::Server)).unwrap();
    let check = |name| verify(&authority.certificate, &pair.certificate, name);
    for name in ["-verify_hostname cp-1.example", "-verify_ip 10.0.0.11", "-verify_ip fd00::11"] {
        check(name).unwrap();
    }
    assert!(check("-verify_ip 10.0.0.12").unwrap_err().contains("mismatch"));

    let files = [("leaf", &pair.certificate[..]), ("key", pair.key.expose())];
    assert_eq!(
        openssl("x509 -in leaf -noout -pubkey", &files).unwrap(),
        openssl("pkey -in key -pubout", &files).unwrap()
    );
    let facts = inspect(&pair.certificate).unwrap();
    assert_eq!((&facts.subject[..], &facts.issuer[..]), ("CN=system:node:cp-1, O=system:nodes", "CN=kubernetes"));
    assert_ne!(facts.serial, inspect(&authority.issue(&profile(Usage::Server)).unwrap().certificate).unwrap().serial);
}

#[test]
fn a_certificate_suits_a_lagging_clock_and_ages_from_its_issue() {
    let (authority, before) = (Authority::generate("kubernetes").unwrap(), now());
    let leaf = authority.issue(&profile(Usage::Client)).unwrap().certificate;
    let facts = inspect(&leaf).unwrap();
    let issued = facts.aged(0);
    assert!((before..=now()).contains(&issued));
    assert_eq!([facts.aged(50), facts.aged(100), facts.not_after], [issued + 1800, issued + 3600, issued + 3600]);

    let at = |time: i64| verify(&authority.certificate, &leaf, &format!("-attime {time}"));
    at(issued - 120).unwrap();
    assert!(at(issued + 3601).unwrap_err().contains("expired"));
}

#[test]
fn the_three_authorities_do_not_vouch_for_each_other() {
    let (keys, issuers) = (Keys::generate().unwrap(), [Issuer::Cluster, Issuer::Etcd, Issuer::FrontProxy]);
    for issuer in issuers {
        let leaf = keys.issue(&Profile { issuer, ..profile(Usage::Client) }).unwrap().certificate;
        assert_eq!(
            issuers.map(|other| verify(&keys.trust(other), &leaf, "").is_ok()),
            issuers.map(|other| other == issuer)
        );
    }
}

#[test]
fn during_a_rotation_both_authorities_are_trusted_and_the_first_signs() {
    let mut keys = Keys::generate().unwrap();
    let old = keys.issue(&profile(Usage::Client)).unwrap().certificate;
    let mut next = Authority::generate("kubernetes").unwrap();
    // As it may come from a file that somebody edited.
    next.certificate = next.certificate.trim_end().into();
    keys.cluster.insert(0, next);
    let new = keys.issue(&profile(Usage::Client)).unwrap().certificate;
    for leaf in [&old, &new] {
        verify(&keys.trust(Issuer::Cluster), leaf, "").unwrap();
    }
    keys.cluster.truncate(1);
    assert_eq!([old, new].map(|leaf| verify(&keys.trust(Issuer::Cluster), &leaf, "").is_ok()), [false, true]);
}

#[test]
fn an_rsa_authority_made_elsewhere_can_sign() {
    let key = openssl("genpkey -algorithm rsa", &[]).unwrap();
    let request = "req -x509 -key key -subj /O=corp/CN=kubernetes -addext keyUsage=keyCertSign";
    let authority = Authority::among(&openssl(request, &[("key", &key)]).unwrap(), key.as_str().into()).unwrap();
    verify(&authority.certificate, &authority.issue(&profile(Usage::Peer)).unwrap().certificate, "").unwrap();
}

#[test]
fn bad_input_is_an_error_that_names_it() {
    let (authority, other) = (Authority::generate("a").unwrap(), Authority::generate("a").unwrap());
    let good = profile(Usage::Client);
    for (result, expected) in [
        (Authority { key: other.key, ..authority.clone() }.issue(&good), "does not belong to its certificate"),
        (Authority { key: "marker-secret".into(), ..authority.clone() }.issue(&good), "cannot read the CA's key"),
        (authority.issue(&Profile { lifetime: Duration::MAX, ..good.clone() }), "lifetime"),
        (authority.issue(&Profile { names: vec!["bücher.example".into()], ..good.clone() }), "bücher.example"),
    ] {
        let message = format!("{:#}", result.unwrap_err());
        assert!(message.contains(expected) && !message.contains("marker-secret"), "{message}");
    }
    assert!(inspect("").is_err() && inspect(authority.key.expose()).is_err());
}

#[test]
fn keys_are_whole_after_storage_and_hidden_from_debug_output() {
    let keys = Keys::generate().unwrap();
    assert_eq!(serde_json::from_str::<Keys>(&serde_json::to_string(&keys).unwrap()).unwrap(), keys);
    let (signing, encryption, debug) = (&keys.service_account[0], &keys.encryption[0].secret, format!("{keys:?}"));
    assert!(!debug.contains("PRIVATE KEY") && !debug.contains(encryption.expose()));
    assert_eq!(BASE64_STANDARD.decode(encryption.expose()).unwrap().len(), 32);
    assert_eq!(openssl("pkey -in key -pubout", &[("key", signing.private.expose())]).unwrap(), signing.public);
}

#[test]
fn an_embedded_kubeconfig_carries_the_trust_the_certificate_and_the_key() {
    let authority = Authority::generate("kubernetes").unwrap();
    let pair = authority.issue(&profile(Usage::Client)).unwrap();
    let config = embedded_kubeconfig("skeg-prod", "https://10.0.0.100:6443", &authority.certificate, &pair);
    for (pointer, pem) in [
        ("/clusters/0/cluster/certificate-authority-data", &authority.certificate[..]),
        ("/users/0/user/client-certificate-data", &pair.certificate),
        ("/users/0/user/client-key-data", pair.key.expose()),
    ] {
        assert_eq!(BASE64_STANDARD.decode(config.pointer(pointer).unwrap().as_str().unwrap()).unwrap(), pem.as_bytes());
    }
}

#[test]
fn each_stage_of_a_rotation_works_beside_the_one_before_and_the_last_refuses_the_old_keys() {
    let first = Keys::generate().unwrap();
    let mut stages = vec![first.clone()];
    let mut keys = first.clone();
    let parts = [Part::Ca, Part::ServiceAccount, Part::Encryption].into();
    let mut rotation = Some(Rotation::begin(&mut keys, parts, Duration::ZERO).unwrap());
    while let Some(open) = rotation {
        stages.push(keys.clone());
        rotation = open.advance(&mut keys);
    }
    let accepts = |judge: &Keys, holder: &Keys| {
        let signed = Issuer::ALL.map(|issuer| {
            let leaf = holder.issue(&Profile { issuer, ..profile(Usage::Client) }).unwrap();
            verify(&judge.trust(issuer), &leaf.certificate, "").is_ok()
        });
        let (token, secret) = (&holder.service_account[0], &holder.encryption[0]);
        [&signed[..], &[judge.service_account.contains(token), judge.encryption.contains(secret)]].concat()
    };
    assert_eq!(stages.len(), 4);
    for pair in stages.windows(2) {
        assert_eq!([accepts(&pair[0], &pair[1]), accepts(&pair[1], &pair[0])], [[true; 5]; 2]);
    }
    assert_eq!(accepts(&keys, &first), [false; 5]);
    assert!(keys.descend_from(&first) && !keys.descend_from(&Keys::generate().unwrap()));
}

#[test]
fn a_program_that_trusts_only_an_earlier_authority_still_accepts_servers() {
    let mut keys = Keys::generate().unwrap();
    let oldest = keys.trust(Issuer::Cluster);
    for _ in 0..2 {
        let mut rotation = Some(Rotation::begin(&mut keys, [Part::Ca].into(), Duration::ZERO).unwrap());
        while let Some(open) = rotation {
            rotation = open.advance(&mut keys);
        }
    }
    let (server, newest) = (profile(Usage::Server), keys.trust(Issuer::Cluster));
    let pair = keys.issue(&server).unwrap();
    let on_node = Authority::among(&(oldest.clone() + &newest), keys.signer(Issuer::Cluster).key.clone()).unwrap();
    let renewed = on_node.recertify(&server, &pair.key, &pair.certificate).unwrap();
    for (trust, chain) in [(&oldest, &pair.certificate), (&oldest, &renewed), (&newest, &renewed)] {
        verify(trust, chain, "-untrusted leaf -purpose sslserver").unwrap();
    }
}

#[test]
fn a_signing_request_matches_only_its_own_subject_and_names() {
    let (keys, wanted) = (Keys::generate().unwrap(), profile(Usage::Server));
    let key = keys.issue(&wanted).unwrap().key;
    let request = SigningRequest::read(&SigningRequest::write(&wanted, &key).unwrap()).unwrap();
    assert!(request.asks_for(&wanted));
    assert!(!request.asks_for(&Profile { names: wanted.names[..2].into(), ..wanted.clone() }));
    assert!(!request.asks_for(&Profile { common_name: "system:node:cp-2".into(), ..wanted.clone() }));
    assert!(!request.asks_for(&Profile { group: None, ..wanted.clone() }));
    assert!(skeg_pki::certifies(&request.sign(&keys, &wanted).unwrap(), &key).unwrap());
    assert!(SigningRequest::read("nonsense").is_err());
}

#[test]
fn a_user_is_in_every_group_and_is_found_inside_a_kubeconfig() {
    let keys = Keys::generate().unwrap();
    let trust = keys.trust(Issuer::Cluster);
    let pair = keys.issue_user("zoë", &["a".into(), "b".into(), "c".into()], HOUR).unwrap();
    verify(&trust, &pair.certificate, "-purpose sslclient").unwrap();
    let found = certificates_in(&embedded_kubeconfig("x", "https://x", &trust, &pair).to_string());
    let subjects: Vec<_> = found.iter().map(|certificate| certificate.subject.as_str()).collect();
    assert_eq!(subjects, ["CN=kubernetes", "CN=zoë, O=a, O=b, O=c"]);
}

#[test]
fn keys_and_a_rotation_are_read_as_the_first_release_stored_them() {
    let authority = serde_json::json!([{"certificate": "c", "key": "k"}]);
    let stored = serde_json::json!([
        {
            "cluster": [{"certificate": "c", "key": "k", "bridges": "b"}], "etcd": authority, "frontProxy": authority,
            "serviceAccount": [{"private": "k", "public": "p"}],
            "encryption": [{"name": "n", "secret": "s"}, {"name": "", "secret": "[]", "inherited": true}],
        },
        {"parts": ["ca", "service-account", "encryption"], "stage": "signing", "grace": {"secs": 60, "nanos": 0}},
    ]);
    let read: (Keys, Rotation) = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(serde_json::to_value(read).unwrap(), stored);
}
