//! What one line asks of the kernel.

use super::draft::{Draft, Request, Verb};
use super::kernel;
use super::pitfalls::with_likelier_fix;
use super::refused::Refused;
use super::tokens::{self, Opt, Options, c_number, starts_with_digit};
use crate::set::Setting;
use crate::target::Target;
use crate::version::Version;

/// Ten minutes at the highest tick rate; a kernel with a lower one refuses less.
const MAX_BACKLOG_WAIT: u32 = 600_000;

/// The long options, by the release that brought them.
const LATER_OPTIONS: [(&str, Version); 5] = [
    ("loginuid-immutable", Version(2, 4, 0)),
    ("backlog_wait_time", Version(2, 4, 1)),
    ("reset-lost", Version(2, 7, 1)),
    ("signal", Version(3, 0, 0)),
    ("reset_backlog_wait_time_actual", Version(3, 0, 0)),
];

/// Something that an option does at once, even if a later part of its line is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// `-i` or `-c`.
    GoOnAfterErrors(char),
    Set(Setting, u32),
    DeleteAll {
        key: Option<String>,
    },
    Equivalence(String),
    /// An option that changes no rule and no setting, such as `-s` or `-m`, in full.
    Other(String),
}

impl Effect {
    /// A line that has this effect and no other.
    pub fn text(&self) -> String {
        match self {
            Effect::GoOnAfterErrors(letter) => format!("-{letter}"),
            Effect::Set(option @ Setting::LoginuidImmutable, _) => option.to_string(),
            Effect::Set(option, value) => format!("{option} {value}"),
            Effect::DeleteAll { key: None } => "-D".to_owned(),
            Effect::DeleteAll { key: Some(key) } => format!("-D -k {}", tokens::escape(key)),
            Effect::Equivalence(mounts) => format!("-q {}", tokens::escape(mounts)),
            Effect::Other(text) => text.clone(),
        }
    }

    /// Whether the state of the machine can make it fail. The longest wait is 600 s in ticks, of 10 ms at most.
    pub fn may_fail(&self) -> bool {
        matches!(self, Effect::Equivalence(_) | Effect::Other(_) | Effect::Set(Setting::BacklogWaitTime, 60_001..))
    }
}

/// One line as one release of auditctl reads it.
#[derive(Clone, Debug)]
pub struct Parsed {
    pub effects: Vec<Effect>,
    pub request: Result<Option<Request>, Refused>,
}

/// `tokens` are all that the text has.
pub fn parse(text: &str, tokens: &[String], target: &Target, auditctl: Version) -> Parsed {
    let tokens = tokens::kept(text, tokens, auditctl);
    let mut reader = Reader { text, tokens, auditctl, draft: Draft::new(target, auditctl), effects: Vec::new() };
    let request = match reader.read_options() {
        Ok(Next::Option) => reader.draft.finish().and_then(|request| {
            request.iter().try_for_each(|request| kernel::check(&request.rule))?;
            Ok(request)
        }),
        Ok(_) => Ok(None),
        Err(refused) => Err(refused),
    };
    Parsed { effects: reader.effects, request: request.map_err(|refused| with_likelier_fix(refused, text)) }
}

/// What auditctl does after an option.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Option,
    /// It stops reading, and refuses the line if anything is left.
    MustEnd,
    /// It stops reading, and ignores what is left.
    Done,
}

struct Reader<'a> {
    text: &'a str,
    tokens: &'a [String],
    auditctl: Version,
    draft: Draft<'a>,
    effects: Vec<Effect>,
}

