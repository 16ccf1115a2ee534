//! What `bill` makes of audit's rules and records.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use systoll_guest::Clock;
use systoll_linux::clocks;

use crate::common::auditd::{log_through, start_auditd, with_sets};
use crate::common::inside::{auditctl, command, run_beside_other_guests, systoll};
use crate::common::traced::{named, names, number};
use crate::common::workload::{WORKLOAD, assert_says, in_guest, load_rules, start, tools, write_rules};
use crate::{assert_near, result};

#[test]
fn it_prices_by_credentials_and_reports_what_it_lost() {
    in_guest("6.1", Clock::Instructions, "", || {
        auditctl("-a never,exit -S all -F uid=1234");
        load_rules(40);
        let bill = systoll(&format!("bill --json -o /tmp/bill -- {WORKLOAD} calls 2000")).exits(0).json();
        let each = |name| number(&named(&bill["syscalls"], name)["modelled_ns_per_call"]);
        assert!(each("getppid") > 2.0 * each("getsid"), "{bill}");
        let price = &bill["price"];
        let by_rule: f64 =
            price["by_rule"].as_array().unwrap().iter().map(|rule| number(&rule["modelled_ns_per_second"])).sum();
        assert!((by_rule / number(&price["rule_ns_per_second"]) - 1.0).abs() < 1e-3, "{price}");
        assert!(
            number(&price["if_tuned"][1]["saved_ns_per_second"]) > 0.0 && number(&bill["counting_ns_per_call"]) > 0.0
        );
        let tuned = systoll("audit tune /tmp/rules --workload /tmp/bill --json").exits(0).json();
        assert!(number(&tuned["workload"]["after_ns_per_second"]) < number(&tuned["workload"]["before_ns_per_second"]));
        auditctl("-D");

        fs::write("/tmp/denied", "-a always,exit -F arch=b64 -S openat -F exit=-EISDIR\n").unwrap();
        let denied = result(&format!("bill --rules /tmp/denied -- {WORKLOAD} errors 100"));
        let price = &denied["price"];
        assert_near(number(&price["logged_calls_per_second"]) * number(&denied["duration_s"]), 300.0, 0.01, price);
        assert_eq!(json!([price["basis"], price["remedies"][0]["name"]]), json!(["modelled", "cut-records"]));

        // A reader that gets no turn for longer than its ring holds.
        let mut spinning = start("spin");
        let reader = command(&format!("bill --no-bpf --duration 1 -o /tmp/late -p {}", spinning.id())).spawn().unwrap();
        let pid = rustix::process::Pid::from_child(&reader);
        while !fs::read_to_string(format!("/proc/{}/maps", reader.id())).unwrap().contains("perf_event") {
            std::thread::sleep(Duration::from_millis(10));
        }
        for (signal, ms) in [
            (rustix::process::Signal::CONT, 200),
            (rustix::process::Signal::STOP, 1000),
            (rustix::process::Signal::CONT, 0),
        ] {
            rustix::process::kill_process(pid, signal).unwrap();
            std::thread::sleep(Duration::from_millis(ms));
        }
        assert!(reader.wait_with_output().unwrap().status.success());
        spinning.kill().and_then(|()| spinning.wait()).unwrap();
        let late: Value = serde_json::from_slice(&fs::read("/tmp/late").unwrap()).unwrap();
        assert!(
            number(&late["lost_calls"]) > 0.0 && number(&late["total_calls"]) > number(&late["lost_calls"]),
            "{late}"
        );
        assert_says(&late, "came faster");
    });
}

/// The machine has nothing else to do.
fn wall_ns(work: &str) -> f64 {
    let start_time = Instant::now();
    assert!(start(work).wait().unwrap().success());
    start_time.elapsed().as_nanos() as f64
}

/// A figure of the price, for each getpid.
fn each_getpid(bill: &Value, figure: &Value) -> f64 {
    number(figure) / number(&named(&bill["syscalls"], "getpid")["per_second"])
}

fn write_unmergeable_rules(calls: &str) {
    let rule = |n| format!("-a always,exit -F arch=b64 -S {calls} -F uid={n} -k k{n}\n");
    fs::write("/tmp/rules", String::from_iter((5000..5080).map(rule)) + "-w /tmp/watched -p r\n").unwrap();
}

