//! A bill on the terminal.

use std::cmp::Reverse;
use std::path::Path;

use systoll_observe::bill::{Bill, PricedBy, Prices, Remedy, RemedyName, RulePrice, Syscall};
use systoll_text::units::{figure, percent, time, whole_time};
use systoll_text::{abridged, aligned, printable, table};

use crate::following::{headed, tasks_text};
use crate::output::{cells, paragraphs, pasted};

const CALLS_SHOWN: usize = 12;
const ERRORS_SHOWN: usize = 5;
const RULES_SHOWN: usize = 5;
const GUARDS: &str = "A guard is a `never` rule that ends the walk for calls which no rule logs. \
    `audit tune --guard safe` adds one for those that write no record of their own, and `audit tune --guard wide` for all.\n";

fn verdict(price: &Prices, subject: &str) -> String {
    let (all, rules) = (time(price.ns_per_second), printable(&price.rules));
    let margin = String::from_iter(price.margin_ns_per_second.map(|ns| format!(" ± {}", time(ns))));
    let (takes, how) = match price.basis {
        PricedBy::Measurement => ("takes", "measured by sampling"),
        PricedBy::ScaledModel => ("would take", "modelled, and scaled to what the loaded rules take"),
        PricedBy::Model => ("takes", "modelled"),
    };
    let share = price.cpu_share.map_or_else(|| "some".to_owned(), percent);
    let with = if price.has_fastpath { ", with the fast path" } else { "" };
    let mut text = format!(
        "Audit {takes} {share} of the CPU time of {subject}.\nThat is {all}{margin} a second under {rules}{with}, {how}.\n\n"
    );
    let parts = [
        ("walking the rules", price.rule_ns_per_second),
        ("fixed work, whatever the rules", price.fixed_ns_per_second),
        ("writing records", price.records.writing_ns_per_second),
        ("kauditd, for those records", price.records.kauditd_ns_per_second),
        ("auditd, for those records", price.records.auditd_ns_per_second),
        ("and off the CPU, waiting for the backlog", price.records.backlog_wait_ns_per_second),
    ];
    let rows = parts.iter().filter(|part| part.1 > 0.0).map(|(name, ns)| vec![format!("  {name}"), time(*ns)]);
    text += &table(&Vec::from_iter(rows));
    text.trim_end().to_owned() + "\n\n"
}

fn remedies_text(price: &Prices) -> String {
    let row = |remedy: &Remedy| {
        let name = match remedy.name {
            RemedyName::Tune => "tuning",
            RemedyName::GuardSafe => "tuning with a safe guard",
            RemedyName::GuardWide => "tuning with a wide guard",
            RemedyName::Fastpath => "the fast path",
            RemedyName::CutRecords => "logging less",
        };
        let share = remedy.cpu_share.map_or_else(|| time(remedy.saved_ns_per_second), percent);
        let up_to = if remedy.name == RemedyName::CutRecords { "up to " } else { "" };
        vec![format!("  {name}"), format!("{up_to}{share}"), printable(&remedy.gives_up)]
    };
    let rows = headed(["Remedy", "gives back", "gives up"], price.remedies.iter().map(row));
    let guards = match price.remedies.iter().any(has_guard) {
        true => GUARDS,
        false => "",
    };
    let mut text = String::from_iter(price.remedies.first().map(|_| aligned(&rows, 1..2) + guards + "\n"));
    if let Some(ns @ ..0.0) = price.fastpath_saves_ns_per_second.filter(|_| price.has_fastpath) {
        text += &format!("The fast path adds {} a second here, since most calls may match a rule.\n\n", time(-ns));
    }
    text
}

fn has_guard(remedy: &Remedy) -> bool {
    matches!(remedy.name, RemedyName::GuardSafe | RemedyName::GuardWide)
}

/// `file` is where the bill is saved.
fn next_text(bill: &Bill, file: Option<&Path>) -> String {
    let Some(price) = &bill.price else { return String::new() };
    let mut worthwhile = Vec::from_iter(price.remedies.iter().filter(|remedy| remedy.is_worthwhile));
    // A guard gives something up, so it comes after any tuning that is worth it without one.
    worthwhile.sort_by_key(|remedy| has_guard(remedy));
    let command = |remedy: &Remedy| match file.filter(|_| remedy.name == RemedyName::Tune || has_guard(remedy)) {
        Some(file) => format!("`{} --workload {}`", remedy.command, pasted(&file.to_string_lossy())),
        None => format!("`{}`", remedy.command),
    };
    match worthwhile[..] {
        [] => "No remedy gives back 1% of the CPU time, so none is worth it here.\n\
            Next: `systoll profile`, with the same workload, shows what else takes its CPU time.\n"
            .to_owned(),
        [best, other, ..] if best.name == RemedyName::Fastpath => {
            format!("Next: {}, or if you cannot build and load a module, {}\n", command(best), command(other))
        }
        [best, ..] => format!("Next: {}\n", command(best)),
    }
}

