//! Adding up calls by who made them. A process is kept only while it lives, since there may be millions and their
//! ids are used again.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use systoll_measure::results::rounded;
use systoll_rules::abi::Abi;
use systoll_trace::calls::{Call, Counted, Key, Listener, Sums};
use systoll_trace::split::{By, Split, Task};

use super::{CallerCount, Syscall, TaskCalls, errno_name};
use crate::identity::Identity;

/// After these, a process is read again.
pub const RENEWING_CALLS: &str = "execve execveat setuid setgid setreuid setregid setresuid setresgid setgroups setfsuid \
    setfsgid setuid32 setgid32 setreuid32 setregid32 setresuid32 setresgid32 setgroups32";
/// So many periods after a process's end, its last calls have come.
const PERIODS_TO_SETTLE: u8 = 3;

#[derive(Default)]
struct Process {
    parent: Option<u32>,
    identity: Option<Identity>,
    /// Once it has ended.
    periods_left: Option<u8>,
}

/// The calls so far, by the identity of their process.
pub struct Tally {
    /// For a process that could not be read, nor any ancestor.
    fallback: Identity,
    processes: FxHashMap<u32, Process>,
    to_read: BTreeSet<u32>,
    /// By call and errno.
    callers: BTreeMap<Identity, FxHashMap<(Call, u16), Sums>>,
    tasks: Split<(u64, FxHashMap<Call, Sums>)>,
    /// Of processes that ended before they could be read.
    pub calls: u64,
    pub unread_calls: u64,
}

impl Listener for Tally {
    fn announce(&mut self, pid: u32, thread: u32) {
        self.to_read.insert(pid);
        self.tasks.key(pid, thread);
    }

    fn forked(&mut self, parent: u32, child: u32) {
        let process = self.processes.entry(child).or_default();
        (process.parent, process.periods_left) = (Some(parent), None);
    }

    fn ended(&mut self, pid: u32) {
        self.processes.entry(pid).or_default().periods_left = Some(PERIODS_TO_SETTLE);
    }

    fn tick(&mut self) {
        std::mem::take(&mut self.to_read).into_iter().for_each(|pid| self.read(pid));
    }

    fn take(&mut self, mut sums: Vec<(Key, Sums)>) {
        sums.sort_unstable_by_key(|(key, _)| key.pid);
        for of_process in sums.chunk_by(|a, b| a.0.pid == b.0.pid) {
            let pid = of_process[0].0.pid;
            if self.processes.get(&pid).is_none_or(|process| process.identity.is_none()) {
                self.read(pid);
            }
            let (is_unread, identity) = (self.processes[&pid].identity.is_none(), self.identity(pid).clone());
            let of_caller = self.callers.entry(identity).or_default();
            for (key, sums) in of_process {
                of_caller.entry((key.call, key.errno)).or_default().add(*sums);
                let (errors, of_task) = self.tasks.of(pid, key.thread);
                *errors += if key.errno == 0 { 0 } else { sums.count };
                of_task.entry(key.call).or_default().add(*sums);
                self.calls += sums.count;
                self.unread_calls += if is_unread { sums.count } else { 0 };
            }
        }
        self.processes.retain(|_, process| {
            process.periods_left = process.periods_left.map(|left| left - 1);
            process.periods_left != Some(0)
        });
    }
}

/// How the calls are named, and what is taken off their times.
#[derive(Clone, Copy)]
pub struct Reading {
    pub abis: [Abi; 2],
    pub seconds: f64,
    /// The tracing's own part of each call's time. `None` if calls were not timed.
    pub hook_ns: Option<u64>,
}

impl Reading {
    fn name(&self, call: Call) -> String {
        self.abis[usize::from(call.is_32_bit)].show_call(call.number)
    }

    /// On the CPU, and off it.
    fn times_ns(&self, sums: Sums) -> Option<[u64; 2]> {
        let off_ns = sums.off_cpu_ns.min(sums.total_ns);
        Some([(sums.total_ns - off_ns).saturating_sub(self.hook_ns? * sums.count), off_ns])
    }
}

