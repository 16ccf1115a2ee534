//! `-F` and `-C`: from a token to a field, with auditctl's checks.

use super::refused::Refused;
use super::tokens::{c_number, starts_with_digit};
use crate::abi::{Abi, Machine};
use crate::code::Code;
use crate::names;
use crate::rule::{Attr, COMPARISONS, Field, Label, LabelTest, List, Op, Perm, UNSET};
use crate::target::Target;
use crate::version::Version;

const PATH_MAX: usize = 4096;
const AF_MAX: u32 = 46;
const OTHER_FIELDS: [&str; 5] = ["path", "dir", "perm", "exe", "key"];
/// The fields that came after 2.4, by their release.
const LATER_FIELDS: [(&str, Version); 3] =
    [("exe", Version(2, 5, 0)), ("sessionid", Version(2, 7, 0)), ("fstype", Version(2, 8, 0))];

/// A `-F` token, split.
pub struct Pair<'a> {
    /// In lower case.
    pub name: String,
    pub op: Op,
    pub value: &'a str,
}

/// The operator is sought anywhere in the token, two-character ones first.
pub fn split_pair(token: &str) -> Result<Pair<'_>, Refused> {
    let op = Op::ALL.iter().find(|op| token.contains(op.word()));
    let found = op.and_then(|op| token.split_once(op.word()).map(|(name, value)| (name, *op, value)));
    match found {
        None => {
            Err(Refused::new(format!("`{token}` has no operator")).fix("write a field as name=value, with no spaces"))
        }
        Some(("", ..)) => Err(Refused::new(format!("`{token}` has no field name"))),
        Some((_, _, "")) => Err(Refused::new(format!("`{token}` has no value"))),
        Some((name, op, value)) => Ok(Pair { name: name.to_ascii_lowercase(), op, value }),
    }
}

fn attr_named(name: &str) -> Option<Attr> {
    Attr::from_word(name).or((name == "loginuid").then_some(Attr::Auid))
}

pub fn unknown_field(name: &str) -> Refused {
    let known = Attr::ALL.iter().map(|attr| attr.word()).chain(Label::ALL.iter().map(|label| label.word()));
    Refused::new(format!("unknown field `{name}`")).suggest(name, known.chain(OTHER_FIELDS))
}

pub fn parse_perm(letters: &str) -> Result<Perm, Refused> {
    let refused =
        || Refused::new(format!("`{letters}` is no permission")).fix("use up to four of the letters r, w, x and a");
    let letter =
        |c: char| Perm::LETTERS.iter().find(|letter| letter.1 == c.to_ascii_lowercase()).map(|letter| letter.0);
    let perm = letters.chars().try_fold(Perm::NONE, |perm, c| Some(perm | letter(c)?));
    perm.filter(|_| letters.len() <= 4).ok_or_else(refused)
}

/// Reads the fields of one line.
pub struct FieldReader<'a> {
    pub target: &'a Target,
    pub auditctl: Version,
    pub list: List,
}

