//! Choosing what to tell of an explanation, and putting it into words.

use std::collections::BTreeSet;

use systoll_text::{abridged, listed};

use super::answer::{Answer, CandidateAnswer, CandidateStatus, CaseAnswer, DroppedRecord};
use super::dropped::Dropped;
use super::logged::LoggedEvent;
use super::partial::{EventType, Location, PartialEvent};
use super::{Candidate, Case, Explainer, Explanation, MatchStatus};
use crate::emit::{field_text, places};
use crate::event::record;
use crate::rule::{Attr, Field, List, show_key};
use crate::source::Line;
use crate::{describe, names};

impl Explainer<'_> {
    /// For an event that was given in words. With `lists_all`, no candidate is left out.
    pub fn answer(&self, partial: &PartialEvent, lists_all: bool) -> Answer {
        Wording { explainer: self, partial, logged: None, undropped: Vec::new() }
            .answer(self.explain(partial), lists_all)
    }

    /// Likewise, for an event from its records.
    pub fn answer_logged(&self, logged: &LoggedEvent, lists_all: bool) -> Answer {
        let explanation = self.explain_logged(logged);
        let undropped = explanation.surely_dropped_of(logged).cloned().collect();
        Wording { explainer: self, partial: &logged.partial, logged: Some(logged), undropped }
            .answer(explanation, lists_all)
    }
}

struct Wording<'a> {
    explainer: &'a Explainer<'a>,
    partial: &'a PartialEvent,
    logged: Option<&'a LoggedEvent>,
    /// The records that the set drops, and that were logged all the same.
    undropped: Vec<Dropped>,
}

fn key_words(key: Option<&str>) -> String {
    key.map_or("with no key".to_owned(), |key| format!("with key {}", show_key(key)))
}

/// What all the cases have alike.
fn common<T: Clone + PartialEq>(cases: &[CaseAnswer], part: fn(&CaseAnswer) -> &T) -> Option<T> {
    cases.first().map(part).filter(|first| cases.iter().all(|case| part(case) == *first)).cloned()
}

/// The candidates worth a line, and how many earlier ones are left out for watching other files.
fn notable<'a>(candidates: &'a [Candidate], cases: &[Case], fits_record: bool) -> (Vec<&'a Candidate>, usize) {
    let is_elsewhere = |candidate: &&Candidate| match &candidate.status {
        MatchStatus::Fails(field) => field.watched_path().is_some(),
        // The recorded key rules these out.
        MatchStatus::Open(fields) => fits_record && fields.iter().any(|field| field.watched_path().is_some()),
        _ => false,
    };
    let last = cases.last().and_then(|case| case.decided_by);
    let (earlier, later) = candidates.split_at(candidates.iter().take_while(|it| Some(it.entry) != last).count());
    let (elsewhere, near): (Vec<&Candidate>, Vec<&Candidate>) = earlier.iter().partition(is_elsewhere);
    // A watch can be outranked without anyone noticing, so those are worth a line.
    let outranked = later.iter().filter(|candidate| candidate.status == MatchStatus::Matches);
    (near.into_iter().chain(outranked).collect(), elsewhere.len())
}

