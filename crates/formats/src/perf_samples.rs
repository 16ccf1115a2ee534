//! The text of `perf script` and of `perf report --stdio`, line by line.

pub const UNKNOWN: &str = "[unknown]";
/// The frames that are kept of a stack.
pub const DEEPEST: usize = 512;
pub const MOST_EVENTS: usize = 64;
const UNNAMED_EVENT: &str = "unnamed";

/// The symbol of one stack frame.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    /// Its file's name, or `kernel`. Empty if it was not printed.
    pub binary: String,
    pub is_in_kernel: bool,
}

/// One sample of a script, or one row of a report.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    /// Without its modifiers.
    pub event: String,
    pub command: Option<String>,
    /// A period, or a percentage.
    pub weight: f64,
    /// A report may not say.
    pub samples: Option<f64>,
    /// Innermost first. Empty for what a report's rows leave of 100%.
    pub stack: Vec<Function>,
}

/// Gathers perf's lines into entries.
#[derive(Default)]
pub struct Reader {
    /// The report's section: several events if they were a group.
    events: Vec<String>,
    samples: Option<f64>,
    /// The sum of the section's rows, for each event.
    listed_percent: Vec<f64>,
    has_binary_column: bool,
    open: Option<Entry>,
}

impl Function {
    pub fn new(name: &str, path: &str, is_in_kernel: bool) -> Function {
        let is_in_kernel = is_in_kernel || path.starts_with("[kernel") || path.ends_with(".ko");
        let file = path.strip_suffix(" (deleted)").unwrap_or(path).rsplit('/').next().unwrap_or_default();
        let name = match name {
            _ if name.is_empty() || name.starts_with("0x") || name.starts_with("0000") => UNKNOWN,
            _ if is_in_kernel => crate::kallsyms::plain_name(name),
            _ => name.split_once("@@").or_else(|| name.split_once("@GLIBC")).map_or(name, |versioned| versioned.0),
        };
        Function { name: name.to_owned(), binary: if is_in_kernel { "kernel" } else { file }.to_owned(), is_in_kernel }
    }
}

/// `cpu_core/cycles/P` and `cycles:ppp` are `cycles`; a tracepoint keeps both its words.
fn event_name(text: &str) -> String {
    let text = text.trim().trim_end_matches(':');
    let text =
        text.split('/').nth(1).filter(|inner| !inner.contains('=')).unwrap_or(text.split('/').next().unwrap_or(text));
    let unmodified =
        text.rsplit_once(':').filter(|(_, modifiers)| modifiers.chars().all(|c| "ukhpPGHISDWeb".contains(c)));
    unmodified.map_or(text, |parts| parts.0).to_owned()
}

/// `address symbol+offset (file)`
fn frame(text: &str) -> Option<Function> {
    let (digits, rest) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
    let (address, rest) = (u64::from_str_radix(digits, 16).ok()?, rest.trim().replace(" (deleted))", ")"));
    let with_file =
        rest.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (").or_else(|| Some(("", rest.strip_prefix('(')?))));
    let (symbol, file) = with_file.unwrap_or((&rest, ""));
    Some(Function::new(symbol.rsplit_once("+0x").map_or(symbol, |parts| parts.0), file, address >> 63 == 1))
}

/// `perf report` colours its largest shares on a terminal.
fn without_colours(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        text + part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m').unwrap_or(part)
    })
}

fn is_number(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit() || c == '-')
        && word.chars().all(|c| c.is_ascii_digit() || "./-".contains(c))
}

