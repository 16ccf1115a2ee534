//! What huge pages would save in page tables.

use std::collections::BTreeMap;

use crate::attachments::SegmentId;
use crate::machine::Machine;
use crate::page_tables::reach;
use crate::reader::ScannedProcess;
use crate::report::{HugePageAdvice, Segment};
use crate::segments::wants_huge_pages;

pub fn huge_pages(
    machine: &Machine,
    processes: &[ScannedProcess],
    segments: &BTreeMap<SegmentId, Segment>,
    page_bytes: u64,
) -> Option<HugePageAdvice> {
    let pool = machine.default_pool()?;
    let wanting = || segments.values().filter(|segment| wants_huge_pages(segment, pool, page_bytes));
    wanting().next()?;
    let (reach, mut saving, mut full_saving) = (reach(page_bytes), 0_u64, 0_u64);
    for one in processes {
        // The tables hold the touched pages somewhere between packed tight and one to a table.
        let (mut fewest, mut most) = (0_u64, 0_u64);
        for (_, attachment) in
            one.attachments.iter().filter(|(key, _)| wants_huge_pages(&segments[*key], pool, page_bytes))
        {
            let touched = attachment.usage.rss_bytes.saturating_sub(attachment.usage.transparent_huge_bytes);
            let all = attachment.usage.size_bytes.div_ceil(reach);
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
    Some(HugePageAdvice {
        huge_page_bytes: pool.page_bytes,
        segments: wanting().count(),
        segments_bytes: wanting().map(|segment| segment.size_bytes).fold(0, u64::saturating_add),
        modelled_saving_bytes: saving,
        modelled_full_saving_bytes: full_saving.max(saving),
        nr_hugepages: new_pages.fold(pool.used_pages + pool.reserved_pages, u64::saturating_add),
        nr_hugepages_now: pool.total_pages.saturating_sub(pool.surplus_pages),
    })
}
