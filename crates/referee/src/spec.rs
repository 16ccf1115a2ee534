//! From what one process is to do to its probe: fixtures, and a script of raw calls.

use std::fmt;

use systoll_host::scratch::{Node, ScratchRoot, plain};
use systoll_linux::netlink;
use systoll_linux::script::Step;
use systoll_rules::abi::{Abi, Machine};
use systoll_rules::event::{Numbers, Process, record};
use systoll_rules::rule::{Attr, UNSET};
use systoll_rules::target::parent_of;

use crate::arguments::{self, Arg};
use crate::job::{Fixture, FixtureKind, HOME, Probe};
use crate::records::CallUnderTest;
use crate::script::{AT_FDCWD, Calls, FD};
use crate::uring::{self, MKDIRAT, OPENAT, Sqe, UNLINKAT};

/// As a pointer it is unmapped, as a descriptor or a pid it is negative, and as flags it makes no sense.
const JUNK: u32 = 0xffff_f00d;
/// For kill, which takes a small negative number as a process group: some probe may lead that.
const NO_GROUP: u32 = 0x8000_f00d;
const STRANGER: u32 = 65_533;
/// The personality with which a probe starts io_uring workers, so that the reference can log those alone.
pub const WORKER_PERSONALITY: u32 = 0x0004_0000;
const AF_UNIX: u32 = 1;
const AF_INET6: u32 = 10;

/// The way in which a call is made to fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Fault {
    #[default]
    None,
    /// EACCES, mostly.
    Denied,
    /// EPERM.
    Immutable,
    /// ENOENT.
    Missing,
    /// EFAULT, EBADF or EINVAL.
    BadArguments,
    /// A link that may not be followed, which writes an ANOM_LINK record.
    ProtectedLink,
}

/// What a probe does to be logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Call(Abi, u32),
    /// An operation's number, and whether to force it onto a worker thread.
    Uring {
        op: u32,
        on_worker: bool,
    },
    /// A user message of this type.
    Message(u32),
}

/// What one process is to do, as whom, and to which file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProbeSpec {
    pub process: Process,
    /// Whether it forks once it has its ids, so that the task list sees them.
    pub forks: bool,
    pub operation: Operation,
    /// Arguments that must have these values.
    pub args: [Option<u32>; 4],
    pub open_flags: u32,
    pub address_family: Option<u32>,
    /// The file in question, and its owner and type where they matter.
    pub path: String,
    pub file: Numbers,
    pub replaced: u8,
    pub fault: Fault,
}

impl ProbeSpec {
    pub fn new(operation: Operation, process: Process) -> ProbeSpec {
        let (path, file) = (format!("{HOME}/file"), Numbers::default());
        ProbeSpec {
            process,
            forks: false,
            operation,
            args: [None; 4],
            open_flags: 0,
            address_family: None,
            path,
            file,
            replaced: 0,
            fault: Fault::None,
        }
    }

    /// `None` if it cannot be done without harm to the scratch root, on which later probes depend.
    pub fn probe(&self, machine: Machine, scratch_root: &ScratchRoot) -> Option<Probe> {
        let program = self.process.exe.first().map(|path| plain(path));
        let is_runnable = program.as_ref().is_none_or(|path| {
            scratch_root.node(path) == Some(Node::File) && !["/etc/passwd", "/etc/group"].contains(&&**path)
        });
        let script =
            if let Operation::Call(abi, _) = self.operation { Calls::making(abi) } else { Calls::native(machine) };
        let mut builder = Builder {
            spec: self,
            scratch_root,
            script,
            probe: Probe { program, ..Probe::default() },
            writes_login: false,
        };
        let steps = match self.operation {
            Operation::Call(abi, nr) => builder.call(abi, nr)?,
            Operation::Uring { op, on_worker } => builder.uring(op, on_worker)?,
            Operation::Message(kind) => builder.message(kind),
        };
        builder.take_ids();
        let mut probe = Probe { script: builder.script.script, ..builder.probe };
        probe.script.steps.extend(self.forks.then_some(Step::Fork).into_iter().chain(steps));
        (is_runnable && probe.script.assemble().is_some()).then_some(probe)
    }
}

impl fmt::Display for ProbeSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.operation {
            Operation::Call(abi, nr) => {
                let width = if abi.is_32_bit() { "32-bit " } else { "" };
                write!(f, "{width}{}", abi.call_name(nr).map_or_else(|| format!("call {nr}"), str::to_owned))
            }
            Operation::Uring { op, on_worker } => {
                write!(f, "io_uring operation {op}{}", if on_worker { " on a worker" } else { "" })
            }
            Operation::Message(kind) => write!(f, "a user message of type {kind}"),
        }?;
        if self.path.starts_with(HOME) { Ok(()) } else { write!(f, " on {}", self.path) }
    }
}