impl FieldReader<'_> {
    pub fn field(&self, pair: &Pair<'_>) -> Result<Field, Refused> {
        let Pair { name, op, value } = pair;
        if let Some((_, since)) = LATER_FIELDS.iter().find(|row| row.0 == name && self.auditctl < row.1) {
            return Err(Refused::new(format!(
                "auditctl {} has no field `{name}`; it came with {since}",
                self.auditctl
            )));
        }
        let text = || match value.len() > PATH_MAX {
            true => Err(Refused::new(format!("the value of `{name}` is longer than {PATH_MAX} bytes"))),
            false => Ok((*value).to_owned()),
        };
        let field = match (name.as_str(), attr_named(name), Label::from_word(name)) {
            (_, Some(attr), _) => self.number_field(attr, *op, value)?,
            (_, _, Some(label)) => Field::Label(LabelTest { label, op: *op, text: text()? }),
            ("path", ..) => Field::Path(text()?),
            ("dir", ..) => Field::Dir(text()?),
            ("exe", ..) => Field::Exe { op: *op, path: text()? },
            ("perm", ..) => Field::Perm(parse_perm(value)?),
            ("field_compare", ..) => {
                let known = (c_number(value) as usize).checked_sub(1).and_then(|index| COMPARISONS.get(index));
                let &(left, right) =
                    known.ok_or_else(|| Refused::new(format!("`{value}` is no comparison")).fix("use -C"))?;
                Field::Compare { left, op: *op, right }
            }
            _ => return Err(unknown_field(name)),
        };
        self.check_list(name, &field)?;
        self.check_operator(name, *op, &field)?;
        Ok(field)
    }

    pub fn comparison(&self, token: &str) -> Result<Field, Refused> {
        let sides = [Op::Ne, Op::Eq].iter().find_map(|op| token.split_once(op.word()).map(|(a, b)| (a, *op, b)));
        let (a, op, b) =
            sides.ok_or_else(|| Refused::of(Code::BadOperator, format!("`-C {token}` needs `=` or `!=`")))?;
        let attr = |name: &str| attr_named(&name.to_ascii_lowercase()).ok_or_else(|| unknown_field(name));
        let (a, b) = (attr(a)?, attr(b)?);
        if self.list != List::Exit {
            return Err(Refused::of(Code::WrongList, "`-C` works only on the exit list"));
        }
        match COMPARISONS.contains(&(a.min(b), a.max(b))) {
            true => Ok(Field::Compare { left: a.min(b), op, right: a.max(b) }),
            false => Err(Refused::new(format!("`{a}` cannot be compared with `{b}`"))
                .fix("compare two user ids, or two group ids")),
        }
    }

    fn number_field(&self, attr: Attr, op: Op, text: &str) -> Result<Field, Refused> {
        let unsigned = starts_with_digit(text).then(|| c_number(text));
        let signed = starts_with_digit(text.strip_prefix('-').unwrap_or(text)).then(|| c_number(text));
        let unset = (text == "unset").then_some(UNSET);
        let account = |id: Option<&u32>| Ok(Field::Account { attr, op, name: text.to_owned(), id: id.copied() });
        let (value, expected) = match attr {
            _ if attr.is_user_id() && signed.or(unset).is_none() => return account(self.target.facts.users.get(text)),
            _ if attr.is_group_id() && unsigned.is_none() => return account(self.target.facts.groups.get(text)),
            _ if attr.is_user_id() => (signed.or(unset), "a user"),
            Attr::Exit => {
                let negative = text.strip_prefix('-').and_then(names::errno).map(u32::wrapping_neg);
                (signed.or(negative).or_else(|| names::errno(text)), "a number or an error name such as -EACCES")
            }
            Attr::A0 | Attr::A1 | Attr::A2 | Attr::A3 => (signed, "a number"),
            Attr::Session => (signed.or(unset).or(Some(0)), "a number"),
            Attr::SaddrFam if self.auditctl < Version(3, 0, 0) => return Err(unknown_field(attr.word())),
            Attr::SaddrFam => (Some(c_number(text)).filter(|family| *family < AF_MAX), "an address family's number"),
            Attr::MsgType if names::record_type(text, self.auditctl).is_none() && unsigned.is_none() => {
                let refused = Refused::new(format!("auditctl {} knows no record type `{text}`", self.auditctl));
                return Err(match names::record_type(text, names::ANY_RELEASE) {
                    Some(number) => refused.fix(&format!("write its number, {number}")),
                    None => refused.suggest(text, names::record_types()),
                });
            }
            Attr::MsgType => (unsigned.or_else(|| names::record_type(text, self.auditctl)), "a record type"),
            Attr::FileType => (names::file_type(text), "one of file, dir, link, fifo, socket, character and block"),
            Attr::FsType => {
                let magic = unsigned.or_else(|| names::fs_type(text, self.auditctl));
                (magic.filter(|magic| *magic != u32::MAX), "a filesystem's magic number, tracefs or debugfs")
            }
            Attr::Arch => (self.arch(text).map(Abi::audit_arch), "an architecture of this target, such as b64 or b32"),
            _ => (unsigned, "a number"),
        };
        let value = value.ok_or_else(|| Refused::new(format!("`{attr}` needs {expected}, and `{text}` is none")))?;
        Ok(Field::Number { attr, op, value })
    }

    fn arch(&self, text: &str) -> Option<Abi> {
        let [native, compat] = self.target.machine.abis();
        match text.to_ascii_lowercase().as_str() {
            "b64" => Some(native),
            "b32" => Some(compat).filter(|_| self.target.machine != Machine::Ppc64le),
            _ if starts_with_digit(text) => Abi::from_audit_arch(c_number(text)),
            _ => names::machine(text).or_else(|| Abi::from_audit_arch(c_number(&format!("0x{text}")))),
        }
    }

    fn check_list(&self, name: &str, field: &Field) -> Result<(), Refused> {
        let of_object = matches!(field, Field::Label(test) if !test.label.is_of_subject());
        let lists: &[List] = match (field, field.attr()) {
            (Field::Perm(_), _) if self.auditctl >= Version(4, 0, 0) => &[List::Exit, List::Exclude],
            (Field::Path(_) | Field::Dir(_) | Field::Perm(_), _) => &[List::Exit],
            (_, Some(Attr::Exit | Attr::Success | Attr::Ppid | Attr::FileType)) => &[List::Exit],
            (_, Some(Attr::DevMajor | Attr::DevMinor | Attr::Inode)) => &[List::Exit],
            _ if of_object => &[List::Exit],
            (_, Some(Attr::MsgType)) => &[List::Exclude, List::User],
            (_, Some(Attr::Session)) => &[List::Exit, List::Exclude, List::User],
            (_, Some(Attr::FsType)) => &[List::Filesystem],
            _ => &[List::Exit, List::Uring, List::Task, List::User, List::Exclude],
        };
        let works_on_exclude = match field {
            _ if self.auditctl < Version(2, 7, 0) => field.attr() == Some(Attr::MsgType),
            Field::Exe { .. } => self.auditctl >= Version(3, 0, 0),
            Field::Label(_) => true,
            _ => matches!(field.attr(), Some(Attr::Pid | Attr::Uid | Attr::Gid | Attr::Auid | Attr::MsgType)),
        };
        let old_exclude = self.list == List::Exclude && self.auditctl < Version(3, 1, 0);
        match lists.contains(&self.list) && (works_on_exclude || !old_exclude) {
            true => Ok(()),
            false => Err(Refused::of(Code::WrongList, format!("`{name}` cannot be used on the {} list", self.list))),
        }
    }

    /// auditctl's checks and the kernel's (`audit_field_valid`) together.
    fn check_operator(&self, name: &str, op: Op, field: &Field) -> Result<(), Refused> {
        let only_equality = (op.is_equality(), "only `=` and `!=`");
        let (allowed, which) = match (field, field.as_number()) {
            (Field::Path(_) | Field::Dir(_) | Field::Perm(_), _) => (op == Op::Eq, "only `=`"),
            (Field::Exe { .. }, _) if self.auditctl < Version(3, 0, 0) => (op == Op::Eq, "only `=`"),
            (Field::Exe { .. } | Field::Compare { .. }, _) => only_equality,
            (Field::Label(test), _) if !test.label.is_level() => only_equality,
            (_, Some((Attr::Arch | Attr::FsType | Attr::FileType | Attr::Inode, ..))) => only_equality,
            (_, Some((Attr::Auid, _, UNSET))) => (op.is_equality(), "only `=` and `!=` with the unset id"),
            (_, Some((attr, _, UNSET))) if attr.is_user_id() || attr.is_group_id() => {
                return Err(Refused::new(format!(
                    "the kernel refuses the unset id for `{name}`; only auid can be unset"
                )));
            }
            (_, Some((Attr::A0 | Attr::A1 | Attr::A2 | Attr::A3 | Attr::Pers | Attr::DevMinor, ..))) => (true, ""),
            _ => (!op.is_bitwise(), "no bit test"),
        };
        if allowed {
            Ok(())
        } else {
            Err(Refused::of(Code::BadOperator, format!("`{name}` takes {which}, not `{op}`")))
        }
    }
}
