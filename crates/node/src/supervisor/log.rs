//! The services' log files. Services write to them directly, so logging costs the supervisor nothing.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use skeg_spec::Component;

use crate::layout;

const LARGEST: u64 = 8 << 20;
const CHECK_INTERVAL: Duration = Duration::from_secs(10);

pub fn open(component: Component) -> Result<File> {
    let path = layout::log(component);
    append_to(&path).with_context(|| format!("cannot open {}", path.display()))
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).mode(0o600).open(path)
}

/// Adds a line of the supervisor's own. A full disk must not stop a service.
pub fn note(component: Component, text: &str) {
    if let Ok(mut log) = open(component) {
        _ = log.write_all(format!("{:.3} skeg: {component}: {text}\n", jiff::Timestamp::now()).as_bytes());
    }
}

pub async fn keep_small() {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        for component in Component::ALL {
            _ = rotate(&layout::log(component), LARGEST);
        }
    }
}

/// Moves the end of a log that has outgrown `largest` to `NAME.1`, and empties it under its writer.
fn rotate(path: &Path, largest: u64) -> io::Result<()> {
    let length = path.metadata()?.len();
    if length <= largest {
        return Ok(());
    }
    let (mut log, mut older) = (append_to(path)?, append_to(&path.with_added_extension("1"))?);
    older.set_len(0)?;
    log.seek(SeekFrom::Start(length - largest))?;
    let copied = io::copy(&mut log, &mut older);
    log.set_len(0).and(copied.map(drop))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_carries_on_in_a_log_that_was_rotated() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("etcd.log");
        let mut writer = append_to(&path).unwrap();
        for text in ["0123456789", "abc"] {
            writer.write_all(text.as_bytes()).unwrap();
            rotate(&path, 4).unwrap();
        }
        assert_eq!(crate::disk::peek(&path), "abc");
        assert_eq!(crate::disk::peek(folder.path().join("etcd.log.1")), "6789");
    }
}
