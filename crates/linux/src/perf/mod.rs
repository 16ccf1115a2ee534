//! Recording perf events: one ring for each CPU, shared by all the threads and sources that are watched.
#![allow(unsafe_code)]

mod record;
mod source;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use perf_event::events::Software;
use perf_event::{Builder, Counter, SampleFlag, Sampler};
pub use record::{Layout, Record, Registers, Sample, Switch};
pub use source::{Source, Stacks};

/// Of all the rings together.
const MOST_BYTES: usize = 256 << 20;
/// Likewise where each thread has one. Few of many threads can be busy at once.
const MOST_BYTES_BY_THREAD: usize = 32 << 20;
const SMALLEST_RING: usize = 64 << 10;

/// Whose events are recorded.
pub enum Subject {
    /// With whatever they start from now on, unless the source cannot be inherited.
    Threads(Vec<i32>),
    /// Its folder, opened.
    Cgroup(File),
    Machine,
    /// Programs that this thread starts, from their `exec` on.
    Children,
}

/// Open perf events, with one ring buffer for each CPU.
pub struct Recorder {
    layout: Layout,
    rings: Vec<Sampler>,
    /// They write to the ring of their CPU.
    others: Vec<Counter>,
}

/// Whether records were still waiting when a drain returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    Empty,
    More,
}

/// What the counters of a recording add up to.
pub struct Totals {
    /// For each source. Of a tracepoint, its hits, whether or not their records fitted.
    pub counts: Vec<u64>,
    /// For which the subject ran.
    pub cpu_time: Duration,
}

