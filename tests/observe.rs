//! `systoll`, `why` and `audit cache`. Whatever watches a kernel does so in a guest, whose clock counts
//! instructions where a share of the time matters.

mod common;

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use common::inside::{auditctl, command, systoll};
use common::traced::{named, number};
use common::workload::{WORKLOAD, assert_says, in_guest, load_rules, start, write_rules};
use common::{EXAMPLE, Scratch, stored};
use rustix::mount::MountFlags;
use serde_json::json;
use systoll_guest::Clock;

const BRIEFLY: &str = "--duration 150ms --json";

#[test]
fn the_overview_makes_few_calls_where_it_cannot_see_whether_they_are_logged() {
    in_guest("6.12", Clock::Instructions, "", || {
        rustix::mount::mount_remount("/proc", MountFlags::empty(), "hidepid=2").unwrap();
        auditctl("-a always,exit -F arch=b64 -S getpid -F uid=65534");
        auditctl("-e 1");
        let overview = common::run(command("--json").uid(65534).gid(65534), b"").exits(0).json();
        assert_says(&overview, "Only a few calls");
        assert!(number(&overview["getpid_ns"]) > 0.0);
    });
}

#[test]
fn the_overview_tells_of_lost_records_and_prices_no_mitigation_that_is_off() {
    in_guest("6.1", Clock::Instructions, "", || {
        let overview = systoll("--json").exits(0).json();
        let mitigations = named(&overview["tolls"], "mitigations");
        assert_eq!(json!([mitigations["on_path"], mitigations["price_ns"]]), json!([false, null]), "{overview}");
        assert!(overview["audit_lost_records"] == 0 && !overview["notes"].to_string().contains("LOST"), "{overview}");

        for words in ["-r 1", "-a always,exit -F arch=b64 -S getsid", "-e 1"] {
            auditctl(words);
        }
        assert!(start("calls 20").wait().unwrap().success());
        let lost = systoll_linux::audit::Client::open().unwrap().status().unwrap().lost;
        assert!(lost > 0);
        let shown = systoll("").exits(0).stdout;
        assert!(shown.contains(&format!("Audit has LOST {lost} records")), "{shown}");
    });
}

#[test]
fn why_blames_what_is_there_and_nothing_else() {
    in_guest("6.12", Clock::Instructions, "", || {
        let clean = systoll(&format!("why {BRIEFLY} -o /tmp/clean")).exits(0).json();
        assert_eq!((&clean["blamed"], &clean["sampled_by"]), (&json!([]), &json!("timer")));
        assert_says(&clean, "blurs the split");

        let mut filtered = start(&format!("filtered {WORKLOAD} spin"));
        let found = systoll(&format!("why {BRIEFLY} -p {}", filtered.id())).exits(0).json();
        assert_eq!((&found["blamed"], &found["per"]), (&json!(["seccomp"]), &json!("second")), "{found}");
        filtered.kill().and_then(|()| filtered.wait()).unwrap();

        write_rules(40);
        let tried = systoll(&format!("why {BRIEFLY} --rules /tmp/rules --yes")).exits(0).json();
        let sampled: f64 =
            ["audit-walk", "audit-fixed"].map(|part| number(&named(&tried["parts"], part)["share"])).iter().sum();
        assert!((sampled / number(&tried["paired_audit_share"]) - 1.0).abs() < 0.15, "{tried}");
        assert_eq!(auditctl("-l"), "No rules\n");

        load_rules(40);
        assert_eq!(systoll(&format!("why {BRIEFLY} -o /tmp/loaded")).exits(0).json()["blamed"], json!(["audit"]));
        let top = &systoll("compare /tmp/clean /tmp/loaded --json").exits(0).json()["functions"][0];
        assert!(top["name"] == "audit_filter_rules" && top["beyond_noise"] == true, "{top}");
        assert!(systoll("why --rules /tmp/rules --yes").exits(2).stderr.contains("audit is in use"));
        auditctl("-a always,exit -F arch=b64 -S getpid");
        assert!(systoll("why").exits(2).stderr.contains("flood"));
    });
}

