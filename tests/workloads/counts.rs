//! What `bill` counts and times, in BPF and through perf events.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use systoll_guest::Clock;

use crate::common::auditd::tool;
use crate::common::inside::{command, run_beside_other_guests, systoll};
use crate::common::traced::{list, named, names, number};
use crate::common::workload::{WORKLOAD, assert_says, in_cgroup, in_guest, load_rules, start, tools};
use crate::{assert_near, result};

#[track_caller]
fn assert_exact(bill: &Value, count: u64) {
    for (name, abi) in [("getppid", "x86_64"), ("getpgrp", "x86_64"), ("getsid", "x86_64"), ("getuid32", "i386")] {
        let call = named(&bill["syscalls"], name);
        assert_eq!(
            (&call["count"], &call["abi"], &bill["lost_calls"]),
            (&json!(count), &json!(abi), &json!(0)),
            "{name}"
        );
    }
}

fn check_every_scope(way: &str) {
    let bill = systoll(&format!("bill {way} --json -- {WORKLOAD} calls 2000")).exits(0).json();
    assert_exact(&bill, 2000);
    let caller = number(&named(&bill["syscalls"], "getsid")["by_caller"][0]["caller"]) as usize;
    assert_eq!(
        (&bill["callers"][caller]["uids"], &bill["callers"][caller]["program"]),
        (&json!([1234, 1234, 1234, 1234]), &json!(WORKLOAD))
    );
    assert_says(&bill, "audit is off here");

    let mut running = start("calls 1000 2");
    let bill = systoll(&format!("bill {way} --json --duration 1m -p {}", running.id())).exits(0).json();
    assert_exact(&bill, 1000);
    assert_says(&bill, "The process ended");
    running.wait().unwrap();

    let within = in_cgroup("db", || start("calls 700 2"));
    let outside = start("calls 50 2");
    let all = command(&format!("bill {way} --json --duration 3 --all -o /tmp/all"))
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    assert_exact(&systoll(&format!("bill {way} --json --duration 3 --cgroup /db")).exits(0).json(), 700);
    [within, outside, all].into_iter().for_each(|mut child| assert!(child.wait().unwrap().success()));
    assert_exact(&serde_json::from_slice(&fs::read("/tmp/all").unwrap()).unwrap(), 750);
}

#[test]
fn threads_and_children_are_counted_exactly_in_every_scope() {
    in_guest("6.12", Clock::Instructions, "", || ["--latency", "--no-bpf"].into_iter().for_each(check_every_scope));
}

#[test]
fn counting_leaves_limits_alone_and_invents_no_call() {
    in_guest("6.12", Clock::Instructions, "", || {
        let own = rustix::process::getrlimit(rustix::process::Resource::Memlock).current.unwrap();
        let inherited = systoll(&format!("bill -- {WORKLOAD} memlock")).exits(0);
        assert!((inherited.stdout + &inherited.stderr).contains(&format!("locked {own}.")));

        load_rules(1);
        let mut idle = start("idle 600");
        std::thread::sleep(std::time::Duration::from_secs(1));
        // Each of the two recorders fits the usual limit of open files, and both do not.
        assert_eq!(result(&format!("bill -p {} --duration 50ms", idle.id()))["counted_by"], "bpf");
        // The number of select is that of a 32-bit setuid.
        let bill = result(&format!("bill --no-bpf -p {} --duration 700ms", idle.id()));
        assert_eq!(names(&bill["syscalls"], 9), ["select"]);
        idle.kill().and_then(|()| idle.wait()).unwrap();
    });
}

/// Each call's count and errors.
fn by_strace(work: &str) -> BTreeMap<String, [u64; 2]> {
    tool("strace", &format!("-f -c -U name,calls,errors -o /tmp/strace {work}")).exits(0);
    let row = |line: &str| {
        let mut cells = line.split_whitespace();
        let (name, calls) = (cells.next().filter(|name| *name != "total")?, cells.next()?.parse().ok()?);
        Some((name.to_owned(), [calls, cells.next().map_or(0, |errors| errors.parse().unwrap())]))
    };
    fs::read_to_string("/tmp/strace").unwrap().lines().filter_map(row).collect()
}

