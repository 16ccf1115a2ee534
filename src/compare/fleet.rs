//! `compare` on a folder of hosts.

use std::path::Path;

use anyhow::ensure;
use systoll_fleet::{Comparison, Design, Summary, files_of_one_host};
use systoll_measure::compare::Verdict;
use systoll_report::fleet_tables as tables;
use systoll_text::{listed, spreadsheet_text};

use super::flags::{Args, Format};
use crate::output::{Exit, Output, paragraphs};

/// Of each table, and of the notes. JSON has all.
const ROWS_SHOWN: usize = 100;

fn verdict_of(comparison: &Comparison) -> String {
    let all_are = |verdict: Verdict| comparison.changes.iter().all(|change| change.verdict == verdict);
    let found = [Verdict::Slower, Verdict::Faster].into_iter().filter_map(|verdict| {
        let changes = comparison.changes.iter().filter(|change| change.verdict == verdict);
        let probes = Vec::from_iter(changes.map(|it| format!("{} by {:.1}%", it.probe, it.change_percent.abs())));
        probes.first().map(|_| format!("{verdict} in {}", listed(&probes)))
    });
    let found = match Vec::from_iter(found) {
        found if !found.is_empty() => found.join("; "),
        _ if all_are(Verdict::NoInterval) => "there are too few hosts to tell".to_owned(),
        _ => "no difference is shown".to_owned(),
    };
    format!("{}; {found}.", tables::title(comparison))
}

fn page(summary: &Summary, format: Format, is_verbose: bool) -> String {
    let (of_canaries, over_time): (Vec<&Comparison>, Vec<_>) =
        summary.comparisons.iter().partition(|one| one.is_of_canaries());
    let changes = |comparisons| tables::changes(comparisons, format == Format::Text);
    let mut all = vec![changes(&of_canaries), changes(&over_time), tables::groups(summary)];
    all.extend(
        (is_verbose || format != Format::Text || summary.comparisons.is_empty()).then(|| tables::spreads(summary)),
    );
    all.extend([tables::outliers(summary, None), tables::attestations(summary), tables::installed(summary)]);
    let is_cut = all.iter().any(|table| table.rows.len() > ROWS_SHOWN);
    all.iter_mut().for_each(|table| table.rows.truncate(ROWS_SHOWN));
    let gate = summary.fail_above.iter().flat_map(tables::gate_notes);
    let verdicts = of_canaries.iter().chain(&over_time).take(ROWS_SHOWN).map(|one| verdict_of(one));
    let (verdict, mut notes) = (Vec::from_iter(gate.chain(verdicts).chain([tables::census(summary)])), Vec::new());
    let has = |is_counted: bool| summary.groups.iter().any(|group| group.setup.counted == is_counted);
    notes.extend(has(false).then(|| "Nanoseconds are timed.".to_owned()));
    notes.extend(has(true).then(|| "Instructions are counted under emulation.".to_owned()));
    notes.extend(
        of_canaries.iter().any(|one| one.design == Design::PairedControls).then(|| tables::EXPECTED.to_owned()),
    );
    notes.extend(is_cut.then(|| format!("Tables stop after {ROWS_SHOWN} rows; --json has all.")));
    notes.extend(tables::notes(summary));
    notes.extend(summary.damaged.iter().take(ROWS_SHOWN).map(|one| format!("Damaged, and left out: {}", one.file)));
    format.page(&[], &verdict) + "\n" + &format.page(&all, &notes)
}

/// A row for each host and probe.
fn csv(summary: &Summary) -> anyhow::Result<String> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record("host canary group kernel cpu rules_sha256 probe measure method per_call outlier".split(' '))?;
    let odd = summary.outliers.iter().flat_map(|one| one.probes.iter().map(|far| (&one.host, &far.probe)));
    let odd: std::collections::BTreeSet<_> = odd.collect();
    for (host, group) in summary.hosts.iter().filter_map(|host| Some((host, summary.groups.get(host.group? - 1)?))) {
        let (setup, number) = (&group.setup, group.group.to_string());
        let (rules, method) = (setup.rules_sha256.as_deref().unwrap_or(""), setup.method());
        for (probe, value) in &host.per_call {
            let [canary, outlier] = [host.canary, odd.contains(&(&host.name, probe))].map(|is_so| is_so.to_string());
            let of_host = [&host.name, &canary, &number, &setup.kernel, &setup.cpu, rules];
            let of_probe = [probe, method.unit(), method.word(), &value.to_string(), &outlier];
            csv.write_record(of_host.into_iter().chain(of_probe).map(spreadsheet_text))?;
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
    let summary = Summary::read(&folders, &args.canaries.canaries, args.fail_above, output)?;
    if args.format == Format::Csv {
        output.print(&csv(&summary)?)?;
        summary.fail_above.iter().for_each(|gate| output.note(&paragraphs(&tables::gate_notes(gate))));
    } else {
        output.show(&summary, |summary| page(summary, args.format, output.verbose))?;
    }
    Ok(summary.fail_above.map_or(Exit::Fine, |gate| gate.judgement().into()))
}
