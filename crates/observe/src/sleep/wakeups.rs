//! From the scheduler's events to each wake-up's wait, delay and run time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use systoll_linux::clocks::Clock;
use systoll_linux::perf::{Record, Switch};
use systoll_stats::Latencies;
use systoll_trace::ordered_events::{OrderedEvents, Round};
use systoll_trace::procfs;
use systoll_trace::session::Consumer;
use systoll_trace::split::{By, Split, Task};

use crate::sched_wakeup::WakeupTracer;

/// One turn of a thread: asleep, waiting for a CPU, and running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Wakeup {
    // It comes first, since wake-ups are ranked by it.
    /// From being woken to running.
    pub delay_ns: u64,
    /// Since the first event.
    pub at_ns: u64,
    pub thread: u32,
    /// From blocking to being woken. Null if it blocked before the recording.
    pub wait_ns: Option<u64>,
    /// On a CPU, until it blocked again.
    pub run_ns: u64,
    /// Pushed off the CPU meanwhile.
    pub preempted_ns: u64,
}

/// One thread, and the sums over its wake-ups.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Thread {
    pub thread: u32,
    pub name: String,
    #[serde(flatten)]
    pub sums: WakeupSums,
}

/// The sums over some wake-ups.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct WakeupSums {
    pub wakeups: u64,
    pub wait_ns: u64,
    pub delay_ns: u64,
    pub max_delay_ns: u64,
    pub run_ns: u64,
    pub preempted_ns: u64,
}

#[derive(Clone, Copy)]
enum Event {
    Woken,
    Switched(Switch),
}

#[derive(Default)]
struct ThreadState {
    name: String,
    /// Of its task.
    key: u32,
    sums: WakeupSums,
    /// The last event that mattered, and its time.
    last: Option<(Event, u64)>,
    current: Option<Wakeup>,
}

/// What pairs each thread's wake-ups with its context switches.
#[derive(Default)]
pub struct WakeupTracker {
    tracer: Option<WakeupTracer>,
    ordered: OrderedEvents<Option<(u32, Event)>>,
    states: FxHashMap<u32, ThreadState>,
    /// From here on, both the wake-ups and the switches are recorded.
    recorded_from_ns: u64,
    start_ns: Option<u64>,
    tasks: Split<WakeupSums>,
    kept: usize,
    slowest: BinaryHeap<Reverse<Wakeup>>,
    pub waits: Latencies,
    pub delays: Latencies,
    pub runs: Latencies,
    pub lost: u64,
    /// Their threads were too new for the filter.
    pub missed: u64,
}

impl WakeupTracker {
    /// It keeps so many single wake-ups, those with the longest delays. It must be given the threads' switches.
    pub fn open(threads: &[i32], kept: usize, by: Option<By>) -> anyhow::Result<WakeupTracker> {
        let (tracer, tasks) = (Some(WakeupTracer::open(threads)?), Split::new(by));
        let mut wakeups = WakeupTracker { tracer, tasks, kept, ..WakeupTracker::default() };
        threads.iter().for_each(|thread| _ = wakeups.state(*thread as u32));
        Ok(wakeups)
    }

    /// For threads that are running already, once their switches are recorded. A wake-up from before would be paired
    /// with a later switch, and all the time between would pass for its delay.
    pub fn begin(&mut self) {
        self.recorded_from_ns = Clock::MONOTONIC.read_ns().unwrap_or(0) as u64;
    }

    fn state(&mut self, thread: u32) -> &mut ThreadState {
        self.states.entry(thread).or_insert_with(|| {
            let name = procfs::text(thread as i32, "comm").unwrap_or_default();
            ThreadState { name, ..ThreadState::default() }
        })
    }

    fn take(&mut self, now_ns: u64, thread: u32, event: Event) {
        // With very many threads, the filter lets others through.
        let is_anothers = matches!(event, Event::Woken) && !self.states.contains_key(&thread);
        if is_anothers || now_ns < self.recorded_from_ns {
            return;
        }
        let at_ns = now_ns.saturating_sub(*self.start_ns.get_or_insert(now_ns));
        let state = self.state(thread);
        let passed_ns = state.last.map(|last| now_ns.saturating_sub(last.1));
        let is_missed =
            matches!((state.last, event), (Some((Event::Switched(Switch::Blocked), _)), Event::Switched(Switch::In)));
        let (passed, current) = (passed_ns.unwrap_or(0), state.current.as_mut());
        match (state.last.map(|last| last.0), event) {
            (None | Some(Event::Switched(Switch::Blocked)), Event::Woken) => {
                state.current = Some(Wakeup { at_ns, thread, wait_ns: passed_ns, ..Wakeup::default() });
            }
            // Both an old and a new filter saw it, or the switches between two wake-ups were lost.
            (Some(Event::Woken), Event::Woken) => current.into_iter().for_each(|one| one.at_ns = at_ns),
            // It was woken before it had left the CPU.
            (_, Event::Woken) => return,
            (Some(Event::Woken), Event::Switched(Switch::In)) => {
                current.into_iter().for_each(|one| one.delay_ns = passed)
            }
            (Some(Event::Switched(Switch::Preempted)), Event::Switched(Switch::In)) => {
                current.into_iter().for_each(|one| one.preempted_ns += passed);
                state.sums.preempted_ns += passed;
            }
            (Some(Event::Switched(Switch::In)), Event::Switched(Switch::Blocked | Switch::Preempted)) => {
                current.into_iter().for_each(|one| one.run_ns += passed);
                state.sums.run_ns += passed;
            }
            _ => state.current = None,
        }
        state.last = Some((event, now_ns));
        if let Some(wakeup) = state.current.take_if(|_| matches!(event, Event::Switched(Switch::Blocked))) {
            self.count(wakeup);
        }
        self.missed += u64::from(is_missed);
    }

