//! An apply that is stopped, failed or killed at each of its system calls, by strace.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use systoll_deploy::state::State;
use systoll_deploy::this_boot::{HAS_LOADED, RUN_FOLDER};
use systoll_guest::{Clock, inside};

use crate::common::auditd::{start_auditd, write_for_root};
use crate::common::inside::{auditctl, command, run_in_guest};
use crate::{RULES, STOCK, audit, boot_with, logged_by, state, tools};

const TRACE: &str = "/tmp/trace";
const CALLS: [&str; 8] = ["sendto", "recvfrom", "socket", "openat", "write", "fsync", "renameat", "rename"];
/// An agent's rule, which would take one of the events if it got ahead of ours.
const BEHIND: &str = "-a always,exit -F arch=b64 -S sethostname -k agent";
/// Of the steps, the usual run takes one in so many.
const STRIDE: usize = 13;

#[track_caller]
pub fn until<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match found() {
            Some(value) => return value,
            None => assert!(start.elapsed() < Duration::from_secs(120), "no {what}: {}", trace()),
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn trace() -> String {
    fs::read_to_string(TRACE).unwrap_or_default()
}

fn strace(inject: &str) -> Command {
    let _ = fs::remove_file(TRACE);
    let mut strace = inside::tool(inside::TOOLS.as_ref(), "strace");
    strace.args([
        "-o",
        TRACE,
        "-q",
        "-e",
        "raw=all",
        "-e",
        &format!("trace={}", CALLS.join(",")),
        "-e",
        &format!("inject={inject}"),
    ]);
    strace
}

struct Traced {
    parent: Child,
    watchdog: Pid,
    strace: Child,
}

impl Traced {
    /// The watchdog's first change is to write a file. As a pipe, that holds it until strace has attached.
    fn apply(inject: &str) -> Traced {
        fs::create_dir_all(RUN_FOLDER).unwrap();
        let _ = fs::remove_file(HAS_LOADED);
        mkfifoat(CWD, HAS_LOADED, Mode::RWXU).unwrap();
        let parent = command("audit apply /new.rules")
            .stdout(Stdio::null())
            .stderr(fs::File::create("/tmp/said").unwrap())
            .spawn()
            .unwrap();
        let of = |pid: &str, file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let watchdog = until("watchdog", || {
            let child = of(&parent.id().to_string(), &format!("task/{}/children", parent.id())).trim().to_owned();
            (of(&child, "wchan") == "wait_for_partner").then_some(child)
        });
        let strace = strace(inject).args(["-p", &watchdog]).spawn().unwrap();
        until("strace", || trace().contains("openat(").then_some(()));
        // Open for writing too, so that it does not wait for a watchdog that has been killed.
        let pipe = fs::File::options().read(true).write(true).open(HAS_LOADED).unwrap();
        until("first step", || (of(&watchdog, "wchan") != "wait_for_partner" && trace().contains(" = ")).then_some(()));
        drop(pipe);
        fs::remove_file(HAS_LOADED).unwrap();
        Traced { parent, watchdog: Pid::from_raw(watchdog.parse().unwrap()).unwrap(), strace }
    }

    /// The exit code, unless the parent was killed.
    fn end(mut self) -> Option<i32> {
        self.strace.wait().unwrap();
        let code = self.parent.wait().unwrap().code();
        // An orphan falls to this process, which is init.
        let _ = waitpid(Some(self.watchdog), WaitOptions::empty());
        code
    }
}

/// Kills the step at boot as it sends this request.
pub fn kill_load_at_boot_after(requests: usize) {
    let load = command("audit apply --at-boot");
    let mut strace = strace(&format!("sendto:signal=KILL:when={requests}"));
    strace.envs(load.get_envs().filter_map(|(name, value)| Some((name, value?))));
    assert!(!strace.arg(load.get_program()).args(load.get_args()).status().unwrap().success());
}

/// Whether the traced process has come to this stop, and not to its end.
fn stops(number: usize) -> bool {
    until("stop", || {
        let trace = trace();
        let has_stopped = trace.matches("stopped by SIGSTOP").count() >= number;
        (has_stopped || trace.contains("+++")).then_some(has_stopped)
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Error,
    WatchdogKilled,
    ParentKilled,
    BothKilled,
}

/// Whether it ended with the new set, and how long after the fault.
fn suffer(fault: Fault, call: &str, number: usize, [old, new]: [&State; 2]) -> (bool, Duration) {
    let deed = match fault {
        Fault::Error => "error=ENOMEM",
        Fault::WatchdogKilled => "signal=KILL",
        _ => "signal=STOP",
    };
    let mut traced = Traced::apply(&format!("{call}:{deed}:when={number}"));
    let mut start = Instant::now();
    if fault >= Fault::ParentKilled && stops(1) {
        start = Instant::now();
        traced.parent.kill().unwrap();
        traced.parent.wait().unwrap();
        kill_process(traced.watchdog, if fault == Fault::BothKilled { Signal::KILL } else { Signal::CONT }).unwrap();
    }
    let code = traced.end();
    let time = start.elapsed();
    let context = || {
        format!(
            "{fault:?} at {call} {number}: exit {code:?}\n{}\n{}",
            fs::read_to_string("/tmp/said").unwrap(),
            audit("show").stdout
        )
    };
    if fault == Fault::BothKilled && !state().is_listed_as(old) && !state().is_listed_as(new) {
        assert_eq!(probe(1), [1; 3], "{}", context());
        assert!(audit("apply /new.rules").exits(2).stderr.contains("--rollback"), "{}", context());
        audit("apply --rollback").exits(0);
    }
    let is_new = state().is_listed_as(new);
    assert!(is_new || state().is_listed_as(old), "{}", context());
    assert!(code.is_none_or(|code| code == if is_new { 0 } else { 2 }), "{}", context());
    if is_new {
        audit("apply --rollback").exits(0);
        assert!(state().is_listed_as(old), "{}", context());
    }
    (is_new, time)
}

fn touch_all() {
    fs::write("/srv/tree/mount/file", "").unwrap();
    fs::write("/srv/file", "").unwrap();
    rustix::system::sethostname(b"guest").unwrap();
}

fn count_keys(log: &str) -> [usize; 3] {
    let calls: Vec<&str> =
        log.lines().filter(|line| line.starts_with("type=SYSCALL") && line.contains(" pid=1 ")).collect();
    ["tree", "file", "name"].map(|key| calls.iter().filter(|line| line.contains(&format!("key=\"{key}\""))).count())
}

fn probe(times: usize) -> [usize; 3] {
    count_keys(&logged_by(|| (0..times).for_each(|_| touch_all())))
}

/// Makes the three events after each request that a process sends. Returns how often, and how many were logged.
fn probe_each_step(process: impl Fn() -> Pid) -> (usize, [usize; 3]) {
    let mut steps = 0;
    let log = logged_by(|| {
        while stops(steps + 1) {
            touch_all();
            steps += 1;
            kill_process(process(), Signal::CONT).unwrap();
        }
    });
    (steps, count_keys(&log))
}

fn probe_each_step_of_apply() -> (usize, [usize; 3]) {
    let traced = Traced::apply("sendto:signal=STOP");
    let (steps, logged) = probe_each_step(|| traced.watchdog);
    assert!(traced.end() == Some(0) && steps > 20 && logged == [steps; 3], "{logged:?} of {steps}");
    audit("apply --rollback").exits(0);
    (steps, logged)
}

fn no_event_falls_between_the_sets() -> String {
    let (steps, logged) = probe_each_step_of_apply();
    let stock = inside::tool(inside::TOOLS.as_ref(), "auditctl");
    let mut strace = strace("sendto:signal=STOP");
    let mut strace = strace
        .arg(stock.get_program())
        .args(stock.get_args())
        .args(["-R", STOCK])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let child = || fs::read_to_string(format!("/proc/{0}/task/{0}/children", strace.id())).unwrap();
    let (stock_steps, stock_logged) = probe_each_step(|| Pid::from_raw(child().trim().parse().unwrap()).unwrap());
    strace.wait().unwrap();
    assert!(stock_logged.iter().all(|logged| *logged < stock_steps), "the probe cannot see a gap");
    let total = |logged: [usize; 3]| logged.iter().sum::<usize>();
    format!(
        "logged between the steps: {} of {} events; with auditctl -R, {} of {}",
        total(logged),
        3 * steps,
        total(stock_logged),
        3 * stock_steps
    )
}

fn sweep(stride: usize) -> String {
    let _daemon = start_auditd();
    // A second rule on a directory would not reach into its mounts.
    fs::create_dir_all("/srv/tree/mount").unwrap();
    rustix::mount::mount("none", "/srv/tree/mount", "tmpfs", rustix::mount::MountFlags::empty(), None).unwrap();
    boot_with(RULES);
    // With a new rule at either end, none stays where it is.
    let [first, last] = ["swapon", "swapoff"].map(|call| format!("-a always,exit -F arch=b64 -S {call} -k swap\n"));
    write_for_root("/new.rules", &(RULES.replace("700\n", &format!("600\n{first}")) + &last));
    let mut told = no_event_falls_between_the_sets();
    // From here on our rules are prepended.
    auditctl(BEHIND);
    let old = state();
    let (steps, logged) = probe_each_step_of_apply();
    told += &format!("\nbeside an agent's rule: {} of {} events", logged.iter().sum::<usize>(), 3 * steps);

    assert_eq!(Traced::apply("sendto:error=ENOMEM:when=60000").end(), Some(0));
    let (new, calls) = (state(), trace());
    audit("apply --rollback").exits(0);
    let count = |call: &str| calls.lines().filter(|line| line.starts_with(&format!("{call}("))).count();
    let steps: Vec<(&str, usize)> =
        CALLS.iter().flat_map(|call| (1..=count(call)).map(|number| (*call, number))).collect();
    let mut ends: BTreeMap<Fault, ([usize; 2], Duration)> = BTreeMap::new();
    for (turn, fault) in
        [Fault::Error, Fault::WatchdogKilled, Fault::ParentKilled, Fault::BothKilled].into_iter().enumerate()
    {
        for (call, number) in steps.iter().skip(3 * turn % stride).step_by(stride) {
            let (is_new, time) = suffer(fault, call, *number, [&old, &new]);
            let (counts, longest) = ends.entry(fault).or_default();
            counts[usize::from(is_new)] += 1;
            *longest = time.max(*longest);
        }
    }
    assert_eq!(probe(2), [2; 3]);
    for (fault, ([old, new], longest)) in ends {
        assert!(old > 0, "{fault:?} never took effect");
        told += &format!(
            "\n{fault:?}: the old set {old} times, the new {new}; at most {:.1} s (emulated)",
            longest.as_secs_f64()
        );
    }
    told
}

#[test]
fn a_fault_ends_with_the_old_set_or_the_new() {
    run_in_guest("6.1", Clock::Real, "audit=1", tools, || sweep(STRIDE));
}

#[test]
#[ignore = "takes minutes: run scripts/test-deploy"]
fn so_does_one_at_every_step() {
    run_in_guest("6.12", Clock::Real, "audit=1 --ignored", tools, || sweep(1));
}
