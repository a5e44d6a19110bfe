//! Where the sudo password comes from.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tokio::sync::OnceCell;

pub const VARIABLE: &str = "SKEG_SUDO_PASSWORD";

#[derive(Clone, Debug, thiserror::Error)]
#[error("the sudo password is wrong, or the user may not use sudo ({0})")]
pub struct Refused(pub String);

#[derive(Default)]
pub struct Passwords {
    /// Asked for once, for all hosts.
    typed: OnceCell<Option<String>>,
}

impl Passwords {
    /// One line, without its end.
    pub async fn get(&self, file: Option<&PathBuf>) -> Result<String> {
        let text = match (file, std::env::var(VARIABLE)) {
            (Some(file), _) => std::fs::File::open(file)
                .and_then(skeg_spec::read_text)
                .with_context(|| format!("cannot read the sudo password from {}", file.display()))?,
            (None, Ok(password)) => password,
            (None, Err(_)) => self.typed.get_or_init(ask).await.clone().with_context(|| {
                format!("no sudo password was given: set `sudoPasswordFile` or {VARIABLE}, or use a terminal")
            })?,
        };
        let password = text.lines().next().unwrap_or_default();
        ensure!(!password.is_empty(), "the sudo password is empty");
        Ok(password.into())
    }
}

async fn ask() -> Option<String> {
    std::io::stdin().is_terminal().then_some(())?;
    tokio::task::spawn_blocking(|| rpassword::prompt_password("sudo password for the hosts: ")).await.ok()?.ok()
}
