//! What the records of an event say of it. `audit log` reads millions, so each record is read once and little is copied.

use std::borrow::Cow;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use systoll_formats::audit_log::{Event, Fields, Record};

use super::partial::{EventType, Location, acts_on_links, leads_through_descriptor, value_of};
use crate::abi::Abi;
use crate::event::{NameType, record};
use crate::names;
use crate::rule::{Attr, KEY_SEPARATOR, Label};
use crate::target::Target;

const OPENAT2: u32 = 1337;
const AT_FDCWD: u32 = 100u32.wrapping_neg();
const MOST_RECENT: usize = 16;
const LINK: u32 = 0o120000;
const FILE_TYPE_BITS: u32 = 0o170000;
const FAMILIES: [(&str, u32); 5] = [("local", 1), ("inet", 2), ("inet6", 10), ("netlink", 16), ("packet", 17)];
const SUBJECT: [Label; 3] = [Label::SubjUser, Label::SubjRole, Label::SubjType];
const OBJECT: [Label; 3] = [Label::ObjUser, Label::ObjRole, Label::ObjType];
/// Parts of the SELinux and AppArmor labels that container engines give.
const CONTAINER_LABELS: [&str; 6] =
    [":container_t:", ":svirt_lxc_net_t:", "docker-default", "cri-containerd.", "crio-default", "containers-default"];

/// The attributes that are known, each with its value.
#[derive(Clone, Copy, Default)]
pub struct Values {
    known: u32,
    values: [u32; Attr::ALL.len()],
}

impl Values {
    #[inline]
    pub fn get(&self, attr: Attr) -> Option<u32> {
        (self.known >> attr as u32 & 1 == 1).then_some(self.values[attr as usize])
    }

    fn set(&mut self, attr: Attr, value: Option<u32>) {
        self.known |= u32::from(value.is_some()) << attr as u32;
        self.values[attr as usize] = value.unwrap_or(self.values[attr as usize]);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Attr, u32)> {
        Attr::ALL.iter().filter_map(|attr| Some((*attr, self.get(*attr)?)))
    }
}

/// One PATH record, or those that are missing.
#[derive(Clone, Default)]
pub struct RecordedName<'a> {
    item: Option<u32>,
    role: &'a str,
    /// As the call gave it, after the working directory where it starts from that. It is known also if the lookup failed.
    pub path: Option<Cow<'a, str>>,
    is_found: bool,
    is_false_parent: bool,
    follows: bool,
    pub nametype: NameType,
    pub numbers: Values,
    /// Without the type of file.
    pub permissions: Option<u32>,
    pub rdev: (u32, u32),
    label: Option<&'a str>,
    /// Of its record.
    pub bytes: usize,
}

impl RecordedName<'_> {
    /// Whether it is the directory in which the call makes or removes an entry.
    pub fn is_parent(&self) -> bool {
        self.role == "PARENT"
    }

    pub fn location(&self) -> Location<&str> {
        match self.path.as_deref() {
            // A record that was cut has no role.
            _ if !self.is_found && !self.role.is_empty() => Location::NotFound,
            _ if self.is_false_parent => Location::SomeDirectory,
            Some(path) if leads_through_descriptor(path) => Location::Unknown,
            Some(path) if path.starts_with('/') => Location::At(path, self.follows),
            _ if self.is_parent() => Location::SomeDirectory,
            path => match path.and_then(|path| path.rsplit('/').next()) {
                None | Some("" | "." | "..") => Location::Unknown,
                Some(name) => Location::Named(name),
            },
        }
    }
}

/// An event as its records tell it.
#[derive(Clone)]
pub struct Recorded<'a> {
    pub event_type: EventType,
    /// The process's ids, and the call's arguments and result. `Success` is 0 or 1.
    pub numbers: Values,
    has_no_result: bool,
    has_no_address: bool,
    pub exe: Option<Cow<'a, str>>,
    subject: Option<&'a str>,
    /// `None` if the record was cut off before its key; `Some(None)` if it has none.
    pub key: Option<Option<Cow<'a, str>>>,
    /// The two lowest bits of an open's flags, where they are not to be read from its arguments.
    pub access_mode: Option<u32>,
    /// In the order in which the call collected them.
    pub names: Vec<RecordedName<'a>>,
    /// How many the head announces.
    pub items: Option<usize>,
}

