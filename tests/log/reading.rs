//! The summary, and the ways in which a log can come.

use std::process::Command;

use serde_json::json;

use crate::common::run;
use crate::records::{CHMOD, Event, START, listed, log, scratch};

const RULES: &str = "-w /etc/passwd -p wa -k identity\n-w /etc/shadow -p wa -k identity\n-w /srv/www -p wa\n\
    A -S chmod -k modes\nA -S swapon -k swap\n";
const SHADOW: Event = Event { path: "/etc/shadow", key: "identity", exe: "/usr/bin/passwd", auid: 1000, ..CHMOD };

fn gzip(text: &str) -> Vec<u8> {
    let scratch = scratch("", text);
    Command::new("gzip").arg("-c").arg(scratch.path("a.log")).output().unwrap().stdout
}

#[test]
fn each_event_goes_to_its_line_or_is_shown_as_open() {
    let events = [
        (5, CHMOD),
        (4, SHADOW),
        (3, Event { path: "/srv/www/index", key: "", ..CHMOD }),
        (2, Event { call: 91, path: "", ..SHADOW }),
        (1, Event { call: 92, key: "gone", ..CHMOD }),
    ];
    let text = log(&events)
        + &format!(
            "type=USER_LOGIN msg=audit({START}.000:16): pid=1 uid=0 auid=7 msg='op=login exe=\"/usr/sbin/sshd\"'\n"
        );
    let scratch = scratch(RULES, &text);
    let result = scratch.audit("log a.log --rules a.rules --json").exits(0).json();
    assert_eq!(json!([result["events"], result["bytes"], result["records"]]), json!([16, text.len(), 46]));
    assert_eq!(listed(&result["by_rule"], "line"), "4=5 2=4 3=3");
    assert_eq!(listed(&result["by_key"], "key"), "identity=6 modes=5 null=4 gone=1");
    assert_eq!(listed(&result["by_program"], "program"), "/usr/sbin/agent=9 /usr/bin/passwd=6 /usr/sbin/sshd=1");
    assert_eq!(listed(&result["by_call"], "call"), "chmod=12 fchmod=2 chown=1");
    let attribution = &result["attribution"];
    assert_eq!(listed(&attribution["unsettled_rows"][0]["lines"], "line"), "1=null 2=null");
    assert_eq!(listed(&attribution["unexplained_rows"], "key"), "gone=1");
    assert_eq!(json!([attribution["never_fired"][0]["line"], attribution["needing_no_rule"]["events"]]), json!([5, 1]));

    let without_rules = scratch.audit("log a.log --json").exits(0).json();
    assert_eq!(json!([without_rules["by_rule"], without_rules["by_key"]]), json!([[], result["by_key"]]));
}

#[test]
fn the_default_is_the_hosts_log_with_its_rotations_under_its_rules() {
    let (text, scratch) = (log(&[(12, SHADOW)]), scratch(RULES, ""));
    assert!(scratch.audit("log").exits(2).stderr.contains("has no /var/log/audit/audit.log"));
    scratch.write("root/etc/audit/auditd.conf", "# log_file = /old\r\nLOG_FILE = /logs/kernel.log\r\n");
    scratch.write("root/etc/audit/rules.d/10.rules", scratch.read("a.rules"));
    // Each rotation parts an event.
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    scratch.write("root/logs/kernel.log.10.gz", gzip(&lines[..10].concat()));
    scratch.write("root/logs/kernel.log.2", lines[10..20].concat());
    scratch.write("root/logs/kernel.log", lines[20..].concat());
    scratch.write("root/logs/kernel.log.bak", &text);
    for logs in [
        "",
        "root/logs",
        "root/logs/kernel.log root/logs/kernel.log.10.gz root/logs/kernel.log.2 root/logs/./kernel.log",
    ] {
        let result = scratch.audit(&format!("log {logs} --json")).exits(0).json();
        assert_eq!(
            json!([result["bytes"], result["serials"]]),
            json!([text.len(), {"missing": 0, "repeated": 0}]),
            "{logs}"
        );
        assert_eq!(listed(&result["by_rule"], "line"), "2=12", "{logs}");
    }
    let piped = run(&mut scratch.command("log - --json"), &gzip(&text)).exits(0).json();
    assert_eq!(json!([piped["events"], piped["attribution"]]), json!([12, null]));
    scratch.write("few.gz", gzip(&text));
    scratch.audit("explain a.rules --records few.gz").exits(0);
}

