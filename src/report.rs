//! `report`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chrono::{DateTime, Utc};
use systoll_page::Page;
use systoll_report::Sections;
use systoll_report::written::ReportWritten;
use systoll_store::check_writable;
use systoll_text::units::size;
use systoll_text::{counted, printable};

use crate::compare::flags::{CanaryFlag, check_one_pipe, percent};
use crate::output::{Exit, Output, indented};

const MOST_RESULTS: usize = 100;

/// Make one self-contained HTML page of saved results, to hand to others.
#[derive(clap::Args)]
pub struct Args {
    /// Files saved by -o or --json, bundles, traces, stacks, or a folder of hosts; - is standard input.
    #[arg(value_name = "RESULT", required = true)]
    results: Vec<PathBuf>,
    /// Write the page here; - is standard output.
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The page's heading, such as the number of a change ticket.
    #[arg(long, value_name = "TEXT", default_value = "systoll report")]
    title: String,
    /// Judge results of bench and campaign, or a folder of hosts, and exit as `compare` does.
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_above: Option<f64>,
    #[command(flatten)]
    canaries: CanaryFlag,
}

impl Args {
    fn check(&self, file: Option<&Path>, output: &Output) -> anyhow::Result<()> {
        ensure!(
            self.results.len() <= MOST_RESULTS,
            "there are more than {MOST_RESULTS} results, which is systoll's limit; for many hosts, name their folder"
        );
        check_one_pipe(&self.results)?;
        let Some(file) = file else {
            ensure!(!output.json, "the page and --json cannot both go to standard output; name a file with -o");
            return Ok(());
        };
        // `report -o *.json` would otherwise write over the first result.
        let is_result = file.extension().is_some_and(|extension| extension == "json");
        ensure!(!is_result, "-o names the page to write, and {} is a result's name; try report.html", file.display());
        check_writable(file)
    }
}

/// `SOURCE_DATE_EPOCH` makes a page that can be made again, byte for byte.
fn today() -> anyhow::Result<String> {
    let told = std::env::var("SOURCE_DATE_EPOCH")
        .ok()
        .map(|text| text.parse().ok().and_then(|it| DateTime::from_timestamp(it, 0)));
    let now = told.unwrap_or(Some(Utc::now())).context("SOURCE_DATE_EPOCH is no number of seconds")?;
    Ok(now.format("%Y-%m-%d").to_string())
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let file = Some(args.output.as_path()).filter(|path| *path != Path::new("-"));
    args.check(file, output)?;
    let mut found = Sections::read(&args.results, &args.canaries.canaries, args.fail_above, output)?;
    let approval = found.approval(&today()?);
    let (sections, damaged, exit) = (found.drain(), found.damaged, found.judgement.map_or(Exit::Fine, Exit::from));
    let byline = format!("Made by systoll {} from saved results.", env!("CARGO_PKG_VERSION"));
    let page = Page { title: args.title.clone(), byline, approval, sections };
    let html = page.html();
    let Some(file) = file else { return output.print(&html).map(|()| exit) };
    systoll_store::write(file, html.as_bytes())?;

    let facts = Vec::from_iter(page.approval.iter().map(|(name, value)| format!("{name}: {value}")));
    let sections = page.sections.into_iter().map(Into::into).collect();
    let written =
        ReportWritten { output: file.to_string_lossy().into_owned(), size_bytes: html.len(), sections, damaged };
    output.show(&written, |written| {
        let (sections, size) = (counted(written.sections.len(), "section"), size(written.size_bytes as u64));
        format!("Wrote {}: {sections}, {size}.\n{}", printable(&written.output), indented(2, &facts))
    })?;
    Ok(exit)
}
