//! `bundle`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Subcommand;
use indicatif::HumanBytes;
use skeg_artifacts::Reference;
use skeg_artifacts::bundle::{Bundle, Contents};
use skeg_engine::{BundleChoices, Engine};
use skeg_spec::{Arch, Cluster, Version};

use crate::arguments::{File, Output};
use crate::show;

#[derive(Subcommand)]
pub enum Command {
    /// Write one file with every program, image and chart that a cluster file needs
    Create {
        #[command(flatten)]
        file: File,
        /// The file to write
        #[arg(long, value_name = "BUNDLE")]
        to: PathBuf,
        /// The hosts' architectures [default: this machine's, and those that the cluster has or names a binary for]
        #[arg(long, value_delimiter = ',', value_name = "amd64|arm64")]
        arch: Vec<Arch>,
        /// The version that the cluster runs, to carry every step of its upgrade [default: what the state says]
        #[arg(long, value_name = "VERSION")]
        from: Option<Version>,
        /// A further image to pull, such as one that an operator starts
        #[arg(long, value_name = "IMAGE", value_parser = image)]
        image: Vec<Reference>,
        /// An add-on's image to leave out
        #[arg(long, value_name = "IMAGE", value_parser = image)]
        without_image: Vec<Reference>,
        /// With the upstream source, do not add Debian's nft: the hosts have their own
        #[arg(long)]
        without_nft: bool,
    },
    /// Show what a bundle holds, without reading all of it
    List {
        /// What `skeg bundle create` wrote
        bundle: PathBuf,
    },
    /// Read all of a bundle, and check it against its digests
    Verify {
        /// What `skeg bundle create` wrote
        bundle: PathBuf,
    },
    /// Copy a bundle's images to a registry
    Push {
        /// What `skeg bundle create` wrote
        bundle: PathBuf,
        /// What takes the place of each image's registry [default: the file's artifacts.imageRepository]
        #[arg(long, value_name = "HOST[/PATH]")]
        to: Option<String>,
        /// A cluster file whose `registries` have the CA and the login
        #[arg(short, long)]
        file: Option<PathBuf>,
    },
}

fn image(text: &str) -> Result<Reference, String> {
    text.parse().map_err(|error| format!("{error:#}"))
}

impl Command {
    pub async fn run(self, engine: impl Future<Output = Result<Engine>>, output: Output) -> Result<()> {
        match self {
            Self::Create { file, to, arch, from, image, without_image, without_nft } => {
                let (cluster, arches) = (only_cluster(&file.file)?, arch.into_iter().collect());
                let choices = BundleChoices { arches, from, images: image, without_images: without_image, without_nft };
                let bundle = engine.await?.create_bundle(&cluster, choices, &to).await?;
                show::data(output, &bundle, |bundle| format!("{}: {}\n", to.display(), summary(&bundle.contents)))
            }
            Self::List { bundle } => show::data(output, &Bundle::list(&bundle)?, |bundle| listing(&bundle.contents)),
            Self::Verify { bundle } => show::data(output, &Bundle::verify(&bundle)?, |Bundle { path, contents }| {
                format!("{} is intact: {}\n", path.display(), summary(contents))
            }),
            Self::Push { bundle, to, file } => {
                let spec = file.as_deref().map(only_cluster).transpose()?.map(|it| it.spec).unwrap_or_default();
                show::names(output, &engine.await?.push_bundle(&bundle, &spec, to.as_deref()).await?)
            }
        }
    }
}

fn only_cluster(file: &Path) -> Result<Cluster> {
    crate::import::load_one(file, "a bundle")
}

fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn summary(contents: &Contents) -> String {
    let (versions, arches) = (joined(contents.versions()), joined(contents.arches()));
    let size = HumanBytes(contents.entries.values().fold(0, |sum, entry| entry.size.saturating_add(sum)));
    format!("Kubernetes {versions} on {arches} for `{}`, {size} unpacked", contents.cluster.escape_debug())
}

fn listing(contents: &Contents) -> String {
    let mut rows = std::collections::BTreeMap::<_, std::collections::BTreeSet<Arch>>::new();
    for release in &contents.releases {
        let programs = release.programs.values().map(|program| format!("{} {}", program.name, program.version));
        let programs = programs.chain([format!("skeg {}", contents.skeg)]).map(|name| ("program", name));
        let images = [&release.sandbox, &release.coredns].map(|image| ("image", image.reference.clone()));
        programs.chain(images).for_each(|row| _ = rows.entry(row).or_default().insert(release.arch));
    }
    for (name, arches) in contents.images.iter().flat_map(|archive| &archive.names) {
        rows.entry(("image", name.clone())).or_default().extend(arches);
    }
    rows.extend(contents.files.keys().map(|name| (("file", name.clone()), Default::default())));
    let rows =
        rows.into_iter().map(|((kind, name), arches)| [kind.into(), name.escape_debug().to_string(), joined(arches)]);
    format!("{}\n{}", summary(contents), show::table(["KIND", "NAME", "FOR"], rows))
}
