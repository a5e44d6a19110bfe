//! A bundle and a cache of format 1, with made-up programs. People keep such files, so these never change.

use skeg_artifacts::bundle::Bundle;
use skeg_artifacts::{Artifacts, Origin};
use skeg_protocol::{ProgramName, Release};
use skeg_spec::Source;

use crate::site::{ARCH, NEW, Site, cache_in, read};

fn stored_bundle() -> Bundle {
    Bundle::verify("tests/artifacts/stored/bundle-1.tar.zst".as_ref()).unwrap()
}

async fn assert_has_its_programs(cache: &Artifacts, origin: &Origin, release: &Release) {
    cache.verify(origin, release).await.unwrap();
    let etcd = cache.program(origin, release, ProgramName::Etcd).await.unwrap();
    assert_eq!(read(etcd.folder.join("bin/etcdctl")), "etcdctl first");
}

#[tokio::test]
async fn a_bundle_of_format_1_gives_its_programs_images_and_files() {
    let site = Site::new();
    let bundle = stored_bundle();
    assert_eq!(Vec::from_iter(bundle.contents.image_names()), ["skeg.test/app:1"]);
    let manifest = site.artifacts.bundled(&bundle, bundle.contents.files.values().next().unwrap()).await.unwrap();
    assert!(read(manifest.path).contains("kind: Namespace"));

    let origin = Origin { bundle: Some(bundle.into()), ..Source::Upstream.into() };
    let release = site.artifacts.release(&origin, NEW, ARCH).await.unwrap();
    assert_has_its_programs(&site.artifacts, &origin, &release).await;
}

#[tokio::test]
async fn a_cache_of_format_1_still_has_the_digests_that_a_cluster_recorded() {
    let site = Site::new();
    let files = zstd::Decoder::new(std::fs::File::open("tests/artifacts/stored/cache-1.tar.zst").unwrap()).unwrap();
    tar::Archive::new(files).unpack(site.path("old")).unwrap();
    let recorded = &stored_bundle().contents.releases[0];
    assert_has_its_programs(&cache_in(&site.path("old")), &site.origin, recorded).await;
    assert_eq!(site.server.take_requests(), [""; 0]);
}
