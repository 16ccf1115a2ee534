//! `dive`.

mod diff;
mod tree;

use std::path::PathBuf;

use anyhow::Context;
use systoll_observe::dive::{CallTree, DryRun, Filter, Recording, Request, Threshold, Timeline, Trace};
use systoll_store::check_writable;
use systoll_text::printable;

use crate::following::StackFiles;
use crate::output::{Exit, Output};
use crate::watching::Workload;

/// Show the tree of kernel calls under a syscall or a function, merged over all its invocations.
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    subcommand_value_name = "SUBCOMMAND",
    after_help = "Exits 3 if there was no call."
)]
pub struct Args {
    #[command(subcommand)]
    saved: Option<Saved>,
    /// The root of the tree: a system call, or a kernel function.
    #[arg(value_name = "SYSCALL|FUNCTION", required = true)]
    function: Option<String>,
    /// Save the trace here, for `dive show` and `dive diff`.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The buffer of each CPU, in KiB. The recording ends when one is full.
    #[arg(long, value_name = "KIB", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(64..=262_144))]
    buffer: u32,
    /// Say what would be traced, and stop.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    workload: Workload,
}

#[derive(clap::Subcommand)]
enum Saved {
    /// Show a saved function_graph text, from systoll, tracefs, `perf ftrace` or `trace-cmd report`.
    Show {
        /// `-` is standard input.
        file: PathBuf,
        /// Only the calls of this function or syscall, from wherever they were made.
        #[arg(long, value_name = "NAME")]
        function: Option<String>,
        #[command(flatten)]
        view: View,
    },
    Diff(diff::Args),
}

#[derive(clap::Args)]
struct View {
    /// Only so many levels. In a recording, deeper calls are not traced, which inflates the rest less.
    #[arg(long, value_name = "LEVELS", value_parser = clap::value_parser!(u8).range(1..))]
    depth: Option<u8>,
    /// Hide calls below a share of all the time (1%), or shorter on average than a time (5us) [default: fit the text to 150 rows]
    #[arg(long, value_name = "SHARE|TIME", value_parser = threshold)]
    threshold: Option<Threshold>,
    #[command(flatten)]
    stacks: StackFiles,
    /// Write every call to this file, as JSON for Perfetto.
    #[arg(long, value_name = "FILE")]
    perfetto: Option<PathBuf>,
}

fn threshold(text: &str) -> Result<Threshold, &'static str> {
    let threshold = match text.strip_suffix('%').map(str::parse::<f64>) {
        Some(Ok(percent @ 0.0..=100.0)) => Some(Threshold::Share(percent / 100.0)),
        Some(_) => None,
        None => crate::times::nanoseconds(text).ok().map(Threshold::EachCall),
    };
    threshold.ok_or("give a share such as 1%, or a time such as 5us")
}

impl View {
    /// It also finds out whether the files can be written.
    fn prepare(&self) -> anyhow::Result<Option<Timeline>> {
        self.stacks.check()?;
        self.perfetto.as_deref().map(check_writable).transpose()?;
        self.perfetto.as_ref().map(|_| Timeline::new()).transpose().context("cannot make a temporary file")
    }

    fn deliver(&self, (trace, timeline): (Trace, Option<Timeline>), output: &Output) -> anyhow::Result<Exit> {
        if let Some((path, timeline)) = self.perfetto.as_deref().zip(timeline) {
            systoll_store::write(path, timeline.finish().context("cannot write a temporary file")?)?;
        }
        let of = trace.header.as_ref().map(|header| format!(" of {}", header.subject)).unwrap_or_default();
        let exit = if trace.calls.is_empty() && trace.interrupts.is_empty() { Exit::Undecided } else { Exit::Fine };
        if !self.stacks.write(|| trace.stacks(), &format!("Kernel calls{of}"), output)? {
            let tree = CallTree::of(trace, Filter { depth: self.depth, threshold: self.threshold });
            output.show(&tree, |tree| tree::text(tree, self.threshold.is_some()))?;
        }
        Ok(exit)
    }
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    match &args.saved {
        Some(Saved::Diff(args)) => diff::run(args, output),
        Some(Saved::Show { file, function, view }) => {
            view.deliver(Trace::open(file, function.as_deref(), view.prepare()?)?, output)
        }
        None => record(args, output),
    }
}

fn dry_run_text(plan: &DryRun) -> String {
    format!(
        "Would trace {} in {}, with function_graph. Meanwhile every kernel function on the machine is slower, and \
         the tracer's global filters and options are changed. They are put back afterwards.\n",
        plan.functions.join(", "),
        printable(&plan.subject)
    )
}

fn record(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let (function, watch) = (args.function.clone().unwrap_or_default(), args.workload.required_watch()?);
    if args.dry_run {
        return output.show(&DryRun::of(&watch.scope, &function)?, dry_run_text).map(|()| Exit::Fine);
    }
    args.output.as_deref().map(check_writable).transpose()?;
    let (timeline, depth) = (args.view.prepare()?, args.view.depth.map_or(0, usize::from));
    let request = Request { function, depth, buffer_kb: args.buffer as usize };
    let recording = Recording::make(&watch, &request)?;
    if let Some(path) = &args.output {
        systoll_store::write(path, recording.text()?)?;
    }
    args.view.deliver(recording.into_trace(&request.function, timeline)?, output)
}