    fn count(&mut self, wakeup: Wakeup) {
        let sums = &mut self.state(wakeup.thread).sums;
        sums.wakeups += 1;
        sums.wait_ns += wakeup.wait_ns.unwrap_or(0);
        sums.delay_ns += wakeup.delay_ns;
        sums.max_delay_ns = sums.max_delay_ns.max(wakeup.delay_ns);
        self.waits.extend(wakeup.wait_ns);
        self.delays.add(wakeup.delay_ns);
        self.runs.add(wakeup.run_ns);
        self.slowest.push(Reverse(wakeup));
        if self.slowest.len() > self.kept {
            self.slowest.pop();
        }
    }

    /// In the order of time.
    pub fn slowest(&self) -> Vec<Wakeup> {
        let mut wakeups: Vec<Wakeup> = self.slowest.iter().map(|one| one.0).collect();
        wakeups.sort_by_key(|one| one.at_ns);
        wakeups
    }

    /// Those that were kept from a CPU the longest come first.
    pub fn threads(&self) -> Vec<Thread> {
        let thread =
            |(id, it): (&u32, &ThreadState)| Thread { thread: *id, name: it.name.clone(), sums: it.sums.clone() };
        let mut threads = Vec::from_iter(self.states.iter().map(thread).filter(|one| one.sums.weight() > 0));
        threads.sort_by_key(|one| (Reverse(one.sums.weight()), one.thread));
        threads
    }

    /// Likewise.
    pub fn tasks(&mut self) -> Vec<Task<WakeupSums>> {
        self.states.values().for_each(|state| self.tasks.at(state.key).figures.add(&state.sums));
        self.tasks.ranked(WakeupSums::weight)
    }
}

impl WakeupSums {
    /// 0 if it never ran.
    fn weight(&self) -> u64 {
        self.delay_ns + self.preempted_ns + u64::from(self.wakeups > 0 || self.run_ns > 0)
    }

    fn add(&mut self, more: &WakeupSums) {
        self.wakeups += more.wakeups;
        self.wait_ns += more.wait_ns;
        self.delay_ns += more.delay_ns;
        self.max_delay_ns = self.max_delay_ns.max(more.max_delay_ns);
        self.run_ns += more.run_ns;
        self.preempted_ns += more.preempted_ns;
    }
}

impl Consumer for WakeupTracker {
    fn consume(&mut self, record: Record<'_>) {
        self.tracer.iter_mut().for_each(|tracer| tracer.consume(&record));
        match record {
            Record::Switched { pid, thread, switch, time_ns } => {
                self.state(thread).key = self.tasks.key(pid, thread);
                self.ordered.push(time_ns, Some((thread, Event::Switched(switch))))
            }
            // Its last run ends here.
            Record::Exited { thread, time_ns, .. } => {
                self.ordered.push(time_ns, Some((thread, Event::Switched(Switch::Blocked))))
            }
            Record::Lost { count, time_ns } => {
                self.lost += count;
                self.ordered.push(time_ns, None);
            }
            _ => {}
        }
    }

    fn drained(&mut self, round: Round) {
        if let Some(mut tracer) = self.tracer.take() {
            tracer.drain(|record, woken| match (record, woken) {
                (Record::Sample(at), Some(thread)) => self.ordered.push(at.time_ns, Some((thread, Event::Woken))),
                (lost @ Record::Lost { .. }, _) => self.consume(lost),
                _ => {}
            });
            self.tracer = Some(tracer);
        }
        for (time_ns, event) in self.ordered.take(round) {
            match event {
                Some((thread, event)) => self.take(time_ns, thread, event),
                None => self.states.values_mut().for_each(|state| (state.last, state.current) = (None, None)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wakeup_is_split_into_wait_delay_run_and_preemption() {
        let mut wakeups = WakeupTracker { kept: 5, ..WakeupTracker::default() };
        let [on, blocked, preempted] = [Switch::In, Switch::Blocked, Switch::Preempted].map(Event::Switched);
        let events = [
            (0, blocked),
            (100, Event::Woken),
            (100, Event::Woken),
            (130, on),
            (135, preempted),
            (155, on),
            (156, Event::Woken),
            (157, blocked),
        ];
        wakeups.take(0, 8, Event::Woken);
        events.into_iter().for_each(|(ns, event)| wakeups.take(ns, 7, event));
        let expected = Wakeup { at_ns: 100, thread: 7, wait_ns: Some(100), delay_ns: 30, run_ns: 7, preempted_ns: 20 };
        assert_eq!((wakeups.slowest(), wakeups.states.len()), (vec![expected], 1));
    }

    #[test]
    fn a_wakeup_whose_switches_were_not_recorded_has_no_delay() {
        let [on, blocked] = [Switch::In, Switch::Blocked].map(Event::Switched);
        let delays = |recorded_from_ns, events: &[(u64, Event)]| {
            let mut wakeups = WakeupTracker { kept: 5, recorded_from_ns, ..WakeupTracker::default() };
            wakeups.state(7);
            events.iter().for_each(|(ns, event)| wakeups.take(*ns, 7, *event));
            Vec::from_iter(wakeups.slowest().iter().map(|one| one.delay_ns))
        };
        assert_eq!(delays(0, &[(10, Event::Woken), (5000, Event::Woken), (5003, on), (5010, blocked)]), [3]);
        let back_from_preemption = [(10, Event::Woken), (5000, on), (5010, blocked), (6000, Event::Woken)];
        assert_eq!(delays(4000, &[&back_from_preemption[..], &[(6002, on), (6010, blocked)]].concat()), [2]);
    }
}
