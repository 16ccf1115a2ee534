//! systoll: finds what every system call pays on Linux, says why, and removes the toll.
//!
//! This library is internal to the program and has no stable interface.

mod audit;
mod bench;
mod bill;
mod boot;
mod campaign;
mod clock;
mod compare;
mod dive;
mod examples;
mod fastpath;
mod following;
mod func;
mod headers;
mod manual;
mod mem;
mod metrics;
mod output;
mod overview;
mod probes;
mod profile;
mod report;
mod sleep;
mod terminal;
mod times;
mod watching;
mod why;
mod words;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use output::{Exit, Output};

/// Finds what every system call pays on Linux, says why, and removes the toll.
///
/// With no command, it shows this machine's toll on one screen.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 fine or same; 1 findings, different or regressed; 2 bad input or failure; 3 could not decide."
)]
struct Cli {
    /// Print one JSON object in place of the text.
    #[arg(long, global = true)]
    json: bool,
    /// Also print the details.
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Make audit rules cheaper; compare, price, check, explain and deploy them.
    #[command(subcommand)]
    Audit(audit::Command),
    Fastpath(fastpath::Args),
    Why(why::Args),
    Bill(bill::Args),
    Sleep(sleep::Args),
    Clock(clock::Args),
    Func(func::Args),
    Dive(dive::Args),
    Profile(profile::Args),
    Bench(bench::Args),
    Compare(compare::flags::Args),
    Campaign(campaign::Args),
    Metrics(metrics::Args),
    Report(report::Args),
    Mem(mem::Args),
    Boot(boot::Args),
    Headers(headers::Args),
    Manual(manual::Args),
}

/// The one source of the parser, the help, the manual pages and the completions.
pub fn definition() -> clap::Command {
    examples::add_to(Cli::command())
}

fn parse() -> Cli {
    definition().try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches)).unwrap_or_else(|error| {
        // It repeats the word at fault, which may be the name of someone's file, and clap does not wrap it.
        if error.use_stderr() {
            Output::default().note(&error.render().to_string());
            std::process::exit(Exit::Failure as i32);
        }
        error.exit()
    })
}

pub fn main() -> ExitCode {
    systoll_referee::agent::serve_if_guest();
    systoll_measure::serve_if_helper();
    systoll_deploy::watchdog::serve_if_watchdog();
    systoll_observe::serve_if_helper();
    let cli = parse();
    terminal::width(std::io::stdout()).into_iter().for_each(systoll_text::set_table_width);
    let output = Output { json: cli.json, verbose: cli.verbose, is_verbatim: false };
    let result = match cli.command {
        None => overview::run(&output),
        Some(Command::Audit(command)) => command.run(&output),
        Some(Command::Fastpath(args)) => fastpath::run(&args, &output),
        Some(Command::Why(args)) => why::run(&args, &output),
        Some(Command::Bill(args)) => bill::run(&args, &output),
        Some(Command::Sleep(args)) => sleep::run(&args, &output),
        Some(Command::Clock(args)) => clock::run(&args, &output),
        Some(Command::Func(args)) => func::run(&args, &output),
        Some(Command::Dive(args)) => dive::run(&args, &output),
        Some(Command::Profile(args)) => profile::run(&args, &output),
        Some(Command::Bench(args)) => bench::run(&args, &output),
        Some(Command::Compare(args)) => compare::run(&args, &output),
        Some(Command::Campaign(args)) => campaign::run(&args, &output),
        Some(Command::Metrics(args)) => metrics::run(&args, &output),
        Some(Command::Report(args)) => report::run(&args, &output),
        Some(Command::Mem(args)) => mem::run(&args, &output),
        Some(Command::Boot(args)) => boot::run(&args, &output),
        Some(Command::Headers(args)) => headers::run(&args, &output),
        Some(Command::Manual(args)) => manual::run(&args, definition(), &output),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        output.failure(&error);
        Exit::Failure
    }) as u8)
}
