//! The archive to hand to whoever helps. Everything passes the redactor, and no workload's spec or log is read.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use flate2::write::GzEncoder;
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};
use skeg_protocol::calls::Examine;
use skeg_render::Member;

use super::Diagnosis;
use super::redact::Redactor;
use crate::machines::Seen;
use crate::node_object::NODES;
use crate::run::Run;
use crate::survey::Survey;
use crate::verify::last_lines;

const FORMAT: u32 = 1;
const LOG_LINES: u32 = 2000;
/// Bounds how many nodes' logs are in memory.
const NODES_AT_ONCE: usize = 8;
const NODE_DEADLINE: Duration = Duration::from_secs(60);

type Files = Vec<(String, String)>;

pub(super) async fn write(
    run: &Run<'_>,
    survey: &Survey,
    diagnosis: &Diagnosis,
    redactor: &Redactor,
    path: &Path,
) -> Result<()> {
    let folder = std::path::absolute(path)?.parent().context("it is not a file")?.to_owned();
    let draft = tempfile::NamedTempFile::new_in(&folder).with_context(|| format!("cannot write in {folder:?}"))?;
    let mut archive = tar::Builder::new(GzEncoder::new(draft.reopen()?, flate2::Compression::default()));
    let mut add = |files: Files| {
        files.iter().try_for_each(|(name, text)| {
            append(&mut archive, &format!("{}-support/{name}", diagnosis.cluster), &redactor.text(text))
        })
    };
    let (record, time) = (&survey.record, jiff::Timestamp::now());
    add(vec![
        document("about", &json!({"format": FORMAT, "skeg": env!("CARGO_PKG_VERSION"), "time": time})),
        document("findings", diagnosis),
        document("cluster", &redactor.cluster),
        document("releases", &record.releases),
        document("etcd", &survey.view.etcd),
        document("history", &run.engine.history(record.name()).await?),
    ])?;
    add(from_api(survey).await)?;
    let ask = |(member, seen)| tokio::time::timeout(NODE_DEADLINE, from_node(run, survey, member, seen));
    let mut nodes = stream::iter(survey.working()).map(ask).buffer_unordered(NODES_AT_ONCE);
    while let Some(files) = nodes.next().await {
        add(files.unwrap_or_default())?;
    }
    archive.into_inner()?.finish()?.sync_all()?;
    draft.persist_noclobber(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

fn append(archive: &mut tar::Builder<GzEncoder<File>>, name: &str, text: &str) -> std::io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(text.len() as u64);
    header.set_mode(skeg_protocol::files::PRIVATE);
    header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
    archive.append_data(&mut header, name, text.as_bytes())
}

fn document(name: &str, value: &impl Serialize) -> (String, String) {
    (format!("{name}.json"), serde_json::to_string_pretty(value).unwrap_or_else(|error| error.to_string()))
}

async fn from_node(run: &Run<'_>, survey: &Survey, member: &Member, seen: &Seen) -> Files {
    let folder = format!("nodes/{}", member.name);
    let mut files = vec![document(&format!("{folder}/services"), &seen.observation)];
    let Ok(connection) = run.machines.connect(&survey.record.machine(member)).await else { return files };
    files.push(document(&format!("{folder}/disks-and-routes"), &connection.call(Examine).await.ok()));
    for &component in seen.observation.services.keys() {
        files.push((format!("{folder}/{component}.log"), last_lines(&connection, component, LOG_LINES).await));
    }
    files
}

/// Annotations and specs are left out: they hold whatever users put there.
async fn from_api(survey: &Survey) -> Files {
    let mut files = Files::new();
    let lists = [
        ("api/nodes", NODES, None, &["status"][..]),
        ("api/system-pods", "/api/v1/namespaces/kube-system/pods", None, &["status"]),
        (
            "api/system-warnings",
            "/api/v1/namespaces/kube-system/events",
            Some("type=Warning"),
            &["reason", "message", "count", "lastTimestamp"],
        ),
    ];
    for (name, path, selector, fields) in lists.into_iter().filter(|_| survey.view.nodes.is_some()) {
        let excerpt = |object: &Value| {
            let fields = fields.iter().map(|&field| (field, object[field].clone()));
            Value::from_iter([("name", object["metadata"]["name"].clone())].into_iter().chain(fields))
        };
        let listed = survey.control_plane.api().list::<Value>(path, selector).await;
        let listed = listed.map_or_else(|error| json!(format!("{error:#}")), |all| all.iter().map(excerpt).collect());
        files.push(document(name, &listed));
    }
    files
}
