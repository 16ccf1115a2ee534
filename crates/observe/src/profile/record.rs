//! Sampling a program.

use anyhow::Context;
use rustc_hash::FxHashMap;
use systoll_formats::kallsyms::Symbols;
use systoll_formats::perf_samples::Function;
use systoll_linux::kcore::Kcore;
use systoll_linux::perf::{Record, Recorder, Registers, Source, Stacks, Subject};
use systoll_measure::addresses::kernel_symbols;
use systoll_trace::address_spaces::{AddressSpaces, FileOffset};
use systoll_trace::ordered_events::{OrderedEvents, Round};
use systoll_trace::overhead;
use systoll_trace::sampling::{self, SampleLoss, Tally};
use systoll_trace::scope::{Watch, refusal};
use systoll_trace::session::{Consumer, Session};
use systoll_trace::split::Split;
use systoll_trace::symbols::maps::Mapping;
use systoll_trace::unwind::{self, StackWalker};

use super::samples::Samples;
use super::{Recording, SampleSet, TaskSamples, cost, pile_up};

/// What should take the samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Cycles if there is a counter, and else the timer.
    Best,
    Cycles,
    Timer,
    /// The timer alone if there is no counter.
    Both,
}

/// How to sample.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub event: Event,
    pub hertz: u64,
    /// With none, callers are found by frame pointers.
    pub copied_bytes: u32,
}

struct RawSample {
    source: usize,
    pid: u32,
    /// Of its task.
    key: u32,
    weight: u64,
    kernel: Vec<u64>,
    /// By frame pointers.
    user: Vec<u64>,
    copy: Option<(Registers, Vec<u8>)>,
}

