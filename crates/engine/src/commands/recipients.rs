//! Who can read a cluster's state in a bucket.

use anyhow::Result;
use skeg_state::Outcome;

use crate::{Engine, refuse};

impl Engine {
    /// The recipients that remain once `dropped` is gone. No machine is asked, so it works while they are down.
    pub async fn recipients(&self, name: &str, dropped: Option<&str>) -> Result<Vec<String>> {
        self.record(name).await?;
        let recipients = self.store.recipients(name).await?;
        if recipients.is_empty() {
            refuse!("the state of `{name}` is in a folder, and only state in a bucket is encrypted");
        }
        let Some(dropped) = dropped else { return Ok(recipients) };
        // Before the lock, which shows the command line to others: a secret key may have been given by mistake.
        if !recipients.iter().any(|recipient| recipient == dropped) {
            refuse!("that is not one of the recipients of `{name}`:\n{}", recipients.join("\n"));
        }
        self.locked(name, async |lock| {
            lock.drop_recipient(dropped).await?;
            lock.log(&self.entry("drop a recipient".into(), Outcome::Done)).await
        })
        .await?;
        self.store.recipients(name).await
    }
}
