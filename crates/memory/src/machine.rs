//! What `/proc` and `/sys` say of the machine as a whole. Any of it may be missing from a copy.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use systoll_formats::proc::accounts;
use systoll_linux::files::Root;

use crate::report::{Pool, ShmLimits};

const POOLS: &str = "/sys/kernel/mm/hugepages";
/// Larger figures are damage, and could overflow.
const MOST: u64 = 1 << 40;

/// A row of `/proc/sysvipc/shm`.
#[derive(Clone, Debug)]
pub struct SysvRow {
    pub key: u32,
    pub shmid: u64,
    pub size_bytes: u64,
    pub attachments: u64,
    pub uid: u32,
    /// Kernels before 2.6.37 do not say.
    pub rss_bytes: Option<u64>,
    pub swap_bytes: u64,
}

/// The memory of the machine as a whole.
#[derive(Default)]
pub struct Machine {
    /// Its `/proc` is a kernel's, not a copy.
    pub is_live: bool,
    pub release: Option<String>,
    /// Sizes in bytes, counts as they are.
    pub meminfo: BTreeMap<String, u64>,
    pub pools: Vec<Pool>,
    pub sysv: Vec<SysvRow>,
    /// Free pages that wait on a CPU's own list, which MemFree leaves out.
    pub per_cpu_free_pages: u64,
    pub users: BTreeMap<u32, String>,
    pub notes: Vec<String>,
    shmmax_and_shmall: Option<(u64, u64)>,
}

/// A count, or the bytes of `N kB`.
pub fn amount(value: &str) -> Option<u64> {
    let (digits, unit) = value.trim().strip_suffix("kB").map_or((value, 1), |digits| (digits, 1024));
    digits.trim().parse::<u64>().ok().filter(|number| *number < MOST).map(|number| number * unit)
}

fn sysv_rows(text: &str) -> Option<Vec<SysvRow>> {
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let names: Vec<&str> = lines.next()?.split_whitespace().collect();
    let row = |line: &str| {
        let cells: BTreeMap<&str, &str> = names.iter().copied().zip(line.split_whitespace()).collect();
        let number = |name: &str| cells.get(name)?.parse::<u64>().ok().filter(|number| *number < MOST << 16);
        Some(SysvRow {
            key: cells.get("key")?.parse::<i64>().ok()? as u32,
            shmid: number("shmid")?,
            size_bytes: number("size")?,
            attachments: number("nattch")?,
            uid: number("uid")? as u32,
            rss_bytes: number("rss"),
            swap_bytes: number("swap").unwrap_or(0),
        })
    };
    lines.map(row).collect()
}

fn pool(page_bytes: u64, is_default: bool, [total, free, reserved, surplus]: [Option<u64>; 4]) -> Option<Pool> {
    let (total_pages, free, reserved_pages) = (total?, free?, reserved.unwrap_or(0));
    total_pages.checked_mul(page_bytes).filter(|_| page_bytes.is_power_of_two())?;
    Some(Pool {
        page_bytes,
        is_default,
        total_pages,
        used_pages: total_pages.saturating_sub(free),
        reserved_pages,
        surplus_pages: surplus.unwrap_or(0),
        wasted_pages: free.saturating_sub(reserved_pages),
    })
}

impl Machine {
    pub fn read(root: &Root) -> Machine {
        let mut notes = Vec::new();
        let mut text = |path: &str| match root.read(path) {
            Ok(bytes) => Some(systoll_text::decode(&bytes).into_owned()),
            Err(error) => {
                notes.extend((error.kind() != ErrorKind::NotFound).then(|| format!("Cannot read {path}: {error}.")));
                None
            }
        };
        let figure =
            |line: &str| line.split_once(':').and_then(|(key, value)| Some((key.trim().into(), amount(value)?)));
        let meminfo: BTreeMap<String, u64> =
            text("/proc/meminfo").unwrap_or_default().lines().filter_map(figure).collect();

        let default_size = meminfo.get("Hugepagesize").copied();

        let mut pools = Vec::new();
        for name in root.names(POOLS).unwrap_or_default() {
            let Some(size) = name.strip_prefix("hugepages-").and_then(amount) else { continue };
            let count = |what| amount(&text(&format!("{POOLS}/{name}/{what}_hugepages"))?);
            pools.extend(pool(size, Some(size) == default_size, ["nr", "free", "resv", "surplus"].map(count)));
        }
        if !pools.iter().any(|pool| pool.is_default) {
            let counts =
                ["Total", "Free", "Rsvd", "Surp"].map(|what| meminfo.get(&format!("HugePages_{what}")).copied());
            pools.extend(default_size.and_then(|size| pool(size, true, counts)));
        }
        pools.sort_by_key(|pool| pool.page_bytes);

        let [shmmax, shmall] =
            ["shmmax", "shmall"].map(|name| text(&format!("/proc/sys/kernel/{name}"))?.trim().parse().ok());
        let zones = text("/proc/zoneinfo").unwrap_or_default();
        let users = accounts(&text("/etc/passwd").unwrap_or_default()).map(|(name, id)| (id, name)).collect();
        let release = text("/proc/sys/kernel/osrelease").map(|release| release.trim().to_owned());
        let sysv = text("/proc/sysvipc/shm").map(|table| sysv_rows(&table));
        notes.extend(matches!(sysv, Some(None)).then(|| "/proc/sysvipc/shm is damaged, and is left out.".to_owned()));
        notes.extend((!meminfo.contains_key("MemTotal")).then(|| "/proc/meminfo gives no MemTotal.".to_owned()));
        let filesystem = root.look_up("/proc", true).ok().and_then(|(folder, _)| rustix::fs::statfs(folder).ok());
        Machine {
            is_live: filesystem.is_some_and(|found| found.f_type == rustix::fs::PROC_SUPER_MAGIC),
            release,
            meminfo,
            pools,
            sysv: sysv.flatten().unwrap_or_default(),
            per_cpu_free_pages: zones
                .lines()
                .filter_map(|line| amount(line.trim().strip_prefix("count:")?))
                .fold(0, u64::saturating_add),
            users,
            notes,
            shmmax_and_shmall: shmmax.zip(shmall),
        }
    }

    /// For when no process tells it.
    pub fn page_bytes(&self) -> u64 {
        if self.is_live { rustix::param::page_size() as u64 } else { 4096 }
    }

    pub fn default_pool(&self) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.is_default)
    }

    pub fn user_name(&self, uid: u32) -> String {
        self.users.get(&uid).cloned().unwrap_or_else(|| uid.to_string())
    }

    /// shmall counts small pages, also for a segment on huge ones.
    pub fn shm_limits(&self, page_bytes: u64) -> Option<ShmLimits> {
        let (shmmax_bytes, shmall_pages) = self.shmmax_and_shmall?;
        let sizes = || self.sysv.iter().map(|row| row.size_bytes);
        let allocated_bytes = sizes().map(|size| size.next_multiple_of(page_bytes)).fold(0, u64::saturating_add);
        let (shmall_bytes, largest) = (shmall_pages.saturating_mul(page_bytes), sizes().max().unwrap_or(0));
        Some(ShmLimits {
            shmmax_bytes,
            shmall_bytes,
            allocated_bytes,
            largest_segment_bytes: largest,
            shmmax_headroom_bytes: shmmax_bytes.saturating_sub(largest),
            shmall_headroom_bytes: shmall_bytes.saturating_sub(allocated_bytes),
        })
    }
}
