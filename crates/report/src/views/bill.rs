//! `bill`.

use systoll_observe::bill::{Bill, PricedBy, Prices, Remedy, Syscall};
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Bar, Basis, Blocks, Section, Series};
use systoll_rules::calibration;
use systoll_text::units::{percent, time, whole_time};

use super::ranking;
use crate::task_tables;
use crate::words::{many, ns, whole};

const CALLS_SHOWN: usize = 12;
const RULES_SHOWN: usize = 6;

fn add_prices(Section { headline, body, .. }: &mut Section, price: &Prices) {
    let (paid, records) = (price.ns_per_second, price.records);
    let basis = if price.basis == PricedBy::Measurement { Basis::Sampled } else { Basis::Modelled };
    let share = price.cpu_share.map(|share| format!("{} of the workload's", percent(share)));
    let share = share.unwrap_or_else(|| format!("{} of one CPU", percent(paid / 1e9)));
    *headline += &format!(" Audit takes {} of CPU time each second, or {share} ({}).", time(paid), basis.words());
    body.tile("Audit takes a second", &time(paid), basis);
    let parts = [
        ("walking the rules", price.rule_ns_per_second),
        ("fixed work", price.fixed_ns_per_second),
        ("writing records", records.writing_ns_per_second),
        ("kauditd and auditd", records.kauditd_ns_per_second + records.auditd_ns_per_second),
        ("waiting for the backlog", records.backlog_wait_ns_per_second),
    ];
    let bars =
        parts.into_iter().filter(|part| part.1 > 0.0).map(|(name, ns)| Bar::new(name, Series::Main, ns, time(ns)));
    let model = match price.basis {
        PricedBy::Model if price.calibration == calibration::Basis::Uncalibrated => "not calibrated",
        PricedBy::Model => "calibrated",
        _ => "scaled to what the loaded rules took",
    };
    let caption = format!("Under {}; the model is {model}.", price.rules);
    body.figure("Audit's time each second", basis, &caption, ranking(bars.collect()));
    let row = |remedy: &Remedy| {
        let share = remedy.cpu_share.map(percent).unwrap_or_default();
        vec![remedy.command.clone(), time(remedy.saved_ns_per_second), share, remedy.gives_up.clone()]
    };
    let columns = [(Code, "Remedy"), (Number, "Gives back a second"), (Number, "Of the CPU time"), (Text, "Gives up")];
    body.table("The remedies", Some(Basis::Modelled), &columns, price.remedies.iter().map(row).collect());
}

fn add_latencies(body: &mut Blocks, bill: &Bill) {
    let mut calls = Vec::from_iter(bill.syscalls.iter().filter(|call| call.total_ns.is_some()));
    calls.sort_by_key(|call| std::cmp::Reverse(call.on_cpu_ns));
    let row = |call: &Syscall| {
        let times = [call.median_ns, call.p99_ns, call.on_cpu_ns, call.off_cpu_ns];
        [bill.title_of(call)].into_iter().chain(times.map(|ns| ns.map(whole_time).unwrap_or_default())).collect()
    };
    let columns = [(Text, "Call"), (Number, "Median"), (Number, "p99"), (Number, "On a CPU"), (Number, "Off it")];
    body.table("Latency", Some(Basis::Timed), &columns, calls.into_iter().take(2 * CALLS_SHOWN).map(row).collect());
}

fn row(bill: &Bill, call: &Syscall) -> Vec<String> {
    let name = call.name.clone() + if call.logged { " (logged)" } else { "" };
    let [each, all] = [call.modelled_ns_per_call.map(ns), call.modelled_ns_per_second.map(time)];
    let errors = bill.counted_by.map_or_else(|| "not counted".to_owned(), |_| whole(call.errors as f64));
    let counts = [whole(call.count as f64), whole(call.per_second), errors];
    [name].into_iter().chain(counts).chain([each, all].map(Option::unwrap_or_default)).collect()
}

pub fn view(bill: &Bill) -> Section {
    let (calls, seconds) = (bill.total_calls as f64, bill.duration_s);
    let headline = format!("{} by {} in {seconds:.2} s.", many(calls, "system call"), bill.subject);
    let mut section = Section::new("The bill", None, &headline);
    section.body.tile("Calls a second", &whole(calls / seconds), Basis::Counted);
    bill.price.iter().for_each(|price| add_prices(&mut section, price));
    let (body, (first, rest)) = (&mut section.body, bill.syscalls.split_at(CALLS_SHOWN.min(bill.syscalls.len())));
    let mut columns = vec![(Text, "Call"), (Number, "Counted"), (Number, "A second"), (Number, "Errors")];
    if bill.price.is_some() {
        columns.extend([(Number, "Audit a call, modelled"), (Number, "Audit a second, modelled")]);
    }
    body.table("The calls", Some(Basis::Counted), &columns, first.iter().map(|call| row(bill, call)).collect());
    body.folded("The other calls", &|inner| {
        inner.table("", Some(Basis::Counted), &columns, rest.iter().map(|call| row(bill, call)).collect())
    });
    add_latencies(body, bill);
    task_tables::add(body, "Calls, by task", Basis::Counted, &bill.tasks);
    let rules =
        bill.price.iter().flat_map(|price| &price.by_rule).take(RULES_SHOWN).map(|rule| {
            vec![rule.place.clone().unwrap_or_default(), rule.text.clone(), time(rule.modelled_ns_per_second)]
        });
    let columns = [(Text, "Line"), (Code, "Rule"), (Number, "A second")];
    body.table("The dearest rules", Some(Basis::Modelled), &columns, rules.collect());
    if bill.lost_calls > 0 {
        body.text(&format!("{} were lost while counting.", many(bill.lost_calls as f64, "call")));
    }
    body.list("Notes", Text, bill.notes.clone());
    section
}
