//! Watching a live machine, and saying where its time goes. Only a trial and tracing change anything.
//!
//! This crate is internal to systoll and has no stable interface.

pub mod bill;
pub mod cache;
pub mod call_times;
pub mod changes;
pub mod clock;
pub mod dive;
pub mod func;
pub mod identity;
mod mitigations;
pub mod overview;
pub mod profile;
mod sched_wakeup;
pub mod sleep;
mod text_file;
pub mod why;

/// Helpers are this same program under another name. Returns at once in a process that is none.
pub fn serve_if_helper() {
    match std::env::args_os().next().unwrap_or_default().to_str() {
        Some(sleep::sleeper::HELPER) => systoll_linux::helper::end_helper(sleep::sleeper::serve()),
        Some(systoll_trace::journal::WATCHDOG) => systoll_linux::helper::end_helper(systoll_trace::journal::serve()),
        _ => {}
    }
}
