//! What the commands that follow a program share: showing its latencies, its tasks and its stacks.

use std::path::{Path, PathBuf};

use systoll_formats::folded::Stacks;
use systoll_page::flame_file;
use systoll_report::task_tables::{self, Columns};
use systoll_stats::Summary;
use systoll_store::check_writable;
use systoll_text::units::whole_time;
use systoll_text::{aligned, table};
use systoll_trace::split::Task;

use crate::output::{Output, cells};

const BAR_WIDTH: u64 = 40;
const TASKS_SHOWN: usize = 15;

/// With a blank line after it. It is empty where no split was asked for.
pub fn tasks_text<T: Columns>(tasks: &[Task<T>]) -> String {
    let mut text = String::from_iter(tasks.first().map(|_| task_tables::table(tasks, TASKS_SHOWN).text()));
    if let more @ 1.. = tasks.len().saturating_sub(TASKS_SHOWN) {
        text += &format!("and {more} more; --json lists them\n");
    }
    if text.is_empty() { text } else { text + "\n" }
}

pub fn percentiles<'a>(named: impl IntoIterator<Item = (&'a str, &'a Summary)>) -> String {
    let row = |(name, of): (&str, &Summary)| {
        let times = [of.min_ns, of.median_ns, of.mean_ns, of.p90_ns, of.p99_ns, of.max_ns].map(whole_time);
        let times = times.into_iter().filter(|_| of.count > 0);
        [format!("  {name}"), of.count.to_string()].into_iter().chain(times).collect()
    };
    table(&headed(["", "count", "min", "median", "mean", "p90", "p99", "max"], named.into_iter().map(row)))
}

pub fn histogram(of: &Summary) -> String {
    let most = of.histogram.iter().map(|bin| bin.count).max().unwrap_or(0).max(1);
    let row = |bin: &systoll_stats::Bin| {
        let bar = "█".repeat((bin.count * BAR_WIDTH).div_ceil(most) as usize);
        let [from, to] = [bin.from_ns, bin.to_ns].map(whole_time);
        vec![format!("  {from}"), "to".to_owned(), to, bin.count.to_string(), bar]
    };
    aligned(&of.histogram.iter().map(row).collect::<Vec<_>>(), 0..4)
}

/// The flags that ask for the stacks as a flame graph or as folded text.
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
        let folded = self.folded.iter().filter(|_| !self.is_printed());
        self.flame.iter().chain(folded).try_for_each(|path| check_writable(path))
    }

    /// Whether that has used standard output.
    pub fn write<'a>(&self, stacks: impl FnOnce() -> Stacks<'a>, title: &str, output: &Output) -> anyhow::Result<bool> {
        let Some(stacks) = (self.flame.is_some() || self.folded.is_some()).then(stacks) else { return Ok(false) };
        self.flame.iter().try_for_each(|path| systoll_store::write(path, flame_file(&stacks, title).as_bytes()))?;
        match &self.folded {
            Some(_) if self.is_printed() => output.print_data(&stacks.folded()).map(|()| true),
            Some(path) => systoll_store::write(path, stacks.folded().as_bytes()).map(|()| false),
            None => Ok(false),
        }
    }
}

/// The rows of a table, under its heading.
pub fn headed<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = Vec<String>>) -> Vec<Vec<String>> {
    [cells(heading)].into_iter().chain(rows).collect()
}
