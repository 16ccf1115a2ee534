//! Which segments a process maps, and how much of each.

use std::collections::BTreeMap;

use systoll_formats::maps::Region;

use crate::kinds::segment_kind;
use crate::report::{MappingKind, Usage};
use crate::smaps::Mapping;

/// What tells one segment from another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentId {
    pub kind: MappingKind,
    /// For SysV this is the shmid. Keys will not do: every private segment has the key 0.
    pub inode: u64,
    pub is_shared: bool,
    device: (u64, u64),
    ipc_namespace: String,
}

impl SegmentId {
    pub fn sysv(shmid: u64, ipc_namespace: &str) -> SegmentId {
        SegmentId {
            kind: MappingKind::Sysv,
            inode: shmid,
            is_shared: true,
            device: (0, 0),
            ipc_namespace: ipc_namespace.to_owned(),
        }
    }
}

/// One process's mappings of one segment.
#[derive(Clone, Debug, Default)]
pub struct Attachment {
    pub usage: Usage,
    /// Of one of the mappings.
    pub start: u64,
    pub end: u64,
    pub is_hugetlb: bool,
    pub name: String,
    pub page_bytes: Option<u64>,
    /// How far into the segment the mappings reach.
    pub extent_bytes: u64,
    pub swapped_bytes: u64,
    shared_huge_bytes: u64,
}

pub fn attachments(mappings: &[Mapping], ipc_namespace: &str) -> BTreeMap<SegmentId, Attachment> {
    let mut found: BTreeMap<SegmentId, Attachment> = BTreeMap::new();
    for mapping in mappings {
        let &Mapping { region: Region { inode, is_shared, device, start, end, .. }, is_hugetlb, page_bytes, .. } =
            mapping;
        let key = match segment_kind(mapping) {
            None => continue,
            Some(MappingKind::Sysv) => SegmentId::sysv(inode, ipc_namespace),
            Some(kind) => SegmentId { kind, inode, is_shared, device, ipc_namespace: String::new() },
        };
        let attachment = found.entry(key).or_insert_with(|| {
            let name = mapping.region.name.trim_end_matches(" (deleted)").replace("/SYSV", "0x");
            Attachment { start, end, is_hugetlb, name, page_bytes, ..Attachment::default() }
        });
        attachment.usage.add(&mapping.usage());
        attachment.extent_bytes = attachment.extent_bytes.max(mapping.region.offset.saturating_add(end - start));
        attachment.swapped_bytes = attachment.swapped_bytes.saturating_add(mapping.swap);
        attachment.shared_huge_bytes = attachment.shared_huge_bytes.saturating_add(mapping.shared_huge);
    }
    found
}

/// The least that must be resident, from what these processes map.
pub fn mapped_bytes(attachments: &[&Attachment]) -> u64 {
    let sum =
        |of: fn(&Attachment) -> u64| attachments.iter().map(|attachment| of(attachment)).fold(0, u64::saturating_add);
    let most = |of: fn(&Attachment) -> u64| attachments.iter().map(|attachment| of(attachment)).max().unwrap_or(0);
    // Shared huge pages are not split among their users as PSS is.
    let huge = sum(|attachment| attachment.usage.huge_bytes - attachment.shared_huge_bytes)
        .saturating_add(most(|attachment| attachment.shared_huge_bytes));
    huge.max(sum(|attachment| attachment.usage.pss_bytes)).max(most(|attachment| attachment.usage.rss_bytes))
}
