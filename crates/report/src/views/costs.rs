//! What rule sets cost a call: `audit cost`, and that part of `audit tune`.

use systoll_audit::cost::{Costs, GuestFloor};
use systoll_audit::live::Live;
use systoll_audit::summary::{CallCost, ModelBasis, SetCosts, TimedChange};
use systoll_page::Cell::{Number, Text};
use systoll_page::{Bar, BarGroup, Basis, Blocks, Chart, Scale, Section, Series, Tone};
use systoll_rules::calibration;

use super::{fingerprint, meaning};
use crate::words::{self, many, ns, signed, whole};

/// Each with its name.
pub type Sets<'a> = [(&'a str, &'a SetCosts)];

/// A group for each call, with a bar for each set that has a figure of this basis.
fn by_call(sets: &Sets<'_>, basis: Basis) -> Chart {
    let bar = |side: usize, name: &str, call: &CallCost| {
        let bar = |value: f64, show: fn(f64) -> String| Bar::new(name, Series::nth(side), value, show(value));
        let bar = match basis {
            Basis::Timed => {
                let timed = call.timed.as_ref()?;
                return Some(Bar { interval: timed.timed_rule_interval_ns, ..bar(timed.timed_rule_ns, ns) });
            }
            Basis::Emulated => bar(call.counted.as_ref()?.counted_rule_instructions, whole),
            _ => bar(call.modelled.modelled_ns, ns),
        };
        // Writing the record costs far more than any figure here.
        Some(if call.modelled.logged { Bar { value: 0.0, shown: "logged".to_owned(), ..bar } } else { bar })
    };
    let group = |(index, first): (usize, &CallCost)| {
        let mut group = BarGroup::new(&first.call, Vec::new());
        for (side, &(name, set)) in sets.iter().enumerate() {
            let Some(call) = set.calls.get(index) else { continue };
            group.bars.extend(bar(side, name, call));
            let change =
                call.timed.as_ref().and_then(|timed| timed.versus_first.as_ref()).filter(|_| basis == Basis::Timed);
            group.remarks.extend(change.map(|change| timed_change(change, Some(name).filter(|_| sets.len() > 2))));
        }
        group
    };
    Chart::Bars(Scale::Shared, sets.iter().take(1).flat_map(|set| &set.1.calls).enumerate().map(group).collect())
}

fn timed_change(
    TimedChange { difference_ns, interval_ns, verdict }: &TimedChange,
    name: Option<&str>,
) -> (Tone, String) {
    let interval = interval_ns.map(|ends| ends.map(|end| signed(end, words::number)));
    let interval = interval.map(|[low, high]| format!(" ({low} to {high})")).unwrap_or_default();
    let name = name.map(|name| format!("{name}: ")).unwrap_or_default();
    (words::tone(*verdict), format!("{name}{verdict}: {}{interval}", signed(*difference_ns, ns)))
}

fn add_timed(body: &mut Blocks, live: &Live, sets: &Sets<'_>) {
    if let Some(in_use) = &live.in_use {
        let caption =
            format!("The whole call, under the rules that were loaded. No trial could run: {}.", in_use.reason);
        let calls = in_use.loaded.calls.iter();
        let bars =
            calls.filter_map(|call| call.timed_ns.map(|time| Bar::new(&call.call, Series::Base, time, ns(time))));
        body.figure("Time of each call", Basis::Timed, &caption, super::ranking(bars.collect()));
    } else if let Some(trial) = &live.trial {
        let caption = format!(
            "Above the time under one unrelated rule, over {} of each set. Whiskers and brackets are 95% intervals. \
             The cost of writing records is left out.",
            many(trial.loads as f64, "load")
        );
        body.figure("What the rules add to each call", Basis::Timed, &caption, by_call(sets, Basis::Timed));
        let rows = trial.floor.iter().map(|floor| {
            let own =
                sets.iter().map(|set| set.1.timed(&floor.call).map(|timed| ns(timed.timed_ns)).unwrap_or_default());
            [floor.call.clone()].into_iter().chain(own).chain([ns(floor.timed_ns), ns(floor.unaudited_ns)]).collect()
        });
        let names = sets.iter().map(|set| set.0).chain(["one rule", "unaudited"]);
        let columns: Vec<_> = [(Text, "Call")].into_iter().chain(names.map(|name| (Number, name))).collect();
        body.table("The whole call", Some(Basis::Timed), &columns, rows.collect());
    }
}

/// What was measured comes first, and the model is then put away. `estimated` are sets that only the model has seen.
pub fn add(
    body: &mut Blocks,
    live: Option<&Live>,
    guest: Option<&GuestFloor>,
    model: &ModelBasis,
    [sets, estimated]: [&Sets<'_>; 2],
) {
    live.into_iter().for_each(|live| add_timed(body, live, sets));
    if let Some(guest) = guest {
        let caption = format!("Above those under one unrelated rule, on Linux {}.", guest.kernel);
        body.figure(
            "Instructions that the rules add to each call",
            Basis::Emulated,
            &caption,
            by_call(sets, Basis::Emulated),
        );
    }
    let fit = match model.basis {
        calibration::Basis::Uncalibrated => "not calibrated, and is for",
        calibration::Basis::Trial => "calibrated for",
        calibration::Basis::LoadedRules => "roughly calibrated for",
    };
    let caption = format!("Above the time under one unrelated rule. The model is {fit} {}.", model.cpu);
    let modelled = |body: &mut Blocks| {
        let chart = by_call(&[sets, estimated].concat(), Basis::Modelled);
        body.figure("What the rules add to each call", Basis::Modelled, &caption, chart);
    };
    match guest.is_some() || live.is_some_and(|live| live.trial.is_some()) {
        true => body.folded("The model's figures", &modelled),
        false => modelled(body),
    }
}

pub fn view(result: &Costs) -> Section {
    let sets: Vec<_> = result.sets.iter().map(|set| (set.name.as_str(), &set.costs)).collect();
    let headline = format!("{}, priced for {}.", many(sets.len() as f64, "rule set"), meaning::target(&result.target));
    let mut section = Section::new("What the rules cost", None, &headline);
    let body = &mut section.body;
    add(body, result.live.as_ref(), result.guest.as_ref(), &result.calibration, [&sets, &[]]);
    let rows = sets
        .iter()
        .map(|(name, set)| vec![name.to_string(), whole(set.rules as f64), whole(set.exit_list_entries as f64)]);
    let columns = [(Text, "Set"), (Number, "Rules"), (Number, "On the exit list")];
    body.table("The sets", Some(Basis::Counted), &columns, rows.collect());
    body.cards("Lines that do not load", meaning::refusals(result.sets.iter().flat_map(|set| &set.refused)));
    result.live.iter().for_each(|live| fingerprint::add(body, "Timed on", &live.fingerprint));
    section
}