fn calls_table(bill: &Bill) -> String {
    let (is_timed, is_priced) = (bill.subtracted_ns_per_call.is_some(), bill.price.is_some());
    let mut heading = cells(["call", if is_timed { "calls" } else { "count" }, "errors"]);
    heading.extend(cells(if is_timed { vec!["median", "p99", "on a CPU", "off it"] } else { vec!["a second"] }));
    heading.extend(cells(is_priced.then_some("audit each")));
    let mut syscalls: Vec<_> = bill.syscalls.iter().collect();
    syscalls.sort_by_key(|call| Reverse((call.on_cpu_ns, call.modelled_ns_per_second.map(|ns| ns as u64))));
    let row = |call: &&Syscall| {
        let name = abridged(&bill.title_of(call), 16) + if call.logged { "*" } else { "" };
        let mut row = vec![name, call.count.to_string(), call.errors.to_string()];
        let times = [call.median_ns, call.p99_ns, call.on_cpu_ns, call.off_cpu_ns];
        row.extend(times.iter().filter(|_| is_timed).map(|ns| ns.map(whole_time).unwrap_or_default()));
        row.extend((!is_timed).then(|| figure(call.per_second)).into_iter().chain(call.modelled_ns_per_call.map(time)));
        row
    };
    let mut text = table(&Vec::from_iter([heading].into_iter().chain(syscalls.iter().take(CALLS_SHOWN).map(row))));
    if let more @ 1.. = syscalls.len().saturating_sub(CALLS_SHOWN) {
        text += &format!("and {more} more; --json lists them\n");
    }
    text.extend(syscalls.iter().take(CALLS_SHOWN).any(|call| call.logged).then_some("* A rule logs some of these.\n"));
    text + "\n"
}

fn errors_text(bill: &Bill) -> String {
    let errnos = bill.syscalls.iter().flat_map(|call| call.errnos.iter().map(move |(name, count)| (count, call, name)));
    let mut errors = Vec::from_iter(errnos);
    errors.sort_by_key(|error| Reverse(error.0));
    let rows = errors.into_iter().take(ERRORS_SHOWN);
    let rows =
        Vec::from_iter(rows.map(|(count, call, name)| vec![format!("  {count}"), bill.title_of(call), name.clone()]));
    String::from_iter(rows.first().map(|_| format!("Commonest errors\n{}\n", aligned(&rows, 0..1))))
}

fn rules_text(price: &Prices) -> String {
    let row = |rule: &RulePrice| {
        let place = rule.place.as_deref().map(|place| place.rsplit('/').next().unwrap_or(place));
        let words = String::from_iter(place.map(|place| format!("{place}: "))) + &rule.text;
        vec![format!("  {}", time(rule.modelled_ns_per_second)), printable(&abridged(&words, 68))]
    };
    let rows = Vec::from_iter(price.by_rule.iter().take(RULES_SHOWN).map(row));
    String::from_iter(rows.first().map(|_| format!("Dearest rules, a second\n{}\n", aligned(&rows, 0..1))))
}

fn method_text(bill: &Bill) -> String {
    let mut text = String::new();
    if let Some(ns) = bill.counting_ns_per_call {
        text += &format!("Being counted cost each call about {}, which lowers a busy workload's rates.", time(ns));
        text.extend(
            bill.subtracted_ns_per_call.map(|ns| format!(" {} of that is taken off each time.", whole_time(ns))),
        );
        text.push('\n');
    }
    text.extend(bill.price.as_ref().map(|price| match price.basis {
        PricedBy::Model => crate::audit::calibration_note(price.calibration, &price.calibration_cpu),
        _ => "The prices of calls, rules and remedies are modelled, and scaled to the measurement.\n".to_owned(),
    }));
    text
}

pub fn text(bill: &Bill, file: Option<&Path>, is_verbose: bool) -> String {
    let (seconds, subject, calls) = (bill.duration_s, printable(&bill.subject), bill.total_calls);
    let mut text = String::from_iter(bill.price.as_ref().map(|price| verdict(price, &subject) + &remedies_text(price)));
    text +=
        &format!("In {seconds:.2} s, {subject} made {calls} calls, {} a second.\n\n", figure(calls as f64 / seconds));
    text.extend(bill.syscalls.first().map(|_| calls_table(bill)));
    text += &(errors_text(bill) + &tasks_text(&bill.tasks));
    text.extend(bill.price.as_ref().filter(|_| is_verbose).map(rules_text));
    text + &method_text(bill) + &paragraphs(&bill.notes) + &next_text(bill, file)
}
