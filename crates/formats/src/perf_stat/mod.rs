//! What `perf stat` prints: its text in any locale, `-x` with any separator, and `-j`.

mod lines;
mod number;

use lines::Line;

/// The name under which a run's wall-clock time stands among its events.
pub const ELAPSED: &str = "duration_time";
/// Events are matched each with each, and so are the reports' commands.
const MOST_EVENTS: usize = 2000;
const MOST_REPORTS: usize = 100_000;
const CLOCKS: [&str; 2] = ["task-clock", "cpu-clock"];

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub name: String,
    /// A time is in nanoseconds. perf has scaled it up already if the event shared its counter.
    pub value: f64,
    pub is_time: bool,
    /// Of the mean, as a share of it; perf gives it with `-r`.
    pub relative_error: Option<f64>,
    pub running_share: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// These two are in the text only.
    pub command: Option<String>,
    pub repeats: Option<usize>,
    /// Those that were counted.
    pub events: Vec<Event>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not the output of perf stat")]
    Foreign,
    #[error("line {0}: the report that starts here is cut short; it has no \"seconds time elapsed\"")]
    CutShort(usize),
    #[error("line {0}: `{1}` is cut short, or is not what perf stat prints")]
    Garbled(usize, String),
    #[error("line {0}: the counts are split by time or by CPU; run perf stat without -I, -A and --per-…")]
    Split(usize),
    #[error("perf stat counted no event")]
    NothingCounted,
    #[error("line {0}: there are more than {1} {2}, which is systoll's limit")]
    TooMany(usize, usize, &'static str),
}

/// Several reports may follow each other, and the measured program's own output may stand between them.
pub fn parse(text: &str) -> Result<Vec<Run>, Error> {
    let has_headings = text.contains(lines::HEADING);
    let (mut runs, mut open_since, mut is_perfs): (Vec<Run>, _, _) = (Vec::new(), None, false);
    for (number, text) in (1..).zip(text.lines()) {
        let line = Line::read(text, has_headings);
        if has_headings && open_since.is_none() && !matches!(line, Line::Heading(_)) {
            continue;
        }
        let garbled = || Error::Garbled(number, text.trim().chars().take(80).collect());
        match line {
            Line::Heading(run) => {
                if let Some(start) = open_since.replace(number) {
                    return Err(Error::CutShort(start));
                }
                runs.push(run);
            }
            Line::Elapsed(event) => {
                open_since = None;
                add(&mut runs, event, false);
            }
            // With no unit, or a strange one, it could be off by a factor of a million.
            Line::Event(event) if !event.is_time && CLOCKS.iter().any(|clock| event.name.starts_with(clock)) => {
                return Err(garbled());
            }
            Line::Damaged => return Err(garbled()),
            Line::Event(event) => add(&mut runs, event, !has_headings),
            Line::Uncounted => is_perfs = true,
            Line::Split => return Err(Error::Split(number)),
            Line::Garbled if !runs.is_empty() => return Err(garbled()),
            Line::Garbled | Line::Other => {}
        }
        if runs.len() > MOST_REPORTS {
            return Err(Error::TooMany(number, MOST_REPORTS, "reports"));
        } else if runs.last().is_some_and(|run| run.events.len() > MOST_EVENTS) {
            return Err(Error::TooMany(number, MOST_EVENTS, "events in one report"));
        }
    }
    match open_since {
        Some(start) => Err(Error::CutShort(start)),
        None if runs.is_empty() => Err(if is_perfs { Error::NothingCounted } else { Error::Foreign }),
        None => Ok(runs),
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
            ("\n Performance counter stats for 'a':\n 5 cycles\n", Error::CutShort(2)),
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
