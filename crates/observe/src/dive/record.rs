//! One recording: calibrate, trace until the buffer is full, then time a few invocations with nothing inside them traced.

use std::fs::File;
use std::io::{Cursor, Read, Seek};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rustix::fs::{AtFlags, CWD, StatxFlags};
use serde::{Deserialize, Serialize};
use systoll_linux::perf::Backlog;
use systoll_linux::tracefs::Tracefs;
use systoll_measure::flood_guard::FloodGuard;
use systoll_store::Printed;
use systoll_trace::function_graph::{self, Tracer};
use systoll_trace::overhead::{median_ns, this_thread};
use systoll_trace::scope::{Scope, Watch};
use systoll_trace::session::Session;
use systoll_trace::symbols::names::{KernelFunctions, suggestions};
use systoll_trace::symbols::wrappers;
use systoll_trace::{journal, procfs};

use super::tasks::Tasks;
use super::{Header, Timeline, Trace};

const CALIBRATION_CALLS: usize = 15;
const SMALL_BUFFER_KB: usize = 512;
const UNTRACED_TIME: Duration = Duration::from_millis(500);
const UNTRACED_EVENTS: u64 = 4000;

/// What to trace, and how much of it.
#[derive(Clone, Debug)]
pub struct Request {
    pub function: String,
    /// 0 for no limit.
    pub depth: usize,
    pub buffer_kb: usize,
}

/// The kernel's text of one recording, in a temporary file.
pub struct Recording {
    header: Header,
    text: File,
    tasks: Option<Tasks>,
    notes: Vec<String>,
}

/// What `dive --dry-run` would trace.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct DryRun {
    /// Always true.
    pub dry_run: bool,
    pub functions: Vec<String>,
    #[serde(default)]
    pub subject: String,
}

impl Printed for DryRun {
    const KIND: &str = "dive-dry-run";
}

impl DryRun {
    pub fn of(scope: &Scope, word: &str) -> anyhow::Result<DryRun> {
        let functions = resolve(&KernelFunctions::read()?, word)?.into_iter().map(str::to_owned).collect();
        Ok(DryRun { dry_run: true, functions, subject: scope.to_string() })
    }
}

/// A word is a syscall before it is a function.
fn resolve<'a>(kernel: &'a KernelFunctions, word: &str) -> anyhow::Result<Vec<&'a str>> {
    let mut functions = kernel.of_syscall(word);
    if functions.is_empty() {
        functions = kernel.named(word);
    }
    let known = kernel.all().map(|name| {
        name.split_once("_sys_")
            .filter(|_| name.starts_with("__") && !word.contains("_sys_"))
            .map_or(name, |call| call.1)
    });
    let help = || wrappers::hint(word).map_or_else(|| suggestions(word, known), |hint| format!(". {hint}"));
    ensure!(!functions.is_empty(), "the kernel has no syscall or function `{word}`{}", help());
    Ok(functions)
}

/// A call with a few dozen others inside it, which never sleeps.
fn known_call() {
    _ = rustix::fs::statx(CWD, "/proc", AtFlags::empty(), StatxFlags::BASIC_STATS);
}

/// It starts the tracer.
fn calibrate(
    tracer: &mut Tracer<'_>,
    kernel: &KernelFunctions,
    functions: &[&str],
    header: &mut Header,
) -> anyhow::Result<()> {
    let known_call_ns = || median_ns(CALIBRATION_CALLS, 1, known_call);
    let risk = FloodGuard::new(false).risk_of_own(&["statx"], Some("/proc".as_ref()), known_call);
    let plain_ns = risk.is_none().then(known_call_ns);
    tracer.renew(SMALL_BUFFER_KB)?;
    tracer.follow(&[this_thread()])?;
    tracer.choose(functions)?;
    tracer.start()?;
    let Some(plain_ns) = plain_ns else { return Ok(()) };
    header.bystander_ns = Some((known_call_ns() - plain_ns).max(0.0));
    if tracer.choose(&kernel.of_syscall("statx")).is_err() {
        return Ok(());
    }
    tracer.switch(true)?;
    let traced_ns = known_call_ns();
    tracer.switch(false)?;
    let calls = read_briefly(tracer)?.map_or(0, |trace| trace.calls.iter().map(|call| call.traced_calls()).sum());
    let each_ns = (traced_ns - plain_ns).max(0.0) * CALIBRATION_CALLS as f64 / calls as f64;
    header.tracing_ns_per_call = (calls > 0).then(|| each_ns.round());
    Ok(())
}

