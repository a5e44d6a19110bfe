//! Gathers what goes into a bundle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures::stream::{self, StreamExt, TryStreamExt};
use skeg_protocol::{ProgramName, Release, sha256};
use skeg_spec::Arch;

use super::{
    BadBundle, Bundle, Contents, Entry, FORMAT, ImageArchive, binary_entry, file_entry, image_entry, part_entry,
};
use crate::registry::Saved;
use crate::release::parts;
use crate::store::Part;
use crate::{Artifacts, CachedFile, Origin, Reference, blocking, digest, own};

/// How many files are hashed, or images pulled, at a time.
const AT_ONCE: usize = 4;

/// What a bundle is to hold.
pub struct Wanted {
    pub cluster: String,
    /// They also say which architectures it is for.
    pub releases: Vec<Release>,
    /// Whether to add nft to releases that have none.
    pub nft: bool,
    /// From [`binaries_for`].
    pub binaries: BTreeMap<Arch, PathBuf>,
    pub archives: Vec<PathBuf>,
    /// Pulled, unless one of the archives has them.
    pub images: BTreeSet<Reference>,
    pub files: BTreeMap<String, CachedFile>,
}

/// By entry: its file, and the digest that this should have.
type Sources = BTreeMap<String, (PathBuf, Option<String>)>;

/// The skeg binary for each architecture: the given one, or else the running one.
pub fn binaries_for(arches: &BTreeSet<Arch>, given: &BTreeMap<Arch, PathBuf>) -> Result<BTreeMap<Arch, PathBuf>> {
    let choose = |&arch| Ok((arch, own::choose(arch, given.get(&arch).map(PathBuf::as_path)).map_err(bad_input)?));
    arches.iter().map(choose).collect()
}

impl Artifacts {
    pub async fn create_bundle(&self, origin: &Origin, mut wanted: Wanted, to: &Path) -> Result<Bundle> {
        let (draft, mut sources) = (self.draft()?, Sources::new());
        let arches: BTreeSet<_> = wanted.releases.iter().map(|release| release.arch).collect();
        sources.extend(wanted.binaries.iter().map(|(&arch, path)| (binary_entry(arch), (path.clone(), None))));
        for release in &mut wanted.releases {
            if wanted.nft && !release.programs.contains_key(&ProgramName::Nft) {
                let nft = self.nft(release.arch).await;
                let nft = nft.context("cannot get nft from Debian; pass --without-nft if the hosts have their own")?;
                release.programs.insert(ProgramName::Nft, nft);
            }
            self.ensure_release(origin, release).await?;
            for part in parts(release).into_values() {
                let digest = match &part {
                    Part::Program(program) => self.program(origin, release, program.name).await?.archive_digest,
                    Part::Image(image) => image.digest.clone(),
                };
                sources.insert(part_entry(&part), (self.store.archive(&part), Some(digest)));
            }
        }
        for CachedFile { digest, path } in wanted.files.values() {
            sources.insert(file_entry(digest), (path.clone(), Some(digest.clone())));
        }

        let images = self.gather_images(origin, &wanted, &arches, draft.path());
        let (mut read, images) = tokio::try_join!(hash(sources), images)?;
        for (path, archive) in &images {
            let entry = Entry { size: path.metadata()?.len(), digest: archive.digest.clone() };
            read.insert(image_entry(&archive.digest), (path.clone(), entry));
        }
        let contents = Contents {
            format: FORMAT,
            skeg: env!("CARGO_PKG_VERSION").into(),
            cluster: wanted.cluster,
            source: origin.source,
            releases: wanted.releases,
            images: images.iter().map(|(_, archive)| archive.clone()).collect(),
            files: wanted.files.into_iter().map(|(name, file)| (name, file.digest)).collect(),
            entries: read.iter().map(|(name, (_, entry))| (name.clone(), entry.clone())).collect(),
        };
        let (bundle, store) = (Bundle { path: to.into(), contents }, self.store.clone());
        let writing = blocking(move || {
            let unchanged = || {
                images.iter().filter(|(_, archive)| archive.file.is_some()).try_for_each(|(path, archive)| {
                    let digest = store.memo("sha256", path)?.recall();
                    ensure!(digest.as_ref() == Some(&archive.digest), "{} changed meanwhile", path.display());
                    Ok(())
                })
            };
            bundle.write(&read.into_iter().map(|(name, (path, _))| (name, path)).collect(), unchanged).map(|()| bundle)
        });
        writing.await.with_context(|| format!("cannot write {}", to.display()))
    }

