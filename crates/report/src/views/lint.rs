//! `audit lint`.

use systoll_audit::lint::Findings;
use systoll_page::Cell::Code;
use systoll_page::{Basis, Card, Section, Tone};
use systoll_rules::code::Severity;
use systoll_rules::lint::Finding;

use super::meaning::{self, placed_rule};
use crate::words::{many, whole};

pub fn view(result: &Findings) -> Section {
    let verdict = match (result.errors, result.warnings) {
        (0, 0) => (Tone::Good, "clean"),
        (0, _) => (Tone::Doubtful, "warnings"),
        _ => (Tone::Bad, "errors"),
    };
    let counts = [result.errors, result.warnings, result.notes, result.silenced].map(|count| count as f64);
    let (errors, warnings, notes) = (many(counts[0], "error"), many(counts[1], "warning"), many(counts[2], "note"));
    let headline = format!("{errors}, {warnings} and {notes}, for {}.", meaning::target(&result.target));
    let mut section = Section::new("Findings in the rules", Some(verdict), &headline);
    for (count, label) in counts.into_iter().zip(["Errors", "Warnings", "Notes", "Silenced"]) {
        section.body.tile(label, &whole(count), Basis::Counted);
    }
    let cards = |severity: Severity, tone: Tone| -> Vec<Card> {
        let card = |Finding { code, line, reason, fix, related, .. }: &Finding| {
            let mut card = meaning::card((tone, severity.word()), code.word(), line, reason, fix);
            card.lines.extend(related.iter().map(|line| (Code, format!("see {}", placed_rule(line)))));
            card
        };
        result.findings.iter().filter(|finding| finding.severity == severity).map(card).collect()
    };
    section.body.cards("", cards(Severity::Error, Tone::Bad));
    section.body.cards("", cards(Severity::Warning, Tone::Doubtful));
    section.body.folded(&notes, &|inner| inner.cards("", cards(Severity::Note, Tone::Plain)));
    section.body.list("Lines that could not be judged", Code, result.unjudged.iter().map(placed_rule).collect());
    section
}
