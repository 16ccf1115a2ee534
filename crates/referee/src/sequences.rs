//! Probes of several calls, for what one call leaves in its audit context for the next.
//!
//! No rule set can change that, so only a comparison of kernels needs them.

use systoll_linux::script::Step;
use systoll_rules::abi::Machine;

use crate::arguments::SIGNAL_TARGET;
use crate::job::{HOME, Probe};
use crate::script::{Calls, FD};
use crate::uring::{self, Sqe};

/// Adds the calls, one of which collects something.
type Collector = fn(&mut Calls);

const COLLECTORS: [(&str, Collector); 8] = [
    ("pipe", |script| {
        let descriptors = script.words(&[0; 2]);
        script.prepare("pipe", &[descriptors]);
    }),
    ("connect", |script| {
        let loopback = script.bytes(&[2, 0, 0, 9, 127, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0]);
        script.prepare("socket", &[2, 2, 0]);
        script.prepare("connect", &[FD, loopback, 16]);
    }),
    ("kill", |script| script.prepare("kill", &[SIGNAL_TARGET.into(), 0])),
    ("mmap", |script| script.prepare("mmap", &[0, 4096, 1, 2, 0, 0])),
    ("chdir", |script| {
        let root = script.string("/");
        script.prepare("chdir", &[root]);
    }),
    ("capset", |script| {
        let (header, none) = (script.words(&[0x2008_0522, 0]), script.words(&[0; 6]));
        script.prepare("capset", &[header, none]);
    }),
    // The first semaphore of a boot has the id 0, and later rounds find it by its key.
    ("semop", |script| {
        let wait_for_zero = script.words(&[0, 0]);
        script.prepare("semget", &[1, 1, 0o1666]);
        script.prepare("semop", &[0, wait_for_zero, 1]);
    }),
    // The agent opened these, so a security module that has loaded a policy since then checks them again.
    ("read and write", |script| {
        let buffer = script.bytes(&[0]);
        script.prepare("read", &[2, buffer, 1]);
        script.prepare("write", &[1, buffer, 1]);
    }),
];

/// A kernel may treat the first 32-bit call of a boot specially. This gets that over with.
fn first_32_bit_call(machine: Machine) -> Calls {
    let abi = machine.abis()[1];
    let mut script = Calls::making(abi);
    script.steps.extend(abi.call_number("getpid").map(|nr| Step::Call32 { nr, args: [0; 6] }));
    let pause = if script.abi.is_32_bit() { [0, 100_000_000, 0, 0] } else { [0, 0, 100_000_000, 0] };
    let pause = script.words(&pause);
    script.prepare("nanosleep", &[pause, 0]);
    script
}

/// Submits an open that waits for an eventfd, and writes to that.
fn delayed_open(machine: Machine, path: &str, ring_flags: u32) -> Calls {
    const EVENT_FD: u64 = FD + 1;
    let mut script = Calls::native(machine);
    let (path, one) = (script.string(path), script.words(&[1, 0]));
    let operations = [Sqe::poll_first(EVENT_FD as u32), Sqe::open(path as u32)];
    let set_up = uring::submit(&mut script, ring_flags, &operations);
    script.steps.extend(set_up);
    script.prepare("eventfd2", &[0, 0]);
    script.prepare("io_uring_enter", &[FD, 2, 0, 0]);
    script.prepare("write", &[EVENT_FD, one, 8]);
    script
}

/// The open runs on the way back from the write, when the write's audit is over.
fn open_between_calls(machine: Machine, path: &str) -> Calls {
    delayed_open(machine, path, 0)
}

/// The open runs in a call that did not collect its name, which then has a watched tree but no name.
/// An unrelated open follows, to meet whatever is left of that.
fn open_in_later_call(machine: Machine, path: &str) -> Calls {
    const SINGLE_ISSUER_AND_DEFER_TASKRUN: u32 = 3 << 12;
    let mut script = delayed_open(machine, path, SINGLE_ISSUER_AND_DEFER_TASKRUN);
    let unrelated = script.string(HOME);
    script.prepare("io_uring_enter", &[FD, 0, 2, 1]);
    script.prepare("open", &[unrelated, 0]);
    script
}

/// The second operation meets the verdict and the names of the first.
fn opens_within_call(machine: Machine, path: &str) -> Calls {
    let mut script = Calls::native(machine);
    let (path, missing) = (script.string(path), script.string("/.missing"));
    let set_up = uring::submit(&mut script, 0, &[missing, path].map(|path| Sqe::open(path as u32)));
    script.steps.extend(set_up);
    script.prepare("io_uring_enter", &[FD, 2, 2, 1]);
    script
}

/// Each with what it does. Every one ends in a call that writes a side record, which brings out what was left.
pub fn probes(machine: Machine, paths: &[&str]) -> Vec<(String, Probe)> {
    let collecting = COLLECTORS.iter().map(|(name, collect)| {
        let mut script = Calls::native(machine);
        collect(&mut script);
        ((*name).to_owned(), script)
    });
    let opening = paths.iter().flat_map(|path| {
        [
            (format!("io_uring's open of {path} between two calls"), open_between_calls(machine, path)),
            (format!("io_uring's open of {path} in a later call"), open_in_later_call(machine, path)),
            (format!("two io_uring opens, one of {path}"), opens_within_call(machine, path)),
        ]
    });
    let scripts =
        [("a 32-bit call".to_owned(), first_32_bit_call(machine))].into_iter().chain(collecting).chain(opening);
    scripts.map(|(name, script)| (format!("{name}, then a login"), with_login(script))).collect()
}

/// The file is opened first and moved out of the way, so that nothing comes between the script and the write.
fn with_login(mut script: Calls) -> Probe {
    const LOGIN_FD: u64 = 9;
    let steps = std::mem::take(&mut script.steps);
    let (file, id) = (script.string(&format!("{HOME}/proc/self/loginuid")), script.string("1000"));
    script.prepare("open", &[file, 1]);
    script.prepare("dup2", &[FD, LOGIN_FD]);
    script.prepare("close", &[FD]);
    script.steps.extend(steps);
    script.prepare("write", &[LOGIN_FD, id, 4]);
    Probe { script: script.script, ..Probe::default() }
}
