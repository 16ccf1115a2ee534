//! Rules that load and do nothing, and keys that never appear. The prover says which; this says why.

use std::collections::{BTreeMap, BTreeSet};

use systoll_text::listed;

use super::finding::{Finding, named};
use super::loggers::usual_conditions;
use super::subject::{Subject, line_of};
use crate::abi::Abi;
use crate::code::{Code, Severity};
use crate::describe;
use crate::emit::field_text;
use crate::interpret::works_on_plain_lists;
use crate::mask::Mask;
use crate::prove::{Caveat, Liveness, LivenessAnalysis, Shadowing};
use crate::reach::Reach;
use crate::rule::{Action, Attr, Field, KEY_SEPARATOR, List, Op, Rule};
use crate::source::Line;
use crate::values::Conditions;

/// The findings on rules that decide nothing, and which rules those are.
pub struct Dead {
    pub findings: Vec<Finding>,
    /// The entries that log nothing in ordinary use.
    pub idle: BTreeSet<usize>,
    pub unjudged: Vec<Line>,
}

pub fn check(subject: &Subject<'_>) -> Dead {
    let mut analysis = LivenessAnalysis::new(subject.set, subject.target, subject.tables);
    let by_entry: Vec<Liveness> = subject
        .entries()
        .map(|(index, _)| analysis.as_mut().map_or(Liveness::Unknown, |analysis| analysis.of(index)))
        .collect();
    let has_exceptions = subject.set.rules().any(|rule| rule.list == List::Exit && rule.action == Action::Never);
    let logging = subject.entries().filter(|(_, entry)| has_exceptions && entry.rule.action == Action::Always);
    let logging =
        logging.map(|(index, it)| (index, Reach::of(&it.rule, subject.tables), usual_conditions(&it.rule.fields)));
    let logging: Vec<_> = logging.collect();
    let mut findings = Vec::new();
    for (index, liveness) in by_entry.iter().enumerate() {
        findings.extend(match liveness {
            Liveness::Unmatchable => {
                analysis.as_mut().map(|analysis| unmatchable(subject, index, &analysis.contradiction(index)))
            }
            Liveness::Shadowed(shadowing) => Some(shadowed(subject, index, shadowing)),
            Liveness::Live { idle_calls } => {
                late_never(subject, index, &logging).or_else(|| partly_idle(subject, index, idle_calls))
            }
            Liveness::Unknown => None,
        });
    }
    findings.extend(dead_keys(subject, &by_entry));
    findings.extend(switched_off(subject, analysis.as_mut().and_then(LivenessAnalysis::total_exclusion)));
    let with = |is_wanted: fn(&Liveness) -> bool| {
        by_entry.iter().enumerate().filter(move |(_, liveness)| is_wanted(liveness)).map(|(index, _)| index)
    };
    Dead {
        findings,
        idle: with(|liveness| matches!(liveness, Liveness::Unmatchable | Liveness::Shadowed(_))).collect(),
        unjudged: subject.lines(with(|liveness| *liveness == Liveness::Unknown)),
    }
}