/// The number of a record's type.
#[inline]
pub fn kind_of(record: Record<'_>) -> Option<u32> {
    static KINDS: LazyLock<FxHashMap<&str, u32>> = LazyLock::new(|| {
        names::record_types().filter_map(|name| Some((name, names::record_type(name, names::ANY_RELEASE)?))).collect()
    });
    match record.kind {
        "SYSCALL" => Some(record::SYSCALL),
        "PATH" => Some(record::PATH),
        "CWD" => Some(record::CWD),
        "PROCTITLE" => Some(record::PROCTITLE),
        kind => KINDS.get(kind).copied().or_else(|| EventType::record(kind).ok().map(EventType::head)),
    }
}

/// The kernel writes hex without `0x`; ausearch writes it with, or a word.
fn hex_number(fields: Fields<'_>, text: &str) -> Option<u32> {
    let digits = if fields.is_interpreted() { text.strip_prefix("0x")? } else { text };
    u64::from_str_radix(digits, 16).ok().map(|value| value as u32)
}

#[inline]
fn number(attr: Attr, text: &str, target: &Target) -> Option<u32> {
    text.parse().ok().or_else(|| value_of(attr, text, target))
}

/// The fields of a head that are read only once the rest is known.
#[derive(Default)]
struct HeadText<'a> {
    arch: Option<&'a str>,
    call: Option<&'a str>,
    arguments: [Option<&'a str>; 4],
    personality: Option<&'a str>,
    has_result: bool,
}

/// What the last few records held. A busy log repeats its processes and its files, and to compare is quicker than to read.
#[derive(Default)]
pub struct Recent<'a> {
    processes: Vec<(Fields<'a>, Recorded<'a>)>,
    names: Vec<(Fields<'a>, RecordedName<'a>)>,
}

fn recalled<'a, T: Clone>(known: &mut Vec<(Fields<'a>, T)>, fields: Fields<'a>, read: impl FnOnce() -> T) -> T {
    if let Some((_, found)) = known.iter().find(|(own, _)| *own == fields) {
        return found.clone();
    }
    if known.len() == MOST_RECENT {
        known.clear();
    }
    known.push((fields, read()));
    known[known.len() - 1].1.clone()
}

impl<'a> Recorded<'a> {
    /// The target gives the ids of the accounts that `ausearch -i` names.
    pub fn read(event: Event<'a>, target: &Target) -> Result<Recorded<'a>, String> {
        Recorded::read_after(&mut Recent::default(), event, target)
    }

    pub fn read_after(recent: &mut Recent<'a>, event: Event<'a>, target: &Target) -> Result<Recorded<'a>, String> {
        let of_kind = |kind: u32| event.records().find(|record| kind_of(*record) == Some(kind));
        let alone = || event.records().find(|record| !kind_of(*record).is_some_and(record::is_companion));
        let head = of_kind(record::SYSCALL).or_else(|| of_kind(record::URINGOP)).or_else(alone);
        let head = head.ok_or("these records belong to a SYSCALL record, which is missing; paste the whole event")?;
        let (numbers, exe, subject, key, access_mode, names, items) = Default::default();
        let (event_type, has_no_result, has_no_address) = (EventType::Record(0), false, false);
        let mut recorded = Recorded {
            event_type,
            numbers,
            has_no_result,
            has_no_address,
            exe,
            subject,
            key,
            access_mode,
            names,
            items,
        };
        let is_call = matches!(kind_of(head), Some(record::SYSCALL | record::URINGOP));
        let mut text = HeadText::default();
        match head.fields().split_at_login().filter(|_| is_call) {
            Some((call, process)) => {
                recorded = recalled(&mut recent.processes, process, || {
                    recorded.read_head(process, is_call, target, &mut HeadText::default());
                    recorded
                });
                recorded.read_head(call, is_call, target, &mut text);
            }
            None => recorded.read_head(head.fields(), is_call, target, &mut text),
        }
        recorded.event_type = event_type_of(head, &text)?;
        if is_call {
            recorded.read_arguments(head.fields(), &text);
            let cwd = recorded.read_companions(event, target, recent);
            recorded.place_names(cwd.as_deref(), &text);
        }
        Ok(recorded)
    }

