//! Certificates and keys: the report, renewal, rotation, and the answers to workers' signing requests.

mod objects;
mod report;
mod rotation;
mod signer;

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use skeg_pki::{Certificate, Issuer};
use skeg_protocol::{Service, ServiceState};

pub(crate) use objects::forget_retired_authorities;
pub use report::{CertificateReport, ReportedCertificate};
pub use signer::sign_requests;

use crate::record::Record;
use crate::run::Subject;
use crate::{Engine, Outcome};

/// Agents renew sooner, so a certificate this far through its life, in percent, shows that renewal has failed.
const OVERDUE: i64 = 90;

impl Engine {
    /// Gives every component new keys and certificates. It needs the hosts only, so it works after all have expired.
    pub async fn renew_certificates(&self, name: &str) -> Result<Outcome> {
        self.change(Subject::Name(name), async |run, mut opening| {
            // Certificates tell time in whole seconds, and one made earlier in this second must count as old.
            let now = Timestamp::now();
            opening.record.renewed = now.as_second() + 1;
            tokio::time::sleep(Duration::from_millis(1000 - now.subsec_millisecond() as u64)).await;
            let outcome = run.converge(opening).await?;
            let problems = run.certificate_report(&run.look_again().await?).await?.problems_in_use();
            ensure!(problems.is_empty(), "{}", problems.join("\n"));
            Ok(outcome)
        })
        .await
    }
}

impl Record {
    /// Whether a service's certificates can stay. `now` is its host's time, in seconds.
    pub(crate) fn accepts_certificates(&self, service: &Service, state: &ServiceState, now: i64) -> bool {
        // Another operator's clock may be ahead, and nothing issued here could then be new enough.
        let renewed = Some(self.renewed).filter(|renewed| *renewed <= Timestamp::now().as_second());
        state.certificates.iter().all(|(stem, certificate)| {
            now < certificate.aged(OVERDUE)
                && renewed <= Some(certificate.issued())
                && service.certificates.get(stem).is_some_and(|profile| self.has_signed(profile.issuer, certificate))
        })
    }

    /// Each authority of a cluster has a name of its own.
    fn has_signed(&self, issuer: Issuer, certificate: &Certificate) -> bool {
        skeg_pki::inspect(&self.keys.signer(issuer).certificate).is_ok_and(|it| it.subject == certificate.issuer)
    }
}
