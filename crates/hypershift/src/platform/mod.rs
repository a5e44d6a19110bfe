//! What each platform adds to a cluster's objects.

pub mod aws;
pub mod azure;
mod azure_machines;
pub mod bare;
pub mod kubevirt;
pub mod powervs;
mod services;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::files::Document;
use crate::flags::Flags;
use crate::render::{Draft, set_domain_prefix};
use crate::values::{compact, or};

const ENDPOINT_ACCESS: [&str; 3] = ["Public", "PublicAndPrivate", "Private"];

pub trait Platform {
    /// Where the address of the node ports is kept, if there must be one. An empty one is taken from a Node.
    fn node_port_address(&mut self, _: &Flags) -> Option<&mut String> {
        None
    }

    /// The Secret that stands in for `--pull-secret` and `--ssh-key`, if any.
    fn credentials_secret(&self) -> Option<&str> {
        None
    }

    /// Every error is the input's.
    fn complete(&self, draft: &mut Draft) -> Result<()>;
}

/// The fields of an infrastructure file that hold these.
struct Naming {
    infra_id: &'static str,
    public_zone: &'static str,
    private_zone: &'static str,
}

const USUAL_NAMING: Naming = Naming { infra_id: "infraID", public_zone: "publicZoneID", private_zone: "privateZoneID" };

impl Draft<'_> {
    /// Reads `--infra-json`, and takes the cluster's ID and DNS from it.
    fn adopt_infrastructure(&mut self, path: &str, naming: Naming) -> Result<Document> {
        let (infra, flags) = (Document::read("--infra-json", path)?, self.flags);
        let (id, domain) = (infra.needed(naming.infra_id)?, or(infra.text("baseDomain"), &flags.base_domain));
        ensure!(!domain.is_empty(), "{} has no `baseDomain`, and there is no --base-domain", infra.origin);
        self.spec["infraID"] = json!(id);
        let (public, private) = (infra.text(naming.public_zone), infra.text(naming.private_zone));
        self.spec["dns"] = compact(json!({"baseDomain": domain, "publicZoneID": public, "privateZoneID": private}));
        let prefix = infra.text("baseDomainPrefix");
        set_domain_prefix(&mut self.spec["dns"], prefix);
        self.overrule("--infra-id", &flags.infra_id, id);
        self.overrule("--base-domain", &flags.base_domain, domain);
        self.overrule("--base-domain-prefix", &flags.base_domain_prefix, or(prefix, &flags.name));
        Ok(infra)
    }

    /// Says so if what a flag gave is not what the infrastructure has.
    fn overrule(&self, flag: &str, given: &str, actual: &str) {
        if !given.is_empty() && given != actual {
            self.user.tell(&format!("ignoring {flag} {given}: the infrastructure has {actual}"));
        }
    }

    fn set_machine_network(&mut self, range: ipnet::IpNet) {
        let given = self.flags.machine_cidr.iter();
        given.for_each(|given| self.overrule("--machine-cidr", &given.to_string(), &range.to_string()));
        self.spec["networking"]["machineNetwork"] = crate::render::ranges(&[range]);
    }

    /// A flag without which no cluster works. A rendering may still be completed by hand.
    fn need(&self, flag: &str, given: &str) -> Result<()> {
        if given.is_empty() {
            ensure!(self.flags.renders(), "{flag} is required");
            self.user.tell(&format!("without {flag} these objects cannot be applied as they are"));
        }
        Ok(())
    }

    /// HyperShift takes some regions from flags even where the infrastructure lies elsewhere.
    fn compare_region(&self, flag: &str, given: &str, actual: &str) {
        if !actual.is_empty() && given != actual {
            self.user.tell(&format!("warning: {flag} is {given}, but the infrastructure is in {actual}"));
        }
    }

    fn add_signing_key(&mut self, secret: &str, path: &str) -> Result<()> {
        if !path.is_empty() {
            let key = crate::files::read("--sa-token-issuer-private-key-path", path)?;
            self.spec["serviceAccountSigningKey"] = self.add_named_secret(secret, &[("key", key)]);
        }
        Ok(())
    }
}
