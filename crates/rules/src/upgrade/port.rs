//! A set for another architecture: each line as it was written, with the calls that do the same jobs there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use systoll_text::listed;

use super::Upgrade;
use super::restate::{Calls, Common, renumbered};
use crate::abi::{Abi, spelling};
use crate::code::Code;
use crate::describe;
use crate::emit::{comment, rule_text};
use crate::families::{Member, WITHOUT_SUCCESSOR, job_argument, successor};
use crate::load::wording::{Listed, Wording};
use crate::load::{When, load, requested_rule, rule_of};
use crate::mask::Mask;
use crate::meaning::Meaning;
use crate::names::ANY_RELEASE;
use crate::rule::{Action, Field, List, Rule};
use crate::source::{Line, Source};
use crate::target::PathFact;

/// The set for the new architecture. The verdict `same` means that it logs every job that the source does.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Ported {
    pub rules: String,
    pub changes: Vec<PortedLine>,
    pub coverage: Meaning,
}

/// A line of the source, and the lines that take its place.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct PortedLine {
    pub line: Line,
    pub becomes: Vec<String>,
    pub reasons: Vec<String>,
}

struct Porter<'a> {
    upgrade: Upgrade<'a>,
    common: Common,
    /// The jobs that no line can be written for.
    doubts: Vec<String>,
    /// Whether the load goes on after an error by now.
    goes_on: bool,
}

pub fn port(upgrade: Upgrade<'_>) -> Ported {
    let mut porter =
        Porter { upgrade, common: Common::of(upgrade.targets), doubts: Vec::new(), goes_on: upgrade.keep_going };
    let mut lines: Vec<PortedLine> = upgrade.source.lines.iter().map(|line| porter.line(line)).collect();
    drop_duplicates(&mut lines, upgrade);

    let mut proof = upgrade.covers_jobs(&source_of(&lines).0);
    proof.doubts.extend(porter.doubts);
    let [from, to] = upgrade.targets;
    let mut rules = comment(&format!("Ported by systoll {} from {from} to {to}.", env!("CARGO_PKG_VERSION")));
    rules.extend(upgrade.keep_going.then_some("-i\n"));
    for PortedLine { line, becomes, reasons } in &lines {
        rules.extend(reasons.first().map(|_| comment(&format!("From {}: {}.", line.place(), listed(reasons)))));
        rules.extend(becomes.iter().flat_map(|text| [text, "\n"]));
    }
    lines.retain(|line| !line.reasons.is_empty());
    Ported { rules, changes: lines, coverage: Meaning::from(&proof) }
}

/// With the position in `lines` that each of its lines comes from.
fn source_of(lines: &[PortedLine]) -> (Source, Vec<usize>) {
    let all = lines.iter().enumerate().flat_map(|(index, ported)| {
        ported.becomes.iter().map(move |text| (Arc::new(Line { text: text.clone(), ..ported.line.clone() }), index))
    });
    let (lines, origins) = all.unzip();
    (Source { lines, warnings: Vec::new() }, origins)
}

/// The line for open is often the very line for openat now, and the kernel refuses a duplicate.
fn drop_duplicates(lines: &mut [PortedLine], upgrade: Upgrade<'_>) {
    let (source, origins) = source_of(lines);
    let refusals = load(&source, upgrade.targets[1], true).refusals;
    let repeats = refusals.iter().filter(|it| it.diagnostic.code == Code::Duplicate && it.when == When::Always);
    for refusal in repeats {
        let ported = &mut lines[origins[refusal.order]];
        let position = ported.becomes.iter().rposition(|text| *text == refusal.diagnostic.line.text);
        position.into_iter().for_each(|position| drop(ported.becomes.remove(position)));
        ported.reasons.push("an earlier line is the same rule".to_owned());
    }
}

