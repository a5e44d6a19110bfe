//! Bundles of tiny made-up programs.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;
use skeg_artifacts::bundle::{BadBundle, Bundle, Wanted};
use skeg_artifacts::{Origin, Unobtainable, pack_image};
use skeg_protocol::{ProgramName, sha256};
use skeg_spec::{Arch, Source};

use crate::site::{ARCH, NEW, OLD, Site, assert_fails, cache_in, image_of, read};

type Entries = Vec<(String, Vec<u8>)>;

/// An ELF header, and nothing else.
fn binary_for(site: &Site, arch: Arch) -> PathBuf {
    let (mut header, path) = (vec![0; 64], site.path(&format!("skeg-{arch}")));
    header[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    header[18] = if arch == Arch::Amd64 { 62 } else { 183 };
    fs::write(&path, header).map(|()| path).unwrap()
}

async fn wanted(site: &Site) -> Wanted {
    Wanted {
        cluster: "prod".into(),
        releases: vec![site.release().await.unwrap()],
        nft: false,
        binaries: [Arch::Amd64, Arch::Arm64].map(|arch| (arch, binary_for(site, arch))).into(),
        archives: Vec::new(),
        images: Default::default(),
        files: Default::default(),
    }
}

async fn create(site: &Site, wanted: Wanted) -> anyhow::Result<Bundle> {
    site.artifacts.create_bundle(&site.origin, wanted, &site.path("bundle")).await
}

fn only(bundle: Bundle) -> Origin {
    Origin { bundle: Some(bundle.into()), ..Source::Upstream.into() }
}

/// Writes the bundle again, with names that a tar library would refuse.
fn repack(bundle: &Path, edit: impl FnOnce(&mut Entries)) -> PathBuf {
    let plain = zstd::decode_all(fs::File::open(bundle).unwrap()).unwrap();
    let mut entries = Entries::new();
    for mut entry in tar::Archive::new(&plain[..]).entries().unwrap().flatten() {
        entries.push((entry.path().unwrap().display().to_string(), Vec::new()));
        entry.read_to_end(&mut entries.last_mut().unwrap().1).unwrap();
    }
    edit(&mut entries);
    let path = bundle.with_extension("edited");
    fs::write(&path, packed(&entries)).map(|()| path).unwrap()
}

fn packed(entries: &Entries) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, content) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(if name == "link" { tar::EntryType::Symlink } else { tar::EntryType::Regular });
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, &content[..]).unwrap();
    }
    zstd::encode_all(&tar.into_inner().unwrap()[..], 1).unwrap()
}

fn edit_contents(entries: &mut Entries, edit: impl FnOnce(&mut Value)) {
    let mut contents = serde_json::from_slice(&entries[0].1).unwrap();
    edit(&mut contents);
    entries[0].1 = contents.to_string().into();
}

#[tokio::test]
async fn a_bundle_alone_gives_every_release_and_binary_in_it_and_nothing_else() {
    let site = Site::new();
    let mut wanted = wanted(&site).await;
    site.publish_for(NEW, Arch::Arm64, "other");
    wanted.releases.push(site.artifacts.release(&site.origin, NEW, Arch::Arm64).await.unwrap());
    let (releases, created) = (wanted.releases.clone(), create(&site, wanted).await.unwrap());
    assert_eq!(
        [Bundle::list(&created.path).unwrap(), Bundle::verify(&created.path).unwrap()],
        [created.clone(), created]
    );

    let far = cache_in(&site.path("far"));
    let bundle = far.open_bundle(&site.path("bundle")).await.unwrap();
    let foreign = if Arch::NATIVE == Arch::Amd64 { Arch::Arm64 } else { Arch::Amd64 };
    let binary = far.node_binary(&bundle, foreign, Some("absent".as_ref())).await.unwrap().unwrap();
    assert_eq!(fs::read(binary).unwrap(), fs::read(binary_for(&site, foreign)).unwrap());

    // The bundle is read again when the cache has gone.
    fs::remove_dir_all(site.path("far")).unwrap();
    let origin = Origin { mirror: site.origin.mirror.clone(), ..only(bundle) };
    site.server.take_requests();
    assert_eq!(far.resolve(&origin, "1.34".parse().unwrap()).await.unwrap(), NEW);
    for (release, edition) in releases.iter().zip(["first", "other"]) {
        assert_eq!(far.release(&origin, NEW, release.arch).await.unwrap(), *release);
        let kubelet = far.program(&origin, release, ProgramName::Kubelet).await.unwrap();
        assert_eq!(read(kubelet.folder.join("bin/kubelet")), format!("kubelet {edition}"));
    }
    assert_fails(far.release(&origin, OLD, ARCH).await, "has Kubernetes 1.34.3, but not 1.33.4");
    let mut pinned = releases[0].clone();
    pinned.programs.get_mut(&ProgramName::Etcd).unwrap().digest = sha256("another build");
    assert!(far.program(&origin, &pinned, ProgramName::Etcd).await.unwrap_err().is::<Unobtainable>());
    assert_eq!(site.server.take_requests(), [""; 0]);
}

