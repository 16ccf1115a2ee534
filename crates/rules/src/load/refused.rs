//! Why a line is refused, and what to do about it.

use super::slips::{has_placeholder, odd_character};
use crate::code::Code;
use crate::source::{Diagnostic, Line};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refused {
    code: Code,
    cause: String,
    fix: Option<String>,
}

impl Refused {
    pub fn new(cause: impl Into<String>) -> Refused {
        Refused::of(Code::Syntax, cause)
    }

    pub fn of(code: Code, cause: impl Into<String>) -> Refused {
        Refused { code, cause: cause.into(), fix: None }
    }

    pub fn fix(self, fix: &str) -> Refused {
        Refused { fix: Some(fix.to_owned()), ..self }
    }

    pub fn suggest<'a>(self, word: &str, known: impl Iterator<Item = &'a str>) -> Refused {
        match crate::describe::suggestion(word, known) {
            Some(question) => self.fix(&question),
            None => self,
        }
    }

    /// Where the text shows a slip that is the likelier cause, the fix names that.
    pub fn explained_by(self, text: &str) -> Refused {
        let first_word = text.split(' ').find(|word| !word.is_empty()).unwrap_or("");
        match odd_character(text) {
            _ if has_placeholder(text.split(" #").next().unwrap_or(text)) => self.fix("fill in the template"),
            Some(fix) => self.fix(fix),
            None if text.contains(" #") => self.fix("move the comment to a line of its own"),
            None if matches!(first_word, "sudo" | "$") || first_word.ends_with("auditctl") => {
                self.fix("a rule file holds only auditctl's options")
            }
            None if first_word == "LIST_RULES:" => {
                self.fix("this is the listing of an auditctl before 2.3; use its rule file")
            }
            None if text.contains(" -k -") => self.fix("`-k` takes the next word for its key: put the key there"),
            None if text.ends_with(" \\") => self.fix("join the lines: a backslash does not continue one"),
            None => self,
        }
    }

    pub fn at(self, line: &Line) -> Diagnostic {
        Diagnostic { line: line.clone(), code: self.code, cause: self.cause, fix: self.fix }
    }
}
