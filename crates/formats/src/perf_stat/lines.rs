//! One line of any of the three layouts.

use super::counts::{Line, Run, event};
use super::{number, text};

pub const HEADING: &str = "Performance counter stats for ";
const UNCOUNTED: [&str; 2] = ["<not supported>", "<not counted>"];
const MOST_MARKS_IN_NAME: usize = 32;
/// How a field that splits the counts is called in `-j`.
const SPLITTING_KEYS: [&str; 8] = ["interval", "cpu", "core", "socket", "die", "node", "thread", "cache"];

/// Whether a report is perf's text for people or its fields for programs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// With its decimal point, if that is known.
    Text(Option<char>),
    /// `-x` or `-j`.
    Fields,
}

impl Line {
    pub fn read(written: &str, layout: Layout) -> Line {
        let tidied = match layout {
            Layout::Text(_) => Some(text::in_perfs_order(written)),
            // A spreadsheet puts quotes around the fields.
            Layout::Fields => {
                (!written.contains('{') && written.contains('"')).then(|| written.replace('"', "").into())
            }
        };
        // A tab may be the separator, and then stands for an empty field.
        let trimmed = written.trim_end().trim_start_matches(|c: char| c.is_whitespace() && c != '\t');
        let line = tidied.as_deref().unwrap_or(trimmed);
        let names_place =
            |prefix| line.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        if let Some((_, title)) = line.split_once(HEADING) {
            let title = title.trim_end_matches(':');
            let repeated = title.strip_suffix(" runs)").and_then(|rest| rest.rsplit_once(" ("));
            let command = repeated.map_or(title, |(command, _)| command).trim_matches('\'').to_owned();
            Line::Heading(Run {
                command: Some(command),
                repeats: repeated.and_then(|(_, count)| count.parse().ok()),
                ..Run::default()
            })
        } else if line.starts_with("{\"") {
            Line::json(line).unwrap_or(Line::Garbled)
        } else if UNCOUNTED.iter().any(|mark| line.starts_with(mark)) {
            Line::Uncounted
        } else if ["CPU", "S", "N"].into_iter().any(names_place) || line.split_whitespace().take(2).eq(["#", "time"]) {
            Line::Split
        } else if line.starts_with(|c: char| c.is_ascii_digit()) {
            match layout {
                Layout::Text(point) => text::count(line, point),
                // With a space for the separator, a further metric follows empty fields.
                Layout::Fields => Line::separated(line).or(written.starts_with("   ").then_some(Line::Other)),
            }
            .unwrap_or(Line::Garbled)
        } else {
            let tail = line.find([',', ';', '\t', '|']).and_then(|at| Line::separated(&format!("0{}", &line[at..])));
            if matches!(tail, Some(Line::Event(_))) { Line::Damaged } else { Line::Other }
        }
    }

    /// The separator is whatever follows the value. Where there is no unit, it comes twice.
    fn separated(line: &str) -> Option<Line> {
        let (value, rest) = number::plain(line)?;
        let marks = &rest[..rest.find(|c: char| c.is_alphanumeric() || c == '<')?];
        let once = marks.split_at_checked(marks.len() / 2).filter(|halves| halves.0 == halves.1).map(|halves| halves.0);
        let mut separators = once.into_iter().chain([marks, marks.trim_end()]).filter(|marks| !marks.is_empty());
        separators.find_map(|separator| Line::fields(value, &rest[separator.len()..], separator))
    }

    /// Unit, event, with `-r` the error, then the time running and its share. The separator may be the same comma
    /// that the locale puts inside the numbers, so the fields are read one by one.
    fn fields(value: f64, text: &str, separator: &str) -> Option<Line> {
        let (unit, rest) = text.split_once(separator)?;
        if unit.starts_with(|c: char| c.is_ascii_digit() || c == '<') {
            return rest.contains(char::is_alphabetic).then_some(Line::Split);
        }
        // Names such as cpu/event=1,umask=2/ and cycles:u can hold the separator.
        let is_name = |name: &str| {
            let is_one_field = !name.contains(separator) || name.contains('/') || ":-_.".contains(separator);
            is_one_field && name.trim_start().starts_with(char::is_alphanumeric)
        };
        rest.match_indices(separator).take(MOST_MARKS_IN_NAME).find_map(|(end, _)| {
            let (name, rest) = (Some(&rest[..end]).filter(|name| is_name(name))?, &rest[end + separator.len()..]);
            let with_error = number::plain(rest)
                .and_then(|(error, rest)| Some((error, rest.strip_prefix('%')?.strip_prefix(separator)?)));
            let (runtime, share) = with_error.map_or(rest, |(_, rest)| rest).split_once(separator)?;
            let share = runtime.parse::<u64>().ok().and(number::plain(share))?.0;
            Some(Line::Event(event(name.trim(), value, unit.trim(), with_error.map(|(error, _)| error), Some(share))))
        })
    }

    /// It is not read as JSON, since a locale with a decimal comma makes it none.
    fn json(line: &str) -> Option<Line> {
        let field =
            |key: &str| Some(line.split_once(&format!("\"{key}\""))?.1.trim_start().strip_prefix(':')?.trim_start());
        let text = |key: &str| Some(field(key)?.strip_prefix('"')?.split_once('"')?.0);
        let number = |key: &str| Some(number::plain(field(key)?)?.0);
        let Some(value) = text("counter-value") else { return line.ends_with('}').then_some(Line::Other) };
        let name = text("event")
            .filter(|_| line.ends_with('}') || field("pcnt-running").is_some_and(|rest| rest.contains(", ")))?;
        Some(match number::plain(value) {
            _ if SPLITTING_KEYS.iter().any(|key| field(key).is_some()) => Line::Split,
            Some((value, _)) => {
                Line::Event(event(name, value, text("unit")?, number("variance"), number("pcnt-running")))
            }
            None => Line::Uncounted,
        })
    }
}