/// `command pid [cpu] time: period event: frame`, of which any may be missing but both the time and the event.
fn script_head(line: &str) -> Option<Entry> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let time =
        words.iter().position(|word| word.strip_suffix(':').is_some_and(|time| is_number(time) && time.contains('.')));
    let after_time = time.map_or(0, |time| time + 1);
    let event =
        (after_time..words.len()).find(|at| words[*at].ends_with(':') && (time.is_none() || *at <= after_time + 1));
    let period = event.map_or(Some(after_time), |event| event.checked_sub(1)).filter(|at| *at >= after_time);
    let weight = period.and_then(|at| words.get(at)?.parse::<u64>().ok()).filter(|_| time.is_some() && event.is_some());
    let before = &words[..time.or(event)?];
    let is_id = |word: &&&str| is_number(word) || (word.starts_with('[') && is_number(word.trim_matches(['[', ']'])));
    let command = before[..before.len() - before.iter().rev().take_while(is_id).count()].join(" ");
    Some(Entry {
        event: event.map_or(UNNAMED_EVENT.to_owned(), |at| event_name(words[at])),
        command: Some(command).filter(|command| !command.is_empty()),
        weight: weight.unwrap_or(1) as f64,
        samples: Some(1.0),
        // A short word can pass for an address.
        stack: Some(&words[event.or(time)? + 1..])
            .filter(|rest| rest.first().is_some_and(|address| address.len() >= 4))
            .and_then(|rest| frame(&rest.join(" ")))
            .into_iter()
            .collect(),
    })
}

impl Reader {
    /// `# Samples: 4K of event 'cycles'`, and the columns' titles.
    fn heading(&mut self, line: &str) -> Vec<Entry> {
        let mut ended = Vec::new();
        if let Some((count, events)) = line.strip_prefix("Samples:").and_then(|rest| rest.split_once(" of event")) {
            ended = self.end_section();
            let events = events.split('\'').nth(1).unwrap_or(UNNAMED_EVENT);
            self.events = events
                .rsplit('{')
                .next()
                .unwrap_or(events)
                .trim_end_matches('}')
                .split(", ")
                .take(MOST_EVENTS + 1)
                .map(event_name)
                .collect();
            let units = [("K", 1e3), ("M", 1e6), ("G", 1e9), ("", 1.0)];
            self.samples = units
                .iter()
                .find_map(|(unit, size)| Some(count.trim().strip_suffix(unit)?.parse::<f64>().ok()? * size));
        } else if let Some((before, _)) = line.split_once("Symbol") {
            self.has_binary_column = before.trim_end().ends_with("Shared Object");
        }
        ended
    }

    fn share(&self, place: usize, percent: f64, stack: Vec<Function>) -> Entry {
        Entry {
            event: self.events.get(place).map_or(UNNAMED_EVENT, String::as_str).to_owned(),
            command: None,
            weight: percent,
            samples: self.samples.map(|samples| samples * percent / 100.0 / self.events.len().max(1) as f64),
            stack,
        }
    }

    /// A report may have been cut by `head` or by a limit, and its shares are still of all the samples.
    fn end_section(&mut self) -> Vec<Entry> {
        let listed = std::mem::take(&mut self.listed_percent).into_iter().enumerate();
        let partial = listed.filter(|(_, percent)| *percent < 100.0);
        partial.map(|(place, percent)| self.share(place, 100.0 - percent, Vec::new())).collect()
    }

    /// `[children%] self% [samples] [command] [file] [.] symbol`, with a percentage for each event of a group.
    fn report_row(&mut self, line: &str) -> Option<Vec<Entry>> {
        let marks = ["[.] ", "[k] ", "[g] ", "[u] ", "[H] "];
        let (at, mark) = marks.iter().filter_map(|mark| Some((line.find(mark)?, *mark))).min()?;
        let percent = |word: &str| {
            word.strip_suffix('%')?.replace(',', ".").parse::<f64>().ok().filter(|share| (0.0..1e3).contains(share))
        };
        let words: Vec<&str> = line[..at].split_whitespace().collect();
        let shares: Vec<f64> = words.iter().map_while(|word| percent(word)).collect();
        let own = &shares[shares.len().checked_sub(self.events.len().max(1))?..];
        // `-v` puts a letter before the mark.
        let file = words.last().filter(|file| {
            (self.has_binary_column || self.events.is_empty()) && percent(file).is_none() && file.len() > 1
        });
        // Newer versions put more columns behind the symbol.
        let symbol = line[at + mark.len()..].split("  ").next().unwrap_or_default().trim();
        self.listed_percent.resize(own.len(), 0.0);
        self.listed_percent.iter_mut().zip(own).for_each(|(sum, percent)| *sum += percent);
        let stack = vec![Function::new(symbol, file.unwrap_or(&""), mark == "[k] ")];
        let entry = |(place, percent): (usize, &f64)| self.share(place, *percent, stack.clone());
        Some(own.iter().enumerate().map(entry).collect())
    }

