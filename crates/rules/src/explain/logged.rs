//! From the records of a logged event to what is known of it.

use std::collections::{BTreeMap, BTreeSet};

use systoll_formats::audit_log::{Event, Record};

use super::partial::{EventType, Location, PartialEvent, PathItem, acts_on_links, leads_through_descriptor, value_of};
use crate::abi::Abi;
use crate::event::{NameType, record};
use crate::names;
use crate::rule::{Attr, KEY_SEPARATOR, Label};
use crate::target::Target;

const OPENAT2: u32 = 1337;
const AT_FDCWD: u32 = 100u32.wrapping_neg();
const FAMILIES: [(&str, u32); 5] = [("local", 1), ("inet", 2), ("inet6", 10), ("netlink", 16), ("packet", 17)];
const SUBJECT: [Label; 3] = [Label::SubjUser, Label::SubjRole, Label::SubjType];
const OBJECT: [Label; 3] = [Label::ObjUser, Label::ObjRole, Label::ObjType];
/// Parts of the SELinux and AppArmor labels that container engines give.
const CONTAINER_LABELS: [&str; 6] =
    [":container_t:", ":svirt_lxc_net_t:", "docker-default", "cri-containerd.", "crio-default", "containers-default"];

/// An event as its records tell it.
pub struct LoggedEvent {
    /// Empty in the journal, which does not show it.
    pub stamp: String,
    pub partial: PartialEvent,
    /// `None` if the record was cut off before its key; `Some(None)` if it has none.
    pub key: Option<Option<String>>,
    /// The types of its records, each once.
    pub kinds: BTreeSet<u32>,
    pub(super) seconds: Option<i64>,
    pub(super) is_confined_to_container: bool,
}

struct Reader<'a> {
    event: &'a Event,
    target: &'a Target,
}

fn kind_of(record: &Record) -> Option<u32> {
    EventType::record(&record.kind).ok().map(EventType::head)
}

impl LoggedEvent {
    pub fn read(event: &Event, target: &Target) -> Result<LoggedEvent, String> {
        let reader = Reader { event, target };
        let alone = || event.records.iter().find(|record| !kind_of(record).is_some_and(record::is_companion));
        let head = reader.of_kind(record::SYSCALL).chain(reader.of_kind(record::URINGOP)).next().or_else(alone);
        let head = head.ok_or("these records belong to a SYSCALL record, which is missing; paste the whole event")?;
        let mut partial = PartialEvent::new(reader.event_type(head)?);
        reader.read_process(head, &mut partial);
        let mut key = None;
        if !matches!(partial.event_type, EventType::Record(_)) {
            reader.read_call(head, &mut partial);
            reader.read_files(head, &mut partial);
            let keys: Vec<String> = head.fields().values("key").filter_map(|key| head.fields().decoded(key)).collect();
            key = head.get("key").map(|_| keys.first().map(|_| keys.join(&KEY_SEPARATOR.to_string())));
        }
        let label = head.get("subj").unwrap_or_default();
        Ok(LoggedEvent {
            stamp: event.stamp.clone(),
            partial,
            key,
            kinds: event.records.iter().filter_map(kind_of).collect(),
            seconds: event.seconds(),
            is_confined_to_container: CONTAINER_LABELS.iter().any(|part| label.contains(part)),
        })
    }
}

impl<'a> Reader<'a> {
    fn of_kind(&self, kind: u32) -> impl Iterator<Item = &'a Record> + use<'a> {
        self.event.records.iter().filter(move |record| kind_of(record) == Some(kind))
    }

    /// The kernel writes hex without `0x`; ausearch writes it with, or a word.
    fn hex_number(&self, text: &str) -> Option<u32> {
        let digits = if self.event.records[0].fields().is_interpreted() { text.strip_prefix("0x")? } else { text };
        u64::from_str_radix(digits, 16).ok().map(|value| value as u32)
    }

