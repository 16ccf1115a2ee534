//! `compare` on a folder of hosts.

use std::path::Path;

use anyhow::{bail, ensure};
use systoll_fleet::{Comparison, Fleet, Summary, files_of_one_host};
use systoll_report::fleet_tables::{self as tables, Table};
use systoll_rules::source::printable;

use super::page::Page;
use super::{Args, Format};
use crate::output::{Exit, Output, spreadsheet_text};

/// Of each table, and of the notes. JSON has all.
const ROWS_SHOWN: usize = 100;

#[derive(clap::Args)]
pub struct CanaryFlag {
    /// In a folder of hosts, those that have the change: names or patterns such as 'db-0*' [default: the folder's canaries.txt]
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    canaries: Vec<String>,
}

impl CanaryFlag {
    pub fn check_unused(&self) -> anyhow::Result<()> {
        ensure!(self.canaries.is_empty(), "--canaries needs a folder of hosts");
        Ok(())
    }

    /// Of one folder, or of an earlier and a later one. It warns of each damaged file.
    pub fn summary(&self, folders: &[&Path], limit: Option<f64>, output: &Output) -> anyhow::Result<Summary> {
        let fleet = match folders {
            [folder] => Fleet::read(folder, None, &self.canaries)?,
            [earlier, later] => Fleet::read(later, Some(earlier), &self.canaries)?,
            _ => bail!("name the one folder that holds all the hosts, or two: an earlier and a later one"),
        };
        for damaged in &fleet.damaged {
            output.warn(&printable(&format!("{} is left out: {}", damaged.file, damaged.reason)));
        }
        Summary::of(&fleet, limit)
    }
}

fn page(summary: &Summary) -> Page {
    let mut page = Page::default();
    let comparisons: Vec<&Comparison> = summary.comparisons.iter().collect();
    let (of_canaries, over_time): (Vec<&Comparison>, Vec<_>) = comparisons.iter().partition(|one| one.is_of_canaries());
    let all = [
        tables::groups(summary),
        tables::spreads(summary),
        tables::changes(&over_time),
        tables::changes(&of_canaries),
        tables::outliers(summary, None),
        tables::attestations(summary),
        tables::installed(summary),
    ];
    let most_rows = all.iter().map(|table| table.rows.len()).max().unwrap_or(0);
    for Table { heading, figures, rows } in all {
        page.add(&heading, figures, rows.into_iter().take(ROWS_SHOWN));
    }
    page.notes.push(tables::census(summary));
    let has = |is_counted: bool| summary.groups.iter().any(|group| group.setup.counted == is_counted);
    page.notes.extend(has(false).then(|| "Nanoseconds are timed.".to_owned()));
    page.notes.extend(has(true).then(|| "Instructions are counted under emulation.".to_owned()));
    let paired = of_canaries.iter().find(|one| one.design == systoll_fleet::Design::PairedControls);
    page.notes.extend(paired.map(|_| tables::EXPECTED.to_owned()));
    page.notes
        .extend((most_rows > ROWS_SHOWN).then(|| format!("Tables stop after {ROWS_SHOWN} rows; --json has all.")));
    page.notes.extend(tables::notes(summary));
    page.notes
        .extend(summary.damaged.iter().take(ROWS_SHOWN).map(|one| format!("Damaged, and left out: {}", one.file)));
    page.notes.extend(summary.fail_above.iter().flat_map(tables::gate_notes));
    page
}

/// A row for each host and probe.
fn csv(summary: &Summary) -> anyhow::Result<String> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record("host canary group kernel cpu rules_sha256 probe measure method per_call outlier".split(' '))?;
    let odd = summary.outliers.iter().flat_map(|one| one.probes.iter().map(|far| (&one.host, &far.probe)));
    let odd: std::collections::BTreeSet<_> = odd.collect();
    for (host, group) in summary.hosts.iter().filter_map(|host| Some((host, summary.groups.get(host.group? - 1)?))) {
        let (setup, number) = (&group.setup, group.group.to_string());
        let (rules, method) =
            (setup.rules_sha256.as_deref().unwrap_or(""), if setup.counted { "counted" } else { "timed" });
        for (probe, value) in &host.per_call {
            let [canary, outlier] = [host.canary, odd.contains(&(&host.name, probe))].map(|is_so| is_so.to_string());
            let value = value.to_string();
            let row = [
                &host.name,
                &canary,
                &number,
                &setup.kernel,
                &setup.cpu,
                rules,
                probe,
                setup.unit(),
                method,
                &value,
                &outlier,
            ];
            csv.write_record(row.map(spreadsheet_text))?;
        }
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

pub fn compare(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let folders: Vec<&Path> = args.results.iter().map(AsRef::as_ref).collect();
    for folder in &folders {
        let name = folder.display();
        ensure!(folder.exists(), "{name}: there is no such file or folder");
        ensure!(folder.is_dir(), "{name} is not a folder, and a folder of hosts is compared only with another");
        ensure!(
            files_of_one_host(folder).is_none(),
            "{name} holds one host's results; name two of them, or the folder above"
        );
    }
    ensure!(args.calls.is_none() && args.correlate.is_empty(), "--calls and --correlate are not for a folder of hosts");
    let summary = args.canaries.summary(&folders, args.fail_above, output)?;
    match args.format {
        Format::Text => output.result(|| summary.to_json(), || page(&summary).text())?,
        Format::Markdown => output.print(&page(&summary).markdown())?,
        Format::Csv => {
            output.print(&csv(&summary)?)?;
            output.note(&crate::output::paragraphs(
                &summary.fail_above.iter().flat_map(tables::gate_notes).collect::<Vec<_>>(),
            ));
        }
    }
    Ok(summary.fail_above.map_or(Exit::Fine, |gate| gate.judgement().into()))
}
