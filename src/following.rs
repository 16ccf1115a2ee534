//! What the commands that follow a program share: choosing it, and showing its latencies and stacks.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use systoll_observe::flame::Stacks;
use systoll_observe::scope::Scope;
use systoll_stats::Summary;

use crate::output::{Output, aligned, cells, check_writable, save};
use systoll_units::whole_time;

const PROCESS_TIME: Duration = Duration::from_secs(5);
const BAR_WIDTH: u64 = 40;

#[derive(clap::Args)]
pub struct Followed {
    /// This process, with its threads and descendants.
    #[arg(short, long, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..), group = "subject")]
    pid: Option<i32>,
    /// How long to watch; a command that still runs then gets SIGTERM [default: 5s, or until the command ends]
    #[arg(long, value_name = "TIME", value_parser = crate::times::duration, requires = "subject")]
    duration: Option<Duration>,
    /// Run this, with its output going to standard error.
    #[arg(last = true, value_name = "COMMAND", group = "subject")]
    command: Vec<OsString>,
}

impl Followed {
    pub fn scope(&self) -> anyhow::Result<Option<Scope>> {
        let command = (!self.command.is_empty()).then(|| Scope::Command(self.command.clone()));
        let scope = self.pid.map(Scope::Process).or(command);
        scope.iter().try_for_each(Scope::check)?;
        Ok(scope)
    }

    pub fn required_scope(&self) -> anyhow::Result<Scope> {
        self.scope()?.context("say what to watch: -p PID, or -- COMMAND")
    }

    pub fn duration(&self) -> Option<Duration> {
        self.duration.or(self.pid.map(|_| PROCESS_TIME))
    }
}

pub fn summary_heading(first: &str) -> Vec<String> {
    cells([first, "count", "min", "median", "mean", "p90", "p99", "max"])
}

pub fn summary_row(name: &str, of: &Summary) -> Vec<String> {
    let times = [of.min_ns, of.median_ns, of.mean_ns, of.p90_ns, of.p99_ns, of.max_ns].map(whole_time);
    [format!("  {name}"), of.count.to_string()].into_iter().chain(times.into_iter().filter(|_| of.count > 0)).collect()
}

pub fn histogram(of: &Summary) -> String {
    let most = of.histogram.iter().map(|bin| bin.count).max().unwrap_or(0).max(1);
    let row = |bin: &systoll_stats::Bin| {
        let bar = "█".repeat((bin.count * BAR_WIDTH).div_ceil(most) as usize);
        vec![
            format!("  {}", whole_time(bin.from_ns)),
            "to".to_owned(),
            whole_time(bin.to_ns),
            bin.count.to_string(),
            bar,
        ]
    };
    aligned(&of.histogram.iter().map(row).collect::<Vec<_>>(), 0..4)
}

#[derive(clap::Args)]
pub struct StackFiles {
    /// Write a flame graph to this SVG file.
    #[arg(long, value_name = "FILE")]
    flame: Option<PathBuf>,
    /// Write folded stacks to this file, or with `-` in place of the result.
    #[arg(long, value_name = "FILE")]
    folded: Option<PathBuf>,
}

impl StackFiles {
    fn is_printed(&self) -> bool {
        self.folded.as_deref() == Some(Path::new("-"))
    }

    pub fn check(&self) -> anyhow::Result<()> {
        self.flame
            .iter()
            .chain(self.folded.iter().filter(|_| !self.is_printed()))
            .try_for_each(|path| check_writable(path))
    }

    /// Whether that has used standard output.
    pub fn write<'a>(&self, stacks: impl FnOnce() -> Stacks<'a>, title: &str, output: &Output) -> anyhow::Result<bool> {
        let Some(stacks) = (self.flame.is_some() || self.folded.is_some()).then(stacks) else { return Ok(false) };
        self.flame.iter().try_for_each(|path| save(path, stacks.svg(title).as_bytes()))?;
        match &self.folded {
            Some(_) if self.is_printed() => output.print_data(&stacks.folded()).map(|()| true),
            Some(path) => save(path, stacks.folded().as_bytes()).map(|()| false),
            None => Ok(false),
        }
    }
}
