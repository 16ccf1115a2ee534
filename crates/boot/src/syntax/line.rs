//! A kernel command line as it stands in files, and the smallest changes to them that edit it.

use std::ops::Range;
use std::rc::Rc;

use anyhow::ensure;

use crate::args::{self, Arg, Replacements};
use crate::syntax::script;

/// Stands for text that only a shell could tell.
pub const UNKNOWN: char = '\u{e000}';

/// The shell's quotes around a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    /// No shell reads this file.
    None,
    Bare,
    Single,
    Double,
}

impl Quoting {
    pub fn escape(self, text: &str) -> String {
        let in_double = || text.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$").replace('`', "\\`");
        match self {
            Quoting::None => text.to_owned(),
            Quoting::Bare if text.chars().all(script::is_plain) => text.to_owned(),
            Quoting::Bare => format!("\"{}\"", in_double()),
            Quoting::Single => text.replace('\'', "'\\''"),
            Quoting::Double => in_double(),
        }
    }
}

/// Where in a file some bytes are written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: Rc<str>,
    pub span: Range<usize>,
    pub quoting: Quoting,
}

impl Location {
    fn insert(&self, at: usize, text: &str) -> Splice {
        Splice { file: self.file.clone(), span: at..at, text: self.quoting.escape(text) }
    }

    fn precedes(&self, other: &Location) -> bool {
        self.file == other.file && self.span.end == other.span.start
    }
}

/// New text for a span of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Splice {
    pub file: Rc<str>,
    pub span: Range<usize>,
    pub text: String,
}

impl Splice {
    /// They must be in order. None if two overlap.
    pub fn apply(splices: &[Splice], old: &str) -> Option<String> {
        let (mut new, mut from) = (String::new(), 0);
        for splice in splices {
            new.extend([old.get(from..splice.span.start)?, &splice.text]);
            from = splice.span.end;
        }
        Some(new + old.get(from..)?)
    }
}

/// A text that knows where each of its bytes is written, which for a shell variable can be in several files.
#[derive(Clone, Debug, Default)]
pub struct MappedText {
    pub text: String,
    locations: Vec<Location>,
    /// Where more would go.
    pub end: Option<Location>,
    /// Then what goes at the end might run into a variable's name.
    pub uses_variables: bool,
}

impl MappedText {
    pub fn of(file: &Rc<str>, whole: &str, span: Range<usize>) -> MappedText {
        let location = |span| Location { file: file.clone(), span, quoting: Quoting::None };
        let mut mapped = MappedText { end: Some(location(span.end..span.end)), ..MappedText::default() };
        for (at, letter) in whole[span.clone()].char_indices() {
            mapped.push(letter, location(span.start + at..span.start + at + letter.len_utf8()));
        }
        mapped
    }

    pub fn push(&mut self, letter: char, location: Location) {
        self.text.push(letter);
        self.locations.resize(self.text.len(), location);
    }

    pub fn append(&mut self, other: &MappedText) {
        self.text += &other.text;
        self.locations.extend_from_slice(&other.locations);
    }

    /// With a blank between them that is written nowhere.
    pub fn join(mut self, other: MappedText) -> MappedText {
        if let Some(end) = self.end.take() {
            self.push('\t', end);
        }
        self.append(&other);
        MappedText { end: other.end, ..self }
    }
}

/// Who reads a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// The kernel, as it stands.
    Kernel,
    Grub,
    /// GRUB's blscfg, which puts variables in first, whatever the quotes, and then reads the result as a script.
    Blscfg,
}

impl Dialect {
    fn write(self, arg: &Arg) -> String {
        match self {
            Dialect::Kernel => arg.to_string(),
            _ if arg.is_open || (arg.text.chars().all(script::is_plain) && !arg.text.is_empty()) => arg.text.clone(),
            _ => format!("'{}'", arg.text.replace('\'', "'\\''")),
        }
    }

    pub fn write_all(self, args: &[Arg]) -> String {
        args.iter().map(|arg| self.write(arg)).collect::<Vec<_>>().join(" ")
    }

    /// Whether the kernel would get this argument as it is.
    pub fn check(self, arg: &Arg) -> anyhow::Result<()> {
        ensure!(
            self == Dialect::Kernel || !arg.text.contains(['\\', '\'']),
            "`{arg}` would not reach the kernel as it is: GRUB puts a backslash before each quote and backslash"
        );
        ensure!(
            self != Dialect::Blscfg || !arg.text.contains(['$', '`', '&']),
            "`{arg}` would not stay text: in BLS entries, GRUB and its scripts act on $, ` and &, however quoted"
        );
        Ok(())
    }
}

#[derive(Clone, Debug)]
struct Word {
    span: Range<usize>,
    args: Vec<Arg>,
}

