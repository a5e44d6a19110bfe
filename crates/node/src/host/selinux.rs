//! Labels for skeg's programs.

use anyhow::Result;

use super::facts;
use crate::command;

/// The stock policy labels every `bin` folder under `/opt` as programs, which systemd may run. New files inherit
/// their folder's label instead, until they are given that one.
pub async fn label(folder: &str) -> Result<()> {
    if facts::has_selinux() && crate::disk::exists(folder) {
        command::run("restorecon", ["-R", folder]).await?;
    }
    Ok(())
}
