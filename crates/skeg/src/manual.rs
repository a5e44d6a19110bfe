//! Manual pages, made from the same text as `--help`.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Arg, Command};

const EXIT_STATUS: &str = "0 when done, 1 on failure, 2 for bad input, and 3 when plan --exit-code finds changes.";

/// Writes `skeg.1`, and a page such as `skeg-bundle-create.1` for each command.
pub fn write(mut root: Command, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    root = root.disable_help_subcommand(true);
    root.build();
    let mut pending = vec![("skeg".to_owned(), root)];
    while let Some((name, mut command)) = pending.pop() {
        let path = folder.join(format!("{name}.1"));
        std::fs::write(&path, page(&name, &mut command)).with_context(|| format!("cannot write {}", path.display()))?;
        pending.extend(shown(&command).map(|inner| (format!("{name}-{}", inner.get_name()), inner.clone())));
    }
    Ok(())
}

fn shown(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|inner| !inner.is_hide_set())
}

fn page(name: &str, command: &mut Command) -> String {
    let about = |command: &Command| roff(command.get_about().map(ToString::to_string).unwrap_or_default());
    let usage = command.render_usage().to_string();
    let mut page = format!(".TH {} 1 \"\" \"skeg {}\"\n", roff(name.to_uppercase()), env!("CARGO_PKG_VERSION"));
    _ = writeln!(page, ".SH NAME\n{} \\- {}", roff(name), about(command));
    _ = writeln!(page, ".SH SYNOPSIS\n{}", roff(usage.trim_start_matches("Usage: ")));
    let entries = |heading, entries: Vec<(String, String)>| match entries.is_empty() {
        true => String::new(),
        false => entries
            .iter()
            .fold(format!(".SH {heading}\n"), |text, (term, help)| format!("{text}.TP\n\\fB{term}\\fR\n{help}\n")),
    };
    let commands = shown(command).map(|inner| (roff(format!("{name}-{}(1)", inner.get_name())), about(inner)));
    page += &entries("COMMANDS", commands.collect());
    // The flags of every command are on the first page alone.
    let is_own = |argument: &&Arg| !argument.is_hide_set() && (name == "skeg" || !argument.is_global_set());
    page += &entries("OPTIONS", command.get_arguments().filter(is_own).map(option).collect());
    let (heading, text) = if name == "skeg" { ("EXIT STATUS", EXIT_STATUS) } else { ("SEE ALSO", "skeg(1)") };
    format!("{page}.SH {heading}\n{}\n", roff(text))
}

fn option(argument: &Arg) -> (String, String) {
    let short = argument.get_short().filter(|_| argument.get_long().is_some()).map(|short| format!("-{short}, "));
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    let mut add = |label: &str, values: Vec<String>| {
        if argument.get_action().takes_values() && !values.is_empty() {
            _ = write!(help, " [{label}: {}]", values.join(", "));
        }
    };
    add("one of", argument.get_possible_values().iter().map(|value| value.get_name().into()).collect());
    add("default", argument.get_default_values().iter().map(|value| value.display().to_string()).collect());
    add("variable", argument.get_env().iter().map(|name| name.display().to_string()).collect());
    (roff(format!("{}{argument}", short.unwrap_or_default())), roff(help))
}

/// Text that roff takes for text, on one line.
fn roff(text: impl AsRef<str>) -> String {
    let line = text.as_ref().split_whitespace().collect::<Vec<_>>().join(" ").replace('\\', "\\e").replace('-', "\\-");
    if line.starts_with(['.', '\'']) { format!("\\&{line}") } else { line }
}
