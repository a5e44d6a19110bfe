//! Other projects' real files, in the folder that `SKEG_REFERENCE` names.

use std::path::{Path, PathBuf};

use skeg_import::{File, Options};

/// Parts of the names of those that must be refused, each with the cause.
const REFUSED: [(&str, &str); 12] = [
    ("openshift", "describes OpenShift"),
    ("params-okd", "describes OpenShift"),
    ("plan-ipv6", "describes OpenShift"),
    ("multidoc-1", "`K0S_VERSION` is not filled in"),
    ("openssh", "`K0S_VERSION` is not filled in"),
    ("single", "`K0S_VERSION` is not filled in"),
    ("two-node", "`K0S_VERSION` is not filled in"),
    ("kubeadm-scripts", "`_K8sVersion_` is not filled in"),
    ("kubevirtci", "`${version}` is not filled in"),
    ("join", "adds one node"),
    ("v1alpha1-full", "`node4` is not declared"),
    ("v1alpha2-full", "`node4` is not declared"),
];

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

#[test]
#[ignore = "needs SKEG_REFERENCE"]
fn every_reference_file_is_imported_or_rightly_refused() {
    let root = PathBuf::from(std::env::var_os("SKEG_REFERENCE").expect("SKEG_REFERENCE is set"));
    let projects =
        ["kind", "k0sctl", "kubekey", "kubeadm", "kcli"].into_iter().flat_map(|tool| entries(root.join(tool)));
    let (mut imported, mut refused) = (0, 0);
    for path in projects.flat_map(entries).filter(|path| !path.ends_with("LICENSE")) {
        let (name, mut file) = (path.strip_prefix(&root).unwrap().display().to_string(), File::read(&path).unwrap());
        if let Some((_, cause)) = REFUSED.iter().find(|(part, _)| name.contains(part)) {
            let outcome = skeg_import::import(std::slice::from_ref(&file), &Options::default());
            let message = outcome.err().unwrap_or_else(|| panic!("{name} was imported")).to_string();
            assert!(message.contains(cause), "{name}: {message}");
            refused += 1;
            // With its cause taken away, it must be imported.
            let mended = [
                ("_K8sVersion_", "1.34.3"),
                ("_MasterDomain_", "example.com"),
                ("${version}", "1.34.3"),
                ("[2:10]", "[2:3]"),
                ("[10:100]", "2"),
            ];
            file.text = mended.iter().fold(file.text, |text, (old, new)| text.replace(old, new));
            if cause.contains("OpenShift") || name.contains("join") {
                continue;
            }
        } else {
            imported += 1;
        }
        let options =
            Options { environment: [("K0S_VERSION".into(), "v1.34.3+k0s.0".into())].into(), ..Options::default() };
        let result = skeg_import::import(&[file], &options).unwrap_or_else(|invalid| panic!("{name}: {invalid}"));
        skeg_spec::parse(&result.text, &name, Path::new(".")).unwrap();
        let all = format!("{}{}", result.text, result.notes);
        assert!(!all.contains("REDACTED") && !all.contains("abcdef."), "{name}: {all}");
    }
    println!("{imported} files were imported, and {refused} refused");
    assert!(imported > 0 && refused > 0);
}
