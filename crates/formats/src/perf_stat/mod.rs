//! What `perf stat` prints: its text in any locale, `-x` with any separator, and `-j`. Also excerpts of the text,
//! as articles and mails have them: cut down, and perhaps divided by the number of calls.

mod counts;
mod lines;
mod number;
mod text;

use counts::Line;
use lines::{HEADING, Layout};

pub use counts::{ELAPSED, Event, Run};

/// Events are matched each with each, and so are the reports' commands.
const MOST_EVENTS: usize = 2000;
const MOST_REPORTS: usize = 100_000;
const CLOCKS: [&str; 2] = ["task-clock", "cpu-clock"];

/// Why a text gives no counts.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not the output of perf stat")]
    Foreign,
    #[error("line {0}: the report that starts here is cut short; it has no counts")]
    CutShort(usize),
    #[error(
        "line {0}: nothing shows whether the mark in `{1}` is a decimal point; remove it, or add a digit behind it"
    )]
    Ambiguous(usize, String),
    #[error("line {0}: `{1}` is cut short, or is not what perf stat prints")]
    Garbled(usize, String),
    #[error("line {0}: the counts are split by time or by CPU; run perf stat without -I, -A and --per-…")]
    Split(usize),
    #[error("perf stat counted no event")]
    NothingCounted,
    #[error("line {0}: there are more than {1} {2}, which is systoll's limit")]
    TooMany(usize, usize, &'static str),
}

/// They may end in any of the three ways.
fn lines_of(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.lines().flat_map(|line| line.split('\r'))
}

/// Of the report that these lines start with.
fn text_layout<'a>(lines: impl Iterator<Item = &'a str>) -> Layout {
    Layout::Text(lines.take_while(|line| !line.contains(HEADING)).find_map(text::point_of))
}

/// Without a heading, the text is known by the names of its events.
fn layout_without_heading(text: &str) -> Layout {
    let as_text = text_layout(lines_of(text));
    let has_fields = lines_of(text).any(|line| matches!(Line::read(line, Layout::Fields), Line::Event(_)));
    let is_usual = |line| match Line::read(line, as_text) {
        Line::Event(Event { name, .. }) | Line::Ambiguous(name) => text::is_usual(&name),
        _ => false,
    };
    if !has_fields && lines_of(text).any(is_usual) { as_text } else { Layout::Fields }
}

/// Several reports may follow each other, and other text may stand between them.
pub fn parse(text: &str) -> Result<Vec<Run>, Error> {
    let has_headings = text.contains(HEADING);
    let mut layout = if has_headings { Layout::Text(None) } else { layout_without_heading(text) };
    let is_bare_text = !has_headings && layout != Layout::Fields;
    let (mut runs, mut open_since, mut is_perfs): (Vec<Run>, _, _) = (Vec::new(), None, false);
    let check_has_counts = |runs: &[Run], open_since: Option<usize>| {
        open_since
            .filter(|_| runs.last().is_some_and(|run| run.events.is_empty()))
            .map_or(Ok(()), |start| Err(Error::CutShort(start)))
    };
    let mut follows_prose = false;
    let mut lines = (1..).zip(lines_of(text));
    while let Some((number, text)) = lines.next() {
        let line = Line::read(text, layout);
        if has_headings && open_since.is_none() && !matches!(line, Line::Heading(_)) {
            continue;
        }
        let shown = || text.trim().chars().take(80).collect();
        let is_prose = || is_bare_text && !text.split_whitespace().any(text::is_usual);
        match line {
            Line::Heading(run) => {
                check_has_counts(&runs, open_since.replace(number))?;
                layout = text_layout(lines.clone().map(|line| line.1));
                runs.push(run);
            }
            Line::Elapsed(event) => {
                open_since = None;
                add(&mut runs, event, false);
                runs.last_mut().into_iter().for_each(|run| run.is_excerpt = is_bare_text);
            }
            // With no unit, or a strange one, it could be off by a factor of a million.
            Line::Event(event) if !event.is_time && CLOCKS.iter().any(|clock| event.name.starts_with(clock)) => {
                return Err(Error::Garbled(number, shown()));
            }
            Line::Event(Event { name, .. }) | Line::Ambiguous(name)
                if is_prose() && !name.contains(['-', '_', '/', ':']) => {}
            Line::Garbled | Line::Split if is_prose() => {}
            Line::Damaged => return Err(Error::Garbled(number, shown())),
            Line::Ambiguous(_) => return Err(Error::Ambiguous(number, shown())),
            Line::Event(event) => {
                // Prose ends an excerpt, and the next need not have a heading.
                add(&mut runs, event, !has_headings || std::mem::take(&mut follows_prose));
                runs.last_mut().into_iter().for_each(|run| run.is_excerpt = layout != Layout::Fields);
            }
            Line::Uncounted => is_perfs = true,
            Line::Split => return Err(Error::Split(number)),
            Line::Garbled if !runs.is_empty() || text.split([' ', '\t', ',', ';']).any(text::is_usual) => {
                return Err(Error::Garbled(number, shown()));
            }
            Line::Garbled | Line::Other => follows_prose |= text.trim_start().starts_with(char::is_alphabetic),
        }
        if runs.len() > MOST_REPORTS {
            return Err(Error::TooMany(number, MOST_REPORTS, "reports"));
        } else if runs.last().is_some_and(|run| run.events.len() > MOST_EVENTS) {
            return Err(Error::TooMany(number, MOST_EVENTS, "events in one report"));
        }
    }
    check_has_counts(&runs, open_since)?;
    match runs.is_empty() {
        true => Err(if is_perfs { Error::NothingCounted } else { Error::Foreign }),
        false => Ok(runs),
    }
}

