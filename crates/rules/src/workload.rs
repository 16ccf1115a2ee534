//! A real mix of calls, and what it pays under a set.

use std::collections::BTreeMap;

use crate::abi::Abi;
use crate::cost::{Caller, Model, hot_call_numbers};
use crate::event::{Event, Process};
use crate::set::RuleSet;

const MOST_USAGES: usize = 32;

/// One call, as one kind of process makes it.
#[derive(Clone, Debug)]
pub struct Usage {
    pub is_32_bit: bool,
    pub nr: u32,
    pub process: Process,
    /// 0 for success.
    pub errno: u32,
    pub per_second: f64,
}

impl Usage {
    /// One of each hot call a second, by a service.
    pub fn of_hot_calls(abi: Abi) -> Vec<Usage> {
        let once = |nr| Usage { is_32_bit: false, nr, process: Caller::Service.process(), errno: 0, per_second: 1.0 };
        hot_call_numbers(abi).map(once).collect()
    }

    fn event(&self, model: &Model<'_>) -> Event {
        model.event_of(self.is_32_bit, self.nr, self.process.clone(), self.errno)
    }
}

/// The usages that the passes look at: commonest first, each with its share of the calls.
pub(crate) fn commonest(workload: &[Usage], model: &Model<'_>) -> Vec<(Event, f64)> {
    let mut usages: Vec<&Usage> = workload.iter().filter(|usage| usage.per_second > 0.0).collect();
    usages.sort_by(|a, b| b.per_second.total_cmp(&a.per_second));
    usages.truncate(MOST_USAGES);
    let all: f64 = usages.iter().map(|usage| usage.per_second).sum();
    usages.iter().map(|usage| (usage.event(model), usage.per_second / all)).collect()
}

/// What audit adds to a workload, in modelled nanoseconds for each second. Writing records is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Charge {
    /// What any rule at all brings on: the context's upkeep, and collecting names.
    pub fixed_ns: f64,
    pub rule_ns: f64,
    /// Calls a second that a rule logs.
    pub logged: f64,
}

impl Charge {
    pub fn ns(self) -> f64 {
        self.fixed_ns + self.rule_ns
    }
}

impl std::iter::Sum for Charge {
    fn sum<I: Iterator<Item = Charge>>(charges: I) -> Charge {
        charges.fold(Charge::default(), |sum, one| Charge {
            fixed_ns: sum.fixed_ns + one.fixed_ns,
            rule_ns: sum.rule_ns + one.rule_ns,
            logged: sum.logged + one.logged,
        })
    }
}

/// What audit takes of a mix of calls before and after tuning, in modelled nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Toll {
    pub before: Charge,
    pub after: Charge,
}

impl Toll {
    /// A smaller gain is lost in the spread between two boots of one machine.
    pub const WORTHWHILE_SHARE: f64 = 0.1;

    /// Of the whole toll: the walk and the fixed work together.
    pub fn removed_share(&self) -> f64 {
        share(self.before.ns() - self.after.ns(), self.before.ns())
    }

    /// Of what is left.
    pub fn fixed_share(&self) -> f64 {
        share(self.after.fixed_ns, self.after.ns())
    }

    pub fn is_worth_deploying(&self) -> bool {
        self.removed_share() >= Toll::WORTHWHILE_SHARE
    }
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// A workload's charges under one set, by call and by rule.
pub struct Price {
    /// One for each usage.
    pub charges: Vec<Charge>,
    /// By position in the set. They add up to the rule time.
    pub by_entry_ns: BTreeMap<usize, f64>,
}

impl Price {
    pub fn of(workload: &[Usage], set: &RuleSet, model: &Model<'_>) -> Price {
        let mut by_entry_ns = BTreeMap::new();
        let charge = |usage: &Usage| {
            let event = usage.event(model);
            let Some(fixed_ns) = model.fixed_ns(set, &event) else { return Charge::default() };
            let (fixed_ns, walks) =
                if model.has_fast_path { model.on_fast_path(set, &event, fixed_ns) } else { (fixed_ns, true) };
            if !walks {
                return Charge { fixed_ns: fixed_ns * usage.per_second, ..Charge::default() };
            }
            let mut visits = Vec::new();
            let cost = model.of_event(set, &event, |visit| visits.push(visit));
            // Walking waits for memory, and costs each entry the same. The rest goes by instructions.
            let walk_ns = model.walk_ns(cost.entries_walked).min(cost.modelled_ns);
            let work: f64 = visits.iter().map(|visit| visit.instructions).sum();
            let walk_ns = if work > 0.0 { walk_ns } else { cost.modelled_ns };
            for visit in visits {
                let of_walk = if visit.is_walked { walk_ns / cost.entries_walked as f64 } else { 0.0 };
                let of_work = (cost.modelled_ns - walk_ns) * visit.instructions / work.max(f64::MIN_POSITIVE);
                *by_entry_ns.entry(visit.entry).or_default() += (of_walk + of_work) * usage.per_second;
            }
            Charge {
                fixed_ns: fixed_ns * usage.per_second,
                rule_ns: cost.modelled_ns * usage.per_second,
                logged: if model.logs(set, &event) { usage.per_second } else { 0.0 },
            }
        };
        let charges = workload.iter().map(charge).collect();
        Price { charges, by_entry_ns }
    }

    pub fn total(&self) -> Charge {
        self.charges.iter().copied().sum()
    }
}
