//! `audit cost`.

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::{Value, json};
use systoll_referee::count::{Count, count};
use systoll_referee::stage::Stage;
use systoll_rules::abi::Machine;
use systoll_rules::calls::Kernels;
use systoll_rules::cost::{Cost, HOT_CALLS, Model};
use systoll_rules::source::{Source, printable};
use systoll_rules::tune::Summary;

use super::flags::GuestFlags;
use super::input::{self, Tolerate};
use super::target::{self, TargetFlags};
use crate::output::{Exit, Output, table};

/// Show what each rule set adds to the hot calls: modelled, or counted in a guest.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  systoll audit cost --guest /etc/audit/rules.d audit.rules")]
pub struct Args {
    /// Files, folders or - for standard input; each is a set of its own [default: /etc/audit/rules.d]
    rules: Vec<PathBuf>,
    /// Also count instructions under emulation, with every file and user that the rules name in place.
    #[arg(long)]
    guest: bool,
    /// Go on past lines that auditctl refuses, as its -i does.
    #[arg(long)]
    keep_going: bool,
    #[command(flatten)]
    guest_flags: GuestFlags,
    #[command(flatten)]
    target: TargetFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let paths = input::or_default(&args.rules, &args.target);
    let (sources, mut target) = input::read_sets(&paths, &args.target)?;
    let all: Vec<&Source> = sources.iter().collect();
    let stage = args.guest.then(|| Stage::for_sources(&all, &target));
    if let Some(stage) = &stage {
        ensure!(target.machine == Machine::X86_64, "guests are x86_64, and the target is {}", target.machine);
        target = stage.as_target(&all, &target);
    }
    let loads = input::load_whole(&sources, &target, args.keep_going, Tolerate::NoStop)?;
    loads.iter().for_each(|load| input::warn_of_refusals(load, output));
    let tables = target.call_tables(Kernels::Target);
    let summaries: Vec<Summary> =
        loads.iter().map(|load| Summary::of(&load.set, &Model::new(&load.set, &target, &tables))).collect();
    let counted = stage.as_ref().map(|stage| {
        let sets: Vec<(&Source, &Stage)> = sources.iter().map(|source| (source, stage)).collect();
        anyhow::Ok(count(&args.guest_flags.guest(args.target.kernel)?, &sets, &|done, total| {
            output.progress("counting", done, total)
        })?)
    });
    let counted = counted.transpose()?;
    let counts = |index: usize| counted.as_ref().map(|counted| &counted.sets[index][..]);

    let json = || {
        let sets = summaries.iter().enumerate().map(|(index, summary)| {
            let mut set = summary_json(summary);
            set["name"] = json!(input::name_of(&paths[index]));
            set["refused"] = input::refusals_json(&loads[index]);
            for (call, count) in counts(index).unwrap_or_default().iter().enumerate() {
                set["calls"][call]["counted_instructions"] = json!(count.counted_instructions);
                set["calls"][call]["counted_rule_instructions"] = json!(count.counted_rule_instructions);
                set["calls"][call]["logged"] = json!(count.logged);
            }
            set
        });
        let guest = counted.as_ref().map(|counted| json!({ "kernel": counted.versions.kernel, "auditctl": counted.versions.auditctl, "floor": counted.floor }));
        json!({ "target": target::to_json(&target), "guest": guest, "sets": sets.collect::<Value>() })
    };
    let text = || {
        let sets = summaries
            .iter()
            .enumerate()
            .map(|(index, summary)| set_text(&input::name_of(&paths[index]), summary, counts(index)));
        let mut text = sets.collect::<String>()
            + "Costs are for one call, above those of one unrelated rule. Modelled time is for an Ice Lake CPU.\n";
        text.extend(counted.iter().map(|counted| {
            format!(
                "Counts are instructions under emulation on Linux {}; they show no cache misses.\n",
                printable(&counted.versions.kernel)
            )
        }));
        text
    };
    output.result(json, text)?;
    Ok(Exit::Fine)
}

fn set_text(name: &str, summary: &Summary, counts: Option<&[Count]>) -> String {
    let heading =
        ["call", "walked", "entered", "modelled time", "modelled instructions", "counted instructions", "whole call"];
    let mut rows = vec![heading.iter().take(if counts.is_some() { 7 } else { 5 }).map(ToString::to_string).collect()];
    for (index, (hot, cost)) in HOT_CALLS.iter().zip(&summary.costs).enumerate() {
        let mut row = vec![
            hot.name.to_owned(),
            cost.entries_walked.to_string(),
            cost.rules_entered.to_string(),
            modelled_cell(cost),
            format!("{:.0}", cost.modelled_instructions),
        ];
        if let Some(count) = counts.map(|counts| counts[index]) {
            row.push(format!("{:.0}{}", count.counted_rule_instructions, if count.logged { " (logged)" } else { "" }));
            row.push(format!("{:.0}", count.counted_instructions));
        }
        rows.push(row);
    }
    format!(
        "{}: {} rules, {} on the exit list\n{}\n",
        printable(name),
        summary.rules,
        summary.exit_list_entries,
        table(&rows)
    )
}

pub fn modelled_cell(cost: &Cost) -> String {
    if cost.logged { "logged".to_owned() } else { format!("{:.0} ns", cost.modelled_ns) }
}

pub fn summary_json(summary: &Summary) -> Value {
    let calls = HOT_CALLS.iter().zip(&summary.costs).map(|(hot, cost)| {
        json!({
            "call": hot.name,
            "entries_walked": cost.entries_walked,
            "rules_entered": cost.rules_entered,
            "modelled_instructions": cost.modelled_instructions.round(),
            "modelled_ns": (cost.modelled_ns * 10.0).round() / 10.0,
            "logged": cost.logged,
        })
    });
    json!({ "rules": summary.rules, "exit_list_entries": summary.exit_list_entries, "calls": calls.collect::<Value>() })
}
