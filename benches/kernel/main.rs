//! The checks of the kernel patches and of the module, all in guests. `scripts/check-kernel` runs this, and says how.
//!
//! This program is also the guests' init. It exits 1 if a target is missed.

#[path = "../../tests/common/mod.rs"]
mod common;
#[path = "../../crates/rules/tests/common/mod.rs"]
mod vocabulary;

mod churn;
mod counts;
mod events;
mod inputs;
mod inside;
mod kcore;
mod layout;
mod passed;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Part {
    Counts,
    Layout,
    Events,
    Churn,
    Published,
    ModuleCounts,
    ModuleEvents,
    ModuleChurn,
}

#[derive(Parser)]
#[command(bin_name = "scripts/check-kernel")]
pub struct Args {
    /// Has `corpus/*.rules` and `pairs.txt` [default: only the project's own sets]
    folder: Option<PathBuf>,
    /// Run these parts and no others.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Fewer probes, 20 random sets and not 200, and one minute of churn and not ten.
    #[arg(long)]
    quick: bool,
    /// Leave out a part if these inputs are those of its last pass in kernel/passed [default: all of them]
    #[arg(long, value_name = "INPUTS", value_delimiter = ',', num_args = 0.., require_equals = true)]
    if_changed: Option<Vec<passed::Input>>,
    /// Chooses the random sets, and the churn's steps.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The Debian kernel on which the module's counts and records are checked. 7.3 also chooses its own patches.
    #[arg(long, default_value = "6.12", value_parser = ["6.1", "6.12", "7.3"])]
    series: String,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Args {
    /// Linux 6.1 has no index.
    fn patched_series(&self) -> &'static str {
        if self.series == "7.3" { "7.3" } else { "6.12" }
    }
}

fn main() -> ExitCode {
    systoll_referee::agent::serve_if_guest();
    inside::serve_if_guest(layout::ROLE, layout::inside);
    inside::serve_if_guest(churn::ROLE, churn::inside);

    match check(&Args::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn check(args: &Args) -> anyhow::Result<bool> {
    let mut all_met = true;
    for part in Part::value_variants().iter().filter(|part| args.only.is_empty() || args.only.contains(part)) {
        let stamp = passed::Stamp::of(*part, args)?;
        let changed = stamp.changed();
        let is_watched = |watched: &[_], input| watched.is_empty() || watched.contains(input);
        if args.if_changed.as_ref().is_some_and(|watched| !changed.iter().any(|input| is_watched(watched, input))) {
            println!("{part:?}: NOT RUN. {}", passed::summary(&changed));
            continue;
        }
        let is_met = match part {
            Part::Counts => counts::index(args),
            Part::Layout => layout::check(args),
            Part::Events => events::check(
                args,
                &inputs::stock_and_indexed(args, systoll_referee::ROLE)?,
                "the stock and the indexed kernel",
            ),
            Part::Churn => churn::check(args),
            Part::Published => counts::published(args),
            Part::ModuleCounts => counts::module(args),
            Part::ModuleEvents => {
                events::check(args, &inputs::without_and_with_module(args)?, "a kernel without and with the module")
            }
            Part::ModuleChurn => churn::check_module(args),
        }?;
        stamp.record(is_met)?;
        all_met &= is_met;
    }
    Ok(all_met)
}
