//! Which clocks a program reads: syscalls by tracepoints, and the vDSO, which has no file to probe, by breakpoints.

use std::collections::BTreeMap;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use systoll_formats::tracepoint::{self, Field};
use systoll_linux::clocks::Clock;
use systoll_linux::perf::{Record, Recorder, Source, Subject};
use systoll_measure::addresses;
use systoll_trace::ordered_events::Round;
use systoll_trace::scope::{Watch, refusal};
use systoll_trace::session::{Consumer, Session};
use systoll_trace::split::{Split, Task};
use systoll_trace::symbols::maps::{Mapping, own_vdso};
use systoll_trace::{overhead, procfs};

use super::costs::{ClockCost, NAMES};

/// A CPU has four debug registers, and one is left to others.
const CALLS: [&str; 3] = ["clock_gettime", "gettimeofday", "time"];
/// Each has rings of its own.
const MOST_PROGRAMS: usize = 32;

/// How often a program read one clock. A count is null if that way of reading could not be watched.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ClockReads {
    pub name: String,
    /// One that enters the vDSO and then the kernel counts once.
    pub reads: u64,
    pub vdso_calls: Option<u64>,
    pub syscalls: Option<u64>,
    pub per_second: f64,
    /// At this machine's cost of a reading.
    pub modelled_ns_per_second: Option<f64>,
}

/// One task's calls, for all clocks together. A reading that falls back to the kernel is in both counts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ClockCalls {
    pub vdso_calls: u64,
    pub syscalls: u64,
}

