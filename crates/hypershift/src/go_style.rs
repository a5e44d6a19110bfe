//! Makes clap take flags as HyperShift's own parser does.

use std::marker::PhantomData;

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

/// The last of a repeated flag wins, a switch also takes `=true` or `=false`, and empty text means unset.
pub fn adapt(command: Command) -> Command {
    command.args_override_self(true).mut_subcommands(adapt).mut_args(|flag| match flag.get_action() {
        ArgAction::SetTrue => (flag.action(ArgAction::Set).value_parser(BoolishValueParser::new()))
            .num_args(0..=1)
            .require_equals(true)
            .value_name("BOOL")
            .default_value("false")
            .default_missing_value("true")
            .hide_default_value(true)
            .hide_possible_values(true),
        _ if flag.get_default_values().iter().any(|value| value.is_empty()) => flag.hide_default_value(true),
        _ => flag,
    })
}

/// The flags of a command with which HyperShift makes or destroys cloud infrastructure, set apart by spaces.
pub trait CloudFlags {
    const WITH_VALUE: &str;
    const SWITCHES: &str;
}

/// Accepts the [`CloudFlags`] of `T`, so that existing scripts run, and remembers which were given.
pub struct Unused<T>(Vec<&'static str>, PhantomData<fn() -> T>);

impl<T> Unused<T> {
    pub fn notice(&self) -> Option<String> {
        let flags = self.0.join(", --");
        (!flags.is_empty()).then(|| format!("ignoring --{flags}: skeg neither makes nor destroys cloud infrastructure"))
    }
}

impl<T: CloudFlags> Args for Unused<T> {
    fn augment_args(command: Command) -> Command {
        let flags = |names: &'static str| names.split_whitespace().map(|name| Arg::new(name).long(name).hide(true));
        command.args(flags(T::WITH_VALUE)).args(flags(T::SWITCHES).map(|flag| flag.action(ArgAction::SetTrue)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T: CloudFlags> FromArgMatches for Unused<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let names = T::WITH_VALUE.split_whitespace().chain(T::SWITCHES.split_whitespace());
        let given = names.filter(|name| matches.value_source(name) == Some(ValueSource::CommandLine));
        Ok(Self(given.collect(), PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}