    /// Gives the entries that are now whole, or `None` if the line is not perf's.
    pub fn line(&mut self, line: &str) -> Option<Vec<Entry>> {
        let line = &without_colours(line);
        let is_indented = line.starts_with(['\t', ' ']);
        if let Some(comment) = line.strip_prefix('#') {
            return Some(self.heading(comment.trim()));
        } else if let Some(entries) = self.report_row(line) {
            return Some(entries);
        } else if !self.events.is_empty() || line.trim().is_empty() {
            // A report's call graph.
        } else if let Some(head) = script_head(line).filter(|_| !line.starts_with('\t') || frame(line).is_none()) {
            return Some(self.open.replace(head).into_iter().filter(|entry| !entry.stack.is_empty()).collect());
        } else {
            let stack = &mut self.open.as_mut().filter(|_| is_indented)?.stack;
            stack.extend(frame(line).filter(|_| stack.len() < DEEPEST));
        }
        Some(Vec::new())
    }

    pub fn finish(mut self) -> Vec<Entry> {
        self.end_section().into_iter().chain(self.open.filter(|entry| !entry.stack.is_empty())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<String> {
        let mut reader = Reader::default();
        let entries: Vec<Entry> = text.lines().flat_map(|line| reader.line(line).expect(line)).collect();
        let show = |entry: Entry| {
            let stack: Vec<_> = entry.stack.iter().map(|one| format!("{}@{}", one.name, one.binary)).collect();
            format!("{}|{}|{}|{}", entry.event, entry.command.unwrap_or_default(), entry.weight, stack.join(";"))
        };
        entries.into_iter().chain(reader.finish()).map(show).collect()
    }

    #[test]
    fn a_script_gives_stacks_with_their_periods() {
        let text = "my db: w 12/13 [001]  5.000001:     250000 cpu-clock:pppH: \n\
                    \tffffffff81000010 unlock.isra.0+0x10 ([kernel.kallsyms])\n\
                    \t            1234 a::f(int, char)+0x4 (/opt/my db (deleted))\n\n\
                    \x20     dd    7  6.5:   99 cpu_core/cycles/P:  7f00 [unknown] (/lib/libc.so.6)\n\
                    abc 8 cycles: \n\t 77 g\n";
        let due = [
            "cpu-clock|my db: w|250000|unlock@kernel;a::f(int, char)@my db",
            "cycles|dd|99|[unknown]@libc.so.6",
            "cycles|abc|1|g@",
        ];
        assert_eq!(read(text), due);
    }

    #[test]
    fn colours_and_another_order_of_columns_change_nothing() {
        let text = "# Samples: 9 of event 'cycles'\n# Overhead  Command  Symbol  Shared Object\n\
                    \x1b[31m    54.50%\x1b[m  db  [.] f  libdb.so\n     0.25%  db  [.] g  libdb.so\n";
        assert_eq!(read(text), ["cycles||54.5|f@", "cycles||0.25|g@", "cycles||45.25|"]);
    }

    #[test]
    fn a_report_gives_each_functions_own_share() {
        let text = "# Samples: 4K of event 'cycles:P'\n# Children      Self  Command  Shared Object  Symbol\n\
                    \x20   90,00%    79,50%  my db  [kernel.kallsyms]  [k] unlock\n            |--12.00%--f\n\
                    # Samples: 20 of events 'anon group { cycles, cpu-clock }'\n# Overhead  Symbol\n\
                    \x20 1.00%  2.00%  [.] a::f(int, char)     -      -\n";
        assert_eq!(
            read(text),
            [
                "cycles||79.5|unlock@kernel",
                "cycles||20.5|",
                "cycles||1|a::f(int, char)@",
                "cpu-clock||2|a::f(int, char)@",
                "cycles||99|",
                "cpu-clock||98|"
            ]
        );
    }
}
