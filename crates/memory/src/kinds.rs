//! What each mapping is for.

use std::collections::{BTreeMap, BTreeSet};

use crate::report::{KindUsage, MappingKind, Usage};
use crate::smaps::Mapping;

/// The kind of segment that a mapping is of, if it is of one. A SysV segment on huge pages is still SysV here.
pub fn segment_kind(mapping: &Mapping) -> Option<MappingKind> {
    let name = mapping.region.name.strip_suffix(" (deleted)").unwrap_or(&mapping.region.name);
    let is_key = |key: &str| key.len() == 8 && key.bytes().all(|digit| digit.is_ascii_hexdigit());
    match name {
        _ if !mapping.region.is_shared => mapping.is_hugetlb.then_some(MappingKind::Hugetlb),
        _ if name.strip_prefix("/SYSV").is_some_and(is_key) => Some(MappingKind::Sysv),
        _ if name.starts_with("/dev/shm/") || name.starts_with("/run/shm/") => Some(MappingKind::PosixShm),
        _ if name.starts_with("/memfd:") => Some(MappingKind::Memfd),
        _ if name.starts_with("[anon_shmem:") => Some(MappingKind::SharedAnonymous),
        "/dev/zero" | "/anon_hugepage" => Some(MappingKind::SharedAnonymous),
        _ => mapping.is_hugetlb.then_some(MappingKind::Hugetlb),
    }
}

pub fn by_kind(mappings: &[Mapping]) -> Vec<KindUsage> {
    let file = |mapping: &Mapping| (mapping.region.device, mapping.region.inode);
    let programs: BTreeSet<_> = mappings.iter().filter(|mapping| mapping.region.is_executable).map(file).collect();
    let mut found: BTreeMap<MappingKind, (usize, Usage)> = BTreeMap::new();
    let mut end_of_data = None;
    for mapping in mappings.iter().filter(|mapping| !mapping.is_rollup()) {
        let name = &*mapping.region.name;
        let kind = match segment_kind(mapping) {
            _ if mapping.is_hugetlb => MappingKind::Hugetlb,
            Some(kind) => kind,
            None if name == "[heap]" => MappingKind::Heap,
            None if name.starts_with("[stack") => MappingKind::Stack,
            None if name.is_empty() && mapping.region.is_writable && end_of_data == Some(mapping.region.start) => {
                MappingKind::Bss
            }
            None if name.is_empty() || name.starts_with("[anon:") || name == "/dev/zero" => MappingKind::Anonymous,
            None if name.starts_with('[') => MappingKind::Kernel,
            None if mapping.region.is_shared || !programs.contains(&file(mapping)) => MappingKind::File,
            // Relocated data is made read-only afterwards, and shows by its copied pages.
            None if !mapping.region.is_executable && (mapping.region.is_writable || mapping.anonymous > 0) => {
                MappingKind::Data
            }
            None => MappingKind::Text,
        };
        end_of_data = (kind == MappingKind::Data).then_some(mapping.region.end);
        let (count, usage) = found.entry(kind).or_default();
        *count += 1;
        usage.add(&mapping.usage());
    }
    found.into_iter().map(|(kind, (mappings, usage))| KindUsage { kind, mappings, usage }).collect()
}
