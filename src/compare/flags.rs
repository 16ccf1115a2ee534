//! The flags of `compare`, some of which `report` shares.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use systoll_text::{Table, markdown};

use crate::output::paragraphs;

pub const NO_FLAME: &str = "--flame needs two results of `profile`";

/// How a comparison is laid out.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Markdown,
    /// The changes alone, a row each; for a folder of hosts, their times.
    Csv,
}

impl Format {
    /// As Markdown, or else as text. A table with no rows is left out.
    pub fn page(self, tables: &[Table], notes: &[String]) -> String {
        let tables = tables.iter().filter(|table| !table.rows.is_empty());
        if self == Format::Markdown {
            let notes = notes.iter().map(|note| format!("- {}\n", markdown(note)));
            return tables.map(|table| table.markdown() + "\n").chain(notes).collect();
        }
        tables.map(|table| table.text() + "\n").chain([paragraphs(notes)]).collect()
    }
}

/// Say whether saved results differ, by how much, and what differs between their machines.
#[derive(clap::Args)]
pub struct Args {
    /// Results of bench, campaign, why, bill, sleep, profile, mem or audit log, or output of perf stat; - is standard input. All are compared with the first. Or a folder of hosts.
    #[arg(value_name = "RESULT", required = true)]
    pub results: Vec<PathBuf>,
    /// How many calls one run under perf stat made. Counts with fractions are taken to be for one call already.
    #[arg(long, value_name = "N", value_parser = count)]
    pub calls: Option<f64>,
    /// Exit 1 if a probe is shown to be slower, and by more than this; exit 3 if it only seems so.
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub fail_above: Option<f64>,
    /// Pearson's r between two quantities, each PROBE or PROBE:MEASURE, across boots or else processes. Repeat it for more.
    #[arg(long, value_name = "X,Y", value_parser = two_names)]
    pub correlate: Vec<[String; 2]>,
    #[command(flatten)]
    pub canaries: CanaryFlag,
    /// For two profiles, write a differential flame graph to this SVG file.
    #[arg(long, value_name = "FILE")]
    pub flame: Option<PathBuf>,
    /// The layout of the result.
    #[arg(long, value_enum, default_value_t = Format::Text, conflicts_with = "json")]
    pub format: Format,
}

/// Which hosts of a folder have the change.
#[derive(clap::Args)]
pub struct CanaryFlag {
    /// In a folder of hosts, those that have the change: names or patterns such as 'db-0*' [default: the folder's canaries.txt]
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    pub canaries: Vec<String>,
}

fn count(text: &str) -> Result<f64, &'static str> {
    let count = text
        .replace('_', "")
        .parse()
        .ok()
        .filter(|count: &f64| *count >= 1.0 && count.fract() == 0.0 && !text.contains(".0"));
    count.ok_or("give a whole number above 0, such as 10000000 or 1e7")
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    let percent =
        text.trim_end_matches('%').parse().ok().filter(|percent: &f64| percent.is_finite() && *percent >= 0.0);
    percent.ok_or("give a percentage, such as 5% or 0.5%")
}

fn two_names(text: &str) -> Result<[String; 2], &'static str> {
    text.split_once(',')
        .map(|(x, y)| [x, y].map(|name| name.trim().to_owned()))
        .ok_or("name two quantities, such as getpid,getpid:cycles")
}

pub fn check_one_pipe(paths: &[PathBuf]) -> anyhow::Result<()> {
    ensure!(paths.iter().filter(|path| *path == Path::new("-")).count() < 2, "standard input can be read only once");
    Ok(())
}
