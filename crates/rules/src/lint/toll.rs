//! What the list costs the calls that it does not log.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::finding::{Finding, named};
use super::subject::{Subject, line_of};
use crate::cache::Geometry;
use crate::calibration::Calibration;
use crate::code::Code;
use crate::cost::{Caller, Model};
use crate::mask::Mask;
use crate::rule::{Action, List, Rule};

const TUNE: &str = "run `systoll audit tune`, which proves that its cheaper set logs the same";
/// A walk that the model prices below this is not worth a word.
const NOTABLE_NS: f64 = 25.0;
const DEAREST_NAMED: usize = 3;

pub fn check(subject: &Subject<'_>) -> Vec<Finding> {
    walk(subject).into_iter().chain(mergeable(subject)).collect()
}

fn walk(subject: &Subject<'_>) -> Option<Finding> {
    let calibration = Calibration::default();
    let model = Model::new(subject.set, subject.target, subject.tables, &calibration);
    let event = model.event(subject.tables[0].abi.call_number("getpid")?, Caller::Service);
    model.fixed_ns(subject.set, &event)?;
    let mut visits = Vec::new();
    let cost = model.of_event(subject.set, &event, |visit| visits.extend(visit.is_walked.then_some(visit)));
    // The smallest L1 data cache in common servers, so that the finding is the same wherever it is made.
    let capacity = Geometry::KNOWN.iter().map(|(_, geometry)| geometry.capacity()).min()? as usize;
    let (code, at, cliff) = match visits.get(capacity) {
        _ if cost.logged => return None,
        Some(first_past) => (
            Code::PastCliff,
            first_past.entry,
            format!("; a 32 KiB L1 cache holds {capacity} at best, and this is the next"),
        ),
        None => (Code::LongWalk, visits.last().filter(|_| cost.modelled_ns >= NOTABLE_NS)?.entry, String::new()),
    };
    visits.retain(|visit| visit.instructions > 0.0);
    visits.sort_by(|a, b| b.instructions.total_cmp(&a.instructions));
    let related = subject.lines(visits.iter().take(DEAREST_NAMED).map(|visit| visit.entry));
    let line = line_of(&subject.set.entries[at]);
    let dearest = related.first().map_or_else(String::new, |_| {
        format!(". It enters {} of them, the dearest at {}", visits.len(), named(&related, line))
    });
    let reason = format!(
        "getpid, which no rule logs, walks {} rules for {:.0} ns (modelled){cliff}{dearest}",
        cost.entries_walked, cost.modelled_ns
    );
    Some(Finding::new(code, line, reason, TUNE).related(related))
}

fn mergeable(subject: &Subject<'_>) -> Vec<Finding> {
    let mut alike: FxHashMap<Rule, Vec<usize>> = FxHashMap::default();
    for (index, entry) in subject.entries() {
        let rule = &entry.rule;
        if rule.list == List::Exit && rule.action == Action::Always && rule.mask != Mask::ALL {
            alike.entry(Rule { mask: Mask::EMPTY, ..rule.resolved() }).or_default().push(index);
        }
    }
    let groups: BTreeMap<usize, Vec<usize>> =
        alike.into_values().filter(|group| group.len() > 1).map(|group| (group[0], group)).collect();
    let finding = |group: Vec<usize>| {
        let lines = subject.lines(group);
        let reason = format!(
            "only its syscalls set this rule apart from {}, and every call walks past each",
            named(&lines[1..], &lines[0])
        );
        Finding::new(Code::Mergeable, &lines[0], reason, TUNE).related(lines[1..].to_vec())
    };
    groups.into_values().map(finding).collect()
}
