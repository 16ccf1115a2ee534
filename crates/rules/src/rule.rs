//! One rule, as the kernel holds it.

use std::fmt;
use std::ops::BitOr;

use systoll_text::worded;

use crate::mask::Mask;
use crate::target::without_trailing_slashes;

/// An unset login id or session id.
pub const UNSET: u32 = u32::MAX;

/// The lowest result that the kernel takes for an error.
pub(crate) const FIRST_ERROR: u32 = 4095u32.wrapping_neg();

/// Joins several keys into the one string that the kernel keeps.
pub const KEY_SEPARATOR: char = '\u{1}';

worded!(
    /// One of the kernel's filter lists.
    List { Exit = "exit", Uring = "io_uring", Task = "task", User = "user", Exclude = "exclude", Filesystem = "filesystem" }
);

worded!(
    /// Whether a match logs the event or drops it.
    Action { Always = "always", Never = "never" }
);

worded!(
    /// A field's operator. They are in the order in which auditctl looks for them in a token.
    Op { Ne = "!=", Ge = ">=", Le = "<=", AllBits = "&=", Eq = "=", Gt = ">", Lt = "<", AnyBit = "&" }
);

worded!(
    /// A field that compares a number.
    Attr {
        Uid = "uid", Euid = "euid", Suid = "suid", Fsuid = "fsuid", Auid = "auid",
        Gid = "gid", Egid = "egid", Sgid = "sgid", Fsgid = "fsgid",
        Pid = "pid", Ppid = "ppid", Pers = "pers", Session = "sessionid", Arch = "arch",
        A0 = "a0", A1 = "a1", A2 = "a2", A3 = "a3", Exit = "exit", Success = "success", SaddrFam = "saddr_fam",
        MsgType = "msgtype", FsType = "fstype",
        DevMajor = "devmajor", DevMinor = "devminor", Inode = "inode", ObjUid = "obj_uid", ObjGid = "obj_gid",
        FileType = "filetype",
    }
);

worded!(
    /// A part of a security label.
    Label {
        SubjUser = "subj_user", SubjRole = "subj_role", SubjType = "subj_type", SubjSen = "subj_sen", SubjClr = "subj_clr",
        ObjUser = "obj_user", ObjRole = "obj_role", ObjType = "obj_type", ObjLevLow = "obj_lev_low", ObjLevHigh = "obj_lev_high",
    }
);

/// The pairs that `-C` can compare, in the order of the kernel's `AUDIT_COMPARE_*` values from 1 on.
#[rustfmt::skip]
pub(crate) const COMPARISONS: [(Attr, Attr); 25] = {
    use Attr::*;
    [
        (Uid, ObjUid), (Gid, ObjGid), (Euid, ObjUid), (Egid, ObjGid), (Auid, ObjUid), (Suid, ObjUid), (Sgid, ObjGid),
        (Fsuid, ObjUid), (Fsgid, ObjGid), (Uid, Auid), (Uid, Euid), (Uid, Fsuid), (Uid, Suid), (Fsuid, Auid),
        (Suid, Auid), (Euid, Auid), (Euid, Suid), (Euid, Fsuid), (Suid, Fsuid), (Gid, Egid), (Gid, Fsgid), (Gid, Sgid),
        (Egid, Fsgid), (Egid, Sgid), (Sgid, Fsgid),
    ]
};

impl List {
    /// Whether its rules count in `audit_n_rules`, without which no names are collected.
    pub fn is_counted(self) -> bool {
        matches!(self, List::Exit | List::Uring | List::Task)
    }

    /// Whether its rules take a priority from the shared counters.
    pub fn is_prioritised(self) -> bool {
        matches!(self, List::Exit | List::Uring)
    }
}

impl Op {
    /// `audit_comparator`: everything is unsigned and 32 bits wide.
    #[inline]
    pub fn holds(self, left: u32, right: u32) -> bool {
        match self {
            Op::Eq => left == right,
            Op::Ne => left != right,
            Op::Lt => left < right,
            Op::Le => left <= right,
            Op::Gt => left > right,
            Op::Ge => left >= right,
            Op::AnyBit => left & right != 0,
            Op::AllBits => left & right == right,
        }
    }

    pub fn is_equality(self) -> bool {
        matches!(self, Op::Eq | Op::Ne)
    }

    pub(crate) fn is_bitwise(self) -> bool {
        matches!(self, Op::AnyBit | Op::AllBits)
    }

    pub(crate) fn negated(self) -> Option<Op> {
        match self {
            Op::Eq => Some(Op::Ne),
            Op::Ne => Some(Op::Eq),
            Op::Lt => Some(Op::Ge),
            Op::Ge => Some(Op::Lt),
            Op::Gt => Some(Op::Le),
            Op::Le => Some(Op::Gt),
            Op::AnyBit | Op::AllBits => None,
        }
    }
}

