//! One line of any of the three layouts.

use super::{ELAPSED, Event, Run, number};

pub const HEADING: &str = "Performance counter stats for ";
const UNCOUNTED: [&str; 2] = ["<not supported>", "<not counted>"];
/// Nanoseconds in each unit of time.
const TIME_UNITS: [(&str, f64); 2] = [("msec", 1e6), ("ns", 1.0)];
/// How a field that splits the counts is called in `-j`.
const SPLITTING_KEYS: [&str; 8] = ["interval", "cpu", "core", "socket", "die", "node", "thread", "cache"];

pub enum Line {
    Heading(Run),
    Event(Event),
    Elapsed(Event),
    Uncounted,
    Split,
    /// It starts like a count and does not go on like one.
    Garbled,
    /// It ends like a count and does not start like one.
    Damaged,
    Other,
}

fn event(name: &str, value: f64, unit: &str, error_percent: Option<f64>, running_percent: Option<f64>) -> Event {
    let scale = TIME_UNITS.iter().find(|known| known.0 == unit).map(|known| known.1);
    Event {
        name: name.to_owned(),
        value: value * scale.unwrap_or(1.0),
        is_time: scale.is_some(),
        relative_error: error_percent.map(|percent| percent / 100.0),
        running_share: running_percent.unwrap_or(100.0) / 100.0,
    }
}

fn number_after(text: &str, mark: &str) -> Option<f64> {
    number::plain(text.rsplit_once(mark)?.1.trim_start()).map(|(value, _)| value)
}

impl Line {
    /// Under a heading the counts are text; elsewhere only `-x` and `-j` can be told from other lines.
    pub fn read(line: &str, is_under_heading: bool) -> Line {
        // A tab may be the separator, and then stands for an empty field.
        let line = line.trim_end().trim_start_matches(|c: char| c.is_whitespace() && (is_under_heading || c != '\t'));
        let names_place =
            |prefix| line.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        if let Some((_, title)) = line.split_once(HEADING) {
            let title = title.trim_end_matches(':');
            let repeated = title.strip_suffix(" runs)").and_then(|rest| rest.rsplit_once(" ("));
            let command = repeated.map_or(title, |(command, _)| command).trim_matches('\'').to_owned();
            Line::Heading(Run {
                command: Some(command),
                repeats: repeated.and_then(|(_, count)| count.parse().ok()),
                events: Vec::new(),
            })
        } else if line.starts_with("{\"") {
            Line::json(line).unwrap_or(Line::Garbled)
        } else if UNCOUNTED.iter().any(|mark| line.starts_with(mark)) {
            Line::Uncounted
        } else if ["CPU", "S", "N"].into_iter().any(names_place) || line.split_whitespace().take(2).eq(["#", "time"]) {
            Line::Split
        } else if line.starts_with(|c: char| c.is_ascii_digit()) {
            if is_under_heading { Line::text(line) } else { Line::separated(line) }.unwrap_or(Line::Garbled)
        } else {
            let tail = line.find([',', ';', '\t', '|']).and_then(|at| Line::separated(&format!("0{}", &line[at..])));
            if matches!(tail, Some(Line::Event(_))) { Line::Damaged } else { Line::Other }
        }
    }

    /// `1,234.50 msec task-clock  # 0.9 CPUs utilized  ( +- 0.5% )  (50.00%)`
    fn text(line: &str) -> Option<Line> {
        let error = line.contains("( +-").then(|| number_after(line, "( +-")).flatten();
        if line.contains(" seconds ") {
            let elapsed = event(ELAPSED, number::plain(line)?.0 * 1e9, "ns", error, None);
            return Some(if line.contains("time elapsed") { Line::Elapsed(elapsed) } else { Line::Other });
        }
        let (value, rest) = number::grouped(line)?;
        let running = line.ends_with("%)").then(|| number_after(line, "(")).flatten();
        let words = rest.strip_prefix(char::is_whitespace)?.split('#').next()?.split_whitespace();
        let (unit, name) =
            match words.take_while(|word| !word.starts_with('(') || *word == "(msec)").collect::<Vec<_>>()[..] {
                [name, "(msec)"] => ("msec", name),
                [name] => ("", name),
                [unit, name] => (unit, name),
                _ => return None,
            };
        Some(Line::Event(event(name, value, unit, error, running)))
    }

    /// Value, unit, event, with `-r` the error, then the time running and its share. The separator may be the same
    /// comma that the locale puts inside the numbers, so the fields are read one by one.
    fn separated(line: &str) -> Option<Line> {
        let (value, rest) = number::plain(line)?;
        let separator = rest.chars().next().filter(|c| *c != ' ' && !c.is_alphanumeric())?;
        let (unit, rest) = rest.strip_prefix(separator)?.split_once(separator)?;
        if unit.starts_with(|c: char| c.is_ascii_digit() || c == '<') {
            return rest.contains(char::is_alphabetic).then_some(Line::Split);
        }
        // An event such as cpu/event=1,umask=2/ has commas of its own.
        let mut is_inside = false;
        let end = rest.find(|c| {
            let is_end = c == separator && !is_inside;
            is_inside ^= c == '/';
            is_end
        })?;
        let (name, rest) = (&rest[..end], rest[end..].strip_prefix(separator)?);
        let with_error = number::plain(rest)
            .and_then(|(error, rest)| Some((error, rest.strip_prefix('%')?.strip_prefix(separator)?)));
        let (runtime, share) = with_error.map_or(rest, |(_, rest)| rest).split_once(separator)?;
        runtime.parse::<u64>().ok().filter(|_| !name.is_empty())?;
        Some(Line::Event(event(name, value, unit, with_error.map(|(error, _)| error), Some(number::plain(share)?.0))))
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