fn redirect(counter: &Counter, ring: &Sampler) -> io::Result<()> {
    const SET_OUTPUT: rustix::ioctl::Opcode = rustix::ioctl::opcode::none(b'$', 5);
    // SAFETY: this request takes a descriptor by value and touches no memory of ours.
    match unsafe { libc::ioctl(counter.as_raw_fd(), SET_OUTPUT as _, ring.as_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Each such event is a probe of its own, which costs at every hit. So there is one, and a ring, for each thread.
fn is_by_thread(sources: &[Source]) -> bool {
    sources.iter().any(|source| matches!(source, Source::Uprobe { .. }))
}

/// `None` if the thread has gone.
fn build(builder: &Builder<'_>) -> io::Result<Option<Counter>> {
    match builder.build() {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        counter => counter.map(Some),
    }
}

/// Dummy events that keep the kernel from cloning these threads' perf contexts.
/// To switch faster, the kernel lets threads with inherited events swap them. A thread that ends with another's
/// uprobe then takes that one's breakpoints away. While this lives, the threads swap nothing with what they start.
pub struct UnclonedContexts {
    _events: Vec<Counter>,
    /// Whether that holds for later generations too, which takes Linux 6.12.
    pub is_inherited: bool,
}

impl UnclonedContexts {
    pub fn open(threads: &[i32]) -> io::Result<UnclonedContexts> {
        crate::allow_descriptors(usize::MAX / 2)?;
        let with = |is_inherited: bool| {
            let mut event = Builder::new(Software::DUMMY);
            event.sample(SampleFlag::READ | SampleFlag::TID).inherit(is_inherited);
            let events = threads.iter().filter_map(|thread| build(event.observe_pid(*thread)).transpose());
            Ok(UnclonedContexts { _events: events.collect::<io::Result<_>>()?, is_inherited })
        };
        with(true).or_else(|_: io::Error| with(false))
    }
}

impl Recorder {
    /// It starts disabled, except that children start it by themselves. Threads that have gone are passed over.
    /// If there are several sources, each must have times.
    pub fn open(sources: &[Source], subject: &Subject) -> io::Result<Recorder> {
        let cpus = crate::process::online_cpus()?;
        let share = match subject {
            Subject::Threads(threads) if is_by_thread(sources) => MOST_BYTES_BY_THREAD / threads.len().max(1),
            _ => MOST_BYTES / cpus.len(),
        };
        let mut bytes = sources[0].ring_bytes().min(1 << share.max(SMALLEST_RING).ilog2());
        loop {
            // Without CAP_IPC_LOCK only a small ring may be mapped.
            match Recorder::open_with(sources, subject, &cpus, bytes)? {
                Ok(recorder) => return Ok(recorder),
                Err(error) if bytes <= SMALLEST_RING => return Err(error),
                Err(_) => bytes /= 2,
            }
        }
    }

    /// The inner error is that of mapping a ring.
    fn open_with(
        sources: &[Source],
        subject: &Subject,
        cpus: &[usize],
        bytes: usize,
    ) -> io::Result<io::Result<Recorder>> {
        let threads = if let Subject::Threads(threads) = subject { &threads[..] } else { &[0] };
        let is_by_thread = is_by_thread(sources);
        let cpus = if is_by_thread { &cpus[..1] } else { cpus };
        crate::allow_descriptors(threads.len() * cpus.len() * sources.len())?;
        let mut layout = Layout { sources: sources.to_vec(), events: Vec::new() };
        let mut rings: Vec<Option<Sampler>> = Vec::new();
        rings.resize_with(if is_by_thread { threads.len() } else { cpus.len() }, || None);
        let mut others = Vec::new();
        for (place, source) in sources.iter().enumerate() {
            let mut builder = source.builder(place == 0)?;
            if layout.is_mixed() {
                builder.sample(SampleFlag::IDENTIFIER);
            }
            for (thread_place, thread) in threads.iter().enumerate() {
                let mut builder = match subject {
                    Subject::Threads(_) => builder.observe_pid(*thread).inherit(!is_by_thread),
                    Subject::Cgroup(folder) => builder.observe_cgroup(folder),
                    Subject::Machine => builder.any_pid(),
                    Subject::Children => builder.inherit(!is_by_thread).enable_on_exec(true),
                }
                .clone();
                for (cpu_place, cpu) in cpus.iter().enumerate() {
                    let (event, ring) = match is_by_thread {
                        true => (builder.any_cpu(), &mut rings[thread_place]),
                        false => (builder.one_cpu(*cpu), &mut rings[cpu_place]),
                    };
                    let Some(counter) = build(event)? else { break };
                    layout.events.push((counter.id(), place));
                    if let Some(ring) = ring {
                        redirect(&counter, ring)?;
                        others.push(counter);
                        continue;
                    }
                    match counter.sampled(bytes) {
                        Ok(sampler) => *ring = Some(sampler),
                        Err(error) => return Ok(Err(error)),
                    }
                }
            }
        }
        Ok(Ok(Recorder { layout, rings: rings.into_iter().flatten().collect(), others }))
    }

    fn counters(&mut self) -> impl Iterator<Item = &mut Counter> {
        self.rings.iter_mut().map(Sampler::as_counter_mut).chain(&mut self.others)
    }

    /// Has the kernel drop a tracepoint's hits unless their fields meet the condition, such as `pid == 7`.
    pub fn filter(&mut self, condition: &str) -> io::Result<()> {
        let condition = std::ffi::CString::new(condition)?;
        self.counters().try_for_each(|counter| {
            // SAFETY: the kernel copies the text, which ends in a zero and outlives the call.
            match unsafe { perf_event_open_sys::ioctls::SET_FILTER(counter.as_raw_fd(), condition.as_ptr().cast_mut()) }
            {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        })
    }

    pub fn enable(&mut self) -> io::Result<()> {
        self.counters().try_for_each(Counter::enable)
    }

    pub fn disable(&mut self) -> io::Result<()> {
        self.counters().try_for_each(Counter::disable)
    }

    /// Hands over what has arrived, CPU by CPU, and returns even if more keeps coming.
    pub fn drain(&mut self, mut take: impl FnMut(Record<'_>)) -> Backlog {
        const MOST_AT_ONCE: usize = 20_000;
        let mut backlog = Backlog::Empty;
        'rings: for ring in &mut self.rings {
            for _ in 0..MOST_AT_ONCE {
                let Some(record) = ring.next_record() else { continue 'rings };
                self.layout.parse(record.ty(), record.misc(), &record.to_contiguous()).into_iter().for_each(&mut take);
            }
            backlog = Backlog::More;
        }
        backlog
    }

    /// For when nothing much is coming.
    pub fn drain_all(&mut self, mut take: impl FnMut(Record<'_>)) {
        while self.drain(&mut take) == Backlog::More {}
    }

    pub fn totals(&mut self) -> io::Result<Totals> {
        let mut totals = Totals { counts: vec![0; self.layout.sources.len()], cpu_time: Duration::ZERO };
        for counter in self.rings.iter_mut().map(Sampler::as_counter_mut).chain(&mut self.others) {
            let (place, data) = (self.layout.place_of(counter.id()).unwrap_or(0), counter.read_full()?);
            totals.counts[place] += data.count();
            totals.cpu_time += data.time_running().filter(|_| place == 0).unwrap_or_default();
        }
        Ok(totals)
    }
}
