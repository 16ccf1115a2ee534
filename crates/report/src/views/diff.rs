//! `audit diff`.

use systoll_audit::diff::Diff;
use systoll_page::{Cell, Section};
use systoll_rules::prove::Verdict;

use super::meaning;

pub fn view(result: &Diff) -> Section {
    let undecided = ("undecided", "No difference was found, but none is ruled out.");
    let (title, words) = if result.covers.is_some() {
        let covered = ("covered", "The second set is proved to log every event that the first requires.");
        let not = ("not covered", "The second set misses events that the first requires.");
        ("Is all that is required logged?", [covered, not, undecided])
    } else if result.to.is_some() {
        let same = ("proved the same", "The same files log the same events with the same keys on both targets.");
        let different = ("different", "On the new target, the same files log or load differently.");
        ("Does the upgrade change the log?", [same, different, undecided])
    } else {
        let same = "Both sets log the same events with the same keys, but for what the guard flags allow.";
        let different = ("different", "They log some events differently, or leave other settings.");
        ("Do the two sets log the same?", [("proved the same", same), different, undecided])
    };
    let mut section = meaning::judged(title, result.meaning.verdict, words);
    let body = &mut section.body;
    let (target, guard) = (meaning::target(&result.target), meaning::guard(result.guard));
    match &result.to {
        Some(to) => body.facts("", &[("A, today", target), ("B, after the upgrade", meaning::target(to))]),
        None => body.facts("", &[("Target", target), ("Guard level", guard)]),
    };
    if result.meaning.verdict == Verdict::Different && result.to.is_none() {
        body.text("A is the first set and B the second.");
    }
    if let Some(guests) = &result.guests {
        let (count, total) = (guests.confirmed.iter().filter(|it| **it).count(), guests.confirmed.len());
        body.text(&format!(
            "Guests with Linux {} and {} confirmed {count} of {total} events.",
            guests.a.kernel, guests.b.kernel
        ));
    }
    meaning::add_findings(body, &result.meaning, ["A", "B"]);
    body.cards("Lines of A that do not load", meaning::refusals(&result.refused.a));
    body.cards("Lines of B that do not load", meaning::refusals(&result.refused.b));
    if let Some(ported) = &result.ported {
        let proved = if ported.coverage.verdict == Verdict::Same { "proved" } else { "not proved" };
        let rows = ported.changes.iter().map(|it| vec![it.line.place(), it.becomes.join(" ; "), it.reasons.join("; ")]);
        let columns = [(Cell::Code, "Line"), (Cell::Code, "Becomes"), (Cell::Text, "Because")];
        body.table(&format!("The ported set, {proved} to log the same jobs"), None, &columns, rows.collect());
    }
    meaning::add_assumptions(body, &result.assumptions);
    body.list("Notes", Cell::Text, result.notes.clone());
    section
}
