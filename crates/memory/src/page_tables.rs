//! A model of page tables. A table is one page of 8-byte entries.

use crate::kinds::segment_kind;
use crate::report::MappingKind;
use crate::smaps::Mapping;

const ENTRY_BYTES: u64 = 8;

/// The memory that one table of the lowest level maps.
pub fn reach(page_bytes: u64) -> u64 {
    (page_bytes / ENTRY_BYTES).saturating_mul(page_bytes).max(1)
}

/// The tables that a process would still have with its segments on huge pages, if it uses each mapping densely.
pub fn other_page_tables(mappings: &[Mapping], page_bytes: u64) -> u64 {
    let mut tables = 0_u64;
    for level in 0..3 {
        let reach = reach(page_bytes).saturating_mul((page_bytes / ENTRY_BYTES).saturating_pow(level).max(1));
        let mut last_table = None;
        for mapping in mappings {
            let is_segment = matches!(segment_kind(mapping), Some(MappingKind::Sysv | MappingKind::SharedAnonymous));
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
