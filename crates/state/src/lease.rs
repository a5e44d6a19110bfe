//! A lock that ends when its holder stops renewing it.
//!
//! No two clocks are compared. A contender times, on its own clock, how long the lock object stays the same.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use skeg_pki::random_hex;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::format::{FORMAT, parse_versioned};
use crate::{Holder, Locked};

const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Shorter than `TAKE_OVER_AFTER`, so that a holder who is cut off stops before another starts.
const GIVE_UP_AFTER: Duration = Duration::from_secs(15);
const TAKE_OVER_AFTER: Duration = Duration::from_secs(20);
const WATCH_EVERY: Duration = Duration::from_millis(200);
const MOST_RACES: usize = 10;

/// A tag may be a digest of the content, so no content may ever be written twice.
pub(crate) struct Version {
    pub content: Vec<u8>,
    pub tag: String,
}

/// One object, changed only by compare-and-swap.
#[async_trait]
pub(crate) trait Slot: Send + Sync + 'static {
    async fn get(&self) -> Result<Option<Version>>;
    /// Writes if the object still has `tag`, or is absent for `None`. Returns the new tag, or `None` on a lost race.
    async fn swap(&self, tag: Option<&str>, content: Vec<u8>) -> Result<Option<String>>;
}

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    /// `None` once released. The object stays, because a delete cannot be made conditional everywhere.
    holder: Option<Holder>,
    /// The same throughout one lease.
    lease: String,
    nonce: String,
}

impl Record {
    fn of(version: &Version) -> Result<Self> {
        parse_versioned(&version.content).context("cannot read the lock object")
    }
}

pub struct Lease {
    claim: Arc<Claim>,
    /// The previous holder never released it, and may still be alive.
    pub taken_over: bool,
    _renewal: JoinSet<()>,
}

struct Claim {
    object: Box<dyn Slot>,
    holder: Holder,
    id: String,
    tag: Mutex<String>,
    lost: CancellationToken,
}

impl Lease {
    pub(crate) async fn acquire(object: impl Slot, holder: Holder) -> Result<Self> {
        let (id, lost) = (random_hex::<16>()?, CancellationToken::new());
        let mut claim = Claim { object: Box::new(object), holder, id, tag: Mutex::default(), lost };
        for _ in 0..MOST_RACES {
            let (previous, taken_over) = vacancy(&*claim.object).await?;
            let start = Instant::now();
            let Some(tag) = claim.object.swap(previous.as_deref(), claim.record(true)?).await? else { continue };
            let unconditional = claim.object.swap(None, claim.record(true)?).await?.is_some();
            ensure!(!unconditional, "the server ignores conditional writes, which the lock depends on");
            claim.tag = tag.into();
            let (claim, mut renewal) = (Arc::new(claim), JoinSet::new());
            renewal.spawn(claim.clone().keep(start));
            return Ok(Self { claim, taken_over, _renewal: renewal });
        }
        bail!("other runs took the lock first, {MOST_RACES} times")
    }

    /// Proves that nobody has taken the lease over so far.
    pub async fn confirm(&self) -> Result<()> {
        ensure!(self.claim.update(true).await?, "this run has lost the lock");
        Ok(())
    }

    pub async fn lost(&self) {
        self.claim.lost.cancelled().await;
    }

    /// Leaves a successor's lock alone.
    pub async fn release(&self) -> Result<()> {
        self.claim.update(false).await.map(drop)
    }
}

impl Claim {
    fn record(&self, held: bool) -> Result<Vec<u8>> {
        let holder = held.then(|| self.holder.clone());
        Ok(serde_json::to_vec(&Record { format: FORMAT, holder, lease: self.id.clone(), nonce: random_hex::<8>()? })?)
    }

    /// Renews or releases. False if the lease is no longer this one.
    async fn update(&self, held: bool) -> Result<bool> {
        let mut tag = self.tag.lock().await;
        // A renewal that queued behind the release must not take the lock back.
        if held && self.lost.is_cancelled() {
            return Ok(false);
        }
        for _ in 0..MOST_RACES {
            if let Some(new) = self.object.swap(Some(&tag), self.record(held)?).await? {
                *tag = new;
                if !held {
                    self.lost.cancel();
                }
                return Ok(true);
            }
            // An earlier renewal may have arrived though its answer did not.
            let ours = |now: &Version| Record::of(now).is_ok_and(|now| now.lease == self.id && now.holder.is_some());
            let Some(now) = self.object.get().await?.filter(ours) else { break };
            *tag = now.tag;
        }
        self.lost.cancel();
        Ok(false)
    }

    async fn keep(self: Arc<Self>, mut renewed: Instant) {
        let renew = || async {
            loop {
                sleep(RENEW_EVERY).await;
                let start = Instant::now();
                if let Ok(held) = self.update(true).await {
                    return held.then_some(start);
                }
            }
        };
        while let Ok(Some(start)) = timeout_at(renewed + GIVE_UP_AFTER, renew()).await {
            renewed = start;
        }
        self.lost.cancel();
    }
}

/// Watches a holder until it shows itself alive or dead. Returns the tag to replace, and whether that is a takeover.
async fn vacancy(object: &dyn Slot) -> Result<(Option<String>, bool)> {
    let mut first: Option<(String, Instant)> = None;
    loop {
        let Some(now) = object.get().await? else { return Ok((None, false)) };
        let Some(holder) = Record::of(&now)?.holder else { return Ok((Some(now.tag), false)) };
        let (tag, since) = first.get_or_insert_with(|| (now.tag.clone(), Instant::now()));
        let renewed = *tag != now.tag;
        if holder.is_gone() || (!renewed && since.elapsed() > TAKE_OVER_AFTER) {
            return Ok((Some(now.tag), true));
        }
        ensure!(!renewed, Locked { holder });
        sleep(WATCH_EVERY).await;
    }
}
