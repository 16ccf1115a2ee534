//! The set that every lint is given.

use crate::calls::CallTable;
use crate::rule::{Attr, Field};
use crate::set::{Entry, RuleSet};
use crate::source::{Line, Source};
use crate::target::Target;

/// The set as if its load went past every refused line, so that one run finds all the mistakes.
pub struct Subject<'a> {
    pub source: &'a Source,
    pub set: &'a RuleSet,
    pub target: &'a Target,
    pub tables: &'a [CallTable; 2],
    /// The index of the line at which the real load stops.
    pub stop: Option<usize>,
}

impl Subject<'_> {
    pub fn entries(&self) -> impl Iterator<Item = (usize, &Entry)> {
        self.set.entries.iter().enumerate()
    }

    pub fn lines(&self, entries: impl IntoIterator<Item = usize>) -> Vec<Line> {
        entries.into_iter().map(|entry| line_of(&self.set.entries[entry]).clone()).collect()
    }

    /// The last line that gives this option.
    pub fn control(&self, option: &str) -> Option<&Line> {
        let control = self.set.controls.iter().rfind(|control| control.text.split(' ').next() == Some(option))?;
        Some(&self.source.lines[control.order])
    }
}

pub fn line_of(entry: &Entry) -> &Line {
    &entry.lines[0]
}

/// Which of a call's arguments the field tests.
pub fn argument_of(field: &Field) -> Option<usize> {
    Attr::ARGUMENTS.iter().position(|attr| field.attr() == Some(*attr))
}
