//! Trying again and waiting, for every provider.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// How one try failed.
pub enum Failure {
    /// Another try may succeed: not before `after`, if the service named a time.
    Passing {
        cause: Error,
        after: Option<Duration>,
    },
    Final(Error),
}

impl Failure {
    pub fn passing(cause: impl Into<Error>) -> Self {
        Self::Passing { cause: cause.into(), after: None }
    }
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Final(error.into())
    }
}

/// Tries until `deadline` has passed, with pauses that double, and that differ so that many callers spread out.
pub async fn with_backoff<T, F>(deadline: Duration, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T, Failure>>,
{
    let (end, mut pause) = (Instant::now() + deadline, FIRST_PAUSE);
    loop {
        let (cause, after) = match attempt().await {
            Ok(value) => return Ok(value),
            Err(Failure::Final(error)) => return Err(error),
            Err(Failure::Passing { cause, after }) => (cause, after.unwrap_or_default()),
        };
        let share = f64::from(u8::from_str_radix(&skeg_pki::random_hex::<1>()?, 16)?) / 256.0;
        let wait = after + pause.mul_f64(0.5 + share / 2.0);
        if Instant::now() + wait > end {
            return Err(cause.context(format!("gave up trying within {} s", deadline.as_secs())));
        }
        sleep(wait).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Looks until there is something to see, each time after a fifth of the time spent so far, to spare rate limits.
pub async fn until<T, F>(awaited: &str, deadline: Duration, mut look: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let began = Instant::now();
    loop {
        match look().await? {
            Some(value) => return Ok(value),
            None if began.elapsed() > deadline => {
                return Err(anyhow!("gave up waiting for {awaited} after {} s", deadline.as_secs()));
            }
            None => sleep((began.elapsed() / 5).clamp(FIRST_PAUSE, LONGEST_PAUSE / 2)).await,
        }
    }
}
