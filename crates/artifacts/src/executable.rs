//! What a Linux executable says about itself.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use elf::endian::AnyEndian;
use elf::{ElfStream, abi};
use skeg_spec::{Arch, Version};

pub struct Executable {
    path: PathBuf,
    elf: ElfStream<AnyEndian, File>,
}

impl Executable {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let elf = ElfStream::open_stream(file).with_context(|| format!("{} is not a Linux program", path.display()))?;
        Ok(Self { path: path.to_owned(), elf })
    }

    pub fn arch(&self) -> Option<Arch> {
        match self.elf.ehdr.e_machine {
            abi::EM_X86_64 => Some(Arch::Amd64),
            abi::EM_AARCH64 => Some(Arch::Arm64),
            _ => None,
        }
    }

    /// The program that loads it. A static executable has none.
    pub fn loader(&mut self) -> Result<Option<PathBuf>> {
        let segment = self.elf.segments().iter().find(|segment| segment.p_type == abi::PT_INTERP).copied();
        segment.map(|segment| Ok(text_at(self.elf.segment_data(&segment)?, 0)?.into())).transpose()
    }

    /// The file names of the libraries that it asks for.
    pub fn libraries(&mut self) -> Result<Vec<String>> {
        Ok(self.dynamic_texts(&[abi::DT_NEEDED])?.into_iter().map(|(_, name)| name).collect())
    }

    /// The oldest GNU C library that runs it, if it needs one.
    pub fn glibc(&mut self) -> Result<Option<Version>> {
        let (_, texts) = self.texts()?;
        let version = |text: &[u8]| {
            let mut numbers = str::from_utf8(text).ok()?.strip_prefix("GLIBC_")?.split('.').map(str::parse);
            Some(Version::new(numbers.next()?.ok()?, numbers.next()?.ok()?, 0))
        };
        Ok(texts.split(|&byte| byte == 0).filter_map(version).max())
    }

    /// Overwrites the list of folders where its libraries are looked for.
    pub fn set_run_path(mut self, folders: &str) -> Result<()> {
        let found = self.dynamic_texts(&[abi::DT_RPATH, abi::DT_RUNPATH])?.pop();
        let (offset, old) = found.with_context(|| format!("{} has no run path", self.path.display()))?;
        ensure!(folders.len() <= old.len(), "the run path of {} is too short to replace", self.path.display());
        let padded = format!("{folders:\0<0$}", old.len());
        Ok(File::options().write(true).open(&self.path)?.write_all_at(padded.as_bytes(), offset)?)
    }

    /// The dynamic section's table of texts, and where in the file it starts.
    fn texts(&mut self) -> Result<(u64, Vec<u8>)> {
        let Some(&section) = self.elf.section_header_by_name(".dynstr")? else { return Ok((0, Vec::new())) };
        Ok((section.sh_offset, self.elf.section_data(&section)?.0.to_vec()))
    }

    fn dynamic_texts(&mut self, tags: &[i64]) -> Result<Vec<(u64, String)>> {
        let (start, texts) = self.texts()?;
        let entries = self.elf.dynamic()?.into_iter().flatten().filter(|entry| tags.contains(&entry.d_tag));
        entries.map(|entry| Ok((start + entry.d_val(), text_at(&texts, entry.d_val())?))).collect()
    }
}

fn text_at(bytes: &[u8], offset: u64) -> Result<String> {
    Ok(elf::string_table::StringTable::new(bytes).get(offset.try_into()?)?.to_owned())
}
