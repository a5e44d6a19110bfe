//! Certificates for people, who may be in several groups.

use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::SigningKey;
use x509_parser::pem::parse_x509_pem;
use yasna::models::ObjectIdentifier;

use crate::keys::read_key;
use crate::{Issuer, KeyPair, Keys, Profile, Usage};

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const ORGANIZATION: &[u64] = &[2, 5, 4, 10];
/// Its place in the signed part: after the version, serial, algorithm, issuer and validity.
const SUBJECT: usize = 5;

impl Keys {
    pub fn issue_user(&self, name: &str, groups: &[String], lifetime: Duration) -> Result<KeyPair> {
        let (issuer, common_name, usage) = (Issuer::Cluster, name.into(), Usage::Client);
        let pair = self.issue(&Profile { issuer, common_name, group: None, names: Vec::new(), usage, lifetime })?;
        // rcgen holds one value for each attribute, so the subject is replaced and the whole signed again.
        let (_, block) = parse_x509_pem(pair.certificate.as_bytes())?;
        let mut whole = elements(&block.contents)?;
        let mut signed = elements(&whole[0])?;
        let groups = groups.iter().map(|group| attribute(ORGANIZATION, group));
        signed[SUBJECT] = sequence(&[attribute(COMMON_NAME, name)].into_iter().chain(groups).collect::<Vec<_>>());
        whole[0] = sequence(&signed);
        let signature = read_key(&self.signer(issuer).key)?.sign(&whole[0])?;
        whole[2] = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
        Ok(KeyPair { certificate: pem(&sequence(&whole)), ..pair })
    }
}

fn attribute(kind: &[u64], value: &str) -> Vec<u8> {
    let kind = yasna::construct_der(|writer| writer.write_oid(&ObjectIdentifier::from_slice(kind)));
    let pair = sequence(&[kind, yasna::construct_der(|writer| writer.write_utf8_string(value))]);
    yasna::construct_der(|writer| writer.write_set_of(|set| set.next().write_der(&pair)))
}

fn elements(der: &[u8]) -> Result<Vec<Vec<u8>>> {
    Ok(yasna::parse_der(der, |reader| reader.collect_sequence_of(|element| element.read_der()))?)
}

fn sequence(elements: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|sequence| elements.iter().for_each(|element| sequence.next().write_der(element)))
    })
}

fn pem(der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
