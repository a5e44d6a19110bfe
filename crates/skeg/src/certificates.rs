//! `certs` and `kubeconfig`.

use anyhow::Result;
use clap::{Args, ValueEnum};
use skeg_engine::{CertificateReport, Credentials, Engine, ReportedCertificate};
use skeg_pki::Part;
use skeg_spec::Span;

use crate::arguments::Output;
use crate::show;

#[derive(Args)]
pub struct Certs {
    /// The cluster's name
    name: String,
    /// Give every component new certificates now; this works after they have expired too
    #[arg(long, conflicts_with = "rotate")]
    renew: bool,
    /// Replace these keys in stages, or finish replacing them
    #[arg(long, value_enum, value_delimiter = ',', value_name = "KEYS")]
    rotate: Vec<Keys>,
    /// How long programs in pods get to read their new tokens before the old ones are refused
    #[arg(long, default_value = "70s", value_name = "TIME", requires = "rotate")]
    grace: Span,
}

#[derive(Clone, Copy, ValueEnum)]
enum Keys {
    Ca,
    ServiceAccount,
    Encryption,
    All,
}

#[derive(Args)]
pub struct Kubeconfig {
    /// The cluster's name
    name: String,
    /// For this user instead, who has only the rights that RBAC gives
    #[arg(long)]
    user: Option<String>,
    /// A group of that user; give it once for each
    #[arg(long, requires = "user")]
    group: Vec<String>,
    /// How long the credentials last [default: 24h for a user, otherwise 365d]
    #[arg(long, value_name = "TIME")]
    ttl: Option<Span>,
}

impl Certs {
    pub async fn run(self, engine: &Engine, output: Output) -> Result<()> {
        let parts = self.rotate.iter().flat_map(|keys| match keys {
            Keys::Ca => vec![Part::Ca],
            Keys::ServiceAccount => vec![Part::ServiceAccount],
            Keys::Encryption => vec![Part::Encryption],
            Keys::All => vec![Part::Ca, Part::ServiceAccount, Part::Encryption],
        });
        if !self.rotate.is_empty() {
            return show::outcome(output, &engine.rotate(&self.name, parts.collect(), self.grace.0).await?);
        }
        if self.renew {
            return show::outcome(output, &engine.renew_certificates(&self.name).await?);
        }
        let report = engine.certificates(&self.name).await?;
        show::data(output, &report, table)?;
        report.problems().into_iter().for_each(show::say);
        Ok(())
    }
}

impl Kubeconfig {
    pub async fn run(self, engine: &Engine, output: Output) -> Result<()> {
        let credentials = Credentials { user: self.user, groups: self.group, lifetime: self.ttl.map(|ttl| ttl.0) };
        show::document(output, &engine.kubeconfig(&self.name, credentials).await?)
    }
}

fn table(report: &CertificateReport) -> String {
    let row = |ReportedCertificate { place, name, certificate, served, problem, .. }: &ReportedCertificate| {
        let subject = certificate.as_ref().map(|it| it.subject.escape_debug().to_string());
        let expires = certificate.as_ref().and_then(|it| jiff::Timestamp::from_second(it.not_after).ok());
        let state = match problem {
            Some(_) => "PROBLEM",
            None if served.is_some() => "ok, served",
            None => "ok",
        };
        let expires = expires.map(|time| time.to_string());
        [place.clone(), name.clone(), expires.unwrap_or_default(), state.into(), subject.unwrap_or_default()]
    };
    show::table(["WHERE", "CERTIFICATE", "EXPIRES", "STATE", "SUBJECT"], report.certificates.iter().map(row))
}

/// `skeg node sign`, which the agent of a control plane runs.
pub fn sign_requests() -> Result<()> {
    crate::internal::on_own_node(skeg_engine::sign_requests)?.into_iter().for_each(show::say);
    Ok(())
}
