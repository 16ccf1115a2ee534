//! Segments: each is counted once, however many processes map it.

use std::collections::BTreeMap;

use crate::attachments::{Attachment, SegmentId, mapped_bytes};
use crate::machine::{Machine, SysvRow};
use crate::report::{MappingKind, Pool, Segment};
use crate::scan::Scan;

/// Since Linux 6.7 the table counts each huge page once for every small page in it. Whether this kernel does so
/// shows where the figure is more than the segment or the pool holds; elsewhere its release decides.
fn huge_rss(rss: u64, segment: &Segment, pool: &Pool, page_bytes: u64, release: Option<&str>) -> u64 {
    let factor = (pool.page_bytes / page_bytes).max(1);
    let most = segment.size_bytes.next_multiple_of(pool.page_bytes).min(pool.used_pages * pool.page_bytes);
    let series: Vec<u32> = release.unwrap_or_default().split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    let can_be_inflated = (rss / factor).is_multiple_of(pool.page_bytes) && rss / factor >= segment.resident_bytes;
    if can_be_inflated && (rss > most || series >= vec![6, 7]) { rss / factor } else { rss }
}

fn from_mappings(key: &SegmentId, attachments: &[&Attachment], allocated: Option<u64>) -> Segment {
    let most = |of: fn(&Attachment) -> u64| attachments.iter().map(|attachment| of(attachment)).max().unwrap_or(0);
    let (size_bytes, swapped_bytes) =
        (most(|attachment| attachment.extent_bytes), most(|attachment| attachment.swapped_bytes));
    let mapped = mapped_bytes(attachments).min(if key.is_shared { size_bytes } else { u64::MAX });
    Segment {
        kind: key.kind,
        name: attachments[0].name.clone(),
        shmid: (key.kind == MappingKind::Sysv).then_some(key.inode),
        owner: None,
        size_bytes: size_bytes.max(allocated.unwrap_or(0)),
        resident_bytes: allocated.map_or(mapped, |bytes| bytes.saturating_sub(swapped_bytes)),
        resident_is_exact: allocated.is_some(),
        swapped_bytes,
        page_bytes: attachments[0].page_bytes,
        fell_back: false,
        attached: Vec::new(),
        attachments: None,
    }
}

/// Nothing tells the page size of a segment that no scanned process maps, but often only one size is possible.
fn unmapped(row: &SysvRow, machine: &Machine, unclaimed_huge_bytes: u64, page_bytes: u64) -> Segment {
    let rss = row.rss_bytes.unwrap_or(0);
    let mut pools = machine.pools.iter().filter(|pool| pool.used_pages + pool.reserved_pages > 0);
    let is_inflated = rss > row.size_bytes.next_multiple_of(page_bytes);
    let smallest_huge = pools.next().map(|pool| pool.page_bytes);
    let is_small = row.size_bytes > unclaimed_huge_bytes
        || row.swap_bytes > 0
        || smallest_huge.is_none_or(|huge_page| !rss.is_multiple_of(huge_page));
    Segment {
        kind: MappingKind::Sysv,
        name: String::new(),
        shmid: Some(row.shmid),
        owner: None,
        size_bytes: row.size_bytes,
        resident_bytes: 0,
        resident_is_exact: false,
        swapped_bytes: 0,
        page_bytes: if is_inflated {
            smallest_huge.filter(|_| pools.next().is_none())
        } else {
            is_small.then_some(page_bytes)
        },
        fell_back: false,
        attached: Vec::new(),
        attachments: None,
    }
}

/// Whether it could be on pages of this pool, and is not. Files in `/dev/shm` cannot.
pub fn wants_huge_pages(segment: &Segment, pool: &Pool, page_bytes: u64) -> bool {
    matches!(segment.kind, MappingKind::Sysv | MappingKind::SharedAnonymous)
        && segment.page_bytes == Some(page_bytes)
        && segment.size_bytes >= pool.page_bytes
}

pub fn gather(machine: &Machine, scan: &Scan, page_bytes: u64) -> BTreeMap<SegmentId, Segment> {
    let mut mapped: BTreeMap<&SegmentId, (Vec<&Attachment>, Vec<u32>)> = BTreeMap::new();
    for one in &scan.processes {
        for (key, attachment) in &one.attachments {
            let (attachments, pids) = mapped.entry(key).or_default();
            attachments.push(attachment);
            pids.extend(one.process.pid);
        }
    }
    let mut segments = BTreeMap::new();
    for (key, (attachments, mut attached)) in mapped {
        attached.extend(scan.others_attached.get(key).into_iter().flatten());
        attached.sort_unstable();
        let segment = from_mappings(key, &attachments, scan.allocated_bytes.get(key).copied());
        segments.insert(key.clone(), Segment { attached, ..segment });
    }

    let committed =
        machine.pools.iter().map(|pool| (pool.used_pages + pool.reserved_pages).saturating_mul(pool.page_bytes));
    let claimed = segments.values().filter(|one| one.page_bytes > Some(page_bytes)).map(|one| one.resident_bytes);
    let unclaimed = committed.fold(0, u64::saturating_add).saturating_sub(claimed.fold(0, u64::saturating_add));
    for row in &machine.sysv {
        let key = SegmentId::sysv(row.shmid, "");
        if !scan.is_of_everything && !segments.contains_key(&key) {
            continue;
        }
        let segment = segments.entry(key).or_insert_with(|| unmapped(row, machine, unclaimed, page_bytes));
        (segment.name, segment.owner) = (format!("{:#010x}", row.key), Some(machine.user_name(row.uid)));
        (segment.size_bytes, segment.attachments) = (row.size_bytes, Some(row.attachments));
        let Some(rss) = row.rss_bytes else { continue };
        segment.resident_bytes = match machine.pools.iter().find(|pool| Some(pool.page_bytes) == segment.page_bytes) {
            Some(_) if segment.resident_is_exact => segment.resident_bytes,
            Some(pool) => huge_rss(rss, segment, pool, page_bytes, machine.release.as_deref()),
            None => rss.min(row.size_bytes.next_multiple_of(segment.page_bytes.unwrap_or(page_bytes))),
        };
        (segment.swapped_bytes, segment.resident_is_exact) = (row.swap_bytes, true);
    }
    for segment in segments.values_mut() {
        let mut pools = machine.pools.iter().filter(|pool| pool.total_pages > 0);
        segment.fell_back = pools.any(|pool| wants_huge_pages(segment, pool, page_bytes));
    }
    segments
}
