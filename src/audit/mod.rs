//! The `audit` commands.

mod apply;
mod attest;
mod cache;
pub mod consent;
mod cost;
mod diff;
mod explain;
mod facts;
pub mod flags;
mod lint;
mod live;
mod log;
mod meaning;
mod sarif;
pub mod show;
pub mod target;
mod tune;
mod upgrade;
mod verify;

pub use cost::calibration_note;

use crate::output::{Exit, Output};

/// The commands under `audit`.
#[derive(clap::Subcommand)]
pub enum Command {
    Tune(tune::Args),
    Diff(diff::Args),
    Verify(verify::Args),
    Cost(cost::Args),
    Lint(lint::Args),
    Explain(explain::Args),
    Log(log::Args),
    Show(show::Args),
    Cache(cache::Args),
    Facts(facts::Args),
    Apply(apply::Args),
    Attest(attest::Args),
}

impl Command {
    pub fn run(self, output: &Output) -> anyhow::Result<Exit> {
        match self {
            Command::Tune(args) => tune::run(&args, output),
            Command::Diff(args) => diff::run(&args, output),
            Command::Verify(args) => verify::run(&args, output),
            Command::Cost(args) => cost::run(&args, output),
            Command::Lint(args) => lint::run(&args, output),
            Command::Explain(args) => explain::run(&args, output),
            Command::Log(args) => log::run(&args, output),
            Command::Show(args) => show::run(&args, output),
            Command::Cache(args) => cache::run(&args, output),
            Command::Facts(args) => facts::run(&args, output),
            Command::Apply(args) => apply::run(&args, output),
            Command::Attest(args) => attest::run(&args, output),
        }
    }
}
