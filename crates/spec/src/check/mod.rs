//! What a cluster must satisfy beyond its types. Nothing here reads a file or the network.

use crate::Cluster;
use crate::field::Field;
use crate::invalid::{Invalid, Problem, quoted};
use crate::report::{Report, Unique};

impl Cluster {
    /// Checks a cluster that was made in code, as [`crate::load`] checks one from a file.
    pub fn check(&self) -> Result<(), Invalid> {
        let mut report = Report::default();
        all(self, &mut report);
        let problems: Vec<_> = report.findings.into_iter().map(Problem::of).collect();
        if problems.is_empty() { Ok(()) } else { Err(Invalid { problems, omitted: report.omitted }) }
    }
}

pub fn all(cluster: &Cluster, report: &mut Report) {
    let name = &cluster.metadata.name;
    if !crate::syntax::is_dns_label(name) {
        let field = Field::default().key("metadata").key("name");
        report.value(&field, format!("{} is not a valid name", quoted(name)), "use lower-case letters, digits and `-`");
    }
    if report.is_whole(&Field::spec("workers")) {
        let mut names = Unique::new();
        for (field, pool) in Field::spec("workers").items(&cluster.spec.workers) {
            names.claim(&pool.name, "this pool", &field.key("name"), report);
        }
    }
}
