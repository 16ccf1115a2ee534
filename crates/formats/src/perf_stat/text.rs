//! A line of the text layout, as perf prints it and as people quote it.

use std::borrow::Cow;

use super::counts::{ELAPSED, Event, Line, event};
use super::number;

/// How the names of the usual events start. They tell a block without a heading from any other text.
const USUAL_EVENTS: &str = "cycles cpu-cycles ref-cycles stalled-cycles instructions branches branch- cache- L1- LLC- \
    dTLB- iTLB- task-clock cpu-clock page-faults faults context-switches cpu-migrations cpu_core/ cpu_atom/";

pub fn is_usual(name: &str) -> bool {
    USUAL_EVENTS.split_whitespace().any(|start| name.starts_with(start))
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

/// Without the marks of a quotation, and with the count ahead of the name.
pub fn in_perfs_order(line: &str) -> Cow<'_, str> {
    let line = line.trim_start_matches(|c: char| c.is_whitespace() || c == '>').trim_end();
    match line.split_once(char::is_whitespace).map(|(name, rest)| (name, rest.trim_start())) {
        Some((name, rest)) if is_usual(name) && starts_with_digit(rest) => {
            let (count, remarks) = rest.split_at(rest.find(['(', '#']).unwrap_or(rest.len()));
            // Two columns must not pass for the groups of one number.
            format!("{} {} {remarks}", count.replace(' ', "  "), name.trim_end_matches(':')).into()
        }
        _ => line.into(),
    }
}

/// The decimal point, if the line shows it.
pub fn point_of(line: &str) -> Option<char> {
    let line = Some(in_perfs_order(line)).filter(|line| starts_with_digit(line))?;
    let (count, remarks) = line.split_at(line.find(['(', '#']).unwrap_or(line.len()));
    let mut remarks = remarks.split([' ', '(']);
    number::point_of(count, count.contains(" seconds ")).or_else(|| remarks.find_map(|it| number::point_of(it, true)))
}

fn number_after(text: &str, mark: &str) -> Option<f64> {
    number::plain(text.rsplit_once(mark)?.1.trim_start()).map(|(value, _)| value)
}

/// `1,234.50 msec task-clock  # 0.9 CPUs utilized  ( +- 0.5% )  (50.00%)`
pub fn count(line: &str, point: Option<char>) -> Option<Line> {
    let error = line.split_once('(').and_then(|(_, rest)| number_after(rest, "+-"));
    if line.contains(" seconds ") {
        let elapsed = event(ELAPSED, number::plain(line)?.0 * 1e9, "ns", error, None);
        return Some(if line.contains("time elapsed") { Line::Elapsed(elapsed) } else { Line::Other });
    }
    let count = number::grouped(line, point)?;
    let running = line.ends_with("%)").then(|| number_after(line, "(")).flatten();
    let rest = count.rest.strip_prefix(char::is_whitespace)?;
    let words = rest.split('#').next()?.split_whitespace();
    let (unit, name) = match words.take_while(|word| !word.starts_with('(') || *word == "(msec)").collect::<Vec<_>>()[..]
    {
        // A row of `--table`, and a ratio that is worked out afresh.
        [] if rest.trim_start().starts_with('(') => return Some(Line::Other),
        ["IPC"] => return Some(Line::Other),
        [name, "(msec)"] => ("msec", name),
        [name] => ("", name),
        [unit, name] if !starts_with_digit(unit) => (unit, name),
        _ => return None,
    };
    let Some(value) = count.value else { return Some(Line::Ambiguous(name.to_owned())) };
    let is_divided = count.has_fraction && unit.is_empty() && is_usual(name);
    Some(Line::Event(Event { is_divided, ..event(name, value, unit, error, running) }))
}
