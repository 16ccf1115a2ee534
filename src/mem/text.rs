//! `mem`'s result as text.

use systoll_memory::report::{Breakdown, GroupBy, HugePageAdvice, Memory, Segment, ShmLimits, Usage};
use systoll_text::units::{percent, size};
use systoll_text::{abridged, aligned, counted, printable, table};

use crate::output::{cells, paragraphs};

const COLUMNS: [&str; 7] = ["size", "RSS", "PSS", "private", "swap", "page tables", "huge pages"];
/// Their places in a row.
const SIZE: usize = 2;
const PAGE_TABLES: usize = 7;
const NAME_WIDTH: usize = 48;
const PIDS_SHOWN: usize = 3;
/// The kernel's defaults for shmmax and shmall are far above this.
const NO_LIMIT: u64 = 1 << 60;

fn row(name: &str, count: String, usage: &Usage) -> Vec<String> {
    let Usage { size_bytes, rss_bytes, pss_bytes, private_bytes, swap_bytes, page_tables_bytes, huge_bytes, .. } =
        *usage;
    let figures = [size_bytes, rss_bytes, pss_bytes, private_bytes, swap_bytes, page_tables_bytes, huge_bytes];
    [printable(&abridged(name, NAME_WIDTH)), count].into_iter().chain(figures.map(size)).collect()
}

fn cut_to(rows: &mut Vec<Vec<String>>, top: usize) {
    if let Some(more @ 1..) = rows.len().checked_sub(top) {
        rows.truncate(top);
        rows.push(vec![format!("and {more} more")]);
    }
}

fn processes(memory: &Memory, top: usize, is_verbose: bool) -> String {
    let total = &memory.total;
    let (heading, mut rows): (_, Vec<_>) = match memory.by {
        _ if !memory.kinds.is_empty() => {
            let kinds = memory.kinds.iter().map(|one| row(one.kind.name(), one.mappings.to_string(), &one.usage));
            (["kind", "mappings"], kinds.collect())
        }
        GroupBy::Process => {
            let pid = |pid: Option<u32>| pid.map(|pid| pid.to_string()).unwrap_or_default();
            (["process", "PID"], memory.processes.iter().map(|one| row(&one.name, pid(one.pid), &one.usage)).collect())
        }
        by => {
            let groups = memory.groups.iter().map(|one| row(&one.name, one.processes.to_string(), &one.usage));
            ([by.word(), "processes"], groups.collect())
        }
    };
    if memory.kinds.is_empty() {
        cut_to(&mut rows, top);
    } else {
        // Page tables belong to no mapping.
        rows.iter_mut().for_each(|row| row[PAGE_TABLES].clear());
    }
    rows.insert(0, cells(heading.into_iter().chain(COLUMNS)));
    rows.push(row(
        "total",
        if heading[1] == "processes" { total.processes.to_string() } else { String::new() },
        &total.usage,
    ));
    // A saved file does not tell them.
    if total.usage.page_tables_bytes == 0 {
        rows.iter_mut().filter(|row| row.len() > PAGE_TABLES).for_each(|row| drop(row.remove(PAGE_TABLES)));
    }
    let subject = match &memory.processes[..] {
        [only] => only.pid.map_or_else(|| only.name.clone(), |pid| format!("{} (PID {pid})", only.name)),
        _ => memory.subject.clone(),
    };
    let mut text = format!(
        "Memory of {}: {}, in PSS, page tables and huge pages.\n",
        printable(&subject),
        size(total.usage.footprint())
    );
    if total.processes > 1 {
        text += &format!("Adding up each process's RSS would give {}.\n", size(total.summed_rss_bytes));
    }
    rows.iter_mut().filter(|row| !is_verbose && row.len() > SIZE).for_each(|row| drop(row.remove(SIZE)));
    text + "\n" + &table(&rows)
}

