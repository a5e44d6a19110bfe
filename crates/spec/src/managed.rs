//! A cluster that a cloud runs, ordered through Crossplane.

use std::path::PathBuf;

use ipnet::{IpNet, Ipv4Net};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Provider, Span, is_default};

/// Where Crossplane runs, and whose account it uses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Crossplane {
    /// The management cluster. Default: the user's kubeconfig, with `context`.
    #[schemars(extend("format" = "path"))]
    #[serde(skip_serializing_if = "is_default")]
    pub kubeconfig: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub context: Option<String>,
    /// The ProviderConfig with the cloud's credentials. Default: `default`.
    #[serde(skip_serializing_if = "is_default")]
    pub provider_config: Option<String>,
    /// How long each stage may take. Default: `30m`.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
}

/// Amazon's Elastic Kubernetes Service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Eks {
    #[serde(default, skip_serializing_if = "is_default")]
    pub crossplane: Crossplane,
    pub region: String,
    /// The control plane's IAM role. Default: one of its own.
    #[serde(default, rename = "roleARN", skip_serializing_if = "is_default")]
    pub role_arn: Option<String>,
    /// The nodes' IAM role. Default: one of its own.
    #[serde(default, rename = "nodeRoleARN", skip_serializing_if = "is_default")]
    pub node_role_arn: Option<String>,
    /// Existing subnets. Default: a network of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subnets: Subnets,
    /// The range of a network of its own. Default: `10.10.0.0/16`.
    #[schemars(with = "Option<String>", extend("format" = "cidr"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub range: Option<IpNet>,
    /// The zones of a network of its own. Default: the region's `a` and `b`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zones: Vec<String>,
}

/// The IDs of subnets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Subnets {
    #[serde(skip_serializing_if = "is_default")]
    pub private: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub public: Vec<String>,
}

/// Azure Kubernetes Service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Aks {
    #[serde(default, skip_serializing_if = "is_default")]
    pub crossplane: Crossplane,
    pub location: String,
    /// An existing one. Default: one of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_group: Option<String>,
}

/// Google Kubernetes Engine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Gke {
    #[serde(default, skip_serializing_if = "is_default")]
    pub crossplane: Crossplane,
    pub project: String,
    /// A zone, or a region.
    pub location: String,
    /// The zones of a region that get nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zones: Vec<String>,
    /// The address of the nodes' account. Default: Compute Engine's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_account: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Cloud<'a> {
    Eks(&'a Eks),
    Aks(&'a Aks),
    Gke(&'a Gke),
}

impl Provider {
    /// The cloud of a managed cluster.
    pub fn cloud(&self) -> Option<Cloud<'_>> {
        let (eks, aks) = (self.eks.as_ref().map(Cloud::Eks), self.aks.as_ref().map(Cloud::Aks));
        eks.or(aks).or(self.gke.as_ref().map(Cloud::Gke))
    }

    pub fn crossplane_mut(&mut self) -> Option<&mut Crossplane> {
        let eks = self.eks.as_mut().map(|eks| &mut eks.crossplane);
        eks.or(self.aks.as_mut().map(|aks| &mut aks.crossplane)).or(self.gke.as_mut().map(|gke| &mut gke.crossplane))
    }
}

impl<'a> Cloud<'a> {
    pub fn name(self) -> &'static str {
        match self {
            Self::Eks(_) => "eks",
            Self::Aks(_) => "aks",
            Self::Gke(_) => "gke",
        }
    }

    pub fn crossplane(self) -> &'a Crossplane {
        let (Self::Eks(Eks { crossplane, .. }) | Self::Aks(Aks { crossplane, .. }) | Self::Gke(Gke { crossplane, .. })) =
            self;
        crossplane
    }
}

impl Eks {
    pub fn has_own_network(&self) -> bool {
        is_default(&self.subnets)
    }

    pub fn range(&self) -> IpNet {
        self.range.unwrap_or(Ipv4Net::new_assert([10, 10, 0, 0].into(), 16).into())
    }

    pub fn zones(&self) -> Vec<String> {
        if self.zones.is_empty() {
            ["a", "b"].map(|zone| self.region.clone() + zone).into()
        } else {
            self.zones.clone()
        }
    }
}