    /// Of a field that comes twice the first counts, since a later one may be in a user's message.
    fn read_head(&mut self, fields: Fields<'a>, is_call: bool, target: &Target, text: &mut HeadText<'a>) {
        for (name, value) in fields.pairs() {
            let attr = match name {
                "uid" => Attr::Uid,
                "euid" => Attr::Euid,
                "suid" => Attr::Suid,
                "fsuid" => Attr::Fsuid,
                "auid" => Attr::Auid,
                "gid" => Attr::Gid,
                "egid" => Attr::Egid,
                "sgid" => Attr::Sgid,
                "fsgid" => Attr::Fsgid,
                "pid" => Attr::Pid,
                "ppid" => Attr::Ppid,
                "ses" => Attr::Session,
                "exit" if is_call => Attr::Exit,
                _ => {
                    self.read_text(fields, name, value, is_call, text);
                    continue;
                }
            };
            if self.numbers.get(attr).is_none() {
                self.numbers.set(attr, number(attr, value, target));
            }
        }
    }

    #[inline]
    fn read_text(&mut self, fields: Fields<'a>, name: &str, value: &'a str, is_call: bool, text: &mut HeadText<'a>) {
        match name {
            "exe" if self.exe.is_none() => self.exe = fields.decoded(value),
            "subj" => self.subject = self.subject.or(Some(value)),
            _ if !is_call => {}
            "arch" => text.arch = Some(value),
            "syscall" | "uring_op" => text.call = Some(value),
            "a0" | "a1" | "a2" | "a3" => text.arguments[usize::from(name.as_bytes()[1] - b'0')] = Some(value),
            "per" => text.personality = Some(value),
            "items" => self.items = value.parse().ok(),
            "success" => {
                text.has_result = true;
                self.numbers.set(Attr::Success, ["no", "yes"].iter().position(|it| *it == value).map(|it| it as u32));
            }
            // ausearch gives each of several keys a field of its own.
            "key" => match (self.key.get_or_insert(None), fields.decoded(value)) {
                (Some(earlier), Some(key)) => earlier.to_mut().extend([KEY_SEPARATOR].into_iter().chain(key.chars())),
                (earlier @ None, key) => *earlier = key,
                _ => {}
            },
            _ => {}
        }
    }

    fn read_arguments(&mut self, fields: Fields<'_>, text: &HeadText<'_>) {
        self.has_no_result = !text.has_result && self.items.is_some();
        self.numbers.set(Attr::Pers, text.personality.map_or(Some(0), |text| hex_number(fields, text)));
        for (attr, argument) in Attr::ARGUMENTS.into_iter().zip(text.arguments) {
            self.numbers.set(attr, argument.and_then(|text| hex_number(fields, text)));
        }
        if fields.is_interpreted() {
            self.access_mode = text.arguments[1..3].iter().flatten().find_map(|flags| access_mode_in(flags));
        }
    }

