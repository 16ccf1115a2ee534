//! Splitting a line into options, as auditctl and getopt do.

use super::refused::Refused;
use crate::version::Version;

/// Only spaces separate; a backslash escapes a space or a backslash, except in the first token.
pub fn split(line: &str) -> Vec<String> {
    if !line.contains('\\') {
        return line.split(' ').filter(|token| !token.is_empty()).map(str::to_owned).collect();
    }
    let mut tokens = vec![String::new()];
    let mut chars = line.trim_start_matches(' ').chars().peekable();
    while let Some(c) = chars.next() {
        let token = tokens.last_mut().expect("there is always a current token");
        match (c, chars.peek()) {
            ('\\', Some(' ' | '\\')) => token.extend(chars.next()),
            (' ', _) if token.is_empty() => {}
            (' ', _) => tokens.push(String::new()),
            _ => token.push(c),
        }
    }
    tokens.pop_if(|last| last.is_empty());
    tokens
}

/// Those of a line's tokens that this release keeps.
pub fn kept<'a>(line: &str, tokens: &'a [String], auditctl: Version) -> &'a [String] {
    // Its array of tokens is sized by the line's length, and the rest is dropped without a word.
    if auditctl < Version(4, 2, 0) { &tokens[..tokens.len().min(line.len() / 3 + 1)] } else { tokens }
}

/// The inverse of `split`, for one token.
pub fn escape(token: &str) -> String {
    token.replace('\\', "\\\\").replace(' ', "\\ ")
}

/// One option with its value, which is empty for a flag.
#[derive(Debug, PartialEq, Eq)]
pub enum Opt<'a> {
    Short(char, &'a str),
    Long(&'static str, &'a str),
}

const FLAGS: &str = "hicslDvt";
const WITH_VALUE: &str = "CefrbaAdSFmRwWkpq";
/// Each long option, and whether it takes a value.
const LONG: [(&str, bool); 5] = [
    ("loginuid-immutable", false),
    ("backlog_wait_time", true),
    ("reset-lost", false),
    ("reset_backlog_wait_time_actual", false),
    ("signal", true),
];

/// getopt over the tokens of one line.
pub struct Options<'a> {
    tokens: &'a [String],
    /// What is left of a token that holds several flags.
    cluster: &'a str,
    /// The first token that belongs to no option.
    pub stray: Option<&'a str>,
}

impl<'a> Options<'a> {
    pub fn new(tokens: &'a [String]) -> Options<'a> {
        Options { tokens, cluster: "", stray: None }
    }

    /// The first text that has not been read as an option.
    pub fn unread(&self) -> Option<&'a str> {
        self.stray.or(Some(self.cluster).filter(|rest| !rest.is_empty())).or(self.tokens.first().map(String::as_str))
    }

    fn take_token(&mut self) -> Option<&'a str> {
        self.tokens.split_off_first().map(String::as_str)
    }

    fn short(&mut self, letter: char) -> Result<Opt<'a>, Refused> {
        self.cluster = &self.cluster[letter.len_utf8()..];
        if FLAGS.contains(letter) {
            return Ok(Opt::Short(letter, ""));
        }
        if !WITH_VALUE.contains(letter) {
            return Err(Refused::new(format!("auditctl has no option `-{letter}`")));
        }
        let attached = Some(std::mem::take(&mut self.cluster)).filter(|value| !value.is_empty());
        let value = attached.or_else(|| self.take_token());
        value.map(|value| Opt::Short(letter, value)).ok_or_else(|| Refused::new(format!("`-{letter}` needs a value")))
    }

    fn long(&mut self, text: &'a str) -> Result<Opt<'a>, Refused> {
        let (prefix, attached) = text.split_once('=').map_or((text, None), |(prefix, value)| (prefix, Some(value)));
        let mut matching = LONG.iter().filter(|option| option.0.starts_with(prefix));
        match (matching.next(), matching.next(), attached) {
            (Some(&(name, false)), None, None) => Ok(Opt::Long(name, "")),
            (Some(&(name, true)), None, _) => {
                let value = attached.or_else(|| self.take_token());
                value
                    .map(|value| Opt::Long(name, value))
                    .ok_or_else(|| Refused::new(format!("`--{name}` needs a value")))
            }
            _ => Err(Refused::new(format!("auditctl has no option `--{text}`"))),
        }
    }
}

impl<'a> Iterator for Options<'a> {
    type Item = Result<Opt<'a>, Refused>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(letter) = self.cluster.chars().next() {
                return Some(self.short(letter));
            }
            let token = self.take_token()?;
            match token.strip_prefix('-') {
                Some("-") => return None,
                Some(long) if long.starts_with('-') => return Some(self.long(&long[1..])),
                Some(cluster) if !cluster.is_empty() => self.cluster = cluster,
                _ => self.stray = self.stray.or(Some(token)),
            }
        }
    }
}

/// C's `strtoul` and `strtol` with base 0, cut to 32 bits: hex, octal, a sign and trailing junk all pass.
pub fn c_number(text: &str) -> u32 {
    let (negative, text) = text.strip_prefix('-').map_or((false, text.trim_start_matches('+')), |rest| (true, rest));
    let (radix, digits) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hex) => (16, hex),
        None => (if text.starts_with('0') { 8 } else { 10 }, text),
    };
    let digits = digits.chars().map_while(|c| c.to_digit(radix));
    let value = digits.fold(0u64, |value, digit| value.saturating_mul(radix.into()).saturating_add(digit.into()));
    if negative { value.min(1 << 63).wrapping_neg() as u32 } else { value as u32 }
}

pub fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_c_reads_them() {
        let read =
            ["10", "010", "0x1F", "12abc", "09", "-1", "4294967296", "99999999999999999999999", "junk"].map(c_number);
        assert_eq!(read, [10, 8, 31, 12, 0, u32::MAX, 0, u32::MAX, 0]);
    }

    #[test]
    fn escapes_survive_a_round_trip() {
        let token = r"/a b\c\ d";
        assert_eq!(split(&format!("-w  {} ", escape(token))), ["-w", token]);
    }

    #[test]
    fn old_releases_drop_tokens_of_a_dense_line() {
        let line = "-S 1 -S 2 -S 3 -S 4 -S 5 -S 6";
        assert_eq!(kept(line, &split(line), Version(3, 0, 9)).len(), 10);
        assert_eq!(kept(line, &split(line), Version(4, 2, 0)).len(), 12);
    }
}
