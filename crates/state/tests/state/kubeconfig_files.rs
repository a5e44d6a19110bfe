//! Which file a kubeconfig change goes to, and how it gets there.

use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, MetadataExt, chown, symlink};
use std::process::Command;
use std::time::{Duration, SystemTime};

use skeg_state::kubeconfig::{current, merge, remove};

use crate::kubeconfig::{CONFIG, NAME, generate, kubectl, text, view};
use crate::sandbox::{mode, run, sandbox, write};

const LOCK: &str = ".kube/config.lock";

#[test]
fn a_new_entry_goes_to_the_file_of_a_list_that_kubectl_picks() {
    sandbox(&[("KUBECONFIG", "first::second:last")], async {
        kubectl("set-context while-none-exists");
        fs::remove_file("last").unwrap();
        assert!(merge(&generate("skeg-a").0).await.unwrap().path.ends_with("last"));

        write("second", "");
        kubectl("set-context while-two-exist");
        assert!(merge(&generate("skeg-b").0).await.unwrap().path.ends_with("second"));
        assert!(text("second").contains("while-two-exist") && !fs::exists("first").unwrap());
    });
}

#[test]
fn an_entry_changes_where_it_is_and_a_later_file_can_name_the_current_context() {
    sandbox(&[("KUBECONFIG", "first:second")], async {
        merge(&generate(NAME).0).await.unwrap();
        write("first", "# Empty.\n");
        let (renewed, trust) = generate(NAME);
        assert!(merge(&renewed).await.unwrap().path.ends_with("second"));
        assert_eq!((view(), &text("first")[..]), (renewed, "# Empty.\n"));

        merge(&generate("skeg-other").0).await.unwrap();
        assert!(text("first").starts_with("# Empty.\n"));
        kubectl("use-context skeg-prod");
        remove(NAME, &trust).await.unwrap();
        assert!(!(text("first") + &text("second")).contains(NAME));
        assert_eq!(kubectl("get-contexts -o name"), "skeg-other\n");
    });
}

#[test]
fn links_are_followed_and_the_owner_stays() {
    sandbox(&[("KUBECONFIG", "link:real/config")], async {
        fs::create_dir("real").unwrap();
        symlink("real/../middle", "link").unwrap();
        symlink("real/config", "middle").unwrap();
        merge(&generate("skeg-a").0).await.unwrap();
        chown("real/config", Some(1234), Some(1234)).unwrap();
        merge(&generate("skeg-b").0).await.unwrap();
        assert!(["link", "middle"].iter().all(|link| fs::read_link(link).is_ok()));
        assert_eq!((fs::metadata("link").unwrap().uid(), mode("link")), (1234, 0o600));
        assert_eq!(kubectl("get-contexts -o name"), "skeg-a\nskeg-b\n");
    });
}

#[test]
fn a_null_device_is_not_replaced() {
    sandbox(&[("KUBECONFIG", "null")], async {
        run(Command::new("mknod").args(["null", "c", "1", "3"]));
        assert!(!merge(&generate(NAME).0).await.unwrap().changed);
        assert!(fs::metadata("null").unwrap().file_type().is_char_device());
    });
}

#[test]
fn a_merge_waits_for_the_lock_and_keeps_what_its_holder_wrote() {
    sandbox(&[], async {
        write(LOCK, "");
        let merging = tokio::spawn(async { merge(&generate(NAME).0).await });
        // It has read the file by the time that it locks the folder.
        while File::open(".kube").unwrap().try_lock().is_ok() {
            assert!(!merging.is_finished());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        write(CONFIG, "contexts: [{name: theirs, context: {}}]");
        fs::remove_file(LOCK).unwrap();
        merging.await.unwrap().unwrap();
        assert_eq!(kubectl("get-contexts -o name"), "skeg-prod\ntheirs\n");
    });
}

#[test]
fn parallel_runs_lose_nothing_even_over_a_stale_lock() {
    sandbox(&[], async {
        write(LOCK, "");
        File::open(LOCK).unwrap().set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
        let runs = (0..12).map(|number| async move {
            let name = format!("skeg-{number}");
            let (generated, trust) = generate(&name);
            merge(&generated).await.unwrap();
            if number % 2 == 1 {
                remove(&name, &trust).await.unwrap();
            }
        });
        futures::future::join_all(runs).await;
        for number in 0..12 {
            assert_eq!(current(&format!("skeg-{number}")).await.unwrap().is_some(), number % 2 == 0);
        }
        assert!(!fs::exists(LOCK).unwrap());
    });
}
