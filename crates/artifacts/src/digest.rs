//! SHA-256 of streams and files.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use ring::digest::{Context as Hasher, SHA256};

/// Large enough that system calls cost little next to the work on the bytes.
pub const BUFFER: usize = 256 * 1024;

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

pub fn of_file(path: &Path) -> Result<String> {
    let mut sink = Hashing::new(io::sink());
    File::open(path)
        .and_then(|file| io::copy(&mut BufReader::with_capacity(BUFFER, file), &mut sink))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(sink.finish().0)
}
