//! One recording of a process, a cgroup or the machine: attaching events, starting a command, and draining the rings.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::{Child, Command};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use systoll_linux::noclobber;
use systoll_linux::perf::{Backlog, Record, Recorder, Source, Subject, Totals};
use systoll_linux::ptrace::Tracee;

use crate::ordered_events::Round;
use crate::procfs;
use crate::scope::{Scope, Watch, refusal};

/// A ring holds many times what a CPU can write meanwhile.
const DRAIN_EVERY: Duration = Duration::from_millis(10);
const TIME_TO_END: Duration = Duration::from_secs(5);
const ATTEMPTS_TO_ATTACH: usize = 4;

/// What is handed the records of a session, as the rings are drained.
pub trait Consumer {
    fn consume(&mut self, record: Record<'_>);
    /// As the recording starts.
    fn started(&mut self) {}
    /// Every few milliseconds, between two drains.
    fn tick(&mut self) {}
    /// After every drain.
    fn drained(&mut self, _round: Round) {}
}

/// A recorder, and what its records go to.
pub struct Feed<'a> {
    pub recorder: Recorder,
    pub consumer: &'a mut dyn Consumer,
}

/// How long a session recorded, and what the kernel counted meanwhile.
pub struct SessionStats {
    pub seconds: f64,
    /// For each recorder.
    pub totals: Vec<Totals>,
    /// What makes the recording partial.
    pub notes: Vec<String>,
}

/// A scope that is about to be recorded, with its command if that has been loaded.
pub struct Session<'a> {
    scope: &'a Scope,
    duration: Option<Duration>,
    tracee: Option<Tracee>,
    /// Whether events go on each thread, and not on a whole cgroup or machine.
    follows_threads: bool,
    /// For threads that are missed. Not every command has one.
    remedy: &'static str,
    pub notes: Vec<String>,
}

fn command(words: &[std::ffi::OsString]) -> io::Result<Command> {
    // What the command is given is an input too, as in `why -o job.py -- python3 job.py`. A program's bare name is not
    // the working directory's file.
    let files = words.iter().skip(usize::from(!words[0].as_encoded_bytes().contains(&b'/'))).map(std::fs::metadata);
    files.chain([std::fs::metadata("/proc/self/fd/0")]).flatten().for_each(|file| noclobber::register_input(&file));
    if let Some((output, error)) = noclobber::conflict() {
        return Err(io::Error::other(format!("cannot write {}: {error}", output.display())));
    }
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdout(io::stderr().as_fd().try_clone_to_owned()?);
    Ok(command)
}

/// It is never killed, since it may be a database that is shutting down. Gives a note if it stays.
fn ask_to_end(mut child: Child) -> anyhow::Result<Option<String>> {
    kill_process(Pid::from_child(&child), Signal::TERM)?;
    let asked = Instant::now();
    while child.try_wait()?.is_none() {
        if asked.elapsed() > TIME_TO_END {
            return Ok(Some(format!("The command was sent SIGTERM, and still runs as process {}.", child.id())));
        }
        std::thread::sleep(DRAIN_EVERY);
    }
    Ok(None)
}

