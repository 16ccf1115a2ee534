//! Where threads are while they are off the CPU, from the scheduler's events.

use rustc_hash::FxHashMap;
use systoll_formats::kallsyms::{Symbols, plain_name};
use systoll_linux::clocks::Clock;
use systoll_linux::perf::{Record, Switch};
use systoll_trace::ordered_events::{OrderedEvents, Round};
use systoll_trace::procfs;

use super::parts::{Part, classify_wait};
use super::sampler::names_of;
use crate::sched_wakeup::WakeupTracer;

/// Every stack of a switch starts with these, which say nothing of its cause.
const SWITCHING: [&str; 4] = ["__schedule", "schedule", "__perf_", "perf_"];

/// Innermost first.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Stack {
    Addresses(Vec<u64>),
    /// From `/proc`, for a thread that blocked before the recording.
    Names(Vec<String>),
}

#[derive(Clone, Copy)]
enum Event {
    Born,
    /// It is about to leave the CPU, with the stack of this number.
    Leaving(usize),
    Switched(Switch),
    Woken,
    Ended,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum State {
    #[default]
    Running,
    Runnable,
    Blocked,
    /// `/proc` does not say which. The next event will.
    RunningOrRunnable,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    key: u32,
    state: State,
    since_ns: u64,
    /// Number 0 is the empty one.
    stack: usize,
}

/// The waits of one task at one stack.
pub struct Found {
    pub key: u32,
    pub part: Part,
    pub stack: Vec<String>,
    pub count: u64,
    pub ns: u64,
}

/// What follows each thread off its CPU and back.
pub struct Waits {
    /// Without it, a woken thread's time on the run queue is part of its wait.
    tracer: Option<WakeupTracer>,
    /// With the thread, and its task's key.
    ordered: OrderedEvents<Option<([u32; 2], Event)>>,
    threads: FxHashMap<u32, Thread>,
    stacks: FxHashMap<Stack, usize>,
    /// The count and the time, by key, state and stack.
    sums: FxHashMap<(u32, State, usize), [u64; 2]>,
    pub start_ns: u64,
    pub end_ns: u64,
    pub lost: u64,
}

fn now_ns() -> u64 {
    Clock::MONOTONIC.read_ns().unwrap_or(0) as u64
}

/// `None` unless it is blocked. The stack takes root, and its innermost function does not.
fn blocked_at(thread: i32) -> Option<Vec<String>> {
    procfs::status(thread, "State").filter(|state| !state.starts_with(['R', 'Z', 'X']))?;
    let text = procfs::text(thread, "stack").or_else(|| procfs::text(thread, "wchan")).unwrap_or_default();
    let name = |line: &str| Some(plain_name(line.trim_start_matches("[<0>] ").split('+').next()?).to_owned());
    Some(text.lines().filter_map(name).collect())
}

impl Waits {
    /// The switches must be being recorded already.
    pub fn new(tracer: Option<WakeupTracer>) -> Waits {
        let (ordered, threads, sums) = Default::default();
        let (stacks, start_ns) = (FxHashMap::from_iter([(Stack::Names(Vec::new()), 0)]), now_ns());
        Waits { tracer, ordered, threads, stacks, sums, start_ns, end_ns: start_ns, lost: 0 }
    }

    fn number(&mut self, stack: Stack) -> usize {
        let next = self.stacks.len();
        *self.stacks.entry(stack).or_insert(next)
    }

    /// A thread that was there before the recording.
    pub fn meet(&mut self, thread: i32, key: u32) {
        let stack = blocked_at(thread).map(|names| self.number(Stack::Names(names)));
        let state = if stack.is_some() { State::Blocked } else { State::RunningOrRunnable };
        self.threads.insert(thread as u32, Thread { key, state, since_ns: self.start_ns, stack: stack.unwrap_or(0) });
    }

    fn book(&mut self, Thread { key, state, since_ns, stack }: Thread, now_ns: u64) {
        if matches!(state, State::Runnable | State::Blocked) {
            let sums = self.sums.entry((key, state, stack)).or_default();
            *sums = [sums[0] + 1, sums[1] + now_ns.saturating_sub(since_ns)];
        }
    }

    fn take(&mut self, now_ns: u64, [id, key]: [u32; 2], event: Event) {
        let known = self.threads.get(&id).copied();
        let old = known.unwrap_or(Thread { key, ..Thread::default() });
        let (was, state, stack) = match (old.state, event) {
            (State::Blocked | State::RunningOrRunnable, Event::Woken) => (State::Blocked, State::Runnable, old.stack),
            // It was woken before it had left the CPU, or it is not ours.
            (_, Event::Woken) => return,
            (_, Event::Ended) => {
                self.threads.remove(&id);
                return;
            }
            (_, Event::Born) => (State::Running, State::Runnable, 0),
            (_, Event::Leaving(stack)) => (State::Running, State::Running, stack),
            (_, Event::Switched(Switch::Blocked)) => (State::Running, State::Blocked, old.stack),
            (_, Event::Switched(Switch::Preempted)) => (State::Running, State::Runnable, old.stack),
            (State::RunningOrRunnable, Event::Switched(Switch::In)) => (State::Runnable, State::Running, 0),
            (was, Event::Switched(Switch::In)) => (was, State::Running, 0),
        };
        self.book(Thread { state: was, ..old }, now_ns);
        self.threads.insert(id, Thread { key: old.key, state, since_ns: now_ns, stack });
    }

