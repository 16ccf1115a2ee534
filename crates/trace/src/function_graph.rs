//! Borrowing the function_graph tracer. It has a private instance from Linux 6.11 on, but some settings stay global.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, bail, ensure};
use systoll_linux::tracefs::Tracefs;

use crate::journal::{self, Journal};

const TRACER: &str = "function_graph";
/// Of the buffers of all CPUs together.
const MOST_KB: usize = 256 << 10;
const OPTIONS: [(&str, &str); 11] = [
    ("overwrite", "0"),
    ("function-fork", "1"),
    ("context-info", "1"),
    ("latency-format", "0"),
    ("funcgraph-abstime", "1"),
    ("funcgraph-cpu", "1"),
    ("funcgraph-proc", "1"),
    ("funcgraph-duration", "1"),
    ("funcgraph-irqs", "1"),
    ("funcgraph-tail", "1"),
    ("sleep-time", "1"),
];
/// What the top-level buffer's files say while nobody uses it.
const UNUSED: [(&str, &str); 6] = [
    ("current_tracer", "nop"),
    ("set_event", ""),
    ("set_ftrace_filter", ""),
    ("set_ftrace_notrace", ""),
    ("set_ftrace_pid", ""),
    ("set_ftrace_notrace_pid", ""),
];

fn offers_tracer(tracefs: &Tracefs, folder: &str) -> bool {
    tracefs.read(&format!("{folder}available_tracers")).is_ok_and(|all| all.split_whitespace().any(|one| one == TRACER))
}

/// Its settings would change another's trace.
pub fn check_is_free(tracefs: &Tracefs) -> anyhow::Result<()> {
    tracefs.read("available_tracers").or_else(|error| match error.kind() {
        ErrorKind::NotFound => Ok(String::new()),
        _ => Err(error).context("cannot read tracefs, which takes root and a kernel that is not locked down"),
    })?;
    ensure!(
        offers_tracer(tracefs, ""),
        "this kernel has no {TRACER} tracer (CONFIG_FUNCTION_GRAPH_TRACER); `systoll profile` shows the kernel's stacks without it"
    );
    let instances = fs::read_dir(tracefs.path("instances")).into_iter().flatten().flatten();
    let folders = instances.map(|entry| format!("instances/{}/", entry.file_name().display()));
    for file in folders.chain([String::new()]).map(|folder| folder + "current_tracer") {
        let is_taken = journal::setting(tracefs, &file).is_ok_and(|tracer| tracer == TRACER);
        ensure!(!is_taken, "someone else is using {TRACER} (see {file} in tracefs), and its filters are global");
    }
    let is_off = fs::read_to_string("/proc/sys/kernel/ftrace_enabled").is_ok_and(|enabled| enabled.trim() == "0");
    ensure!(!is_off, "function tracing is switched off; `sysctl kernel.ftrace_enabled=1` switches it on");
    Ok(())
}

/// The function_graph tracer, set up for one recording. Dropping it puts every setting back.
pub struct Tracer<'a> {
    tracefs: &'a Tracefs,
    journal: Journal<'a>,
    /// Of the instance, or empty for the top level.
    folder: String,
}

