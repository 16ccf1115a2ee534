//! Why a line is refused, and what to do about it.

use crate::source::{Diagnostic, Line, is_invisible};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refused {
    cause: String,
    fix: Option<String>,
}

impl Refused {
    pub fn new(cause: impl Into<String>) -> Refused {
        Refused { cause: cause.into(), fix: None }
    }

    pub fn fix(self, fix: &str) -> Refused {
        Refused { fix: Some(fix.to_owned()), ..self }
    }

    /// Offers the known word nearest to a mistyped one.
    pub fn suggest<'a>(self, word: &str, known: impl Iterator<Item = &'a str>) -> Refused {
        let nearest = known.map(|candidate| (strsim::damerau_levenshtein(word, candidate), candidate)).min();
        match nearest.filter(|(distance, _)| *distance <= 2 && *distance < word.len()) {
            Some((_, candidate)) => self.fix(&format!("did you mean `{candidate}`?")),
            None => self,
        }
    }

    /// Where the text shows a slip that is the likelier cause, the fix names that.
    pub fn explained_by(self, text: &str) -> Refused {
        let first_word = text.split(' ').find(|word| !word.is_empty()).unwrap_or("");
        match odd_character(text) {
            Some(fix) => self.fix(fix),
            None if text.contains(" #") => self.fix("move the comment to a line of its own"),
            None if first_word == "sudo" || first_word.ends_with("auditctl") => {
                self.fix("a rule file holds only auditctl's options")
            }
            None if text.contains("{{") || text.contains("<%") => self.fix("fill in the template"),
            None => self,
        }
    }

    pub fn at(self, line: &Line) -> Diagnostic {
        Diagnostic { line: line.clone(), cause: self.cause, fix: self.fix }
    }
}

/// The remedy for a character that looks like syntax, but that auditctl takes for plain text.
pub fn odd_character(text: &str) -> Option<&'static str> {
    text.chars().find_map(|c| match c {
        '\t' => Some("replace the tab: only spaces separate options"),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some("replace the long dash with `-`"),
        '"' | '\'' | '\u{2018}'..='\u{201f}' => {
            Some("remove the quotes: they become part of the value, and `\\ ` escapes a space")
        }
        _ if is_invisible(c) => Some("remove the invisible character: only plain spaces separate options"),
        _ => None,
    })
}
