//! The assignments of `/etc/default/grub`, which is a shell script. What only running it would tell stays unknown.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{anyhow, bail, ensure};

use super::{leading_name, line_at, start_of};
use crate::syntax::line::{Location, MappedText, Quoting, UNKNOWN};

const DEEPEST: usize = 20;
const LONGEST_VALUE: usize = 1 << 16;
/// Of all the values that are used in others. Each byte is held with its place, which takes forty times as much.
const MOST_COPIED: usize = 4 << 20;

/// A shell variable, with where its value is written.
#[derive(Clone, Debug, Default)]
pub struct Variable {
    pub value: MappedText,
    /// Of its last assignment.
    pub file: Rc<str>,
    pub line: usize,
    pub written_at: Range<usize>,
    /// Why it may have another value.
    pub doubt: Option<String>,
}

/// The variables that `sh` would have after reading some files.
#[derive(Default)]
pub struct Shell {
    variables: BTreeMap<String, Variable>,
    /// Why any variable may have been set.
    doubt: Option<String>,
    /// Why `sh` would not read one of the files as it is meant.
    flaw: Option<String>,
    copied_bytes: usize,
}

impl Shell {
    pub fn get(&self, name: &str) -> Option<&Variable> {
        self.variables.get(name).filter(|variable| variable.value.end.is_some())
    }

    fn copy(&mut self, name: &str) -> anyhow::Result<Option<MappedText>> {
        let value = self.get(name).map(|variable| variable.value.clone());
        self.copied_bytes += value.as_ref().map_or(0, |value| value.text.len());
        ensure!(
            self.copied_bytes <= MOST_COPIED,
            "the variables expand to more than {} MiB, which is systoll's limit",
            MOST_COPIED >> 20
        );
        Ok(value)
    }

    pub fn doubt_about(&self, name: &str) -> Option<&String> {
        let own = self.variables.get(name).map_or(self.doubt.as_ref(), |variable| variable.doubt.as_ref());
        self.flaw.as_ref().or(own)
    }

    /// Takes in a whole script, on top of what it has read.
    pub fn read_file(&mut self, file: &Rc<str>, text: &str) -> anyhow::Result<()> {
        let has_returns = text.split('\n').any(|line| line.ends_with('\r') && !line.contains('#'));
        let flaws = [
            (start_of(text) > 0, "starts with a byte order mark, so sh takes its first line for a command"),
            (has_returns, "ends its lines as Windows does, and sh takes that for a part of each"),
        ];
        self.flaw = self.flaw.take().or(flaws.iter().find(|flaw| flaw.0).map(|flaw| format!("{file} {}", flaw.1)));
        self.read(file, text, 0..text.len())
    }

    /// Takes in a part of a file, on top of what it has read.
    pub fn read(&mut self, file: &Rc<str>, text: &str, span: Range<usize>) -> anyhow::Result<()> {
        let (text, at) = (&text[..span.end], span.start.max(start_of(text)));
        let mut reader = Reader { shell: self, file, text, at, depth: 0, doubt: None };
        reader.commands().map_err(|error| anyhow!("{}: {error}", reader.place()))
    }
}

struct Reader<'a> {
    shell: &'a mut Shell,
    file: &'a Rc<str>,
    text: &'a str,
    at: usize,
    depth: usize,
    /// About a variable that the present word uses.
    doubt: Option<String>,
}