#[tokio::test]
async fn damage_anywhere_is_refused_even_by_a_cache_that_has_it_all() {
    let site = Site::new();
    let path = create(&site, wanted(&site).await).await.unwrap().path;
    site.artifacts.open_bundle(&path).await.unwrap();
    let sound = fs::read(&path).unwrap();
    let plain = zstd::decode_all(&sound[..]).ok();
    for place in (0..sound.len()).step_by(13).chain([sound.len() - 1]) {
        let mut flipped = sound.clone();
        flipped[place] ^= 0x10;
        for damaged in [&flipped[..], &sound[..place]].into_iter().filter(|it| zstd::decode_all(*it).ok() != plain) {
            fs::write(&path, damaged).unwrap();
            assert!(Bundle::verify(&path).unwrap_err().is::<BadBundle>(), "at {place}");
        }
    }
    assert_fails(site.artifacts.open_bundle(&path).await, "it is damaged");
}

#[tokio::test]
async fn entries_that_escape_or_differ_from_the_list_are_refused() {
    let site = Site::new();
    let path = create(&site, wanted(&site).await).await.unwrap().path;
    let far = cache_in(&site.path("far"));
    let outside = site.path("escaped").display().to_string();
    let refuses =
        async |edit: &dyn Fn(&mut Entries), why| assert_fails(far.open_bundle(&repack(&path, edit)).await, why);
    for name in ["../../../../escaped", &outside] {
        refuses(&|entries| entries.push((name.into(), vec![1])), "would land outside its folder").await;
    }
    refuses(&|entries| entries.push(("link".into(), Vec::new())), "is not a plain file").await;
    refuses(&|entries| entries.push(entries[1].clone()), "is not listed, or comes twice").await;
    refuses(&|entries| _ = entries.pop(), "it lacks").await;
    refuses(&|entries| entries[1].1[0] ^= 1, "does not have the listed digest").await;
    refuses(&|entries| entries.reverse(), "it is not a bundle").await;
    refuses(&|entries| edit_contents(entries, |it| it["format"] = 2.into()), "needs a newer skeg").await;
    let escape = |it: &mut Value| it["entries"]["bin/skeg-amd64"]["digest"] = "../../../escaped".into();
    refuses(&|entries| edit_contents(entries, escape), "is not a SHA-256").await;

    let nested = repack(&path, |entries| {
        let archive = packed(&vec![("../../../../../escaped".into(), vec![1])]);
        let (name, content) = entries.last_mut().unwrap();
        let (name, entry) = (name.clone(), serde_json::json!({"size": archive.len(), "digest": sha256(&archive)}));
        *content = archive;
        edit_contents(entries, |contents| contents["entries"][name] = entry);
    });
    let origin = only(far.open_bundle(&nested).await.unwrap());
    assert_fails(far.release(&origin, NEW, ARCH).await, "is not a plain file inside the folder");
    assert!(!Path::new(&outside).exists());
}

#[tokio::test]
async fn a_failed_creation_leaves_the_former_bundle_and_what_is_beside_it() {
    let site = Site::new();
    fs::create_dir(site.path(".draft-of-mine")).unwrap();
    let former = create(&site, wanted(&site).await).await.unwrap();
    let contents = skeg_artifacts::ImageContents { arch: Arch::Arm64, ..image_of(&site.path("bin/pause")) };
    pack_image(&contents, &site.path("foreign.tar")).unwrap();
    for (archive, why) in [("foreign.tar", "built for another architecture"), ("bin/pause", "not a tar archive")] {
        assert_fails(create(&site, Wanted { archives: vec![site.path(archive)], ..wanted(&site).await }).await, why);
    }
    assert_eq!(Bundle::verify(&former.path).unwrap(), former);
    assert!(site.path(".draft-of-mine").exists());
}

#[tokio::test]
async fn an_upstream_bundle_carries_debians_nft() {
    let site = Site::new();
    let bundle = create(&site, Wanted { nft: true, ..wanted(&site).await }).await.unwrap();
    let (far, origin) = (cache_in(&site.path("far")), only(bundle));
    let release = far.release(&origin, NEW, ARCH).await.unwrap();
    let nft = far.program(&origin, &release, ProgramName::Nft).await.unwrap();
    assert!(nft.folder.join("libexec/nft").exists() && nft.folder.join("share/protocols").exists());
}
