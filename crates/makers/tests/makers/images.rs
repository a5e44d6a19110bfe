//! The catalogue, and downloads from a mirror on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use skeg_artifacts::Artifacts;
use skeg_artifacts::mirror::{Fault, Server};
use skeg_makers::images::{self, Image, LocalImage, catalogue};
use skeg_spec::{Arch, Spec};
use tempfile::TempDir;

use crate::contract::closed;

fn qcow2(edition: &str) -> Vec<u8> {
    let mut image = [&b"QFI\xfb\0\0\0\x03"[..], &[0; 16], &(3u64 << 30).to_be_bytes(), &[0; 480]].concat();
    image.extend(edition.as_bytes());
    image
}

fn spec(mirror: &str, machine: Value) -> Spec {
    let spec =
        json!({"provider": {"libvirt": {}}, "artifacts": {"mirror": mirror}, "controlPlane": {"machine": machine}});
    serde_json::from_value(spec).unwrap()
}

/// Puts a build on the mirror, with a list in the form that its project publishes.
pub fn publish(root: &Path, name: &str, arch: Arch, edition: &str) -> PathBuf {
    let spec = spec("", json!({"image": name}));
    let Image::Remote(disk) = Image::of(&spec, &spec.control_plane.machine, arch) else { panic!("{name}") };
    let [image, list] =
        [&disk.url, disk.checksums.as_ref().unwrap()].map(|url| root.join(url.strip_prefix("https://").unwrap()));
    for path in [&image, &list] {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
    }
    fs::write(&image, qcow2(edition)).unwrap();
    let summing = match name.split('-').next().unwrap() {
        "debian" => "sha512sum",
        "ubuntu" => "sha256sum --binary",
        "almalinux" => "sha256sum",
        _ => "sha256sum --tag",
    };
    let script = format!("echo other >\"$0.tar\"; {{ echo \"# $0: 1 bytes\"; {summing} \"$0.tar\" \"$0\"; }} >\"$1\"");
    let mut command = Command::new("sh");
    assert!(
        command
            .args(["-ec", &script, disk.file_name()])
            .arg(list)
            .current_dir(image.parent().unwrap())
            .status()
            .unwrap()
            .success()
    );
    image
}

#[test]
fn the_documentation_lists_each_image_with_its_user() {
    let page = include_str!("../../../../docs/images.md");
    for entry in catalogue() {
        let is_its_row =
            |row: &str| row.contains(&format!("`{}`", entry.name)) && row.contains(&format!("| `{}` |", entry.user));
        assert!(page.lines().any(is_its_row), "{}", entry.name);
    }
}

#[test]
fn images_are_verified_downloaded_once_and_refreshed_only_by_fetch() {
    closed(async || {
        let folder = TempDir::new().unwrap();
        let (root, cache) = (folder.path().join("mirror"), folder.path().join("cache"));
        let server = Server::start(root.clone(), ([127, 0, 0, 1], 0).into()).unwrap();
        let artifacts = Artifacts::new(cache.clone(), Arc::new(drop));
        let fetch = async |machine: Value| images::fetch(&artifacts, &spec(&server.url(), machine)).await;
        let content = async |machine: Value| {
            let spec = spec(&server.url(), machine);
            let image = Image::of(&spec, &spec.control_plane.machine, Arch::NATIVE);
            let image = LocalImage::of(&artifacts, &image, None, false).await.unwrap().unwrap();
            assert_eq!((image.format, image.capacity), ("qcow2", 3 << 30));
            fs::read(image.file.path).unwrap()
        };
        for entry in catalogue() {
            for arch in [Arch::Amd64, Arch::Arm64, Arch::NATIVE] {
                publish(&root, entry.name, arch, &format!("{} {arch}", entry.name));
                fetch(json!({"image": entry.name, "arch": arch})).await.unwrap();
            }
            // Three lists, and two images.
            assert_eq!(server.take_requests().len(), 5);
            assert_eq!(content(json!({"image": entry.name})).await, qcow2(&format!("{} {}", entry.name, Arch::NATIVE)));
        }
        fetch(json!({})).await.unwrap();
        assert!(matches!(&server.take_requests()[..], [list] if list.ends_with("SHA512SUMS")));

        let files = || fs::read_dir(cache.join("v1/files")).unwrap().count();
        let count = files();
        for name in ["debian-13", "rocky-9"] {
            let (machine, image) = (json!({"image": name}), publish(&root, name, Arch::NATIVE, name));
            fs::write(&image, qcow2("damaged")).unwrap();
            let error = format!("{:#}", fetch(machine.clone()).await.unwrap_err());
            assert!(error.contains("but the published one is"), "{error}");
            assert_eq!(content(machine.clone()).await, qcow2(&format!("{name} {}", Arch::NATIVE)));
            fs::write(&image, qcow2(name)).unwrap();
            server.spoil(".qcow2", Fault::Cut);
            fetch(machine.clone()).await.unwrap();
            assert_eq!(content(machine).await, qcow2(name));
        }
        assert_eq!(files(), count, "a build that was replaced is still in the cache");

        let (own, digest) = (root.join("own"), skeg_protocol::sha256(qcow2("own")).to_uppercase());
        let url = format!("{}/own", server.url());
        fs::write(&own, qcow2("own")).unwrap();
        fetch(json!({"image": url, "imageSHA256": digest})).await.unwrap();
        assert!(fetch(json!({"image": url, "imageSHA256": "0".repeat(64)})).await.is_err());
        assert!(fetch(json!({"imageFile": own, "imageSHA256": "0".repeat(64)})).await.is_err());
        let mut dependent = qcow2("");
        dependent[15] = 1;
        for (bytes, wanted) in
            [(dependent, "depends on another file"), (vec![0xfd; 600], "neither qcow2"), (vec![], "too short")]
        {
            fs::write(&own, bytes).unwrap();
            let error = format!("{:#}", fetch(json!({"imageFile": own})).await.unwrap_err());
            assert!(error.contains(wanted), "{error}");
        }
        fs::write(&own, [&[0; 510][..], &[0x55, 0xaa]].concat()).unwrap();
        fetch(json!({"imageFile": own})).await.unwrap();
    });
}
