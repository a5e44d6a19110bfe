//! Making bundles, taking one as a cluster's source, and pushing its images.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use futures::stream::{self, StreamExt, TryStreamExt};
use skeg_artifacts::bundle::{Bundle, Wanted, binaries_for};
use skeg_artifacts::{Reference, Registries};
use skeg_spec::{Arch, Cluster, Spec, Version, bad_input};

use crate::record::Record;
use crate::releases::Fetch;
use crate::{BadInput, Engine, refuse};

const PUSHES_AT_ONCE: usize = 4;

/// What a bundle holds beyond what its cluster file says.
#[derive(Default)]
pub struct BundleChoices {
    pub arches: BTreeSet<Arch>,
    /// The version that the cluster runs, if this state does not know.
    pub from: Option<Version>,
    pub images: Vec<Reference>,
    pub without_images: Vec<Reference>,
    pub without_nft: bool,
}

impl Engine {
    pub async fn create_bundle(&self, cluster: &Cluster, choices: BundleChoices, to: &Path) -> Result<Bundle> {
        let may_go = |found: std::fs::Metadata| found.is_file() && (found.len() == 0 || Bundle::list(to).is_ok());
        if !to.symlink_metadata().map_or(true, may_go) {
            refuse!("{} is there and is not a bundle; remove it, or name another file", to.display());
        }
        // The file describes the far side of the gap. Here, things come from where they are published.
        let mut cluster = cluster.clone();
        let artifacts = &mut cluster.spec.artifacts;
        (artifacts.bundle, artifacts.image_repository) = (None, None);
        let archives = std::mem::take(&mut artifacts.images);
        let mut record = self.intended(&cluster).await?;
        record.settled = choices.from.or(record.settled);
        if let Some(from) = choices.from.filter(|from| from.major != 1 || from.minor < skeg_spec::OLDEST_MINOR) {
            refuse!("skeg does not run Kubernetes {from}");
        }
        if let Some(from) = record.settled.filter(|from| from.minor > record.version.minor) {
            refuse!("a cluster cannot go back from Kubernetes {from} to {}", record.version);
        }
        let arches = if choices.arches.is_empty() { record.likely_arches() } else { choices.arches };
        let binaries = binaries_for(&arches, &cluster.spec.artifacts.node_binaries)?;
        // The running release too, for a repair or a rollback.
        for (version, arch) in arches.iter().filter_map(|&arch| Some((choices.from?, arch))) {
            self.pin(&mut record, version, arch, Fetch::Yes).await?;
        }
        let releases = self.pin_path(&mut record, &arches).await?;

        let inputs = self.fetch_addons(&record).await?;
        let named = inputs.images.iter().map(|image| image.parse()).collect::<Result<Vec<Reference>>>();
        let named = named.map_err(|error| BadInput(format!("an add-on's {error:#}")))?;
        let mut images: BTreeSet<_> = named.into_iter().chain(choices.images).collect();
        if let Some(unknown) = choices.without_images.iter().find(|image| !images.contains(image)) {
            refuse!("--without-image names {unknown}, which no add-on has");
        }
        images.retain(|image| !choices.without_images.contains(image));
        let (cluster, nft, files) = (record.name().into(), !choices.without_nft, inputs.files);
        let wanted = Wanted { cluster, releases, nft, binaries, archives, images, files };
        self.step(None, "make the bundle", self.artifacts.create_bundle(&record.origin(), wanted, to)).await
    }

    /// Answers the images' new names. `spec` says how to log in.
    pub async fn push_bundle(&self, path: &Path, spec: &Spec, to: Option<&str>) -> Result<Vec<String>> {
        let Some(place) = to.or(spec.artifacts.image_repository.as_deref()) else {
            refuse!("say where to push: pass --to, or a cluster file with `artifacts.imageRepository`");
        };
        if !skeg_spec::is_image_repository(place) {
            refuse!("--to must be HOST[:PORT][/PATH] in lower case with no scheme, as in registry.example.com/k8s");
        }
        let registries = Registries::new(spec, &Registries::read_files(spec).map_err(bad_input)?);
        let bundle = self.artifacts.open_bundle(path).await?;
        let pushes = self.artifacts.prepare_push(&bundle, registries, place).await?;
        let push = async |(name, sending)| self.step(None, format!("send {name}"), sending).await.map(|()| name);
        stream::iter(pushes.each()).map(push).buffered(PUSHES_AT_ONCE).try_collect().await
    }

    /// Takes the file's registries, bundle and image archives into the record.
    pub(crate) async fn intend_images(&self, record: &mut Record, spec: &Spec) -> Result<()> {
        record.inputs.extend(Registries::read_files(spec).map_err(bad_input)?);
        let mut bundle = match &spec.artifacts.bundle {
            Some(path) => Some(self.artifacts.open_bundle(path).await?),
            None => None,
        };
        // An archive that is here replaces the bundle's of that name, and one that is not is the bundle's.
        let name = |path: &PathBuf| path.file_name().map(|name| name.to_string_lossy().into_owned());
        let carried: Vec<_> = bundle.iter().flat_map(|it| &it.contents.images).map(|it| it.file.clone()).collect();
        let (absent, here): (Vec<_>, Vec<_>) =
            spec.artifacts.images.iter().partition(|path| !path.exists() && carried.contains(&name(path)));
        record.images.clear();
        for &path in &here {
            let unreadable = |error| BadInput(format!("cannot read the image archive {}: {error:#}", path.display()));
            record.images.insert(path.clone(), self.artifacts.file_digest(path).await.map_err(unreadable)?);
        }
        if let Some(Bundle { contents, .. }) = &mut bundle {
            let [absent, here] = [absent, here].map(|paths| BTreeSet::from_iter(paths.into_iter().map(name)));
            contents.images.retain(|archive| absent.contains(&archive.file) || !here.contains(&archive.file));
            record.source = Some(contents.source);
        }
        record.bundle = bundle.map(Into::into);
        Ok(())
    }
}
