//! The controller's image: skeg, OpenSSH's client, and releases for a cache that cannot reach their source.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use skeg_protocol::Release;
use skeg_spec::Arch;

use crate::hosted::{add_authorities, add_libraries};
use crate::job::Index;
use crate::release::{FETCH_LOCK, parts, wants};
use crate::{Artifacts, CachedFile, Draft, ImageContents, Origin, blocking, bundle, digest, own, pack_image, store};

const SEED: &str = "/usr/share/skeg";
const RELEASES: &str = "releases.json";
/// `ssh` runs as nobody whom `/etc/passwd` does not know.
const PASSWD: &str = "skeg:x:65532:65532::/var/lib/skeg:/bin/sh\n";

fn on_path(name: &str) -> Result<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&folders).map(|folder| folder.join(name)).find(|file| file.is_file());
    found.with_context(|| format!("this machine has no `{name}` to put into it"))
}

impl Artifacts {
    /// Packs it into `draft`. Answers its reference, which begins with `name`, and its archive.
    pub async fn controller_image(
        &self,
        origin: &Origin,
        releases: &[Release],
        name: String,
        draft: &Draft,
    ) -> Result<(String, PathBuf)> {
        let mut carried = BTreeMap::new();
        for release in releases {
            self.ensure_release(origin, release).await?;
            let place = |part| (Path::new(SEED).join(store::Part::digest(&part)), self.store.archive(&part));
            carried.extend(parts(release).into_values().map(place));
        }
        let [list, passwd, archive] = [RELEASES, "passwd", "image.tar"].map(|name| draft.path().join(name));
        fs::write(&list, serde_json::to_vec(releases)?)?;
        fs::write(&passwd, PASSWD)?;
        carried.extend([(Path::new(SEED).join(RELEASES), list), ("/etc/passwd".into(), passwd)]);
        let packing = blocking(move || {
            let mut files = BTreeMap::from([("/usr/bin/skeg".into(), own::choose(Arch::NATIVE, None)?)]);
            // `ssh` reaches a jump host through a shell.
            for (folder, program) in [("/usr/bin", "ssh"), ("/usr/bin", "ssh-keygen"), ("/bin", "sh")] {
                files.insert(Path::new(folder).join(program), on_path(program)?);
            }
            add_libraries(&mut files, Arch::NATIVE)?;
            add_authorities(&mut files);
            files.extend(carried);
            let (entrypoint, user) = (vec!["/usr/bin/skeg".into()], Some("65532:65532".into()));
            let contents = ImageContents { name, arch: Arch::NATIVE, files, entrypoint, user };
            Ok((pack_image(&contents, &archive)?.reference, archive))
        });
        packing.await.context("cannot pack the controller's image")
    }

    /// Puts the releases that the running image carries into the cache, unless they are there.
    pub async fn sow(&self) -> Result<()> {
        for release in store::read::<Vec<Release>>(&Path::new(SEED).join(RELEASES)).unwrap_or_default() {
            let origin = Origin::from(release.source);
            if self.cached_release(&origin, release.kubernetes, release.arch).is_some() {
                continue;
            }
            let (lock, store) = (self.store.lock(FETCH_LOCK).await?, self.store.clone());
            let sowing = blocking(move || {
                let (index, parts) = (Index::new(&store, &origin, release.arch), parts(&release));
                for (item, version) in wants(&origin, release.kubernetes) {
                    let part = parts.get(&item).with_context(|| format!("it has no {item}"))?;
                    if !store.is_intact(part) {
                        let path = Path::new(SEED).join(part.digest());
                        bundle::unpack(&store, part, &CachedFile { digest: digest::of_file(&path)?, path }, &lock)?;
                    }
                    store::write(&index.path(item, version), part)?;
                }
                Ok(())
            });
            sowing.await.context("cannot unpack the programs of the controller's image")?;
        }
        Ok(())
    }
}
