//! Each rule of a source, with the tuned rules that cover it.

use std::collections::{BTreeMap, BTreeSet};

use systoll_text::worded;

use crate::load::{When, load, requested_rule};
use crate::passes::DroppedFor;
use crate::set::Entry;
use crate::source::{Line, Source};
use crate::tune::{Job, Tuned};

worded!(
    /// What tuning has made of a source's rule.
    Disposition {
        Kept = "kept",
        Rewritten = "rewritten",
        Merged = "merged",
        Shadowed = "shadowed",
        Dead = "dead",
        Refused = "refused",
        Deleted = "deleted",
        Guard = "guard",
    }
);

/// One rule of the source, or a guard, with the tuned lines that stand for it.
pub struct Row {
    /// None for a guard.
    pub source: Option<Line>,
    pub fate: Disposition,
    pub tuned: Vec<Line>,
    pub note: String,
}

/// The guards, then the source's rules in the order of loading. `name` is what the tuned file is called.
pub fn rows(job: &Job<'_>, tuned: &Tuned, name: &str) -> Vec<Row> {
    let later = job.target.at_later_load(job.form);
    // The text has been proved, so it loads, and gives the entries in their order.
    let written = Source::from_text(name, &tuned.text).map(|text| load(&text, &later, false).set);
    let written: Vec<Entry> = written.map(|set| set.entries).unwrap_or_default();
    let mut successors: BTreeMap<String, BTreeSet<usize>> = BTreeMap::new();
    for (index, entry) in tuned.set.entries.iter().enumerate() {
        entry.lines.iter().for_each(|line| _ = successors.entry(line.place()).or_default().insert(index));
    }
    let mut shadowed_by: BTreeMap<String, Vec<&String>> = BTreeMap::new();
    let mut dead = BTreeSet::new();
    for dropped in tuned.dropped.iter().chain(&tuned.trimmed) {
        for place in dropped.lines.iter().map(|line| line.place()) {
            match &dropped.reason {
                DroppedFor::Dead => _ = dead.insert(place),
                DroppedFor::Shadowed(by) => shadowed_by.entry(place).or_default().extend(by),
            }
        }
    }
    let covering = |place: &String| -> Vec<Line> {
        let (mut seen, mut left, mut found) = (BTreeSet::new(), vec![place], BTreeSet::<usize>::new());
        while let Some(place) = left.pop() {
            if seen.insert(place) {
                found.extend(successors.get(place).into_iter().flatten());
                left.extend(shadowed_by.get(place).into_iter().flatten());
            }
        }
        found.iter().filter_map(|index| Some((*written.get(*index)?.lines[0]).clone())).collect()
    };
    let source = load(job.source, &later, job.keep_going);
    let in_force: BTreeSet<usize> = source.set.entries.iter().map(|entry| entry.order).collect();
    let refusals = source.refusals.iter().filter(|refusal| refusal.when == When::Always);
    let refusals: BTreeMap<usize, &String> =
        refusals.map(|refusal| (refusal.order, &refusal.diagnostic.cause)).collect();

    let guards = tuned.set.entries.iter().zip(&written).filter(|(entry, _)| entry.lines.is_empty());
    let guards = guards.map(|(_, written)| Row {
        source: None,
        fate: Disposition::Guard,
        tuned: vec![(*written.lines[0]).clone()],
        note: "ends the walk for calls that no rule below would log".to_owned(),
    });
    let rules = job.source.lines.iter().enumerate().filter_map(|(order, line)| {
        let place = line.place();
        let own: Vec<&Entry> =
            successors.get(&place).into_iter().flatten().map(|index| &tuned.set.entries[*index]).collect();
        let (fate, note) = match (refusals.get(&order), in_force.contains(&order)) {
            (Some(cause), _) => (Disposition::Refused, format!("it never loads: {cause}")),
            (None, false) => requested_rule(&line.text, job.target)
                .map(|_| (Disposition::Deleted, "a later line deletes it".to_owned()))?,
            (None, true) => match own.iter().find(|entry| !entry.is_rewritten) {
                Some(same) => (Disposition::Kept, same.pinned.clone().unwrap_or_default()),
                None if dead.contains(&place) && own.is_empty() => (Disposition::Dead, "it can never match".to_owned()),
                None if own.is_empty() => (Disposition::Shadowed, "earlier rules decide all of its events".to_owned()),
                None => (
                    if own.iter().any(|entry| entry.lines.len() > 1) {
                        Disposition::Merged
                    } else {
                        Disposition::Rewritten
                    },
                    shadowed_by.get(&place).map_or("", |_| "earlier rules decide some of its calls").to_owned(),
                ),
            },
        };
        Some(Row { source: Some((**line).clone()), fate, tuned: covering(&place), note })
    });
    guards.chain(rules).collect()
}
