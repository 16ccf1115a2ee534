//! Showing the events and the rules that tell two sets apart.

use systoll_rules::meaning::{Counterexample, Meaning, StateDifference, StateDifferenceKind};
use systoll_rules::prove::{Change, SIDES, Verdict};
use systoll_text::{abridged, first_few, printable};

use crate::output::indented;

const MAX_RULES_SHOWN: usize = 10;
pub const MAYBE_MORE: &str = "There may be more differences than these.\n";

fn rule_text(text: &str) -> String {
    abridged(&printable(text), 160)
}

fn counterexample(found: &Counterexample) -> String {
    let mut text = format!("\n  Event: {}\n", printable(&found.event));
    for (name, side) in SIDES.iter().zip([&found.a, &found.b]) {
        let outcome = printable(&side.outcome);
        text += &match &side.decided_by {
            Some(line) => format!("  {name}: {outcome}, by {}\n       {}\n", line.place(), rule_text(&line.text)),
            None => format!("  {name}: {outcome}; no rule matches\n"),
        };
    }
    text.extend((found.calls.len() > 1).then(|| format!("  Calls: {}\n", found.calls_text)));
    text
}

pub fn differences(events: &[Counterexample], mismatches: &[StateDifference]) -> String {
    let mut text = String::new();
    for change in Change::ALL {
        let heading = match change {
            Change::Lost => "Lost: A logs what B does not",
            Change::Gained => "Gained: B logs what A does not",
            Change::Rekeyed => "Re-keyed: both log it, under different keys",
        };
        let all: String = events.iter().filter(|found| found.change == *change).map(counterexample).collect();
        text.extend((!all.is_empty()).then(|| format!("\n{heading}\n{all}")));
    }
    for kind in StateDifferenceKind::ALL {
        let heading = match kind {
            StateDifferenceKind::Setting => "Settings",
            StateDifferenceKind::HiddenRule => "Hidden: a loaded rule cannot fire",
            StateDifferenceKind::RemovalRecord => "Records of the rules' own removal",
            StateDifferenceKind::RefusedLine => "Lines that load on one side only",
            StateDifferenceKind::KernelRecords => "The kernels themselves",
            StateDifferenceKind::StaleWatch => "Once a file is replaced",
        };
        let all = mismatches.iter().filter(|found| found.kind == *kind).map(|found| {
            let rule = found.rule.as_ref().map(|rule| format!("\n       {}", rule_text(&rule.line.text)));
            found.text.clone() + &rule.unwrap_or_default()
        });
        let all: Vec<String> = all.collect();
        text.extend(all.first().map(|_| format!("\n{heading}\n\n")));
        text.extend(first_few(all.into_iter(), MAX_RULES_SHOWN).map(|found| format!("  {found}\n")));
    }
    text
}

/// For a proof that is part of another command's result. `sides` says what A and B are.
pub fn text(meaning: &Meaning, sides: &str) -> String {
    let more = if meaning.truncated { MAYBE_MORE } else { "" };
    let details = match meaning.verdict {
        Verdict::Same => return "Meaning: same.\n".to_owned(),
        Verdict::Different => format!("{}\n{more}", differences(&meaning.differences, &meaning.mismatches)),
        Verdict::Undecided => indented(2, &meaning.doubts),
    };
    format!("Meaning: {} ({sides}).\n{details}", meaning.verdict)
}

/// An indented line for each of the first few.
pub fn rule_lines(rules: &[String]) -> String {
    first_few(rules.iter().map(|text| rule_text(text)), MAX_RULES_SHOWN).map(|line| format!("    {line}\n")).collect()
}
