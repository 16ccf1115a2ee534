//! What `mem` finds. These types are the stored format, so fields may be added but not changed.

use serde::{Deserialize, Serialize};
use systoll_store::Stored;
use systoll_text::worded;

/// Where a machine's memory is, by `mem`. It saves what it prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Memory {
    /// Which processes were chosen, in words.
    pub subject: String,
    pub kernel: Option<String>,
    pub total: Group,
    /// Largest first, as are the groups and the segments.
    pub processes: Vec<Process>,
    pub by: GroupBy,
    pub groups: Vec<Group>,
    /// Only where there is one process.
    pub kinds: Vec<KindUsage>,
    pub segments: Vec<Segment>,
    pub pools: Vec<Pool>,
    pub shm_limits: Option<ShmLimits>,
    pub machine: Option<Breakdown>,
    /// Null if no segment is large enough for the default pool and on small pages.
    pub advice: Option<HugePageAdvice>,
    pub skipped: Skipped,
    pub notes: Vec<String>,
}

impl Stored for Memory {
    const FORMAT: &str = "systoll-mem";

    fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.total.processes == self.processes.len(), "its total is not of its processes");
        Ok(())
    }
}

worded!(
    /// What the processes of a group have in common.
    GroupBy { Process = "process", Program = "program", User = "user", Cgroup = "cgroup" }
);

/// The sizes of some mappings, added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Usage {
    pub size_bytes: u64,
    pub rss_bytes: u64,
    pub pss_bytes: u64,
    pub private_bytes: u64,
    pub swap_bytes: u64,
    pub page_tables_bytes: u64,
    /// From the pools. The kernel leaves them out of RSS and PSS.
    pub huge_bytes: u64,
    /// These are in RSS and PSS.
    pub transparent_huge_bytes: u64,
}

impl Usage {
    /// What it holds of the machine's memory.
    pub fn footprint(&self) -> u64 {
        self.pss_bytes.saturating_add(self.page_tables_bytes).saturating_add(self.huge_bytes)
    }

    pub(crate) fn add(&mut self, other: &Usage) {
        self.size_bytes = self.size_bytes.saturating_add(other.size_bytes);
        self.rss_bytes = self.rss_bytes.saturating_add(other.rss_bytes);
        self.pss_bytes = self.pss_bytes.saturating_add(other.pss_bytes);
        self.private_bytes = self.private_bytes.saturating_add(other.private_bytes);
        self.swap_bytes = self.swap_bytes.saturating_add(other.swap_bytes);
        self.page_tables_bytes = self.page_tables_bytes.saturating_add(other.page_tables_bytes);
        self.huge_bytes = self.huge_bytes.saturating_add(other.huge_bytes);
        self.transparent_huge_bytes = self.transparent_huge_bytes.saturating_add(other.transparent_huge_bytes);
    }
}

/// One process, with the sizes of all its mappings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Process {
    /// Null for a saved smaps file.
    pub pid: Option<u32>,
    pub name: String,
    pub program: String,
    pub user: Option<String>,
    pub cgroup: Option<String>,
    #[serde(flatten)]
    pub usage: Usage,
}

/// Processes together. A segment that several of them map counts once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Group {
    pub name: String,
    pub processes: usize,
    #[serde(flatten)]
    pub usage: Usage,
    /// What adding up the RSS column of `ps` would give.
    pub summed_rss_bytes: u64,
}

worded!(
    /// What a mapping is for.
    MappingKind {
        Text = "text",
        Data = "data",
        Bss = "bss",
        Heap = "heap",
        Stack = "stack",
        Anonymous = "anonymous",
        File = "file",
        Sysv = "sysv",
        PosixShm = "posix_shm",
        Memfd = "memfd",
        SharedAnonymous = "shared_anonymous",
        Hugetlb = "hugetlb",
        /// The vDSO and its like.
        Kernel = "kernel",
    }
);

impl MappingKind {
    pub fn name(self) -> &'static str {
        match self {
            MappingKind::Sysv => "SysV",
            MappingKind::PosixShm => "POSIX shm",
            MappingKind::SharedAnonymous => "shared anonymous",
            other => other.word(),
        }
    }
}

/// A process's mappings of one kind.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct KindUsage {
    pub kind: MappingKind,
    pub mappings: usize,
    #[serde(flatten)]
    pub usage: Usage,
}

/// Memory that is shared on purpose, or that comes from a huge page pool.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Segment {
    pub kind: MappingKind,
    /// For SysV, its key.
    pub name: String,
    pub shmid: Option<u64>,
    pub owner: Option<String>,
    pub size_bytes: u64,
    pub resident_bytes: u64,
    /// Otherwise only the pages that the scanned processes map were seen, and more may be resident.
    pub resident_is_exact: bool,
    pub swapped_bytes: u64,
    pub page_bytes: Option<u64>,
    /// It is on small pages although the machine has a pool, and it is large enough for that.
    pub fell_back: bool,
    /// The ids of the processes that map it.
    pub attached: Vec<u32>,
    /// The kernel's own count, for SysV.
    pub attachments: Option<u64>,
}

/// The kernel's pool of huge pages of one size.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Pool {
    pub page_bytes: u64,
    pub is_default: bool,
    pub total_pages: u64,
    pub used_pages: u64,
    /// Promised to a mapping, and not touched yet.
    pub reserved_pages: u64,
    pub surplus_pages: u64,
    /// Neither used nor reserved, and lost to everything else.
    pub wasted_pages: u64,
}

/// The limits on SysV segments, and how much room they leave.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ShmLimits {
    pub shmmax_bytes: u64,
    pub shmall_bytes: u64,
    pub allocated_bytes: u64,
    pub largest_segment_bytes: u64,
    pub shmmax_headroom_bytes: u64,
    pub shmall_headroom_bytes: u64,
}

/// MemTotal in parts, which add up to it with the unexplained rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Breakdown {
    pub total_bytes: u64,
    pub parts: Vec<Part>,
    pub unexplained_bytes: i64,
}

/// One use of the machine's memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Part {
    pub name: String,
    pub size_bytes: u64,
}

/// What moving the large shared segments to huge pages would take and give.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct HugePageAdvice {
    pub huge_page_bytes: u64,
    pub segments: usize,
    pub segments_bytes: u64,
    pub modelled_saving_bytes: u64,
    /// Once every attached process has touched all of its segments.
    pub modelled_full_saving_bytes: u64,
    /// For these segments and all that the pool already holds.
    pub nr_hugepages: u64,
    pub nr_hugepages_now: u64,
}

/// The processes that are not in the figures.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Skipped {
    pub vanished: usize,
    /// Kernel threads and zombies.
    pub without_memory: usize,
    pub unreadable: Vec<Unreadable>,
}

/// A process whose mappings could not be read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Unreadable {
    pub pid: u32,
    pub rss_bytes: Option<u64>,
    pub reason: String,
}