impl Wording<'_> {
    fn answer(&self, explanation: Explanation, lists_all: bool) -> Answer {
        let agrees = self.logged.map(|logged| explanation.fits(logged));
        let Explanation { mut cases, candidates, mut dropped, remarks } = explanation;
        if let Some(logged) = self.logged {
            let gives_key = cases.iter().any(|case| case.gives(logged));
            cases.retain(|case| !gives_key || case.gives(logged));
            dropped.retain(|dropped| !logged.kinds.contains(&dropped.kind) || self.undropped.contains(dropped));
        }
        if !cases.iter().any(|case| case.is_logged) {
            dropped.retain(|dropped| !record::is_companion(dropped.kind));
        }
        let deciders: BTreeSet<usize> = cases.iter().filter_map(|case| case.decided_by).collect();
        let (mut told, elsewhere) = if lists_all {
            (candidates.iter().collect(), 0)
        } else {
            notable(&candidates, &cases, agrees == Some(true))
        };
        told.retain(|candidate| lists_all || !deciders.contains(&candidate.entry));
        let cases: Vec<CaseAnswer> = cases.iter().map(|case| self.case(case)).collect();
        let dropped_record = |dropped: &Dropped| DroppedRecord {
            kind: names::show_record_type(dropped.kind),
            conditions: self.fields(&dropped.conditions),
            line: self.line(dropped.entry).clone(),
        };
        Answer {
            stamp: self.logged.map(|logged| logged.stamp.clone()),
            event: self.event(),
            logged: common(&cases, |case| &case.logged),
            key: common(&cases, |case| &case.key).flatten(),
            decided_by: common(&cases, |case| &case.decided_by).flatten(),
            recorded_key: self.logged.and_then(|logged| logged.key.as_ref()?.as_deref()).map(show_key),
            agrees,
            disagreement: self.logged.filter(|_| agrees == Some(false)).map(|logged| self.disagreement(logged)),
            cases,
            dropped_records: dropped.iter().map(dropped_record).collect(),
            remarks,
            candidates: told.iter().map(|it| self.candidate(it, deciders.contains(&it.entry))).collect(),
            rules_about_other_files: elsewhere,
        }
    }

    fn line(&self, entry: usize) -> &Line {
        &self.explainer.set.entries[entry].lines[0]
    }

    fn fields(&self, fields: &[Field]) -> Vec<String> {
        fields.iter().map(|field| field_text(field, self.explainer.target.machine)).collect()
    }

    fn event(&self) -> String {
        let mut text = match self.partial.event_type {
            EventType::Call(abi, nr) => format!("{} ({abi})", abi.show_call(nr)),
            EventType::Operation(op) => format!("the io_uring operation {}", names::show_uring_op(op)),
            EventType::Record(kind) => format!("a {} record", names::show_record_type(kind)),
        };
        let files = self.partial.files.iter().flatten().filter(|file| !file.is_parent);
        let paths = files.filter_map(|file| match &file.location {
            Location::At(path, _) | Location::Named(path) => Some(path.clone()),
            _ => None,
        });
        let paths = listed(&paths.collect::<Vec<_>>());
        text.extend((!paths.is_empty()).then(|| format!(" on {paths}")));
        // A record has every field, and is in front of whoever pasted it.
        let is_told = |attr: &Attr| self.logged.is_none() || matches!(attr, Attr::Auid | Attr::Uid | Attr::Exit);
        let numbers = self.partial.numbers.iter().filter(|(attr, _)| is_told(attr));
        text.extend(numbers.map(|(attr, value)| format!(", {attr}={}", describe::value(*attr, *value))));
        text.extend(self.partial.exe.iter().map(|exe| format!(", exe={exe}")));
        text
    }

    /// Of the records that make a call logged by themselves, the type of the one that is kept.
    fn side_record(&self) -> Option<String> {
        let mut kinds = self.logged?.kinds.iter().copied().filter(|kind| !record::is_companion(*kind));
        let is_call = !matches!(self.partial.event_type, EventType::Record(_));
        kinds.find(|kind| is_call && self.undropped.iter().all(|it| it.kind != *kind)).map(names::show_record_type)
    }

    fn case(&self, case: &Case) -> CaseAnswer {
        let by = case.decided_by.map(|entry| (self.explainer.set.entries[entry].rule.list, self.line(entry).place()));
        let outcome = match (case.is_logged, by) {
            (true, Some((_, place))) => format!("logged {}, by {place}", key_words(case.key.as_deref())),
            (true, None) => self.side_record().map_or("logged: no rule drops it".to_owned(), |kind| {
                format!("logged with no key, as the companion of its {kind} record; no rule matches")
            }),
            (false, Some((List::Task, place))) => {
                format!("not logged: the process was exempted at its fork, by {place}")
            }
            (false, Some((_, place))) => format!("not logged: dropped by {place}"),
            (false, None) => "not logged: no rule logs it".to_owned(),
        };
        CaseAnswer {
            conditions: case.assumptions.iter().map(ToString::to_string).chain(self.fields(&case.conditions)).collect(),
            logged: case.is_logged,
            key: case.key.as_deref().map(show_key),
            decided_by: case.decided_by.map(|entry| self.line(entry).clone()),
            outcome,
        }
    }

    fn candidate(&self, candidate: &Candidate, decides: bool) -> CandidateAnswer {
        use CandidateStatus::*;
        let (status, reason) = match &candidate.status {
            MatchStatus::NotLoaded(dep) => (NotLoaded, format!("not loaded, for want of {dep}")),
            MatchStatus::Fails(field) => (Fails, self.failure(field)),
            MatchStatus::Misleading(why) => (Fails, why.to_string()),
            MatchStatus::Open(fields) => (Open, format!("matches only if {}", listed(&self.fields(fields)))),
            MatchStatus::Matches if decides => (Matches, "matches".to_owned()),
            MatchStatus::Matches => (Matches, "its fields hold, but it does not get the last word".to_owned()),
        };
        CandidateAnswer { line: self.line(candidate.entry).clone(), status, reason }
    }

    fn failure(&self, field: &Field) -> String {
        let PartialEvent { numbers, files, exe, .. } = self.partial;
        let value = |attr: Attr| {
            let of_files = files.iter().flatten().find_map(|file| file.numbers.get(&attr));
            Some(format!("{attr} is {}", describe::value(attr, *numbers.get(&attr).or(of_files)?)))
        };
        let actual = match field {
            Field::Perm(_) => "the call is of another kind".to_owned(),
            Field::Exe { .. } => exe.as_ref().map_or_else(String::new, |exe| format!("exe is {exe}")),
            _ if field.watched_path().is_some() => "the call finds no file there".to_owned(),
            _ => listed(&field.attrs().into_iter().filter_map(value).collect::<Vec<_>>()),
        };
        let colon = if actual.is_empty() { "" } else { ": " };
        format!("{} does not hold{colon}{actual}", field_text(field, self.explainer.target.machine))
    }

    fn disagreement(&self, logged: &LoggedEvent) -> String {
        if let Some(dropped) = self.undropped.first() {
            let kind = names::show_record_type(dropped.kind);
            return format!("But the {kind} record was logged, so other rules were in force.");
        }
        let (key, entries) = (logged.key.as_ref(), self.explainer.set.entries.iter());
        let carriers = entries.filter(|entry| entry.rule.key.is_some() && Some(&entry.rule.key) == key);
        let carriers = Some(places(carriers.map(|entry| &*entry.lines[0]))).filter(|places| !places.is_empty());
        format!(
            "But the record was logged{}{}. Other rules were in force, or its names meant other files, as in a container or through a mount.",
            key.map_or_else(String::new, |key| format!(" {}", key_words(key.as_deref()))),
            carriers.map_or_else(String::new, |places| format!(", which is that of {}", abridged(&places, 200))),
        )
    }
}
