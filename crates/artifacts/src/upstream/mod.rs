//! The `upstream` source: each project's official release files and images.

pub mod catalogue;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use skeg_protocol::Program;
use skeg_spec::{Arch, Proxy, Version, VersionRequest};

use crate::draft::Draft;
use crate::http::{Client, NotFound};
use crate::job::{Item, Job, kubernetes_programs};
use crate::release::Lacking;
use crate::{Origin, Reporter, Unobtainable, blocking, folder};
use catalogue::{Contents, Published};

pub use catalogue::{wants, wants_above};

const LARGEST_FILE: u64 = 64 << 20;

pub async fn newest(origin: &Origin, request: VersionRequest) -> Result<Version> {
    let client = Client::new(origin.mirror.clone(), &Proxy::default(), Arc::new(drop))?;
    match stable(&client, Some(request.minor)).await {
        Ok(version) if request.admits(version) => Ok(version),
        Ok(version) => Err(Lacking::new("upstream", request, vec![version]).into()),
        Err(error) => Err(explain(&client, request, error).await),
    }
}

/// The newest release of a minor, or of all.
async fn stable(client: &Client, minor: Option<u32>) -> Result<Version> {
    let file = catalogue::stable_file(minor);
    let text = client.text(&file).await?;
    text.trim().parse().ok().with_context(|| format!("{file} does not hold a version"))
}

/// Says which versions there are, if the error is that Kubernetes' files are not.
async fn explain(client: &Client, request: VersionRequest, error: anyhow::Error) -> anyhow::Error {
    if !error.is::<NotFound>() {
        return error;
    }
    let minors = [Some(request.minor.saturating_sub(1)), Some(request.minor), None];
    let near = join_all(minors.map(|minor| stable(client, minor))).await;
    let others = near.into_iter().flatten().filter(|&version| request.exact() != Some(version));
    error.context(Lacking::new("upstream", request, others.collect()))
}

pub async fn fetch(origin: &Origin, job: &Arc<Job>) -> Result<()> {
    let client = Client::new(origin.mirror.clone(), &Proxy::default(), job.progress.clone())?;
    try_join_all(job.wants.iter().map(|(&item, &version)| fetch_item(origin, &client, job, item, version)))
        .await
        .map(drop)
}

async fn fetch_item(origin: &Origin, client: &Client, job: &Arc<Job>, item: Item, version: Version) -> Result<()> {
    let path = job.scratch.path().join(item.to_string());
    let label = format!("{item} {version}");
    let Item::Program(name) = item else {
        let (repository, tag) = catalogue::image(item, version);
        let name = format!("{}/{repository}:{tag}", catalogue::REGISTRY).parse()?;
        let image = origin.pull(&name, job.arch, &path, &job.progress).await?;
        return job.keep_image(item, version, move |archive| image.write(archive)).await;
    };
    let published = catalogue::published(name, version, job.arch)?;
    match download(client, &published, &label, &path).await {
        Ok(()) => job.keep_program(name, version, move |files| fill(files, &published.contents, &path)).await,
        Err(error) if kubernetes_programs(version).contains_key(&item) => {
            Err(explain(client, version.into(), error).await)
        }
        Err(error) => Err(error),
    }
}

/// Downloads one upstream program into the folder `destination`, which appears whole or not at all.
pub async fn download_program(
    program: &Program,
    arch: Arch,
    mirror: Option<String>,
    proxy: &Proxy,
    destination: &Path,
) -> Result<()> {
    let client = Client::new(mirror, proxy, Arc::new(drop))?;
    let published = catalogue::published(program.name, program.version, arch)?;
    let draft = Draft::inside(&folder::parent_of(destination)?)?;
    let item = format!("{} {}", program.name, program.version);
    download(&client, &published, &item, &draft.path().join("download")).await?;
    let (pinned, destination) = (program.digest.clone(), destination.to_owned());
    blocking(move || {
        let files = draft.path().join("files");
        fill(&files, &published.contents, &draft.path().join("download"))?;
        let found = folder::digest(&files)?;
        ensure!(found == pinned, Unobtainable::replaced(item, pinned, &found));
        folder::publish(&files, &destination)
    })
    .await
}

/// Answers a folder within `work` that has the release file's executables under `bin`.
pub async fn download_published(
    origin: &Origin,
    published: &Published,
    label: &str,
    progress: Reporter,
    work: &Path,
) -> Result<PathBuf> {
    let (client, files) = (Client::new(origin.mirror.clone(), &Proxy::default(), progress)?, work.join("files"));
    download(&client, published, label, &work.join("download")).await?;
    fill(&files, &published.contents, &work.join("download")).map(|()| files)
}

/// Saves a manifest or a chart at `path`.
pub async fn download_file(
    url: &str,
    digest: Option<&str>,
    mirror: Option<&str>,
    progress: Reporter,
    path: &Path,
) -> Result<()> {
    let client = Client::new(mirror.map(Into::into), &Proxy::default(), progress)?;
    let address = url.strip_prefix("https://").map_or_else(|| Ok(url.parse()?), |file| client.site_url(file))?;
    let label = url.rsplit('/').next().unwrap_or(url);
    client.save(&address, digest, LARGEST_FILE, label, path).await
}

async fn download(client: &Client, published: &Published, label: &str, path: &Path) -> Result<()> {
    let Published { file, checksums, .. } = published;
    let work = async {
        let name = file.rsplit('/').next().unwrap_or(file);
        let list = client.text(checksums).await?;
        let digest = crate::digest::listed(&list, name, 64)
            .with_context(|| format!("{checksums} has no checksum for {name}"))?;
        client.download(&client.site_url(file)?, &digest, label, path).await
    };
    work.await.with_context(|| format!("cannot download {label}"))
}

fn fill(files: &Path, contents: &Contents, download: &Path) -> Result<()> {
    let (inside, executables) = match contents {
        Contents::Executable(name) => return folder::add_copy(files, format!("bin/{name}"), download),
        Contents::Archive { inside, executables } => (inside, executables),
    };
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(File::open(download)?)).entries()? {
        let entry = entry?;
        let path = Path::new(".").join(entry.path()?);
        let wanted = executables.iter().find(|name| path == Path::new(".").join(inside).join(name));
        if let Some(name) = wanted.filter(|_| entry.header().entry_type().is_file()) {
            folder::add(files, format!("bin/{name}"), entry)?;
        }
    }
    executables.iter().try_for_each(|name| {
        ensure!(files.join("bin").join(name).exists(), "the release's archive has no `{name}`");
        Ok(())
    })
}
