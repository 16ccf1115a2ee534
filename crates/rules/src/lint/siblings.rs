//! Calls that do the job of those that a rule lists, and that no rule logs.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use systoll_text::listed;

use super::finding::Finding;
use super::loggers::Loggers;
use super::subject::{Subject, argument_of, line_of};
use crate::abi::spelling;
use crate::calls::{CallTable, PermTest};
use crate::code::Code;
use crate::families::{Member, families, socketcall_selector};
use crate::load::wording::{Listed, Wording};
use crate::mask::Mask;
use crate::names::ANY_RELEASE;
use crate::rule::{Action, Attr, Field, List, Op, Rule};
use crate::set::Entry;

/// A rule that lists more is about all calls but some, and not about a job.
const MAX_LISTED_CALLS: usize = 100;

/// A way around a rule.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Bypass {
    /// With the places in which it has the arguments that the rule tests.
    Call(u32, Vec<usize>),
    /// With its first argument.
    Socketcall(u32, u32),
}

struct Search<'a> {
    subject: &'a Subject<'a>,
    /// By ABI, each member with its number.
    families: [Vec<Vec<(u32, &'static Member)>>; 2],
    loggers: Loggers,
    /// By ABI and fields. Sets often have a line for each call of a family, and one finding will do.
    told: FxHashSet<(usize, Vec<Field>, u32)>,
}

pub fn check(subject: &Subject<'_>, idle: &BTreeSet<usize>) -> Vec<Finding> {
    let kernel = subject.target.known_kernel();
    let families = subject.tables.each_ref().map(|table| {
        let numbered = |member: &'static Member| Some((table.abi.call_number(member.name)?, member));
        let on_target = |family: &'static Vec<Member>| {
            family.iter().filter(|member| kernel.has_call(table.abi, member.name)).filter_map(numbered).collect()
        };
        families().iter().map(on_target).collect()
    });
    // Whoever names a call, to drop it or to log it for some arguments only, has not overlooked it.
    let is_aware = |rule: &&Rule| rule.list == List::Exit && (rule.action == Action::Always || rule.mask != Mask::ALL);
    let loggers = Loggers::of(subject.set.rules().filter(is_aware), subject.tables, |it| argument_of(it).is_none());
    let mut search = Search { subject, families, loggers, told: FxHashSet::default() };
    let lists_calls =
        |rule: &Rule| rule.list == List::Exit && rule.action == Action::Always && rule.mask.len() <= MAX_LISTED_CALLS;
    let entries = subject.entries().filter(|(index, entry)| !idle.contains(index) && lists_calls(&entry.rule));
    entries.filter_map(|(_, entry)| search.finding(entry)).collect()
}

/// Whether some known kernel lets the call meet the rule's `perm`.
fn may_meet_perm(rule: &Rule, table: &CallTable, nr: u32) -> bool {
    rule.perms().all(|perm| match table.perm_test(nr) {
        PermTest::Class { sure, later, .. } => perm.intersects(sure | later),
        _ => table.perm_calls(perm).contains(nr),
    })
}

