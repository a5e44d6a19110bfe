//! One object, changed only by compare-and-swap.

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};

use crate::lease::{Slot, Version};

#[derive(Clone)]
pub struct Object {
    pub client: AmazonS3,
    pub path: Path,
}

#[async_trait]
impl Slot for Object {
    async fn get(&self) -> Result<Option<Version>> {
        let answer = match self.client.get(&self.path).await {
            // A misspelt bucket must not pass for a cluster that is yet to be made.
            Err(error @ Error::NotFound { .. }) if !is_missing_bucket(&error) => return Ok(None),
            answer => answer.map_err(explain)?,
        };
        let tag = answer.meta.e_tag.clone().context("the server sent no ETag")?;
        Ok(Some(Version { content: answer.bytes().await.map_err(explain)?.into(), tag }))
    }

    async fn swap(&self, tag: Option<&str>, content: Vec<u8>) -> Result<Option<String>> {
        let update = |tag: &str| PutMode::Update(UpdateVersion { e_tag: Some(tag.into()), version: None });
        let mode = tag.map_or(PutMode::Create, update);
        match self.client.put_opts(&self.path, content.clone().into(), mode.into()).await {
            // A request that was repeated may have lost the race to itself.
            Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => {
                Ok(self.get().await?.filter(|now| now.content == content).map(|now| now.tag))
            }
            answer => answer.map_err(explain)?.e_tag.context("the server sent no ETag").map(Some),
        }
    }
}

fn is_missing_bucket(error: &Error) -> bool {
    error.to_string().contains("<Code>NoSuchBucket</Code>")
}

/// The library's errors repeat their causes in their own text, all but the last.
pub fn explain(error: Error) -> anyhow::Error {
    if is_missing_bucket(&error) {
        return anyhow!("the bucket does not exist");
    }
    let (text, cause) = (error.to_string(), anyhow!(error).root_cause().to_string());
    if text.contains(&cause) { anyhow!(text) } else { anyhow!("{text}: {cause}") }
}
