//! `audit explain`.

mod event;
mod text;

use std::path::{Path, PathBuf};

use systoll_audit::explain::Job;

use self::event::EventFlags;
use super::flags::ReadingFlags;
use super::target::TargetFlags;
use crate::output::{Exit, Output};

/// Say whether an event is logged, under which key and by which line, and why the earlier rules pass it over.
#[derive(clap::Args)]
#[command(
    after_help = "Exits 0 whether or not the event is logged, and 1 if a record is not what these rules would have logged."
)]
pub struct Args {
    /// Files, folders, - for standard input, or loaded: for the kernel's; several are one set [default: /etc/audit/rules.d]
    rules: Vec<PathBuf>,
    /// List every candidate, also watches on other files and rules after the deciding one.
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    reading: ReadingFlags,
    #[command(flatten)]
    event: EventFlags,
    #[command(flatten)]
    target: TargetFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let job = Job {
        rules: &args.rules,
        keep_going: args.reading.keep_going,
        lists_all: args.all,
        host: &args.target.host()?,
    };
    let result = match args.event.records() {
        None => job.of_event(|target| args.event.event(target), output)?,
        Some(path) => {
            let prompt = || {
                if path == Path::new("-") && output.reads_terminal() {
                    output.note(
                        "Paste the event's records, then press Ctrl-D. Or give it in flags, starting with --syscall.\n",
                    );
                }
            };
            job.of_records(path, prompt, output)?
        }
    };
    output.show(&result, text::of)?;
    Ok(if result.events.iter().any(|answer| answer.agrees == Some(false)) { Exit::Different } else { Exit::Fine })
}
