//! `audit lint`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::ensure;
use systoll_audit::lint::{self, CodeSummary, Findings};
use systoll_rules::code::{Code, Severity};
use systoll_rules::emit::places;
use systoll_rules::lint::Finding;
use systoll_text::{abridged, aligned, counted, listed, printable};

use super::flags::ReadingFlags;
use super::sarif;
use super::target::TargetFlags;
use crate::output::{Exit, Output, cells};
use crate::words::one_of;

/// Of findings that differ only in their line, and of a long row of one warning, this many are shown whole.
const MAX_ALIKE_SHOWN: usize = 3;

/// Find the lines that do not load, never match, or do something else than they seem to.
#[derive(clap::Args)]
#[command(after_help = "Exits 1 on an error or a warning; notes alone leave it at 0.\n\
    A comment line `# systoll: allow CODE` silences a finding for the next rule, and `allow-file` for its file.")]
pub struct Args {
    /// Files, folders, - for standard input, or loaded: for the kernel's; several are one set [default: /etc/audit/rules.d]
    rules: Vec<PathBuf>,
    /// Silence the findings with these codes.
    #[arg(long, value_name = "CODES", value_delimiter = ',', hide_possible_values = true, value_parser = one_of(Code::ALL, Code::word))]
    allow: Vec<Code>,
    /// Print SARIF 2.1.0 in place of the text.
    #[arg(long)]
    sarif: bool,
    /// List the codes, and do nothing else.
    #[arg(long)]
    codes: bool,
    #[command(flatten)]
    reading: ReadingFlags,
    #[command(flatten)]
    target: TargetFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    ensure!(!(args.sarif && output.json), "choose one of --sarif and --json");
    if args.codes {
        let row = |it: &CodeSummary| cells([it.code.word(), it.severity.word(), &it.summary]);
        output.show(&lint::codes(), |all| aligned(&all.codes.iter().map(row).collect::<Vec<_>>(), 0..0))?;
        return Ok(Exit::Fine);
    }
    let result = lint::run(&args.rules, &args.allow, args.reading.keep_going, &args.target.host()?, output)?;
    match args.sarif {
        true => output.print_json(&format!("{:#}\n", sarif::of(&result.findings)))?,
        false => output.show(&result, |result| text(result, output.verbose))?,
    }
    Ok(match result.errors + result.warnings {
        0 if result.unjudged.is_empty() => Exit::Fine,
        0 => Exit::Undecided,
        _ => Exit::Different,
    })
}

fn text(result: &Findings, is_verbose: bool) -> String {
    let counts = [(result.errors, "error"), (result.warnings, "warning"), (result.notes, "note")];
    let counts: Vec<String> = counts.iter().filter(|it| it.0 > 0).map(|(count, noun)| counted(*count, noun)).collect();
    let found = if counts.is_empty() { "No findings".to_owned() } else { listed(&counts) };
    let silenced = if result.silenced > 0 { format!("; {} silenced", result.silenced) } else { String::new() };
    let lines = counted(result.lines, "line");
    // Notes, or a long row of one warning, would bury what must be mended.
    let hides_notes = !is_verbose && result.notes > 0 && result.errors + result.warnings > 0;
    let mut shown = Vec::from_iter(result.findings.iter().filter(|it| !hides_notes || it.severity != Severity::Note));
    let mut warnings = BTreeMap::<_, Vec<_>>::new();
    for finding in shown.iter().filter(|it| !is_verbose && it.severity == Severity::Warning) {
        warnings.entry(finding.code.word()).or_default().push(&finding.line);
    }
    warnings.retain(|_, lines| lines.len() > 2 * MAX_ALIKE_SHOWN);
    let mut left = BTreeMap::from_iter(warnings.keys().map(|code| (*code, 0..MAX_ALIKE_SHOWN)));
    shown.retain(|it| {
        it.severity != Severity::Warning || left.get_mut(it.code.word()).is_none_or(|it| it.next().is_some())
    });
    shown.sort_by_key(|it| it.severity != Severity::Error);
    let mut text = format!("{found} in {lines}, for {}{silenced}.\n\n{}", result.target, findings_text(&shown));
    for (code, lines) in &warnings {
        let rest = &lines[MAX_ALIKE_SHOWN..];
        text += &format!("{} more [{code}] at {}\n\n", rest.len(), printable(&places(rest.iter().copied())));
    }
    let hidden = [(!warnings.is_empty()).then_some("these"), hides_notes.then_some("the notes")];
    let hidden = Vec::from_iter(hidden.into_iter().flatten().map(str::to_owned));
    text.extend(hidden.first().map(|_| format!("--verbose shows {} too.", listed(&hidden))));
    let next = (result.errors == 0 && result.warnings > 0)
        .then_some("Next: mend them, or go on with `systoll audit tune`, which keeps the set's meaning.\n");
    text.trim_end().to_owned() + "\n" + next.unwrap_or_default()
}

fn findings_text(findings: &[&Finding]) -> String {
    let mut text = String::new();
    for alike in findings.chunk_by(|a, b| (a.code, &a.reason, &a.fix) == (b.code, &b.reason, &b.fix)) {
        let (whole, rest) = alike.split_at(alike.len().min(MAX_ALIKE_SHOWN));
        for Finding { code, severity, line, reason, fix, .. } in whole {
            text += &format!("{}: {severity}: {} [{code}]\n", line.place(), abridged(&printable(reason), 600));
            text.extend(line.text.chars().next().map(|_| format!("    {}\n", abridged(&printable(&line.text), 200))));
            text += &format!("    fix: {}\n\n", printable(fix));
        }
        text.extend(rest.first().map(|first| {
            format!("The same [{}] at {}\n\n", first.code, places(rest.iter().map(|finding| &finding.line)))
        }));
    }
    text
}
