//! MemTotal, split into parts that do not overlap.

use crate::machine::Machine;
use crate::report::{Breakdown, Part};

pub fn reconcile(machine: &Machine, page_bytes: u64) -> Option<Breakdown> {
    let total_bytes = *machine.meminfo.get("MemTotal")?;
    let get = |key: &str| machine.meminfo.get(key).copied().unwrap_or(0);
    let beyond = |whole: &str, part: &str| get(whole).saturating_sub(get(part));
    let pooled = machine.pools.iter().map(|pool| pool.total_pages * pool.page_bytes).fold(0, u64::saturating_add);
    // Kernels that still fill in VmallocChunk count device mappings as used. Later ones count stacks twice.
    let vmalloc = if get("VmallocChunk") > 0 { 0 } else { beyond("VmallocUsed", "KernelStack") };
    let parts = [
        ("free", get("MemFree")),
        ("free, on the CPUs' lists", machine.per_cpu_free_pages.saturating_mul(page_bytes)),
        ("huge page pools", pooled.max(get("Hugetlb"))),
        ("anonymous", get("AnonPages")),
        ("shared memory and tmpfs", get("Shmem")),
        ("file cache", beyond("Cached", "Shmem") + get("Buffers")),
        ("page tables", get("PageTables") + get("SecPageTables")),
        ("slab", get("Slab")),
        ("kernel stacks", get("KernelStack")),
        ("other kernel memory", vmalloc + get("Percpu") + beyond("KReclaimable", "SReclaimable")),
        ("compressed swap", get("Zswap")),
    ];
    let explained: i128 = parts.iter().map(|part| i128::from(part.1)).sum();
    Some(Breakdown {
        total_bytes,
        parts: parts.map(|(name, size_bytes)| Part { name: name.to_owned(), size_bytes }).into(),
        unexplained_bytes: (i128::from(total_bytes) - explained).try_into().ok()?,
    })
}
