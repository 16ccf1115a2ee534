//! Uprobes and kprobes on the entries and the returns of functions.

mod binaries;
mod install;
mod plan;
mod return_sites;

pub use install::{Installer, ProbeRole, open_tracefs, roles};
pub use plan::{Plan, ProbePoint, ProbeSpec, ProbedFunction, ReturnMethod};
