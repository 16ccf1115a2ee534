//! The helper processes, which are this same program under another name.

use crate::{campaign, trial, worker};

/// Returns at once in a process that is no helper.
pub fn serve_if_helper() {
    let served = match std::env::args_os().next().unwrap_or_default().to_str() {
        Some(worker::NAME) => worker::serve(),
        Some(trial::watchdog::NAME) => trial::watchdog::serve(),
        _ if systoll_guest::inside::is_guest(campaign::job::ROLE) => campaign::job::serve(),
        _ => return,
    };
    systoll_linux::helper::end_helper(served)
}
