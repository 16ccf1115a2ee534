//! Which rule takes an event, and why the others do not. Where the event leaves a field open, the answer is a row of cases.

mod answer;
mod concrete;
mod dropped;
mod logged;
mod lookups;
mod partial;
mod recorded;
mod wording;

use std::collections::BTreeSet;

use concrete::RulePaths;

use crate::calls::{CallTable, PermTest};
use crate::event::{Event, SystemState, Trigger, record};
use crate::interpret::{Interpreter, works_on_plain_lists};
use crate::objects::{Files, MisleadingPath};
use crate::prove::Cases;
use crate::rule::{Attr, Field, List, Op, Perm, Rule};
use crate::set::{Dependency, Entry, RuleSet};
use crate::target::Target;

pub use answer::{Answer, CandidateAnswer, CandidateStatus, CaseAnswer, DroppedRecord};
pub use dropped::Dropped;
pub use logged::LoggedEvent;
pub use lookups::Assumption;
pub use partial::{EventType, Location, PartialEvent};
pub use recorded::{Recent, Recorded, RecordedName, Values, kind_of};

/// Stands in for a field that a case takes to hold.
const TRUE: Field = Field::Number { attr: Attr::Pid, op: Op::Ge, value: 0 };

/// These can succeed with a result whose lower half is that of an error.
const WIDE_RESULTS: [&str; 4] = ["lseek", "brk", "times", "ioctl"];

/// Whether a rule matches a partly known event, and if not, why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MatchStatus {
    NotLoaded(Dependency),
    Fails(Field),
    /// By its text it could match.
    Misleading(MisleadingPath),
    /// It matches if all of these hold.
    Open(Vec<Field>),
    Matches,
}

/// A rule that the kernel would try on the event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub entry: usize,
    pub status: MatchStatus,
}

/// One branch of the answer: what is logged if some unknown fields have certain values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Case {
    /// These and the conditions must hold, where no earlier case does. The last has neither.
    pub assumptions: Vec<Assumption>,
    pub conditions: Vec<Field>,
    pub is_logged: bool,
    pub key: Option<String>,
    /// The entry that logs the event or drops it, if any does.
    pub decided_by: Option<usize>,
}

impl Case {
    /// Whether it gives the event's own record, with its key.
    fn gives(&self, logged: &LoggedEvent) -> bool {
        self.is_logged && logged.key.as_ref().is_none_or(|key| *key == self.key)
    }
}

/// What a set does with one event, by the positions of its entries.
pub struct Explanation {
    pub cases: Vec<Case>,
    /// The rules for this call or type of record, in the order in which they have their say.
    pub candidates: Vec<Candidate>,
    /// Of the records that come with the event's own.
    pub dropped: Vec<Dropped>,
    /// In sentences, what the target's files have added to the event.
    pub remarks: Vec<String>,
}

impl Explanation {
    /// Whether the rules can have given these records.
    fn fits(&self, logged: &LoggedEvent) -> bool {
        self.cases.iter().any(|case| case.gives(logged)) && self.surely_dropped_of(logged).next().is_none()
    }

    fn surely_dropped_of(&self, logged: &LoggedEvent) -> impl Iterator<Item = &Dropped> {
        self.dropped.iter().filter(|dropped| dropped.conditions.is_empty() && logged.kinds.contains(&dropped.kind))
    }
}

/// Runs partly known events against one set.
pub struct Explainer<'a> {
    set: &'a RuleSet,
    tables: &'a [CallTable; 2],
    files: &'a dyn Files,
    target: &'a Target,
    rule_paths: RulePaths<'a>,
    /// The target as it is today.
    system: SystemState,
}

