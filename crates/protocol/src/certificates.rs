//! What nodes tell of their credentials, and how workers ask for new ones.

use serde::{Deserialize, Serialize};
use skeg_pki::{Certificate, Issuer};

/// The signer that a worker names in its signing requests.
pub const SIGNER: &str = "skeg.dev/node";
/// The label by which control-plane agents watch those requests.
pub const REQUEST_LABEL: &str = "skeg.dev/renewal";
pub const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
/// Followed by its node's name, it is the user that an agent is to the API.
pub const AGENT_USER: &str = "skeg:agent:";
/// The agent's own certificate.
pub const AGENT_STEM: &str = "/etc/kubernetes/pki/skeg-agent";

crate::calls!(ListCertificates -> Vec<Held>, TokenHolders -> Vec<String>);

/// Every certificate in the files of the node's services. It needs no valid credentials.
#[derive(Serialize, Deserialize)]
pub struct ListCertificates;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    pub path: String,
    /// The authority that should have signed it, if skeg issues it.
    pub issuer: Option<Issuer>,
    /// `None` if the file is missing or damaged.
    pub certificate: Option<Certificate>,
    /// For a server's certificate: what its port presents, or why that is not known.
    pub served: Option<Result<Certificate, String>>,
}

/// The pods whose volumes hold a service-account token that one of these keys signed.
#[derive(Serialize, Deserialize)]
pub struct TokenHolders {
    pub key_ids: Vec<String>,
}
