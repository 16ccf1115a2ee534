//! What the target does at boot, before the rules are loaded and in loading them.

use rustc_hash::FxHashSet;

use super::finding::Finding;
use super::pressure::{DEFAULT_BACKLOG, SMALL_BACKLOG, USUAL_BACKLOG};
use super::subject::Subject;
use crate::code::{Code, Severity};
use crate::load::requested_rule;
use crate::source::{Line, Source};
use crate::target::Target;

/// What augenrules reads, and the file that it makes of that.
pub struct Compiled {
    pub folder: Source,
    pub file: Source,
    /// Whether the folder has changed since the file did, so that a line may have been removed on purpose.
    pub is_older: bool,
}

/// `arguments` are the kernel's, of which the last of a name wins.
pub fn early_backlog(subject: &Subject<'_>, arguments: &[String]) -> Option<Finding> {
    let value = |name: &str| arguments.iter().rev().find_map(|argument| argument.strip_prefix(name)?.strip_prefix('='));
    value("audit").filter(|value| !["0", "off"].contains(value))?;
    let limit = value("audit_backlog_limit").and_then(|value| value.parse().ok()).unwrap_or(DEFAULT_BACKLOG);
    let wanted = subject.set.settings.backlog_limit.filter(|wanted| *wanted > limit);
    let line = subject.control("-b").filter(|_| wanted.is_some() && (1..=SMALL_BACKLOG).contains(&limit))?;
    let reason = format!(
        "the kernel audits from its start, by `audit=1`, and until this line is loaded its backlog is {limit}, so records \
         of the boot are lost"
    );
    let argument = format!("audit_backlog_limit={}", wanted?.max(USUAL_BACKLOG));
    let fix = format!("boot with `{argument}`, as by `systoll boot args --all --add {argument}`");
    Some(Finding::new(Code::EarlyBacklog, line, reason, fix))
}

pub fn overwritten(compiled: &Compiled, target: &Target) -> Vec<Finding> {
    let words = |line: &Line| line.text.split_whitespace().collect::<Vec<_>>().join(" ");
    let rule = |line: &Line| requested_rule(&line.text, target).map(|(rule, _)| rule.resolved());
    let kept: FxHashSet<String> = compiled.folder.lines.iter().map(|line| words(line)).collect();
    let mut lost: Vec<&Line> =
        compiled.file.lines.iter().map(|it| &**it).filter(|it| !kept.contains(&words(it))).collect();
    if !lost.is_empty() {
        let kept: FxHashSet<_> = compiled.folder.lines.iter().filter_map(|line| rule(line)).collect();
        lost.retain(|line| rule(line).is_none_or(|rule| !kept.contains(&rule)));
    }
    let finding = |line: &Line| {
        let reason =
            "augenrules makes this file anew from rules.d whenever auditd starts, and no file there has this line";
        let finding =
            Finding::new(Code::Overwritten, line, reason, "to keep it, put it in a file of /etc/audit/rules.d");
        finding.at_most(if compiled.is_older { Severity::Note } else { Severity::Warning })
    };
    lost.into_iter().map(finding).collect()
}
