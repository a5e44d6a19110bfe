//! `skeg capi`: hands each of clusterctl's commands to the library.

mod arguments;
pub mod show;

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use skeg_capi::{
    BadInput, Config, Delete, Describe, GenerateCluster, GenerateProvider, Init, Level, Log, Management, Move, Plans,
    Provider, ProviderType, Targets, TemplateSource, Upgrade,
};

use crate::arguments::{Global, Output};
use crate::show::{data, print, say};
pub use arguments::{Capi, respell};
use arguments::{Command, Generate, Providers, Waiting};

/// What all commands have.
struct Session<'a> {
    arguments: &'a Capi,
    global: &'a Global,
    log: Log,
}

fn bad<T>(message: &str) -> Result<T> {
    Err(BadInput(message.into()).into())
}

impl Providers {
    /// Those that are named, and the types that are declined with `-`.
    fn parse(&self) -> Result<(Vec<Provider>, Vec<ProviderType>)> {
        let lists = [
            (ProviderType::Core, self.core.as_slice()),
            (ProviderType::Bootstrap, &self.bootstrap),
            (ProviderType::ControlPlane, &self.control_plane),
            (ProviderType::Infrastructure, &self.infrastructure),
            (ProviderType::Ipam, &self.ipam),
            (ProviderType::RuntimeExtension, &self.runtime_extension),
            (ProviderType::Addon, &self.addon),
        ];
        let all = lists.into_iter().flat_map(|(kind, texts)| texts.iter().map(move |text| (kind, text)));
        let (declined, named): (Vec<_>, Vec<_>) =
            all.filter(|(_, text)| !text.is_empty()).partition(|(_, text)| *text == "-");
        // Upgrades were once written NAMESPACE/NAME:VERSION.
        let named =
            named.into_iter().map(|(kind, text)| kind.named(text.split_once('/').map_or(text, |(_, rest)| rest)));
        Ok((named.collect::<Result<_>>()?, declined.into_iter().map(|(kind, _)| kind).collect()))
    }
}

impl Waiting {
    fn deadline(&self) -> Option<Duration> {
        self.wait_providers.then(|| Duration::from_secs(self.wait_provider_timeout))
    }
}

impl Capi {
    pub async fn run(&self, global: &Global) -> Result<()> {
        let is_verbose = global.verbose > 0;
        let log = Log::new(move |level, line| {
            if level == Level::Step || is_verbose {
                say(line);
            }
        });
        Session { arguments: self, global, log }.run().await
    }
}