impl<'a> Explainer<'a> {
    pub fn new(
        set: &'a RuleSet,
        target: &'a Target,
        tables: &'a [CallTable; 2],
        files: &'a dyn Files,
    ) -> Explainer<'a> {
        let system = SystemState { missing: set.missing_today(target), ..SystemState::default() };
        Explainer { set, tables, files, target, rule_paths: RulePaths::of(set, files), system }
    }

    /// The cases that give a record's key: by the names of its files, or else by their inodes. If none does, all the
    /// cases by name.
    pub fn explain_logged(&self, logged: &LoggedEvent) -> Explanation {
        let mut kinds: BTreeSet<u32> = dropped::companions(&logged.partial).into_iter().collect();
        kinds.extend(logged.kinds.iter().filter(|kind| **kind != logged.partial.event_type.head()));
        let read = |(mut partial, remarks): (PartialEvent, Vec<String>), makes_case: &dyn Fn(&Rule) -> bool| {
            let dropped = self.dropped(&partial, kinds.iter().copied());
            let is_kept = |kind: &u32| dropped.iter().all(|it| it.kind != *kind || !it.conditions.is_empty());
            partial.side_record =
                logged.kinds.iter().copied().filter(|kind| !record::is_companion(*kind)).find(is_kept);
            let remarks = [remarks, self.rule_paths.other_names(&partial)].concat();
            Explanation { dropped, remarks, ..self.explain_among(&partial, makes_case) }
        };
        let by_names = || (logged.partial.clone(), Vec::new());
        let has_its_key = |rule: &Rule| rule.key.is_none() || logged.key.as_ref().is_none_or(|key| rule.key == *key);
        let fitting = |reading| Some(read(reading, &has_its_key)).filter(|found| found.fits(logged));
        let by_inodes = || fitting(lookups::by_inodes(logged, self.files));
        fitting(by_names()).or_else(by_inodes).unwrap_or_else(|| read(by_names(), &|_| true))
    }

    /// An event that was given in words.
    pub fn explain(&self, partial: &PartialEvent) -> Explanation {
        let mut partial = partial.clone();
        let mut remarks = lookups::with_runners(&mut partial, self.files);
        remarks.extend(self.rule_paths.other_names(&partial));
        let mut readings = lookups::with_directories(&partial, self.files, self.target.known_kernel());
        let plainest = readings.pop().map_or_else(|| partial.clone(), |reading| reading.1);
        let mut whole = self.explain_among(&plainest, &|_| true);
        let mut unassumed = whole.cases.clone();
        for (assumptions, reading) in readings.into_iter().rev() {
            let Explanation { cases, candidates, .. } = self.explain_among(&reading, &|_| true);
            if cases != unassumed {
                whole
                    .cases
                    .splice(..0, cases.iter().map(|case| Case { assumptions: assumptions.clone(), ..case.clone() }));
                (whole.candidates, unassumed) = (candidates, cases);
            }
        }
        Explanation { dropped: self.dropped(&partial, dropped::companions(&partial).into_iter()), remarks, ..whole }
    }

    /// Those of these types of record that the exclude list drops for the event's process, or may.
    fn dropped(&self, partial: &PartialEvent, kinds: impl Iterator<Item = u32>) -> Vec<Dropped> {
        let has_list = self.set.rules().any(|rule| rule.list == List::Exclude);
        let of_kind = |kind: u32| {
            let alone = PartialEvent { event_type: EventType::Record(kind), files: None, ..partial.clone() };
            let cases = self.explain_among(&alone, &|_| true).cases.into_iter().filter(|case| !case.is_logged);
            cases.filter_map(move |case| Some(Dropped { kind, entry: case.decided_by?, conditions: case.conditions }))
        };
        kinds.filter(|_| has_list).flat_map(of_kind).collect()
    }

    fn explain_among(&self, partial: &PartialEvent, makes_case: &dyn Fn(&Rule) -> bool) -> Explanation {
        let of_call = |table: &CallTable| {
            if let EventType::Call(abi, nr) = partial.event_type {
                (table.abi == abi).then(|| table.perm_test(nr))
            } else {
                None
            }
        };
        let in_no_class = PermTest::Class { sure: Perm::NONE, later: Perm::NONE, plausible: Perm::NONE };
        let perm_test = self.tables.iter().find_map(of_call).unwrap_or(in_no_class);
        let event = self.rule_paths.event(partial, &self.system, perm_test);

        let mut tried: Vec<(usize, &Entry)> = self
            .set
            .entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| is_tried(&entry.rule, partial.event_type))
            .collect();
        tried.sort_by_key(|(_, entry)| (entry.rule.list != List::Exclude, entry.rule.list.is_prioritised()));
        let status = |(entry, own): (usize, &Entry)| {
            Some(Candidate { entry, status: self.status(own, partial, &event, perm_test)? })
        };
        let candidates: Vec<Candidate> = tried.into_iter().filter_map(status).collect();
        let is_in_play = |candidate: &&Candidate| match candidate.status {
            MatchStatus::Open(_) => makes_case(&self.set.entries[candidate.entry].rule),
            ref other => *other == MatchStatus::Matches,
        };
        let in_play: Vec<Candidate> = candidates.iter().filter(is_in_play).cloned().collect();
        let cases = self.cases(partial, &event, &in_play, perm_test);
        Explanation { cases, candidates, dropped: Vec::new(), remarks: Vec::new() }
    }

    /// `None` for a watch on another kind of call, unless the event is known to be on its file.
    fn status(&self, entry: &Entry, partial: &PartialEvent, event: &Event, perm_test: PermTest) -> Option<MatchStatus> {
        let rule = &entry.rule;
        let failing =
            Interpreter { set: self.set, tables: self.tables }.failing_fields(rule, event, partial.event_type.head());
        // These lists give up at a field that they do not know, whatever its value.
        let is_foreign =
            |field: &Field| !rule.list.is_counted() && field.attr().is_some_and(|attr| !works_on_plain_lists(attr));
        let (mut failed, mut open, mut misleading) = (Vec::new(), Vec::new(), None);
        for (position, field) in rule.fields.iter().enumerate() {
            let holds = !failing.contains(&position);
            let is_settled = is_foreign(field) || partial.settles(field, rule.list, holds, perm_test);
            match (field, self.rule_paths.misleading.get(field)) {
                (Field::Exe { op: Op::Ne, .. }, Some(_)) if holds => {}
                // A record that names the program knows better than the target's files.
                (Field::Exe { op: Op::Eq, .. }, Some(why)) if !holds => misleading = Some(why),
                (_, Some(why @ MisleadingPath::OwnProcess(_))) if holds || !is_settled => misleading = Some(why),
                _ if !is_settled => open.push(field.clone()),
                _ if is_foreign(field) || !holds => failed.push(field),
                _ => {}
            }
        }
        // That a watch is about another file says the most.
        let failed = failed.into_iter().min_by_key(|field| field.watched_path().is_none());
        Some(match (failed, self.set.all_deps(entry).find(|dep| self.system.missing.contains(dep))) {
            (Some(Field::Perm(_)), _) if open.iter().any(|field| field.watched_path().is_some()) => return None,
            (Some(field), _) => MatchStatus::Fails(field.clone()),
            (None, Some(dep)) => MatchStatus::NotLoaded(dep.clone()),
            (None, None) => match misleading {
                Some(why) => MatchStatus::Misleading(why.clone()),
                None if open.is_empty() => MatchStatus::Matches,
                None => MatchStatus::Open(open),
            },
        })
    }

    fn cases(&self, partial: &PartialEvent, event: &Event, candidates: &[Candidate], perm_test: PermTest) -> Vec<Case> {
        let open = |candidate: &'_ Candidate| {
            if let MatchStatus::Open(fields) = &candidate.status { fields.clone() } else { Vec::new() }
        };
        let fields: Vec<Field> = candidates.iter().flat_map(open).collect();
        let sure = candidates.iter().filter(|candidate| candidate.status == MatchStatus::Matches);
        let on_filesystems =
            self.set.rules().enumerate().filter(|(_, rule)| rule.list == List::Filesystem).map(|(index, _)| index);
        let sure: Vec<usize> = sure.map(|candidate| candidate.entry).chain(on_filesystems).collect();
        let last = self.case(partial, event, &sure, None);
        let mut cases = Vec::new();
        if !fields.is_empty() {
            let success = partial.numbers.get(&Attr::Success).map(|value| Field::Number {
                attr: Attr::Success,
                op: Op::Eq,
                value: *value,
            });
            let mut possible = Cases::new(fields.iter(), success.into_iter().collect(), perm_test);
            if !partial.event_type.call_name().is_some_and(|name| WIDE_RESULTS.contains(&name)) {
                possible = possible.without_wide_results();
            }
            let can_win = candidates.iter().take_while(|candidate| Some(candidate.entry) != last.decided_by);
            for candidate in can_win.filter(|candidate| matches!(candidate.status, MatchStatus::Open(_))) {
                let case = self.case(partial, event, &sure, Some(candidate));
                let changes_nothing = Case { conditions: Vec::new(), ..case.clone() } == last;
                if !changes_nothing && possible.add(&case.conditions) {
                    cases.push(case);
                }
            }
            if !cases.is_empty() && !possible.add(&[]) {
                cases.iter_mut().rev().take(1).for_each(|only_one_left| only_one_left.conditions.clear());
                return cases;
            }
        }
        cases.push(last);
        cases
    }

    /// Runs the event under the rules that are sure to match, and one that is taken to.
    fn case(&self, partial: &PartialEvent, event: &Event, sure: &[usize], taken: Option<&Candidate>) -> Case {
        let conditions = match taken.map(|candidate| &candidate.status) {
            Some(MatchStatus::Open(fields)) => fields.clone(),
            _ => Vec::new(),
        };
        let mut indexes: Vec<usize> = sure.iter().copied().chain(taken.map(|candidate| candidate.entry)).collect();
        indexes.sort_unstable();
        let entry = |index: &usize| {
            let mut rule = self.set.entries[*index].rule.clone();
            let is_taken = taken.is_some_and(|candidate| candidate.entry == *index);
            rule.fields
                .iter_mut()
                .filter(|field| is_taken && conditions.contains(field))
                .for_each(|field| *field = TRUE);
            Entry::bare(rule)
        };
        let set = RuleSet {
            entries: indexes.iter().map(entry).collect(),
            settings: self.set.settings.clone(),
            ..RuleSet::default()
        };
        let interpreter = Interpreter { set: &set, tables: self.tables };
        let outcome = interpreter.run_with_settings(event);
        let written = outcome.written.last().filter(|written| written.records.contains(&partial.event_type.head()));

        let excluded_by = || {
            interpreter.run(&Event { trigger: Trigger::Record(partial.event_type.head()), ..event.clone() }).decided_by
        };
        let decided_by = if written.is_none() { excluded_by().or(outcome.decided_by) } else { outcome.decided_by };
        Case {
            assumptions: Vec::new(),
            conditions,
            is_logged: written.is_some(),
            key: written.and_then(|written| written.key.clone()),
            decided_by: decided_by.map(|index| indexes[index]),
        }
    }
}

fn is_tried(rule: &Rule, event_type: EventType) -> bool {
    let is_of_type = |field: &Field| {
        field.as_number().is_none_or(|(attr, op, kind)| attr != Attr::MsgType || op.holds(event_type.head(), kind))
    };
    match (rule.list, event_type) {
        (List::Exclude, _) => rule.fields.iter().all(is_of_type),
        (List::User, EventType::Record(kind)) => record::is_user_message(kind),
        (List::Task, EventType::Call(..) | EventType::Operation(_)) => true,
        (List::Exit, EventType::Call(abi, nr)) => rule.mask.contains(nr) && rule.admits_arch(abi.audit_arch()),
        (List::Exit, EventType::Operation(_)) => rule.is_hashed() && rule.mask.contains(0),
        (List::Uring, EventType::Operation(op)) => rule.mask.contains(op),
        _ => false,
    }
}