fn unmatchable(subject: &Subject<'_>, index: usize, contradiction: &[Field]) -> Finding {
    let entry = &subject.set.entries[index];
    let rule = &entry.rule;
    let shown = |field: &Field| format!("`{}`", field_text(field, subject.target.machine));
    let is_record_filter = matches!(rule.list, List::User | List::Exclude);
    let is_foreign = |field: &&Field| {
        !matches!(field, Field::Label(_) | Field::Exe { .. }) && !field.attr().is_some_and(works_on_plain_lists)
    };
    let foreign = rule.fields.iter().find(is_foreign).filter(|_| is_record_filter);
    let (reason, fix): (String, &str) = match (contradiction, foreign) {
        _ if rule.list == List::Filesystem => {
            ("the filesystem list heeds only `never`".to_owned(), "write `never,filesystem`")
        }
        (_, Some(field)) => (
            format!("the {} list gives up at {}, and keeps the record", rule.list, shown(field)),
            "test only msgtype, pid, uid, gid, auid, exe and subject labels",
        ),
        ([], _) if is_record_filter && rule.key.is_some() => {
            (format!("the {} list gives up at a key, and keeps the record", rule.list), "remove the key")
        }
        ([], _) if is_record_filter => {
            (format!("a rule of the {} list matches nothing without a field", rule.list), "add a field")
        }
        ([Field::Number { attr: Attr::Exit, op: Op::Lt, value: 0 }], _) => {
            ("the kernel compares without a sign, so no result is below 0".to_owned(), "write `-F success=0`")
        }
        ([field], _) if rule.list == List::Task => (
            format!("{} never holds at a fork, which is when the task list is tried", shown(field)),
            "move the rule to the exit list, with `-S all`",
        ),
        ([field], _) => (format!("{} holds for no value", shown(field)), "mend that field"),
        ([_, _, ..], _) => (
            format!("{} cannot hold at once", listed(&contradiction.iter().map(shown).collect::<Vec<_>>())),
            "a rule's fields must all hold: mend one, or write a rule for each",
        ),
        ([], _) => unmatchable_calls(subject, rule),
    };
    // Such a rule still ends the search of its list.
    let dead = !is_record_filter || !contradiction.is_empty();
    Finding {
        dead,
        ..Finding::new(Code::NeverMatches, line_of(entry), format!("this rule never takes effect: {reason}"), fix)
    }
}

fn unmatchable_calls(subject: &Subject<'_>, rule: &Rule) -> (String, &'static str) {
    let has_abi = subject.tables.iter().any(|table| rule.admits_arch(table.abi.audit_arch()));
    let without_perm = Rule {
        fields: rule.fields.iter().filter(|field| !matches!(field, Field::Perm(_))).cloned().collect(),
        key: None,
        ..*rule
    };
    match rule.perms().next() {
        _ if !has_abi => (
            format!("no ABI of {} meets its `arch`", subject.target.machine),
            "write `arch=b64` or `arch=b32`, one in a rule",
        ),
        _ if rule.mask.is_empty() => ("it lists no syscall".to_owned(), "name some, or write `-S all`"),
        Some(perm) if !Reach::of(&without_perm, subject.tables).is_empty() => {
            (format!("none of its calls counts as `perm={perm}` with these fields"), "remove the `-S` or the `perm`")
        }
        _ if rule.needs_name() => {
            ("it tests a file, and none of its calls looks one up".to_owned(), "to pick the program, write `exe=`")
        }
        _ => ("none of its calls can meet its fields".to_owned(), "mend the rule, or remove it"),
    }
}

fn does_the_same(rule: &Rule, other: &Rule) -> bool {
    match rule.list {
        _ if rule.list != other.list => false,
        List::Exclude => other.key.is_none(),
        _ => rule.has_effect_of(other) || [rule.action, other.action] == [Action::Never; 2],
    }
}