impl Search<'_> {
    fn bypasses(&mut self, rule: &Rule, wording: &Wording, abi: usize) -> BTreeSet<Bypass> {
        let table = &self.subject.tables[abi];
        // Beside a list of the author's own, the calls that auditctl adds for `perm` are not the rule's job.
        let number = |call: &str| spelling::number(table.abi, call, ANY_RELEASE).or(call.parse().ok());
        let written = Some(wording.calls().filter_map(number).collect::<Mask>()).filter(|calls| !calls.is_empty());
        let meant = written.unwrap_or(Mask::ALL) & rule.mask;
        let is_listed = |nr: u32| meant.contains(nr) && may_meet_perm(rule, table, nr);
        let arguments: BTreeSet<usize> = rule.fields.iter().filter_map(argument_of).collect();
        let arguments = Vec::from_iter(arguments);
        let mut bypasses = BTreeSet::new();
        for family in &self.families[abi] {
            let Some((_, own)) = family.iter().find(|(nr, it)| it.stands_for_job && is_listed(*nr)) else { continue };
            let others = family.iter().filter(|(nr, _)| !rule.mask.contains(*nr));
            bypasses
                .extend(others.filter_map(|(nr, other)| Some(Bypass::Call(*nr, own.places_in(other, &arguments)?))));
        }
        if let Some(nr) = table.abi.call_number("socketcall").filter(|_| arguments.is_empty()) {
            let names = rule.mask.iter().filter(|nr| is_listed(*nr)).filter_map(|nr| table.abi.call_name(nr));
            bypasses.extend(names.filter_map(socketcall_selector).map(|selector| Bypass::Socketcall(nr, selector)));
        }
        if bypasses.is_empty() {
            return bypasses;
        }
        let logged = self.loggers.covering(&rule.fields).0[abi];
        bypasses.retain(|bypass| {
            let (Bypass::Call(nr, _) | Bypass::Socketcall(nr, _)) = *bypass;
            let mut fields: Vec<Field> = rule.fields.iter().map(Field::resolved).collect();
            let is_told_for_all = |fields: &[Field]| {
                self.told.contains(&(abi, fields.iter().filter(|it| argument_of(it).is_none()).cloned().collect(), nr))
            };
            if logged.contains(nr) || !may_meet_perm(rule, table, nr) || is_told_for_all(&fields) {
                return false;
            }
            for field in &mut fields {
                let index = argument_of(field).and_then(|own| arguments.iter().position(|it| *it == own));
                if let (Field::Number { attr, .. }, Some(index), Bypass::Call(_, places)) = (field, index, bypass) {
                    *attr = Attr::ARGUMENTS[places[index]];
                }
            }
            if let Bypass::Socketcall(_, value) = *bypass {
                fields.push(Field::Number { attr: Attr::A0, op: Op::Eq, value });
            }
            self.told.insert((abi, fields, nr))
        });
        bypasses
    }

    fn finding(&mut self, entry: &Entry) -> Option<Finding> {
        let (rule, line, target) = (&entry.rule, line_of(entry), self.subject.target);
        let wording = Wording::of(&line.text);
        // Without `arch`, the names are the native ABI's.
        let index = self.subject.tables.iter().position(|table| rule.admits_arch(table.abi.audit_arch()))?;
        let (abi, bypasses) = (self.subject.tables[index].abi, self.bypasses(rule, &wording, index));
        bypasses.first()?;
        let mut names: Vec<String> =
            bypasses.iter().map(|(Bypass::Call(nr, _) | Bypass::Socketcall(nr, _))| abi.show_call(*nr)).collect();
        names.dedup();
        let (verb, them) = if names.len() == 1 { ("does", "it") } else { ("do", "them") };
        let reason =
            format!("{} {verb} the same job on {abi}, and no rule logs {them} for these events", listed(&names));

        if wording.calls().next().is_none() {
            let mended = wording.with_plain_perm();
            let reason = format!("{reason}: after `arch`, auditctl turns `-F perm=` into a list of calls");
            return Some(Finding::new(Code::WayAround, line, reason, format!("write {mended}")));
        }
        let mut calls: Vec<Listed> = wording.calls().map(|call| (call.to_owned(), wording.arguments())).collect();
        let (mut by_socketcall, mut unnamed) = (Vec::new(), BTreeSet::new());
        for bypass in bypasses {
            match bypass {
                Bypass::Call(nr, places) => {
                    let (word, name) = (spelling::name_or_number(abi, nr, target.auditctl), abi.show_call(nr));
                    unnamed.extend((word == nr.to_string()).then(|| format!("{name} only as {nr}")));
                    calls.push((word, places));
                }
                Bypass::Socketcall(_, selector) => {
                    by_socketcall.push(wording.with_calls("socketcall").with_field(format!("a0={selector}")));
                }
            }
        }
        let lines: Vec<String> =
            wording.for_calls(calls).iter().chain(&by_socketcall).map(Wording::to_string).collect();
        let mut fix = format!("write {}", listed(&lines));
        fix.extend(
            unnamed.first().map(|_| format!(" (this auditctl knows {})", listed(&Vec::from_iter(unnamed.clone())))),
        );
        Some(Finding::new(Code::WayAround, line, reason, fix))
    }
}
