//! `bill`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use systoll_observe::bill::{Bill, Prices, RulePrice, RulesToPrice, Syscall};
use systoll_store::check_inputs_are_spared;
use systoll_text::units::{figure, time};
use systoll_text::{abridged, aligned, printable, table};
use systoll_trace::scope::Scope;

use crate::output::{Exit, Output, cells, paragraphs};
use crate::watching::WatchFlags;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const CALLS_SHOWN: usize = 12;
const RULES_SHOWN: usize = 5;

/// Count a workload's syscalls, and price what audit charges for them each second.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    watch: WatchFlags,
    /// Every process on this machine.
    #[arg(long, group = "subject")]
    all: bool,
    /// Run this, and count its calls and its children's. Its output goes to standard error.
    #[arg(last = true, value_name = "COMMAND", group = "subject")]
    command: Vec<OsString>,
    /// How long to count. A command that runs longer gets SIGTERM [default: 10s, or until the command ends]
    #[arg(long, value_name = "TIME", value_parser = crate::times::duration)]
    duration: Option<Duration>,
    /// Price the calls under these rules, which are not loaded [default: the loaded ones]
    #[arg(long, value_name = "RULES")]
    rules: Option<PathBuf>,
    /// Go on past lines that auditctl refuses, as its -i does.
    #[arg(long, requires = "rules")]
    keep_going: bool,
    /// Model times for the CPU on which `audit cost --live --calibrate` saved this file.
    #[arg(long, value_name = "FILE")]
    calibration: Option<PathBuf>,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let scope = match args.watch.scope()? {
        Some(scope) => scope,
        None if args.all => Scope::Machine,
        None if !args.command.is_empty() => Scope::Command(args.command.clone()),
        None => bail!("say what to count: -p PID, --cgroup PATH, --all, or -- COMMAND"),
    };
    let calibration = systoll_measure::calibrate::open(args.calibration.as_deref())?;
    let rules = match &args.rules {
        None => RulesToPrice::loaded(),
        Some(path) => Ok(RulesToPrice::read(path, args.keep_going, output)?),
    };
    check_inputs_are_spared()?;
    let mut bill = Bill::count(&scope, args.duration.or(args.command.is_empty().then_some(DEFAULT_DURATION)))?;
    bill.add_prices(rules, &calibration);
    args.watch.deliver(&bill, text, output)?;
    Ok(Exit::Fine)
}

fn calls_table(bill: &Bill) -> String {
    let mut rows = vec![cells(["call", "count", "a second", "audit, a call", "audit, a second"])];
    rows[0].truncate(if bill.price.is_some() { 5 } else { 3 });
    let price = |call: &Syscall| call.modelled_ns_per_second.unwrap_or(0.0);
    let mut syscalls: Vec<_> = bill.syscalls.iter().collect();
    syscalls.sort_by(|a, b| price(b).total_cmp(&price(a)));
    for call in syscalls.iter().take(CALLS_SHOWN) {
        let name = if call.abi == bill.arch { call.name.clone() } else { format!("{} ({})", call.name, call.abi) };
        let mut row = vec![name, call.count.to_string(), figure(call.per_second)];
        row.extend(call.modelled_ns_per_call.map(|ns| format!("{ns:.0} ns")));
        row.extend(call.modelled_ns_per_second.map(time));
        row.extend(call.logged.then(|| "logged".to_owned()));
        rows.push(row);
    }
    let more = syscalls.len().saturating_sub(CALLS_SHOWN);
    table(&rows) + &if more > 0 { format!("and {more} more; --json lists them\n") } else { String::new() }
}

fn price_text(price: &Prices) -> String {
    let [all, rules, fixed] =
        [price.modelled_ns_per_second, price.rule_ns_per_second, price.fixed_ns_per_second].map(time);
    let (name, percent) = (printable(&price.rules), price.modelled_ns_per_second / 1e7);
    let mut text = format!(
        "Under {name}, audit takes {all} of CPU time a second ({percent:.2}% of a CPU): {rules} in the rules, {fixed} of fixed work.\n"
    );
    for saving in &price.if_tuned {
        let (guard, saved) = (saving.guard, time(saving.saved_ns_per_second));
        text += &format!("A bundle of `audit tune --guard {guard}` for this workload would give back {saved}.\n");
    }
    text.extend(price.fastpath_saves_ns_per_second.map(|ns| match (price.has_fastpath, ns > 0.0) {
        (true, true) => format!("That is with the fast path, which gives back {}.\n", time(ns)),
        (true, false) => format!("That is with the fast path, which adds {} here.\n", time(-ns)),
        (false, true) => format!("`systoll fastpath` would give back {}, with the rules as they are.\n", time(ns)),
        (false, false) => String::new(),
    }));
    if price.logged_calls_per_second > 0.0 {
        let logged = figure(price.logged_calls_per_second);
        text += &format!("{logged} calls a second are logged. Writing their records costs more, and is not priced.\n");
    }
    let row = |rule: &RulePrice| {
        let (price, text) = (format!("  {}", time(rule.modelled_ns_per_second)), abridged(&rule.text, 80));
        [price].into_iter().chain(rule.place.as_deref().map(printable)).chain([printable(&text)]).collect()
    };
    let dearest: Vec<_> = price.by_rule.iter().take(RULES_SHOWN).map(row).collect();
    text.extend(dearest.first().map(|_| format!("\nDearest rules\n{}", aligned(&dearest, 0..1))));
    text + "\nPrices are modelled, for calls that succeed and touch nothing that is watched.\n"
        + &crate::audit::calibration_note(price.calibration, &price.calibration_cpu)
}

fn text(bill: &Bill) -> String {
    let (seconds, subject, calls) = (bill.duration_s, printable(&bill.subject), bill.total_calls);
    let rate = figure(calls as f64 / seconds);
    let mut text = format!("Counted in {seconds:.2} s for {subject}: {calls} calls, {rate} a second.\n\n");
    text.extend(bill.syscalls.first().map(|_| calls_table(bill) + "\n"));
    text.extend(bill.price.as_ref().map(price_text));
    if let Some(ns) = bill.counting_ns_per_call {
        let all = time(ns * calls as f64 / seconds);
        text += &format!(
            "Being counted cost the workload about {ns:.0} ns a call, {all} a second, so its own rates may be higher.\n"
        );
    }
    text + &paragraphs(&bill.notes)
}
