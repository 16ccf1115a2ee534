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
    } else {
        let same = "Both sets log the same events with the same keys, but for what the guard flags allow.";
        let different = ("different", "They log some events differently, or leave other settings.");
        ("Do the two sets log the same?", [("proved the same", same), different, undecided])
    };
    let mut section = meaning::judged(title, result.meaning.verdict, words);
    let body = &mut section.body;
    body.facts("", &[("Target", meaning::target(&result.target)), ("Guard level", meaning::guard(result.guard))]);
    if result.meaning.verdict == Verdict::Different {
        body.text("A is the first set and B the second.");
    }
    meaning::add_findings(body, &result.meaning, ["A", "B"]);
    body.cards("Lines of A that do not load", meaning::refusals(&result.refused.a));
    body.cards("Lines of B that do not load", meaning::refusals(&result.refused.b));
    meaning::add_assumptions(body, &result.assumptions);
    body.list("Notes", Cell::Text, result.notes.clone());
    section
}
