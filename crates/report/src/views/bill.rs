//! `bill`.

use systoll_observe::bill::{Bill, Prices, Syscall};
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Bar, Basis, Section, Series};
use systoll_rules::calibration;
use systoll_text::units::{percent, time};

use super::ranking;
use crate::words::{many, ns, whole};

const CALLS_SHOWN: usize = 12;
const RULES_SHOWN: usize = 6;

fn add_prices(Section { headline, body, .. }: &mut Section, price: &Prices) {
    let paid = price.modelled_ns_per_second;
    let share = percent(paid / 1e9);
    *headline += &format!(" Audit takes {} of CPU time each second, or {share} of one CPU (modelled).", time(paid));
    body.tile("Audit takes a second", &time(paid), Basis::Modelled);
    let mut bars = vec![Bar::new("as it is", Series::Base, paid, time(paid))];
    for (side, tuned) in (1..).zip(&price.if_tuned) {
        let (guard, left) = (tuned.guard, tuned.modelled_ns_per_second);
        body.tile(&format!("Saved with guard {guard}"), &time(tuned.saved_ns_per_second), Basis::Modelled);
        bars.push(Bar::new(&format!("tuned, guard {guard}"), Series::nth(side), left, time(left)));
    }
    let model = if price.calibration == calibration::Basis::Uncalibrated { "not calibrated" } else { "calibrated" };
    let (rules, fixed, logged) = (&price.rules, time(price.fixed_ns_per_second), price.logged_calls_per_second);
    let mut caption = format!("Under {rules}; the model is {model}. {fixed} of it is audit's fixed work. ");
    if logged > 0.0 {
        caption += &format!("Writing records, for {} a second, is not priced.", many(logged, "call"));
    }
    body.figure("Audit's CPU time each second", Basis::Modelled, &caption, ranking(bars));
}

fn row(call: &Syscall) -> Vec<String> {
    let name = call.name.clone() + if call.logged { " (logged)" } else { "" };
    let [each, all] = [call.modelled_ns_per_call.map(ns), call.modelled_ns_per_second.map(time)];
    vec![name, whole(call.count as f64), whole(call.per_second), each.unwrap_or_default(), all.unwrap_or_default()]
}

pub fn view(bill: &Bill) -> Section {
    let (calls, seconds) = (bill.total_calls as f64, bill.duration_s);
    let headline = format!("{} by {} in {seconds:.2} s.", many(calls, "system call"), bill.subject);
    let mut section = Section::new("The bill", None, &headline);
    section.body.tile("Calls a second", &whole(calls / seconds), Basis::Counted);
    bill.price.iter().for_each(|price| add_prices(&mut section, price));
    let (body, (first, rest)) = (&mut section.body, bill.syscalls.split_at(CALLS_SHOWN.min(bill.syscalls.len())));
    let mut columns = vec![(Text, "Call"), (Number, "Counted"), (Number, "A second")];
    if bill.price.is_some() {
        columns.extend([(Number, "Audit a call, modelled"), (Number, "Audit a second, modelled")]);
    }
    body.table("The calls", Some(Basis::Counted), &columns, first.iter().map(row).collect());
    body.folded("The other calls", &|inner| {
        inner.table("", Some(Basis::Counted), &columns, rest.iter().map(row).collect())
    });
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