/// A kernel command line, split into words that know where they are written.
#[derive(Clone, Debug)]
pub struct Line {
    mapped: MappedText,
    words: Vec<Word>,
    pub dialect: Dialect,
    /// Why the loader would not read all of it as arguments.
    pub flaw: Option<String>,
}

impl Line {
    pub fn new(mapped: MappedText, dialect: Dialect, variables: script::Variables) -> Line {
        let text = &mapped.text;
        let (mut words, mut flaw) = (Vec::new(), None);
        if dialect == Dialect::Kernel {
            words.extend(args::split_with_spans(text).into_iter().map(|(span, arg)| Word { span, args: vec![arg] }));
        } else {
            let (found, rest) = script::words(text);
            flaw = rest.map(|rest| format!("GRUB stops reading its arguments at `{}`", rest.trim()));
            for word in found {
                let written = &text[word.span.clone()];
                let fields = match dialect {
                    _ if written.contains(UNKNOWN) => None,
                    Dialect::Blscfg => script::pasted(written, variables),
                    _ => word.fields(variables),
                };
                let open = || vec![Arg { text: written.replace(UNKNOWN, "$(…)"), is_open: true }];
                let args = fields.map_or_else(open, |fields| fields.into_iter().map(Arg::new).collect());
                words.push(Word { span: word.span, args });
            }
        }
        Line { mapped, words, dialect, flaw }
    }

    /// For a line that starts with the kernel's path.
    pub fn without_first_word(mut self) -> Line {
        self.words.iter_mut().take(1).for_each(|word| word.args.clear());
        self
    }

    pub fn text(&self) -> &str {
        &self.mapped.text
    }

    pub fn args(&self) -> Vec<Arg> {
        self.words.iter().flat_map(|word| word.args.clone()).collect()
    }

    /// With no variable filled in but this one.
    pub fn args_filling_in(&self, variable: &str) -> Vec<Arg> {
        let of_word = |word: &Word| match &self.text()[word.span.clone()] {
            written if written.starts_with('$') && written != variable => vec![Arg::new(written)],
            _ => word.args.clone(),
        };
        self.words.iter().flat_map(of_word).collect()
    }

    fn cut(&self, span: Range<usize>) -> impl Iterator<Item = Splice> {
        let cut = |location: &Location| Splice {
            file: location.file.clone(),
            span: location.span.clone(),
            text: String::new(),
        };
        self.mapped.locations[span].iter().map(cut)
    }

    fn replace(&self, word: &Word, args: &[Arg]) -> impl Iterator<Item = Splice> {
        let first = &self.mapped.locations[word.span.start];
        self.cut(word.span.clone()).chain([first.insert(first.span.start, &self.dialect.write_all(args))])
    }

    /// Writes out what a variable stands for, so that a change to the variable passes this line by.
    pub fn pin(&self, variable: &str) -> Vec<Splice> {
        let uses = self.words.iter().filter(|word| self.text()[word.span.clone()] == *variable);
        uses.flat_map(|word| self.replace(word, &word.args)).collect()
    }

    pub fn splices(&self, replacements: &Replacements) -> Vec<Splice> {
        let (text, locations) = (self.text().as_bytes(), &self.mapped.locations);
        let is_blank = |at: usize| matches!(text.get(at), Some(b' ' | b'\t')) && !locations[at].span.is_empty();
        let (mut splices, mut replacements, mut is_first, mut taken) = (Vec::new(), replacements.iter(), true, None);
        for word in &self.words {
            let new: Vec<Arg> = replacements.by_ref().take(word.args.len()).flatten().cloned().collect();
            let Range { start, end } = word.span;
            if new.is_empty() && !word.args.is_empty() {
                // One blank goes with it, if one is written next to it.
                let before =
                    start.checked_sub(1).filter(|at| is_blank(*at) && locations[*at].precedes(&locations[start]));
                let after = Some(end).filter(|at| is_blank(*at) && locations[end - 1].precedes(&locations[*at]));
                taken = before.filter(|at| Some(*at) != taken).or(after.filter(|_| is_first));
                splices.extend(self.cut(start..end).chain(taken.into_iter().flat_map(|at| self.cut(at..at + 1))));
                continue;
            }
            is_first = false;
            if new != word.args {
                splices.extend(self.replace(word, &new));
            }
        }
        let appended: Vec<Arg> = replacements.flatten().cloned().collect();
        if let Some(end) = self.mapped.end.as_ref().filter(|_| !appended.is_empty()) {
            let last = text.len().checked_sub(1).filter(|last| Some(*last) != taken);
            let is_apart = is_first || last.is_some_and(|last| text[last].is_ascii_whitespace());
            let gap = if is_apart && !self.mapped.uses_variables { "" } else { " " };
            splices.push(end.insert(end.span.end, &format!("{gap}{}", self.dialect.write_all(&appended))));
        }
        splices
    }
}
