//! Events and outcomes in plain words.

use std::collections::BTreeSet;

use systoll_text::{listed, suggestion};

use crate::abi::Abi;
use crate::event::{Call, Event, Name, NameType, Process, SystemState, Trigger, Work};
use crate::interpret::Outcome;
use crate::names;
use crate::rule::{Attr, Field, Perm, Rule, UNSET, show_key};
use crate::set::Dependency;
use crate::target::is_within;

pub(crate) fn no_such_call(abi: Abi, name: &str) -> String {
    let question = suggestion(name, abi.call_names()).map(|question| format!("; {question}"));
    format!("{abi} has no syscall `{name}`{}", question.unwrap_or_default())
}

/// Calls by ABI, at most `limit` of each by name.
pub fn calls(calls: &BTreeSet<(Abi, u32)>, limit: usize) -> String {
    let abis: BTreeSet<Abi> = calls.iter().map(|call| call.0).collect();
    let of_abi = |abi: Abi| {
        let numbers: Vec<u32> = calls.iter().filter(|call| call.0 == abi).map(|call| call.1).collect();
        let assigned: Vec<u32> = numbers.iter().copied().filter(|nr| abi.call_name(*nr).is_some()).collect();
        let numbers = if assigned.is_empty() { numbers } else { assigned };
        let mut shown: Vec<String> = numbers.iter().take(limit).map(|nr| abi.show_call(*nr)).collect();
        shown.extend((numbers.len() > limit).then(|| format!("{} more", numbers.len() - limit)));
        format!("{} on {abi}", listed(&shown))
    };
    abis.into_iter().map(of_abi).collect::<Vec<_>>().join("; ")
}

/// Tells an event, naming the values that are unusual or that `rules` look at.
pub fn event(event: &Event, rules: &[&Rule]) -> String {
    let looked_at = rules.iter().flat_map(|rule| &rule.fields).flat_map(Field::attrs);
    let describer = Describer { looked_at: looked_at.collect(), system: &event.system, rules };
    let who = describer.process(&event.process);
    let mut text = match &event.trigger {
        Trigger::Call(call) => format!("{who} {}", describer.call(call, &event.process)),
        Trigger::Worker { op, work } => {
            format!("an io_uring worker of {who} runs {}{}", names::show_uring_op(*op), describer.work(work))
        }
        Trigger::UserMessage(kind) => format!("{who} sends a {} message", names::show_record_type(*kind)),
        Trigger::Record(kind) => format!("{who} causes a {} record", names::show_record_type(*kind)),
    };
    let mut circumstances = describer.circumstances();
    if event.forked_as != event.process {
        circumstances.push(format!("it was forked as {}", describer.process(&event.forked_as)));
    }
    if !circumstances.is_empty() {
        text += &format!(" ({})", circumstances.join("; "));
    }
    text
}

/// Tells what was logged; `other` is the outcome to tell it from.
pub fn outcome(outcome: &Outcome, other: &Outcome) -> String {
    let mut steps = outcome.written.iter().zip(&other.written);
    let Some((own, other)) = steps.clone().find(|(own, other)| own != other).or(steps.next_back()) else {
        return String::new();
    };
    if own.records.is_empty() {
        return "not logged".to_owned();
    }
    let mut text =
        own.key.as_deref().map_or("logged with no key".to_owned(), |key| format!("logged with key {}", show_key(key)));
    let lacking: Vec<String> =
        other.records.difference(&own.records).map(|kind| names::show_record_type(*kind)).collect();
    if !lacking.is_empty() {
        text += &format!(", without its {} record{}", listed(&lacking), if lacking.len() > 1 { "s" } else { "" });
    } else if own.files < other.files {
        text += ", without the file's inode, owner and mode";
    }
    text
}

