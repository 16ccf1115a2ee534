//! Saved output of `auditctl -l`, which is nearly a rule file.

use systoll_text::abridged;

use super::file::{File, MAX_LINE_BYTES, MAX_LINES};
use super::line::{Diagnostic, Line};
use crate::code::Code;
use crate::names::file_type_name;

const HIDDEN: &str = "this looks like the output of `auditctl -l`, which shows a `never` rule on a path as a `-w`, \
    `exe!=` as `exe=` in some releases, `dir=` and `path=` alike, and no settings";

/// Whether auditctl could have printed the line.
fn is_as_listed(line: &str) -> bool {
    let words: Vec<&str> = line.split(' ').collect();
    let has = |wanted: &str| words.contains(&wanted);
    match words[..] {
        _ if has("") => false,
        ["-w", _, "-p", letters, ..] => letters.chars().filter_map(|c| "rwxa".find(c)).is_sorted() && !has("-F"),
        ["-a", "always,exit" | "never,exit" | "exit,always" | "exit,never", ..] => {
            words.iter().filter(|word| **word == "-S").count() == 1 && !has("-k") && !has("-p")
        }
        ["-a", head, ..] => head.split(',').any(|word| matches!(word, "always" | "never")) && !head.contains("exit"),
        _ => false,
    }
}

/// What auditctl reads in the place of a word that it prints and does not read.
fn respelled(word: &str) -> Option<String> {
    let (field, number) = word.split_at(word.find('=')? + 1);
    match (field, number) {
        // An old auditctl has no name for the kernel's test of whether the login id is set.
        ("f24!=", "0") | ("f24=", "1") => Some("-F auid!=-1".to_owned()),
        ("f24=", "0") | ("f24!=", "1") => Some("-F auid=-1".to_owned()),
        ("filetype=" | "filetype!=", _) => Some(format!("{field}{}", file_type_name(number.parse().ok()?)?)),
        _ => None,
    }
}

/// The command that printed the listing, copied along with it.
fn is_the_command(line: &str) -> bool {
    !line.starts_with('-') && line.ends_with("auditctl -l")
}

/// What people do not write, and auditctl prints.
fn is_telltale(line: &str) -> bool {
    is_the_command(line) || line.contains(" -S all -F path=") || line.split(' ').any(|word| respelled(word).is_some())
}

/// The rule file that a listing stands for, line for line, and the warnings that are due.
/// A short rule file can look just like a listing, so one named `*.rules` needs more than the look.
pub fn as_rule_file(file: &File) -> Option<(File, Vec<Diagnostic>)> {
    let text = str::from_utf8(&file.bytes).ok()?;
    let line = |number: usize, text: &str| Line { file: file.name.clone(), number, text: text.to_owned() };
    let fix = "if it is one, use `systoll audit show` on that machine, or `loaded:`";
    let mut warnings = vec![Diagnostic::new(Code::Listing, line(1, ""), HIDDEN, fix)];
    if text.trim_end() == "No rules" {
        return Some((File { name: file.name.clone(), bytes: "-D\n".into() }, warnings));
    }
    let mut listed = text.lines().filter(|line| !line.is_empty() && !is_the_command(line)).peekable();
    let has_the_look = listed.peek().is_some() && listed.all(is_as_listed);
    if !has_the_look || (file.name.ends_with(".rules") && !text.lines().any(is_telltale)) {
        return None;
    }
    let mut rules = String::new();
    for (own, number) in text.split_terminator('\n').zip(1..) {
        let word = |word: &str| {
            let Some(meant) = respelled(word) else { return word.to_owned() };
            let cause = format!("auditctl prints `{word}` and refuses to load it; systoll reads it as `{meant}`");
            // Each holds a copy of the line, and one line can have any number of such words.
            if warnings.len() <= MAX_LINES {
                let line = line(number, &abridged(own, MAX_LINE_BYTES));
                warnings.push(Diagnostic::new(Code::Syntax, line, cause, &format!("write `{meant}`")));
            }
            meant
        };
        let own = if is_the_command(own) { "" } else { own };
        rules += &(own.split(' ').map(word).collect::<Vec<_>>().join(" ") + "\n");
    }
    Some((File { name: file.name.clone(), bytes: rules.into() }, warnings))
}
