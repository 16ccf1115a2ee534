//! From the records of the reference guest, which logs every probe, to the event that really happened.
//!
//! The interpreter is given that event and not the planned one, so a probe that goes astray costs only coverage.

use std::collections::BTreeSet;

use systoll_host::scratch::plain;
use systoll_linux::script::{BASE, PREPARATION};
use systoll_rules::abi::Abi;
use systoll_rules::cost::Caller;
use systoll_rules::event::{
    Call, Event, Name, NameType, Process, Returned, SystemState, Trigger, UringOp, Work, record,
};
use systoll_rules::interpret::unresolved;
use systoll_rules::rule::{Attr, Field};
use systoll_rules::set::RuleSet;
use systoll_rules::target::{is_within, parent_of};

use crate::job::{Probe, ProbeResult};
use crate::records::{Logged, PathRecord, SYSCALL_NUMBERS, SyscallRecord};
use crate::spec::{Operation, ProbeSpec, WORKER_PERSONALITY};

const TMPFS_MAGIC: u32 = 0x0102_1994;
const FIRST_NAMESPACE_INODE: u32 = 0xefff_ff00;

/// Everything is logged but the calls that only prepare a probe.
pub fn reference_rules() -> String {
    format!(
        "-a always,task -F pers={WORKER_PERSONALITY}\n\
         -a never,exit -F a3={PREPARATION}\n\
         -a never,exit -F arch=b64 -S mmap -F a0={BASE} -F a3=17\n\
         -a never,exit -F arch=b64 -S rt_sigaction,rt_sigprocmask -F a3=8\n\
         -a always,exit -S all\n"
    )
}

/// Each path that the rules name, plainly and as they spell it.
pub struct RulePaths {
    watches: BTreeSet<(String, String)>,
    trees: BTreeSet<(String, String)>,
    programs: BTreeSet<(String, String)>,
}

/// How the rules spell the paths that pass a test.
fn spellings<T: FromIterator<String>>(paths: &BTreeSet<(String, String)>, is_wanted: impl Fn(&str) -> bool) -> T {
    paths.iter().filter(|(plain, _)| is_wanted(plain)).map(|(_, spelling)| spelling.clone()).collect()
}

impl RulePaths {
    pub fn of(sets: &[RuleSet]) -> RulePaths {
        let collect = |path_of: fn(&Field) -> Option<&String>| {
            let fields = sets.iter().flat_map(|set| set.rules()).flat_map(|rule| &rule.fields);
            fields.filter_map(path_of).map(|path| (plain(path), path.clone())).collect()
        };
        RulePaths {
            watches: collect(
                |field| if let Field::Path(path) | Field::Watch(path) = field { Some(path) } else { None },
            ),
            trees: collect(|field| if let Field::Dir(path) = field { Some(path) } else { None }),
            programs: collect(
                |field| if let Field::Exe { path, .. } | Field::Path(path) = field { Some(path) } else { None },
            ),
        }
    }

    /// The probe's own event, then its worker's; either is missing if it did not happen.
    pub fn events(&self, spec: &ProbeSpec, probe: &Probe, reference: &ProbeResult) -> [Option<Event>; 2] {
        let event = |process: Process, trigger| {
            let forked_as = if spec.forks || matches!(trigger, Trigger::Worker { .. }) {
                process.clone()
            } else {
                Caller::RootDaemon.process()
            };
            Event {
                system: SystemState { watches_reversed: spec.replaced == 2, ..SystemState::default() },
                forked_as,
                process,
                trigger,
            }
        };
        if let Operation::Message(kind) = spec.operation {
            // The guest has no policy, so the sender has no label, whatever was planned.
            let sender = Process { labels: BTreeSet::new(), ..spec.process.clone() };
            return [reference.has_loose_record.then(|| event(sender, Trigger::UserMessage(kind))), None];
        }
        let Some((logged, call)) = reference.call.as_ref().zip(probe.call) else { return [None, None] };
        let Some((syscall, abi)) = logged.syscall.as_ref().zip(Abi::from_audit_arch(call.arch)) else {
            return [None, None];
        };
        let process = self.process(syscall, spec);
        let mut work = self.work(logged, syscall, spec);
        let mut inline_ops = Vec::new();
        if let Some((op, inline)) = logged.uring.as_ref().and_then(|inline| Some((inline.uring_op?, inline))) {
            let work = Work { names: std::mem::take(&mut work.names), ..self.work(logged, inline, spec) };
            inline_ops.push(UringOp { op, process: process.clone(), work });
        } else if reference.worker.is_some() {
            // The worker fills in the names that its submitter noted, but keeps the directories to itself.
            work.names.iter_mut().for_each(|name| name.trees.clear());
        }
        let worker = reference.worker.as_ref().and_then(|logged| {
            let syscall = logged.uring.as_ref()?;
            Some(event(
                process.clone(),
                Trigger::Worker { op: syscall.uring_op?, work: self.work(logged, syscall, spec) },
            ))
        });
        let call = Call { abi, nr: call.nr, args: call.args, open_how: spec.open_flags, inline_ops, work };
        [Some(event(process, Trigger::Call(call))), worker]
    }

    fn process(&self, syscall: &SyscallRecord, spec: &ProbeSpec) -> Process {
        let numbers = SYSCALL_NUMBERS
            .iter()
            .zip(syscall.numbers)
            .filter_map(|((attr, ..), value)| Some((*attr, value?)))
            .collect();
        let exe = spellings(&self.programs, |path| Some(path) == syscall.exe.as_deref());
        Process { numbers, groups: spec.process.groups.clone(), exe, labels: BTreeSet::new() }
    }

    fn work(&self, logged: &Logged, syscall: &SyscallRecord, spec: &ProbeSpec) -> Work {
        let returned = syscall.returned.map(|(value, success)| Returned { value, success });
        let succeeded = returned.is_some_and(|returned| returned.success);
        Work {
            returned,
            names: logged.paths.iter().map(|path| self.name(path, succeeded, spec)).collect(),
            address_family: logged.address_family,
            labels: BTreeSet::new(),
            side_record: logged.types.iter().copied().find(|kind| !record::is_companion(*kind)),
            sends_signal: logged.types.contains(&record::OBJ_PID),
        }
    }

    fn name(&self, record: &PathRecord, succeeded: bool, spec: &ProbeSpec) -> Name {
        let Some(file) = &record.file else { return unresolved() };
        // A call on a descriptor, or a worker, has no text for the name.
        let path = match (&record.name, record.role.as_str()) {
            (Some(name), _) => plain(name),
            (None, "PARENT") => parent_of(&spec.path).to_owned(),
            (None, _) => spec.path.clone(),
        };
        let numbers = [
            (Attr::Inode, file.inode),
            (Attr::DevMajor, file.device.0),
            (Attr::DevMinor, file.device.1),
            (Attr::ObjUid, file.owner.0),
            (Attr::ObjGid, file.owner.1),
            (Attr::FileType, file.mode & 0o170000),
            (Attr::FsType, TMPFS_MAGIC),
        ];
        Name {
            paths: spellings(&self.watches, |watched| watched == path),
            // What was mounted after the load is in no watched directory.
            trees: spellings(&self.trees, |tree| is_within(&path, tree) && file.inode < FIRST_NAMESPACE_INODE),
            numbers: numbers.into_iter().collect(),
            rdev: file.rdev,
            nametype: match record.role.as_str() {
                "DELETE" if succeeded => NameType::Delete,
                "CREATE" => NameType::Create,
                _ => NameType::Normal,
            },
        }
    }
}
