//! Adding up calls by who made them. A process is kept only while it lives, since there may be millions and their
//! ids are used again.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use systoll_formats::tracepoint::Field;
use systoll_linux::perf::Record;
use systoll_measure::results::rounded;
use systoll_rules::abi::Abi;
use systoll_rules::mask::Mask;
use systoll_trace::session::Consumer;

use super::{CallerCount, Syscall};
use crate::identity::Identity;

/// After these, a process is read again.
const CHANGING_CALLS: &str = "execve execveat setuid setgid setreuid setregid setresuid setresgid setgroups setfsuid setfsgid \
    setuid32 setgid32 setreuid32 setregid32 setresuid32 setresgid32 setgroups32";
/// For so many ticks, since the tracepoint comes before the change.
const READINGS: u8 = 2;
/// So many ticks after a process's end, the other CPUs' rings have given up its last calls.
const TICKS_TO_SETTLE: u8 = 3;

/// By whether 32-bit, and number.
type Counts = FxHashMap<(bool, u32), u64>;

#[derive(Default)]
struct Process {
    counts: Counts,
    parent: Option<u32>,
    identity: Option<Identity>,
}

/// The calls so far: by process while that lives, and then by its identity.
pub struct Tally {
    number: Field,
    abis: [Abi; 2],
    changing: [Mask; 2],
    /// For a process that could not be read, nor any ancestor.
    fallback: Identity,
    processes: FxHashMap<u32, Process>,
    /// With the ticks that each is still due.
    to_read: BTreeMap<u32, u8>,
    to_settle: BTreeMap<u32, u8>,
    settled: BTreeMap<Identity, Counts>,
    unread_calls: u64,
}

/// The calls of a whole recording, by syscall and caller.
pub struct Sums {
    pub callers: Vec<Identity>,
    pub syscalls: Vec<Syscall>,
    /// Of processes that ended before they could be read.
    pub unread_calls: u64,
}

impl Consumer for Tally {
    fn consume(&mut self, record: Record<'_>) {
        match record {
            Record::Sample(sample) => {
                let Some(nr) = self.number.read(sample.data).map(|nr| nr as u32) else { return };
                let process = self.processes.entry(sample.pid).or_default();
                if process.counts.is_empty() || self.changing[usize::from(sample.is_32_bit)].contains(nr) {
                    self.to_read.insert(sample.pid, READINGS);
                }
                *process.counts.entry((sample.is_32_bit, nr)).or_default() += 1;
            }
            Record::Forked { parent, child, .. } if parent != child => {
                self.processes.entry(child).or_default().parent = Some(parent)
            }
            Record::Exited { pid, thread, .. } if pid == thread => drop(self.to_settle.insert(pid, TICKS_TO_SETTLE)),
            // The tracepoint's own count says how many were lost.
            _ => {}
        }
    }

    fn tick(&mut self) {
        self.to_read.retain(|pid, readings| {
            let Some(known) = self.processes.get_mut(pid).map(|process| &mut process.identity) else { return false };
            // A process that has ended but not been reaped has lost its program.
            *known = Identity::of(*pid as i32).filter(|now| now.program.is_some() || known.is_none()).or(known.take());
            *readings -= 1;
            *readings > 0
        });
        let mut ended = Vec::new();
        self.to_settle.retain(|pid, ticks| {
            *ticks -= 1;
            ended.extend((*ticks == 0).then_some(*pid));
            *ticks > 0
        });
        self.settle(ended);
    }
}

impl Tally {
    /// `number` is the tracepoint's field.
    pub fn new(number: Field, abis: [Abi; 2], fallback: Identity) -> Tally {
        let (processes, to_read, to_settle, settled) = Default::default();
        let changing = abis.map(|abi| abi.mask_of(CHANGING_CALLS));
        Tally { number, abis, changing, fallback, processes, to_read, to_settle, settled, unread_calls: 0 }
    }

    /// That of the nearest ancestor that could be read. Ids are reused, so the line may have a loop.
    fn identity(&self, pid: u32) -> &Identity {
        let line = std::iter::successors(self.processes.get(&pid), |process| self.processes.get(&process.parent?));
        line.take(64).find_map(|process| process.identity.as_ref()).unwrap_or(&self.fallback)
    }

    fn settle(&mut self, pids: Vec<u32>) {
        let identities: Vec<Identity> = pids.iter().map(|pid| self.identity(*pid).clone()).collect();
        for (pid, identity) in pids.into_iter().zip(identities) {
            let Some(process) = self.processes.remove(&pid).filter(|process| !process.counts.is_empty()) else {
                continue;
            };
            self.unread_calls += if process.identity.is_none() { process.counts.values().sum() } else { 0 };
            let sums = self.settled.entry(identity).or_default();
            process.counts.into_iter().for_each(|(call, count)| *sums.entry(call).or_default() += count);
        }
    }

    pub fn sum_up(mut self, seconds: f64) -> Sums {
        self.settle(self.processes.keys().copied().collect());
        let mut calls: BTreeMap<(bool, u32), Vec<CallerCount>> = BTreeMap::new();
        for (caller, counts) in self.settled.values().enumerate() {
            for (call, &count) in counts {
                calls.entry(*call).or_default().push(CallerCount { caller, count });
            }
        }
        let syscall = |((is_32_bit, number), by_caller): ((bool, u32), Vec<CallerCount>)| {
            let (abi, count) = (self.abis[usize::from(is_32_bit)], by_caller.iter().map(|share| share.count).sum());
            let (name, per_second) = (abi.show_call(number), rounded(count as f64 / seconds));
            Syscall { name, abi: abi.to_string(), number, count, per_second, by_caller, ..Syscall::default() }
        };
        let mut syscalls: Vec<Syscall> = calls.into_iter().map(syscall).collect();
        syscalls.sort_by_key(|syscall| std::cmp::Reverse(syscall.count));
        Sums { callers: self.settled.into_keys().collect(), syscalls, unread_calls: self.unread_calls }
    }
}