    /// It returns the working directory.
    fn read_companions(&mut self, event: Event<'a>, target: &Target, recent: &mut Recent<'a>) -> Option<Cow<'a, str>> {
        let (mut cwd, mut has_address) = (None, false);
        for record in event.records() {
            match kind_of(record) {
                Some(record::PATH) => {
                    let name = recalled(&mut recent.names, record.fields(), || name_of(record, target));
                    self.names.push(RecordedName { bytes: record.bytes, ..name });
                }
                Some(record::CWD) => cwd = cwd.or_else(|| record.fields().decoded(record.get("cwd")?)),
                Some(record::SOCKADDR) => {
                    let word = || record.get("saddr_fam").or(record.get("fam"));
                    let named = || word().and_then(|word| FAMILIES.iter().find(|it| it.0 == word)).map(|it| it.1);
                    self.numbers.set(Attr::SaddrFam, record.fields().address_family().or_else(named));
                    has_address = true;
                }
                Some(OPENAT2) => {
                    let mode = |how| access_mode_in(how).or_else(|| Some(u32::from_str_radix(how, 8).ok()? & 3));
                    self.access_mode = record.get("oflag").and_then(mode).or(self.access_mode);
                }
                _ => {}
            }
        }
        // The record may only have been left out of what was pasted, unless the rest is there.
        self.has_no_address = !has_address && event.records().nth(1).is_some();
        // ausearch lists them last first, and two searches that overlap give a record twice.
        self.names.sort_by_key(|name| name.item);
        self.names.dedup_by(|a, b| a.item == b.item && a.path == b.path);
        cwd
    }

    fn place_names(&mut self, cwd: Option<&str>, text: &HeadText<'_>) {
        let is_relative = |name: &RecordedName<'_>| name.path.as_ref().is_some_and(|path| !path.starts_with('/'));
        let has_relative = self.names.iter().any(is_relative);
        let from_cwd = has_relative && self.starts_from_cwd(text);
        let succeeded = self.numbers.get(Attr::Success) == Some(1);
        for name in &mut self.names {
            // The kernel gives the working directory as the parent of a bare name, whatever the descriptor.
            name.is_false_parent = name.is_parent() && has_relative && !from_cwd;
            if let (Some(path), Some(cwd), true) = (name.path.as_deref(), cwd, from_cwd && is_relative(name))
                && !path.is_empty()
            {
                name.path = Some([cwd.trim_end_matches('/'), "/", path.trim_start_matches("./")].concat().into());
            }
            let is_link = name.numbers.get(Attr::FileType).map(|kind| kind == LINK);
            name.follows = name.is_found && !is_link.unwrap_or_else(|| acts_on_links(self.event_type));
            name.nametype = match name.role {
                "DELETE" if succeeded => NameType::Delete,
                "CREATE" => NameType::Create,
                _ => NameType::Normal,
            };
        }
        if !self.has_all_names() {
            self.names.push(RecordedName::default());
        }
    }

    /// Whether relative names start from the working directory, and not from a descriptor.
    fn starts_from_cwd(&self, text: &HeadText<'_>) -> bool {
        let EventType::Call(abi, nr) = self.event_type else { return false };
        let descriptors: &[usize] = match abi.call_name(nr).unwrap_or_default() {
            "symlinkat" => &[1],
            "renameat" | "renameat2" | "linkat" | "move_mount" => &[0, 2],
            "creat" | "stat" | "lstat" => &[],
            name if name.trim_end_matches(char::is_numeric).ends_with("at") => &[0],
            "statx" | "open_tree" => &[0],
            _ => &[],
        };
        let is_cwd = |at: &usize| {
            text.arguments[*at] == Some("AT_FDCWD") || self.numbers.get(Attr::ARGUMENTS[*at]) == Some(AT_FDCWD)
        };
        descriptors.iter().all(is_cwd)
    }

    fn has_all_names(&self) -> bool {
        self.items.is_some_and(|items| items <= self.names.iter().filter(|name| name.bytes > 0).count())
    }

    /// Whether it is known to have no value: the result of a call that never returns, the family where there is no address.
    pub fn lacks(&self, attr: Attr) -> bool {
        match attr {
            Attr::Exit | Attr::Success => self.has_no_result,
            _ => attr == Attr::SaddrFam && self.has_no_address,
        }
    }

    /// The values of one part of a label, if they are known: the process has one, and its files one each.
    pub fn label(&self, label: Label) -> Option<Vec<&'a str>> {
        if let Some(index) = SUBJECT.iter().position(|part| *part == label) {
            // A record has a label only where a security module gives one, and only SELinux's has parts.
            let Some(subject) = self.subject else { return self.key.as_ref().map(|_| Vec::new()) };
            return subject.split(':').nth(SUBJECT.len() - 1).map(|_| Vec::from_iter(subject.split(':').nth(index)));
        }
        let index = OBJECT.iter().position(|part| *part == label)?;
        let labels: Vec<&str> = self.names.iter().filter_map(|name| name.label).collect();
        let parts = labels.iter().filter_map(|label| label.split(':').nth(index));
        (!labels.is_empty() && self.has_all_names()).then(|| parts.collect())
    }

    pub fn is_confined_to_container(&self) -> bool {
        let is_unconfined = |label: &&str| label.starts_with("unconfined");
        let label = self.subject.filter(|label| !is_unconfined(label));
        label.is_some_and(|label| CONTAINER_LABELS.iter().any(|part| label.contains(part)))
    }
}