impl<'a> Reader<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn place(&self) -> String {
        format!("{}:{}", self.file, line_at(self.text, self.at))
    }

    fn eat(&mut self, start: &str) -> bool {
        let is_there = self.rest().starts_with(start);
        self.at += if is_there { start.len() } else { 0 };
        is_there
    }

    fn next(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|letter| self.at += letter.len_utf8())
    }

    fn location(&self, from: usize, quoting: Quoting) -> Location {
        Location { file: self.file.clone(), span: from..self.at, quoting }
    }

    /// Past a command in `$(…)` or backticks, whose opening has been read.
    fn skip_command(&mut self, closing: char) -> anyhow::Result<()> {
        let mut open = 1;
        while open > 0 {
            match self.next() {
                None => bail!("a command in `$(…)` or backticks is never closed"),
                Some('\\') => drop(self.next()),
                Some(letter) if letter == closing => open -= 1,
                Some('(') if closing == ')' => open += 1,
                Some('\'') if closing == ')' => self.until(Some('\''), Quoting::Single, &mut MappedText::default())?,
                Some('"') if closing == ')' => self.until(Some('"'), Quoting::Double, &mut MappedText::default())?,
                _ => {}
            }
        }
        Ok(())
    }

    /// After the `$`. None for a value that cannot be known.
    fn expansion(&mut self, quoting: Quoting) -> anyhow::Result<Option<MappedText>> {
        if self.eat("(") {
            return self.skip_command(')').map(|()| None);
        }
        let is_braced = self.eat("{");
        let name = leading_name(self.rest());
        self.at += name.len();
        self.doubt = self.doubt.take().or_else(|| self.shell.doubt_about(name).cloned());
        // grub-mkconfig sets some variables before it reads the file, but none of these.
        let unset = || name.starts_with("GRUB_CMDLINE_").then(MappedText::default);
        let value = self.shell.copy(name)?.or_else(unset);
        if !is_braced || self.eat("}") {
            return Ok(value);
        }
        let (if_set, if_empty, mut other) = (self.eat(":+"), self.eat(":-"), MappedText::default());
        self.until(Some('}'), quoting, &mut other)?;
        let value = value.filter(|value| (if_set || if_empty) && !value.text.contains(UNKNOWN));
        Ok(value.map(|value| if value.text.is_empty() == if_empty { other } else { value }))
    }

    /// Up to and with the closing sign, or to the end of the word if there is none.
    fn until(&mut self, closing: Option<char>, quoting: Quoting, into: &mut MappedText) -> anyhow::Result<()> {
        self.depth += 1;
        ensure!(self.depth <= DEEPEST, "it is nested more than {DEEPEST} deep, which is systoll's limit");
        let opening = self.at;
        loop {
            ensure!(
                into.text.len() <= LONGEST_VALUE,
                "a value is longer than {LONGEST_VALUE} bytes, which is systoll's limit"
            );
            let from = self.at;
            if closing.is_none() && self.rest().chars().next().is_none_or(|next| " \t\r\n;&|()<>".contains(next)) {
                break;
            }
            match self.next() {
                None => {
                    self.at = opening;
                    bail!("a quote or brace is never closed");
                }
                letter if letter == closing => {
                    into.end = Some(Location { span: from..from, ..self.location(from, quoting) });
                    break;
                }
                Some(letter) if quoting == Quoting::Single => into.push(letter, self.location(from, quoting)),
                Some('"') => self.until(Some('"'), Quoting::Double, into)?,
                Some('\'') if quoting == Quoting::Bare => self.until(Some('\''), Quoting::Single, into)?,
                Some('\\') if self.eat("\n") => {}
                Some('\\') if quoting == Quoting::Bare || self.rest().starts_with(['$', '`', '"', '\\']) => {
                    into.push(self.next().unwrap_or('\\'), self.location(from, quoting));
                }
                Some('`') => {
                    self.skip_command('`')?;
                    into.push(UNKNOWN, self.location(from, quoting));
                }
                Some('$') if !self.rest().starts_with([' ', '"']) => match self.expansion(quoting)? {
                    Some(value) => into.append(&value),
                    None => into.push(UNKNOWN, self.location(from, quoting)),
                },
                Some(letter) => into.push(letter, self.location(from, quoting)),
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn word(&mut self, mut value: MappedText) -> anyhow::Result<Variable> {
        let start = self.at;
        self.until(None, Quoting::Bare, &mut value)?;
        // More goes inside the last quotes, if the word ends with them.
        let is_last = |end: &Location| end.file == *self.file && end.span.end + 1 == self.at;
        value.end = value.end.filter(is_last).or_else(|| Some(self.location(self.at, Quoting::Bare)));
        value.uses_variables |= self.text[start..self.at].contains('$');
        Ok(Variable { value, file: self.file.clone(), line: 0, written_at: start..self.at, doubt: self.doubt.take() })
    }

    fn suspect(&mut self, name: &str, what: &str) {
        let doubt = format!("{} sets {name} {what}", self.place());
        self.shell.variables.entry(name.to_owned()).or_default().doubt = Some(doubt);
    }

    fn suspect_all(&mut self, what: &str) {
        let doubt = Some(format!("{} {what}, which may set anything", self.place()));
        self.shell.variables.values_mut().for_each(|variable| variable.doubt = doubt.clone());
        self.shell.doubt = doubt;
    }

    fn commands(&mut self) -> anyhow::Result<()> {
        // What stands inside a compound command, after `&&` or after an `exit` may not be run.
        let (mut compounds, mut parentheses, mut is_chained, mut may_have_left) = (0_usize, 0_usize, false, false);
        let (mut command, mut assigned, mut counted) = (None::<String>, Vec::<&str>::new(), (0, 1));
        while let Some(sign) = self.rest().chars().next() {
            let name = leading_name(self.rest());
            let operator = ["=", "+="].into_iter().find(|operator| self.rest()[name.len()..].starts_with(operator));
            let declares = matches!(command.as_deref(), None | Some("export" | "readonly" | "declare" | "typeset"));
            if self.eat("\\\n") {
            } else if sign == '#' {
                self.at += self.rest().find('\n').unwrap_or(self.rest().len());
            } else if self.eat("<<") {
                self.suspect_all("has a here-document");
                may_have_left = true;
            } else if self.eat(">&") || " \t\r<>".contains(sign) && self.next().is_some() {
            } else if "\n;&|()".contains(sign) {
                let has_run = command.take().is_some() || !assigned.is_empty();
                is_chained = "&|".contains(sign) || (is_chained && !has_run);
                parentheses = (parentheses + usize::from(sign == '(')).saturating_sub(usize::from(sign == ')'));
                assigned.clear();
                self.at += 1;
            } else if let Some(operator) = operator.filter(|_| declares && !name.is_empty()) {
                counted = (self.at, counted.1 + self.text[counted.0..self.at].matches('\n').count());
                self.at += name.len() + operator.len();
                let old = if operator == "+=" { self.shell.copy(name)? } else { None };
                self.doubt = self.shell.doubt_about(name).filter(|_| operator == "+=").cloned();
                let variable = Variable { line: counted.1, ..self.word(old.unwrap_or_default())? };
                if compounds + parentheses > 0 || is_chained || may_have_left {
                    self.suspect(name, "under a condition");
                } else {
                    self.shell.variables.insert(name.to_owned(), variable);
                }
                assigned.push(name);
            } else {
                let word = self.word(MappedText::default())?.value.text;
                match (command.as_deref(), word.as_str()) {
                    (Some("unset" | "read"), name) => self.suspect(name, "by a command"),
                    (None | Some("function"), "if" | "case" | "for" | "while" | "until" | "{") => compounds += 1,
                    (None, "fi" | "esac" | "done" | "}") => compounds = compounds.saturating_sub(1),
                    (None, "." | "source") => self.suspect_all("reads another file"),
                    (None, "eval") => self.suspect_all("runs eval"),
                    (None, "exit" | "return") => may_have_left = true,
                    _ => {}
                }
                if command.is_none() {
                    assigned.iter().for_each(|name| self.suspect(name, "for one command only; are quotes missing?"));
                    let opens = ["if", "then", "elif", "else", "while", "until", "do", "{", "!"].contains(&&*word);
                    command = Some(word).filter(|_| !opens);
                }
            }
        }
        Ok(())
    }
}