impl Attr {
    pub const USER_IDS: [Attr; 5] = [Attr::Uid, Attr::Euid, Attr::Suid, Attr::Fsuid, Attr::Auid];
    pub const GROUP_IDS: [Attr; 4] = [Attr::Gid, Attr::Egid, Attr::Sgid, Attr::Fsgid];
    pub const ARGUMENTS: [Attr; 4] = [Attr::A0, Attr::A1, Attr::A2, Attr::A3];

    pub fn is_user_id(self) -> bool {
        Attr::USER_IDS.contains(&self) || self == Attr::ObjUid
    }

    pub(crate) fn is_group_id(self) -> bool {
        Attr::GROUP_IDS.contains(&self) || self == Attr::ObjGid
    }

    /// Whether it is a property of a collected name, of which a call can have several.
    pub fn is_of_name(self) -> bool {
        matches!(self, Attr::DevMajor | Attr::DevMinor | Attr::Inode | Attr::ObjUid | Attr::ObjGid | Attr::FileType)
    }

    /// Whether this test also looks at the supplementary groups.
    pub fn consults_groups(self, op: Op) -> bool {
        matches!(self, Attr::Gid | Attr::Egid) && op.is_equality()
    }
}

impl Label {
    pub(crate) fn is_of_subject(self) -> bool {
        self <= Label::SubjClr
    }

    pub(crate) fn is_level(self) -> bool {
        matches!(self, Label::SubjSen | Label::SubjClr | Label::ObjLevLow | Label::ObjLevHigh)
    }
}

/// A set of the `perm` letters r, w, x and a.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Perm(u8);

impl Perm {
    pub const NONE: Perm = Perm(0);
    pub const READ: Perm = Perm(4);
    pub const WRITE: Perm = Perm(2);
    pub(crate) const EXEC: Perm = Perm(1);
    pub(crate) const ATTR: Perm = Perm(8);
    pub const ALL: Perm = Perm(15);
    pub const LETTERS: [(Perm, char); 4] =
        [(Perm::READ, 'r'), (Perm::WRITE, 'w'), (Perm::EXEC, 'x'), (Perm::ATTR, 'a')];

    /// `ACC_MODE`: what an open with these flags counts as.
    pub fn of_open_flags(flags: u32) -> Perm {
        [Perm::READ, Perm::WRITE, Perm::READ | Perm::WRITE, Perm::READ | Perm::WRITE][flags as usize & 3]
    }

    /// As the kernel numbers them.
    pub fn bits(self) -> u32 {
        self.0.into()
    }

    pub(crate) fn from_bits(bits: u32) -> Perm {
        Perm(bits as u8 & Perm::ALL.0)
    }

    pub fn intersects(self, other: Perm) -> bool {
        self.0 & other.0 != 0
    }

    pub fn contains(self, other: Perm) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn letters(self) -> impl Iterator<Item = Perm> {
        Perm::LETTERS.into_iter().map(|letter| letter.0).filter(move |letter| self.intersects(*letter))
    }
}

impl BitOr for Perm {
    type Output = Perm;
    fn bitor(self, other: Perm) -> Perm {
        Perm(self.0 | other.0)
    }
}

impl fmt::Display for Perm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Perm::LETTERS.iter().filter(|letter| self.intersects(letter.0)).try_for_each(|letter| write!(f, "{}", letter.1))
    }
}

/// A comparison with one part of a security label, which only the security module can judge.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LabelTest {
    pub label: Label,
    pub op: Op,
    pub text: String,
}

/// One condition of a rule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Field {
    Number {
        attr: Attr,
        op: Op,
        value: u32,
    },
    /// An id given by name. `id` is `None` when the target's account files do not list it.
    Account {
        attr: Attr,
        op: Op,
        name: String,
        id: Option<u32>,
    },
    /// `-C`, with `left < right`, so an object's id is always on the right.
    Compare {
        left: Attr,
        op: Op,
        right: Attr,
    },
    Label(LabelTest),
    Perm(Perm),
    Exe {
        op: Op,
        path: String,
    },
    Path(String),
    Dir(String),
    /// `-w` on a path that is absent or unknown: `dir=` if it is a directory at load, else `path=`.
    Watch(String),
}

impl Field {
    /// The comparison with a known number that this field makes, if it makes one.
    pub fn as_number(&self) -> Option<(Attr, Op, u32)> {
        match *self {
            Field::Number { attr, op, value } | Field::Account { attr, op, id: Some(value), .. } => {
                Some((attr, op, value))
            }
            _ => None,
        }
    }

    pub fn attr(&self) -> Option<Attr> {
        match self {
            Field::Number { attr, .. } | Field::Account { attr, .. } => Some(*attr),
            _ => None,
        }
    }

