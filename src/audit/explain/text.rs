//! The answers, for a terminal.

use systoll_audit::explain::Answers;
use systoll_rules::explain::{Answer, DroppedRecord};
use systoll_rules::source::Line;
use systoll_text::{abridged, counted, listed};

use crate::output::paragraphs;

const MAX_CASES_SHOWN: usize = 20;

pub fn of(result: &Answers) -> String {
    let limit = if result.lists_all { usize::MAX } else { MAX_CASES_SHOWN };
    let events = result.events.iter().map(|answer| paragraphs(&lines(answer, limit)));
    events.chain(result.notes.iter().map(|note| format!("{note}\n"))).collect::<Vec<_>>().join("\n")
}

fn rule(line: &Line) -> String {
    format!("      {}", abridged(line.text.trim(), 200))
}

fn lines(answer: &Answer, limit: usize) -> Vec<String> {
    let Answer { cases, candidates, rules_about_other_files: elsewhere, .. } = answer;
    let stamp = answer.stamp.as_ref().filter(|stamp| !stamp.is_empty()).map(|stamp| format!(" {stamp}"));
    let mut lines = vec![format!("Event{}: {}", stamp.unwrap_or_default(), answer.event)];
    for (index, case) in cases.iter().enumerate().filter(|(index, _)| *index < limit || *index + 1 == cases.len()) {
        lines.extend((index > limit).then(|| format!("  … {} more cases; give more fields, or --all", index - limit)));
        let conditions = listed(&case.conditions);
        let lead = match (index, conditions.is_empty()) {
            (0, true) => "It is".to_owned(),
            (_, true) => "Otherwise it is".to_owned(),
            (0, false) if answer.agrees == Some(true) && cases.len() == 1 => {
                format!("The key shows that {conditions}, so it is")
            }
            (0, false) => format!("If {conditions}, it is"),
            (_, false) => format!("Else if {conditions}, it is"),
        };
        lines.push(format!("  {lead} {}", case.outcome));
        lines.extend(case.decided_by.iter().map(rule));
    }
    for DroppedRecord { kind, conditions, line } in &answer.dropped_records {
        let conditions = conditions.first().map(|_| format!(", if {}", listed(conditions))).unwrap_or_default();
        let plural = if kind == "PATH" { "s" } else { "" };
        lines.extend([format!("  {} drops its {kind} record{plural}{conditions}", line.place()), rule(line)]);
    }
    lines.extend(answer.remarks.iter().chain(&answer.disagreement).map(|remark| format!("  {remark}")));
    lines.extend((!candidates.is_empty() || *elsewhere > 0).then(|| "Other rules for this event:".to_owned()));
    lines.extend(candidates.iter().flat_map(|it| [format!("  {}: {}", it.line.place(), it.reason), rule(&it.line)]));
    lines.extend(
        (*elsewhere > 0).then(|| format!("  {} about other files; --all lists them", counted(*elsewhere, "rule"))),
    );
    lines
}
