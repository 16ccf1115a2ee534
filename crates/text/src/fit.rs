//! Making text fit a terminal's width.

use std::sync::OnceLock;

use unicode_width::UnicodeWidthStr;

/// A narrower text would be one word a line.
pub(crate) const LEAST_ROOM: usize = 16;

static TABLE_WIDTH: OnceLock<usize> = OnceLock::new();

/// For all the tables that this process prints. Without it, they are as wide as they come.
pub fn set_table_width(width: usize) {
    _ = TABLE_WIDTH.set(width);
}

pub(crate) fn table_width() -> usize {
    TABLE_WIDTH.get().copied().unwrap_or(usize::MAX)
}

/// Each with the spaces after it. What stands in backticks is there to be copied, so it is one word, and so is a flag
/// with its value.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let (mut start, mut is_quoted, mut ticks_left) = (0, false, text.matches('`').count());
    let mut ends = text.char_indices().filter(move |&(at, c)| {
        let ends_word = !is_quoted && c != ' ' && text[..at].ends_with(' ') && !is_short_flag(&text[..at - 1]);
        if c == '`' {
            ticks_left -= 1;
            is_quoted = !is_quoted && ticks_left > 0;
        }
        ends_word
    });
    std::iter::from_fn(move || {
        let end = ends.next().map_or(text.len(), |(at, _)| at);
        Some(&text[std::mem::replace(&mut start, end)..end]).filter(|word| !word.is_empty())
    })
}

/// Whether the text ends in one.
fn is_short_flag(text: &str) -> bool {
    matches!(text.as_bytes(), [.., b' ', b'-', letter] | [b'-', letter] if letter.is_ascii_alphabetic())
}

/// The first line has `first_room` columns, and the others `room`. A list with commas and no spaces is broken after a
/// comma. Any other word that is too long, such as a path or a hash, stays whole.
pub(crate) fn wrapped(text: &str, first_room: usize, room: usize) -> Vec<String> {
    let (mut lines, mut line, mut used) = (Vec::new(), String::new(), 0);
    for word in words(text) {
        let is_list = word.trim_end().width() > room && !word.contains('`');
        for piece in word.split_inclusive(|c| is_list && c == ',') {
            if used > 0 && used + piece.trim_end().width() > if lines.is_empty() { first_room } else { room } {
                lines.push(std::mem::take(&mut line).trim_end().to_owned());
                used = 0;
            }
            line += piece;
            used += piece.width();
        }
    }
    lines.push(line);
    lines
}

/// A line that is too long goes on below its own start, and further in if it was indented or marked.
pub fn fit(text: &str, width: usize) -> String {
    let fit_line = |line: &str| {
        let body = line.trim_start_matches(' ');
        let indent = line.len() - body.len();
        if line.width() <= width {
            return line.to_owned();
        }
        let first_word = body.split(' ').next().unwrap_or_default();
        let hang = match first_word {
            "-" | "*" => indent + 2,
            _ if first_word.strip_suffix('.').is_some_and(|it| it.parse::<u8>().is_ok()) => {
                indent + first_word.len() + 1
            }
            _ if indent > 0 || first_word.ends_with(':') && !body.starts_with(char::is_uppercase) => indent + 2,
            _ => 0,
        };
        let [first_room, room] = [indent, hang].map(|taken| width.saturating_sub(taken).max(LEAST_ROOM));
        line[..indent].to_owned() + &wrapped(body, first_room, room).join(&format!("\n{:hang$}", ""))
    };
    Vec::from_iter(text.split('\n').map(fit_line)).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_a_flag_and_a_path_stay_whole() {
        for (text, due) in [
            ("Run `systoll audit tune` and so on.\n", "Run\n`systoll audit tune`\nand so on.\n"),
            ("  -a always,exit -F uid=0 -k k", "  -a always,exit\n    -F uid=0 -k k"),
            ("1. one two three four five", "1. one two three\n   four five"),
            ("at /a/very/long/path/indeed now", "at\n/a/very/long/path/indeed\nnow"),
            ("-S open,openat,creat,truncate", "-S open,openat,\ncreat,truncate"),
            ("a lone ` tick is only a letter", "a lone ` tick is\nonly a letter"),
        ] {
            assert_eq!(fit(text, 20), due);
        }
    }

    #[test]
    fn only_spaces_change_and_every_line_fits() {
        let pieces = ["a", "word", "監査", " ", " ", "  ", "\n", "-k", "1.", ",", "é"];
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..random.usize(..90)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let fitted = fit(&text, 60);
            assert_eq!(fitted.replace([' ', '\n'], ""), text.replace([' ', '\n'], ""), "seed {seed}");
            assert!(fitted.lines().all(|line| line.trim_end().width() <= 60), "seed {seed}: {fitted}");
        }
    }
}
