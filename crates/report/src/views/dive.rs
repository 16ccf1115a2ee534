//! The kernel's call trees: `dive` and `dive diff`.

use systoll_formats::folded::Stacks;
use systoll_observe::dive::diff::Diff;
use systoll_observe::dive::{CallTree, DryRun, Filter, InflationBasis, Row, Trace};
use systoll_observe::profile::DEEPEST;
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Basis, Section};
use systoll_text::units::time;

use super::meaning::judged;
use super::stacks::{HOW_TO_READ, flame};
use crate::task_tables;
use crate::words::{many, signed, whole};

const TREE_ROWS: usize = 60;

/// A row's own weight is what its callees do not account for, so that a tree with rows left out still adds up.
fn add_tree<'a>(stacks: &mut Stacks<'a>, root: Option<&'a str>, rows: &'a [Row], is_timed: bool) {
    let mut own: Vec<[f64; 2]> = rows.iter().map(|row| [row.total_ns as f64, row.off_cpu_ns as f64]).collect();
    let mut path: Vec<usize> = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        path.truncate(row.depth.min(DEEPEST));
        if let Some(&caller) = path.last() {
            own[caller] = [0, 1].map(|part| own[caller][part] - own[index][part]);
        }
        path.push(index);
    }
    let mut names = Vec::new();
    for (row, [total, off_cpu]) in rows.iter().zip(own) {
        names.truncate(row.depth.min(DEEPEST));
        names.push(row.name.as_str());
        let stack = || root.into_iter().chain(names.iter().copied());
        stacks.add(stack(), if is_timed { (total - off_cpu) as u64 } else { row.calls });
        stacks.add(stack().chain(["[off CPU]"]), off_cpu as u64);
    }
}

pub fn trace(trace: Trace) -> Section {
    tree(&CallTree::of(trace, Filter::OUTLINE))
}

pub fn tree(result: &CallTree) -> Section {
    let (is_timed, invocations) = (result.total_ns > 0, result.invocations as f64);
    let by = result.recording.as_ref().map(|header| format!(" by {}", header.subject)).unwrap_or_default();
    let each = time(result.total_ns as f64 / invocations.max(1.0));
    let (basis, show, took): (_, fn(f64) -> String, _) = match is_timed {
        true => (Basis::Timed, time, format!(" took {each} each, timed under tracing")),
        false => (Basis::Counted, |calls| many(calls, "call"), String::new()),
    };
    let headline = format!("{}{by}{took}.", many(invocations, "invocation"));
    let mut section = Section::new("The kernel's call tree", None, &headline);
    let (mut stacks, mut caption) = (Stacks::new(""), HOW_TO_READ.to_owned());
    add_tree(&mut stacks, None, &result.tree, is_timed);
    add_tree(&mut stacks, Some("[interrupts]"), &result.interrupts, is_timed);
    if let Some(inflation) = result.inflation {
        let basis = if inflation.basis == InflationBasis::Untraced { Basis::Timed } else { Basis::Modelled };
        let [added, traced] = [inflation.added_ns, inflation.traced_ns].map(time);
        caption += &format!(" Tracing makes up about {added} of an invocation's {traced} ({}).", basis.words());
    }
    section.body.figure("Flame graph", basis, &caption, flame(&stacks, true, &show));
    task_tables::add(&mut section.body, "Invocations, by task", basis, &result.tasks);
    section.body.folded("The dearest paths", &|inner| {
        let mut sizes: Vec<u64> = result.tree.iter().map(|row| row.total_ns).collect();
        sizes.sort_by(|a, b| b.cmp(a));
        let least = sizes.get(TREE_ROWS - 1).copied().unwrap_or(0);
        let rows = result.tree.iter().filter(|row| row.total_ns >= least).map(|row| {
            let [total, own, off_cpu] = [row.total_ns, row.self_ns, row.off_cpu_ns].map(|ns| time(ns as f64));
            vec!["· ".repeat(row.depth.min(TREE_ROWS)) + &row.name, whole(row.calls as f64), total, own, off_cpu]
        });
        let columns = [(Code, "Function"), (Number, "Calls"), (Number, "Total"), (Number, "Self"), (Number, "Off CPU")];
        inner.table("", Some(basis), &columns[..if is_timed { 5 } else { 2 }], rows.collect());
    });
    section.body.list("Notes", Text, result.notes.clone());
    section
}

pub fn diff(diff: &Diff) -> Section {
    let same = ("same", "The common paths are the same, and no change in time is shown.");
    let different = format!("{} in the kernel's path.", many(diff.changes.len() as f64, "change"));
    let mut section = judged("Two call trees", diff.verdict, [same, ("different", &different), ("undecided", "")]);
    let roots = diff.roots.iter().map(|root| {
        let [a, b] = root.mean_ns.map(|ns| ns.map(time).unwrap_or_default());
        vec![root.name.clone(), a, b, root.invocations.map(|count| whole(count as f64)).join(" and ")]
    });
    let columns = [(Code, "Function"), (Number, "A"), (Number, "B"), (Number, "Invocations")];
    section.body.table("An invocation, under tracing", Some(Basis::Timed), &columns, roots.collect());
    let changes = diff.changes.iter().map(|change| {
        let interval = change.interval_ns.map(|ends| ends.map(|end| signed(end, time)).join(" to "));
        let path = [&change.callers[..], std::slice::from_ref(&change.name)].concat().join(" > ");
        vec![path, change.in_words(), signed(change.gained_ns, time), interval.unwrap_or_default()]
    });
    let columns = [(Code, "Call"), (Text, "Change"), (Number, "An invocation"), (Number, "Interval, a call")];
    section.body.table("What changed", Some(Basis::Timed), &columns, changes.collect());
    section.body.list("Notes", Text, diff.notes.clone());
    section
}

pub fn dry_run(plan: &DryRun) -> Section {
    super::plain::view("A dry run", None, &serde_json::to_value(plan).unwrap_or_default())
}
