//! The rule that auditctl builds up as it reads the options of one line.

use super::fields::{FieldReader, parse_perm, split_pair, unknown_field};
use super::refused::Refused;
use super::tokens::{c_number, starts_with_digit};
use super::{expansion, unknown_calls};
use crate::abi::{Abi, spelling};
use crate::calls::{CallTable, Kernels};
use crate::code::Code;
use crate::mask::{CALL_LIMIT, Mask};
use crate::names;
use crate::rule::{Action, Attr, Field, KEY_SEPARATOR, List, Op, Perm, Rule};
use crate::target::{PathFact, Target, without_trailing_slashes};
use crate::version::Version;

const MAX_FIELDS: usize = 63;
const MAX_KEY_BYTES: usize = 256;
const NAME_MAX: usize = 255;
/// These releases take `-A` for `-d`.
const PREPEND_DELETES: std::ops::RangeInclusive<Version> = Version(4, 0, 4)..=Version(4, 1, 0);

/// What a line does with its rule: `-a` or `-w`, `-A`, and `-d` or `-W`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Append,
    Prepend,
    Delete,
}

/// A rule as auditctl sends it to the kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub verb: Verb,
    pub rule: Rule,
    pub from_watch: bool,
    /// Whether newer releases choose calls for it by its `perm`.
    pub expands_perm: bool,
}

/// A rule whose line has been read only in part.
pub struct Draft<'a> {
    target: &'a Target,
    auditctl: Version,
    head: Option<(Verb, List, Action)>,
    from_watch: bool,
    has_perm_after_abi: bool,
    /// `None` until a `-S`, which leaves the mask to the list's default.
    mask: Option<Mask>,
    /// The table in which `-S` looks names up, once an `arch` or a `-S` has chosen it.
    abi: Option<Abi>,
    fields: Vec<Field>,
    key: String,
    /// How many fields came before a key that was written as a field in its own right.
    key_position: Option<usize>,
}