/// Which clocks a program read, and what being watched added to each reading.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ClockUsage {
    pub subject: String,
    pub duration_s: f64,
    pub readings: Vec<ClockReads>,
    /// With `--by`, the busiest first.
    #[serde(default)]
    pub tasks: Vec<Task<ClockCalls>>,
    pub watching_ns_per_vdso_call: Option<f64>,
    pub watching_ns_per_syscall: Option<f64>,
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Counter {
    /// Each call that the vDSO has, and where.
    entries: Vec<(&'static str, u64)>,
    /// For each tracepoint, its call and where it has the clock's number.
    syscalls: Vec<(&'static str, Option<Field>)>,
    /// By a process that has the address, which changes with every `exec`.
    breakpoints: Vec<(i32, Recorder)>,
    new_programs: Vec<i32>,
    programs_started: u64,
    /// In the vDSO, and as syscalls.
    counts: BTreeMap<(&'static str, i32), [u64; 2]>,
    tasks: Split<ClockCalls>,
    lost: u64,
}

impl Counter {
    fn sources(&self, vdso: &Mapping, ends_at_exec: bool) -> Vec<Source> {
        let at = |entry: &(_, u64)| Source::Breakpoint { address: vdso.addresses.start + entry.1, ends_at_exec };
        self.entries.iter().map(at).collect()
    }

    /// The processes must have it at the same address.
    fn watch_vdso(&mut self, vdso: &Mapping, processes: &[i32]) -> anyhow::Result<()> {
        anyhow::ensure!(!self.entries.is_empty(), "this machine has no vDSO");
        anyhow::ensure!(vdso.addresses.start >> 32 > 0 || size_of::<usize>() == 4, "a 32-bit program has another vDSO");
        if self.breakpoints.len() >= MOST_PROGRAMS {
            let ended = self.breakpoints.iter().position(|one| !procfs::is_running(one.0));
            self.breakpoints
                .remove(ended.with_context(|| format!("only {MOST_PROGRAMS} programs can be watched at once"))?);
        }
        let subject = Subject::Threads(processes.iter().flat_map(|pid| procfs::threads_of(*pid)).collect());
        let open = |ends_at_exec| Recorder::open(&self.sources(vdso, ends_at_exec), &subject);
        let mut recorder =
            open(true).or_else(|_| open(false)).map_err(refusal).context("it takes three hardware breakpoints")?;
        recorder.enable()?;
        self.breakpoints.push((processes[0], recorder));
        Ok(())
    }

    fn readings(&self, clocks: &[ClockCost], seconds: f64, [has_vdso, has_syscalls]: [bool; 2]) -> Vec<ClockReads> {
        let reading = |(&(call, id), &[vdso, syscalls]): (&(&str, i32), &[u64; 2])| {
            let name = match NAMES.iter().find(|one| one.0 == Clock::Id(id)) {
                _ if call != CALLS[0] => call.to_owned(),
                Some(known) => known.1.to_owned(),
                None if id < 0 => "a CPU-time or device clock".to_owned(),
                None => format!("clock {id}"),
            };
            let measured = clocks.iter().find(|clock| clock.name == name);
            let stays = call == "time" || measured.is_some_and(|clock| clock.in_vdso == Some(true));
            let reads = if stays { vdso + syscalls } else { vdso.max(syscalls) };
            let per_second = reads as f64 / seconds;
            let modelled_ns_per_second =
                measured.filter(|_| !stays || syscalls == 0).map(|clock| (clock.read_ns * per_second).round());
            let (vdso_calls, syscalls) = (has_vdso.then_some(vdso), has_syscalls.then_some(syscalls));
            ClockReads { name, reads, vdso_calls, syscalls, per_second, modelled_ns_per_second }
        };
        let mut readings: Vec<ClockReads> = self.counts.iter().map(reading).collect();
        readings.sort_by_key(|reading| std::cmp::Reverse(reading.reads));
        readings
    }
}

/// There is a negative number for every thread's clock, and they count as one.
fn key(call: &'static str, argument: Option<u64>) -> (&'static str, i32) {
    (call, argument.filter(|_| call == CALLS[0]).map_or(0, |id| (id as i32).clamp(-1, 64)))
}

impl Consumer for Counter {
    fn consume(&mut self, record: Record<'_>) {
        match record {
            Record::Sample(sample) => {
                let Some((call, field)) = sample.source.checked_sub(1).map(|index| self.syscalls[index]) else {
                    return;
                };
                self.counts.entry(key(call, field.and_then(|field| field.read(sample.data)))).or_default()[1] += 1;
                self.tasks.of(sample.pid, sample.thread).syscalls += 1;
            }
            Record::Named { pid, is_exec: true, .. } => {
                self.programs_started += 1;
                self.new_programs.extend((!self.new_programs.contains(&(pid as i32))).then_some(pid as i32));
            }
            Record::Lost { count, .. } => self.lost += count,
            _ => {}
        }
    }

    fn drained(&mut self, round: Round) {
        for (_, recorder) in &mut self.breakpoints {
            if round == Round::Last {
                let _ = recorder.disable();
            }
            recorder.drain_all(|record| match record {
                Record::Sample(sample) => {
                    let argument = sample.registers.map(|registers| registers.argument);
                    self.counts.entry(key(self.entries[sample.source].0, argument)).or_default()[0] += 1;
                    self.tasks.of(sample.pid, sample.thread).vdso_calls += 1;
                }
                Record::Lost { count, .. } => self.lost += count,
                _ => {}
            });
        }
        for pid in std::mem::take(&mut self.new_programs).into_iter().filter(|_| round != Round::Last) {
            match Mapping::vdso_of(pid) {
                // The note on started programs covers a failure.
                Some(vdso) => drop(self.watch_vdso(&vdso, &[pid])),
                None => self.new_programs.extend(procfs::is_running(pid).then_some(pid)),
            }
        }
    }
}

impl ClockUsage {
    pub fn record(watch: &Watch, clocks: &[ClockCost]) -> anyhow::Result<ClockUsage> {
        let (subject, mut session) = (watch.scope.to_string(), Session::holding(watch)?);
        let mut counter = Counter { tasks: Split::new(watch.by), ..Counter::default() };
        let (vdso, mut sources) = (own_vdso().unwrap_or_default(), vec![Source::Programs]);
        let mut no_syscalls = None;
        for call in CALLS {
            let is_entry =
                |symbol: &str| ["__vdso_", "__kernel_"].iter().any(|start| symbol.strip_prefix(start) == Some(call));
            let entry = vdso.functions.iter().find(|function| is_entry(&function.symbol));
            counter.entries.extend(entry.and_then(|entry| Some((call, vdso.offset_of(entry.address)?))));
            match addresses::tracepoint(&format!("syscalls/sys_enter_{call}")) {
                Ok((id, format)) => {
                    sources.push(Source::Tracepoint { id });
                    counter.syscalls.push((call, tracepoint::field(&format, "which_clock")));
                }
                Err(error) if call == CALLS[0] => no_syscalls = Some(error),
                Err(_) => {}
            }
        }
        let recorder = session.attach(&sources).or_else(|error| {
            no_syscalls = Some(error);
            session.attach(&sources[..1])
        })?;
        session.notes.extend(no_syscalls.iter().map(|error| format!("Syscalls are not counted: {error:#}.")));

        let mut by_address: BTreeMap<u64, (Mapping, Vec<i32>)> = BTreeMap::new();
        for (pid, vdso) in session.processes().into_iter().filter_map(|pid| Some((pid, Mapping::vdso_of(pid)?))) {
            by_address.entry(vdso.addresses.start).or_insert((vdso, Vec::new())).1.push(pid);
        }
        for (vdso, processes) in by_address.values() {
            if let Err(error) = counter.watch_vdso(vdso, processes) {
                session.notes.push(format!("The vDSO calls of process {} are not counted: {error:#}.", processes[0]));
            }
        }
        let mut stats = session.record(recorder, &mut counter)?;
        let seen = [!std::mem::take(&mut counter.breakpoints).is_empty(), no_syscalls.is_none()];
        if let started @ 1.. = counter.programs_started {
            stats.notes.push(format!("{started} more programs were started. Their syscalls are all counted, but their vDSO calls only from about 10 ms on."));
        }
        if let lost @ 1.. = counter.lost {
            stats.notes.push(format!("{lost} readings were lost, and are not counted."));
        }

        let cost = |sources: &[Source], clock: Clock| {
            // One that audit may log has been left out of the clocks.
            let name = NAMES.iter().find(|one| one.0 == clock)?.1;
            clocks.iter().find(|measured| measured.name == name)?;
            overhead::ns_per_sample(sources, || (0..20).for_each(|_| _ = clock.read_ns())).ok()
        };
        let own = Mapping::vdso_of(std::process::id() as i32).filter(|_| seen[0]);
        let tracepoint = sources.get(1..2).filter(|_| seen[1]);
        Ok(ClockUsage {
            subject,
            duration_s: stats.seconds,
            readings: counter.readings(clocks, stats.seconds, seen),
            tasks: counter.tasks.ranked(|calls| calls.vdso_calls + calls.syscalls),
            watching_ns_per_vdso_call: own.and_then(|vdso| cost(&counter.sources(&vdso, false), Clock::MONOTONIC)),
            watching_ns_per_syscall: tracepoint.and_then(|sources| cost(sources, Clock::Id(3))),
            notes: stats.notes,
        })
    }
}
