//! Serves the programs of `packages` in upstream's layout, and prints the URL for `artifacts.mirror`.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use skeg_artifacts::{Artifacts, mirror};

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (cache, version, address) = match &arguments[..] {
        [cache, version] => (cache, version, "127.0.0.1:0"),
        [cache, version, address] => (cache, version, address.as_str()),
        _ => bail!("usage: mirror CACHE VERSION [ADDRESS:PORT]"),
    };
    let artifacts = Artifacts::new(cache.into(), Arc::new(drop));
    let folder = mirror::from_packages(&artifacts, version.parse().map_err(anyhow::Error::msg)?).await?;
    let server = mirror::Server::start(folder, address.parse().context("bad address")?)?;
    println!("{}", server.url());
    Ok(tokio::signal::ctrl_c().await?)
}
