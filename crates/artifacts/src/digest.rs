//! SHA-256 of streams and files.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::mpsc;

use anyhow::{Context, Result};
use ring::digest::{Context as Hasher, SHA256};

/// Large enough that system calls cost little next to the work on the bytes.
pub const BUFFER: usize = 256 * 1024;
const CHUNKS_IN_FLIGHT: usize = 4;

/// Hashes whatever is read or written through it.
pub struct Hashing<T> {
    inner: T,
    hasher: Hasher,
}

impl<T> Hashing<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, hasher: Hasher::new(&SHA256) }
    }

    pub fn finish(self) -> (String, T) {
        (hex::encode(self.hasher.finish()), self.inner)
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

pub fn of_stream(stream: impl Read) -> io::Result<String> {
    let mut sink = Hashing::new(io::sink());
    io::copy(&mut BufReader::with_capacity(BUFFER, stream), &mut sink)?;
    Ok(sink.finish().0)
}

pub fn of_file(path: &Path) -> Result<String> {
    File::open(path).and_then(of_stream).with_context(|| format!("cannot read {}", path.display()))
}

/// Hashes, on a thread of its own, the chunks that `fill` makes until it leaves one empty.
pub fn of_chunks(mut fill: impl FnMut(&mut Vec<u8>) -> Result<()>) -> Result<String> {
    std::thread::scope(|scope| {
        let (full, to_hash) = mpsc::channel::<Vec<u8>>();
        let (emptied, empty) = mpsc::channel();
        (0..CHUNKS_IN_FLIGHT).try_for_each(|_| emptied.send(Vec::with_capacity(4 * BUFFER)))?;
        let hashing = scope.spawn(move || {
            let mut hasher = Hasher::new(&SHA256);
            for mut chunk in to_hash {
                hasher.update(&chunk);
                chunk.clear();
                _ = emptied.send(chunk);
            }
            hex::encode(hasher.finish())
        });
        for mut chunk in empty {
            fill(&mut chunk)?;
            if chunk.is_empty() {
                break;
            }
            full.send(chunk)?;
        }
        drop(full);
        Ok(hashing.join().expect("hashing does not panic"))
    })
}

pub fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The digits of `sha256:DIGITS`.
pub fn hexadecimal(digest: &str) -> Result<&str> {
    digest.strip_prefix("sha256:").filter(|it| is_sha256(it)).with_context(|| format!("{digest:?} is not a SHA-256"))
}

/// Reads a lone checksum of that many digits, or one line of a list in either form of `sha256sum`, which may be signed.
pub fn listed(list: &str, name: &str, digits: usize) -> Option<String> {
    list.lines().find_map(|line| {
        let (digest, file) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, file, "=", digest] => (digest, file.strip_prefix('(')?.strip_suffix(')')?),
            [digest] => (digest, name),
            [digest, file, ..] => (digest, file),
            [] => return None,
        };
        let is_digest = digest.len() == digits && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
        (is_digest && file.rsplit(['/', '*']).next() == Some(name)).then(|| digest.to_ascii_lowercase())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checksums_are_read_in_every_form_that_projects_publish() {
        let [ours, other] = ["a", "b"].map(|digit| digit.repeat(64));
        let signed = format!(
            "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA512\n\n{other}  runc.arm64\n{ours}  runc.amd64\n\
             -----BEGIN PGP SIGNATURE-----\n"
        );
        for list in [ours.clone(), format!("{ours} *runc.amd64\r\n"), format!("{ours}  ./runc.amd64"), signed] {
            assert_eq!(listed(&list, "runc.amd64", 64), Some(ours.clone()), "{list}");
        }
        for list in [format!("{other}  runc.amd64.asc"), "<html>Sign in</html>".into()] {
            assert_eq!(listed(&list, "runc.amd64", 64), None, "{list}");
        }
    }
}
