//! The report of `skeg certs`, as findings.

use super::{Area, Finding};
use crate::certificates::{CertificateReport, ReportedCertificate};
use crate::record::Record;

pub(super) fn examine(record: &Record, report: anyhow::Result<CertificateReport>) -> Vec<Finding> {
    let report = match report {
        Ok(report) => report,
        Err(error) => return vec![Area::Certificates.warning(format!("{error:#}"), "see `skeg certs`")],
    };
    let now = jiff::Timestamp::now().as_second();
    let judge = |reported: &ReportedCertificate| {
        // That a server is silent is told with its unit.
        let problem = reported.problem.as_ref().filter(|problem| !problem.starts_with("its server does not answer"));
        let (fault, remedy) = problem?.rsplit_once("; ")?;
        let what = format!("{}: {fault}", reported.name);
        let still_works = reported.certificate.as_ref().is_some_and(|certificate| now < certificate.not_after);
        let area = Area::Certificates;
        let finding = if still_works { area.warning(what, remedy) } else { area.problem(what, remedy) };
        Some(if record.member(&reported.place).is_ok() { finding.on(&reported.place) } else { finding })
    };
    let rotation =
        report.rotation.iter().map(|it| Area::Certificates.warning(it.to_string(), "`skeg apply` finishes it"));
    report.certificates.iter().filter_map(judge).chain(rotation).collect()
}
