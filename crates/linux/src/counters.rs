//! Counting events around a loop, by perf events.

use std::fs;
use std::io;
use std::path::Path;

use perf_event::events::{Cache, CacheId, CacheOp, CacheResult, Hardware, Software};
use perf_event::{Builder, Counter, ReadFormat};

const PMUS: &str = "/sys/bus/event_source/devices";
/// Where in a generic event's configuration the kernel looks for the kind of core that it is meant for.
const PMU_TYPE_SHIFT: u32 = 32;

/// Events that are counted over the very same calls.
pub struct Group(Vec<(&'static str, Counter)>);

/// One counter's value after a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub name: &'static str,
    /// Scaled up to the whole time.
    pub count: f64,
    /// Below 1 if the event had to share a counter with others.
    pub running_share: f64,
}

/// The perf counters that could be opened here.
pub struct Counters {
    pub groups: Vec<Group>,
    /// What cannot be counted, and how to get it.
    pub missing: Option<String>,
}

/// Pairs fit any CPU's counters. Each is given a run of its own, so that they do not crowd each other out.
fn hardware_pairs() -> [[(&'static str, Builder<'static>); 2]; 3] {
    let loads = |result| Builder::new(Cache { which: CacheId::L1D, operation: CacheOp::READ, result });
    [
        [("cycles", Builder::new(Hardware::CPU_CYCLES)), ("instructions", Builder::new(Hardware::INSTRUCTIONS))],
        [
            ("branches", Builder::new(Hardware::BRANCH_INSTRUCTIONS)),
            ("branch_misses", Builder::new(Hardware::BRANCH_MISSES)),
        ],
        [("l1d_loads", loads(CacheResult::ACCESS)), ("l1d_misses", loads(CacheResult::MISS))],
    ]
}

impl Counters {
    /// For this thread, which must be pinned to `cpu`.
    pub fn open(cpu: usize) -> Counters {
        let pmu = core_pmu(Path::new(PMUS), cpu);
        let mut refusal = None;
        let mut groups = Vec::new();
        for mut pair in hardware_pairs() {
            for (_, event) in &mut pair {
                event.include_kernel().attrs_mut().config |= pmu.unwrap_or(0) << PMU_TYPE_SHIFT;
            }
            Group::open(pair).map_or_else(|error| refusal = Some(error), |group| groups.push(group));
        }
        let has_hardware = !groups.is_empty();
        let software = |with_kernel: bool| {
            let events = [("task_clock_ns", Software::TASK_CLOCK), ("page_faults", Software::PAGE_FAULTS)].into_iter();
            // Switches happen in the kernel, so without it they would read as none.
            let events = events.chain(with_kernel.then_some(("context_switches", Software::CONTEXT_SWITCHES)));
            Group::open(events.map(|(name, event)| (name, Builder::new(event).exclude_kernel(!with_kernel).clone())))
        };
        groups.extend(software(true).or_else(|_| software(false)));
        let shown = if groups.is_empty() { "No counters" } else { "Only software counters" };
        let missing = refusal.filter(|_| !has_hardware).map(|error| match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) => {
                format!("{shown}: counting in the kernel needs root, CAP_PERFMON or kernel.perf_event_paranoid=1.")
            }
            Some(libc::ENOSYS) => format!("{shown}: this kernel has no perf events (CONFIG_PERF_EVENTS)."),
            _ => {
                format!("{shown}: this CPU shows no hardware counters. A virtual machine needs a virtual PMU for them.")
            }
        });
        Counters { groups, missing }
    }
}

impl Group {
    /// Events that the CPU lacks are left out; it fails if that leaves none.
    fn open(events: impl IntoIterator<Item = (&'static str, Builder<'static>)>) -> io::Result<Group> {
        let (mut opened, mut refusal): (Vec<(&str, Counter)>, _) = (Vec::new(), None);
        for (name, mut event) in events {
            event.include_hv().read_format(ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING);
            // The others are on whenever their leader is.
            let counter = match opened.first_mut() {
                None => event.build(),
                Some((_, leader)) => event.enabled(true).build_with_group(leader),
            };
            counter.map_or_else(|error| refusal = Some(error), |counter| opened.push((name, counter)));
        }
        refusal.filter(|_| opened.is_empty()).map_or(Ok(Group(opened)), Err)
    }

    pub fn around(&mut self, work: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        self.0[0].1.enable()?;
        let result = work();
        self.0[0].1.disable().and(result)
    }

    /// What `work` has counted by its calls of [`Group::around`]. An event that never got a counter is left out.
    pub fn count(&mut self, work: impl FnOnce(&mut Group) -> io::Result<()>) -> io::Result<Vec<Reading>> {
        let before = self.totals()?;
        work(self)?;
        let events = self.totals()?.into_iter().zip(before).zip(&self.0);
        Ok(events.filter_map(|((now, was), (name, _))| reading(name, [0, 1, 2].map(|at| now[at] - was[at]))).collect())
    }

    /// Each event's count, time enabled and time running.
    fn totals(&mut self) -> io::Result<Vec<[f64; 3]>> {
        let seconds = |time: Option<std::time::Duration>| time.unwrap_or_default().as_secs_f64();
        let total = |counter: &mut Counter| {
            counter
                .read_full()
                .map(|data| [data.count() as f64, seconds(data.time_enabled()), seconds(data.time_running())])
        };
        self.0.iter_mut().map(|(_, counter)| total(counter)).collect()
    }
}

fn reading(name: &'static str, [count, enabled, running]: [f64; 3]) -> Option<Reading> {
    let running_share = (running / enabled).min(1.0);
    (running > 0.0).then(|| Reading { name, count: count / running_share, running_share })
}

/// On a hybrid CPU each kind of core has a PMU that lists its `cpus`, and counts only on those.
fn core_pmu(pmus: &Path, cpu: usize) -> Option<u64> {
    let listed = fs::read_dir(pmus).ok()?.flatten().filter_map(|pmu| {
        let read = |name: &str| fs::read_to_string(pmu.path().join(name)).ok();
        Some((read("cpus")?, read("type")?.trim().parse().ok()?))
    });
    let kinds: Vec<(String, u64)> = listed.collect();
    kinds
        .iter()
        .find(|(cpus, _)| kinds.len() > 1 && crate::process::listed_cpus(cpus).contains(&cpu))
        .map(|(_, kind)| *kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_counter_is_scaled_and_one_that_never_ran_is_left_out() {
        assert_eq!(reading("x", [50.0, 4.0, 1.0]), Some(Reading { name: "x", count: 200.0, running_share: 0.25 }));
        assert_eq!(reading("x", [0.0, 4.0, 0.0]), None);
    }

    #[test]
    fn on_a_hybrid_cpu_the_pmu_is_that_of_the_core() {
        let pmus = tempfile::tempdir().unwrap();
        let add = |name: &str, kind: &str, cpus: Option<&str>| {
            let folder = pmus.path().join(name);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("type"), kind).unwrap();
            cpus.into_iter().for_each(|cpus| fs::write(folder.join("cpus"), cpus).unwrap());
        };
        add("software", "1\n", None);
        add("cpu_core", "4\n", Some("0-7,12\n"));
        assert_eq!(core_pmu(pmus.path(), 0), None);
        add("cpu_atom", "10\n", Some("8-11\n"));
        assert_eq!(
            [0, 8, 11, 12, 13].map(|cpu| core_pmu(pmus.path(), cpu)),
            [Some(4), Some(10), Some(10), Some(4), None]
        );
    }
}