#[test]
fn the_loaded_rules_are_measured_and_others_are_scaled_to_them() {
    run_beside_other_guests("6.12", Clock::Instructions, "clocksource=tsc tsc=reliable", tools, || {
        let (work, calls) = ("paced 1 100000", 100_000.0);
        let unaudited_ns = wall_ns(work);
        let mut spared = start("spin");
        load_rules(40);
        let after_restart = result(&format!("bill --rules /tmp/rules --duration 200ms -p {}", spared.id()));
        spared.kill().and_then(|()| spared.wait()).unwrap();
        assert_says(&after_restart, "After its next start");
        assert!(number(&after_restart["price"]["cpu_share"]) > 0.2, "{after_restart}");

        let extra_ns = (wall_ns(work) - unaudited_ns) / calls;
        let bill = result(&format!("bill -- {WORKLOAD} {work}"));
        let price = &bill["price"];
        assert_eq!(price["basis"], "measured");
        assert_near(each_getpid(&bill, &price["ns_per_second"]), extra_ns, 0.1, price);
        assert_near(number(&price["cpu_share"]), extra_ns / (extra_ns + unaudited_ns / calls), 0.1, price);
        assert_eq!(names(&price["remedies"], 9), ["fastpath", "tune"], "{price}");
        assert!(
            systoll(&format!("bill -- {WORKLOAD} paced 1 10000")).exits(0).stdout.ends_with(
                "Next: `systoll fastpath`, or if you cannot build and load a module, `systoll audit tune`\n"
            )
        );

        fs::write("/tmp/bill", bill.to_string()).unwrap();
        let tuned = result("audit tune /tmp/rules --workload /tmp/bill --bundle /tmp/bundle");
        let [before, after] =
            ["before", "after"].map(|when| number(&tuned["workload"][format!("{when}_ns_per_second")]));
        assert_near(before, number(&price["modelled_ns_per_second"]), 0.01, &tuned);
        assert_near(before - after, number(&price["if_tuned"][0]["saved_ns_per_second"]), 0.01, &tuned);
        let remedy = named(&price["remedies"], "tune");
        assert_near(number(&tuned["workload"]["saved_cpu_share"]), number(&remedy["cpu_share"]), 0.02, &tuned);

        assert!(!systoll("audit tune /tmp/rules --workload /tmp/bill").exits(0).stdout.contains("loaded then"));

        // Without symbols nothing is measured, and the modelled price is in the workload's CPU time already.
        fs::write("/proc/sys/kernel/kptr_restrict", "2").unwrap();
        let blind = result(&format!("bill -- {WORKLOAD} paced 1 30000"));
        fs::write("/proc/sys/kernel/kptr_restrict", "0").unwrap();
        let whole_ns = number(&blind["price"]["ns_per_second"]) / number(&blind["price"]["cpu_share"]);
        assert_near(whole_ns, number(&blind["cpu_ns_per_second"]), 0.01, &blind);

        write_rules(80);
        let other = result(&format!("bill --rules /tmp/rules -- {WORKLOAD} paced 1 30000"));
        assert_eq!(other["price"]["basis"], "scaled");
        assert!(each_getpid(&other, &other["price"]["ns_per_second"]) > 1.5 * extra_ns, "{other}");

        let spinning = systoll(&format!("bill -- {WORKLOAD} waits 50")).exits(0).stdout;
        assert!(spinning.contains("none is worth it") && spinning.contains("`systoll profile`"), "{spinning}");

        fs::write("/proc/sys/kernel/modules_disabled", "1").unwrap();
        let sealed = result(&format!("bill -- {WORKLOAD} paced 1 10000"));
        assert_eq!(names(&sealed["price"]["remedies"], 9), ["tune"], "{sealed}");

        write_unmergeable_rules("all");
        let dearer = systoll("audit tune /tmp/rules --workload /tmp/bill").exits(0).stdout;
        assert!(dearer.contains("MORE than that") && !dearer.contains("gives back"), "{dearer}");
        // No merging pays for a guard here, as under a bundle.
        write_unmergeable_rules("swapon");
        let guarded = result(&format!("bill --rules /tmp/rules -- {WORKLOAD} paced 1 10000"));
        assert!(guarded["price"]["remedies"][0]["command"].as_str().unwrap().ends_with("--allow-dearer"), "{guarded}");
    });
}

