//! Text in and out: files as people save them, and YAML as kubectl reads it.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub(crate) const MOST_BYTES: usize = 64 << 20;

/// UTF-8, or whatever a byte order mark says, with Unix line ends.
pub(crate) fn decode(source: impl Read) -> Result<String> {
    let text = skeg_spec::read_text_within(source, MOST_BYTES as u64)?;
    ensure!(!text.contains('\0'), "it is not UTF-8 text");
    Ok(text.replace("\r\n", "\n"))
}

/// Reads a file of up to 64 MiB, in UTF-8 or with a byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let text = File::open(path).map_err(Into::into).and_then(decode);
    text.with_context(|| format!("cannot read {}", path.display())).map_err(crate::bad_input)
}

/// Replaces a file, atomically and durably, with one that only its owner can read.
pub fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    let writing = || {
        let mut draft = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        anyhow::Ok(draft.persist(path).map(drop)?)
    };
    writing().with_context(|| format!("cannot write {}", path.display()))
}

/// One YAML document for each object.
pub fn to_yaml(objects: &[Value]) -> Result<String> {
    Ok(objects.iter().map(skeg_addons::to_yaml).collect::<Result<Vec<_>>>()?.join("---\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_as_a_clean_one() {
        let utf16: Vec<_> = "\u{feff}a: é\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [&utf16[..], "\u{feff}a: é\r\n".as_bytes()] {
            assert_eq!(decode(saved).unwrap(), "a: é\n");
        }
        assert!(decode(&b"a: \xe9"[..]).is_err() && decode(std::io::repeat(b'a')).is_err());
    }
}