#[test]
fn why_sees_records_being_written_and_waited_for() {
    in_guest("6.12", Clock::Real, "", || {
        let _stalled = crate::common::workload::stall_the_log_of_user_7();
        let mut logged = Command::new(WORKLOAD).arg("spin").uid(7).spawn().unwrap();
        let found = systoll(&format!("why --duration 2 --json -p {}", logged.id())).json();
        logged.kill().and_then(|()| logged.wait()).unwrap();
        assert!(number(&named(&found["parts"], "audit-backlog")["ns"]) > 0.0, "{found}");
        assert_eq!(found["blamed"], json!(["audit"]), "{found}");

        auditctl(&format!("-a always,exit -F arch=b64 -S getpid -F exe={WORKLOAD}"));
        let found = systoll(&format!("why --duration 5 --json -- {WORKLOAD} spin")).json();
        assert!(number(&named(&found["parts"], "audit-backlog")["ns"]) > 0.0, "{found}");
    });
}

fn find_the_entries_both_ways(kernel: &str) {
    in_guest(kernel, Clock::Real, "", || {
        write_rules(70);
        let mixed = fs::read_to_string("/tmp/rules").unwrap() + "-w /etc/f -p w\n-w /srv/d/ -p w\n-a always,task\n";
        fs::write("/tmp/mixed", mixed).unwrap();
        let tried = systoll("audit cache /tmp/mixed --reloads 3 --cpu-model skylake-x --yes --json").exits(0);
        assert!(!tried.stdout.contains("ffff") && !tried.stdout.contains("18446"), "an address got out");
        let (placement, tried) = (tried.json()["placement"].clone(), tried.json());
        assert_eq!(
            (&tried["addresses_from"], &placement["entries"], &placement["reachable_sets"]),
            (&json!("both"), &json!(71), &json!(8))
        );
        assert!(number(&placement["predicted_misses"]) > 8.0 && !tried["notes"].to_string().contains("BTF"), "{tried}");
        assert_eq!(
            (tried["loads"].as_array().unwrap().len(), &tried["correlations"][0]["with"]),
            (3, &json!("cacheline_spread"))
        );
        assert!(systoll("audit cache").exits(2).stderr.contains("the exit list is empty"));

        load_rules(70);
        let loaded = systoll("audit cache --cpu-model icelake --json").exits(0).json();
        assert_eq!((&loaded["addresses_from"], &loaded["placement"]["entries"]), (&json!("kcore"), &json!(70)));
        let run = systoll("campaign getpid --append /tmp/boots --processes 2 --time 0.05 --json").exits(0).json();
        assert!(number(&run["run"]["cacheline_spread"]) > 0.0);
        let overview = systoll("--json").exits(0).json();
        assert!(
            named(&overview["tolls"], "audit")["state"].to_string().contains("calls walk 70 rules, MORE"),
            "{overview}"
        );
        assert_eq!(overview["next"]["command"], "systoll bill -p PID");
    });
}

#[test]
fn both_ways_to_the_entries_agree() {
    find_the_entries_both_ways("6.12");
}

#[test]
fn the_overview_fits_a_screen_without_root() {
    let scratch = Scratch::new();
    let shown = scratch.without_root(&scratch.plain_command("")).exits(0).stdout;
    assert!(shown.lines().count() <= 24, "{shown}");
    for word in ["getpid takes", "audit", "seccomp", "mitigations", "tracing", "clock", "Next: `"] {
        assert!(shown.contains(word), "{shown}");
    }
}

