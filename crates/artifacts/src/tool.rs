//! The programs that skeg runs on this machine to render add-ons.

use std::fmt;

use anyhow::{Context, Result};
use skeg_spec::{Arch, Source, Version};

use crate::upstream::catalogue::{Contents, Published};
use crate::{Artifacts, CachedFile, Origin, packages, upstream};

const SYSTEM: &str = if cfg!(target_os = "macos") { "darwin" } else { "linux" };

/// Each is one static executable.
#[derive(Clone, Copy, Debug)]
pub enum Tool {
    Helm,
    Kustomize,
}

impl Tool {
    /// Its executable, its package in conda-forge, and its version.
    fn details(self) -> (&'static str, &'static str, Version) {
        match self {
            Self::Helm => ("helm", "kubernetes-helm", Version::new(4, 2, 0)),
            Self::Kustomize => ("kustomize", "kustomize", Version::new(5, 8, 1)),
        }
    }

    fn published(self) -> Published {
        let ((.., version), arch) = (self.details(), Arch::NATIVE);
        match self {
            Self::Helm => {
                let file = format!("get.helm.sh/helm-v{version}-{SYSTEM}-{arch}.tar.gz");
                let contents = Contents::Archive { inside: format!("{SYSTEM}-{arch}"), executables: &["helm"] };
                Published { checksums: format!("{file}.sha256"), file, contents }
            }
            Self::Kustomize => {
                let release = format!("github.com/kubernetes-sigs/kustomize/releases/download/kustomize/v{version}");
                Published {
                    file: format!("{release}/kustomize_v{version}_{SYSTEM}_{arch}.tar.gz"),
                    checksums: format!("{release}/checksums.txt"),
                    contents: Contents::Archive { inside: String::new(), executables: &["kustomize"] },
                }
            }
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, _, version) = self.details();
        write!(f, "{name} {version} for {SYSTEM} {}", Arch::NATIVE)
    }
}

impl Artifacts {
    /// The tool's executable. One that is in the cache will do, whichever source it came from.
    pub async fn tool(&self, origin: &Origin, tool: Tool) -> Result<CachedFile> {
        let (label, (name, package, version)) = (tool.to_string(), tool.details());
        if let Some(file) = self.named_file(&label).await {
            return Ok(file);
        }
        let _lock = self.store.lock(name).await?;
        if let Some(file) = self.named_file(&label).await {
            return Ok(file);
        }
        let draft = self.draft()?;
        let root = match origin.source {
            Source::Upstream => {
                upstream::download_published(origin, &tool.published(), &label, self.progress.clone(), draft.path())
                    .await
            }
            Source::Packages => self.shown(&label, packages::for_this_machine(draft.path(), package, version)).await,
        };
        let root = root.with_context(|| format!("cannot get {label}"))?;
        self.keep_named_file(&label, &root.join("bin").join(name)).await
    }
}
