//! Rules that match more, or less, than they seem to.

use std::collections::BTreeSet;

use super::finding::Finding;
use super::loggers::Loggers;
use super::subject::{Subject, line_of};
use crate::abi::Machine;
use crate::code::{Code, Severity};
use crate::describe;
use crate::mask::Mask;
use crate::reach::Reach;
use crate::rule::{Action, Attr, Field, List, Op, Rule, UNSET};
use crate::set::Entry;
use crate::target::is_within;

pub fn check(subject: &Subject<'_>, loggers: &Loggers) -> Vec<Finding> {
    let mut findings: Vec<Finding> = subject.set.entries.iter().filter_map(unset_auid).collect();
    // Little-endian POWER runs no 32-bit programs.
    for entry in subject.set.entries.iter().filter(|_| subject.target.machine != Machine::Ppc64le) {
        findings.extend(no_arch(subject, entry).or_else(|| one_abi(subject, entry, loggers)));
    }
    let last_without_file =
        subject.entries().filter(|(_, entry)| is_exit(&entry.rule, Action::Always) && !entry.rule.needs_name()).last();
    let above = &subject.set.entries[..last_without_file.map_or(0, |(index, _)| index)];
    findings.extend(above.iter().filter_map(dir_is_not_exe));
    findings
}

fn is_exit(rule: &Rule, action: Action) -> bool {
    rule.list == List::Exit && rule.action == action
}

/// The numbers that calls of one ABI have on the other.
fn twins(subject: &Subject<'_>, calls: Mask, other: usize) -> Mask {
    let abis = subject.target.machine.abis();
    calls.iter().filter_map(|nr| abis[other].call_number(abis[1 - other].call_name(nr)?)).collect()
}

fn no_arch(subject: &Subject<'_>, entry: &Entry) -> Option<Finding> {
    let rule = &entry.rule;
    let [native, compat] = subject.target.machine.abis();
    let is_bare = rule.list == List::Exit && rule.mask != Mask::ALL && rule.arch_tests().next().is_none();
    // A mask that has its calls' numbers on both ABIs, as `tune` writes it, is safe behind a `perm` or a path.
    let is_for_both = || {
        let twins = twins(subject, Reach::of(rule, subject.tables).native(), 1);
        2 * (twins & rule.mask).len() > twins.len()
    };
    let is_bare = is_bare && !((rule.needs_name() || rule.perms().next().is_some()) && is_for_both());
    let nr = rule.mask.iter().find(|nr| is_bare && native.call_name(*nr) != compat.call_name(*nr))?;
    let reason = format!(
        "without `arch`, its numbers apply to both ABIs: {} on {native} is {} on {compat}",
        native.show_call(nr),
        compat.show_call(nr)
    );
    Some(Finding::new(
        Code::NoArch,
        line_of(entry),
        reason,
        "write the rule twice, with `-F arch=b64` and with `-F arch=b32` before `-S`",
    ))
}

fn one_abi(subject: &Subject<'_>, entry: &Entry, loggers: &Loggers) -> Option<Finding> {
    let rule = Some(&entry.rule).filter(|rule| is_exit(rule, Action::Always))?;
    let abis = subject.target.machine.abis();
    let other = abis.iter().position(|abi| !rule.admits_arch(abi.audit_arch()))?;
    // Logging every 32-bit call is a way to spot such programs, and wants no twin.
    if other == 0 && rule.mask == Mask::ALL && !rule.needs_name() && rule.perms().next().is_none() {
        return None;
    }
    let twins = twins(subject, Reach::of(rule, subject.tables).0[1 - other], other);
    let escaping = twins - loggers.covering(&rule.fields).0[other];
    // auditctl expands `perm` a little differently for each ABI, so there only a missing twin counts.
    if escaping.is_empty() || (rule.perms().next().is_some() && escaping != twins) {
        return None;
    }
    let calls: BTreeSet<_> = escaping.iter().map(|nr| (abis[other], nr)).collect();
    let (program, arch) =
        if other == 1 { ("any program can make 32-bit calls", "b32") } else { ("it is only for 32-bit calls", "b64") };
    let reason = format!("{program}, and no rule logs the same of {}", describe::calls(&calls, 4));
    Some(Finding::new(Code::OneAbi, line_of(entry), reason, format!("add the same rule with `-F arch={arch}`")))
}

fn unset_auid(entry: &Entry) -> Option<Finding> {
    let tests: Vec<(Op, u32)> = entry
        .rule
        .fields
        .iter()
        .filter_map(Field::as_number)
        .filter(|test| test.0 == Attr::Auid)
        .map(|test| (test.1, test.2))
        .collect();
    let (op, bound) = tests.iter().find(|(op, _)| matches!(op, Op::Ge | Op::Gt))?;
    let reason =
        format!("`auid{op}{bound}` also holds for every daemon, whose login id is unset and counts as {UNSET}");
    let takes_daemons = tests.iter().all(|(op, value)| op.holds(UNSET, *value));
    takes_daemons.then(|| Finding::new(Code::UnsetAuid, line_of(entry), reason, "add `-F auid!=unset`"))
}

fn dir_is_not_exe(entry: &Entry) -> Option<Finding> {
    let rule = &entry.rule;
    let is_only_place = |field: &Field| matches!(field, Field::Dir(_)) || field.attr() == Some(Attr::Arch);
    let dir = rule
        .watched_path()
        .filter(|_| is_exit(rule, Action::Never) && rule.mask == Mask::ALL && rule.fields.iter().all(is_only_place))?;
    let reason = format!(
        "this drops calls on files under {dir}; all else that a program there does, such as connect, is still logged"
    );
    let finding =
        Finding::new(Code::DirIsNotExe, line_of(entry), reason, "to silence a program, write `-F exe=` with its path");
    let holds_programs =
        is_within(dir, "/opt") || dir.split('/').any(|part| ["bin", "sbin", "libexec"].contains(&part));
    Some(if holds_programs { finding } else { finding.at_most(Severity::Note) })
}