impl Tally {
    pub fn new(fallback: Identity, by: Option<By>) -> Tally {
        let (processes, to_read, callers) = Default::default();
        Tally { fallback, processes, to_read, callers, tasks: Split::new(by), calls: 0, unread_calls: 0 }
    }

    fn read(&mut self, pid: u32) {
        let (process, now) = (self.processes.entry(pid).or_default(), Identity::of(pid as i32));
        process.periods_left = process.periods_left.or(now.is_none().then_some(PERIODS_TO_SETTLE));
        // A process that has ended but not been reaped has lost its program.
        let known = process.identity.take();
        process.identity = now.filter(|now| now.program.is_some() || known.is_none()).or(known);
    }

    /// That of the nearest ancestor that could be read. Ids are reused, so the line may have a loop.
    fn identity(&self, pid: u32) -> &Identity {
        let line = std::iter::successors(self.processes.get(&pid), |process| self.processes.get(&process.parent?));
        line.take(64).find_map(|process| process.identity.as_ref()).unwrap_or(&self.fallback)
    }

    pub fn callers(&self) -> Vec<Identity> {
        self.callers.keys().cloned().collect()
    }

    /// The commonest first.
    pub fn syscalls(&self, reading: Reading, counted: &Counted) -> Vec<Syscall> {
        let mut calls = BTreeMap::<Call, (Sums, BTreeMap<usize, CallerCount>)>::new();
        for (caller, of_caller) in self.callers.values().enumerate() {
            for (&(call, errno), &sums) in of_caller {
                let (all, by_caller) = calls.entry(call).or_default();
                let share = by_caller.entry(caller).or_insert(CallerCount { caller, ..CallerCount::default() });
                all.add(sums);
                share.count += sums.count;
                share.errnos.extend((errno != 0).then(|| (errno_name(errno.into()), sums.count)));
            }
        }
        let syscall = |(call, (all, by_caller)): (Call, (Sums, BTreeMap<usize, CallerCount>))| {
            let mut errnos = BTreeMap::<String, u64>::new();
            for (name, count) in by_caller.values().flat_map(|share| &share.errnos) {
                *errnos.entry(name.clone()).or_default() += count;
            }
            let quantile =
                |share| Some(counted.histograms.get(&call)?.quantile_ns(share)?.saturating_sub(reading.hook_ns?));
            let times_ns = reading.times_ns(all);
            Syscall {
                name: reading.name(call),
                abi: reading.abis[usize::from(call.is_32_bit)].to_string(),
                number: call.number,
                count: all.count,
                per_second: rounded(all.count as f64 / reading.seconds),
                errors: errnos.values().sum(),
                errnos,
                median_ns: quantile(0.5),
                p99_ns: quantile(0.99),
                total_ns: times_ns.map(|[on_ns, off_ns]| on_ns + off_ns),
                on_cpu_ns: times_ns.map(|times| times[0]),
                off_cpu_ns: times_ns.map(|times| times[1]),
                by_caller: by_caller.into_values().collect(),
                ..Syscall::default()
            }
        };
        let mut syscalls: Vec<Syscall> = calls.into_iter().map(syscall).collect();
        syscalls.sort_by_key(|syscall| std::cmp::Reverse(syscall.count));
        syscalls
    }

    pub fn tasks(&mut self, reading: Reading) -> Vec<Task<TaskCalls>> {
        let figures = |(errors, calls): (u64, FxHashMap<Call, Sums>)| {
            let mut all = Sums::default();
            calls.values().for_each(|sums| all.add(*sums));
            let commonest = calls.iter().max_by_key(|(call, sums)| (sums.count, **call)).map(|it| reading.name(*it.0));
            let [on_cpu_ns, off_cpu_ns] = [0, 1].map(|which| reading.times_ns(all).map(|times| times[which]));
            TaskCalls { calls: all.count, errors, on_cpu_ns, off_cpu_ns, commonest: commonest.unwrap_or_default() }
        };
        let tasks = self.tasks.ranked(|(_, calls)| calls.values().map(|sums| sums.count).sum());
        tasks.into_iter().map(|task| task.map(figures)).collect()
    }
}
