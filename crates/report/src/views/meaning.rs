//! What the sections on rule sets share: verdicts, targets, lines, and what tells two sets apart.

use systoll_page::Cell::{Code, Text};
use systoll_page::{Blocks, Card, Section, Tone};
use systoll_rules::guard::Level;
use systoll_rules::load::Refusal;
use systoll_rules::meaning::{Counterexample, Meaning, StateDifference};
use systoll_rules::prove::{Change, Verdict};
use systoll_rules::source::{Diagnostic, Line};
use systoll_rules::target::Platform;

use crate::approval::given_up;
use crate::words::sentence;

/// Same, different and undecided each have a word for the heading, and a sentence.
pub fn judged(title: &str, verdict: Verdict, [same, different, undecided]: [(&str, &str); 3]) -> Section {
    let (tone, (word, headline)) = match verdict {
        Verdict::Same => (Tone::Good, same),
        Verdict::Different => (Tone::Bad, different),
        Verdict::Undecided => (Tone::Doubtful, undecided),
    };
    Section::new(title, Some((tone, word)), headline)
}

pub fn target(platform: &Platform) -> String {
    let [kernel, auditctl] = platform.versions();
    format!("Linux {kernel} on {}, with auditctl {auditctl}", platform.arch)
}

pub fn placed_rule(line: &Line) -> String {
    format!("{}:{}  {}", line.file, line.number, line.text.trim())
}

/// What is said of one line. The fix may be empty.
pub fn card((tone, tag): (Tone, &str), code: &str, line: &Line, reason: &str, fix: &str) -> Card {
    let fix = if fix.is_empty() { String::new() } else { format!("fix: {fix}") };
    let lines = vec![(Code, line.text.clone()), (Text, reason.to_owned()), (Text, fix)];
    Card { tone, tag: tag.to_owned(), title: format!("{code} at {}:{}", line.file, line.number), lines }
}

pub fn refusals<'a>(refused: impl IntoIterator<Item = &'a Refusal>) -> Vec<Card> {
    let one = |Diagnostic { line, code, cause, fix }: &Diagnostic| {
        card((Tone::Doubtful, "refused"), code.word(), line, cause, fix.as_deref().unwrap_or_default())
    };
    refused.into_iter().map(|refusal| one(&refusal.diagnostic)).collect()
}

pub fn add_differences(body: &mut Blocks, events: &[Counterexample], mismatches: &[StateDifference], names: [&str; 2]) {
    let card = |found: &Counterexample| {
        let sides = [&found.a, &found.b].into_iter().zip(names).flat_map(|(side, name)| {
            let rule = side.decided_by.as_ref().map(placed_rule);
            let by = if rule.is_some() { ", by" } else { "; no rule matches" };
            [(Text, format!("{name}: {}{by}", side.outcome)), (Code, rule.unwrap_or_default())]
        });
        let tone = if found.change == Change::Lost { Tone::Bad } else { Tone::Doubtful };
        Card { tone, tag: found.change.to_string(), title: sentence(&found.event), lines: sides.collect() }
    };
    body.cards("Events that tell them apart", events.iter().map(card).collect());
    body.list("Differences that no single call shows", Text, mismatches.iter().map(|it| it.text.clone()).collect());
}

/// All but the verdict.
pub fn add_findings(body: &mut Blocks, meaning: &Meaning, names: [&str; 2]) {
    add_differences(body, &meaning.differences, &meaning.mismatches, names);
    if meaning.truncated {
        body.text("There may be more differences than these.");
    }
    body.list("What could not be decided", Text, meaning.doubts.clone());
}

/// A proof that is part of another result.
pub fn add(body: &mut Blocks, meaning: Option<&Meaning>, names: [&str; 2]) {
    let Some(meaning) = meaning else { return };
    let words = match meaning.verdict {
        Verdict::Same => "are proved to log the same",
        Verdict::Different => "do not log the same",
        Verdict::Undecided => "could not be shown to log the same",
    };
    body.text(&format!("{} and {} {words}.", names[0], names[1].to_lowercase()));
    add_findings(body, meaning, names);
}

/// A guard level, with what it may change in the log.
pub fn guard(level: Level) -> String {
    given_up(level, &[]).map_or_else(|| level.to_string(), |loss| format!("{level}: {loss}"))
}

pub fn add_assumptions(body: &mut Blocks, assumptions: &[String]) {
    body.list_once("The proof assumes that", assumptions.to_vec());
}