fn shadowed(subject: &Subject<'_>, index: usize, shadowing: &Shadowing) -> Finding {
    let entry = &subject.set.entries[index];
    let rule = &entry.rule;
    let is_telling =
        |other: &usize| shadowing.caveat != Caveat::OrderOfWatches || subject.set.entries[*other].rule.is_hashed();
    let telling: Vec<usize> = shadowing.entries.iter().copied().filter(is_telling).collect();
    let others: Vec<&Rule> = telling.iter().map(|other| &subject.set.entries[*other].rule).collect();
    let related = subject.lines(telling);
    let by = named(&related, line_of(entry));
    let on_other_list = |list: List| rule.list != list && others.iter().any(|other| other.list == list);
    let all_drop = others.iter().all(|other| other.action == Action::Never || other.list == List::Exclude);
    let (code, reason, fix) = if others.iter().all(|other| does_the_same(rule, other)) {
        (Code::Redundant, format!("this rule adds nothing to {by}"), "remove it")
    } else if shadowing.caveat == Caveat::OrderOfWatches {
        let reason = format!(
            "the same file is watched first at {by}; when the file is replaced, the kernel may reverse the two"
        );
        (Code::RivalWatch, reason, "keep one watch, with a `-k` for each key")
    } else if on_other_list(List::Task) {
        let code = if all_drop && rule.action == Action::Always { Code::Silenced } else { Code::Shadowed };
        let what = if all_drop { "exempted from auditing" } else { "decided" };
        let reason =
            format!("every new process that this rule is about is {what} at its fork, by the task list ({by})");
        (
            code,
            reason,
            "remove that task rule, then restart the processes or reboot: they keep what they were forked with",
        )
    } else if on_other_list(List::Exclude) {
        (
            Code::Silenced,
            format!(
                "the record of each event that this rule logs is dropped by the exclude list ({by}), whatever the order"
            ),
            "narrow that exclude rule",
        )
    } else if all_drop && rule.action == Action::Always {
        (
            Code::Silenced,
            format!("the `never` at {by} comes first, and leaves this rule no event"),
            "move this rule above the `never`, or narrow that",
        )
    } else if rule.action == Action::Never {
        (
            Code::Shadowed,
            format!("this exception drops nothing, since its events are decided first by {by}"),
            "move it above, since the first match wins",
        )
    } else {
        (
            Code::Shadowed,
            format!("each of this rule's events is taken first by {by}"),
            "move this rule above, which changes the keys in the log; or remove it",
        )
    };
    let is_past_stop = |order: usize| subject.stop.is_some_and(|stop| order >= stop);
    let awaits_mending = !is_past_stop(entry.order)
        && shadowing.entries.iter().any(|other| is_past_stop(subject.set.entries[*other].order));
    let reason = if awaits_mending { format!("once the load no longer stops, {reason}") } else { reason };
    let is_sure = shadowing.caveat == Caveat::None && !awaits_mending;
    let is_hedged = shadowing.caveat == Caveat::UnusualEvent;
    let hedge = if is_hedged {
        ", but for oddities such as a hard link, a moved file, a change of user or io_uring"
    } else {
        ""
    };
    let finding = Finding::new(code, line_of(entry), reason + hedge, fix).related(related);
    // An excluded rule still matches, and so keeps later rules from it.
    let finding = Finding { dead: is_sure && !on_other_list(List::Exclude), ..finding };
    // A watch under a watched directory is the usual way to catch its hard links.
    if code == Code::Redundant && is_hedged { finding.at_most(Severity::Note) } else { finding }
}

fn partly_idle(subject: &Subject<'_>, index: usize, idle_calls: &[((Abi, u32), Liveness)]) -> Option<Finding> {
    let entry = &subject.set.entries[index];
    let (mut unmatchable, mut lost, mut shadowing) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for (call, liveness) in idle_calls {
        match liveness {
            // auditctl adds calls of its own choosing to a rule with `perm`.
            Liveness::Unmatchable if entry.rule.perms().next().is_none() => unmatchable.extend([*call]),
            Liveness::Shadowed(by)
                if !by.entries.iter().all(|other| does_the_same(&entry.rule, &subject.set.entries[*other].rule)) =>
            {
                lost.insert(*call);
                shadowing.extend(&by.entries);
            }
            _ => {}
        }
    }
    let related = subject.lines(shadowing.iter().copied());
    let parts = [
        lost.first().map(|_| {
            format!("the events of {} go first to {}", describe::calls(&lost, 6), named(&related, line_of(entry)))
        }),
        unmatchable.first().map(|_| format!("{} cannot meet its fields", describe::calls(&unmatchable, 6))),
    ];
    let reason = parts.into_iter().flatten().reduce(|a, b| format!("{a}; {b}"))?;
    Some(
        Finding::new(Code::PartlyShadowed, line_of(entry), reason, "take those calls out of this rule, or move it up")
            .related(related),
    )
}