/// Where no heading divides the runs, an event that comes again starts the next. Else its first count stands.
fn add(runs: &mut Vec<Run>, event: Event, repeat_starts_run: bool) {
    let is_repeat = runs.last().is_some_and(|run| run.events.iter().any(|known| known.name == event.name));
    match runs.last_mut() {
        Some(_) if is_repeat && !repeat_starts_run => {}
        Some(run) if !is_repeat => run.events.push(event),
        _ => runs.push(Run { events: vec![event], ..Run::default() }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Vec<(String, f64)> {
        let runs = parse(text).unwrap();
        assert_eq!(runs.len(), 1, "{runs:?}");
        runs[0].events.iter().map(|event| (event.name.clone(), event.value.round())).collect()
    }

    #[test]
    fn every_spelling_gives_the_same_counts() {
        let text = |clock: &str, cycles: &str, point: &str| {
            format!(
                "12 apples\n\n Performance counter stats for './loop 5':\n\n  {clock} msec task-clock  #  0{point}999 CPUs utilized\n\
                 {cycles}      cycles   # 3{point}1 GHz   (50{point}00%)\n     # 0{point}2 stalled cycles per insn\n <not supported>   branches\n\n\
                 1{point}250000000 seconds time elapsed\n\n 1{point}000 seconds user\n"
            )
        };
        let json = |point: &str| {
            let line = |value: &str, unit: &str, event: &str| {
                format!(
                    "{{\"counter-value\" : \"{value}\", \"unit\" : \"{unit}\", \"event\" : \"{event}\", \"pcnt-running\" : 100.00}}\n"
                )
            };
            let lines = [
                ("1234.500000", "msec", "task-clock"),
                ("3456789.000000", "", "cycles"),
                ("<not counted>", "", "x"),
                ("1250000000.000000", "ns", ELAPSED),
            ];
            lines.map(|(value, unit, event)| line(value, unit, event)).concat().replace('.', point)
        };
        let csv = "# started on Monday\n\n1234.50|msec|task-clock|9|100.00|1.0|CPUs utilized\n3456789||cycles|9|50.00||\n||||0.2|stalls\n\
                   <not supported>||branches|0|100.00||\n1250000000|ns|duration_time|9|100.00||\n";
        let spellings = [
            text("1234.50", "3456789", "."),
            text("1,234.50", "3,456,789", ".").replace('\n', "\r\n"),
            text("1234.500000", "34,56,789", ".").replace(" msec task-clock", "      task-clock (msec)"),
            text("1.234,50", "3.456.789", ","),
            text("1\u{202f}234,50", "3\u{202f}456\u{202f}789", ","),
            text("1 234,50", "3 456 789", ","),
            text("1’234.50", "3’456’789", "."),
            text("1234.50", "345,6789", "."),
            csv.replace('|', ","),
            csv.replace('|', "\t"),
            csv.replace('|', " "),
            csv.replace('|', "::"),
            csv.replace("|msec|task-clock|", "| msec | task-clock |").replace('|', ","),
            csv.replace("|msec|task-clock|", "|\"msec\"|\"task-clock\"|").replace('|', ","),
            csv.replace('|', " | "),
            csv.replace('|', "-"),
            csv.replace('|', ",").replace('\n', "\r"),
            text("1234.50", "3456789", ".").replace('\n', "\r"),
            text("1234.50", "3456789", ".").replace('\n', "\n> "),
            text("1234.50", "3456789", ".")
                .replace("\n\n1.25", "\n# Table of individual measurements:\n 1.2500 (-0.0010) ##\n1.25"),
            csv.replace('|', ";").replace('.', ","),
            csv.replace(['|', '.'], ","),
            json("."),
            json(","),
        ];
        let expected = [("task-clock", 1.2345e9), ("cycles", 3456789.0), (ELAPSED, 1.25e9)];
        for spelling in spellings {
            assert_eq!(values(&spelling), expected.map(|(name, value)| (name.to_owned(), value)), "{spelling}");
        }
    }

    #[test]
    fn an_excerpt_gives_the_counts_that_it_shows() {
        for text in [
            " Performance counter stats for './loop' (5 runs):\n\n  512.5  cycles  # 3.1 GHz\n  1,200  instructions\n ...\n 0.125 branch-misses",
            "In 2 steps:\n3 runs\n\n  512.5  cycles\n 1,200 instructions  # 2.34 insn per cycle\n 2.34 IPC\n 0.125 branch-misses\n",
            "512,500 cycles # 3,100 GHz\n1.200 instructions\n0,125 branch-misses\n",
            "> cycles   512.50  (  +- 5.22%  )\n> instructions  1200.00\n> IPC  2.34\n> branch-misses  0.125\n",
        ] {
            let runs = parse(text).unwrap();
            let counts = Vec::from_iter(runs[0].events.iter().map(|event| (&event.name[..], event.value)));
            assert_eq!(counts, [("cycles", 512.5), ("instructions", 1200.0), ("branch-misses", 0.125)], "{text}");
            assert!(runs.len() == 1 && runs[0].is_excerpt && runs[0].is_divided(), "{text}");
        }
        assert_eq!(parse("Performance counter stats for 'a':\n5 cycles\nAnd after:\n7 cycles\n").unwrap().len(), 2);
        let whole = &parse("1,234,567 cycles\n1,200 instructions\n").unwrap()[0];
        assert_eq!((whole.events[1].value, whole.is_divided()), (1200.0, false));
    }

    #[test]
    fn repeats_keep_their_error() {
        let text = " Performance counter stats for 'a' (5 runs):\n 200 faults # 3 K/sec ( +-  2,50% )  (40,00%)\n 0,125 +- 0,005 seconds time elapsed  ( +-  4,00% )\n";
        let run = &parse(text).unwrap()[0];
        assert_eq!((run.repeats, run.events[1].value, run.events[1].relative_error), (Some(5), 1.25e8, Some(0.04)));
        for text in [text, "200,,cpu/event=1,umask=2/,2,50%,99,40,00,,", "200;;faults;2.50%;99;40.00;;"] {
            let event = &parse(text).unwrap()[0].events[0];
            assert_eq!((event.value, event.relative_error, event.running_share), (200.0, Some(0.025), 0.4), "{text}");
        }
        assert_eq!(parse("1,,a,9,100.00\n2,,b,9,100.00\n3,,a,9,100.00\n4,,b,9,100.00\n").unwrap().len(), 2);
    }

    #[test]
    fn what_cannot_be_used_says_why() {
        for (text, error) in [
            ("name,age\n12,Ann\n", Error::Foreign),
            ("3 apples\n", Error::Foreign),
            ("1.2E+11,,cycles,1E+9,100\n", Error::Garbled(1, "1.2E+11,,cycles,1E+9,100".to_owned())),
            ("\n Performance counter stats for 'a':\n\n", Error::CutShort(2)),
            ("678 cycles\n1,635 instructions\n", Error::Ambiguous(2, "1,635 instructions".to_owned())),
            ("5 cycles\nbranches 678 770\n7 8 9 faults\n", Error::Garbled(2, "branches 678 770".to_owned())),
            ("1,,a,9,100.00\n22,,instr", Error::Garbled(2, "22,,instr".to_owned())),
            ("1,,a,9,100.00\n22", Error::Garbled(2, "22".to_owned())),
            ("     0.125,1.65,msec,task-clock,16,100.00,,\n", Error::Split(1)),
            ("n/a,,a,9,100.00\n1,,b,9,100.00\n", Error::Garbled(1, "n/a,,a,9,100.00".to_owned())),
            ("1.5,MSEC,task-clock,9,100.00\n", Error::Garbled(1, "1.5,MSEC,task-clock,9,100.00".to_owned())),
            ("CPU0,1.65,msec,task-clock,16,100.00,,\n", Error::Split(1)),
            (" Performance counter stats for 'system wide':\nCPU0   4.14 msec task-clock\n", Error::Split(2)),
            ("#           time             counts unit events\n  1.0001  5  cycles\n", Error::Split(1)),
            ("{\"interval\" : 1.0, \"counter-value\" : \"1\", \"unit\" : \"\", \"event\" : \"a\"}", Error::Split(1)),
            ("<not supported>,,cycles,0,100.00,,\n", Error::NothingCounted),
        ] {
            assert_eq!(parse(text), Err(error), "{text}");
        }
    }
}