    fn event_type(&self, head: &Record) -> Result<EventType, String> {
        let field = |name: &str| head.get(name).ok_or_else(|| format!("the {} record has no `{name}`", head.kind));
        match kind_of(head) {
            Some(record::SYSCALL) => {
                let arch = field("arch")?;
                let abi = names::machine(arch).or_else(|| Abi::from_audit_arch(u32::from_str_radix(arch, 16).ok()?));
                let machine = self.target.machine;
                let abi = abi.filter(|abi| machine.abis().contains(abi));
                let abi = abi
                    .ok_or_else(|| format!("`arch={arch}` is no ABI of {machine}; name that machine's with --arch"))?;
                let call = field("syscall")?;
                EventType::call(
                    abi,
                    call.strip_prefix("unknown-syscall(").map_or(call, |rest| rest.trim_end_matches(')')),
                )
            }
            Some(record::URINGOP) => {
                let name = field("uring_op")?;
                let op = name.parse().ok().or_else(|| names::uring_op(name, names::ANY_RELEASE));
                op.map(EventType::Operation).ok_or_else(|| format!("there is no io_uring operation `{name}`"))
            }
            _ => EventType::record(&head.kind),
        }
    }

    /// Those of the attributes that the record has, each under its word there.
    fn numbers<'b>(&self, record: &Record, words: impl Iterator<Item = (Attr, &'b str)>) -> BTreeMap<Attr, u32> {
        words.filter_map(|(attr, word)| Some((attr, value_of(attr, record.get(word)?, self.target)?))).collect()
    }

    fn read_process(&self, head: &Record, partial: &mut PartialEvent) {
        let plain = Attr::USER_IDS.into_iter().chain(Attr::GROUP_IDS).chain([Attr::Pid, Attr::Ppid]);
        partial.numbers = self.numbers(head, plain.map(|attr| (attr, attr.word())).chain([(Attr::Session, "ses")]));
        partial.exe = head.fields().text("exe");
        // A record has a label only where a security module gives one, and only SELinux's has parts.
        let parts: Vec<&str> = head.get("subj").map_or_else(Vec::new, |label| label.split(':').collect());
        if parts.len() >= SUBJECT.len() || (parts.is_empty() && head.get("key").is_some()) {
            let value = |index: usize| parts.get(index).map(|part| (*part).to_owned()).into_iter().collect();
            partial.labels.extend(SUBJECT.into_iter().enumerate().map(|(index, label)| (label, value(index))));
        }
    }

    fn read_call(&self, head: &Record, partial: &mut PartialEvent) {
        partial
            .numbers
            .extend(self.numbers(head, [Attr::Exit, Attr::Success].map(|attr| (attr, attr.word())).into_iter()));
        if head.get("success").is_none() && head.get("items").is_some() {
            partial.lacks.extend([Attr::Exit, Attr::Success]);
        }
        let personality = head.get("per").map_or(Some(0), |text| self.hex_number(text));
        let arguments =
            Attr::ARGUMENTS.map(|attr| (attr, head.get(attr.word()).and_then(|text| self.hex_number(text))));
        let numbers = arguments.into_iter().chain([(Attr::Pers, personality)]);
        partial.numbers.extend(numbers.filter_map(|(attr, value)| Some((attr, value?))));

        let how = self.of_kind(OPENAT2).find_map(|record| record.get("oflag"));
        let mode_in = |flags: &str| {
            let is_in = |word: &&str| flags.split('|').any(|flag| flag == *word);
            ["O_RDONLY", "O_WRONLY", "O_RDWR"].iter().position(is_in).map(|mode| mode as u32)
        };
        let in_words = how.into_iter().chain(["a1", "a2"].iter().filter_map(|name| head.get(name))).find_map(mode_in);
        partial.access_mode = in_words.or_else(|| u32::from_str_radix(how?, 8).ok().map(|flags| flags & 3));

        let family = self.of_kind(record::SOCKADDR).next().map(|record| {
            let word = record.get("saddr_fam").or(record.get("fam"));
            let named = FAMILIES.iter().find(|(name, _)| Some(*name) == word).map(|family| family.1);
            named.or(record.fields().address_family())
        });
        match family {
            Some(known) => partial.numbers.extend(known.map(|family| (Attr::SaddrFam, family))),
            // The record may only have been left out of what was pasted, unless the rest is there.
            None if self.event.records.len() > 1 => partial.lacks.extend([Attr::SaddrFam]),
            None => {}
        }
    }

    /// Whether relative names start from the working directory, and not from a descriptor.
    fn starts_from_cwd(&self, head: &Record, event_type: EventType) -> bool {
        let EventType::Call(abi, nr) = event_type else { return false };
        let descriptors: &[&str] = match abi.call_name(nr).unwrap_or_default() {
            "symlinkat" => &["a1"],
            "renameat" | "renameat2" | "linkat" | "move_mount" => &["a0", "a2"],
            "creat" | "stat" | "lstat" => &[],
            name if name.trim_end_matches(char::is_numeric).ends_with("at")
                || matches!(name, "statx" | "open_tree") =>
            {
                &["a0"]
            }
            _ => &[],
        };
        let is_cwd = |text: &str| text == "AT_FDCWD" || self.hex_number(text) == Some(AT_FDCWD);
        descriptors.iter().all(|name| head.get(name).is_some_and(is_cwd))
    }

    fn read_files(&self, head: &Record, partial: &mut PartialEvent) {
        let mut records: Vec<&Record> = self.of_kind(record::PATH).collect();
        // ausearch lists them last first.
        records.sort_by_cached_key(|record| record.fields().number("item", 10));
        // Two searches that overlap give a record twice.
        records.dedup();
        let name_of = |record: &Record| record.fields().text("name");
        let cwd = self.of_kind(record::CWD).find_map(|record| record.fields().text("cwd"));
        let from_cwd = self.starts_from_cwd(head, partial.event_type);
        // The kernel gives the working directory as the parent of a bare name, whatever the descriptor.
        let has_false_parent =
            !from_cwd && records.iter().filter_map(|record| name_of(record)).any(|name| !name.starts_with('/'));
        let succeeded = partial.numbers.get(&Attr::Success) == Some(&1);
        let path_item = |record: &&Record| {
            let role = record.get("nametype").or(record.get("objtype")).unwrap_or_default();
            let (numbers, rdev) = self.file_numbers(record);
            let is_link = numbers.get(&Attr::FileType).map(|kind| Some(*kind) == names::file_type("link"));
            let follows = !is_link.unwrap_or_else(|| acts_on_links(partial.event_type));
            let location = match (name_of(record), cwd.as_ref().filter(|_| from_cwd)) {
                // A record that was cut has no role.
                _ if record.get("inode").is_none() && !role.is_empty() => Location::NotFound,
                _ if role == "PARENT" && has_false_parent => Location::SomeDirectory,
                (Some(name), _) if leads_through_descriptor(&name) => Location::Unknown,
                (Some(name), _) if name.starts_with('/') => Location::At(name, follows),
                (Some(name), Some(cwd)) if !name.is_empty() => Location::At(format!("{cwd}/{name}"), follows),
                _ if role == "PARENT" => Location::SomeDirectory,
                (Some(name), _) if !matches!(name.rsplit('/').next(), Some("" | "." | "..")) => {
                    Location::Named(name.rsplit('/').next().unwrap_or_default().to_owned())
                }
                _ => Location::Unknown,
            };
            let nametype = match role {
                "DELETE" if succeeded => NameType::Delete,
                "CREATE" => NameType::Create,
                _ => NameType::Normal,
            };
            PathItem { location, nametype, is_parent: role == "PARENT", numbers, rdev, identity: None }
        };
        let mut files: Vec<PathItem> = records.iter().map(path_item).collect();
        let Some(items) = head.get("items").and_then(|items| items.parse::<usize>().ok()) else { return };
        if items > files.len() {
            files.push(PathItem::new(Location::Unknown));
        } else if records.iter().any(|record| record.get("obj").is_some()) {
            for (index, label) in OBJECT.into_iter().enumerate() {
                let parts =
                    records.iter().filter_map(|record| Some(record.get("obj")?.split(':').nth(index)?.to_owned()));
                partial.labels.insert(label, parts.collect());
            }
        }
        partial.files = Some(files);
    }

    fn file_numbers(&self, record: &Record) -> (BTreeMap<Attr, u32>, (u32, u32)) {
        let mut numbers =
            self.numbers(record, [(Attr::Inode, "inode"), (Attr::ObjUid, "ouid"), (Attr::ObjGid, "ogid")].into_iter());
        let device = |name: &str| record.fields().device(name);
        numbers.extend(
            device("dev").into_iter().flat_map(|(major, minor)| [(Attr::DevMajor, major), (Attr::DevMinor, minor)]),
        );
        let kind = |mode: &str| {
            u32::from_str_radix(mode, 8)
                .ok()
                .map(|mode| mode & 0o170000)
                .or_else(|| names::file_type(mode.split(',').next()?))
        };
        numbers.extend(record.get("mode").and_then(kind).map(|kind| (Attr::FileType, kind)));
        (numbers, device("rdev").unwrap_or_default())
    }
}
