//! A model of page tables, and what huge pages would save. A table is one page of 8-byte entries.

use std::collections::BTreeMap;

use crate::kinds::segment_kind;
use crate::machine::Machine;
use crate::report::{Advice, Kind, Segment};
use crate::scan::Scanned;
use crate::segments::{Key, wants_huge_pages};
use crate::smaps::Mapping;

const ENTRY_BYTES: u64 = 8;

/// The memory that one table of the lowest level maps.
fn reach(page_bytes: u64) -> u64 {
    (page_bytes / ENTRY_BYTES).saturating_mul(page_bytes).max(1)
}

/// The tables that a process would still have with its segments on huge pages, if it uses each mapping densely.
pub fn other_page_tables(mappings: &[Mapping], page_bytes: u64) -> u64 {
    let mut tables = 0_u64;
    for level in 0..3 {
        let reach = reach(page_bytes).saturating_mul((page_bytes / ENTRY_BYTES).saturating_pow(level).max(1));
        let mut last_table = None;
        for mapping in mappings {
            let is_segment = matches!(segment_kind(mapping), Some(Kind::Sysv | Kind::SharedAnonymous));
            let usage = mapping.usage();
            let used = if level == 0 { usage.rss_bytes } else { usage.rss_bytes + usage.huge_bytes };
            if used == 0 || (level == 0 && is_segment && usage.size_bytes >= reach) {
                continue;
            }
            let (first, last) =
                (mapping.region.start / reach, mapping.region.end.saturating_sub(1).max(mapping.region.start) / reach);
            let own = (last - first + 1).min(used.div_ceil(reach) + 1) - u64::from(last_table == Some(first));
            tables = tables.saturating_add(own);
            last_table = Some(last);
        }
    }
    tables.saturating_mul(page_bytes)
}

pub fn huge_pages(
    machine: &Machine,
    processes: &[Scanned],
    segments: &BTreeMap<Key, Segment>,
    page_bytes: u64,
) -> Option<Advice> {
    let pool = machine.default_pool()?;
    let wanting = || segments.values().filter(|segment| wants_huge_pages(segment, pool, page_bytes));
    wanting().next()?;
    let (reach, mut saving, mut full_saving) = (reach(page_bytes), 0_u64, 0_u64);
    for one in processes {
        // The tables hold the touched pages somewhere between packed tight and one to a table.
        let (mut fewest, mut most) = (0_u64, 0_u64);
        for (_, share) in one.shares.iter().filter(|(key, _)| wants_huge_pages(&segments[*key], pool, page_bytes)) {
            let touched = share.usage.rss_bytes.saturating_sub(share.usage.transparent_huge_bytes);
            let all = share.usage.size_bytes.div_ceil(reach);
            fewest = fewest.saturating_add(touched.div_ceil(reach));
            most = most.saturating_add((touched / page_bytes).min(all + 1));
            full_saving = full_saving.saturating_add(all.saturating_mul(page_bytes));
        }
        let measured = one.process.usage.page_tables_bytes;
        let beyond_others = measured.saturating_sub(one.other_page_tables_bytes);
        let [fewest, most] = [fewest, most].map(|tables| tables.saturating_mul(page_bytes));
        saving = saving.saturating_add(beyond_others.min(most).max(fewest).min(measured));
    }
    let new_pages = wanting().map(|segment| segment.size_bytes.div_ceil(pool.page_bytes));
    Some(Advice {
        huge_page_bytes: pool.page_bytes,
        segments: wanting().count(),
        segments_bytes: wanting().map(|segment| segment.size_bytes).fold(0, u64::saturating_add),
        modelled_saving_bytes: saving,
        modelled_full_saving_bytes: full_saving.max(saving),
        nr_hugepages: new_pages.fold(pool.used_pages + pool.reserved_pages, u64::saturating_add),
        nr_hugepages_now: pool.total_pages.saturating_sub(pool.surplus_pages),
    })
}
