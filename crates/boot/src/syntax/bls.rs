//! Lines of a key and a value: an entry of the Boot Loader Specification, or systemd-boot's `loader.conf`.

use std::ops::Range;
use std::rc::Rc;

use super::start_of;
use crate::syntax::line::MappedText;

/// A BLS entry or a `loader.conf`: lines of a key and its value.
pub struct Conf {
    pub path: Rc<str>,
    pub text: Rc<str>,
}

impl Conf {
    /// Of each value of a key.
    pub fn spans(&self, key: &str) -> Vec<Range<usize>> {
        let (mut found, mut end) = (Vec::new(), start_of(&self.text));
        for line in self.text[end..].split_inclusive('\n') {
            let last = end + line.trim_ascii_end().len();
            end += line.len();
            let value = line.trim_ascii().strip_prefix(key).filter(|rest| rest.starts_with([' ', '\t']));
            found.extend(value.map(|value| last - value.trim_ascii_start().len()..last));
        }
        found
    }

    pub fn all(&self, key: &str) -> Vec<&str> {
        self.spans(key).into_iter().map(|span| &self.text[span]).collect()
    }

    pub fn first(&self, key: &str) -> Option<&str> {
        self.all(key).first().copied()
    }

    /// GRUB's `blscfg` stops at the first line that is neither a comment nor a key with a value. If a key follows that
    /// line, this drops the rest, and gives the line's number.
    pub fn cut_as_grub_does(&mut self) -> Option<usize> {
        let is_comment = |line: &str| line.trim_ascii_start().starts_with('#');
        let has_value = |line: &str| {
            let line = line.trim_start_matches([' ', '\t']).trim_end_matches(['\r', '\n']);
            line.split_once(' ').or_else(|| line.split_once('\t')).is_some_and(|pair| !pair.1.is_empty())
        };
        let read = self.text.split_inclusive('\n').take_while(|line| is_comment(line) || has_value(line));
        let (lines, end) = read.fold((0, 0), |(lines, end), line| (lines + 1, end + line.len()));
        self.text[end..].lines().find(|line| !is_comment(line) && has_value(line.trim_ascii_end()))?;
        self.text = self.text[..end].into();
        Some(lines + 1)
    }

    pub fn note_on_no_kernel(&self) -> String {
        format!("{} is not in the menu: it has no `linux` line.", self.path)
    }

    /// All its `options` lines as one.
    pub fn options(&self) -> Option<MappedText> {
        self.spans("options")
            .into_iter()
            .map(|span| MappedText::of(&self.path, &self.text, span))
            .reduce(MappedText::join)
    }
}