impl<'a> Tracer<'a> {
    /// It is ready, and not yet running. `depth` is 0 for no limit.
    pub fn borrow(tracefs: &'a Tracefs, depth: usize) -> anyhow::Result<Tracer<'a>> {
        let mut journal = Journal::open(tracefs)?;
        let folder = journal.add_instance().ok().filter(|folder| offers_tracer(tracefs, folder)).unwrap_or_default();
        let mut tracer = Tracer { tracefs, journal, folder };
        if tracer.folder.is_empty() {
            tracer.check_top_level_is_unused()?;
            for file in ["tracing_on", "buffer_size_kb", "set_ftrace_filter", "set_ftrace_pid"] {
                tracer.journal.save(file)?;
            }
        }
        tracer.switch(false)?;
        for (option, value) in OPTIONS {
            let file = format!("{}options/{option}", tracer.folder);
            if tracefs.path(&file).exists() {
                // Some of an instance's options are the top level's too, so they must be put back before it goes.
                tracer.journal.set(&file, value)?;
            }
        }
        tracer.journal.save("set_graph_function")?;
        for (file, value) in
            [("set_graph_notrace", ""), ("tracing_thresh", "0"), ("max_graph_depth", &depth.to_string())]
        {
            tracer.journal.set(file, value)?;
        }
        Ok(tracer)
    }

    fn check_top_level_is_unused(&self) -> anyhow::Result<()> {
        let is_set =
            |(file, unused): &(&str, &str)| journal::setting(self.tracefs, file).is_ok_and(|now| now != *unused);
        let is_read = self.pipe().is_err_and(|error| error.kind() == ErrorKind::ResourceBusy);
        let sign = match UNUSED.into_iter().find(is_set) {
            Some((file, _)) => format!("{file} is set"),
            None if is_read => "trace_pipe is open".to_owned(),
            // Changing the tracer would wipe them.
            None if self.counted("entries") > 0 => "`trace` holds events".to_owned(),
            None if journal::setting(self.tracefs, "buffer_size_kb")? == "X" => {
                "the CPUs' buffers differ in size".to_owned()
            }
            None => return Ok(()),
        };
        bail!(
            "this kernel has {TRACER} only in the top-level trace buffer, and someone else is using that: {sign} in tracefs"
        )
    }

    fn write(&self, file: &str, value: &str) -> anyhow::Result<()> {
        journal::write(self.tracefs, &format!("{}{file}", self.folder), value)
            .with_context(|| format!("cannot set {file} to `{value}` in tracefs"))
    }

    pub fn switch(&self, is_on: bool) -> anyhow::Result<()> {
        self.write("tracing_on", if is_on { "1" } else { "0" })
    }

    /// Gives those that the kernel can trace. It must take at least one, or it would trace everything.
    pub fn choose(&self, functions: &[&str]) -> anyhow::Result<Vec<String>> {
        let mut file = File::options().write(true).truncate(true).open(self.tracefs.path("set_graph_function"))?;
        let taken = functions.iter().filter(|name| file.write_all(format!("{name}\n").as_bytes()).is_ok());
        let taken: Vec<String> = taken.map(|name| name.to_string()).collect();
        ensure!(
            !taken.is_empty(),
            "the kernel cannot trace `{}`: it is not in available_filter_functions",
            functions.join("`, `")
        );
        Ok(taken)
    }

    /// With all that they start.
    pub fn follow(&self, threads: &[i32]) -> anyhow::Result<()> {
        // No thread would mean every thread.
        ensure!(!threads.is_empty(), "the process has ended");
        self.write("set_ftrace_pid", &threads.iter().map(i32::to_string).collect::<Vec<_>>().join(" "))
    }

    /// From here on, every kernel function on the machine takes a detour.
    pub fn start(&mut self) -> anyhow::Result<()> {
        self.journal.set(&format!("{}current_tracer", self.folder), TRACER)
    }

    /// Ends the detour for all other functions.
    pub fn narrow_to(&self, functions: &[String]) -> anyhow::Result<()> {
        self.write("set_ftrace_filter", &functions.join(" "))
    }

    /// The sum of a line of the CPUs' statistics.
    fn counted(&self, what: &str) -> u64 {
        let cpus = fs::read_dir(self.tracefs.path(&format!("{}per_cpu", self.folder))).into_iter().flatten().flatten();
        let count = |text: String| systoll_formats::proc::field(&text, what)?.parse::<u64>().ok();
        cpus.filter_map(|cpu| count(fs::read_to_string(cpu.path().join("stats")).ok()?)).sum()
    }

    pub fn is_full(&self) -> bool {
        self.counted("dropped events") > 0
    }

    pub fn events(&self) -> u64 {
        self.counted("entries")
    }

    /// Empties each CPU's buffer, and gives it this size.
    pub fn renew(&self, buffer_kb: usize) -> anyhow::Result<()> {
        self.write("trace", "")?;
        self.write("buffer_size_kb", &buffer_kb.min(MOST_KB / systoll_linux::process::online_cpus()?.len()).to_string())
    }

    fn pipe(&self) -> io::Result<File> {
        let nonblocking = rustix::fs::OFlags::NONBLOCK.bits() as i32;
        File::options()
            .read(true)
            .custom_flags(nonblocking)
            .open(self.tracefs.path(&format!("{}trace_pipe", self.folder)))
    }

    /// Empties the buffers. Recording must be switched off.
    pub fn read_into(&self, text: &mut impl Write) -> anyhow::Result<()> {
        let (mut pipe, mut chunk) = (self.pipe().context("cannot open trace_pipe in tracefs")?, vec![0; 64 << 10]);
        loop {
            match pipe.read(&mut chunk) {
                Ok(0) => return Ok(()),
                Ok(read) => text.write_all(&chunk[..read]).context("cannot write a temporary file")?,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error).context("cannot read trace_pipe in tracefs"),
            }
        }
    }

    pub fn give_back(&mut self) -> anyhow::Result<()> {
        self.journal.undo()
    }
}