impl<'a> Draft<'a> {
    pub fn new(target: &'a Target, auditctl: Version) -> Draft<'a> {
        let (fields, key) = (Vec::new(), String::new());
        Draft {
            target,
            auditctl,
            head: None,
            from_watch: false,
            has_perm_after_abi: false,
            mask: None,
            abi: None,
            fields,
            key,
            key_position: None,
        }
    }

    /// `-a`, `-A` or `-d`.
    pub fn start(&mut self, verb: Verb, text: &str) -> Result<(), Refused> {
        let refused = || {
            let fix = "write an action (always, never) and a list (exit, task, user, exclude, filesystem, io_uring)";
            Refused::new(format!("`{text}` is not an action and a list")).fix(fix)
        };
        let (first, second) = text.split_once(',').ok_or_else(refused)?;
        let list_first = self.list_named(first).zip(Action::from_word(second));
        // After `-w`, auditctl reads only the order list,action.
        let action_first = self.list_named(second).zip(Action::from_word(first)).filter(|_| !self.from_watch);
        let (list, action) = list_first.or(action_first).ok_or_else(|| match text.contains("io_uring") {
            true => Refused::new(format!("auditctl {} has no io_uring list; it came with 3.1", self.auditctl)),
            false if text.contains("filesystem") && self.auditctl < Version(2, 8, 0) => {
                Refused::new(format!("auditctl {} has no filesystem list; it came with 2.8", self.auditctl))
            }
            false => refused(),
        })?;
        if self.head.is_some() && !(self.from_watch && list == List::Exit && verb != Verb::Delete) {
            return Err(Refused::new("a line can add or delete only one rule").fix("start a new line for each rule"));
        }
        if list == List::Task && self.mask.is_some() {
            return Err(Refused::of(Code::WrongList, "`-S` cannot be used on the task list"));
        }
        let deletes = verb == Verb::Prepend && PREPEND_DELETES.contains(&self.auditctl);
        self.head = Some((if deletes { Verb::Delete } else { verb }, list, action));
        Ok(())
    }

    fn list_named(&self, word: &str) -> Option<List> {
        match word {
            "entry" if self.auditctl < Version(3, 0, 0) => Some(List::Exit),
            "filesystem" if self.auditctl < Version(2, 8, 0) => None,
            _ => List::from_word(word).filter(|list| *list != List::Uring || self.auditctl >= Version(3, 1, 0)),
        }
    }

    /// `-w` or `-W`.
    pub fn watch(&mut self, verb: Verb, path: &str) -> Result<(), Refused> {
        if self.head.is_some() || (self.mask.is_some() && self.auditctl >= Version(4, 1, 2)) {
            return Err(Refused::new("a watch cannot follow `-a`, `-d`, `-S` or another watch")
                .fix("use `-F path=` or `-F dir=`"));
        }
        if !path.starts_with('/') {
            return Err(Refused::new(format!("the path `{path}` does not start with `/`")));
        }
        let path = if path.len() > 2 { without_trailing_slashes(path) } else { path };
        if path.len() >= 4096 || path.rsplit('/').next().is_some_and(|name| name.len() > NAME_MAX) {
            return Err(Refused::new("the path, or its last part, is too long"));
        }
        let watch = match self.target.facts.path(path) {
            fact if fact.is_directory() && self.target.is_settled(path) => Field::Dir,
            PathFact::File if self.target.later.is_none() => Field::Path,
            _ => Field::Watch,
        };
        self.head = Some((verb, List::Exit, Action::Always));
        self.fields = vec![watch(path.to_owned()), Field::Perm(Perm::ALL)];
        self.mask = Some(Mask::ALL);
        self.from_watch = true;
        Ok(())
    }

    /// `-S`, in this line.
    pub fn syscalls(&mut self, text: &str, line: &str) -> Result<(), Refused> {
        let list = self.head.map_or(List::Exit, |head| head.1);
        if !list.is_prioritised() {
            return Err(Refused::of(Code::WrongList, format!("`-S` cannot be used on the {list} list")));
        }
        let abi = self.abi.unwrap_or(self.target.machine.native());
        let mut mask = self.mask.unwrap_or_default();
        for name in text.split(',').filter(|name| !name.is_empty()) {
            let named = if list == List::Uring {
                names::uring_op(name, self.auditctl)
            } else {
                spelling::number(abi, name, self.auditctl)
            };
            match named.or_else(|| starts_with_digit(name).then(|| c_number(name))) {
                None if name == "all" => mask = Mask::ALL,
                Some(nr @ ..CALL_LIMIT) => mask.insert(nr),
                Some(bit @ ..2048) => mask |= CallTable::class_of_bit(&self.target.call_tables(Kernels::Target), bit),
                _ if list == List::Uring => {
                    return Err(Refused::of(Code::UnknownSyscall, format!("unknown io_uring operation `{name}`")));
                }
                _ => return Err(unknown_calls::refusal(line, name, abi, self.auditctl)),
            }
        }
        self.abi = Some(abi);
        self.mask = Some(mask);
        Ok(())
    }

    fn reader(&self, option: &str) -> Result<FieldReader<'a>, Refused> {
        let (_, list, _) = self.head.ok_or_else(|| Refused::new(format!("`{option}` must come after `-a` or `-w`")))?;
        Ok(FieldReader { target: self.target, auditctl: self.auditctl, list })
    }

    fn push(&mut self, field: Field) -> Result<(), Refused> {
        self.check_room()?;
        self.fields.push(field);
        Ok(())
    }

    fn check_room(&self) -> Result<(), Refused> {
        if self.fields.len() < MAX_FIELDS {
            Ok(())
        } else {
            Err(Refused::new(format!("a rule can have only {MAX_FIELDS} fields")))
        }
    }

    /// `-F`.
    pub fn field(&mut self, token: &str) -> Result<(), Refused> {
        let reader = self.reader("-F")?;
        if let Some(key) = token.strip_prefix("key=") {
            return self.add_key(key);
        }
        let pair = split_pair(token)?;
        if pair.name == "key" && pair.op.is_equality() && self.key.is_empty() {
            self.key(pair.value)?;
            self.key_position = Some(self.fields.len());
            return Ok(());
        }
        let field = reader.field(&pair)?;
        match field {
            Field::Number { attr: Attr::Arch, .. } if self.mask.is_some() => {
                return Err(Refused::new("`arch` must come before `-S`, and cannot be used with `-w`")
                    .fix("move `-F arch=` forward"));
            }
            Field::Number { attr: Attr::Arch, value, .. } => self.abi = Abi::from_audit_arch(value),
            Field::Perm(perm) => {
                self.has_perm_after_abi |= self.abi.is_some();
                if let Some(abi) = self.abi.filter(|_| self.auditctl >= expansion::SINCE) {
                    self.mask = Some(self.mask.unwrap_or_default() | expansion::added_calls(perm, abi, self.auditctl)?);
                }
            }
            _ => {}
        }
        self.push(field)
    }

