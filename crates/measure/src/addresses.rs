//! Where the kernel has put the exit list's entries. No address leaves the process, not even in an error.

use std::fs;

use anyhow::{Context, bail, ensure};
use systoll_formats::kallsyms::{Symbols, plain_name};
use systoll_formats::{btf, tracepoint};
use systoll_host::fingerprint::Fingerprint;
use systoll_host::loaded;
use systoll_linux::kcore::{self, Kcore};
use systoll_linux::perf::{Record, Recorder, Source, Subject};
use systoll_rules::cache::{Layout, Placement};
use systoll_rules::rule::Rule;

use crate::trial::{LoadOutcome, Testbed};

/// Far more than anyone loads. A list that is being changed can lead anywhere.
const MOST_ENTRIES: usize = 100_000;
/// Whichever of these the compiler has kept makes the first allocation for a new rule, which is its entry.
const ALLOCATORS: [&str; 3] = ["audit_init_entry", "audit_to_entry_common", "audit_data_to_entry"];

pub fn kernel_symbols() -> anyhow::Result<Symbols> {
    let text = fs::read_to_string("/proc/kallsyms").context("cannot read /proc/kallsyms")?;
    Symbols::parse(text)
        .context("the kernel hides its symbols' addresses; that takes root and kernel.kptr_restrict below 2")
}

/// `name` is such as `kmem/kmalloc`. Gives its id and its format.
pub fn tracepoint(name: &str) -> anyhow::Result<(u64, String)> {
    let format = systoll_linux::tracefs::read(&format!("events/{name}/format")).with_context(|| {
        format!("cannot find the tracepoint {name}, which takes root and a kernel that has it and is not locked down")
    })?;
    Ok((tracepoint::id(&format).with_context(|| format!("the tracepoint {name} has no id"))?, format))
}

/// By the kernel's own account; `None` without BTF.
pub fn layout() -> Option<Layout> {
    let types = fs::read("/sys/kernel/btf/vmlinux").ok()?;
    let offset = |of_struct, member| btf::member_offset(&types, of_struct, member);
    Some(Layout {
        list: offset("audit_entry", "list")?,
        mask: offset("audit_entry", "rule")? + offset("audit_krule", "mask")?,
    })
}

pub fn from_kcore(symbols: &Symbols, layout: Layout) -> anyhow::Result<Vec<u64>> {
    const EXIT_LIST_OFFSET: u64 = 4 * 16;
    let memory = Kcore::open().with_context(|| {
        format!("cannot read {}, which takes root and a kernel that has it and is not locked down", kcore::PATH)
    })?;
    let lists = symbols.find("audit_filter_list").context("this kernel names no variables (CONFIG_KALLSYMS_ALL)")?;
    let head = lists.start + EXIT_LIST_OFFSET;
    let next = |link: u64| memory.word(link).context("cannot follow the exit list; it may be changing");
    let (mut entries, mut link) = (Vec::new(), next(head)?);
    while link != head {
        ensure!(entries.len() < MOST_ENTRIES, "the exit list has no end; it may be changing");
        entries.push(link.wrapping_sub(layout.list));
        link = next(link)?;
    }
    Ok(entries)
}

/// Of the loaded rules, for getpid. `None` if there are none, or if it cannot be known.
pub fn cacheline_spread(fingerprint: &Fingerprint) -> Option<f64> {
    fingerprint.exit_list_entries().filter(|entries| *entries > 0)?;
    let (geometry, layout) = (fingerprint.l1d_geometry()?, layout().unwrap_or(Layout::USUAL));
    let nr = loaded::running_target()?.machine.native().call_number("getpid")?;
    Some(Placement::of(&from_kcore(&kernel_symbols().ok()?, layout).ok()?, layout, nr, geometry).cacheline_spread)
}

/// Follows the allocations of a trial's watchdog, which loads all its rules.
pub struct Allocations<'a> {
    symbols: &'a Symbols,
    recorder: Recorder,
    fields: [tracepoint::Field; 3],
    /// Of each rule that is loaded.
    addresses: Vec<u64>,
}

impl<'a> Allocations<'a> {
    /// No rule may be loaded yet.
    pub fn follow(testbed: &Testbed, symbols: &'a Symbols) -> anyhow::Result<Allocations<'a>> {
        let (id, format) = tracepoint("kmem/kmalloc")?;
        let [Some(site), Some(pointer), Some(bytes)] =
            ["call_site", "ptr", "bytes_req"].map(|name| tracepoint::field(&format, name))
        else {
            bail!("the kmalloc tracepoint has changed its fields");
        };
        let watchdog = Subject::Threads(vec![testbed.loader_pid()]);
        let mut recorder = Recorder::open(&[Source::Tracepoint { id }], &watchdog).context("cannot trace kmalloc")?;
        recorder.enable()?;
        Ok(Allocations { symbols, recorder, fields: [site, pointer, bytes], addresses: Vec::new() })
    }

    /// To be called after every load. Gives the exit list's entries.
    pub fn after_load(&mut self, rules: &[Rule], outcomes: &[LoadOutcome]) -> anyhow::Result<Vec<u64>> {
        let (mut allocations, mut has_lost) = (Vec::new(), false);
        let take = |record: Record<'_>| match record {
            Record::Sample(sample) => {
                if let [Some(site), Some(pointer), Some(bytes)] = self.fields.map(|field| field.read(sample.data)) {
                    allocations.push((site, pointer, bytes, sample.time_ns));
                }
            }
            Record::Lost { .. } => has_lost = true,
            _ => {}
        };
        self.recorder.drain_all(take);
        ensure!(!has_lost, "the kmalloc tracepoint lost events");
        allocations.retain(|(site, ..)| {
            self.symbols.name_at(*site).is_some_and(|name| ALLOCATORS.contains(&plain_name(name)))
        });
        allocations.sort_by_key(|allocation| allocation.3);
        // An entry holds a mask of 256 bytes. A kernel that has a cache of its own for them shows only smaller things.
        let entry_site = allocations.first().filter(|first| (300..=512).contains(&first.2)).map(|first| first.0);
        allocations.retain(|allocation| Some(allocation.0) == entry_site);

        // Deleting a rule makes an entry too, to compare with, and all deletions come first.
        let sent = outcomes.iter().filter(|outcome| matches!(outcome, LoadOutcome::Added | LoadOutcome::Refused(_)));
        let first = allocations.len().checked_sub(sent.clone().count());
        let first = first.context("this kernel's entries do not show at the kmalloc tracepoint")?;
        self.addresses.truncate(outcomes.iter().filter(|outcome| **outcome == LoadOutcome::Kept).count());
        let added = sent.zip(&allocations[first..]).filter(|(outcome, _)| **outcome == LoadOutcome::Added);
        self.addresses.extend(added.map(|(_, allocation)| allocation.1));

        let loaded =
            rules.iter().zip(outcomes).filter(|(_, outcome)| matches!(outcome, LoadOutcome::Kept | LoadOutcome::Added));
        Ok(loaded
            .zip(&self.addresses)
            .filter(|((rule, _), _)| rule.is_on_exit_list())
            .map(|(_, address)| *address)
            .collect())
    }
}
