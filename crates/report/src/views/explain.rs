//! `audit explain`.

use systoll_audit::explain::Answers;
use systoll_page::Cell::{Code, Text};
use systoll_page::{Card, Section, Tone};
use systoll_rules::explain::{Answer, DroppedRecord};
use systoll_text::listed;

use super::meaning::{refusals, target};
use crate::words::many;

pub fn view(result: &Answers) -> Section {
    let headline = format!("{}, for {}.", many(result.events.len() as f64, "event"), target(&result.target));
    let mut section = Section::new("Which rule takes an event", None, &headline);
    section.body.cards("", result.events.iter().map(card).collect());
    section.body.cards("Lines that do not load", refusals(&result.refused));
    section.body.list("Notes", Text, result.notes.clone());
    section
}

fn card(answer: &Answer) -> Card {
    let (tone, tag) = match answer.logged {
        _ if answer.agrees == Some(false) => (Tone::Bad, "the record disagrees"),
        Some(true) => (Tone::Good, "logged"),
        Some(false) => (Tone::Doubtful, "not logged"),
        None => (Tone::Plain, "it depends"),
    };
    let cases = answer.cases.iter().enumerate().flat_map(|(index, case)| {
        let opening = match (listed(&case.conditions), index) {
            (all, 0) if all.is_empty() => "It".to_owned(),
            (all, _) if all.is_empty() => "Otherwise it".to_owned(),
            (all, 0) => format!("If {all}, it"),
            (all, _) => format!("Else if {all}, it"),
        };
        let rule = case.decided_by.as_ref().map(|line| line.text.clone()).unwrap_or_default();
        [(Text, format!("{opening} is {}", case.outcome)), (Code, rule)]
    });
    let dropped = answer.dropped_records.iter().flat_map(|DroppedRecord { kind, conditions, line }| {
        let condition = conditions.first().map(|_| format!(", if {}", listed(conditions))).unwrap_or_default();
        [(Text, format!("The exclude list drops its {kind} records{condition}")), (Code, line.text.clone())]
    });
    let lines = cases.chain(dropped).chain(answer.remarks.iter().map(|remark| (Text, remark.clone())));
    Card { tone, tag: tag.to_owned(), title: answer.event.clone(), lines: lines.collect() }
}
