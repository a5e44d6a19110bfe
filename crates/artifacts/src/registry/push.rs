//! Pushing saved images to a registry.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use reqwest::{Body, Method, RequestBuilder, Response};
use serde_json::json;
use skeg_protocol::sha256;
use skeg_spec::{Arch, Endpoint, Proxy};

use super::manifest::OCI_INDEX;
use super::saved::Member;
use super::{Reference, Registries, Repository, Saved};
use crate::digest::BUFFER;
use crate::http::{self, NotFound};
use crate::image::descriptor;
use crate::{Reporter, blocking};

/// What is to have one name in a registry.
pub struct Upload {
    pub name: Reference,
    image: Saved,
}

impl Upload {
    /// Joins the builds that several archives have of one image.
    pub fn new(name: Reference, saved: &[Saved]) -> Result<Self> {
        if name.is_pinned() {
            let image = saved.iter().find(|image| digest(image) == name.version);
            return Ok(Self { image: image.with_context(|| format!("{name} has another digest"))?.clone(), name });
        }
        let mut builds = BTreeMap::<Arch, &Saved>::new();
        for (arch, build) in saved.iter().flat_map(Saved::builds) {
            let config = |image: &Saved| image.blobs[0].0.clone();
            ensure!(config(builds.entry(arch).or_insert(build)) == config(build), "two images would be named {name}");
        }
        let image = match builds.values().next().with_context(|| format!("{name} is not built for Linux"))? {
            &only if builds.len() == 1 => only.clone(),
            _ => list_of(&builds),
        };
        Ok(Self { name, image })
    }

    pub async fn send(&self, registries: &Registries, progress: Reporter) -> Result<()> {
        let Reference { host, repository, version } = &self.name;
        let (endpoint, http) = (Endpoint::of_host(&registries.list, host), http::for_uploads(&Proxy::default())?);
        let sending =
            async { registries.open(&endpoint, repository, http, progress)?.push(&self.image, version).await };
        sending.await.with_context(|| format!("cannot push {}", self.name))
    }
}

fn digest(image: &Saved) -> String {
    format!("sha256:{}", sha256(&image.manifest))
}

fn list_of(builds: &BTreeMap<Arch, &Saved>) -> Saved {
    let entry = |(arch, build): (&Arch, &&Saved)| {
        let mut entry = descriptor(&build.media_type, &sha256(&build.manifest), build.manifest.len() as u64);
        entry["platform"] = json!({"architecture": arch, "os": "linux"});
        entry
    };
    let manifests: Vec<_> = builds.iter().map(entry).collect();
    Saved {
        media_type: OCI_INDEX.into(),
        manifest: json!({"manifests": manifests, "mediaType": OCI_INDEX, "schemaVersion": 2}).to_string().into(),
        arch: None,
        blobs: Vec::new(),
        members: builds.values().map(|&build| build.clone()).collect(),
    }
}

impl Repository {
    /// The manifest goes last, so that no name ever leads to half an image.
    async fn push(&self, image: &Saved, version: &str) -> Result<()> {
        for member in &image.members {
            Box::pin(self.push(member, &digest(member))).await?;
        }
        let blobs: BTreeMap<_, _> = image.blobs.iter().map(|(digest, content)| (digest, content)).collect();
        try_join_all(blobs.into_iter().map(|(digest, content)| self.push_blob(digest, content))).await?;
        let fill =
            |request: RequestBuilder| request.header(CONTENT_TYPE, &image.media_type).body(image.manifest.clone());
        self.client.request(Method::PUT, &self.url(&format!("manifests/{version}"))?, fill, ignore).await
    }

    async fn push_blob(&self, digest: &str, content: &Member) -> Result<()> {
        match self.client.request(Method::HEAD, &self.url(&format!("blobs/{digest}"))?, |bare| bare, ignore).await {
            Err(error) if error.is::<NotFound>() => {}
            there => return there,
        }
        let location = |response: Response| async move {
            let location = response.headers().get(LOCATION).context("the registry does not say where to upload")?;
            Ok(response.url().join(location.to_str()?)?)
        };
        let empty = |request: RequestBuilder| request.header(CONTENT_LENGTH, 0);
        let mut url = self.client.request(Method::POST, &self.url("blobs/uploads/")?, empty, location).await?;
        url.query_pairs_mut().append_pair("digest", digest);
        let fill = |request: RequestBuilder| {
            let request = request.header(CONTENT_TYPE, "application/octet-stream");
            request.header(CONTENT_LENGTH, content.size).body(streamed(content.clone()))
        };
        self.client.request(Method::PUT, &url, fill, ignore).await
    }
}

async fn ignore(_: Response) -> Result<()> {
    Ok(())
}

fn streamed(content: Member) -> Body {
    Body::wrap_stream(futures::stream::try_unfold(content, |mut content| {
        blocking(move || {
            let mut chunk = vec![0; BUFFER];
            let count = content.read(&mut chunk)?;
            chunk.truncate(count);
            Ok((count > 0).then_some((chunk, content)))
        })
    }))
}
