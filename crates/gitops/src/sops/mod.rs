//! SOPS files with age keys.
//!
//! Each value is sealed with one random key and bound to its path. That key is encrypted to every recipient, and a
//! sealed checksum covers all values in their order.

mod tree;

use std::io::{Read, Write};

use aes_gcm::aead::{Aead, KeyInit, Payload};
use age::armor::{ArmoredReader, ArmoredWriter, Format};
use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{self, SHA256, SHA512};
use ring::rand::{SecureRandom, SystemRandom};
use serde::Deserialize;
use serde_json::{Value, json};
use skeg_state::encryption::{Identity, encryptor};

use tree::Tree;

/// The fields of a Secret that are sealed. Flux must be able to read the others.
pub const SEALED_FIELDS: &str = "^(data|stringData)$";
const OPENING: &str = "ENC[AES256_GCM,";
const TAG_LENGTH: usize = 16;

/// `sops` has nonces of 32 bytes, which ring does not take.
type Cipher = aes_gcm::AesGcm<aes_gcm::aes::Aes256, aes_gcm::aead::consts::U32>;

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(bytes)
}

/// A value as the checksum takes it.
fn spelling(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Bool(truth) => if *truth { "True" } else { "False" }.into(),
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

fn seal(key: &[u8; 32], path: &str, text: &str) -> Result<String> {
    let (nonce, payload) = (random::<32>()?, Payload { msg: text.as_bytes(), aad: path.as_bytes() });
    let sealed = Cipher::new(&(*key).into()).encrypt(&nonce.into(), payload);
    let sealed = sealed.map_err(|_| anyhow!("a value is too long to encrypt"))?;
    let (data, tag) = sealed.split_at(sealed.len() - TAG_LENGTH);
    let [data, iv, tag] = [data, &nonce[..], tag].map(|bytes| BASE64_STANDARD.encode(bytes));
    Ok(format!("{OPENING}data:{data},iv:{iv},tag:{tag},type:str]"))
}

/// `None` for a comment.
fn unseal(key: &[u8; 32], path: &str, sealed: &str) -> Result<Option<Value>> {
    let field = |name: &str| sealed.trim_end_matches(']').split(',').find_map(|part| part.strip_prefix(name));
    let bytes = |name: &str| BASE64_STANDARD.decode(field(name)?).ok();
    let opening = || {
        let nonce: [u8; 32] = bytes("iv:")?.try_into().ok()?;
        let payload = Payload { msg: &[bytes("data:")?, bytes("tag:")?].concat(), aad: path.as_bytes() };
        let text = String::from_utf8(Cipher::new(&(*key).into()).decrypt(&nonce.into(), payload).ok()?).ok()?;
        match field("type:")? {
            "comment" => Some(None),
            "bool" | "int" | "float" => serde_json::from_str(&text.to_lowercase()).ok().map(Some),
            _ => Some(Some(text.into())),
        }
    };
    opening().with_context(|| format!("the value at `{}` is damaged", path.trim_end_matches(':').escape_debug()))
}

/// A Secret whose values are all in `data`, as a file.
pub fn encrypt(secret: &Value, recipients: &[String]) -> Result<String> {
    let (key, mut checksum) = (random::<32>()?, digest::Context::new(&SHA512));
    let sealed = Tree::deserialize(secret)?.map("", &mut |path, value| {
        let text = spelling(&value);
        checksum.update(text.as_bytes());
        Ok(Some(if path.starts_with("data:") && !text.is_empty() { seal(&key, path, &text)?.into() } else { value }))
    });
    let mut document = sealed?.unwrap_or_default();
    let wrap = |recipient: &String| {
        let armor = ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?;
        let mut writer = encryptor(std::slice::from_ref(recipient))?.wrap_output(armor)?;
        writer.write_all(&key)?;
        Ok(json!({"recipient": recipient, "enc": String::from_utf8(writer.finish()?.finish()?)?}))
    };
    let now = format!("{:.0}", jiff::Timestamp::now());
    document["sops"] = json!({
        "age": recipients.iter().map(wrap).collect::<Result<Vec<_>>>()?,
        "encrypted_regex": SEALED_FIELDS,
        "mac": seal(&key, &now, &hex::encode_upper(checksum.finish()))?,
        "lastmodified": now,
        "version": "3.9.0",
    });
    // Unquoted, text that looks like a date would be one to `sops`, and enter its checksum in another form.
    Ok(serde_saphyr::to_string_with_options(&document, serde_saphyr::ser_options! { quote_all: true })?)
}

/// The documents of a YAML or JSON file, once their checksum has been found right.
pub fn decrypt(text: &str, identity: &Identity) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let mut trees: Vec<Tree> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| anyhow!("{error}"))?;
    let mut about = Value::Null;
    for tree in &mut trees {
        let Tree::Map(fields) = tree else { bail!("it is not a SOPS file") };
        let place = fields.iter().position(|(key, _)| key == "sops").context("it is not a SOPS file")?;
        about = fields.remove(place).1.map("", &mut |_, value| Ok(Some(value)))?.unwrap_or_default();
    }
    let key = data_key(&about, identity)?;
    let (sealed_only, mut checksum) = (about["mac_only_encrypted"] == true, digest::Context::new(&SHA512));
    if sealed_only {
        checksum.update(digest::digest(&SHA256, b"sops").as_ref());
    }
    let mut leaf = |path: &str, value: Value| {
        let sealed = value.as_str().filter(|text| text.starts_with(OPENING));
        let is_counted = sealed.is_some() || !sealed_only;
        let plain = sealed.map_or_else(|| Ok(Some(value.clone())), |sealed| unseal(&key, path, sealed))?;
        plain.iter().filter(|_| is_counted).for_each(|plain| checksum.update(spelling(plain).as_bytes()));
        Ok(plain)
    };
    let documents = trees.into_iter().filter_map(|tree| tree.map("", &mut leaf).transpose()).collect::<Result<_>>()?;
    let [time, stated] = ["lastmodified", "mac"].map(|field| about[field].as_str().unwrap_or_default());
    let stated = unseal(&key, time, stated).ok().flatten();
    ensure!(stated == Some(hex::encode_upper(checksum.finish()).into()), "it was changed after it was encrypted");
    Ok(documents)
}

fn data_key(about: &Value, identity: &Identity) -> Result<[u8; 32]> {
    let mut outcome = Err(anyhow!("it is not encrypted to a plain list of age keys"));
    for wrapped in about["age"].as_array().into_iter().flatten().filter_map(|entry| entry["enc"].as_str()) {
        outcome = outcome.or_else(|_| {
            let mut key = [0; 32];
            identity.decrypt(ArmoredReader::new(wrapped.as_bytes()))?.read_exact(&mut key)?;
            Ok(key)
        });
    }
    outcome
}
