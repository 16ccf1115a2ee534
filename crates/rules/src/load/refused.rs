//! Why a line is refused, and what to do about it.

use crate::code::Code;
use crate::source::{Diagnostic, Line};

/// The cause and the fix of a mistake, before it is given its line.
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
        match systoll_text::suggestion(word, known) {
            Some(question) => self.fix(&question),
            None => self,
        }
    }

    pub fn at(self, line: &Line) -> Diagnostic {
        Diagnostic { line: line.clone(), code: self.code, cause: self.cause, fix: self.fix }
    }
}
