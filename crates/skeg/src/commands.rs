//! Hands each command to the engine, and its result to the output.

use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::CommandFactory;
use skeg_engine::{Engine, Options, RebootChoice, Subject};
use skeg_spec::{Cluster, Source, VersionRequest, WorkerPool, bad_input, refuse};
use skeg_state::{Folders, Location};

use crate::arguments::{Arguments, Command, Global, Image, Output, Waivers};
use crate::import::{self, load};
use crate::show::{self, print};
use crate::terminal::Terminal;

pub async fn run(Arguments { command, global }: Arguments) -> Result<ExitCode> {
    let terminal = Arc::new(Terminal::new(&global));
    let outcome = dispatch(command, &global, terminal.clone()).await;
    terminal.close();
    outcome
}

async fn dispatch(command: Command, global: &Global, terminal: Arc<Terminal>) -> Result<ExitCode> {
    let (output, engine) = (global.output, open_engine(global, command.waivers(), terminal.clone()));
    if output == Output::Markdown && !matches!(command, Command::Plan { .. }) {
        refuse!("only `plan` prints Markdown");
    }
    // HyperShift's commands take it for no limit.
    if global.timeout.0.is_zero() && !matches!(command, Command::Hypershift(_)) {
        refuse!("every wait has a deadline, so --timeout cannot be zero");
    }
    match command {
        Command::Init { name, provider } => {
            Cluster::named(&name).check()?;
            let starter = skeg_spec::starter(&provider, &name).context("there is no such provider")?;
            show::data(output, &serde_saphyr::from_str::<serde_json::Value>(&starter)?, |_| starter.clone())?;
        }
        Command::Validate(file) => {
            let clusters = import::with_problems(output, load(&file.file));
            let names: Vec<_> = clusters?.into_iter().map(|cluster| cluster.metadata.name).collect();
            let data = serde_json::json!({"clusters": names, "problems": []});
            show::data(output, &data, |_| names.iter().map(|name| format!("`{name}` is valid\n")).collect())?;
        }
        Command::Import(import) => import.run(output)?,
        Command::Manual { to } => crate::manual::write(Arguments::command(), &to)?,
        Command::Schema { crd } => {
            let schema = if crd { skeg_controller::crd() } else { skeg_spec::schema() };
            show::data(if output == Output::Text { Output::Json } else { output }, &schema, |_| String::new())?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "skeg", &mut script);
            print(script)?;
        }
        Command::Up { name, file, control_planes, workers, version, .. } => {
            let from_file = import::for_up(name.as_deref(), file, version, control_planes.or(workers).is_some())?;
            let (engine, name) = (engine.await?, name.as_deref().unwrap_or("skeg"));
            let cluster = match from_file {
                Some(cluster) => cluster,
                None => local_cluster(&engine, name, control_planes, workers, version).await?,
            };
            show::outcome(output, &engine.apply(&cluster).await?)?;
        }
        Command::Fetch(file) => {
            let (clusters, engine) = (load(&file.file)?, engine.await?);
            for cluster in &clusters {
                show::data(output, &engine.fetch(cluster).await?, |releases| show::releases(releases))?;
            }
        }
        Command::Adopt(adopt) => adopt.run(&engine.await?, output).await?,
        Command::Bundle(command) => command.run(engine, output).await?,
        Command::Plan { file, exit_code, .. } => {
            let (clusters, engine) = (load(&file.file)?, engine.await?);
            let mut proposals = Vec::new();
            for cluster in &clusters {
                let proposal = engine.plan(cluster).await?;
                if output != Output::Markdown {
                    show::data(output, &proposal, show::proposal)?;
                }
                proposals.push(proposal);
            }
            if output == Output::Markdown {
                print(crate::markdown::plans(&proposals))?;
            }
            let blocked = proposals.iter().any(|proposal| !proposal.plan.blockers.is_empty());
            let pending = exit_code && proposals.iter().any(skeg_engine::Proposal::has_changes);
            return Ok(ExitCode::from(if blocked {
                crate::FAILED
            } else if pending {
                crate::CHANGES_PENDING
            } else {
                0
            }));
        }
        Command::Apply { file, .. } => {
            let (clusters, engine) = (load(&file.file)?, engine.await?);
            for cluster in &clusters {
                show::outcome(output, &engine.apply(cluster).await?)?;
            }
        }
        Command::Render { file, secrets } => {
            let (clusters, engine, mut objects) = (load(&file.file)?, engine.await?, Vec::new());
            for cluster in &clusters {
                objects.extend(match skeg_render::managed::Managed::of(cluster) {
                    Some(managed) => managed.objects(),
                    None => engine.render(cluster, secrets).await?,
                });
            }
            show::objects(output, &objects)?;
        }
        Command::List { fleet } if fleet.kubeconfig.is_some() => crate::controller::list(&fleet, output).await?,
        Command::Status { name, fleet } if fleet.kubeconfig.is_some() => {
            crate::controller::status(&fleet, &name, output).await?
        }
        Command::History { name, fleet } if fleet.kubeconfig.is_some() => {
            crate::controller::history(&fleet, &name, output).await?
        }
        Command::Move(command) => command.run(&engine.await?, &*terminal, global).await?,
        Command::Controller(command) => command.run(options(global, Waivers::default())?).await?,
        Command::List { .. } => show::data(output, &engine.await?.list().await?, |clusters| show::list(clusters))?,
        Command::Status { name, .. } => show::data(output, &engine.await?.status(&name).await?, show::status)?,
        Command::Doctor(doctor) => return doctor.run(&engine.await?, output).await,
        Command::Defrag { name } => crate::doctor::defrag(&engine.await?, &name, output).await?,
        Command::History { name, .. } => {
            show::data(output, &engine.await?.history(&name).await?, |entries| show::history(entries))?
        }
        Command::Recipients { name, drop } => {
            show::names(output, &engine.await?.recipients(&name, drop.as_deref()).await?)?;
        }
        Command::Kubeconfig(kubeconfig) => kubeconfig.run(&engine.await?, output).await?,
        Command::Certs(certs) => certs.run(&engine.await?, output).await?,
        Command::Kubectl { words } => {
            let (name, arguments) = words.split_first().context("no cluster is named")?;
            let arguments = arguments.strip_prefix(&["--".to_owned()]).unwrap_or(arguments);
            return Err(engine.await?.kubectl(name).await?.args(arguments).exec().into());
        }
        Command::Ssh { name, node, command } => {
            return Err(engine.await?.shell(&name, node.as_deref(), &command).await?.exec().into());
        }
        Command::Logs { name, node, component, lines, follow } => {
            show::stream(engine.await?.logs(&name, node.as_deref(), component, lines, follow).await?).await?;
        }
        Command::Image(Image::Load { name, archive }) => {
            show::names(output, &engine.await?.load_image(&name, &archive).await?)?;
        }
        Command::Stop { name } => engine.await?.stop(&name).await?,
        Command::Start { name } => show::outcome(output, &engine.await?.start(&name).await?)?,
        Command::Reboot { name, nodes, if_needed, .. } => {
            let choice = match nodes {
                _ if if_needed => RebootChoice::Wanted,
                nodes if nodes.is_empty() => RebootChoice::All,
                nodes => RebootChoice::Named(nodes),
            };
            show::outcome(output, &engine.await?.reboot(&name, choice).await?)?;
        }
        Command::Rollback { name, .. } => show::outcome(output, &engine.await?.rollback(&name).await?)?,
        Command::Backup(backup) => backup.run(&engine.await?, output).await?,
        Command::Backups(inspect) => inspect.run(output).await?,
        Command::Restore(restore) => restore.run(&engine.await?, output).await?,
        Command::Fleet(command) => command.run(&engine.await?, &terminal, global).await?,
        Command::Capi(capi) => capi.run(global).await?,
        Command::Hypershift(command) => crate::hypershift::run(*command, &terminal, output).await?,
        Command::Delete { name, file, force } => {
            let (clusters, engine) = (file.as_deref().map(load).transpose()?, engine.await?);
            for subject in clusters.iter().flatten().map(Subject::File).chain(name.as_deref().map(Subject::Name)) {
                engine.delete(subject, force).await?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn open_engine(global: &Global, waivers: Waivers, terminal: Arc<Terminal>) -> Result<Engine> {
    let folders = Folders::from_env()?;
    let state = match (global.state.clone().filter(|url| !url.is_empty()), global.state_identity.clone()) {
        (None, _) => Location::Folder(folders.home.clone()),
        (Some(url), Some(identity)) => Location::S3 { url, identity, recipients: global.state_recipient.clone() },
        (Some(_), None) => {
            refuse!("state in a bucket needs an age key file in SKEG_STATE_IDENTITY");
        }
    };
    // Opening asks nothing of the store, so only the flags and variables that describe it can be wrong.
    let opened = Engine::open(folders, &state, terminal, options(global, waivers)?).await;
    opened.map_err(bad_input)
}

fn options(global: &Global, waivers: Waivers) -> Result<Options> {
    let default_source = match std::env::var("SKEG_SOURCE").unwrap_or_default().as_str() {
        "" => None,
        "upstream" => Some(Source::Upstream),
        "packages" => Some(Source::Packages),
        other => refuse!("SKEG_SOURCE is `{other}`; it must be `upstream` or `packages`"),
    };
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let command = std::iter::once("skeg".into()).chain(words).collect::<Vec<_>>().join(" ");
    let Waivers { delete_local_volumes, ignore_budgets, ignore_removed_apis, repin } = waivers;
    Ok(Options {
        command,
        default_source,
        timeout: global.timeout.0,
        delete_local_volumes,
        ignore_budgets,
        ignore_removed_apis,
        repin,
    })
}

/// What is not given stays as the cluster has it, so that a bare `up` never shrinks one.
async fn local_cluster(
    engine: &Engine,
    name: &str,
    control_planes: Option<u32>,
    workers: Option<u32>,
    version: Option<VersionRequest>,
) -> Result<Cluster> {
    let fresh = Cluster::named(name);
    fresh.check()?;
    let mut cluster = engine.last_applied(name).await?.unwrap_or(fresh);
    let spec = &mut cluster.spec;
    if !spec.provider.is_local() || spec.is_hosted() || (workers.is_some() && spec.workers.len() > 1) {
        refuse!("`{name}` was made from a file; change it with `skeg apply`");
    }
    spec.control_plane.replicas = control_planes.or(spec.control_plane.replicas);
    spec.version = version.or(spec.version);
    if workers.is_some() {
        let pool = spec.workers.pop().unwrap_or_else(|| WorkerPool { name: "worker".into(), ..WorkerPool::default() });
        spec.workers.push(WorkerPool { replicas: workers, ..pool });
    }
    cluster.check()?;
    Ok(cluster)
}
