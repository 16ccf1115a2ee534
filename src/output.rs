//! The conventions of every command: results on standard output, everything else on standard error.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::Context;
use systoll_host::{BadInput, Cause, Failure};
use systoll_measure::compare::Judgement;
use systoll_rules::prove::Verdict;
use systoll_store::{Printed, Stored, Tagged};
use systoll_text::{Messages, is_invisible, printable};

use crate::terminal::dressed;

/// A command's exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Fine = 0,
    Different = 1,
    Failure = 2,
    Undecided = 3,
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Exit {
        match verdict {
            Verdict::Same => Exit::Fine,
            Verdict::Different => Exit::Different,
            Verdict::Undecided => Exit::Undecided,
        }
    }
}

impl From<Judgement> for Exit {
    fn from(judgement: Judgement) -> Exit {
        match judgement {
            Judgement::Within => Exit::Fine,
            Judgement::Unproven => Exit::Undecided,
            Judgement::Exceeded => Exit::Different,
        }
    }
}

fn with_escapes(text: &str, escaped: fn(char) -> String) -> Cow<'_, str> {
    let acts = |c: char| !matches!(c, ' '..='~' | '\n' | '\t') && is_invisible(c);
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    Cow::Owned(text.chars().map(|c| if acts(c) { escaped(c) } else { c.to_string() }).collect())
}

/// With nothing in it that a terminal would act on, but for line ends and tabs.
fn inert(text: &str) -> Cow<'_, str> {
    with_escapes(text, |c| c.escape_default().to_string())
}

/// Escapes the characters that JSON lets pass and a terminal acts on. Each write must be of whole characters.
struct InertJson<'a>(&'a mut dyn Write);