struct Builder<'a> {
    spec: &'a ProbeSpec,
    scratch_root: &'a ScratchRoot,
    script: Calls,
    probe: Probe,
    writes_login: bool,
}

impl Builder<'_> {
    fn prepare(&mut self, name: &str, args: &[u64]) {
        self.script.prepare(name, args);
    }

    fn login_id(&self) -> String {
        self.spec.process.numbers.get(Attr::Auid).to_string()
    }

    fn open_login_file(&mut self) {
        let path = self.script.string(&format!("{HOME}/proc/self/loginuid"));
        self.prepare("open", &[path, 1]);
    }

    /// The process keeps root's capabilities whatever its ids, unless it is meant to be denied.
    fn take_ids(&mut self) {
        let process = &self.spec.process;
        let id = |attr| u64::from(process.numbers.get(attr));
        if process.numbers.get(Attr::Auid) != UNSET && !self.writes_login {
            // These go first, while descriptor 3 is still free.
            let later = std::mem::take(&mut self.script.steps);
            let id = self.login_id();
            let (text, length) = (self.script.string(&id), id.len());
            self.open_login_file();
            self.prepare("write", &[FD, text, length as u64]);
            self.prepare("close", &[FD]);
            self.script.steps.extend(later);
        }
        if !process.groups.is_empty() {
            let groups = self.script.words(&process.groups.iter().copied().collect::<Vec<_>>());
            self.prepare("setgroups", &[process.groups.len() as u64, groups]);
        }
        const PR_SET_SECUREBITS: u64 = 28;
        const NO_SETUID_FIXUP: u64 = 4;
        self.prepare("prctl", &[PR_SET_SECUREBITS, NO_SETUID_FIXUP]);
        for (all, filesystem, [real, effective, saved, fs]) in [
            ("setresgid", "setfsgid", Attr::GROUP_IDS.map(id)),
            ("setresuid", "setfsuid", [Attr::Uid, Attr::Euid, Attr::Suid, Attr::Fsuid].map(id)),
        ] {
            self.prepare(all, &[real, effective, saved]);
            if fs != effective {
                self.prepare(filesystem, &[fs]);
            }
        }
        let for_workers =
            if matches!(self.spec.operation, Operation::Uring { .. }) { WORKER_PERSONALITY.into() } else { 0 };
        if id(Attr::Pers) | for_workers != 0 {
            self.prepare("personality", &[id(Attr::Pers) | for_workers]);
        }
        if self.spec.fault == Fault::Denied {
            const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
            let (header, none) = (self.script.words(&[CAPABILITY_VERSION_3, 0]), self.script.words(&[0; 6]));
            self.prepare("capset", &[header, none]);
        }
    }

    /// Arranges the file in question, and gives the address of its path.
    fn file(&mut self, kind: FixtureKind, may_move: bool) -> Option<u64> {
        let ProbeSpec { path, file, fault, .. } = self.spec;
        let is_rules_directory = self.scratch_root.node(path) == Some(Node::Directory);
        let kind = match (kind, file.get(Attr::FileType), fault) {
            (FixtureKind::Program, _, _) if is_rules_directory && !may_move => FixtureKind::Directory,
            _ if is_rules_directory || self.probe.program.as_ref() == Some(path) => return None,
            (_, _, Fault::Missing) => FixtureKind::Absent,
            (_, _, Fault::ProtectedLink) | (FixtureKind::Program, 0o120000, _) => {
                // A file of its own, since the call may truncate it.
                self.probe.fixtures.push(Fixture::new(&format!("{HOME}/linked"), FixtureKind::Program));
                FixtureKind::Link(format!("{HOME}/linked"))
            }
            (FixtureKind::Program, 0o040000, _) => FixtureKind::Directory,
            // Opening a pipe would wait for its other end.
            (FixtureKind::Program, 0o010000, _) if self.opens() => return None,
            (FixtureKind::Program, kind @ (0o010000 | 0o020000 | 0o060000 | 0o140000), _) => {
                FixtureKind::Special(kind, (240, 0))
            }
            (kind, ..) => kind,
        };
        let is_plain = matches!(kind, FixtureKind::Program | FixtureKind::Directory);
        let owner = (file.get(Attr::ObjUid), file.get(Attr::ObjGid));
        let own = Fixture {
            owner,
            replaced: if kind == FixtureKind::Program { self.spec.replaced } else { 0 },
            ..Fixture::new(path, kind)
        };
        let parent = Fixture { owner, ..Fixture::new(parent_of(path), FixtureKind::Directory) };
        self.probe.fixtures.extend(match fault {
            Fault::Denied => [Fixture { mode: 0, ..own }, Fixture { mode: 0o555, ..parent }],
            Fault::Immutable => [Fixture { immutable: is_plain, ..own }, Fixture { immutable: true, ..parent }],
            Fault::ProtectedLink => {
                [Fixture { owner: (STRANGER, STRANGER), ..own }, Fixture { mode: 0o1777, ..parent }]
            }
            _ => [own, parent],
        });
        Some(self.script.string(path))
    }

    fn opens(&self) -> bool {
        let Operation::Call(abi, nr) = self.spec.operation else { return true };
        let name = abi.call_name(nr).unwrap_or_default();
        name.starts_with("open")
            || matches!(name, "creat" | "acct" | "swapon")
            || arguments::of(name).is_some_and(|args| matches!(args[0], Arg::Opened { .. }))
    }

    /// A socket address, with its family and length.
    fn address(&mut self, call: &str) -> Option<(u32, u64, u64)> {
        let by_length = self.spec.args[2].map(|length| if length == 28 { AF_INET6 } else { 2 });
        let family = self.spec.address_family.or(by_length).unwrap_or(if matches!(call, "bind" | "socketcall") {
            AF_UNIX
        } else {
            2
        });
        let mut bytes = (family as u16).to_le_bytes().to_vec();
        match family {
            AF_UNIX => bytes.extend(self.spec.path.bytes().chain([0])),
            // Port 9 of the guest's own loopback.
            AF_INET6 => bytes.extend([0, 9].into_iter().chain([0; 19]).chain([1, 0, 0, 0, 0])),
            _ => bytes.extend([0, 9, 127, 0, 0, 1].into_iter().chain([0; 8])),
        }
        if family == AF_UNIX && self.probe.fixtures.is_empty() {
            self.file(FixtureKind::Absent, true)?;
        }
        Some((family, self.script.bytes(&bytes), bytes.len() as u64))
    }

    fn argument(&mut self, arg: Arg, call: &str) -> Option<u64> {
        let may_move = call.starts_with("rename") || call.starts_with("unlink");
        let script = &mut self.script;
        Some(match arg {
            Arg::Number(value) => value.into(),
            Arg::Cwd => AT_FDCWD.into(),
            Arg::Existing => self.file(FixtureKind::Program, may_move)?,
            Arg::New => self.file(FixtureKind::Absent, true)?,
            Arg::EmptyDirectory => self.file(FixtureKind::Directory, true)?,
            Arg::Link => self.file(FixtureKind::Link("target".to_owned()), true)?,
            Arg::Elsewhere => {
                let path = format!("{HOME}/elsewhere");
                self.probe.fixtures.insert(0, Fixture::new(&path, FixtureKind::Absent));
                self.script.string(&path)
            }
            Arg::Opened { writable } => {
                let path = self.file(FixtureKind::Program, false)?;
                self.prepare("open", &[path, 2 * u64::from(writable)]);
                FD
            }
            Arg::OpenFlags => self.spec.open_flags.into(),
            Arg::OpenHow => script.words(&[self.spec.open_flags, 0, 0, 0, 0, 0]),
            Arg::Buffer => script.bytes(&[0; 320]),
            Arg::AttributeName => script.string("trusted.systoll"),
            Arg::Socket => {
                let family = self.address(call)?.0;
                self.prepare("socket", &[if [AF_UNIX, AF_INET6].contains(&family) { family.into() } else { 2 }, 2, 0]);
                FD
            }
            Arg::Address => self.address(call)?.1,
            Arg::AddressLength => self.address(call)?.2,
            Arg::SocketArguments => {
                let words = [Arg::Socket, Arg::Address, Arg::AddressLength]
                    .map(|arg| self.argument(arg, call).map(|value| value as u32));
                self.script.words(&words.into_iter().collect::<Option<Vec<_>>>()?)
            }
            Arg::LoginFile => {
                self.open_login_file();
                (self.writes_login, self.probe.loose_type) = (true, Some(record::LOGIN));
                FD
            }
            Arg::LoginId => {
                let id = self.login_id();
                self.script.string(&id)
            }
            Arg::LoginIdLength => self.login_id().len() as u64,
            Arg::PidFd => {
                self.prepare("pidfd_open", &[arguments::SIGNAL_TARGET.into(), 0]);
                FD
            }
        })
    }

    fn call(&mut self, abi: Abi, nr: u32) -> Option<Vec<Step>> {
        let name = abi.call_name(nr).unwrap_or_default();
        let mut args = [u64::from(JUNK); 6];
        // A rule that wants a given descriptor or buffer leaves no room for the login file.
        let has_room = name != "write" || self.spec.args[..3] == [None; 3];
        let template = arguments::of(name).filter(|_| self.spec.fault != Fault::BadArguments && has_room);
        for (slot, arg) in args.iter_mut().zip(template.unwrap_or_default()) {
            *slot = self.argument(*arg, name)?;
        }
        if name == "kill" && template.is_none() {
            args[0] = NO_GROUP.into();
        }
        for (slot, forced) in args.iter_mut().zip(self.spec.args) {
            *slot = forced.map_or(*slot, u64::from);
        }
        if matches!(name, "kill" | "tkill" | "tgkill") && args[0] == 1 {
            return None;
        }
        self.probe.blocks = arguments::BLOCKING.contains(&name);
        let mut steps = self.script.more();
        steps.steps.push(self.under_test(abi, nr, args));
        if name == "acct" {
            // Or the kernel would keep the file open for writing, and no later probe could run it.
            steps.prepare("acct", &[0]);
        }
        Some(steps.script.steps)
    }

    fn under_test(&mut self, abi: Abi, nr: u32, args: [u64; 6]) -> Step {
        self.probe.call =
            Some(CallUnderTest { arch: abi.audit_arch(), nr, args: [0, 1, 2, 3].map(|index| args[index] as u32) });
        if abi.is_32_bit() { Step::Call32 { nr, args } } else { Step::Call { nr, args } }
    }

    /// Sets up a ring, and submits one operation on the file in question.
    fn uring(&mut self, op: u32, on_worker: bool) -> Option<Vec<Step>> {
        let path =
            self.file(if op == MKDIRAT { FixtureKind::Absent } else { FixtureKind::Program }, op == UNLINKAT)? as u32;
        let entry = match op {
            OPENAT => Sqe::new(op, AT_FDCWD, path, self.spec.open_flags),
            UNLINKAT | MKDIRAT => Sqe::new(op, AT_FDCWD, path, 0),
            // Any other operation gets the descriptor of /dev/null, on which it fails once it has started.
            _ => Sqe::new(op, 1, if op == 9 || op == 10 { self.script.bytes(&[0; 56]) as u32 } else { 0 }, 0),
        };
        let mut steps = uring::submit(&mut self.script, 0, &[if on_worker { entry.on_worker() } else { entry }]);
        steps.push(self.under_test(self.script.abi, self.script.number("io_uring_enter"), [FD, 1, 1, 1, 0, 0]));
        Some(steps)
    }

    fn message(&mut self, kind: u32) -> Vec<Step> {
        const AF_NETLINK: u64 = 16;
        const NETLINK_AUDIT: u64 = 9;
        let message = netlink::message(kind as u16, false, b"systoll\0");
        let address = self.script.bytes(&message);
        self.probe.loose_type = Some(kind);
        // The kernel checks the rights of the socket's opener, but filters by the sender's ids.
        self.prepare("socket", &[AF_NETLINK, 3, NETLINK_AUDIT]);
        let mut sending = self.script.more();
        sending.prepare("write", &[FD, address, message.len() as u64]);
        sending.script.steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probe_of(call: &str, fault: Fault) -> Probe {
        let operation = Operation::Call(Abi::X86_64, Abi::X86_64.call_number(call).unwrap());
        ProbeSpec { fault, ..ProbeSpec::new(operation, Process::default()) }
            .probe(Machine::X86_64, &ScratchRoot::default())
            .unwrap()
    }

    #[test]
    fn a_probe_leaves_nothing_that_a_later_one_could_meet() {
        let last = *probe_of("acct", Fault::None).script.steps.last().unwrap();
        assert!(matches!(last, Step::Call { nr: 163, args: [0, ..] }), "{last:?}");
        let fixtures = probe_of("truncate", Fault::ProtectedLink).fixtures;
        assert_eq!(fixtures[1].kind, FixtureKind::Link(fixtures[0].path.clone()));
        const MOST_PIDS: u32 = 1 << 22;
        assert!(probe_of("kill", Fault::BadArguments).call.unwrap().args[0].wrapping_neg() > MOST_PIDS);
    }
}