#[test]
fn the_same_stamp_on_two_nodes_is_two_events() {
    let of_node = |node: &str| Vec::from_iter(log(&[(2, CHMOD)]).lines().map(|line| format!("node={node} {line}\n")));
    let mixed: String = of_node("a").into_iter().zip(of_node("b")).map(|(a, b)| a + &b).collect();
    let result = scratch("", &mixed).audit("log a.log --json").exits(0).json();
    assert_eq!(
        (listed(&result["by_node"], "node"), &result["period"]["bursts"][0]["records"]),
        ("a=2 b=2".to_owned(), &json!(6))
    );
}

#[test]
fn damage_is_named_and_what_can_be_read_counts() {
    let whole = log(&[(3000, CHMOD)]);
    let scratch = scratch(
        RULES,
        &format!(
            "$ cat audit.log\n{}\0\0\0type=UNKNOWN[1329] msg=?\n{}",
            log(&[(2, CHMOD)]),
            SHADOW.records(3).split("ity").next().unwrap()
        ),
    );
    let found = scratch.audit("log a.log --json").exits(0);
    assert!(
        found.stderr.contains("a.log:1: this is no audit record")
            && found.stderr.contains("a.log:9: this record is cut")
    );
    assert_eq!(json!([found.json()["events"], found.json()["logs"][0]["foreign"]["count"]]), json!([3, 2]));

    scratch.write("cut.gz", &gzip(&whole)[..gzip(&whole).len() / 2]);
    let found = scratch.audit("log cut.gz --json").exits(0);
    assert!(found.stderr.contains("cut.gz was not read to its end") && found.json()["events"].as_u64() > Some(1000));
    scratch.audit("log cut.gz --rules a.rules --replay a.rules").exits(3);

    scratch.write("empty", "");
    assert_eq!(scratch.audit("log empty --json").exits(0).json()["events"], 0);
    assert!(scratch.audit("log empty --replay a.rules").exits(3).stderr.contains("empty is empty"));
    scratch.write("packed.xz", include_bytes!("../data/zeros.xz"));
    for (words, cause) in [
        ("a.rules", "a.rules has no audit records"),
        ("packed.xz", "xzcat"),
        ("missing", "cannot read missing"),
        ("root", "root has no audit.log"),
        ("- --rules -", "only once"),
        ("a.log --suggest", "--rules"),
        ("a.log --since 2026-13-01", "give a time"),
        ("a.log --since 2026-12-02 --until 2026-12-01", "earlier"),
        ("a.log -o a.log", "a.log"),
    ] {
        assert!(scratch.audit(&format!("log {words}")).exits(2).stderr.contains(cause), "{words}");
    }
    assert!(scratch.read("a.log").starts_with("$ cat"));
}

#[test]
fn times_are_local_unless_they_have_a_zone() {
    let hours: Vec<_> = (0..48).map(|hour| (1, Event { second: 3600 * hour, ..CHMOD })).collect();
    let scratch = scratch("", &log(&hours));
    for (flag, time, due) in [
        ("--since", "2026-12-31", 26),
        ("--until", "2026-12-30 05:00", 3),
        ("--until", "2026-12-30T05:00:01", 4),
        ("--until", "2026-12-30T05:00:00Z", 5),
        ("--until", "2026-12-30 05:00:00 UTC", 5),
        ("--until", "2026-12-30 05:00:00 -0100", 6),
        ("--until", "2026-12-30T05:00+01:00", 4),
        ("--since", &format!("@{}", START + 7200), 46),
        ("--since", &format!("{}.500", START + 7200), 46),
        ("--since", "5000d", 48),
        ("--until", "700w ago", 0),
    ] {
        let result =
            run(scratch.command("log a.log --json").args([flag, time]).env("TZ", "EET-2"), b"").exits(0).json();
        assert_eq!(json!([result["events"], result["left_out"]]), json!([due, 48 - due]), "{flag} {time}");
    }
    let period = scratch.audit("log a.log --json").exits(0).json()["period"].take();
    assert_eq!(period["bytes_per_day"], log(&hours).len() as u64 * 86_400 / (47 * 3600 + 1));
}

