//! Every certificate of a cluster, and what is wrong with each. It asks the hosts only, never the API.

use anyhow::{Result, bail};
use futures::future::join_all;
use jiff::Timestamp;
use serde::Serialize;
use skeg_pki::{Certificate, Issuer, Rotation, certificates_in};
use skeg_protocol::certificates::{Held, ListCertificates};
use skeg_render::Member;

use super::OVERDUE;
use crate::Engine;
use crate::commands::context_name;
use crate::machines::{Sight, key};
use crate::record::Record;
use crate::run::{Opening, Run, Subject};

/// The place of the authorities.
const STATE: &str = "(state)";
const KUBECONFIG: &str = "(kubeconfig)";

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CertificateReport {
    pub certificates: Vec<ReportedCertificate>,
    /// The one that has not finished.
    pub rotation: Option<Rotation>,
    /// Why some nodes are not in it.
    pub unseen: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReportedCertificate {
    /// A node, `(state)` or `(kubeconfig)`.
    pub place: String,
    /// Its file, or its name in that place.
    pub name: String,
    /// Whether skeg issues it to a component.
    pub managed: bool,
    /// `None` if the file is missing or damaged.
    #[serde(flatten)]
    pub certificate: Option<Certificate>,
    /// What its server presents, if it is a server's and that answers.
    pub served: Option<Certificate>,
    /// With what to do about it.
    pub problem: Option<String>,
}

impl ReportedCertificate {
    fn complaint(&self) -> Option<String> {
        Some(format!("{} {}: {}", self.place, self.name, self.problem.as_ref()?))
    }
}

impl CertificateReport {
    /// All that somebody should act on, a line each.
    pub fn problems(&self) -> Vec<String> {
        let rotation = self.rotation.iter().map(|rotation| format!("{rotation}; `skeg apply` finishes it"));
        let complaints = self.certificates.iter().filter_map(ReportedCertificate::complaint);
        complaints.chain(self.unseen.iter().cloned()).chain(rotation).collect()
    }

    /// Those that a renewal should have ended.
    pub(super) fn problems_in_use(&self) -> Vec<String> {
        self.certificates.iter().filter(|it| it.managed).filter_map(ReportedCertificate::complaint).collect()
    }
}

impl Engine {
    pub async fn certificates(&self, name: &str) -> Result<CertificateReport> {
        let (run, opening) = self.look(Subject::Name(name)).await?;
        run.certificate_report(&opening).await
    }
}

impl Run<'_> {
    pub(crate) async fn certificate_report(&self, Opening { record, sights }: &Opening) -> Result<CertificateReport> {
        let (name, now) = (record.name(), Timestamp::now().as_second());
        let mut report =
            CertificateReport { certificates: Vec::new(), rotation: record.rotation.clone(), unseen: Vec::new() };
        let mut authorities = Vec::new();
        for issuer in Issuer::ALL {
            for certificate in certificates_in(&record.keys.trust(issuer)) {
                let problem = age(&certificate, now).map(|age| format!("{age}; run `skeg certs {name} --rotate ca`"));
                authorities.push(certificate.clone());
                report.certificates.push(unmanaged(STATE, issuer.stem(), certificate, problem));
            }
        }
        let context = context_name(record.name());
        let embedded = skeg_state::kubeconfig::current(&context).await?.map(|config| config.to_string());
        for certificate in certificates_in(&embedded.unwrap_or_default()) {
            let is_trusted = authorities.iter().any(|authority| authority.subject == certificate.issuer);
            let fault = if is_trusted { age(&certificate, now) } else { Some("its authority has been retired".into()) };
            let problem = fault.map(|fault| format!("{fault}; `skeg apply` replaces it"));
            report.certificates.push(unmanaged(KUBECONFIG, &context, certificate, problem));
        }
        let list = async |member: &Member| {
            let machine = record.machine(member);
            match &sights[&key(&machine)] {
                Sight::Up(_) => self.machines.connect(&machine).await?.call(ListCertificates).await,
                Sight::Unusable(why) => bail!(why.clone()),
                Sight::Absent | Sight::Off => bail!("it is not running"),
            }
        };
        let names = record.members.iter().map(|member| member.name.clone());
        let on_nodes = names.zip(join_all(record.members.iter().map(list)).await);
        for (name, listed) in self.hosted_certificates(record).await?.into_iter().chain(on_nodes) {
            match listed {
                Ok(held) => {
                    // The authorities are on every node, and have been listed once.
                    let is_own = |held: &Held| held.certificate.as_ref().is_none_or(|it| !authorities.contains(it));
                    let own = held.into_iter().filter(is_own);
                    report.certificates.extend(own.map(|held| on_node(record, &name, held, now)));
                }
                Err(error) => report.unseen.push(format!("`{name}` was not asked: {error:#}")),
            }
        }
        Ok(report)
    }
}

fn unmanaged(place: &str, name: &str, certificate: Certificate, problem: Option<String>) -> ReportedCertificate {
    let (place, name, certificate) = (place.into(), name.into(), Some(certificate));
    ReportedCertificate { place, name, managed: false, certificate, served: None, problem }
}

fn on_node(record: &Record, node: &str, held: Held, now: i64) -> ReportedCertificate {
    let remedy = match held.issuer {
        Some(_) => format!("run `skeg certs {} --renew`", record.name()),
        None => "replace the file that it comes from, and run `skeg apply`".into(),
    };
    let silence = held.served.as_ref().and_then(|served| served.as_ref().err());
    let silence = silence.map(|why| format!("its server does not answer: {why}; see `skeg status {}`", record.name()));
    ReportedCertificate {
        problem: fault(record, &held, now).map(|fault| format!("{fault}; {remedy}")).or(silence),
        place: node.into(),
        name: held.path,
        managed: held.issuer.is_some(),
        certificate: held.certificate,
        served: held.served.and_then(Result::ok),
    }
}

fn fault(record: &Record, held: &Held, now: i64) -> Option<String> {
    let Some(certificate) = &held.certificate else { return Some("it is missing or damaged".into()) };
    let is_foreign = |issuer| record.rotation.is_none() && !record.has_signed(issuer, certificate);
    age(certificate, now).or_else(|| match &held.served {
        _ if held.issuer.is_some_and(is_foreign) => Some("the cluster's authority did not sign it".into()),
        Some(Ok(served)) if served != certificate => Some(format!("its server presents another, {}", served.serial)),
        _ => None,
    })
}

fn age(certificate: &Certificate, now: i64) -> Option<String> {
    let end = Timestamp::from_second(certificate.not_after).unwrap_or(Timestamp::MAX);
    match now {
        _ if now >= certificate.not_after => Some(format!("it expired at {end}")),
        _ if now >= certificate.aged(OVERDUE) => Some(format!("it expires at {end}")),
        _ => None,
    }
}