    /// Every attribute that it looks at.
    pub fn attrs(&self) -> Vec<Attr> {
        match self {
            Field::Compare { left, right, .. } => vec![*left, *right],
            _ => self.attr().into_iter().collect(),
        }
    }

    /// The field as the kernel receives it, with a known account's name replaced by its id.
    pub fn resolved(&self) -> Field {
        self.as_number().map_or_else(|| self.clone(), |(attr, op, value)| Field::Number { attr, op, value })
    }

    /// Resolved, and with `path=`, `dir=` and `-w` alike.
    pub fn however_loaded(&self) -> Field {
        match self.watched_path() {
            Some(path) => Field::Watch(without_trailing_slashes(path).to_owned()),
            None => self.resolved(),
        }
    }

    /// Whether it is false for a call that collected no name. Object labels are not: they also try IPC objects.
    pub fn needs_name(&self) -> bool {
        match self {
            Field::Number { attr: Attr::FileType, op, .. } => *op == Op::Eq,
            Field::Number { attr, .. } | Field::Account { attr, .. } | Field::Compare { right: attr, .. } => {
                attr.is_of_name()
            }
            Field::Path(_) | Field::Dir(_) | Field::Watch(_) => true,
            Field::Label(_) | Field::Perm(_) | Field::Exe { .. } => false,
        }
    }

    /// The path that the kernel looks up for it: a watched one, or a program's.
    pub fn path(&self) -> Option<&str> {
        if let Field::Exe { path, .. } = self { Some(path) } else { self.watched_path() }
    }

    /// The path that it watches.
    pub fn watched_path(&self) -> Option<&str> {
        match self {
            Field::Path(path) | Field::Dir(path) | Field::Watch(path) => Some(path),
            _ => None,
        }
    }
}

/// The kernel's `audit_krule`: it matches a call of its mask for which all its fields hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    pub list: List,
    pub action: Action,
    pub mask: Mask,
    pub fields: Vec<Field>,
    pub key: Option<String>,
}

impl Rule {
    /// Whether the kernel keeps it in the inode hash. A `Watch` is there unless its path is a directory.
    pub fn is_hashed(&self) -> bool {
        self.fields.iter().any(|field| {
            matches!(field, Field::Path(_) | Field::Watch(_) | Field::Number { attr: Attr::Inode, op: Op::Eq, .. })
        })
    }

    /// Whether every syscall's exit walks past it.
    pub fn is_on_exit_list(&self) -> bool {
        self.list == List::Exit && !self.is_hashed()
    }

    pub fn arch_tests(&self) -> impl Iterator<Item = (Op, u32)> {
        self.fields.iter().filter_map(|field| match *field {
            Field::Number { attr: Attr::Arch, op, value } => Some((op, value)),
            _ => None,
        })
    }

    pub fn admits_arch(&self, arch: u32) -> bool {
        self.arch_tests().all(|(op, value)| op.holds(arch, value))
    }

    pub fn perms(&self) -> impl Iterator<Item = Perm> {
        self.fields.iter().filter_map(|field| match field {
            Field::Perm(perm) => Some(*perm),
            _ => None,
        })
    }

    pub fn needs_name(&self) -> bool {
        self.fields.iter().any(Field::needs_name)
    }

    pub fn watched_path(&self) -> Option<&str> {
        self.fields.iter().find_map(Field::watched_path)
    }

    /// The last part of the watched path.
    pub(crate) fn watched_name(&self) -> Option<&str> {
        self.watched_path()?.rsplit('/').next()
    }

    pub fn exe(&self) -> Option<&str> {
        self.fields.iter().find_map(|field| match field {
            Field::Exe { path, .. } => Some(path.as_str()),
            _ => None,
        })
    }

    /// The path whose removal takes the rule along. The kernel then writes a record with that path and the rule's key.
    pub fn tied_path(&self) -> Option<&str> {
        self.watched_path().or(self.exe())
    }

    /// All but what can differ between two loads of one line: its calls, and the kind of watch that a `-w` is.
    pub fn shape(&self) -> Rule {
        let fields = self.fields.iter().map(Field::however_loaded).collect();
        Rule { mask: Mask::EMPTY, fields, key: self.key.clone(), ..*self }
    }

    /// Whether the two do the same to an event that they match.
    pub fn has_effect_of(&self, other: &Rule) -> bool {
        self.action == other.action && self.key == other.key
    }

    /// The rule as the kernel compares it when it looks for a duplicate.
    pub fn resolved(&self) -> Rule {
        Rule { fields: self.fields.iter().map(Field::resolved).collect(), key: self.key.clone(), ..*self }
    }
}

/// A key for people to read: several are joined by commas.
pub fn show_key(key: &str) -> String {
    key.replace(KEY_SEPARATOR, ",")
}
