//! No command floods the audit log with a loop of its own. Each test runs in a guest, and is that guest's audit daemon.

mod common;

use std::os::unix::process::CommandExt;
use std::time::Duration;

use common::Run;
use common::inside::{auditctl, command, run_in_guest, systoll};
use systoll_guest::{Clock, inside};
use systoll_linux::audit::{Client, Daemon};

const NOBODY: u32 = 65534;
const BRIEFLY: &str = "--time 0.001 --processes 2";
const LOOPED_CALLS: &str = "getpid,getppid,clock_gettime,clock_nanosleep,ptrace";
/// A run makes some of those calls in passing, and a few to find out whether they are logged. A loop makes hundreds.
const FEW: usize = 40;

fn in_guest(kernel_args: &str, test: fn()) {
    run_in_guest("6.12", Clock::Real, kernel_args, || vec![("unshare".to_owned(), "/usr/bin/unshare".into())], test);
}

fn unshared(namespaces: &str, words: &str) -> Run {
    let mut unshare = inside::tool(inside::TOOLS.as_ref(), "unshare");
    unshare.env("LD_LIBRARY_PATH", "/tools/systoll").args(namespaces.split(' ')).arg("/tools/systoll/program");
    common::run(unshare.args(words.split_whitespace()), b"")
}

fn in_container(words: &str) -> Run {
    unshared("--pid --fork --mount-proc", words)
}

fn as_nobody(words: &str) -> Run {
    common::run(command(words).uid(NOBODY).gid(NOBODY), b"")
}

struct Log(Daemon);

impl Log {
    fn of(calls: &str) -> Log {
        let daemon = Client::open().unwrap().into_daemon().unwrap();
        auditctl(&format!("-a always,exit -F arch=b64 -S {calls} -F exe=/tools/systoll/program"));
        auditctl("-b 8192 -e 1");
        Log(daemon)
    }

    /// Since the last time.
    fn logged_calls(&self) -> usize {
        const SYSCALL: u16 = 1300;
        std::thread::sleep(Duration::from_millis(200));
        let mut records = Vec::new();
        self.0.collect(&mut records).unwrap();
        records.iter().filter(|record| record.0 == SYSCALL).count()
    }

    /// Each command holds its loops back, and names the flag that asks for them.
    #[track_caller]
    fn is_spared_by(&self, run: impl Fn(&str) -> Run, commands: &[(&str, i32)]) {
        for (words, code) in commands {
            let (run, calls) = (run(&words.replace("BRIEFLY", BRIEFLY)), self.logged_calls());
            assert!(calls <= FEW, "`{words}` had {calls} calls logged");
            assert!(run.code == *code && format!("{run:?}").contains("--allow-logged"), "{words}: {run:#?}");
        }
    }
}

#[test]
fn in_a_container_no_loop_runs_unasked() {
    in_guest("", || {
        let log = Log::of(LOOPED_CALLS);
        log.is_spared_by(
            in_container,
            &[
                ("bench getpid BRIEFLY", 2),
                ("why --duration 50ms", 2),
                ("campaign getpid BRIEFLY --append /tmp/campaign", 2),
                ("metrics getpid BRIEFLY --json", 0),
                ("sleep -n 20", 2),
                ("clock", 0),
                ("", 0),
            ],
        );
        in_container("bench getpid --time 0.2 --processes 2 --allow-logged").exits(0);
        assert!(log.logged_calls() > FEW);
    });
}

#[test]
fn the_loops_of_clock_sleep_and_func_heed_the_rules() {
    in_guest("", || {
        // `func` also naps until its command ends, the more often the slower the host is.
        let log = Log::of("getppid");
        log.is_spared_by(systoll, &[("func kernel:__x64_sys_getsid -- /tools/systoll/program --version", 3)]);
        auditctl("-a always,exit -F arch=b64 -S clock_nanosleep -F exe=/tools/systoll/program");
        log.is_spared_by(systoll, &[("sleep -n 20", 2)]);
        auditctl("-D");
        auditctl("-a always,exit -F arch=b64 -S ptrace");
        log.is_spared_by(systoll, &[("sleep -n 100", 0)]);
        auditctl("-a always,exit -F arch=b64 -S clock_gettime -F exe=/tools/systoll/program");
        log.is_spared_by(systoll, &[("clock", 0)]);
        systoll("sleep -n 100 --allow-logged").exits(0);
        assert!(log.logged_calls() > FEW);
    });
}

#[test]
fn without_the_rules_the_audit_thread_tells_what_is_logged() {
    in_guest("", || {
        let both = format!("bench getpid futex {BRIEFLY} --json");
        let in_user_namespace = |words: &str| unshared("--user --map-root-user", words);
        assert_eq!(as_nobody(&both).exits(0).json()["skipped"], serde_json::json!([]));

        let log = Log::of("getpid");
        // Past the rate limit, a record is lost without waking the thread.
        for limit in ["-r 0", "-r 3"] {
            auditctl(limit);
            for run in [&as_nobody as &dyn Fn(&str) -> Run, &in_user_namespace] {
                let bench = run(&both).exits(0).json();
                let probes = [&bench["skipped"][0]["probe"], &bench["results"][0]["probe"]];
                assert_eq!(probes, ["getpid", "futex"], "{limit}");
                assert!(log.logged_calls() <= FEW);
            }
        }
        assert!((Client::open().unwrap().status().unwrap().lost as usize) < 3 * FEW);
    });
}

#[test]
fn the_readings_that_time_a_loop_count_where_they_are_syscalls() {
    in_guest("clocksource=acpi_pm", || {
        Log::of("clock_gettime").is_spared_by(systoll, &[("bench futex BRIEFLY", 2), ("why --duration 50ms", 2)]);
    });
}

#[test]
fn a_kernel_booted_without_audit_needs_no_flag_in_a_container() {
    in_guest("audit=0", || {
        let bench = in_container(&format!("bench getpid {BRIEFLY} --json")).exits(0).json();
        assert_eq!(bench["results"][0]["probe"], "getpid");
    });
}
