//! What differs between two results.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use systoll_store::Printed;
use systoll_text::worded;

use crate::report::{GroupBy, Memory};

const FOOTPRINT: &str = "PSS + page tables + huge pages";

/// How the memory differs between two results of `mem`, by `compare`.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Comparison {
    /// The two files.
    #[serde(default)]
    pub names: [String; 2],
    /// By section, and within one, the largest first. The totals keep their order.
    pub changes: Vec<Change>,
    /// Null without `--fail-above`.
    pub fail_above: Option<GrowthLimit>,
    pub notes: Vec<String>,
}

impl Printed for Comparison {
    const KIND: &str = "compare-mem";
}

/// How much PSS, page tables and huge pages may grow together, and whether they grew more.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct GrowthLimit {
    pub limit_percent: f64,
    pub exceeded: bool,
}

worded!(
    /// The part of a result of `mem` that a figure is from.
    Category {
        Total = "total",
        Groups = "groups",
        Programs = "programs",
        Kinds = "kinds",
        Segments = "segments",
        Pools = "pools",
        Machine = "machine",
    }
);

/// One figure in both results.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Change {
    pub section: Category,
    pub name: String,
    pub before_bytes: i128,
    pub after_bytes: i128,
    pub change_bytes: i128,
}

/// Process ids do not last, so results that list processes are compared by program.
fn figures(memory: &Memory, by_group: bool) -> Vec<(Category, String, i128)> {
    let total = &memory.total.usage;
    let totals = [
        (FOOTPRINT, total.footprint()),
        ("size", total.size_bytes),
        ("RSS", total.rss_bytes),
        ("PSS", total.pss_bytes),
        ("private", total.private_bytes),
        ("swap", total.swap_bytes),
        ("page tables", total.page_tables_bytes),
        ("huge pages", total.huge_bytes),
    ];
    let mut all = Vec::new();
    let mut add = |section, name: &str, bytes: i128| all.push((section, name.to_owned(), bytes));
    totals.into_iter().for_each(|(name, bytes)| add(Category::Total, name, bytes.into()));
    if by_group {
        memory.groups.iter().for_each(|group| add(Category::Groups, &group.name, group.usage.footprint().into()));
    } else if memory.kinds.is_empty() {
        for process in &memory.processes {
            let bytes = i128::from(process.usage.pss_bytes) + i128::from(process.usage.page_tables_bytes);
            add(Category::Programs, &process.program, bytes);
        }
    }
    memory.kinds.iter().for_each(|kind| add(Category::Kinds, kind.kind.name(), kind.usage.footprint().into()));
    memory
        .segments
        .iter()
        .for_each(|segment| add(Category::Segments, segment.kind.name(), segment.resident_bytes.into()));
    for pool in &memory.pools {
        for (state, pages) in
            [("used", pool.used_pages), ("reserved", pool.reserved_pages), ("wasted", pool.wasted_pages)]
        {
            let bytes = pages.saturating_mul(pool.page_bytes);
            add(Category::Pools, &format!("{} kB pages, {state}", pool.page_bytes >> 10), bytes.into());
        }
    }
    if let Some(machine) = &memory.machine {
        machine.parts.iter().for_each(|part| add(Category::Machine, &part.name, part.size_bytes.into()));
        add(Category::Machine, "unexplained", machine.unexplained_bytes.into());
    }
    all
}

/// A section that only one of the two can have is left out.
pub fn between(before: &Memory, after: &Memory) -> Vec<Change> {
    let by_group = before.by == after.by && before.by != GroupBy::Process;
    let sides = [before, after].map(|memory| figures(memory, by_group));
    let in_both = |section: Category| sides.iter().all(|side| side.iter().any(|figure| figure.0 == section));
    let comparable = Vec::from_iter(Category::ALL.iter().filter(|it| **it == Category::Segments || in_both(**it)));
    let (mut changes, mut places) = (Vec::new(), BTreeMap::new());
    for (side, figures) in sides.iter().enumerate() {
        for &(section, ref name, bytes) in figures.iter().filter(|figure| comparable.contains(&&figure.0)) {
            let place = *places.entry((section, name)).or_insert_with(|| {
                changes.push(Change { section, name: name.clone(), before_bytes: 0, after_bytes: 0, change_bytes: 0 });
                changes.len() - 1
            });
            let change = &mut changes[place];
            *if side == 0 { &mut change.before_bytes } else { &mut change.after_bytes } += bytes;
            change.change_bytes = change.after_bytes - change.before_bytes;
        }
    }
    changes.sort_by_key(|one| (one.section, if one.section == Category::Total { 0 } else { -one.change_bytes.abs() }));
    changes
}

impl Comparison {
    /// `limit` is the growth in percent at which the comparison fails.
    pub fn of(names: [String; 2], before: &Memory, after: &Memory, limit: Option<f64>) -> Comparison {
        let [was, now] = [before, after].map(|memory| memory.total.usage.footprint() as f64);
        let exceeded = limit.is_some_and(|percent| now > was * (1.0 + percent / 100.0));
        let facts = |memory: &Memory| {
            [
                ("Chosen", memory.subject.clone()),
                ("Kernel", memory.kernel.clone().unwrap_or_else(|| "unknown".to_owned())),
                ("Processes", memory.total.processes.to_string()),
                ("Unreadable processes", memory.skipped.unreadable.len().to_string()),
            ]
        };
        let differing = facts(before).into_iter().zip(facts(after)).filter(|(was, now)| was != now);
        let mut notes: Vec<String> =
            differing.map(|((fact, was), (_, now))| format!("{fact}: {was} → {now}")).collect();
        notes.extend(limit.filter(|_| exceeded).map(|percent| format!("{FOOTPRINT} grew by more than {percent}%.")));
        let fail_above = limit.map(|limit_percent| GrowthLimit { limit_percent, exceeded });
        Comparison { names, changes: between(before, after), fail_above, notes }
    }
}