#[test]
fn the_backlog_is_judged_by_the_busiest_second() {
    let text = log(&[(10, CHMOD), (3000, Event { second: 5, ..CHMOD })]) + &Event { second: 9, ..CHMOD }.records(3020);
    for (settings, due, words) in [
        ("-b 8192\n", json!([32768, "drop", true]), "TOO SHORT: set `-b 32768`"),
        ("-b 30000\n-f 2\n", json!([30000, "panic", true]), "PANICS"),
        ("-b 64\n--backlog_wait_time 0\n", json!([32768, "drop", false]), "dropped at once"),
    ] {
        let scratch = scratch(&format!("{settings}{RULES}"), &text);
        scratch.write("root/proc/cmdline", "audit=1 audit_backlog_limit=100\n");
        let result = scratch.audit("log a.log --rules a.rules --json").exits(0).json();
        let backlog = &result["backlog"];
        assert_eq!(json!([backlog["advised_limit"], backlog["overflow"], backlog["stalls"]]), due);
        assert_eq!(
            json!([backlog["peak_records_per_second"], backlog["boot_limit"], result["serials"]["missing"]]),
            json!([12000, 100, 9])
        );
        assert!(scratch.audit("log a.log --rules a.rules").stdout.contains(words), "{settings}");
    }
    let after_reboot = log(&[(2000, CHMOD)]) + &log(&[(5, Event { second: 60, ..CHMOD })]);
    assert_eq!(
        scratch("", &after_reboot).audit("log a.log --json").json()["serials"],
        json!({"missing": 0, "repeated": 0})
    );
}

#[test]
fn a_list_with_too_many_rows_says_so_and_keeps_the_heavy_ones() {
    let paths: Vec<String> = (0..40_000).map(|at| format!("/srv/www/{at}")).collect();
    let events = paths
        .iter()
        .enumerate()
        .map(|(at, path)| (1, if at > 30_000 && at % 10 == 0 { CHMOD } else { Event { path, ..CHMOD } }));
    let scratch = scratch("", &log(&Vec::from_iter(events)));
    let result = scratch.audit("log a.log --json").exits(0).json();
    assert_eq!(
        (&result["by_path"][0]["path"], listed(&result["by_key"], "key")),
        (&json!(CHMOD.path), "modes=40000".to_owned())
    );
    assert!(result["incomplete"]["by_path"]["error_bytes"].as_u64() > Some(0));
    assert!(scratch.audit("log a.log").stdout.contains("by path (approximate)"));
}

#[test]
fn names_stay_text_in_every_output() {
    let name = "/srv/<script>x</script>\x1b[2J\u{202e}\n1. forged|";
    let events = [
        (30, Event { exe: name, path: name, exit: -13, ..CHMOD }),
        (30, Event { key: name, exe: name, path: name, ..CHMOD }),
    ];
    let scratch = scratch(RULES, &log(&events).replace("type=", "node=<script>\x07 type="));
    scratch.write("none.rules", "-D\n");
    let mut outputs = Vec::new();
    for flags in ["-o plain.json", "--json", "--suggest -o suggest.json", "--replay none.rules -o replay.json"] {
        outputs.push(scratch.audit(&format!("log a.log --rules a.rules {flags}")).stdout);
    }
    for words in ["compare plain.json replay.json", "compare plain.json replay.json --json"] {
        outputs.push(scratch.systoll(words).exits(0).stdout);
    }
    for words in [
        "compare plain.json replay.json --format markdown",
        "report plain.json suggest.json -o -",
        "report replay.json -o -",
    ] {
        outputs.push(scratch.systoll(words).exits(0).stdout);
        assert!(!outputs.last().unwrap().contains("<script>"), "{words}");
    }
    for output in outputs {
        assert!(
            output.contains("forged")
                && !output.contains(['\x1b', '\x07', '\u{202e}'])
                && !output.contains("\n1. forged"),
            "{output}"
        );
    }
}

