//! One recording of a process, a cgroup or the machine: attaching events, starting a command, and draining the rings.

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
use crate::scope::{Scope, refusal};

/// A ring holds many times what a CPU can write meanwhile.
const DRAIN_EVERY: Duration = Duration::from_millis(10);
const TIME_TO_END: Duration = Duration::from_secs(5);
const ATTEMPTS_TO_ATTACH: usize = 4;

/// What is handed the records of a session, as the rings are drained.
pub trait Consumer {
    fn consume(&mut self, record: Record<'_>);
    /// Every few milliseconds, between two drains.
    fn tick(&mut self) {}
    /// After every drain.
    fn drained(&mut self, _round: Round) {}
}

/// How long a session recorded, and what the kernel counted meanwhile.
pub struct SessionStats {
    pub seconds: f64,
    pub totals: Totals,
    /// What makes the recording partial.
    pub notes: Vec<String>,
}

/// A scope that is about to be recorded, with its command if that has been loaded.
pub struct Session<'a> {
    scope: &'a Scope,
    tracee: Option<Tracee>,
    /// For threads that are missed. Not every command has one.
    remedy: String,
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
    pub fn of(scope: &'a Scope) -> Session<'a> {
        Session { scope, tracee: None, remedy: String::new(), notes: Vec::new() }
    }

    pub fn with_remedy(self, remedy: &str) -> Session<'a> {
        Session { remedy: format!("; {remedy}"), ..self }
    }

    /// A command is loaded, and waits before its first instruction, so that it can be looked at like any process.
    pub fn holding(scope: &'a Scope) -> anyhow::Result<Session<'a>> {
        let Scope::Command(words) = scope else { return Ok(Session::of(scope)) };
        let tracee = Tracee::spawn(&mut command(words)?).map_err(|error| {
            let is_barred = error.raw_os_error() == Some(rustix::io::Errno::PERM.raw_os_error());
            let hint = if is_barred { " under ptrace; start it yourself, and use -p" } else { "" };
            anyhow::anyhow!(error).context(format!("cannot run {}{hint}", words[0].display()))
        })?;
        Ok(Session { tracee: Some(tracee), ..Session::of(scope) })
    }

    /// As they are now.
    pub fn threads(&self) -> Vec<i32> {
        self.tracee.as_ref().map_or_else(|| self.scope.threads(), |tracee| vec![tracee.pid()])
    }

    /// As they are now, the eldest first.
    pub fn processes(&self) -> Vec<i32> {
        match (&self.tracee, self.scope) {
            (Some(tracee), _) => vec![tracee.pid()],
            (None, Scope::Process(pid)) => procfs::processes_under(*pid),
            _ => Vec::new(),
        }
    }

    pub fn attach(&mut self, sources: &[Source]) -> anyhow::Result<Recorder> {
        let open = |subject: Subject| Recorder::open(sources, &subject).map_err(refusal);
        match self.scope {
            Scope::Machine => return open(Subject::Machine),
            Scope::Command(_) if self.tracee.is_none() => return open(Subject::Children),
            Scope::Cgroup(path) => {
                return open(Subject::Cgroup(std::fs::File::open(crate::scope::cgroup_folder(path)?)?))
                    .context("in that cgroup, which must be of the hierarchy that has the perf_event controller");
            }
            Scope::Command(_) | Scope::Process(_) => {}
        }
        // A thread that starts meanwhile may or may not have inherited the events, and cannot be asked.
        let mut attempts = 1;
        loop {
            let threads = self.threads();
            let recorder = open(Subject::Threads(threads.clone()))?;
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
    /// which is told that it is the last. A command that still runs is then asked to end. Gives the seconds.
    pub fn follow(
        &mut self,
        duration: Option<Duration>,
        mut step: impl FnMut(bool) -> anyhow::Result<Option<Backlog>>,
    ) -> anyhow::Result<f64> {
        let is_interrupted = systoll_linux::process::catch_interrupt();
        let start = Instant::now();
        let mut child = self.start()?;
        let ending = loop {
            if let Some(status) = child.as_mut().map(Child::try_wait).transpose()?.flatten() {
                child = None;
                break Ok((!status.success()).then(|| format!("The command ended with {status}")));
            } else if matches!(self.scope, Scope::Process(pid) if !procfs::is_running(*pid)) {
                break Ok(Some("The process ended".to_owned()));
            } else if is_interrupted.load(Ordering::Relaxed) {
                break Ok(Some("Interrupted".to_owned()));
            } else if duration.is_some_and(|duration| start.elapsed() >= duration) {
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
        last.map(|_| seconds)
    }

    /// Follows, as above, and hands over the records.
    pub fn record(
        mut self,
        mut recorder: Recorder,
        duration: Option<Duration>,
        consumer: &mut impl Consumer,
    ) -> anyhow::Result<SessionStats> {
        if self.tracee.is_some() || !matches!(self.scope, Scope::Command(_)) {
            recorder.enable()?;
        }
        let follows_threads = matches!(self.scope, Scope::Process(_) | Scope::Command(_));
        let (mut last_tick, mut taken_away) = (Instant::now(), 0);
        let seconds = self.follow(duration, |is_last| {
            if is_last {
                recorder.disable()?;
                recorder.drain_all(|record| consumer.consume(record));
                consumer.drained(Round::Last);
                consumer.tick();
                return Ok(None);
            }
            let left = recorder.drain(|record| {
                taken_away += u32::from(
                    matches!(record, Record::Exited { thread, .. } if follows_threads && procfs::lives_on(thread as i32)),
                );
                consumer.consume(record);
            });
            consumer.drained(if left == Backlog::More { Round::Partial } else { Round::Whole });
            if last_tick.elapsed() >= DRAIN_EVERY {
                consumer.tick();
                last_tick = Instant::now();
            }
            Ok(Some(left))
        })?;
        self.notes.extend((taken_away > 0).then(|| {
            format!("{taken_away} processes seem to have run a set-user-id or set-group-id program. The kernel stops watching them there{}.", self.remedy)
        }));
        Ok(SessionStats { seconds, totals: recorder.totals()?, notes: self.notes })
    }
}
