//! From the bytes of a file to checked clusters.

mod folder;
pub mod foreign;
mod scalar;
mod suggest;
mod tree;
mod walk;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::field::Field;
use crate::invalid::{Invalid, Place, Problem, quoted};
use crate::report::{Finding, Report};
use crate::{API_VERSION, Cluster, KIND};
pub use scalar::BOOLEANS;
use tree::{Content, Documents, Node};
use walk::Walk;

pub const MOST_BYTES: usize = 4 << 20;
pub const MOST_VALUES: usize = 250_000;
pub const MOST_DEPTH: usize = 32;

const START_HINT: &str = "`skeg init` prints a cluster file to start from";

/// Reads and checks every cluster in a file or folder, or on standard input for `-`. It opens no file that they name.
pub fn load(path: &Path) -> Result<Vec<Cluster>, Invalid> {
    if path != "-" && path.is_dir() {
        return folder::load(path);
    }
    let (name, text) = read_file(path)?;
    parse(&text, &name, path.parent().unwrap_or(path))
}

/// What to call a file, or standard input for `-`, and its text.
pub fn read_file(path: &Path) -> Result<(String, String), Invalid> {
    let most = MOST_BYTES as u64;
    let (name, bytes) = if path == "-" {
        ("<stdin>".into(), decode(io::stdin(), most))
    } else {
        (path.display().to_string(), File::open(path).and_then(|file| decode(file, most)))
    };
    let bytes = bytes.map_err(|error| Invalid::of_file(&name, format!("cannot read the file: {error}"), START_HINT))?;
    refuse_oversize(bytes.len(), &name)?;
    match str::from_utf8(&bytes) {
        Ok(text) => match text.find('\0') {
            Some(offset) => Err(not_text(text, offset, &name)),
            None => Ok((name, text.into())),
        },
        Err(error) => Err(not_text(&String::from_utf8_lossy(&bytes), error.valid_up_to(), &name)),
    }
}

/// Reads and checks every cluster in `text`. Problems name `file_name`, and relative paths start at `base_folder`.
pub fn parse(text: &str, file_name: &str, base_folder: &Path) -> Result<Vec<Cluster>, Invalid> {
    refuse_oversize(text.len(), file_name)?;
    let text = text.trim_start_matches('\u{feff}');
    if let Some(offset) = text.find('\0') {
        return Err(not_text(text, offset, file_name));
    }
    let mut reading = Reading { text, file_name, base_folder, names: HashMap::new(), invalid: Invalid::default() };
    let mut documents = Documents::new(text);
    let mut clusters = Vec::new();
    loop {
        let mut report = Report::after(reading.invalid.problems.len());
        match documents.next(&mut report) {
            Ok(None) => break,
            Ok(Some(root)) => clusters.extend(reading.document(&root, report)),
            Err(finding) => {
                let nothing = Node { place: place_at(text, 0), content: Content::Null };
                report.push(finding);
                reading.document(&nothing, report);
                break;
            }
        }
    }
    if !reading.invalid.problems.is_empty() {
        reading.invalid.problems.sort_by_key(|problem| (problem.line, problem.column));
        return Err(reading.invalid);
    }
    if clusters.is_empty() {
        return Err(Invalid::of_file(file_name, "the file holds no cluster", START_HINT));
    }
    Ok(clusters)
}

/// A small file that a cluster file refers to, in any encoding that a cluster file may have.
pub fn read_text(source: impl Read) -> io::Result<String> {
    read_text_within(source, MOST_BYTES as u64)
}

/// The same for a file with a limit of its own, in whole MiB.
pub fn read_text_within(source: impl Read, most_bytes: u64) -> io::Result<String> {
    let bytes = decode(source, most_bytes)?;
    if bytes.len() as u64 > most_bytes {
        return Err(io::Error::other(format!("it is larger than {} MiB", most_bytes >> 20)));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))
}