/// `None` if nothing was recorded.
fn read_briefly(tracer: &Tracer<'_>) -> anyhow::Result<Option<Trace>> {
    let mut text = Vec::new();
    tracer.read_into(&mut text)?;
    Ok(Trace::read(&text[..], None).ok().map(|read| read.0))
}

impl Recording {
    pub fn make(watch @ Watch { scope, .. }: &Watch, request: &Request) -> anyhow::Result<Recording> {
        let kernel = KernelFunctions::read()?;
        let functions = resolve(&kernel, &request.function)?;
        ensure!(
            procfs::is_in_first_pid_namespace(),
            "the tracer does not know the threads' numbers inside a PID namespace; run systoll on the host"
        );
        let tracefs = Tracefs::for_writing().context("cannot reach tracefs, which takes root")?;
        let notes = journal::tidy(&tracefs);
        function_graph::check_is_free(&tracefs)?;
        let _turn = journal::take_turn()?;
        let header = Header { subject: scope.to_string(), kernel: systoll_linux::uname().0, ..Header::default() };
        let text = tempfile::tempfile().context("cannot make a temporary file")?;
        let mut recording = Recording { header, text, tasks: watch.by.map(Tasks::new), notes };
        let mut session = Session::holding(watch)?;
        let mut tracer = Tracer::borrow(&tracefs, request.depth)?;
        calibrate(&mut tracer, &kernel, &functions, &mut recording.header)?;
        let functions = tracer.choose(&functions)?;
        recording.header.functions.clone_from(&functions);
        tracer.renew(request.buffer_kb)?;
        let threads = session.threads();
        tracer.follow(&threads)?;
        tracer.switch(true)?;

        let (start, mut tracer) = (Instant::now(), Some(tracer));
        session.follow(|is_last| {
            recording.tasks.iter_mut().for_each(|tasks| tasks.meet(scope));
            if let Some(mut tracer) = tracer.take_if(|tracer| is_last || tracer.is_full()) {
                tracer.switch(false)?;
                recording.header.duration_s = start.elapsed().as_secs_f64();
                recording.collect(&tracer, &functions, &threads)?;
                recording.notes.extend(tracer.give_back().err().map(|error| format!("WARNING: {error:#}.")));
            }
            // A command is left to finish.
            Ok((tracer.is_some() || scope.is_command()).then_some(Backlog::Empty))
        })?;
        recording.notes.append(&mut session.notes);
        Ok(recording)
    }

    fn collect(&mut self, tracer: &Tracer<'_>, functions: &[String], threads: &[i32]) -> anyhow::Result<()> {
        let has_calls = tracer.events() > 0;
        if tracer.is_full() {
            let seconds = self.header.duration_s;
            self.notes.push(format!(
                "The buffer was full after {seconds:.2} s, which ended the recording; --buffer makes it larger."
            ));
        }
        tracer.narrow_to(functions)?;
        tracer.read_into(&mut self.text)?;
        tracer.renew(SMALL_BUFFER_KB)?;
        tracer.switch(true)?;
        let (start, is_interrupted) = (Instant::now(), systoll_linux::process::catch_interrupt());
        while has_calls
            && start.elapsed() < UNTRACED_TIME
            && tracer.events() < UNTRACED_EVENTS
            && threads.iter().any(|thread| procfs::lives_on(*thread))
            && !is_interrupted.load(Ordering::Relaxed)
        {
            std::thread::sleep(Duration::from_millis(2));
        }
        tracer.switch(false)?;
        if let Some(sum) = read_briefly(tracer)?.map(|trace| trace.sum()).filter(|sum| sum.calls > sum.cut_calls) {
            self.header.untraced_invocations = sum.calls;
            self.header.untraced_ns = Some((sum.total_ns / sum.calls) as f64);
        }
        Ok(())
    }

    /// `function` is the user's word for what was traced.
    pub fn into_trace(
        mut self,
        function: &str,
        timeline: Option<Timeline>,
    ) -> anyhow::Result<(Trace, Option<Timeline>)> {
        let (mut trace, timeline) = Trace::read(self.text()?, timeline)?;
        if let Some(tasks) = self.tasks.take() {
            trace.tasks = tasks.sum_up(self.text()?, &self.header.functions)?;
        }
        trace.notes.extend(self.notes);
        trace.notes.extend(wrappers::hint(function).filter(|_| trace.calls.is_empty()));
        Ok((trace, timeline))
    }

    /// As the kernel printed it, under a header.
    pub fn text(&self) -> std::io::Result<impl Read> {
        let mut text = &self.text;
        text.rewind()?;
        Ok(Cursor::new(format!("# tracer: function_graph\n{}", self.header.line()?)).chain(text))
    }
}
