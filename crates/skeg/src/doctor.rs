//! `doctor` and `defrag`.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use indicatif::HumanBytes;
use skeg_engine::{BadInput, Defragmented, Diagnosis, Engine, Severity};

use crate::arguments::Output;
use crate::show;

#[derive(Args)]
pub struct Doctor {
    /// The cluster's name
    name: String,
    /// Also write a support archive (.tar.gz) with logs and no secret
    #[arg(long, value_name = "FILE")]
    archive: Option<PathBuf>,
}

impl Doctor {
    pub async fn run(self, engine: &Engine, output: Output) -> Result<ExitCode> {
        if let Some(taken) = self.archive.as_ref().filter(|path| path.exists()) {
            return Err(BadInput(format!("{} already exists", taken.display())).into());
        }
        let diagnosis = engine.doctor(&self.name, self.archive.as_deref()).await?;
        show::data(output, &diagnosis, describe)?;
        Ok(ExitCode::from(if diagnosis.has_problems() { crate::FAILED } else { 0 }))
    }
}

fn describe(Diagnosis { cluster, findings }: &Diagnosis) -> String {
    let mut text = if findings.is_empty() { format!("nothing is wrong with `{cluster}`\n") } else { String::new() };
    for finding in findings {
        let severity = if finding.severity == Severity::Problem { "problem" } else { "warning" };
        let place = finding.node.as_ref().map_or_else(String::new, |node| format!("{node}: "));
        _ = writeln!(text, "{severity}: {place}{}\n  {}", finding.what, finding.remedy);
    }
    text
}

pub async fn defrag(engine: &Engine, name: &str, output: Output) -> Result<()> {
    let row = |Defragmented { node, bytes_before, bytes_after }: &Defragmented| {
        [node.clone(), HumanBytes(*bytes_before).to_string(), HumanBytes(*bytes_after).to_string()]
    };
    show::data(output, &engine.defrag(name).await?, |all| show::table(["NODE", "BEFORE", "AFTER"], all.iter().map(row)))
}