impl Write for InertJson<'_> {
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        let escaped = |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
        let text = str::from_utf8(json).map_err(io::Error::other)?;
        self.0.write_all(with_escapes(text, escaped).as_bytes()).map(|()| json.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A closed pipe is no failure.
fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Lines after the first are indented, so that a name with a line end in it cannot pass for a message of its own.
fn one_message(text: &str) -> String {
    let line = |(index, line): (usize, &str)| {
        format!("{}{}", if index == 0 || line.starts_with(' ') { "" } else { "  " }, printable(line))
    };
    text.split_terminator('\n').enumerate().map(line).collect::<Vec<_>>().join("\n")
}

/// Where results, warnings and progress go.
#[derive(Clone, Copy, Default)]
pub struct Output {
    pub json: bool,
    pub verbose: bool,
    /// Whether the text is for another program, and so is neither wrapped nor coloured.
    pub is_verbatim: bool,
}

impl Output {
    /// Prints the result as JSON or as text, whichever was asked for.
    pub fn show<T: Printed>(&self, result: &T, text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        match self.json {
            true => to_stdout(|stdout| {
                // It goes out as it is made, since a call tree's text can be larger than the tree.
                serde_json::to_writer_pretty(InertJson(stdout), &Tagged::of(result))?;
                writeln!(stdout)
            }),
            false => self.say(&text(result)),
        }
    }

    /// Likewise, for a result whose JSON is that of its saved file.
    pub fn show_stored<T: Stored>(&self, result: &T, text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        match self.json {
            true => self.print_json(&format!("{:#}\n", systoll_store::to_json(result))),
            false => self.say(&text(result)),
        }
    }

    /// Shows it, and saves it in the file of `-o`. For `-o -` it prints the JSON.
    pub fn deliver<T: Stored>(
        &self,
        result: &T,
        to: Option<&Path>,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let file = to.filter(|path| *path != Path::new("-"));
        let printed = Output { json: self.json || file != to, ..*self }.show_stored(result, text);
        file.map_or(Ok(()), |path| systoll_store::save(path, result)).and(printed)
    }

    /// Likewise for a result that is saved as it is printed. `whole` is what the file gets.
    pub fn deliver_printed<T: Printed>(
        &self,
        [shown, whole]: [&T; 2],
        to: Option<&Path>,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        match to {
            Some(path) if path == Path::new("-") => Output { json: true, ..*self }.show(whole, text),
            _ => {
                let printed = self.show(shown, text);
                to.map_or(Ok(()), |path| systoll_store::save_printed(path, whole)).and(printed)
            }
        }
    }

    pub fn verbatim(&self, is_verbatim: bool) -> Output {
        Output { is_verbatim, ..*self }
    }

    /// For people to read. Whoever puts a user's text in a line makes it [`printable`]; this is the net below that.
    pub fn say(&self, text: &str) -> anyhow::Result<()> {
        if self.is_verbatim { self.print(text) } else { self.write(&dressed(&inert(text), io::stdout())) }
    }

    /// Likewise, with its lines as they are.
    pub fn print(&self, text: &str) -> anyhow::Result<()> {
        self.write(&inert(text))
    }

    /// For rules and the like: a file must get each byte, and a terminal none that it would act on.
    pub fn print_data(&self, text: &str) -> anyhow::Result<()> {
        if io::stdout().is_terminal() { self.print(text) } else { self.write(text) }
    }

    pub fn print_json(&self, json: &str) -> anyhow::Result<()> {
        to_stdout(|stdout| InertJson(stdout).write_all(json.as_bytes()))
    }

    fn write(&self, text: &str) -> anyhow::Result<()> {
        to_stdout(|stdout| stdout.write_all(text.as_bytes()))
    }

    pub fn reads_terminal(&self) -> bool {
        io::stdin().is_terminal()
    }

    /// To standard error, where a failure to write has nowhere to be told.
    pub fn note(&self, text: &str) {
        let _ = io::stderr().write_all(dressed(&inert(text), io::stderr()).as_bytes());
    }

    pub fn warn(&self, warning: &impl fmt::Display) {
        self.note(&format!("warning: {}\n", one_message(&warning.to_string())));
    }

    /// Only on a terminal. The line is wiped when the work is done.
    pub fn progress(&self, what: &str, done: usize, total: usize) {
        if io::stderr().is_terminal() {
            let line = match total {
                0 if done > 0 => what.to_owned(),
                _ if done < total => format!("{what}: {}%", 100 * done / total),
                _ => String::new(),
            };
            let _ = write!(io::stderr(), "\r{:40}\r", inert(&line));
        }
    }

    pub fn failure(&self, error: &anyhow::Error) {
        let bad_input = error.downcast_ref::<BadInput>();
        let message = bad_input.map_or_else(|| one_message(&format!("{error:#}")), ToString::to_string);
        self.note(&format!("error: {message}\n"));
        let (diagnostics, lost) = bad_input.map(|it| (it.diagnostics.clone(), it.lost.clone())).unwrap_or_default();
        let guest_stage = error.downcast_ref::<systoll_guest::Error>().map(|error| error.stage().to_owned());
        let _ = self.show(&Failure { error: Cause { message, guest_stage, diagnostics, lost } }, |_| String::new());
    }
}

pub fn paragraphs(notes: &[String]) -> String {
    indented(0, notes)
}

/// A line for each, made printable.
pub fn indented(spaces: usize, lines: &[String]) -> String {
    lines.iter().map(|line| format!("{:spaces$}{}\n", "", printable(line))).collect()
}

/// As one word of a command that the user may paste into a shell.
pub fn pasted(text: &str) -> String {
    printable(&shlex::try_quote(text).unwrap_or(text.into()))
}

pub fn cells<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    texts.into_iter().map(str::to_owned).collect()
}

impl Messages for Output {
    fn warn(&self, warning: &dyn fmt::Display) {
        Output::warn(self, &warning);
    }

    fn progress(&self, what: &str, done: usize, total: usize) {
        Output::progress(self, what, done, total);
    }
}