#[test]
fn mistakes_are_named_before_anything_is_watched() {
    let scratch = Scratch::new();
    for name in ["why", "bill", "bench"] {
        scratch.write(name, stored(&format!("{name}-1.json")).to_string());
    }
    let mut damaged = stored("bill-1.json");
    damaged["callers"] = json!([]);
    scratch.write("damaged", damaged.to_string());
    for (words, cause) in [
        ("why getpud", "choose from getpid"),
        ("why read -p 1", "cannot be used with"),
        ("why -p 2147483647", "there is no process"),
        ("why --cgroup /no/such", "is no cgroup"),
        ("why -p 1,x", "give process ids"),
        ("why --by thread", "required arguments"),
        ("sleep --duration 1", "required arguments"),
        ("func f --user no-such-user", "there is no user"),
        ("clock --user 54321", "has no process"),
        ("profile --unit no-such", "no unit no-such.service is running"),
        ("dive read --unit a --user b", "cannot be used with"),
        ("sleep -o missing/file", "cannot write"),
        ("compare bill why", "no result of bill, sleep or profile"),
        ("compare bill damaged", "a caller that it does not list"),
        ("compare bill bill --flame f.svg", "--flame needs two results of `profile`"),
        ("compare why why --flame f.svg", "--flame needs two results of `profile`"),
        ("why --duration 0", "from 10ms to 24h"),
        ("why -o missing/file", "cannot write"),
        ("why --yes", "--rules"),
        ("bill", "say what to count"),
        ("bill --all --rules missing", "missing"),
        ("bill --all -- true", "cannot be used with"),
        ("audit cache --cpu-model z80", "skylake-x"),
        ("audit cache --reloads 5", "RULES"),
        ("compare why", "two at a time"),
        ("compare why bench", "a systoll-why file is needed"),
        ("compare bench why", "systoll-why"),
        ("compare why why --fail-above 5%", "no flag but --json"),
        (&format!("audit tune {EXAMPLE} --workload why"), "a systoll-bill file is needed"),
        (&format!("audit tune {EXAMPLE} --workload damaged"), "a caller that it does not list"),
    ] {
        let run = scratch.systoll(words).exits(2);
        assert!(run.stderr.contains(cause), "{words}: {}", run.stderr);
    }
}

#[test]
fn stored_results_of_version_1_open() {
    let scratch = Scratch::new();
    let mut slower = stored("why-1.json");
    scratch.write("before", slower.to_string());
    slower["functions"][1]["ns"] = json!(900);
    slower["functions"][1]["name"] = json!("evil\u{1b}[2J");
    scratch.write("after", slower.to_string());
    let shown = scratch.systoll("compare before after").exits(0).stdout;
    assert!(shown.split_once("gained time\n").unwrap().1.starts_with("  evil") && !shown.contains('\u{1b}'), "{shown}");

    scratch.write("bill", stored("bill-1.json").to_string());
    for arch in ["x86_64", "aarch64"] {
        let tuned =
            scratch.audit(&format!("tune {EXAMPLE} --workload bill --arch {arch} --keep-going --json")).exits(0).json();
        assert!(number(&tuned["workload"]["after_ns_per_second"]) < number(&tuned["workload"]["before_ns_per_second"]));
    }
}

/// `scripts/test --all` runs these.
mod slow {
    use super::*;

    #[test]
    fn both_ways_agree_on_the_older_kernel() {
        find_the_entries_both_ways("6.1");
    }

    #[test]
    fn a_locked_down_kernel_gives_partial_answers() {
        in_guest("6.12", Clock::Real, "lockdown=confidentiality", || {
            load_rules(5);
            let modelled = systoll("audit cache --json").exits(3).json();
            assert_eq!(modelled["addresses_from"], "modelled");
            assert_says(&modelled, "locked down");
            assert!(systoll("bill --all").exits(2).stderr.contains("locked down"));
            let overview = systoll("--json").exits(0).json();
            assert_eq!(named(&overview["tolls"], "audit")["priced_by"], "sampled");
            assert_eq!(
                fs::read_to_string("/proc/sys/kernel/tainted").unwrap(),
                "0\n",
                "mounting tracefs here makes the kernel oops"
            );
        });
    }

    #[test]
    fn hidden_symbols_and_no_root_give_partial_answers() {
        in_guest("6.12", Clock::Instructions, "", || {
            load_rules(5);
            let as_nobody = |words: &str| common::run(command(words).uid(65534).gid(65534), b"");
            let timed = as_nobody(&format!("why {BRIEFLY}")).exits(3).json();
            assert!(number(&timed["total_ns"]) > 0.0);
            assert_says(&timed, "takes root");
            assert!(as_nobody("bill --all").exits(2).stderr.contains("takes root"));
            assert_eq!(as_nobody("audit cache /tmp/rules --json").exits(3).json()["placement"]["entries"], 5);

            fs::write("/proc/sys/kernel/kptr_restrict", "2").unwrap();
            let unnamed = systoll(&format!("why {BRIEFLY}")).exits(3).json();
            assert!(number(&named(&unnamed["parts"], "unknown-kernel")["share"]) > 0.5);
            assert_says(&unnamed, "kptr_restrict");
            assert_says(&systoll("audit cache --json").exits(3).json(), "kptr_restrict");
            assert_eq!(named(&systoll("--json").exits(0).json()["tolls"], "audit")["priced_by"], "modelled");
        });
    }
}
