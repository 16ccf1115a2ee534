//! What happens when records come faster than the daemon takes them.

use super::finding::{Finding, named};
use super::subject::Subject;
use crate::code::{Code, Severity};
use crate::source::Line;

/// The kernel's own, unless its command line sets another.
pub const DEFAULT_BACKLOG: u32 = 64;
/// What auditd's stock rules set.
pub const USUAL_BACKLOG: u32 = 8192;
pub const SMALL_BACKLOG: u32 = 1024;

pub fn check(subject: &Subject<'_>, busy: Vec<usize>) -> Vec<Finding> {
    let related = subject.lines(busy);
    if related.is_empty() {
        return Vec::new();
    }
    let settings = &subject.set.settings;
    let burst = |at: &Line| format!("a burst from busy rules ({})", named(&related, at));
    let panics = settings.failure == Some(2);
    let panic = subject.control("-f").filter(|_| panics).map(|line| {
        let reason = format!("the kernel panics when it loses a record, which {} can make it do", burst(line));
        Finding::new(
            Code::PanicRisk,
            line,
            reason,
            "write `-f 1`, unless policy demands a halt; then narrow those rules and raise `-b`",
        )
    });

    let loss = if panics { "panics" } else { "drops the record" };
    let overflow = match settings.backlog_wait_time {
        Some(0) => format!("the kernel then {loss} at once"),
        Some(ticks) => {
            format!("each call that logs then stalls for up to {ticks} ticks, after which the kernel {loss}")
        }
        None => format!("each call that logs then stalls for up to 60 s, after which the kernel {loss}"),
    };
    let finding = |line, reason: String| {
        Finding::new(Code::SmallBacklog, line, reason, format!("write `-b {USUAL_BACKLOG}` or more"))
    };
    let backlog = match (settings.backlog_limit, subject.control("-b"), subject.control("-D")) {
        (Some(limit @ 1..=SMALL_BACKLOG), Some(line), _) => {
            Some(finding(line, format!("{} fills a backlog of {limit}; {overflow}", burst(line))))
        }
        // Only a whole set starts with `-D`; a part may leave `-b` to another file.
        (None, _, Some(line)) => {
            let reason =
                format!("without `-b` the backlog may be {DEFAULT_BACKLOG}, which {} fills; {overflow}", burst(line));
            Some(finding(line, reason).at_most(Severity::Note))
        }
        _ => None,
    };
    panic.into_iter().chain(backlog).map(|finding| finding.related(related.clone())).collect()
}
