//! The mount table.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::Result;

pub struct MountEntry {
    /// The folder of the file system that shows at `point`.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub options: Vec<String>,
}

pub fn read() -> Result<Vec<MountEntry>> {
    Ok(parse(&crate::files::read("/proc/self/mountinfo")?))
}

pub fn parse(table: &str) -> Vec<MountEntry> {
    let entry = |line: &str| {
        let (mount, file_system) = line.split_once(" - ")?;
        let (mut mount, mut file_system) = (mount.split(' ').skip(3), file_system.split(' '));
        Some(MountEntry {
            root: unescape(mount.next()?),
            point: unescape(mount.next()?),
            kind: file_system.next()?.into(),
            options: file_system.nth(1)?.split(',').map(Into::into).collect(),
        })
    };
    table.lines().filter_map(entry).collect()
}

/// The kernel writes blanks and backslashes as three octal digits.
fn unescape(field: &str) -> PathBuf {
    let mut pieces = field.split('\\');
    let mut path = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.extend(u8::from_str_radix(digits, 8).into_iter().chain(rest.bytes()));
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn blanks_in_mount_points_are_restored() {
        let table = super::parse(r"36 27 0:32 / /my\040files\134x rw shared:1 - tmpfs none rw,mode=755");
        assert_eq!(table[0].point.to_str(), Some(r"/my files\x"));
    }
}
