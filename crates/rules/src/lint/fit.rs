//! Fields that do not fit the calls that their rule lists.

use systoll_text::listed;

use super::finding::Finding;
use super::loggers::{Loggers, usual_conditions};
use super::subject::{Subject, argument_of, line_of};
use crate::abi::{Abi, spelling};
use crate::calls::{CallTable, Kernels};
use crate::code::{Code, Severity};
use crate::families::{Member, families};
use crate::load::expansion;
use crate::load::wording::Wording;
use crate::mask::Mask;
use crate::rule::{Action, Attr, Field, List, Op, Rule};
use crate::set::Entry;
use crate::target::Target;
use crate::values::Values;
use crate::{describe, names};

pub fn check(subject: &Subject<'_>, loggers: &Loggers) -> Vec<Finding> {
    let any_kernel = subject.target.call_tables(Kernels::AllKnown);
    let mut findings = Vec::new();
    for entry in
        subject.set.entries.iter().filter(|entry| entry.rule.list == List::Exit && entry.rule.mask != Mask::ALL)
    {
        // Without `arch`, the names are the native ABI's.
        let Some(index) = any_kernel.iter().position(|it| entry.rule.admits_arch(it.abi.audit_arch())) else {
            continue;
        };
        findings.extend(pointer(entry, any_kernel[index].abi));
        findings.extend(connect_in_progress(entry, any_kernel[index].abi, |fields| loggers.covering(fields).0[index]));
        findings.extend(perm_and_calls(entry, &any_kernel[index], subject.target));
    }
    findings
}

fn pointer(entry: &Entry, abi: Abi) -> Option<Finding> {
    // Whether an address is null is worth asking.
    let tests_value = |field: &&Field| field.as_number().is_some_and(|(_, op, value)| op.is_bitwise() || value != 0);
    let (argument, calls) =
        entry.rule.fields.iter().filter(tests_value).filter_map(argument_of).find_map(|argument| {
            let members = entry.rule.mask.iter().filter_map(|nr| Member::named(abi.call_name(nr)?));
            let calls: Vec<&Member> = members.filter(|member| member.pointee(argument).is_some()).collect();
            (!calls.is_empty()).then_some((argument, calls))
        })?;
    let names: Vec<String> = calls.iter().map(|member| member.name.to_owned()).collect();
    let reason = format!(
        "`a{argument}` of {} is a pointer, so this rule tests an address, and not what lies there",
        listed(&names)
    );
    let fix = match calls[0].pointee(argument) {
        Some("how") => {
            "no rule can test openat2's flags: give it a rule of its own, with `perm=r` or `perm=w` if that will do"
        }
        Some("address") => "test the address's family with `saddr_fam`; no rule can test more of it",
        _ => {
            "give each call a rule that tests the argument in its place there; for a file's name, use `path=` or `dir=`"
        }
    };
    Some(Finding::new(Code::PointerArgument, line_of(entry), reason, fix))
}

fn connect_in_progress(entry: &Entry, abi: Abi, covering: impl Fn(&[Field]) -> Mask) -> Option<Finding> {
    let (rule, connect) = (&entry.rule, abi.call_number("connect")?);
    // A shell's `/dev/tcp` always blocks.
    let is_shell = |field: &Field| matches!(field, Field::Exe { op: Op::Eq, path } if ["/bash", "/ksh", "/zsh"].iter().any(|it| path.ends_with(it)));
    let is_logged = rule.action == Action::Always && rule.mask.contains(connect) && !rule.fields.iter().any(is_shell);
    let conditions = is_logged.then(|| usual_conditions(&rule.fields))?;
    let failures = Values::passing(Op::Eq, 0)?;
    conditions.numbers.get(&Attr::Success).filter(|outcomes| !outcomes.intersects(&failures))?;
    let is_of_result = |field: &&Field| matches!(field.attr(), Some(Attr::Success | Attr::Exit));
    let in_progress =
        Field::Number { attr: Attr::Exit, op: Op::Eq, value: names::errno("EINPROGRESS")?.wrapping_neg() };
    let fields: Vec<Field> =
        rule.fields.iter().filter(|field| !is_of_result(field)).cloned().chain([in_progress]).collect();
    if covering(&fields).contains(connect) {
        return None;
    }
    let second = Wording::of(&line_of(entry).text).with_calls("connect");
    let second =
        second.with_fields(|name, _| matches!(name, "success" | "exit").then(|| ('F', "exit=-EINPROGRESS".into())));
    let reason = "a connect that does not block ends in EINPROGRESS, which counts as a failure, so most servers' and \
                  runtimes' connections are missed";
    Some(Finding::new(Code::NonblockingConnect, line_of(entry), reason, format!("add {second}")))
}

/// `table` allows for every kernel.
fn perm_and_calls(entry: &Entry, table: &CallTable, target: &Target) -> Option<Finding> {
    let (rule, abi): (&Rule, Abi) = (&entry.rule, table.abi);
    let perm = rule.perms().next()?;
    let wording = Wording::of(&line_of(entry).text);
    // Numbers may be meant for the other ABI.
    let named: Mask = wording.calls().filter_map(|name| spelling::number(abi, name, names::ANY_RELEASE)).collect();
    let idle = named - table.perm_calls(perm);
    let is_named = |member: &Member| abi.call_number(member.name).is_some_and(|nr| named.contains(nr));
    let kin = families().iter().filter(|family| family.iter().any(is_named)).flatten();
    let kin: Mask = kin.filter_map(|member| abi.call_number(member.name)).collect();
    let release = target.auditctl.unwrap_or(expansion::SINCE).max(expansion::SINCE);
    let added = expansion::added_calls(perm, abi, release).ok().filter(|_| wording.expands_perm() && !named.is_empty());
    let added = added.unwrap_or_default() - named - kin;
    let is_added_here = target.auditctl >= Some(expansion::SINCE) && !added.is_empty();
    if idle.is_empty() && !is_added_here {
        return None;
    }
    let calls = |mask: Mask| describe::calls(&mask.iter().map(|nr| (abi, nr)).collect(), 4);
    let verb = if rule.action == Action::Always { "logs" } else { "drops" };
    let parts = [
        (!idle.is_empty()).then(|| format!("`perm={perm}` never holds for {}, under any auditctl", calls(idle))),
        (!added.is_empty()).then(|| {
            let how = if idle == named { "in its place" } else { "too" };
            format!(
                "from {} on, auditctl adds the calls of `perm`, so the rule {verb} {} {how}",
                expansion::SINCE,
                calls(added)
            )
        }),
    ];
    let reason = parts.into_iter().flatten().collect::<Vec<_>>().join("; ");
    let fix = match idle.is_empty() {
        true => format!("write {}", wording.with_plain_perm()),
        false => "remove the `perm`, or the calls that it is not meant for".to_owned(),
    };
    let finding = Finding::new(Code::PermAndCalls, line_of(entry), reason, fix);
    Some(if idle == named { finding } else { finding.at_most(Severity::Warning) })
}
