//! From the catalogue's names to the newest images of their publishers. Anybody can publish one under any name.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use skeg_spec::{Arch, MachineSettings};

use super::Aws;
use super::api::ec2;
use super::xml::Xml;

/// The account that publishes the image, and the pattern of its names for every architecture.
fn published(image: &str) -> Option<(&'static str, String)> {
    let (system, release) = image.rsplit_once('-')?;
    if !release.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return None;
    }
    Some(match system {
        "debian" => ("136693071363", format!("debian-{release}-a??64-2*")),
        "ubuntu" => ("099720109477", format!("ubuntu/images/hvm-ssd*/ubuntu-*-{release}-a??64-server-*")),
        "fedora" => ("125523088429", format!("Fedora-Cloud-Base-AmazonEC2.*-{release}-2*")),
        "centos-stream" => ("125523088429", format!("CentOS Stream {release} *")),
        "almalinux" => ("764336703387", format!("AlmaLinux OS {release}.*")),
        "rocky" => ("792107900819", format!("Rocky-{release}-EC2-Base-*")),
        _ => return None,
    })
}

pub fn instance_type(settings: &MachineSettings) -> &str {
    settings.kind.as_deref().unwrap_or(if settings.arch == Some(Arch::Arm64) { "t4g.medium" } else { "t3.medium" })
}

impl Aws {
    /// The one that fits the machine's type.
    pub(super) async fn image(&self, settings: &MachineSettings) -> Result<Arc<Xml>> {
        let key = format!("{} {} {:?}", settings.image(), instance_type(settings), settings.arch);
        self.lookups.get(key, self.find_image(settings)).await
    }

    async fn find_image(&self, settings: &MachineSettings) -> Result<Xml> {
        let (name, kind) = (settings.image(), instance_type(settings));
        let call = match published(name) {
            Some((owner, pattern)) => ec2("DescribeImages").with("Owner.1", owner).filter("name", [pattern]),
            None if name.starts_with("ami-") => {
                ec2("DescribeImages").with("IncludeDeprecated", true).filter("image-id", [name])
            }
            None => bail!("`{name}` is neither in the catalogue nor the ID of an AMI"),
        };
        let types = self.api.send(ec2("DescribeInstanceTypes").with("InstanceType.1", kind));
        let (types, images) = tokio::try_join!(types, self.api.all(call, "imagesSet"))?;
        let arches = types.items("instanceTypeSet/item/processorInfo/supportedArchitectures");
        let is_arm = arches.iter().any(|arch| arch.text("") == "arm64");
        let arch = if is_arm { "arm64" } else { "x86_64" };
        let fits = settings.arch.is_none_or(|wanted| (wanted == Arch::Arm64) == is_arm);
        ensure!(fits, "the instance type `{kind}` is {arch}, which is not the machine's `arch`");
        let usable = images.iter().filter(|it| it.text("architecture") == arch && it.text("imageState") == "available");
        let newest = usable.max_by_key(|image| image.text("creationDate")).cloned();
        newest.with_context(|| format!("{} has no image `{name}` for {arch}", self.api.region))
    }
}