#[test]
fn two_results_are_compared_by_the_day() {
    let day = |events: usize, last: u64| log(&[(events, CHMOD), (1, Event { second: last - 1, ..SHADOW })]);
    let scratch = scratch(RULES, &day(8, 86_400));
    scratch.write("b.log", day(8, 43_200));
    for side in ["a", "b"] {
        scratch.audit(&format!("log {side}.log --rules a.rules -o {side}.json")).exits(0);
    }
    let row = scratch.systoll("compare a.json b.json --json").exits(0).json()["by_rule"][0].take();
    assert_eq!(
        json!([row["name"], row["before"]["events"], row["after"]["events"]]),
        json!(["-a always,exit -F arch=b64 -S chmod -k modes", 8, 16])
    );
    let page = scratch.systoll("report a.json b.json -o -").exits(0).stdout;
    assert!(["Volume over time", "Volume by rule", "before and after"].iter().all(|title| page.contains(title)));
}

#[test]
fn a_central_syslog_keeps_its_hosts_apart() {
    for form in [
        "Dec 31 10:00:00 HOST audisp-syslog[5]:",
        "<13>1 2026-12-31T10:00:00Z HOST audit - - -",
        "Thu 2026-12-31 10:00:00 UTC HOST kernel: audit:",
    ] {
        let events = (0..40)
            .map(|at| (["db1", "db2"][at % 2], Event { second: at as u64, ..CHMOD }.records(at / 2 + at % 2 * 50_000)));
        let text: String = events
            .map(|(host, records)| {
                records
                    .replace("type=", &format!("{} type=", form.replace("HOST", host)))
                    .replace(&format!("name{} ", form.replace("HOST", host)), "name")
            })
            .collect();
        let result = scratch("", &text).audit("log a.log --json").exits(0).json();
        assert_eq!(listed(&result["by_node"], "node"), "db2=20 db1=20", "{form}");
        assert_eq!(result["serials"], json!({"missing": 0, "repeated": 0}), "{form}");
    }
}

#[test]
fn only_what_comes_before_a_start_has_waited_for_the_daemon() {
    let start = format!("type=DAEMON_START msg=audit({}.000:77): op=start pid=5 res=success\n", START + 7200);
    let at = |second| (10, Event { second, ..CHMOD });
    for (events, due) in [([at(7190), at(7201), at(7195)], 40), ([at(0), at(7000), at(7100)], 0)] {
        let result = scratch("", &(start.clone() + &log(&events))).audit("log a.log --json").exits(0).json();
        assert_eq!(result["backlog"]["records_before_daemon"], due);
    }
}

#[test]
fn an_inode_that_another_process_saw_places_nothing() {
    let (seen, through_descriptor) = (Event { path: "/srv/www", ..CHMOD }, Event { call: 91, path: "", ..CHMOD });
    let text = log(&[(1, seen), (1, through_descriptor)]).replace("mode=0100", "mode=040");
    for (text, due) in [(text.replace("pid=2", "pid=1"), "1=2"), (text, "1=1")] {
        let scratch = scratch("A -F dir=/srv/www -k modes\nA -S fchmod -k modes\n", &text);
        assert_eq!(listed(&scratch.audit("log a.log --rules a.rules --json").json()["by_rule"], "line"), due);
    }
}