impl Porter<'_> {
    fn line(&mut self, line: &Line) -> PortedLine {
        let [from, to] = self.upgrade.targets;
        let mut ported = PortedLine { line: line.clone(), becomes: vec![line.text.clone()], reasons: Vec::new() };
        let Some((rule, _)) = requested_rule(&line.text, from).filter(|(rule, _)| rule.list == List::Exit) else {
            return ported;
        };
        let Some(abi) = from.machine.abis().iter().position(|abi| rule.admits_arch(abi.audit_arch())) else {
            return ported;
        };
        let (written, reasons) = (Wording::of(&line.text), &mut ported.reasons);
        let mut wording = written.with_fields(|name, rest| {
            let value = rest.trim_start_matches(['!', '=']);
            let (_, arch) = rule.arch_tests().next().filter(|_| name == "arch" && !["b64", "b32"].contains(&value))?;
            let width = if arch == from.machine.native().audit_arch() { "b64" } else { "b32" };
            Some(('F', format!("arch{}{width}", &rest[..rest.len() - value.len()])))
        });
        reasons.extend((wording.text() != written.text()).then(|| "its arch is named by its width".to_owned()));
        let lists_calls = written.calls().next().is_some() && written.calls().all(|call| call != "all");
        if lists_calls && rule.action == Action::Never && rule.arch_tests().next().is_none() {
            wording = wording.with_arch("b64");
            reasons.push("without arch it would drop other 32-bit calls there".to_owned());
        }
        let mut lines = if lists_calls { self.with_calls(line, &wording, &rule, abi, reasons) } else { vec![wording] };
        for wording in lines.iter_mut().filter(|it| it.expands_perm() && rule_of(&it.text(), to).is_none()) {
            *wording = wording.with_plain_perm();
            if rule.action == Action::Never {
                let abis = [from, to].map(|target| target.machine.abis()[abi]);
                let calls = renumbered(rule.mask, abis[0], abis[1]);
                let names = Vec::from_iter(calls.iter().map(|nr| spelling::name_or_number(abis[1], nr, to.auditctl)));
                *wording = if calls == Mask::ALL { wording.clone() } else { wording.with_calls(&names.join(",")) };
            }
            reasons.push("-p spares auditctl a list of calls that it cannot make there".to_owned());
        }
        if !reasons.is_empty() {
            ported.becomes = lines.iter().map(Wording::text).collect();
        }
        for (calls, rule) in self.for_unclassed(&rule) {
            ported.reasons.push(format!("perm does not match {calls}"));
            // Unlike its `-w`, it fails where the folder is absent, and that must not cost the lines after it.
            let may_fail = rule.fields.iter().any(|field| matches!(field, Field::Dir(_))) && !self.goes_on;
            ported.becomes.extend(may_fail.then(|| "-c".to_owned()));
            self.goes_on |= may_fail;
            ported.becomes.push(rule_text(&rule, to.machine));
        }
        ported.reasons.dedup();
        ported
    }

    /// A `never` rule keeps only the calls of the same name, so that it drops nothing that was logged.
    fn with_calls(
        &mut self,
        line: &Line,
        wording: &Wording,
        rule: &Rule,
        abi: usize,
        reasons: &mut Vec<String>,
    ) -> Vec<Wording> {
        let [from, to] = self.upgrade.targets.map(|target| target.machine.abis()[abi]);
        let (arguments, auditctl) = (wording.arguments(), self.upgrade.targets[1].auditctl);
        let word = |name: &str| Some(spelling::name_or_number(to, to.call_number(name)?, auditctl));
        let (mut calls, mut absent): (Vec<Listed>, BTreeSet<&str>) = Default::default();
        let mut for_one_job: Vec<(Listed, (usize, u32))> = Vec::new();
        let mut heirs: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for call in wording.calls() {
            let Some(name) = name_of(from, call) else {
                calls.push((call.to_owned(), arguments.clone()));
                continue;
            };
            if let Some(spelled) = word(name) {
                let is_read_alike = name_of(to, call) == Some(name)
                    && auditctl
                        .is_none_or(|it| call.parse::<u32>().is_ok() || spelling::number(to, call, it).is_some());
                reasons.extend((!is_read_alike).then(|| format!("{call} is {spelled} there")));
                calls.push((if is_read_alike { call.to_owned() } else { spelled }, arguments.clone()));
                continue;
            }
            let heir = successor(to, name).filter(|_| rule.action == Action::Always);
            let places = |heir| match arguments.is_empty() {
                true => Some(Vec::new()),
                false => Member::named(name)?.places_in(Member::named(heir)?, &arguments),
            };
            match heir.and_then(|heir| Some((heir, word(heir)?, places(heir)?))) {
                Some((heir, spelled, places)) => {
                    heirs.entry(heir).or_default().push(name.to_owned());
                    // Where auditctl widens the list, the rule has the successor already, and a test would narrow the rest.
                    match job_argument(name).filter(|_| !rule.mask.intersects(&from.mask_of(heir))) {
                        Some(argument) => for_one_job.push(((spelled, places), argument)),
                        None => calls.push((spelled, places)),
                    }
                }
                None => {
                    absent.insert(name);
                    let has_job = rule.action == Action::Always && !WITHOUT_SUCCESSOR.split(' ').any(|it| it == name);
                    self.doubts.extend(has_job.then(|| {
                        format!(
                            "{}: no call of {to} is known to stand for {name} there, so write that line yourself",
                            line.place()
                        )
                    }));
                }
            }
        }
        reasons.extend(heirs.iter().map(|(heir, names)| format!("{heir} does the job of {}", listed(names))));
        let absent = Vec::from_iter(absent.into_iter().map(str::to_owned));
        reasons.extend(absent.first().map(|_| format!("{to} lacks {}", listed(&absent))));
        // Where the line has all the jobs of a successor, that needs no test of which one it does.
        let has_every_job = |call: &Listed| for_one_job.iter().filter(|other| other.0 == *call).count() > 1;
        calls.extend(for_one_job.iter().map(|it| it.0.clone()).filter(has_every_job));
        for_one_job.retain(|(call, _)| !calls.contains(call));
        let narrowed = for_one_job.into_iter().flat_map(|(call, (place, value))| {
            let test = if value == 0 { format!("a{place}=0") } else { format!("a{place}&={value:#x}") };
            wording.for_calls(vec![call]).into_iter().map(move |line| line.with_field(test.clone()))
        });
        wording.for_calls(calls).into_iter().chain(narrowed).collect()
    }

    /// Rules without `perm` for the calls that only the old target classes, each with those calls in words.
    fn for_unclassed(&self, rule: &Rule) -> Vec<(String, Rule)> {
        let is_of_known_kind = |field: &Field| {
            !matches!(field, Field::Watch(path)
            if self.upgrade.targets[1].facts.path(path) == PathFact::Unknown)
        };
        let is_wanted = rule.action == Action::Always && rule.fields.iter().all(is_of_known_kind);
        let on_abi = |abi: usize| {
            let moved = self.common.on_new_abi(0, abi, rule, Calls::SharedAndMeant).into_iter().next()?;
            let mask = Some(self.common.lost_by_class(abi, &moved)).filter(|mask| !mask.is_empty())?;
            let to = self.upgrade.targets[1].machine.abis()[abi];
            let mut fields: Vec<Field> = moved.fields.into_iter().filter(|it| !matches!(it, Field::Perm(_))).collect();
            // auditctl wants the arch, which is last, before the rest.
            fields.rotate_right(1);
            let calls = describe::calls(&mask.iter().map(|nr| (to, nr)).collect(), 4);
            Some((calls, Rule { mask, fields, ..moved }))
        };
        (0..2).filter(|_| is_wanted).filter_map(on_abi).collect()
    }
}

/// The kernel's name for a call that a line lists by auditctl's name or by its number.
fn name_of(abi: Abi, call: &str) -> Option<&'static str> {
    abi.call_name(spelling::number(abi, call, ANY_RELEASE).or(call.parse().ok())?)
}
