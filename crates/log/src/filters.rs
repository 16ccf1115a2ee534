//! The user, exclude and filesystem lists, which drop records whatever has logged them.

use std::ops::RangeInclusive;

use systoll_rules::event::record;
use systoll_rules::explain::{Recorded, RecordedName};
use systoll_rules::interpret::works_on_plain_lists;
use systoll_rules::names::FS_TYPES;
use systoll_rules::rule::{Action, Attr, Field, List, Op, Rule};

use crate::fields::{Truth, View};

/// auditd writes these itself.
const OF_THE_DAEMON: RangeInclusive<u32> = 1200..=1299;
/// Past the last type of record.
pub const KINDS: usize = 3000;

/// One set's lists that drop records.
pub struct Filters<'a> {
    /// For the user list and the exclude list: the rules, each with its entry and whether the log's own set has it too.
    lists: [Vec<(u32, &'a Rule, bool)>; 2],
    /// By type of record. Most are in no rule.
    may_drop: Vec<bool>,
    /// A new entry that hides some filesystem's files, and whether all such entries hide only tracefs and debugfs.
    pub hidden_filesystem: Option<(u32, bool)>,
}

/// The PATH records of the files that a module makes in tracefs and debugfs as it loads.
pub fn module_files<'a>(recorded: &'a Recorded<'a>) -> impl Iterator<Item = &'a RecordedName<'a>> {
    let loads = matches!(recorded.event_type.call_name(), Some("init_module" | "finit_module"));
    let names = if loads { &recorded.names[..] } else { &[] };
    names.iter().filter(|name| name.path.is_none() && name.numbers.get(Attr::DevMajor) == Some(0))
}

/// Or in tracefs. Neither has a disk, and no record has the type of a filesystem.
pub fn may_be_in_debugfs(name: &RecordedName<'_>) -> bool {
    let is_elsewhere = |path: &str| path.starts_with('/') && !path.starts_with("/sys/kernel/");
    name.numbers.get(Attr::DevMajor) == Some(0) && !name.path.as_deref().is_some_and(is_elsewhere)
}

impl<'a> Filters<'a> {
    /// `in_force` are the rules under which the log was written.
    pub fn of(rules: &[(u32, &'a Rule)], in_force: &[&Rule]) -> Filters<'a> {
        let on = |list: List| rules.iter().filter(move |(_, rule)| rule.list == list);
        let lists = [List::User, List::Exclude]
            .map(|list| on(list).map(|(entry, rule)| (*entry, *rule, in_force.contains(rule))).collect());
        let admits = |rule: &Rule, kind: u32| {
            let mut numbers = rule.fields.iter().filter_map(Field::as_number);
            numbers.all(|(attr, op, value)| attr != Attr::MsgType || op.holds(kind, value))
        };
        let excluding: Vec<&Rule> = on(List::Exclude).map(|(_, rule)| *rule).collect();
        let may_drop = |kind: u32| record::is_user_message(kind) || excluding.iter().any(|rule| admits(rule, kind));
        let may_drop = (0..KINDS as u32).map(|kind| !OF_THE_DAEMON.contains(&kind) && may_drop(kind)).collect();
        let hiding =
            || on(List::Filesystem).filter(|(_, rule)| rule.action == Action::Never && !in_force.contains(rule));
        let mut tests = hiding().flat_map(|(_, rule)| &rule.fields).filter_map(Field::as_number);
        let is_only_debugfs = tests.all(|(_, op, value)| op == Op::Eq && FS_TYPES[..2].iter().any(|it| it.0 == value));
        Filters { lists, may_drop, hidden_filesystem: hiding().next().map(|(entry, _)| (*entry, is_only_debugfs)) }
    }

    pub fn may_drop(&self, kind: u32) -> bool {
        self.may_drop.get(kind as usize) != Some(&false)
    }

    /// Whether a record of this type is dropped, and by which entry.
    pub fn drops(&self, kind: u32, view: &View<'_>) -> (Truth, Option<u32>) {
        if !self.may_drop(kind) {
            return (Some(false), None);
        }
        let lists = &self.lists[usize::from(!record::is_user_message(kind))..];
        let verdicts = lists.iter().map(|list| dropped_by(list, kind, view));
        verdicts.max_by_key(|(truth, _)| truth.map_or(1, |drops| 2 * u8::from(drops))).unwrap_or_default()
    }
}

/// `audit_filter`.
fn dropped_by(list: &[(u32, &Rule, bool)], kind: u32, view: &View<'_>) -> (Truth, Option<u32>) {
    let (mut may_drop, mut may_keep) = (None, false);
    for (entry, rule, was_in_force) in list {
        let (mut is_sure, mut is_known_to_list) = (true, true);
        let fails = rule.fields.iter().map_while(|field| {
            let truth = plain_field(field, kind, view);
            is_known_to_list = truth.is_some();
            truth.inspect(|truth| is_sure &= truth.is_some())
        });
        if { fails }.any(|truth| truth == Some(false)) || rule.fields.is_empty() {
            continue;
        }
        // The list gives up at a field that it does not know, and a key is such a field.
        let drops =
            is_known_to_list && rule.key.is_none() && (rule.list == List::Exclude || rule.action == Action::Never);
        match (drops, is_sure) {
            (true, true) => return ((!may_keep).then_some(true), Some(*entry)),
            (false, true) => break,
            // The record is in the log, so this rule did not match it.
            (true, false) if *was_in_force => {}
            (true, false) => may_drop = may_drop.or(Some(*entry)),
            (false, false) => may_keep = true,
        }
    }
    (may_drop.is_none().then_some(false), may_drop)
}

/// `None` for a field that these lists do not know.
fn plain_field(field: &Field, kind: u32, view: &View<'_>) -> Option<Truth> {
    Some(match (field, field.as_number()) {
        (_, Some((Attr::MsgType, op, value))) => Some(op.holds(kind, value)),
        _ if field.attr().is_some_and(|attr| !works_on_plain_lists(attr)) => return None,
        (_, Some((attr, op, value))) => view.recorded.numbers.get(attr).map(|own| op.holds(own, value)),
        (Field::Exe { op, path }, _) => view.is_program(view.paths.spelled(path)).map(|is| is == (*op == Op::Eq)),
        (Field::Label(_) | Field::Account { .. }, _) => view.holds(field, None),
        _ => return None,
    })
}