fn check_against_strace(series: &str, kernel_args: &str) {
    let with_strace = || [tools(), vec![("strace".to_owned(), "/usr/bin/strace".into())]].concat();
    run_beside_other_guests(series, Clock::Instructions, kernel_args, with_strace, || {
        let work = format!("{WORKLOAD} errors 200");
        let due = by_strace(&work);
        assert_eq!((due["openat"], due["execve"]), ([1200, 1050], [2, 0]));
        let medians = [("bpf", ""), ("perf", "--no-bpf")].map(|(way, flag)| {
            let bill = result(&format!("bill --latency {flag} -- {work}"));
            let row = |call: &Value| {
                (
                    call["name"].as_str().unwrap().to_owned(),
                    ["count", "errors"].map(|name| call[name].as_u64().unwrap()),
                )
            };
            assert_eq!(
                (&bill["counted_by"], &BTreeMap::from_iter(list(&bill["syscalls"]).iter().map(row))),
                (&json!(way), &due)
            );
            let [open, nap] = ["openat", "clock_nanosleep"].map(|name| named(&bill["syscalls"], name));
            assert_eq!(open["errnos"], json!({ "EISDIR": 600, "ENOENT": 450 }));
            assert_near(number(&nap["median_ns"]), 2.05e6, 0.07, nap);
            assert_near(number(&nap["p99_ns"]), 300e6, 0.07, nap);
            assert_near(number(&nap["off_cpu_ns"]), 300e6 + 12.0 * 2.05e6, 0.05, nap);
            assert!(number(&nap["on_cpu_ns"]) < 1e6 && !bill["notes"].to_string().contains("set-user-id"), "{bill}");
            let paced = result(&format!("bill --latency {flag} -- {WORKLOAD} paced 10 100"));
            number(&named(&paced["syscalls"], "getpid")["median_ns"])
        });
        // The two ways cost a call very different times, and none of that may be left in its own.
        let whole_ns = number(&result("why --duration 10ms")["total_ns"]);
        assert!(medians.iter().all(|ns| *ns < whole_ns), "{medians:?}, {whole_ns}");
    });
}

#[test]
fn counts_and_errors_are_those_of_strace_and_times_are_true() {
    check_against_strace("6.12", "clocksource=tsc tsc=reliable");
}

/// `scripts/test --all` runs these.
mod slow {
    use super::*;

    #[test]
    fn so_they_are_on_the_oldest_and_the_newest_kernel() {
        check_against_strace("5.10", "clocksource=tsc tsc=reliable");
        check_against_strace("7.3", "clocksource=tsc tsc=reliable preempt=full");
    }

    #[test]
    fn bill_copes_with_commands_that_misbehave() {
        in_guest("6.12", Clock::Instructions, "", || {
            fs::write("/proc/sys/kernel/pid_max", "400").unwrap();
            let brood = systoll(&format!("bill --json -- {WORKLOAD} brood 900")).exits(0).json();
            assert_eq!(named(&brood["syscalls"], "getsid")["count"], 900);
            assert!(!brood["notes"].to_string().contains("set-user-id"), "{brood}");

            assert_says(
                &systoll(&format!("bill --duration 150ms --json -- {WORKLOAD} deaf")).exits(0).json(),
                "still runs as process",
            );

            fs::copy(WORKLOAD, "/elevated").unwrap();
            fs::set_permissions("/elevated", fs::Permissions::from_mode(0o4755)).unwrap();
            assert_says(
                &systoll(&format!("bill --json -- {WORKLOAD} as 7 /elevated calls 1")).exits(0).json(),
                "set-user-id",
            );
        });
    }
}