fn access_mode_in(flags: &str) -> Option<u32> {
    let is_in = |word: &&str| flags.split('|').any(|flag| flag == *word);
    ["O_RDONLY", "O_WRONLY", "O_RDWR"].iter().position(is_in).map(|mode| mode as u32)
}

fn event_type_of(head: Record<'_>, text: &HeadText<'_>) -> Result<EventType, String> {
    let lacking = |name: &str| format!("the {} record has no `{name}`", head.kind);
    match kind_of(head) {
        Some(record::SYSCALL) => {
            let arch = text.arch.ok_or_else(|| lacking("arch"))?;
            let abi =
                u32::from_str_radix(arch, 16).ok().and_then(Abi::from_audit_arch).or_else(|| names::machine(arch));
            let abi = abi.ok_or_else(|| format!("`arch={arch}` is no ABI that systoll knows"))?;
            let call = text.call.ok_or_else(|| lacking("syscall"))?;
            EventType::call(abi, call.strip_prefix("unknown-syscall(").map_or(call, |rest| rest.trim_end_matches(')')))
        }
        Some(record::URINGOP) => {
            let name = text.call.ok_or_else(|| lacking("uring_op"))?;
            let op = name.parse().ok().or_else(|| names::uring_op(name, names::ANY_RELEASE));
            op.map(EventType::Operation).ok_or_else(|| format!("there is no io_uring operation `{name}`"))
        }
        Some(kind) => Ok(EventType::Record(kind)),
        None => EventType::record(head.kind),
    }
}

fn name_of<'a>(record: Record<'a>, target: &Target) -> RecordedName<'a> {
    let (fields, mut name) = (record.fields(), RecordedName::default());
    for (field, value) in fields.pairs() {
        match field {
            "item" => name.item = value.parse().ok(),
            "name" => name.path = fields.decoded(value),
            "inode" => {
                name.is_found = true;
                name.numbers.set(Attr::Inode, number(Attr::Inode, value, target));
            }
            "dev" => {
                let (major, minor) = Fields::device_in(value).unzip();
                name.numbers.set(Attr::DevMajor, major);
                name.numbers.set(Attr::DevMinor, minor);
            }
            "mode" => {
                let in_words = || names::file_type(value.split(',').next()?);
                let mode = u32::from_str_radix(value, 8).ok();
                name.numbers.set(Attr::FileType, mode.map(|mode| mode & FILE_TYPE_BITS).or_else(in_words));
                let last = || u32::from_str_radix(value.rsplit(',').next()?, 8).ok();
                name.permissions = mode.or_else(last).map(|mode| mode & !FILE_TYPE_BITS);
            }
            "ouid" => name.numbers.set(Attr::ObjUid, number(Attr::ObjUid, value, target)),
            "ogid" => name.numbers.set(Attr::ObjGid, number(Attr::ObjGid, value, target)),
            "rdev" => name.rdev = Fields::device_in(value).unwrap_or_default(),
            "obj" => name.label = Some(value),
            // Only the file's capabilities follow.
            "nametype" | "objtype" => {
                name.role = value;
                break;
            }
            _ => {}
        }
    }
    name
}