impl Reader<'_> {
    fn read_options(&mut self) -> Result<Next, Refused> {
        let mut options = Options::new(self.tokens);
        let mut next = Next::Option;
        while let Some(option) = (next == Next::Option).then(|| options.next()).flatten() {
            next = self.apply(&option?)?;
        }
        match options.unread() {
            Some(unread) if next != Next::Done => Err(Refused::new(format!("`{unread}` belongs to no option"))),
            _ => Ok(next),
        }
    }

    fn apply(&mut self, option: &Opt<'_>) -> Result<Next, Refused> {
        let draft = &mut self.draft;
        match *option {
            // auditctl drops a rule with this long-gone action, and reports no error.
            Opt::Short('a' | 'A' | 'd', text) if text.ends_with(",possible") => return Ok(Next::Done),
            Opt::Short('a', text) => draft.start(Verb::Append, text),
            Opt::Short('A', text) => draft.start(Verb::Prepend, text),
            Opt::Short('d', text) => draft.start(Verb::Delete, text),
            Opt::Short('w', path) => draft.watch(Verb::Append, path),
            Opt::Short('W', path) => draft.watch(Verb::Delete, path),
            Opt::Short('S', calls) => draft.syscalls(calls, self.text),
            Opt::Short('F', field) => draft.field(field),
            Opt::Short('C', fields) => draft.comparison(fields),
            Opt::Short('p', letters) => draft.permissions(letters),
            Opt::Short('k', key) => draft.key(key),
            _ => {
                let (effect, next) = self.control(option)?;
                self.effects.push(effect);
                return Ok(next);
            }
        }?;
        Ok(Next::Option)
    }

    fn control(&self, option: &Opt<'_>) -> Result<(Effect, Next), Refused> {
        let level = |letter: char, text: &str| match text {
            "0" | "1" | "2" => Ok(c_number(text)),
            _ => Err(Refused::new(format!("`-{letter}` takes 0, 1 or 2, not `{text}`"))),
        };
        let number = |text: &str, limit: u32| match starts_with_digit(text) && c_number(text) <= limit {
            true => Ok(c_number(text)),
            false => Err(Refused::new(format!("`{text}` is not a number up to {limit}"))),
        };
        let other = || Effect::Other(self.text.trim_start().to_owned());
        let rest: Vec<&str> = self.tokens[1..].iter().map(String::as_str).collect();
        Ok(match (option, rest.as_slice()) {
            (Opt::Long(name, _), _) if LATER_OPTIONS.iter().any(|row| row.0 == *name && self.auditctl < row.1) => {
                return Err(Refused::new(format!("auditctl {} does not have this option", self.auditctl)));
            }
            (&Opt::Short(letter @ ('i' | 'c'), _), _) => (Effect::GoOnAfterErrors(letter), Next::MustEnd),
            (Opt::Short('e', text), _) => (Effect::Set(Setting::Enabled, level('e', text)?), Next::Option),
            (Opt::Short('f', text), _) => (Effect::Set(Setting::Failure, level('f', text)?), Next::Option),
            (Opt::Short('r', text), _) => (Effect::Set(Setting::RateLimit, number(text, u32::MAX)?), Next::Option),
            (Opt::Short('b', text), _) => (Effect::Set(Setting::BacklogLimit, number(text, u32::MAX)?), Next::Option),
            (Opt::Long("backlog_wait_time", text), _) => {
                (Effect::Set(Setting::BacklogWaitTime, number(text, MAX_BACKLOG_WAIT)?), Next::Option)
            }
            (Opt::Long("loginuid-immutable", _), _) => (Effect::Set(Setting::LoginuidImmutable, 1), Next::Done),
            (Opt::Short('D', _), []) => (Effect::DeleteAll { key: None }, Next::MustEnd),
            (Opt::Short('D', _), ["-k", key]) => (Effect::DeleteAll { key: Some((*key).to_owned()) }, Next::Done),
            (Opt::Short('q', mounts), _) if mounts.split(',').filter(|mount| !mount.is_empty()).count() == 2 => {
                (Effect::Equivalence((*mounts).to_owned()), Next::Done)
            }
            (Opt::Short('s' | 'l', _), [] | ["-i"])
            | (Opt::Short('l', _), ["-k", _])
            | (Opt::Short('m', _), [] | [_])
            | (Opt::Short('v', _), [])
            | (Opt::Short('t', _) | Opt::Long(..), _) => (other(), Next::Done),
            (Opt::Short('R', _), _) => return Err(Refused::new("a rule file cannot read another with `-R`")),
            (Opt::Short(letter, _), _) => {
                return Err(Refused::new(format!("auditctl does not take `-{letter}` with these arguments")));
            }
        })
    }
}
