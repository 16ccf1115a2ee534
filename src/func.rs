//! `func`.

use std::path::PathBuf;

use systoll_observe::func::{Function, FunctionLatencies, Overhead, Request};
use systoll_text::printable;
use systoll_text::units::whole_time;
use systoll_trace::probes::{ProbeSpec, ReturnMethod};

use crate::following::{histogram, percentiles, tasks_text};
use crate::output::{Exit, Output, paragraphs};
use crate::watching::Workload;

/// Count and time the calls of functions in a running program, a library or the kernel.
#[derive(clap::Args)]
#[command(after_help = "Exits 3 if none of the functions was called.")]
pub struct Args {
    /// BINARY is a path, a library's or a program's name, or `kernel`. Without it: the program, then the kernel.
    #[arg(value_name = "BINARY:SYMBOL", required = true)]
    functions: Vec<String>,
    /// Take the symbols from this file, which must be of the same build.
    #[arg(long, value_name = "FILE")]
    debug_file: Option<PathBuf>,
    /// Only count the calls, which is also safe for Go.
    #[arg(long)]
    count_only: bool,
    /// Define no probes in tracefs. Threads and children that start later are then missed.
    #[arg(long)]
    no_tracefs: bool,
    /// Say what would be probed, and stop.
    #[arg(long)]
    dry_run: bool,
    /// Make the calls that calibrate a kernel probe even if audit may log them, at a record a call, or if that cannot be told.
    #[arg(long)]
    allow_logged: bool,
    #[command(flatten)]
    workload: Workload,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let request = Request {
        probes: ProbeSpec {
            functions: args.functions.clone(),
            debug_file: args.debug_file.clone(),
            counts_only: args.count_only,
        },
        avoids_tracefs: args.no_tracefs,
        is_dry_run: args.dry_run,
        allow_logged: args.allow_logged,
    };
    let timed = FunctionLatencies::record(&args.workload.required_watch()?, &request)?;
    output.show(&timed, |timed| text(timed) + &paragraphs(&timed.notes))?;
    Ok(if timed.dry_run || timed.functions.iter().any(|one| one.calls > 0) { Exit::Fine } else { Exit::Undecided })
}

fn title(function: &Function) -> String {
    printable(&format!("{} in {}", function.name, function.binary))
}

fn function_text(function: &Function) -> String {
    let mut text = format!("{}: {} calls", title(function), function.calls);
    if function.recursive_calls > 0 {
        text += &format!(", {} of them recursive", function.recursive_calls);
    }
    let Overhead { floor_ns, spread_ns, call_ns } = function.overhead;
    let [floor, spread, cost] = [floor_ns, spread_ns, call_ns].map(whole_time);
    if function.timed_by == ReturnMethod::NotTimed || function.calls == 0 {
        return text + &format!("\n  The probes cost each call {cost}.\n\n");
    } else if let unfinished @ 1.. = function.calls.saturating_sub(function.raw.count) {
        text += &format!("; {unfinished} were not seen to return");
    }
    let times = percentiles([("corrected", &function.corrected), ("as measured", &function.raw)]);
    text += &format!(
        "\n{times}\n{}\n  An empty function measures {floor} here, with a spread of {spread}; that is taken off. The probes cost each call {cost}.\n",
        histogram(&function.corrected)
    );
    if function.too_short {
        text += "  TOO SHORT TO MEASURE: most of its time is the probes'. The count holds; for its cost, use `systoll profile`.\n";
    }
    text + "\n" + &tasks_text(&function.tasks)
}

fn text(timed: &FunctionLatencies) -> String {
    if timed.dry_run {
        let line = |function: &Function| {
            let how = match function.timed_by {
                ReturnMethod::ReturnInstructions => "its entry and its return instructions",
                ReturnMethod::ReturnProbe => "its entry, and a return probe",
                ReturnMethod::NotTimed => "its entry alone",
            };
            format!("Would probe {}: {how} ({} in all).\n", title(function), function.probes)
        };
        return timed.functions.iter().map(line).collect();
    }
    let functions: String = timed.functions.iter().map(function_text).collect();
    let (subject, cost) = (printable(&timed.subject), whole_time(timed.probes_ns));
    format!(
        "Calls by {subject} in {:.2} s, timed.\n\n{functions}In all, the probes cost the program about {cost}.\n",
        timed.duration_s
    )
}