pub fn value(attr: Attr, value: u32) -> String {
    let name = match attr {
        Attr::Auid | Attr::Session if value == UNSET => Some("unset".to_owned()),
        Attr::Exit => names::errno_name(value.wrapping_neg()).map(|name| format!("-{name}")),
        Attr::FileType => Some(names::file_type_name(value).unwrap_or("unknown").to_owned()),
        Attr::FsType => Some(names::fs_type_name(value).map_or_else(|| format!("{value:#x}"), str::to_owned)),
        Attr::A0 | Attr::A1 | Attr::A2 | Attr::A3 | Attr::Pers if value > 9 => Some(format!("{value:#x}")),
        _ => None,
    };
    name.unwrap_or_else(|| value.to_string())
}

/// Puts the parts of one event into words.
struct Describer<'a> {
    looked_at: BTreeSet<Attr>,
    system: &'a SystemState,
    rules: &'a [&'a Rule],
}

impl Describer<'_> {
    fn numbers(&self, numbers: &crate::event::Numbers, candidates: &[Attr]) -> Vec<String> {
        let is_told =
            |attr: &&Attr| self.looked_at.contains(attr) || numbers.unusual().any(|unusual| unusual == **attr);
        candidates.iter().filter(is_told).map(|attr| format!("{attr}={}", value(*attr, numbers.get(*attr)))).collect()
    }

    fn process(&self, process: &Process) -> String {
        // Saved and filesystem ids usually follow the effective ones, and are then not worth a word.
        let follows = |attr: &Attr| {
            let leader = match attr {
                Attr::Suid | Attr::Fsuid => Attr::Euid,
                Attr::Sgid | Attr::Fsgid => Attr::Egid,
                _ => return false,
            };
            !self.looked_at.contains(attr) && process.numbers.get(*attr) == process.numbers.get(leader)
        };
        let own =
            Attr::USER_IDS.into_iter().chain(Attr::GROUP_IDS).chain([Attr::Pid, Attr::Ppid, Attr::Session, Attr::Pers]);
        let mut traits = self.numbers(&process.numbers, &own.filter(|attr| !follows(attr)).collect::<Vec<_>>());
        traits.extend(process.groups.iter().map(|gid| format!("supplementary group {gid}")));
        traits.extend(process.exe.iter().map(|path| format!("exe={path}")));
        traits.extend(process.labels.iter().map(|test| format!("{}{}{}", test.label, test.op, test.text)));
        if traits.is_empty() { "a process".to_owned() } else { format!("a process with {}", traits.join(", ")) }
    }

    fn call(&self, call: &Call, process: &Process) -> String {
        let name = call.abi.show_call(call.nr);
        let mut text = format!("calls {name} ({})", call.abi);
        let flags = match name.as_str() {
            "open" => Some(call.args[1]),
            "openat" => Some(call.args[2]),
            "openat2" => Some(call.open_how),
            _ => None,
        };
        if let Some(flags) = flags.filter(|_| self.rules.iter().any(|rule| rule.perms().next().is_some())) {
            text += [" for reading", " for writing", " for reading and writing"][(flags as usize & 3).min(2)];
        }
        let arguments = Attr::ARGUMENTS
            .into_iter()
            .zip(call.args)
            .filter(|(attr, arg)| self.looked_at.contains(attr) || (*arg != 0 && flags.is_none()));
        let arguments: Vec<String> = arguments.map(|(attr, arg)| format!("{attr}={}", value(attr, arg))).collect();
        if !arguments.is_empty() {
            text += &format!(" with {}", arguments.join(", "));
        }
        text += &self.work(&call.work);
        for inline in &call.inline_ops {
            text += &format!("; inside it, io_uring runs {}", names::show_uring_op(inline.op));
            if inline.process != *process {
                text += &format!(" as {}", self.process(&inline.process));
            }
            text += &self.work(&inline.work);
        }
        text
    }

    fn work(&self, work: &Work) -> String {
        let files: Vec<String> = work.names.iter().map(|name| self.name(name)).collect();
        let mut clauses = Vec::new();
        clauses.extend(work.address_family.map(|family| format!("uses an address of family {family}")));
        clauses.extend(
            work.labels.iter().map(|test| format!("meets an object with {}{}{}", test.label, test.op, test.text)),
        );
        clauses.extend(work.sends_signal.then(|| "signals another process".to_owned()));
        clauses
            .extend(work.side_record.map(|kind| format!("writes a side record ({})", names::show_record_type(kind))));
        let result_counts = self.looked_at.contains(&Attr::Exit) || self.looked_at.contains(&Attr::Success);
        clauses.extend(match work.returned {
            None => Some("never returns".to_owned()),
            Some(returned) if !returned.success => Some(format!("fails with {}", value(Attr::Exit, returned.value))),
            Some(returned) => {
                (result_counts || returned.value != 0).then(|| format!("succeeds with result {}", returned.value))
            }
        });
        let on = if files.is_empty() { String::new() } else { format!(" on {}", listed(&files)) };
        if clauses.is_empty() { on } else { format!("{on}, which {}", listed(&clauses)) }
    }

    fn name(&self, name: &Name) -> String {
        let is_tree = |path: &&String| {
            self.rules.iter().flat_map(|rule| &rule.fields).all(|field| *field != Field::Path((*path).clone()))
        };
        let deepest = name.trees.iter().filter(is_tree).max_by_key(|tree| tree.len());
        let (mut text, place) = match (name.paths.as_slice(), deepest) {
            ([path], _) => (path.clone(), Some(path)),
            ([], Some(tree)) => (format!("a file under {tree}"), Some(tree)),
            ([], None) => ("an unwatched file".to_owned(), None),
            (paths, _) => (format!("one file that is both {} (by a link)", listed(paths)), None),
        };
        let mut traits = self.numbers(
            &name.numbers,
            &[Attr::FileType, Attr::ObjUid, Attr::ObjGid, Attr::Inode, Attr::DevMajor, Attr::DevMinor, Attr::FsType],
        );
        let dirs = self
            .rules
            .iter()
            .flat_map(|rule| &rule.fields)
            .filter_map(|field| if let Field::Dir(dir) = field { Some(dir) } else { None });
        let left: BTreeSet<&String> =
            dirs.filter(|dir| place.is_some_and(|place| is_within(place, dir)) && !name.trees.contains(*dir)).collect();
        traits.extend(
            left.iter().map(|dir| format!("no longer part of {dir}, after a move, a mount or a symbolic link")),
        );
        traits.extend(match name.nametype {
            NameType::Normal => None,
            NameType::Delete => Some("which the call deletes or renames".to_owned()),
            NameType::Create => Some("which the call creates".to_owned()),
        });
        if !traits.is_empty() {
            text += &format!(" ({})", traits.join(", "));
        }
        text
    }

    fn circumstances(&self) -> Vec<String> {
        let system = self.system;
        let mut told: Vec<String> = system.missing.iter().map(|dep| format!("{dep} was missing at load")).collect();
        told.extend(system.directories.iter().map(|path| format!("{path} was a directory at load")));
        told.extend(system.removed_programs.iter().map(|path| format!("the directory of {path} has been removed")));
        told.extend(system.unresolved_labels.iter().map(|test| format!("the policy does not know {}", test.text)));
        for field in self.rules.iter().flat_map(|rule| &rule.fields).collect::<BTreeSet<_>>() {
            if let Field::Account { attr, name, id: None, .. } = field {
                let account = Dependency::account(*attr, name);
                told.extend(system.accounts.get(&account).map(|id| format!("{account} has id {id}")));
            }
        }
        told.extend(system.watches_reversed.then(|| {
            "the file has been replaced since the load, which can reverse the order of its watches".to_owned()
        }));
        told.extend(
            (system.added_classes != Perm::NONE)
                .then(|| format!("on a kernel that counts this call as perm={}", system.added_classes)),
        );
        told.extend(system.exe_rebound.iter().map(|path| {
            format!("{path} has been replaced, and some kernels then take it for the `exe` of its watches")
        }));
        told.extend(
            system
                .forked_before_load
                .then(|| "the process is older than the rules, so their task list never saw it".to_owned()),
        );
        told.extend(
            (system.records_this_second > 0)
                .then(|| format!("after {} records in the same second", system.records_this_second)),
        );
        told
    }
}
