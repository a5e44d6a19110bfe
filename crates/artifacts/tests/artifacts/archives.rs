//! Unpacking programs on a node, and packing images.

use std::fs::{self, File};

use skeg_artifacts::{ImageContents, pack_image, unpack};
use skeg_protocol::sha256;
use tar::EntryType;

use crate::site::{Site, assert_fails, image_of, read};

#[tokio::test]
async fn a_program_unpacks_only_from_its_whole_and_true_archive() {
    let site = Site::new();
    let cached = site.kubelet(&site.release().await.unwrap()).await;
    let (archive, destination) = (fs::read(&cached.archive).unwrap(), site.path("node/kubelet"));

    assert_fails(unpack(&archive[..], &sha256("other"), &destination), "the archive has digest");
    assert_fails(unpack(&archive[..archive.len() / 2], &cached.archive_digest, &destination), "cannot unpack");
    assert_eq!(fs::read_dir(site.path("node")).unwrap().count(), 0);

    for _ in 0..2 {
        unpack(&archive[..], &cached.archive_digest, &destination).unwrap();
        assert_eq!(read(destination.join("bin/kubelet")), "kubelet first");
    }
}

#[test]
fn an_entry_that_could_land_outside_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let outside = folder.path().join("outside").display().to_string();
    let entries = [
        ("../../../outside", EntryType::Regular),
        (&outside, EntryType::Regular),
        ("bin", EntryType::Symlink),
        ("bin", EntryType::Link),
    ];
    for (name, kind) in entries {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_link_name(&outside).unwrap();
        header.set_size(0);
        header.set_cksum();
        let archive = zstd::encode_all(&header.as_bytes()[..], 1).unwrap();
        assert_fails(
            unpack(&archive[..], &sha256(&archive), &folder.path().join("node/app")),
            "is not a plain file inside",
        );
        assert!(!folder.path().join("outside").exists() && !folder.path().join("node/app").exists());
    }
}

#[test]
fn an_image_depends_on_its_content_alone() {
    let folder = tempfile::tempdir().unwrap();
    let pack = |name: &str, content: &str, age: u64| {
        let (program, archive) = (folder.path().join(name), folder.path().join(format!("{name}.tar")));
        fs::write(&program, content).unwrap();
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(age);
        File::open(&program).unwrap().set_modified(time).unwrap();
        let packed = pack_image(&image_of(&program), &archive).unwrap();
        assert_eq!(sha256(read(archive)), packed.digest);
        packed
    };
    assert_eq!(pack("a", "same", 1), pack("b", "same", 2));
    assert_ne!(pack("a", "same", 1).reference, pack("c", "other", 1).reference);

    let tagged = ImageContents { name: "skeg.test:5000/app:1".into(), ..image_of(&folder.path().join("a")) };
    assert_eq!(pack_image(&tagged, &folder.path().join("d.tar")).unwrap().reference, tagged.name);
}