#[test]
fn a_logged_call_is_priced_with_its_share_of_the_daemons() {
    let with_auditd = || [tools(), with_sets(Vec::new())].concat();
    run_beside_other_guests("6.12", Clock::Instructions, "audit=1 clocksource=tsc tsc=reliable", with_auditd, || {
        let auditd = start_auditd();
        // auditd closes its log's folder to other users.
        fs::set_permissions("/tools", fs::Permissions::from_mode(0o755)).unwrap();
        let everyones_ns = || {
            log_through(&format!("at-{}", clocks::Clock::MONOTONIC.read_ns().unwrap()));
            let daemons = systoll_trace::procfs::processes().into_iter().filter(|pid| {
                *pid == auditd.0.id() as i32 || systoll_trace::procfs::text(*pid, "comm").as_deref() == Some("kauditd")
            });
            let daemons_ns: i64 = daemons.map(|pid| clocks::Clock::of_process(pid).read_ns().unwrap()).sum();
            daemons_ns as f64
        };
        let as_user = |id: u32, work: &str| Command::new(WORKLOAD).args(work.split(' ')).uid(id).spawn().unwrap();
        // By the CPU clocks of the program and of the daemons.
        let counted_ns = |calls: u32| {
            let (before_ns, mut child) = (everyones_ns(), as_user(7, &format!("paced {} 2 7", calls / 2)));
            let pid = rustix::process::Pid::from_child(&child);
            let ended = rustix::process::WaitIdOptions::EXITED | rustix::process::WaitIdOptions::NOWAIT;
            rustix::process::waitid(rustix::process::WaitId::Pid(pid), ended).unwrap();
            let own_ns = clocks::Clock::of_process(child.id() as i32).read_ns().unwrap() as f64;
            child.wait().unwrap();
            (own_ns + everyones_ns() - before_ns) / f64::from(calls)
        };
        auditctl("-b 8192");
        auditctl("-a always,exit -F arch=b64 -S getpid -F uid=6");
        let unlogged_ns = counted_ns(1000);
        auditctl("-a always,exit -F arch=b64 -S getpid -F uid>=7 -F uid<=8");
        let due_ns = counted_ns(1000) - unlogged_ns;

        let priced_ns = |users: &[u32], seconds: u32| {
            let writers = Vec::from_iter(users.iter().map(|id| as_user(*id, &format!("paced 1000000 2 {id}"))));
            let bill = result(&format!("bill --user 7 --duration {seconds}"));
            writers.into_iter().for_each(|mut child| _ = child.kill().and_then(|()| child.wait()).unwrap());
            assert_eq!(bill["price"]["remedies"][0]["name"], "cut-records");
            (each_getpid(&bill, &bill["price"]["record_ns_per_second"]), bill)
        };
        let (alone_ns, bill) = priced_ns(&[7], 2);
        assert_near(alone_ns, due_ns, 0.2, &bill["price"]);
        // Another program writes as many records, whose time in the daemons is not the first one's.
        let (shared_ns, bill) = priced_ns(&[7, 8], 6);
        assert_near(shared_ns, alone_ns, 0.25, &bill["price"]);
        format!(
            "A logged call: {due_ns:.0} instructions counted, {alone_ns:.0} priced, and {shared_ns:.0} beside another writer"
        )
    });
}

#[test]
fn a_wait_for_the_backlog_is_part_of_the_records_price() {
    in_guest("6.12", Clock::Real, "", || {
        let _stalled = crate::common::workload::stall_the_log_of_user_7();
        let mut logged = Command::new(WORKLOAD).arg("spin").uid(7).spawn().unwrap();
        // A BPF program's own record would wait for the backlog too.
        let price = result("bill --user 7 --duration 2 --no-bpf")["price"].take();
        logged.kill().and_then(|()| logged.wait()).unwrap();
        let waiting_ns = number(&price["records"]["backlog_wait_ns_per_second"]);
        assert!(waiting_ns > 3e8 && number(&price["record_ns_per_second"]) >= waiting_ns, "{price}");
    });
}
