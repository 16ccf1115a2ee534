//! Rules that were added after a tuned set, and that one of its guards hides.

use super::finding::{Finding, named};
use super::subject::{Subject, line_of};
use crate::code::Code;
use crate::describe;
use crate::emit::GUARD_COMMENT;
use crate::hide::{Hidden, hidden, looks_like_guard};
use crate::reach::Reach;
use crate::rule::Action;
use crate::set::{Entry, RuleSet};
use crate::source::{File, LOADED_NAME};

pub fn check(subject: &Subject<'_>, files: &[File]) -> Vec<Finding> {
    // In a file, a rule of the same shape may be an exception that its author meant.
    let is_announced = |entry: &Entry| {
        let line = line_of(entry);
        let above =
            |file: &File| Some(file.bytes.split(|byte| *byte == b'\n').nth(line.number.checked_sub(2)?)?.to_vec());
        let comment = files.iter().find(|file| file.name == line.file).and_then(above);
        line.file == LOADED_NAME || comment.is_some_and(|comment| comment.ends_with(GUARD_COMMENT.as_bytes()))
    };
    let is_guard = |entry: &Entry| looks_like_guard(&entry.rule, subject.tables[0].abi) && is_announced(entry);
    let (guards, others): (Vec<Entry>, Vec<Entry>) = subject.set.entries.iter().cloned().partition(is_guard);
    let guarded = guards.iter().fold(Reach::default(), |calls, guard| calls | Reach::of(&guard.rule, subject.tables));
    let may_be_hidden = |entry: &Entry| {
        entry.rule.action == Action::Always && Reach::of(&entry.rule, subject.tables).intersects(&guarded)
    };
    if !others.iter().any(may_be_hidden) {
        return Vec::new();
    }
    let (found, _) = hidden([RuleSet { entries: others, ..subject.set.clone() }, subject.set.clone()], subject.target);
    let finding = |Hidden { rule, by, calls }: &Hidden| {
        let related = vec![line_of(by).clone()];
        let (by, calls) = (named(&related, line_of(rule)), describe::calls(calls, 6));
        let reason = format!("the guard at {by} ends the walk for {calls}, so this rule loses those events");
        let fix = "tune again with this rule in --foreign, and apply that; or load the source";
        Finding::new(Code::HiddenByGuard, line_of(rule), reason, fix).related(related)
    };
    found.iter().filter(|found| is_guard(&found.by)).map(finding).collect()
}