/// UTF-8, or whatever a byte order mark says. It stops just past the limit.
fn decode(source: impl Read, most_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    decoder.take(most_bytes + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn refuse_oversize(bytes: usize, file_name: &str) -> Result<(), Invalid> {
    if bytes > MOST_BYTES {
        let message = format!("the file is larger than the limit of {} MiB", MOST_BYTES >> 20);
        return Err(Invalid::of_file(
            file_name,
            message,
            "give each cluster a file of its own, and keep long texts in `from` files",
        ));
    }
    Ok(())
}

fn not_text(text: &str, offset: usize, file_name: &str) -> Invalid {
    let place = place_at(text, offset);
    let finding = Finding::at(place, "the file is not UTF-8 text", "save it as UTF-8");
    // Another tool's file may be the one, so its line is not shown.
    Problem::of(finding).located(file_name, "", place).into()
}

fn place_at(text: &str, offset: usize) -> Place {
    let mut lines = text[..offset].rsplit('\n');
    let column = lines.next().map_or(0, |line| line.chars().count()) + 1;
    Place { line: lines.count() + 1, column, start: offset, end: offset }
}

struct Reading<'a> {
    text: &'a str,
    file_name: &'a str,
    base_folder: &'a Path,
    /// The line on which each cluster so far begins.
    names: HashMap<String, usize>,
    invalid: Invalid,
}

impl Reading<'_> {
    fn document(&mut self, root: &Node, report: Report) -> Option<Cluster> {
        let mut walk = Walk::new(root, self.base_folder, report);
        let cluster = self.cluster(root, &mut walk);
        self.invalid.omitted += walk.report.omitted;
        for finding in std::mem::take(&mut walk.report.findings) {
            let place = walk.locate(&finding);
            self.invalid.problems.push(Problem::of(finding).located(self.file_name, self.text, place));
        }
        cluster
    }

    fn cluster(&mut self, root: &Node, walk: &mut Walk) -> Option<Cluster> {
        if matches!(root.content, Content::Null) || refuse_foreign(root, &mut walk.report) {
            return None;
        }
        let mut cluster: Cluster =
            serde_json::from_value(walk.cluster()?).expect("the walk leaves only what fits the types");
        cluster.metadata.annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        self.resolve_hook_programs(&mut cluster, &mut walk.report);
        crate::check::all(&cluster, &mut walk.report);
        let name = &cluster.metadata.name;
        if let Some(first) = self.names.insert(name.clone(), root.place.line) {
            let hint = format!("the other one starts on line {first}; rename or remove one");
            let field = Field::default().key("metadata").key("name");
            walk.report.value(&field, format!("the cluster {} appears twice", quoted(name)), hint);
        }
        Some(cluster)
    }

    /// The program of a hook that runs on this machine is a path like any other, unless it is a bare name.
    fn resolve_hook_programs(&self, cluster: &mut Cluster, report: &mut Report) {
        let hooks = &mut cluster.spec.hooks;
        for (moment, hooks) in [("beforeRoll", &mut hooks.before_roll), ("afterRoll", &mut hooks.after_roll)] {
            for (index, hook) in hooks.iter_mut().enumerate() {
                let Some(program) = hook.command.first_mut().filter(|program| program.contains('/')) else { continue };
                match scalar::path(program, self.base_folder) {
                    Ok(path) => *program = path,
                    Err(refusal) => {
                        let field = Field::spec("hooks").key(moment).index(index).key("command").index(0);
                        report.value(&field, refusal.message, refusal.hint);
                    }
                }
            }
        }
    }
}

/// Another program's document gets one problem, and not one for each of its fields, which may hold secrets.
fn refuse_foreign(root: &Node, report: &mut Report) -> bool {
    let foreign = [("apiVersion", API_VERSION), ("kind", KIND)].into_iter().find_map(|(key, ours)| {
        let theirs = root.entry(key)?.value.text()?;
        suggest::closest(theirs, [ours].into_iter()).is_none().then_some((key, theirs))
    });
    if let Some((key, theirs)) = foreign {
        let hint = format!(
            "a cluster file has `apiVersion: {API_VERSION}` and `kind: {KIND}`; `skeg import` converts other tools' files"
        );
        report.value(&Field::default().key(key), format!("{} is not a skeg cluster", quoted(theirs)), hint);
    }
    foreign.is_some()
}