impl Session<'_> {
    async fn config(&self) -> Result<Config> {
        Config::load(self.arguments.config.as_deref().filter(|source| !source.is_empty())).await
    }

    async fn connect(&self, kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Management> {
        Ok(Management { timeout: self.global.timeout.0, ..Management::connect(kubeconfig, context).await? })
    }

    async fn management(&self) -> Result<Management> {
        self.connect(self.arguments.kubeconfig.as_deref(), self.arguments.kubeconfig_context.as_deref()).await
    }

    /// For what also works without a cluster, unless one is named.
    async fn any_management(&self) -> Result<Option<Management>> {
        let is_named = self.arguments.kubeconfig.is_some() || self.arguments.kubeconfig_context.is_some();
        self.management().await.map(Some).or_else(|error| if is_named { Err(error) } else { Ok(None) })
    }

    async fn run(&self) -> Result<()> {
        let (output, log) = (self.global.output, &self.log);
        match &self.arguments.command {
            Command::Init(arguments) => self.init(arguments).await,
            Command::Upgrade(arguments::Upgrade::Plan) => {
                data(output, &Plans::find(&self.config().await?, &self.management().await?, log).await?, show::plans)
            }
            Command::Upgrade(arguments::Upgrade::Apply { contract, providers, waiting }) => {
                let targets = match (contract, providers.parse()?.0) {
                    (Some(contract), providers) if providers.is_empty() => Targets::Contract(contract.clone()),
                    (None, providers) if !providers.is_empty() => Targets::Providers(providers),
                    _ => return bad("pass --contract, or name providers with their versions, but not both"),
                };
                let upgrade = Upgrade { targets, wait: waiting.deadline() };
                let steps = upgrade.run(&self.config().await?, &self.management().await?, log).await?;
                say(if steps.is_empty() { "the providers are up to date" } else { "the providers are upgraded" });
                data(output, &steps, |_| String::new())
            }
            Command::Delete { providers, all, include_namespace, include_crd } => {
                let (all, include_namespace, include_crds) = (*all, *include_namespace, *include_crd);
                let delete = Delete { providers: providers.parse()?.0, all, include_namespace, include_crds };
                let deleted = delete.run(&self.management().await?, log).await?;
                say(if deleted.is_empty() { "no provider is installed" } else { "the providers are deleted" });
                data(output, &deleted, |_| String::new())
            }
            Command::Generate(generate) => self.generate(generate).await,
            Command::Get(arguments::Get::Kubeconfig(cluster)) => {
                let text = self.management().await?.kubeconfig(cluster.namespace.as_deref(), &cluster.name).await?;
                match output {
                    Output::Json => {
                        crate::show::json(&serde_saphyr::from_str::<Value>(&text).ok().context("it is not YAML")?)
                    }
                    _ => print(format!("{}\n", text.trim_end())),
                }
            }
            Command::Describe(describe) => self.describe(describe).await,
            Command::Config(arguments::Config::Repositories) => {
                data(output, &show::repositories(self.config().await?.repositories()), |rows| {
                    show::repository_table(rows)
                })
            }
            Command::Move(arguments) => self.transfer(arguments).await,
        }
    }

    async fn init(&self, arguments: &arguments::Init) -> Result<()> {
        let ((providers, without), config) = (arguments.providers.parse()?, self.config().await?);
        let (target_namespace, wait) = (arguments.target_namespace.clone(), arguments.waiting.deadline());
        let init = Init { providers, without, target_namespace, wait, skip_validation: !arguments.validate };
        if arguments.instead.is_some() {
            let images = init.images(&config, self.any_management().await?.as_ref(), &self.log).await?;
            return data(self.global.output, &images, |images| {
                images.iter().map(|image| format!("{image}\n")).collect()
            });
        }
        let installed = init.run(&config, &self.management().await?, &self.log).await?;
        say("the management cluster has its providers");
        data(self.global.output, &installed, |_| String::new())
    }

    async fn generate(&self, generate: &Generate) -> Result<()> {
        let (output, log, config) = (self.global.output, &self.log, self.config().await?);
        match generate {
            Generate::Cluster(arguments) => {
                let generate = cluster_inputs(arguments)?;
                let management = self.any_management().await?;
                if arguments.list_variables {
                    return data(
                        output,
                        &generate.variables(&config, management.as_ref(), log).await?,
                        show::variables,
                    );
                }
                self.write(&generate.run(&config, management.as_ref(), log).await?, arguments.write_to.as_deref())
            }
            Generate::Provider { providers, target_namespace, describe, raw, write_to } => {
                let Ok([provider]) = <[_; 1]>::try_from(providers.parse()?.0) else {
                    return bad("name exactly one provider");
                };
                let generate =
                    GenerateProvider { provider, target_namespace: target_namespace.clone(), raw: *raw || *describe };
                let components = generate.run(&config, log).await?;
                match describe {
                    true => data(output, &components, show::components),
                    false => self.write(&components.objects, write_to.as_deref()),
                }
            }
            Generate::Yaml { from, list_variables } => {
                let template = skeg_capi::read_template(from, &config, log).await?;
                match list_variables {
                    true => data(output, &template.variables(), |all| show::list("Variables:", all.keys())),
                    false => self.write(&template.documents(&|name| config.variable(name))?, None),
                }
            }
        }
    }

    fn write(&self, objects: &[Value], file: Option<&Path>) -> Result<()> {
        let text = match self.global.output {
            Output::Json => {
                format!("{:#}\n", serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects}))
            }
            _ => skeg_capi::to_yaml(objects)?,
        };
        match file.filter(|file| *file != "-") {
            None => print(text),
            // A link, a pipe or a device must not be replaced.
            Some(file) if file.symlink_metadata().is_ok_and(|found| !found.is_file()) => {
                std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
            }
            Some(file) => skeg_capi::write_private(file, text.as_bytes()),
        }
    }

    async fn describe(&self, arguments: &arguments::Describe) -> Result<()> {
        let arguments::Describe::Cluster {
            cluster,
            show_conditions,
            show_machinesets,
            show_resourcesets,
            show_templates,
            echo,
            grouping,
            color,
            ..
        } = arguments;
        let describe = Describe {
            name: cluster.name.clone(),
            namespace: cluster.namespace.clone(),
            show_conditions: show_conditions.clone(),
            show_machine_sets: *show_machinesets,
            show_resource_sets: *show_resourcesets,
            show_templates: *show_templates,
            echo: *echo,
            ungrouped: !grouping,
        };
        let color = color.unwrap_or_else(|| std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none());
        data(self.global.output, &describe.run(&self.management().await?).await?, |root| show::tree(root, color))
    }

    async fn transfer(&self, arguments: &arguments::Moving) -> Result<()> {
        let arguments::Moving { namespace, dry_run, parallelism, to_kubeconfig, to_kubeconfig_context, .. } = arguments;
        let (moving, log) =
            (Move { namespace: namespace.clone(), dry_run: *dry_run, parallelism: *parallelism }, &self.log);
        let target = self.connect(to_kubeconfig.as_deref(), to_kubeconfig_context.as_deref());
        let account = match (&arguments.from_directory, &arguments.to_directory) {
            (Some(_), _) if self.arguments.kubeconfig.is_some() || self.arguments.kubeconfig_context.is_some() => {
                return bad("the source is the folder; name the target with --to-kubeconfig");
            }
            (Some(folder), _) => moving.from_directory(folder, &target.await?, log).await?,
            (_, Some(folder)) => moving.to_directory(&self.management().await?, folder, log).await?,
            _ if *dry_run => moving.preview(&self.management().await?, log).await?,
            _ => moving.between(&self.management().await?, &target.await?, log).await?,
        };
        data(self.global.output, &account, |account| show::account(account, *dry_run, self.global.verbose > 0))
    }
}

fn cluster_inputs(arguments: &arguments::GenerateCluster) -> Result<GenerateCluster> {
    let source = match (&arguments.from, &arguments.from_config_map) {
        (Some(url), _) => TemplateSource::Url(url.clone()),
        (_, Some(name)) => TemplateSource::ConfigMap {
            namespace: arguments.from_config_map_namespace.clone(),
            name: name.clone(),
            key: arguments.from_config_map_key.clone(),
        },
        _ => TemplateSource::Provider {
            provider: arguments
                .infrastructure
                .as_deref()
                .map(|text| ProviderType::Infrastructure.named(text))
                .transpose()?,
            flavor: arguments.flavor.clone(),
        },
    };
    Ok(GenerateCluster {
        name: arguments.name.clone(),
        source,
        namespace: arguments.target_namespace.clone(),
        kubernetes_version: arguments.kubernetes_version.clone(),
        control_planes: arguments.control_plane_machine_count,
        workers: arguments.worker_machine_count,
    })
}
