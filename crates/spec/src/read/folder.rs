//! A folder of cluster files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::Cluster;
use crate::invalid::{Invalid, quoted};
use crate::report::MOST_PROBLEMS;

/// The clusters of the YAML and JSON files directly in `folder`, in the order of the files' names.
pub fn load(folder: &Path) -> Result<Vec<Cluster>, Invalid> {
    let (name, hint) = (folder.display().to_string(), "cluster files end in .yaml, .yml or .json");
    let files =
        files(folder).map_err(|error| Invalid::of_file(&name, format!("cannot read the folder: {error}"), hint))?;
    if files.is_empty() {
        return Err(Invalid::of_file(&name, "the folder holds no cluster file", hint));
    }
    let (mut clusters, mut invalid, mut homes) = (Vec::new(), Invalid::default(), HashMap::new());
    let mut note = |more: Invalid| {
        invalid.problems.extend(more.problems);
        invalid.omitted += more.omitted + invalid.problems.len().saturating_sub(MOST_PROBLEMS);
        invalid.problems.truncate(MOST_PROBLEMS);
    };
    for file in &files {
        for cluster in super::load(file).map_err(&mut note).unwrap_or_default() {
            if let Some(first) = homes.insert(cluster.metadata.name.clone(), file) {
                let message = format!("the cluster {} appears twice", quoted(&cluster.metadata.name));
                let hint = format!("the other one is in {}; rename or remove one", first.display());
                note(Invalid::of_file(&file.display().to_string(), message, hint));
            }
            clusters.push(cluster);
        }
    }
    if invalid.problems.is_empty() { Ok(clusters) } else { Err(invalid) }
}

fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        !name.starts_with('.') && !file.is_dir() && [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end))
    });
    files.sort();
    Ok(files)
}