    /// A sample must be of a switch. `key_of` gives the key of a process's thread.
    pub fn consume(&mut self, record: &Record<'_>, mut key_of: impl FnMut(u32, u32) -> u32) {
        self.tracer.iter_mut().for_each(|tracer| tracer.consume(record));
        let (time_ns, pid, thread, event) = match *record {
            Record::Sample(ref sample) => {
                let stack = self.number(Stack::Addresses(sample.kernel_stack().collect()));
                (sample.time_ns, sample.pid, sample.thread, Event::Leaving(stack))
            }
            Record::Switched { pid, thread, switch, time_ns } => (time_ns, pid, thread, Event::Switched(switch)),
            Record::Forked { child, thread, time_ns, .. } => (time_ns, child, thread, Event::Born),
            Record::Exited { pid, thread, time_ns } => (time_ns, pid, thread, Event::Ended),
            Record::Lost { count, time_ns } => {
                self.lost += count;
                return self.ordered.push(time_ns, None);
            }
            _ => return,
        };
        // In a cgroup, a thread's last switch comes after it has given up its number.
        if thread != 0 && thread != u32::MAX {
            self.ordered.push(time_ns, Some(([thread, key_of(pid, thread)], event)));
        }
    }

    pub fn drained(&mut self, round: Round) {
        self.end_ns = now_ns();
        if let Some(tracer) = &mut self.tracer {
            tracer.drain(|record, woken| {
                if let (Record::Sample(sample), Some(thread)) = (record, woken) {
                    self.ordered.push(sample.time_ns, Some(([thread, 0], Event::Woken)));
                }
            });
        }
        for (time_ns, event) in self.ordered.take(round) {
            match event {
                Some((thread, event)) if time_ns >= self.start_ns => self.take(time_ns, thread, event),
                Some(_) => {}
                // Whoever was about to run may have run and blocked meanwhile.
                None => self.threads.retain(|_, thread| thread.state == State::Blocked),
            }
        }
        if round == Round::Last {
            // A cgroup's thread blocks once more after its end.
            for (_, thread) in std::mem::take(&mut self.threads).into_iter().filter(|it| procfs::lives_on(it.0 as i32))
            {
                self.book(thread, self.end_ns);
            }
        }
    }

    pub fn found(&self, symbols: Option<&Symbols>) -> Vec<Found> {
        let stacks = FxHashMap::from_iter(self.stacks.iter().map(|(stack, number)| (*number, stack)));
        let found = |(&(key, state, stack), &[count, ns]): (&(u32, State, usize), &[u64; 2])| {
            let names = match stacks[&stack] {
                Stack::Addresses(addresses) => names_of(addresses, symbols),
                Stack::Names(names) => names.iter().map(String::as_str).collect(),
            };
            let part = if state == State::Runnable { Part::RunQueue } else { classify_wait(&names) };
            let causes = names.iter().skip_while(|name| SWITCHING.iter().any(|start| name.starts_with(start)));
            Found { key, part, stack: causes.map(ToString::to_string).collect(), count, ns }
        };
        self.sums.iter().map(found).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_off_the_cpu_is_blocked_until_the_wakeup_and_runnable_after_it() {
        let mut waits = Waits::new(None);
        let [lock, tick] = ["futex_wait", "irq_exit"].map(|name| waits.number(Stack::Names(vec![name.to_owned()])));
        let [on, blocked, preempted] = [Switch::In, Switch::Blocked, Switch::Preempted].map(Event::Switched);
        let events = [
            (0, Event::Born),
            (1, on),
            (10, Event::Leaving(lock)),
            (10, blocked),
            (110, Event::Woken),
            (112, Event::Woken),
            (130, on),
            (135, Event::Woken),
            (140, Event::Leaving(tick)),
            (140, preempted),
            (440, on),
            (450, Event::Ended),
            (460, Event::Woken),
        ];
        events.into_iter().for_each(|(ns, event)| waits.take(ns, [7, 0], event));
        let mut found = Vec::from_iter(waits.found(None).into_iter().map(|it| (it.ns, it.part, it.stack.concat())));
        found.sort();
        let due = [(1, Part::RunQueue, ""), (20, Part::RunQueue, "futex_wait"), (100, Part::Lock, "futex_wait")];
        let due = due.into_iter().chain([(300, Part::RunQueue, "irq_exit")]);
        assert_eq!(found, Vec::from_iter(due.map(|(ns, part, stack)| (ns, part, stack.to_owned()))));
        assert!(waits.threads.is_empty());
    }
}
