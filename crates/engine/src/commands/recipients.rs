//! Who can read a cluster's state in a bucket.

use anyhow::Result;
use skeg_state::{Entry, Holder, Outcome};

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
        let holder = Holder::current(&self.options.command);
        let lock = self.store.lock(name, holder.clone()).await?;
        let dropping = async {
            lock.drop_recipient(dropped).await?;
            let Holder { who, command, since: time, .. } = holder;
            lock.log(&Entry { time, who, command, summary: "drop a recipient".into(), outcome: Outcome::Done }).await
        };
        dropping.await.and(lock.release().await)?;
        self.store.recipients(name).await
    }
}
