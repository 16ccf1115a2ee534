//! The kernel's interfaces. All of systoll's `unsafe` is here, in the modules that allow it at their top.
//!
//! This crate is internal to systoll and has no stable interface.

pub mod audit;
pub mod bounded;
pub mod bpf;
pub mod child;
pub mod clocks;
pub mod console;
pub mod counters;
pub mod empty_functions;
pub mod files;
pub mod helper;
pub mod kcore;
pub mod livepatch;
pub mod netlink;
pub mod noclobber;
pub mod outputs;
pub mod perf;
pub mod probes;
pub mod process;
pub mod ptrace;
pub mod resolve;
pub mod script;
pub mod stub;
pub mod swap;
pub mod tracefs;
pub mod walk;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the limit of open files, if so many more might not fit.
pub fn allow_descriptors(count: usize) -> std::io::Result<()> {
    let files = getrlimit(Resource::Nofile);
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    if files.current.is_some_and(|limit| limit < (open + count + 100) as u64) {
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    }
    Ok(())
}

/// The running kernel's release and machine, as `uname -r` and `uname -m` give them.
pub fn uname() -> (String, String) {
    let names = rustix::system::uname();
    (names.release().to_string_lossy().into_owned(), names.machine().to_string_lossy().into_owned())
}
