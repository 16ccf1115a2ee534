//! `audit cost`.

use std::path::PathBuf;

use systoll_audit::cost::{Costs, PricedSet, Request};
use systoll_guest::Guest;
use systoll_rules::calibration::Basis;
use systoll_rules::target::Target;
use systoll_text::{printable, table};

use super::flags::{GuestFlags, ReadingFlags, check_is_image};
use super::live::{self, LiveFlags};
use super::target::TargetFlags;
use crate::output::{Exit, Output, cells};

/// Show what each rule set adds to the hot calls: modelled, counted in a guest, or timed here.
#[derive(clap::Args)]
pub struct Args {
    /// Files, folders or - for standard input; each is a set of its own [default: /etc/audit/rules.d]
    rules: Vec<PathBuf>,
    /// Also count instructions under emulation, with every file and user that the rules name in place.
    #[arg(long)]
    guest: bool,
    /// Count with this module of `fastpath build` loaded in the guest.
    #[arg(long, value_name = "MODULE", requires = "guest")]
    fastpath: Option<PathBuf>,
    /// Also time the calls on this machine. Where audit is unused, each set is loaded in a confined trial, after asking.
    #[arg(long, id = "timing")]
    live: bool,
    #[command(flatten)]
    reading: ReadingFlags,
    #[command(flatten)]
    guest_flags: GuestFlags,
    #[command(flatten)]
    live_flags: LiveFlags,
    #[command(flatten)]
    target: TargetFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    args.fastpath.iter().try_for_each(|module| check_is_image(module))?;
    let guest = |target: &Target| {
        Ok(Guest {
            module: args.fastpath.clone(),
            ..args.guest_flags.guest(target.machine, args.target.wanted(target))?
        })
    };
    let request = Request {
        rules: &args.rules,
        keep_going: args.reading.keep_going,
        calibration: &args.live_flags.given_calibration()?,
        guest: args.guest.then_some(&guest),
        live: args.live.then(|| args.live_flags.request(output)),
    };
    output.show(&request.run(&args.target.host()?, output)?, text).map(|()| Exit::Fine)
}

fn text(result: &Costs) -> String {
    let mut text: String = result.sets.iter().map(|set| set_text(set, result.guest.is_some())).collect();
    text += "Costs are for one call, above those of one unrelated rule. They leave out the writing of records.\n";
    text.extend(result.fastpath.map(|state| {
        format!("The fast path is {state} here. The modelled costs are those without it, and `systoll fastpath` gives its saving.\n")
    }));
    text += &calibration_note(result.calibration.basis, &result.calibration.cpu);
    text.extend(result.guest.iter().map(|guest| {
        format!(
            "Counts are instructions under emulation on Linux {}{}; they show no cache misses.\n",
            printable(&guest.kernel),
            if guest.has_fastpath { " with the fast path" } else { "" }
        )
    }));
    let sets: Vec<_> = result.sets.iter().map(|set| (set.name.as_str(), &set.costs)).collect();
    text.extend(result.live.iter().map(|it| live::text(it, &sets)));
    text
}

fn set_text(PricedSet { name, costs, .. }: &PricedSet, is_counted: bool) -> String {
    let heading =
        ["call", "walked", "entered", "modelled time", "modelled instructions", "counted instructions", "whole call"];
    let mut rows = vec![cells(heading.into_iter().take(if is_counted { 7 } else { 5 }))];
    for call in &costs.calls {
        let cost = &call.modelled;
        let mut row = vec![
            call.call.clone(),
            cost.entries_walked.to_string(),
            cost.rules_entered.to_string(),
            live::modelled_cell(cost, call.counted.as_ref().map_or(cost.logged, |count| count.is_logged_in_model)),
            format!("{:.0}", cost.modelled_instructions),
        ];
        if let Some(count) = &call.counted {
            row.push(format!("{:.0}{}", count.counted_rule_instructions, if cost.logged { " (logged)" } else { "" }));
            row.push(format!("{:.0}", count.counted_instructions));
        }
        rows.push(row);
    }
    let (name, table) = (printable(name), table(&rows));
    format!("{name}: {} rules, {} on the exit list\n{table}\n", costs.rules, costs.exit_list_entries)
}

pub fn calibration_note(basis: Basis, cpu: &str) -> String {
    let cpu = printable(cpu);
    match basis {
        Basis::Uncalibrated => format!(
            "Modelled time is uncalibrated: it is for an {cpu} CPU. `audit cost --live --calibrate FILE` measures yours.\n"
        ),
        Basis::Trial => format!("Modelled time is calibrated for {cpu}.\n"),
        Basis::LoadedRules => {
            format!("Modelled time is roughly calibrated for {cpu}, from the rules that were loaded there.\n")
        }
    }
}
