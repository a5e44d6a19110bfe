//! Copies a bundle's images to a registry.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::Bundle;
use crate::registry::{Saved, Upload};
use crate::{Artifacts, Reference, Registries, Reporter, blocking};

/// All that a push will send, so that a clash of names is found before anything is.
pub struct Pushes {
    uploads: Vec<Upload>,
    registries: Registries,
    progress: Reporter,
}

impl Artifacts {
    /// `place` is `HOST[/PATH]`.
    pub async fn prepare_push(&self, bundle: &Bundle, registries: Registries, place: &str) -> Result<Pushes> {
        let own = bundle.contents.releases.iter().flat_map(|release| [&release.sandbox, &release.coredns]);
        let digests = own.map(|image| &image.digest).chain(bundle.contents.images.iter().map(|it| &it.digest));
        let mut images = BTreeMap::<Reference, Vec<Saved>>::new();
        for digest in BTreeSet::from_iter(digests) {
            let (archive, draft) = (self.bundled(bundle, digest).await?, self.draft()?);
            for (name, image) in blocking(move || Saved::read(&archive.path, draft.path())).await? {
                images.entry(name.moved_to(place)?).or_default().push(image);
            }
        }
        let uploads = images.into_iter().map(|(name, saved)| Upload::new(name, &saved)).collect::<Result<_>>();
        let uploads = uploads.map_err(|error| bundle.refusal(format!("cannot be pushed to {place}: {error:#}")))?;
        Ok(Pushes { uploads, registries, progress: self.progress.clone() })
    }
}

impl Pushes {
    /// Each image's new name, and the work of sending it. What the registry has already is not sent again.
    pub fn each(&self) -> impl Iterator<Item = (String, impl Future<Output = Result<()>>)> {
        let send = |upload| Upload::send(upload, &self.registries, self.progress.clone());
        self.uploads.iter().map(move |upload| (upload.name.to_string(), send(upload)))
    }
}
