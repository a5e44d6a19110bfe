//! A node's mount table.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub struct MountEntry {
    /// The folder of the file system that shows at `point`.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub options: Vec<String>,
}

/// In the order in which they were made.
pub fn read() -> Result<Vec<MountEntry>> {
    Ok(parse(std::fs::read("/proc/self/mountinfo").context("cannot list mounts")?))
}

pub fn parse(table: impl AsRef<[u8]>) -> Vec<MountEntry> {
    let entry = |line: &[u8]| {
        let mut fields = line.split(|byte| *byte == b' ').skip(3);
        let (root, point) = (unescape(fields.next()?), unescape(fields.next()?));
        let mut file_system = fields.skip_while(|field| *field != b"-").skip(1).map(String::from_utf8_lossy);
        let kind = file_system.next()?.into_owned();
        Some(MountEntry { root, point, kind, options: file_system.nth(1)?.split(',').map(Into::into).collect() })
    };
    table.as_ref().split(|byte| *byte == b'\n').filter_map(entry).collect()
}

/// The kernel writes blanks, line ends and backslashes as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mount_point_is_read_back_byte_for_byte() {
        let table = super::parse(b"36 27 0:32 / /a\\040-\\012\\134040\xff rw shared:1 - tmpfs  rw,mode=755\n");
        assert_eq!(table[0].point.as_os_str().as_encoded_bytes(), b"/a -\n\\040\xff");
        assert_eq!([&table[0].kind, &table[0].options[1]], ["tmpfs", "mode=755"]);
    }
}