enum TaskEvent {
    Sample(Box<RawSample>),
    Mapped(u32, Mapping),
    Executed(u32, String),
    Forked([u32; 2]),
    Ended(u32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Frame {
    Kernel(u64),
    User(Option<FileOffset>),
}

#[derive(Default)]
struct Sampler {
    ordered: OrderedEvents<TaskEvent>,
    spaces: AddressSpaces,
    walker: StackWalker,
    loss: SampleLoss,
    tasks: Split<TaskSamples>,
    /// By source and command. Names are looked up at the end.
    stacks: FxHashMap<(usize, String, Vec<Frame>), Tally>,
}

impl Sampler {
    fn user_addresses(&mut self, raw: &RawSample) -> Vec<u64> {
        let Some((registers, copy)) = &raw.copy else { return raw.user.clone() };
        loop {
            let (mut addresses, is_whole) =
                self.walker.walk(*registers, copy, |address| self.spaces.tables(raw.pid, address));
            let locations: Vec<FileOffset> =
                addresses.iter().map_while(|address| self.spaces.locate(raw.pid, *address)).collect();
            if locations.iter().any(|location| self.spaces.read_file_of(*location)) {
                continue;
            }
            // Frame pointers, if there are any, lead on where the copy ends.
            let met = raw.user.iter().rposition(|address| Some(address) == addresses.last()).filter(|_| !is_whole);
            addresses.extend(met.into_iter().flat_map(|met| &raw.user[met + 1..]));
            return addresses;
        }
    }

    fn count(&mut self, raw: &RawSample) {
        // A return address may lie just past its function's end.
        let inside = |(depth, address): (usize, &u64)| address.saturating_sub(u64::from(depth > 0));
        let mut frames: Vec<Frame> = raw.kernel.iter().enumerate().map(inside).map(Frame::Kernel).collect();
        for (depth, address) in self.user_addresses(raw).iter().enumerate().map(inside).enumerate() {
            let location = self.spaces.locate(raw.pid, address);
            // A caller that is not in code was no caller.
            if location.is_none() && depth > 0 {
                break;
            }
            location.into_iter().for_each(|location| _ = self.spaces.read_file_of(location));
            frames.push(Frame::User(location));
        }
        let task = self.tasks.at(raw.key);
        if raw.source == 0 {
            task.figures.samples += 1;
            task.figures.kernel_samples += u64::from(!raw.kernel.is_empty());
        }
        // Each task gets a tower of its own in the flame graph.
        let command = self.spaces.command(raw.pid);
        let command = if raw.key == 0 { command.to_owned() } else { format!("{command} {}", raw.key) };
        let key = (raw.source, command, frames);
        self.stacks.entry(key).or_default().add(Tally { samples: 1.0, weight: raw.weight as f64 });
    }

    fn samples(&self, index: usize, source: Source, symbols: Option<&Symbols>) -> Samples {
        let mut samples = Samples::new(if matches!(source, Source::Timer { .. }) { "cpu-clock" } else { "cycles" });
        let (mut numbers, mut leaves) = (FxHashMap::default(), FxHashMap::<u64, f64>::default());
        for ((_, command, frames), tally) in self.stacks.iter().filter(|(key, _)| key.0 == index) {
            let function = |frame: &Frame| match *frame {
                Frame::Kernel(address) => {
                    Function::new(symbols.and_then(|symbols| symbols.name_at(address)).unwrap_or_default(), "", true)
                }
                Frame::User(location) => {
                    location.map_or_else(|| Function::new("", "", false), |location| self.spaces.function(location))
                }
            };
            let stack = frames
                .iter()
                .map(|frame| *numbers.entry(*frame).or_insert_with(|| samples.number(&function(frame))))
                .collect();
            samples.add(command, stack, *tally);
            if let Some(Frame::Kernel(address)) = frames.first() {
                *leaves.entry(*address).or_default() += tally.weight;
            }
        }
        if let Some((symbols, kcore)) = symbols.filter(|_| samples.is_by_timer()).zip(Kcore::open().ok()) {
            // A pile-up is on a few instructions, and only those are worth reading.
            let least = samples.all().weight / 500.0;
            leaves.retain(|address, weight| *weight >= least && pile_up::follows_enabling(&kcore, symbols, *address));
            for (address, weight) in leaves {
                *samples.behind_enabling.entry(numbers[&Frame::Kernel(address)]).or_default() += weight;
            }
        }
        samples
    }
}

impl Consumer for Sampler {
    fn consume(&mut self, record: Record<'_>) {
        self.loss.consume(&record);
        let (time_ns, event) = match record {
            Record::Sample(sample) => {
                let copy = sample
                    .registers
                    .filter(|_| !sample.is_32_bit)
                    .map(|registers| (registers, sample.stack_copy.to_vec()));
                let (kernel, user) = (sample.kernel_stack().collect(), sample.user_stack().collect());
                let key = self.tasks.key(sample.pid, sample.thread);
                let raw = RawSample {
                    source: sample.source,
                    pid: sample.pid,
                    key,
                    weight: sample.weight,
                    kernel,
                    user,
                    copy,
                };
                (sample.time_ns, TaskEvent::Sample(Box::new(raw)))
            }
            Record::Mapped { pid, start, bytes, offset, inode, path, time_ns } => {
                let mapping =
                    Mapping::new(start..start.saturating_add(bytes), offset, inode, &String::from_utf8_lossy(path));
                self.spaces.file_for(pid, &mapping);
                (time_ns, TaskEvent::Mapped(pid, mapping))
            }
            Record::Named { pid, name, is_exec: true, time_ns } => {
                (time_ns, TaskEvent::Executed(pid, String::from_utf8_lossy(name).into_owned()))
            }
            Record::Forked { parent, child, time_ns, .. } => (time_ns, TaskEvent::Forked([parent, child])),
            Record::Exited { pid, thread, time_ns } if pid == thread => (time_ns, TaskEvent::Ended(pid)),
            _ => return,
        };
        self.ordered.push(time_ns, event);
    }

    fn drained(&mut self, round: Round) {
        for (_, event) in self.ordered.take(round) {
            match event {
                TaskEvent::Sample(raw) => self.count(&raw),
                TaskEvent::Mapped(pid, mapping) => self.spaces.map(pid, &mapping),
                TaskEvent::Executed(pid, command) => self.spaces.execute(pid, command),
                TaskEvent::Forked([parent, child]) => self.spaces.fork(parent, child),
                TaskEvent::Ended(pid) => self.spaces.end(pid),
            }
        }
    }
}

fn try_on_this_thread(source: Source) -> std::io::Result<()> {
    Recorder::open(&[source], &Subject::Threads(vec![overhead::this_thread()])).map(drop)
}

/// The sources, and what they lack.
fn choose(request: &Request) -> anyhow::Result<(Vec<Source>, Vec<String>)> {
    let copied_bytes = if unwind::IS_SUPPORTED { request.copied_bytes } else { 0 };
    let sources = |sees_kernel| sampling::sources(request.hertz, Stacks::Whole { copied_bytes, sees_kernel });
    let sees_kernel = try_on_this_thread(sources(true)[1]).is_ok();
    let [cycles, timer] = sources(sees_kernel);
    try_on_this_thread(timer).map_err(refusal)?;
    let mut notes = Vec::from_iter(
        (!sees_kernel).then(|| "Time in the kernel is left out: seeing it takes root or CAP_PERFMON.".to_owned()),
    );
    const NO_COUNTER: &str =
        "there is no cycle counter here; a virtual machine has one only if its host passes the PMU through";
    let chosen = match (request.event, try_on_this_thread(cycles)) {
        (Event::Timer, _) => vec![timer],
        (Event::Cycles, tried) => tried.map(|()| vec![cycles]).context(NO_COUNTER)?,
        (Event::Best, Ok(())) => vec![cycles],
        (Event::Both, Ok(())) => vec![cycles, timer],
        (Event::Best | Event::Both, Err(_)) => {
            notes.push(format!(
                "A timer took the samples, since {NO_COUNTER}. It cannot fire while interrupts are off."
            ));
            vec![timer]
        }
    };
    Ok((chosen, notes))
}

impl SampleSet {
    pub fn record(watch: &Watch, request: &Request) -> anyhow::Result<SampleSet> {
        let (sources, notes) = choose(request)?;
        SampleSet::with(watch, request, &sources, notes)
    }

    fn with(watch: &Watch, request: &Request, sources: &[Source], mut notes: Vec<String>) -> anyhow::Result<SampleSet> {
        let (subject, mut session) = (watch.scope.to_string(), Session::of(watch));
        let mut sampler = Sampler { tasks: Split::new(watch.by), ..Sampler::default() };
        let mut recorder = session.attach(sources)?;
        // What is mapped from here on is told of.
        if !watch.scope.is_command() {
            recorder.enable()?;
        }
        session.processes().into_iter().for_each(|pid| sampler.spaces.add_running(pid));
        let stats = session.record(recorder, &mut sampler)?;
        let is_in_kernel = sampler.stacks.keys().any(|key| matches!(key.2.first(), Some(Frame::Kernel(_))));
        let unnamed = |error: &_| notes.push(format!("The kernel's functions have no names: {error:#}."));
        let symbols = is_in_kernel.then(kernel_symbols).and_then(|symbols| symbols.inspect_err(unnamed).ok());
        let of_source = |(index, source): (usize, &Source)| sampler.samples(index, *source, symbols.as_ref());
        let events: Vec<Samples> = sources.iter().enumerate().map(of_source).collect();
        let count = events[0].all().samples;
        if count < 100.0 {
            let taken = if count == 1.0 { "1 sample was" } else { &format!("{count} samples were") };
            notes.push(format!("Only {taken} taken. Threads that sleep give none; `systoll why` shows their waits."));
        }
        notes.extend(stats.notes.into_iter().chain(sampler.loss.notes()));
        let recording = Recording {
            subject,
            duration_s: stats.seconds,
            frequency_hz: sampling::allowed_hertz().map_or(request.hertz, |most| most.min(request.hertz)),
            sampling_ns_per_sample: sources.iter().map(|source| cost::ns_per_sample(*source)).sum(),
            lost_samples: sampler.loss.lost,
        };
        Ok(SampleSet { events, recording: Some(recording), tasks: sampler.tasks.ranked(|task| task.samples), notes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use systoll_trace::scope::Scope;

    /// A second timer stands in for cycles, which few test machines have.
    #[test]
    fn two_sources_at_once_keep_their_samples_apart() {
        let stacks = Stacks::Whole { copied_bytes: 0, sees_kernel: false };
        let sources = [2003, 251].map(|hertz| Source::Timer { hertz, stacks });
        let work = ["sh", "-c", "i=0; while [ $i -lt 300000 ]; do i=$((i + 1)); done"];
        let request = Request { event: Event::Both, hertz: 2003, copied_bytes: 0 };
        let watch = Watch { scope: Scope::Command(work.map(Into::into).into()), duration: None, by: None };
        let recorded = SampleSet::with(&watch, &request, &sources, Vec::new());
        let [often, seldom] = [0, 1].map(|index| recorded.as_ref().unwrap().events[index].all());
        assert!(seldom.samples > 0.0 && often.samples > 2.0 * seldom.samples, "{often:?}, {seldom:?}");
        let periods = [often, seldom].map(|all| (all.weight / all.samples).round() as u64);
        assert_eq!(periods, [1_000_000_000 / 2003, 1_000_000_000 / 251]);
    }
}