fn segments(segments: &[Segment], top: usize) -> String {
    let row = |segment: &Segment| {
        let name = segment.shmid.map_or_else(|| segment.name.clone(), |id| format!("{id}, key {}", segment.name));
        let mut pids: Vec<String> = segment.attached.iter().take(PIDS_SHOWN).map(ToString::to_string).collect();
        let count = segment.attached.len().max(segment.attachments.unwrap_or(0) as usize);
        pids.extend((count > pids.len()).then(|| format!("({count} in all)")));
        pids.extend((segment.attachments == Some(0)).then(|| "nobody".to_owned()));
        pids.extend(segment.fell_back.then(|| " FELL BACK to small pages".to_owned()));
        vec![
            printable(&abridged(&format!("{} {name}", segment.kind.name()), NAME_WIDTH)),
            size(segment.size_bytes),
            format!("{}{}", if segment.resident_is_exact { "" } else { "≥ " }, size(segment.resident_bytes)),
            size(segment.swapped_bytes),
            segment.page_bytes.map_or_else(|| "unknown".to_owned(), size),
            pids.join(" "),
        ]
    };
    let mut rows: Vec<_> = segments.iter().map(row).collect();
    cut_to(&mut rows, top);
    rows.insert(0, cells(["segment", "allocated", "resident", "swapped", "page", "attached"]));
    aligned(&rows, 1..5)
}

fn limits(limits: &ShmLimits) -> String {
    let headroom = |name: &str, limit: u64, left: u64, beyond: &str| match limit {
        NO_LIMIT.. => format!("{name} sets no limit"),
        _ => format!("{name} ({}) leaves {} beyond {beyond}", size(limit), size(left)),
    };
    format!(
        "SysV: {} allocated; {}; {}.\n",
        size(limits.allocated_bytes),
        headroom("shmmax", limits.shmmax_bytes, limits.shmmax_headroom_bytes, "the largest segment"),
        headroom("shmall", limits.shmall_bytes, limits.shmall_headroom_bytes, "them all")
    )
}

fn pools(memory: &Memory) -> String {
    let mut rows = vec![cells(["huge page pool", "pages", "used", "reserved, untouched", "surplus", "wasted"])];
    for pool in memory.pools.iter().filter(|pool| pool.total_pages > 0) {
        let counts = [pool.total_pages, pool.used_pages, pool.reserved_pages, pool.surplus_pages];
        let wasted = format!("{} ({})", pool.wasted_pages, size(pool.wasted_pages.saturating_mul(pool.page_bytes)));
        rows.push(
            [size(pool.page_bytes)].into_iter().chain(counts.map(|count| count.to_string())).chain([wasted]).collect(),
        );
    }
    if rows.len() > 1 { table(&rows) } else { "The huge page pools are empty.\n".to_owned() }
}

fn machine(machine: &Breakdown) -> String {
    let parts = machine.parts.iter().filter(|part| part.size_bytes > 0);
    let parts = parts.map(|part| (part.name.as_str(), i128::from(part.size_bytes)));
    let rest = [("unexplained", machine.unexplained_bytes.into()), ("MemTotal", machine.total_bytes.into())];
    let row = |(name, bytes): (&str, i128)| {
        vec![name.to_owned(), size(bytes), percent(bytes as f64 / machine.total_bytes.max(1) as f64)]
    };
    "The whole machine\n".to_owned() + &table(&parts.chain(rest).map(row).collect::<Vec<_>>())
}

fn advice(advice: &HugePageAdvice) -> String {
    format!(
        "Pages of {} for {} ({}) would save {} of page tables now, \
         and {} once every attached process has touched all of it (modelled).\n\
         That takes vm.nr_hugepages = {} (now {}), and a restart of the program with huge pages turned on.\n",
        size(advice.huge_page_bytes),
        counted(advice.segments, "segment"),
        size(advice.segments_bytes),
        size(advice.modelled_saving_bytes),
        size(advice.modelled_full_saving_bytes),
        advice.nr_hugepages,
        advice.nr_hugepages_now
    )
}

pub fn report(memory: &Memory, top: usize, is_verbose: bool) -> String {
    let sysv = memory.shm_limits.as_ref().filter(|limits| limits.allocated_bytes > 0 || limits.shmmax_bytes < NO_LIMIT);
    let sections = [
        memory.processes.first().map(|_| processes(memory, top, is_verbose)),
        memory.segments.first().map(|_| segments(&memory.segments, top)),
        memory.pools.first().map(|_| pools(memory)),
        sysv.map(limits),
        memory.machine.as_ref().map(machine),
        memory.advice.as_ref().map(advice),
        memory.notes.first().map(|_| paragraphs(&memory.notes)),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
