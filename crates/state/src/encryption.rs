//! age keys, classic and post-quantum, as `age-keygen` writes them.

use std::fs::File;
use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use age::{DecryptError, Decryptor, EncryptError, Encryptor, IdentityFile, Recipient};
use anyhow::{Context, Result, anyhow, bail};

/// The keys of one key file.
pub struct Identity {
    path: PathBuf,
    keys: Vec<Box<dyn age::Identity + Send + Sync>>,
    recipients: Vec<String>,
}

impl Identity {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let text = skeg_spec::read_text(File::open(path)?)?;
            Self::parse(
                path,
                text.replace("\r\n", "\n").split(['\r', '\n']).map(str::trim).collect::<Vec<_>>().join("\n").as_bytes(),
            )
        };
        read().with_context(|| format!("cannot read the age key {}", path.display()))
    }

    /// Keys that this one has opened. Messages still name its own file.
    pub fn derived(&self, text: &[u8]) -> Result<Self> {
        Self::parse(&self.path, text)
    }

    fn parse(path: &Path, text: impl BufRead) -> Result<Self> {
        let file = IdentityFile::from_buffer(text)?;
        let mut recipients = Vec::new();
        file.write_recipients_file(&mut recipients)?;
        let recipients = String::from_utf8(recipients)?.lines().map(String::from).collect();
        Ok(Self { path: path.into(), keys: file.into_identities()?, recipients })
    }

    /// The public halves of its keys.
    pub fn recipients(&self) -> &[String] {
        &self.recipients
    }

    /// Reading the result fails where the file was cut or altered.
    pub fn decrypt<R: BufRead>(&self, encrypted: R) -> Result<impl Read + use<R>> {
        let decryptor = Decryptor::new_buffered(encrypted).context("it is damaged, or not an age file")?;
        decryptor.decrypt(self.keys.iter().map(|key| key.as_ref() as _)).map_err(|error| match error {
            DecryptError::NoMatchingKeys => anyhow!("it is not encrypted to the key in {}", self.path.display()),
            error => anyhow!(error).context("it is damaged"),
        })
    }
}

/// Checks every recipient. Call `wrap_output` on the result, and `finish` on that.
pub fn encryptor(recipients: &[String]) -> Result<Encryptor> {
    let recipients = recipients.iter().map(|text| recipient(text)).collect::<Result<Vec<_>>>()?;
    Encryptor::with_recipients(recipients.iter().map(AsRef::as_ref)).map_err(|error| match error {
        EncryptError::IncompatibleRecipients { .. } => anyhow!("post-quantum and classic age keys cannot be mixed"),
        error => error.into(),
    })
}

#[expect(deprecated, reason = "classic keys are what most users have")]
fn recipient(text: &str) -> Result<Box<dyn Recipient>> {
    if let Ok(classic) = text.parse::<age::x25519::Recipient>() {
        Ok(Box::new(classic))
    } else if let Ok(post_quantum) = text.parse::<age::pq::Recipient>() {
        Ok(Box::new(post_quantum))
    } else if text.to_ascii_uppercase().contains("AGE-SECRET-KEY") {
        bail!("a secret age key was given as a recipient: `age-keygen -y` prints its public half")
    } else {
        bail!("{text:?} is not an age recipient (age1...)")
    }
}

#[cfg(test)]
mod tests {
    use age::secrecy::ExposeSecret;

    use super::Identity;

    #[test]
    #[expect(deprecated, reason = "classic keys are what most users have")]
    fn a_key_file_may_have_any_line_ends() {
        let (key, file) = (age::x25519::Identity::generate(), tempfile::NamedTempFile::new().unwrap());
        for end in ["\n", "\r\n", "\r"] {
            std::fs::write(&file, format!("# a comment{end}{} {end}", key.to_string().expose_secret())).unwrap();
            assert_eq!(Identity::read(file.path()).unwrap().recipients(), [key.to_public().to_string()]);
        }
    }
}