impl<'a> Session<'a> {
    /// Nothing runs or is recorded yet.
    pub fn of(Watch { scope, duration, .. }: &'a Watch) -> Session<'a> {
        let follows_threads = !matches!(scope, Scope::Cgroup(_) | Scope::Machine);
        let remedy = if follows_threads { "; --cgroup and --unit miss none" } else { "" };
        Session { scope, duration: *duration, tracee: None, follows_threads, remedy, notes: Vec::new() }
    }

    /// For work that needs each thread by its number, in a cgroup too. A command is loaded, and waits before its first
    /// instruction, so that it can be looked at like any process.
    pub fn holding(watch: &'a Watch) -> anyhow::Result<Session<'a>> {
        let session = Session { follows_threads: true, remedy: "", ..Session::of(watch) };
        let Scope::Command(words) = &watch.scope else { return Ok(session) };
        let tracee = Tracee::spawn(&mut command(words)?).map_err(|error| {
            let is_barred = error.raw_os_error() == Some(rustix::io::Errno::PERM.raw_os_error());
            let hint = if is_barred { " under ptrace; start it yourself, and use -p" } else { "" };
            anyhow::anyhow!(error).context(format!("cannot run {}{hint}", words[0].display()))
        })?;
        Ok(Session { tracee: Some(tracee), ..session })
    }

    /// As they are now.
    pub fn threads(&self) -> Vec<i32> {
        self.processes().into_iter().flat_map(procfs::threads_of).collect()
    }

    /// As they are now, the eldest first.
    pub fn processes(&self) -> Vec<i32> {
        match &self.tracee {
            Some(tracee) => vec![tracee.pid()],
            None if self.scope.is_command() => Vec::new(),
            None => self.scope.processes(),
        }
    }

    pub fn attach(&mut self, sources: &[Source]) -> anyhow::Result<Recorder> {
        let open = |subject: Subject| Recorder::open(sources, &subject).map_err(refusal);
        match self.scope {
            Scope::Machine => open(Subject::Machine),
            Scope::Command(_) if self.tracee.is_none() => open(Subject::Children),
            // Perf events know only the hierarchy that has their controller.
            Scope::Cgroup(cgroup) if !self.follows_threads => {
                open(Subject::Cgroup(File::open(&cgroup.folder)?)).or_else(|_| {
                    let recorder = self.attach_to_threads(sources)?;
                    self.follows_threads = true;
                    self.notes.push("Perf events cannot follow that cgroup, so processes that are moved into it from now on are missed.".to_owned());
                    Ok(recorder)
                })
            }
            _ => self.attach_to_threads(sources),
        }
    }

    fn attach_to_threads(&mut self, sources: &[Source]) -> anyhow::Result<Recorder> {
        // A thread that starts meanwhile may or may not have inherited the events, and cannot be asked.
        let mut attempts = 1;
        loop {
            let threads = self.threads();
            anyhow::ensure!(!threads.is_empty(), "{} has no thread to watch", self.scope);
            let recorder = Recorder::open(sources, &Subject::Threads(threads.clone())).map_err(refusal)?;
            let threads = BTreeSet::from_iter(threads);
            let newcomers = self.threads().iter().filter(|thread| !threads.contains(thread)).count();
            if newcomers > 0 && attempts < ATTEMPTS_TO_ATTACH {
                attempts += 1;
                continue;
            }
            self.notes.extend((newcomers > 0).then(|| {
                format!(
                    "Threads kept starting while systoll attached, and up to {newcomers} may be missed{}.",
                    self.remedy
                )
            }));
            return Ok(recorder);
        }
    }

    fn start(&mut self) -> anyhow::Result<Option<Child>> {
        let Scope::Command(words) = self.scope else { return Ok(None) };
        let child = self.tracee.take().map_or_else(|| command(words)?.spawn(), Tracee::release);
        Ok(Some(child.with_context(|| format!("cannot run {}", words[0].display()))?))
    }

    /// Takes steps until one gives `None`, the time is up, the subject ends, or the user interrupts, and then one more,
    /// which is told that it is the last. A command that still runs is then asked to end.
    pub fn follow(&mut self, mut step: impl FnMut(bool) -> anyhow::Result<Option<Backlog>>) -> anyhow::Result<()> {
        let is_interrupted = systoll_linux::process::catch_interrupt();
        let start = Instant::now();
        let mut child = self.start()?;
        let ending = loop {
            if let Some(status) = child.as_mut().map(Child::try_wait).transpose()?.flatten() {
                child = None;
                break Ok((!status.success()).then(|| format!("The command ended with {status}")));
            } else if matches!(self.scope, Scope::Processes(pids) if !pids.iter().copied().any(procfs::is_running)) {
                break Ok(Some("The process ended".to_owned()));
            } else if is_interrupted.load(Ordering::Relaxed) {
                break Ok(Some("Interrupted".to_owned()));
            } else if self.duration.is_some_and(|duration| start.elapsed() >= duration) {
                break Ok(None);
            }
            match step(false) {
                Ok(None) => break Ok(None),
                Ok(Some(Backlog::Empty)) => std::thread::sleep(DRAIN_EVERY),
                Ok(Some(Backlog::More)) => {}
                Err(error) => break Err(error),
            }
        };
        let seconds = start.elapsed().as_secs_f64();
        let last = step(true);
        self.notes.extend(child.map(ask_to_end).transpose()?.flatten());
        self.notes
            .extend(ending?.map(|ending| format!("{ending} after {seconds:.2} s; the figures are for that time.")));
        last.map(drop)
    }

    /// Follows, as above, and hands over the records.
    pub fn record(self, recorder: Recorder, consumer: &mut dyn Consumer) -> anyhow::Result<SessionStats> {
        self.record_all(vec![Feed { recorder, consumer }])
    }

    pub fn record_all(mut self, mut feeds: Vec<Feed<'_>>) -> anyhow::Result<SessionStats> {
        // The seconds span all the time that an event is on, or a CPU could seem to give more than it has.
        let (start, mut seconds) = (Instant::now(), 0.0);
        if self.tracee.is_some() || !self.scope.is_command() {
            feeds.iter_mut().try_for_each(|feed| feed.recorder.enable())?;
        }
        feeds.iter_mut().for_each(|feed| feed.consumer.started());
        let follows_threads = self.follows_threads;
        let (mut last_tick, mut taken_away) = (Instant::now(), 0);
        self.follow(|is_last| {
            if is_last {
                feeds.iter_mut().try_for_each(|feed| feed.recorder.disable())?;
                seconds = start.elapsed().as_secs_f64();
                for Feed { recorder, consumer } in &mut feeds {
                    recorder.drain_all(|record| consumer.consume(record));
                    consumer.drained(Round::Last);
                    consumer.tick();
                }
                return Ok(None);
            }
            let mut backlog = Backlog::Empty;
            for (place, Feed { recorder, consumer }) in feeds.iter_mut().enumerate() {
                let is_taken_away =
                    |thread| place == 0 && follows_threads && procfs::runs_set_id_program(thread as i32);
                let left = recorder.drain(|record| {
                    taken_away += u32::from(matches!(record, Record::Exited { thread, .. } if is_taken_away(thread)));
                    consumer.consume(record);
                });
                consumer.drained(if left == Backlog::More { Round::Partial } else { Round::Whole });
                backlog = if left == Backlog::More { left } else { backlog };
            }
            if last_tick.elapsed() >= DRAIN_EVERY {
                feeds.iter_mut().for_each(|feed| feed.consumer.tick());
                last_tick = Instant::now();
            }
            Ok(Some(backlog))
        })?;
        self.notes.extend((taken_away > 0).then(|| {
            format!("{taken_away} processes seem to have run a set-user-id or set-group-id program. Perf events stop watching them there{}.", self.remedy)
        }));
        self.notes.dedup();
        let totals = feeds.iter_mut().map(|feed| feed.recorder.totals()).collect::<io::Result<_>>()?;
        Ok(SessionStats { seconds, totals, notes: self.notes })
    }
}
