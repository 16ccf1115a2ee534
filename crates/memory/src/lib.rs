//! Where a machine's memory is. `scan`, `reader` and `machine` read files; the rest computes.
//!
//! This crate is internal to systoll and has no stable interface.

mod advice;
mod attachments;
pub mod changes;
mod groups;
mod kinds;
mod machine;
mod page_tables;
mod reader;
mod reconcile;
pub mod report;
mod scan;
mod segments;
mod smaps;

use anyhow::ensure;
use machine::Machine;
use reader::ScannedProcess;
use report::{GroupBy, Memory, Process, Skipped};
use scan::Scan;
use systoll_linux::files::Root;

pub use regex_lite::Regex;
pub use scan::Selection;

/// The chosen processes, and the machine around them.
pub fn survey(root: &Root, selection: &Selection, by: GroupBy) -> anyhow::Result<Memory> {
    let machine = Machine::read(root);
    let scan = Scan::take(root, &machine, selection)?;
    ensure!(
        machine.meminfo.contains_key("MemTotal") || !scan.processes.is_empty(),
        "{} has no proc/meminfo and no proc/PID/smaps that can be read",
        root.0.display()
    );
    Ok(assemble(selection.describe(), &machine, scan, by))
}

/// One process, from a copy of its `smaps` or `smaps_rollup`.
pub fn from_smaps(name: &str, text: &str) -> anyhow::Result<Memory> {
    let mappings = smaps::parse(text.as_bytes())?;
    ensure!(
        mappings.iter().any(|mapping| mapping.has_figures),
        "it has no Rss lines: it may be a copy of maps, and smaps is needed"
    );
    let process = Process { name: name.to_owned(), program: name.to_owned(), ..Process::default() };
    let scan = Scan { processes: vec![ScannedProcess::of(process, &mappings, String::new())], ..Scan::default() };
    let mut memory = assemble(name.to_owned(), &Machine::default(), scan, GroupBy::Process);
    let bare = mappings.iter().filter(|mapping| !mapping.has_figures).count();
    memory.notes.extend((bare > 0).then(|| format!("{bare} of its mappings have no figures; it may be cut short.")));
    Ok(memory)
}

fn assemble(subject: String, machine: &Machine, mut scan: Scan, by: GroupBy) -> Memory {
    scan.processes.sort_by_key(|one| (std::cmp::Reverse(one.process.usage.footprint()), one.process.pid));
    let page_bytes = scan.processes.iter().filter_map(|one| one.page_bytes).min().unwrap_or(machine.page_bytes());
    let segments = segments::gather(machine, &scan, page_bytes);
    let (total, groups) = groups::add_up(&scan.processes, &segments, by);
    let advice = advice::huge_pages(machine, &scan.processes, &segments, page_bytes);
    let mut segments: Vec<_> = segments.into_values().collect();
    segments.sort_by_key(|segment| std::cmp::Reverse(segment.size_bytes));
    Memory {
        subject,
        kernel: machine.release.clone(),
        by,
        total,
        groups,
        kinds: if let [only] = &scan.processes[..] { only.kinds.clone() } else { Vec::new() },
        segments,
        pools: machine.pools.clone(),
        shm_limits: machine.shm_limits(page_bytes),
        machine: reconcile::reconcile(machine, page_bytes),
        advice,
        notes: notes(&scan.skipped, &scan.processes).chain(machine.notes.iter().cloned()).collect(),
        skipped: scan.skipped,
        processes: scan.processes.into_iter().map(|one| one.process).collect(),
    }
}

fn notes(skipped: &Skipped, processes: &[ScannedProcess]) -> impl Iterator<Item = String> {
    let counted = |count: usize| format!("{count} process{}", if count == 1 { "" } else { "es" });
    let causes = skipped.unreadable.iter().map(|one| one.reason.as_str()).collect::<std::collections::BTreeSet<_>>();
    let unreadable = causes.into_iter().map(|cause| {
        let alike = || skipped.unreadable.iter().filter(|one| one.reason == cause);
        let resident = alike().filter_map(|one| one.rss_bytes).fold(0, u64::saturating_add);
        format!("Left out, unreadable: {} with {} MiB of RSS ({cause}).", counted(alike().count()), resident >> 20)
    });
    let without_pss = processes.iter().filter(|one| one.process.usage.rss_bytes > 0 && !one.has_pss).count();
    let others = [
        (skipped.vanished > 0).then(|| format!("Left out, gone before being read: {}.", counted(skipped.vanished))),
        (without_pss > 0).then(|| format!("PSS counts as 0 for {} with no Pss lines.", counted(without_pss))),
    ];
    unreadable.collect::<Vec<_>>().into_iter().chain(others.into_iter().flatten())
}