/// A `never` rule that only rules above it overlap was most likely meant as an exception to them.
fn late_never(subject: &Subject<'_>, index: usize, logging: &[(usize, Reach, Conditions)]) -> Option<Finding> {
    let entry = &subject.set.entries[index];
    let own = Some(&entry.rule).filter(|rule| rule.list == List::Exit && rule.action == Action::Never)?;
    let (reach, conditions) = (Reach::of(own, subject.tables), usual_conditions(&own.fields));
    let overlaps = |other: &&(usize, Reach, Conditions)| other.1.intersects(&reach) && !conditions.excludes(&other.2);
    let (above, below) = logging.split_at(logging.partition_point(|other| other.0 < index));
    let serves_later = below.iter().any(|later| overlaps(&later));
    // One for all calls of some process is most likely meant for the rules above as well.
    if serves_later
        && (own.mask != Mask::ALL
            || own.needs_name()
            || own.fields.iter().all(|field| field.attr() == Some(Attr::Arch)))
    {
        return None;
    }
    let related = subject.lines(above.iter().filter(overlaps).map(|other| other.0));
    let reason =
        format!("the first match wins, so this is no exception to the earlier {}", named(&related, line_of(entry)));
    let finding = (!related.is_empty())
        .then(|| Finding::new(Code::LateNever, line_of(entry), reason, "move it above").related(related))?;
    Some(if serves_later { finding.at_most(Severity::Note) } else { finding })
}

fn dead_keys(subject: &Subject<'_>, by_entry: &[Liveness]) -> Vec<Finding> {
    let mut carriers: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, entry) in subject.entries() {
        let keys = entry.rule.key.iter().flat_map(|key| key.split(KEY_SEPARATOR)).filter(|key| !key.is_empty());
        keys.for_each(|key| carriers.entry(key).or_default().push(index));
    }
    let logs = |rule: &Rule| rule.action == Action::Always && rule.list.is_counted();
    // A rule without a key takes over that of the rule that it overrides.
    let has_heirs = subject.set.rules().any(|rule| logs(rule) && rule.key.is_none());
    // The task list spares older processes, and a load that stops may leave out the rules that take the events.
    let has_proviso = subject.stop.is_some() || subject.set.rules().any(|rule| rule.list == List::Task);
    let finding = |(key, entries): (&str, Vec<usize>)| {
        let (logging, dropping): (Vec<usize>, Vec<usize>) =
            entries.iter().partition(|entry| logs(&subject.set.entries[**entry].rule));
        let caveats = logging.iter().map(|entry| match &by_entry[*entry] {
            Liveness::Unmatchable => Some(Caveat::None),
            Liveness::Shadowed(shadowing) => Some(shadowing.caveat).filter(|caveat| *caveat != Caveat::OrderOfWatches),
            _ => None,
        });
        let caveat = caveats.collect::<Option<Vec<_>>>()?.into_iter().max();
        let is_sure = caveat <= Some(Caveat::None) && (dropping.is_empty() || !has_heirs) && !has_proviso;
        let never = if is_sure { "can never appear in the log" } else { "will not appear in the log in ordinary use" };
        let related = subject.lines(entries);
        let (why, fix, severity) = match caveat {
            Some(_) => {
                ("no rule that has it logs anything", "mend its rules, or stop searching for it", Severity::Warning)
            }
            None => ("it is only on rules that drop", "remove it, unless it is a label for `-D -k`", Severity::Note),
        };
        let finding = Finding::new(Code::DeadKey, &related[0], format!("the key `{key}` {never}: {why}"), fix);
        Some(finding.related(related[1..].to_vec()).at_most(severity))
    };
    carriers.into_iter().filter_map(finding).collect()
}

fn switched_off(subject: &Subject<'_>, total_exclusion: Option<BTreeSet<usize>>) -> Vec<Finding> {
    let is_off = subject.set.settings.enabled == Some(0) && !subject.set.entries.is_empty();
    let disabled = subject.control("-e").filter(|_| is_off);
    let disabled = disabled.map(|line| {
        Finding::new(Code::LogsNothing, line, "this leaves auditing off, so no rule logs anything", "write `-e 1`")
    });
    let excluded = total_exclusion.map(|entries| subject.lines(entries)).and_then(|lines| {
        let (last, others) = lines.split_last()?;
        let reason =
            "the exclude list drops every record, whatever comes before it and whether it says `always` or `never`";
        Some(
            Finding::new(Code::LogsNothing, last, reason, "exclude only the types that you do not want")
                .related(others.to_vec()),
        )
    });
    disabled.into_iter().chain(excluded).collect()
}
