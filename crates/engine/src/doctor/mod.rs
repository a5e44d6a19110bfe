//! What is wrong with a cluster, and what to do about it. Only the hosts need answer.

mod certificates;
mod cluster;
mod etcd;
mod node;
mod redact;
mod support;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use serde::Serialize;

use crate::Engine;
use crate::run::{Opening, Subject};
use crate::survey::Survey;

const API_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub cluster: String,
    /// The gravest first, and causes before their effects.
    pub findings: Vec<Finding>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub area: Area,
    pub node: Option<String>,
    pub what: String,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// Something does not work.
    Problem,
    /// Something is going to stop working, or could not be recovered.
    Warning,
}

/// Trouble in one area tends to cause trouble in those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Area {
    Host,
    Disk,
    Clock,
    Certificates,
    Etcd,
    Units,
    Api,
    Routes,
    Dns,
    Backups,
}

impl Area {
    fn problem(self, what: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { severity: Severity::Problem, area: self, node: None, what: what.into(), remedy: remedy.into() }
    }

    fn warning(self, what: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { severity: Severity::Warning, ..self.problem(what, remedy) }
    }
}

impl Finding {
    fn on(self, node: &str) -> Self {
        Self { node: Some(node.into()), ..self }
    }
}

impl Diagnosis {
    pub fn has_problems(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Problem)
    }
}

impl Engine {
    /// Changes nothing and takes no lock. With `archive`, it also writes a support archive there.
    pub async fn doctor(&self, name: &str, archive: Option<&Path>) -> Result<Diagnosis> {
        let (run, opening) = self.look(Subject::Name(name)).await?;
        let again = Opening { record: opening.record.clone(), sights: opening.sights.clone() };
        let (survey, api_error) = Survey::take_regardless(&run, opening, API_PATIENCE).await?;
        let mut findings = if survey.is_stopped() {
            vec![Area::Host.problem("the cluster is stopped", format!("run `skeg start {name}`"))]
        } else {
            let nodes = join_all(survey.record.members.iter().map(|member| node::examine(&run, &survey, member)));
            let (nodes, etcd, cluster) =
                tokio::join!(nodes, etcd::examine(&survey), cluster::examine(&run, &survey, api_error));
            nodes.into_iter().flatten().chain(etcd).chain(cluster).collect()
        };
        // Last, since servers log its handshakes as errors, and a failing one is reported with the end of its log.
        findings.extend(certificates::examine(&again.record, run.certificate_report(&again).await));
        findings.sort();
        findings.dedup();
        let redactor = redact::Redactor::new(&survey.record)?;
        findings.iter_mut().for_each(|finding| finding.what = redactor.text(&finding.what));
        let diagnosis = Diagnosis { cluster: name.into(), findings };
        if let Some(path) = archive {
            self.step(None, "write the support archive", support::write(&run, &survey, &diagnosis, &redactor, path))
                .await?;
        }
        Ok(diagnosis)
    }
}

fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes >> 20)
}