    async fn gather_images(
        &self,
        origin: &Origin,
        wanted: &Wanted,
        arches: &BTreeSet<Arch>,
        scratch: &Path,
    ) -> Result<Vec<(PathBuf, ImageArchive)>> {
        let given = async |path: &PathBuf| {
            let reading = async {
                let (digest, names) = tokio::try_join!(self.file_digest(path), names(path, scratch))?;
                let file = path.file_name().map(|name| name.to_string_lossy().into_owned());
                let archive = ImageArchive { digest, file, names };
                ensure!(arches.iter().any(|&arch| archive.suits(arch)), "it is built for another architecture");
                Ok((path.clone(), archive))
            };
            reading.await.with_context(|| format!("cannot use the image archive {}", path.display())).map_err(bad_input)
        };
        let given: Vec<_> = stream::iter(&wanted.archives).map(given).buffered(AT_ONCE).try_collect().await?;
        let pull = async |image: &Reference| {
            let (name, mut pulled) = (image.to_string(), Vec::new());
            for &arch in arches {
                let has = |(_, it): &(_, ImageArchive)| it.names.get(&name).is_some_and(|built| built.contains(&arch));
                if !given.iter().chain(&pulled).any(has) {
                    pulled.push(self.pull_archive(origin, image, arch, scratch).await?);
                }
            }
            anyhow::Ok(pulled)
        };
        let pulled: Vec<_> = stream::iter(&wanted.images).map(pull).buffered(AT_ONCE).try_concat().await?;
        Ok([given, pulled].concat())
    }

    async fn pull_archive(
        &self,
        origin: &Origin,
        image: &Reference,
        arch: Arch,
        scratch: &Path,
    ) -> Result<(PathBuf, ImageArchive)> {
        let (blobs, path) = (self.draft()?, scratch.join(sha256(format!("{image} {arch}"))));
        let pulled = origin.pull(image, arch, &blobs.path().join("blobs"), &self.progress).await?;
        let archive = path.clone();
        let digest = blocking(move || pulled.write(&archive)).await?.digest;
        Ok((path.clone(), ImageArchive { digest, file: None, names: names(&path, scratch).await? }))
    }
}

fn bad_input(error: anyhow::Error) -> anyhow::Error {
    BadBundle(format!("{error:#}")).into()
}

async fn names(archive: &Path, scratch: &Path) -> Result<BTreeMap<String, BTreeSet<Arch>>> {
    let (archive, scratch, mut names) = (archive.to_owned(), scratch.to_owned(), BTreeMap::<_, BTreeSet<_>>::new());
    for (name, image) in blocking(move || Saved::read(&archive, &scratch)).await? {
        names.entry(name.to_string()).or_default().extend(image.builds().into_iter().map(|(arch, _)| arch));
    }
    Ok(names)
}

/// Reads the cache's files in full, so that damage is found here and not beyond the gap.
async fn hash(files: Sources) -> Result<BTreeMap<String, (PathBuf, Entry)>> {
    let hash = |(name, (path, expected)): (String, (PathBuf, Option<String>))| {
        blocking(move || {
            let entry = Entry { size: path.metadata()?.len(), digest: digest::of_file(&path)? };
            let is_sound = expected.is_none_or(|expected| expected == entry.digest);
            ensure!(is_sound, "{} is damaged; remove it, and run this again", path.display());
            Ok((name, (path, entry)))
        })
    };
    stream::iter(files).map(hash).buffer_unordered(AT_ONCE).try_collect().await
}