    /// `-C`.
    pub fn comparison(&mut self, token: &str) -> Result<(), Refused> {
        self.push(self.reader("-C")?.comparison(token)?)
    }

    /// `-p`: it replaces every `perm` so far, or adds one, and never touches the mask.
    pub fn permissions(&mut self, letters: &str) -> Result<(), Refused> {
        let list = self.reader("-p")?.list;
        let perm = Field::Perm(parse_perm(letters)?);
        if self.fields.is_empty() || matches!(list, List::Uring | List::Filesystem) {
            return Err(Refused::new("`-p` must follow a watch or another field of the exit list"));
        }
        let mut earlier = self.fields.iter_mut().filter(|field| matches!(field, Field::Perm(_))).peekable();
        if earlier.peek().is_none() {
            return self.push(perm);
        }
        earlier.for_each(|field| *field = perm.clone());
        Ok(())
    }

    /// `-k`.
    pub fn key(&mut self, key: &str) -> Result<(), Refused> {
        self.reader("-k")?;
        self.check_key_is_allowed()?;
        self.add_key(key)
    }

    fn check_key_is_allowed(&self) -> Result<(), Refused> {
        let anchors = |field: &Field| {
            matches!(field, Field::Path(_) | Field::Dir(_) | Field::Perm(_) | Field::Exe { .. })
                || field.attr() == Some(Attr::FsType)
        };
        match self.mask.is_some() || self.fields.iter().any(anchors) {
            true => Ok(()),
            false => Err(Refused::new("a key needs a syscall, path, dir, perm or exe before it")
                .fix("add `-S all`, or drop the key")),
        }
    }

    fn add_key(&mut self, key: &str) -> Result<(), Refused> {
        if self.key_position.is_some() {
            return Err(Refused::new("the kernel takes only one key field").fix("give each key with `-k`"));
        }
        if key.contains(KEY_SEPARATOR) && self.auditctl >= Version(4, 2, 0) {
            return Err(Refused::new("a key cannot hold the character 0x01"));
        }
        if !self.key.is_empty() {
            self.key.push(KEY_SEPARATOR);
        }
        self.key.push_str(key);
        match self.key.len() <= MAX_KEY_BYTES {
            true => Ok(()),
            false => Err(Refused::new(format!("the keys are longer than {MAX_KEY_BYTES} bytes"))),
        }
    }

    /// The request that goes to the kernel, if the line makes one.
    pub fn finish(mut self) -> Result<Option<Request>, Refused> {
        let Some((verb, list, action)) = self.head else {
            return if self.mask.is_some() { Err(Refused::new("`-S` is given without `-a`")) } else { Ok(None) };
        };
        if !self.key.is_empty() {
            self.check_key_is_allowed()?;
            self.check_room()?;
            // auditctl parses the joined keys once more as a field, where an operator in them splits it.
            let as_field = format!("key={}", self.key);
            let pair = split_pair(&as_field)?;
            if (pair.name.as_str(), pair.op) != ("key", Op::Eq) {
                return Err(unknown_field(&pair.name).fix("remove the operator from the key"));
            }
            if list == List::Exclude && self.auditctl < Version(3, 1, 0) {
                return Err(Refused::of(Code::WrongList, "a key cannot be used on the exclude list"));
            }
        }
        if let (Some(position), List::User | List::Exclude) = (self.key_position, list) {
            // These lists give up at a key, so nothing after it is ever looked at.
            self.fields.truncate(position);
        }
        let expands_perm = self.has_perm_after_abi && self.mask != Some(Mask::ALL);
        let mask = self.mask.unwrap_or(if list == List::Task { Mask::EMPTY } else { Mask::ALL });
        let rule = Rule { list, action, mask, fields: self.fields, key: Some(self.key).filter(|key| !key.is_empty()) };
        Ok(Some(Request { verb, rule, from_watch: self.from_watch, expands_perm }))
    }
}
