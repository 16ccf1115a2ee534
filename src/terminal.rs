//! A terminal's width and colours. Text that goes anywhere else is left as it is.

use std::env;
use std::io::IsTerminal;
use std::os::fd::AsFd;

const GOOD: &str = "1;32";
const DOUBTFUL: &str = "1;33";
const BAD: &str = "1;31";
const MARKED: &str = "1";
/// The words with which a verdict starts its line.
const VERDICTS: [(&str, &[&str]); 4] = [
    (GOOD, &["Same", "Covered", "Attested", "Worth deploying", "Applied", "Rolled back", "Faster", "No findings"]),
    (DOUBTFUL, &["Undecided", "Not worth deploying", "Gained", "Re-keyed", "To blame"]),
    (BAD, &["Different", "Not covered", "Not attested", "Lost", "Slower", "Regressed"]),
    (MARKED, &["Next"]),
];
/// A severity starts its line too, or follows the place that it is about.
const SEVERITIES: [(&str, &str); 4] = [(BAD, "error"), (BAD, "problem"), (DOUBTFUL, "warning"), (MARKED, "note")];

/// `COLUMNS` comes first, and holds for a pipe too.
pub fn width(stream: impl AsFd) -> Option<usize> {
    let told = env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    told.or_else(|| Some(rustix::termios::tcgetwinsize(stream).ok()?.ws_col.into())).filter(|width| *width > 0)
}

fn painted(line: &str) -> String {
    let starts = |word: &str| {
        line.strip_prefix(word).is_some_and(|rest| rest.starts_with([':', ',', '.']) || word == "No findings")
    };
    let verdict = VERDICTS.iter().find_map(|(colour, words)| Some((*colour, 0, *words.iter().find(|it| starts(it))?)));
    let severity = || {
        let after_place = line.find(": ").filter(|_| !line.starts_with(' ')).map(|at| at + 2);
        let is_at = |at: &usize, word: &str| line[*at..].strip_prefix(word).is_some_and(|rest| rest.starts_with(':'));
        let find = |(colour, word): &(&'static str, &'static str)| {
            Some((*colour, [0].into_iter().chain(after_place).find(|at| is_at(at, word))?, *word))
        };
        SEVERITIES.iter().find_map(find)
    };
    match verdict.or_else(severity) {
        Some((colour, at, word)) => format!("{}\x1b[{colour}m{word}\x1b[0m{}", &line[..at], &line[at + word.len()..]),
        None => line.to_owned(),
    }
}

/// The text must have nothing in it that a terminal would act on.
pub fn dressed(text: &str, stream: impl AsFd + IsTerminal) -> String {
    let has_colour = stream.is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|name| name != "dumb");
    let width = width(stream);
    let dress = |line: &str| {
        let fitted = width.map_or_else(|| line.to_owned(), |width| systoll_text::fit(line, width));
        if has_colour { painted(&fitted) } else { fitted }
    };
    Vec::from_iter(text.split('\n').map(dress)).join("\n")
}
