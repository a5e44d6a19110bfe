//! Which processors an image is built for, with nothing but its manifest fetched.

use std::sync::Arc;

use anyhow::{Context, Result};
use skeg_pki::Secret;
use skeg_spec::{Endpoint, Proxy};

use super::{Login, Reference, Repository};
use crate::http::{self, Client};

impl Reference {
    /// The architectures in its list of manifests, if it has one. `login` is for its own registry.
    pub async fn listed_architectures(&self, login: Option<(String, String)>) -> Result<Vec<String>> {
        let api = Endpoint::of_host(&[], &self.host).api;
        let login = login.map(|(user, password)| (user, Secret::from(password)));
        let login = Login::new(api.parse().context("the registry's address is not a URL")?, login);
        let client = Client::logging_in(http::for_downloads(&Proxy::default())?, login, Arc::new(drop))?;
        let (_, list) =
            Repository { client, url: format!("{api}/{}", self.repository) }.manifest(&self.version).await?;
        Ok(list.manifests.into_iter().filter_map(|entry| Some(entry.platform?.architecture)).collect())
    }
}
