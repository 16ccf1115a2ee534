//! `mem`.

mod text;

use std::path::{Path, PathBuf};

use anyhow::Context;
use systoll_host::input::name_of;
use systoll_linux::files::Root;
use systoll_memory::report::GroupBy;
use systoll_memory::{Regex, Selection};
use systoll_store::check_writable;

use crate::output::{Exit, Output};
use crate::words::one_of;

/// Show where the memory is: processes, shared segments, huge pages, page tables and the kernel.
#[derive(clap::Args)]
pub struct Args {
    /// These processes. One alone is also split by kind of mapping.
    #[arg(value_name = "PID", value_delimiter = ',', value_parser = pid)]
    pids: Vec<u32>,
    /// The same, as the other commands take it.
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = pid)]
    pid: Vec<u32>,
    /// Processes whose name, program or title matches this regular expression.
    #[arg(long, value_name = "PATTERN", value_parser = Regex::new)]
    name: Option<Regex>,
    /// Processes of this effective user, by name or number.
    #[arg(long, value_name = "USER")]
    user: Option<String>,
    /// What a row stands for [default: process for PIDs, else program]
    #[arg(long, value_name = "WHAT", value_parser = one_of(GroupBy::ALL, GroupBy::word))]
    by: Option<GroupBy>,
    /// Read one process from a copy of its smaps file; - is standard input.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["pids", "pid", "name", "user", "by", "root"])]
    smaps: Option<PathBuf>,
    /// The most rows in a table, or 0 for all. JSON always has all.
    #[arg(long, value_name = "N", default_value_t = 15)]
    top: usize,
    /// Read proc, sys and etc/passwd under this folder.
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Also save the result here, for `compare`.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn pid(text: &str) -> Result<u32, &'static str> {
    text.parse().map_err(|_| "give a process's number; a name goes with --name, and a saved file with --smaps")
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let file = args.output.as_deref().filter(|path| *path != Path::new("-"));
    file.map_or(Ok(()), check_writable)?;
    let memory = if let Some(path) = &args.smaps {
        let name = name_of(path);
        systoll_store::read_text(path).and_then(|text| systoll_memory::from_smaps(&name, &text)).context(name)?
    } else {
        let pids = [&args.pids[..], &args.pid].concat();
        let by = args.by.unwrap_or(if pids.is_empty() { GroupBy::Program } else { GroupBy::Process });
        let selection = Selection { pids, name: args.name.clone(), user: args.user.clone() };
        systoll_memory::survey(&Root::named(&args.root)?, &selection, by)?
    };
    file.map_or(Ok(()), |path| systoll_store::save(path, &memory))?;
    let top = if args.top == 0 { usize::MAX } else { args.top };
    let output = Output { json: output.json || file != args.output.as_deref(), ..*output };
    output.show_stored(&memory, |memory| text::report(memory, top, output.verbose))?;
    Ok(Exit::Fine)
}
