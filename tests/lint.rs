//! `audit lint`, `explain` and `diff --covers` as a user or a script meets them, and files as people save them.

mod common;

use std::os::unix::fs::symlink;

use common::{Run, Scratch, rules_of, run};
use serde_json::{Value, json};

const CLEAN: &str = "# Accounts\n-D\n-b 8192\n-w /etc/hosts -p wa -k hosts\n-w /etc/shadow -p rwa -k shadow\n";

fn scratch() -> Scratch {
    Scratch::with(&["/etc/hosts", "/etc/shadow", "/usr/bin/x"])
}

fn codes(run: &Run) -> Vec<String> {
    run.json()["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["code"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn findings_come_as_text_json_and_sarif_and_can_be_silenced() {
    let scratch = scratch();
    scratch.write("clean.rules", CLEAN);
    assert!(scratch.audit("lint clean.rules").exits(0).stdout.starts_with("No findings in 4 lines"));

    scratch.write("my[1].rules", "-a always,exit -S getpid -k \x1b[2J{0}\n-e 2\n-b 1\n");
    let text = scratch.audit("lint my[1].rules").exits(1).stdout;
    for wanted in [
        "my[1].rules:1: warning: without `arch`",
        "[no-arch]\n    -a always,exit -S getpid -k \\u{1b}",
        "    fix: make `-e 2`",
        "1 error and 2 warnings",
    ] {
        assert!(text.contains(wanted) && !text.contains('\x1b'), "{wanted}\n{text}");
    }
    let found = scratch.audit("lint my[1].rules --json").exits(1).json();
    let last = &found["findings"][2];
    assert_eq!(
        json!([last["code"], last["severity"], last["file"], last["line"], last["text"], found["errors"]]),
        json!(["after-lock", "error", "my[1].rules", 3, "-b 1", 1])
    );

    let sarif = scratch.audit("lint my[1].rules --sarif").exits(1).json();
    let (run, result) = (&sarif["runs"][0], &sarif["runs"][0]["results"][2]);
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!(
        json!([sarif["version"], result["level"], place["artifactLocation"]["uri"], place["region"]["startLine"]]),
        json!(["2.1.0", "error", "my%5B1%5D.rules", 3])
    );
    assert_eq!(run["tool"]["driver"]["rules"][result["ruleIndex"].as_u64().unwrap() as usize]["id"], "after-lock");

    let silenced =
        scratch.audit("lint my[1].rules --allow no-arch,after-lock --allow odd-character --json").exits(0).json();
    assert_eq!(silenced["silenced"], 3);
    scratch.audit("lint clean.rules --allow no-such-code").exits(2);
    scratch.audit("lint missing").exits(2);
}

#[test]
fn an_error_is_shown_before_the_warnings() {
    let scratch = scratch();
    scratch.write("a.rules", "-a always,exit -S swapon\n-w /gone/f\n");
    let text = scratch.audit("lint a.rules").exits(1).stdout;
    assert!(text.find(": error: ").unwrap() < text.find(": warning: ").unwrap(), "{text}");
}

#[test]
fn tuning_brings_no_new_warning() {
    let scratch = Scratch::with(&["/etc/passwd", "/etc/pam.d/", "/usr/bin/", "/dev/shm/", "/var/log/"]);
    scratch.audit(&format!("tune {} -o tuned.rules", common::EXAMPLE)).exits(0);
    let [before, after] = [common::EXAMPLE, "tuned.rules"].map(|rules| {
        codes(&scratch.audit(&format!("lint {rules} --json --allow long-walk,mergeable,partly-shadowed")))
    });
    assert!(after.iter().all(|code| before.contains(code)), "{before:?}\n{after:?}");
}

#[test]
fn the_manual_has_every_code() {
    let manual = include_str!("../docs/reference.md");
    for code in Scratch::new().audit("lint --codes --json").exits(0).json()["codes"].as_array().unwrap() {
        let row = format!("| `{}` | {}", code["code"].as_str().unwrap(), code["severity"].as_str().unwrap());
        assert!(manual.contains(&row), "{row}");
    }
}

#[test]
fn the_host_is_read_for_links_and_for_the_service() {
    let scratch = Scratch::with(&["/root/", "/usr/bin/dash"]);
    symlink("dash", scratch.path("root/usr/bin/sh")).unwrap();
    symlink("usr/bin", scratch.path("root/bin")).unwrap();
    scratch.write("a.rules", "-w /bin/sh -p x -k sh\n-w /root/x -p wa\n-w /bin/dash -p x -k dash\n");
    scratch.write("root/usr/lib/systemd/system/auditd.service", "[Service]\nProtectHome=true\n");
    let found = scratch.audit("lint a.rules --json").exits(1);
    assert_eq!(codes(&found), ["symlink", "protected-home"]);
    assert_eq!(found.json()["findings"][0]["fix"], "write a rule for /usr/bin/dash");
    scratch.write("root/etc/systemd/system/auditd.service.d/homes.conf", "[Service]\nProtectHome=false\n");
    assert_eq!(codes(&scratch.audit("lint a.rules --json")), ["symlink"]);
    assert_eq!(
        scratch.audit("explain a.rules --syscall execve --path /usr/bin/sh --json").json()["events"][0]["key"],
        "dash"
    );
}

#[test]
fn a_script_is_no_program_also_by_saved_facts() {
    let scratch = scratch();
    scratch.write("root/usr/bin/backup", "#!/usr/bin/x\n");
    scratch.write("a.rules", "-a never,exit -F exe=/usr/bin/backup\n-a never,exit -F exe=/usr/bin/x\n");
    scratch.audit("facts a.rules -o facts.json").exits(0);
    for target in ["", "--facts facts.json"] {
        let found = scratch.audit(&format!("lint a.rules --json {target}")).exits(1);
        assert!(codes(&found) == ["script-exe"] && found.stdout.contains("its interpreter, /usr/bin/x"), "{found:#?}");
    }
}

#[test]
fn the_backlog_of_the_boot_is_the_kernels_argument() {
    let scratch = scratch();
    scratch.write("a.rules", CLEAN);
    let is_found = |target: &str| codes(&scratch.audit(&format!("lint a.rules --json {target}"))) == ["early-backlog"];
    scratch.write("root/boot/grub/grub.cfg", "menuentry a {\n linux /vmlinuz audit=1\n}\n");
    assert!(is_found(""));
    for (arguments, wanted) in [
        ("quiet", false),
        ("audit=1 audit=0", false),
        ("audit=1 audit_backlog_limit=8192", false),
        ("audit=1 audit-backlog-limit=8192", false),
        ("audit=1 audit_backlog_limit=128", true),
        ("ro audit=1", true),
    ] {
        scratch.write("root/proc/cmdline", format!("{arguments}\n"));
        scratch.audit("facts a.rules -o facts.json").exits(0);
        assert_eq!([is_found(""), is_found("--facts facts.json")], [wanted; 2], "{arguments}");
    }
}

#[test]
fn lines_that_augenrules_will_drop_are_named() {
    let scratch = scratch();
    scratch.write("root/etc/audit/rules.d/a.rules", CLEAN);
    let compiled = CLEAN.replace("-p rwa -k", "-p war  -F key=").replace("= ", "=");
    scratch.write("root/etc/audit/audit.rules", &compiled);
    scratch.audit("lint").exits(0);
    scratch.write("root/etc/audit/audit.rules", compiled + "-w /usr/bin/x -p x\n");
    for rules in ["", "root/etc/audit/audit.rules", "root/etc/audit/rules.d/a.rules"] {
        let found = scratch.audit(&format!("lint {rules} --json")).exits(1);
        assert_eq!((codes(&found), &found.json()["findings"][0]["line"]), (vec!["overwritten".to_owned()], &json!(6)));
    }
    scratch.write("other.rules", CLEAN);
    scratch.audit("lint other.rules").exits(0);
    // Then the line was most likely taken out of the folder.
    let file = std::fs::File::open(scratch.path("root/etc/audit/audit.rules")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(codes(&scratch.audit("lint --json").exits(0)), ["overwritten"]);
    scratch.write(
        "root/usr/lib/systemd/system/auditd.service",
        "[Service]\nExecStartPost=/sbin/auditctl -R /etc/audit/audit.rules\n",
    );
    assert!(codes(&scratch.audit("lint --json")).is_empty());
}

#[test]
fn a_missing_final_newline_is_named_and_the_merged_set_is_linted() {
    let scratch = scratch();
    scratch.write("d/1.rules", "-w /etc/shadow -k h");
    assert_eq!(codes(&scratch.audit("lint d --json").exits(0)), ["no-final-newline"]);
    scratch.write("d/2.rules", "-a always,exit -F arch=b64 -S mount\n");
    assert_eq!(codes(&scratch.audit("lint d --json").exits(1)), ["no-final-newline", "syntax"]);
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_result_or_names_the_cause() {
    let scratch = scratch();
    scratch.write("clean.rules", CLEAN);
    let tuned = scratch.audit("tune clean.rules -o -").exits(0).stdout;
    let with = |old: &str, new: &str| CLEAN.replacen(old, new, 1).into_bytes();
    let utf16 = |mark: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("{mark}{}", CLEAN.replace('\n', "\r\n")).encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    let cases: Vec<(Vec<u8>, &str, &str)> = vec![
        ([b"# caf\xe9\n", CLEAN.as_bytes()].concat(), "", ""),
        (with("-w /etc/hosts", "  -w   /etc/hosts"), "", ""),
        (CLEAN.replace('\n', "\r\n").into(), "line-ends", "CRLF"),
        (CLEAN.replace('\n', "\r").into(), "line-ends", "carriage return"),
        (with("", "\u{feff}"), "encoding", "byte order mark"),
        (utf16("\u{feff}", u16::to_le_bytes), "encoding", "UTF-16"),
        (utf16("\u{feff}", u16::to_be_bytes), "encoding", "UTF-16"),
        (
            CLEAN.replace("hosts", "h\0sts").bytes().map(|byte| if byte == 0 { 0xf6 } else { byte }).collect(),
            "encoding",
            "not UTF-8",
        ),
        (with(" -p wa", "\t-p wa"), "syntax", "replace the tab"),
        (with("-k hosts", "-k hosts\t"), "odd-character", "replace the tab"),
        (with("-w /etc/hosts", "-w\u{a0}/etc/hosts"), "syntax", "invisible character"),
        (with("-k hosts", "-k “hosts”"), "odd-character", "remove the quotes"),
        (with("-p wa", "–p wa"), "syntax", "long dash"),
        (with("-k hosts", "-k hosts # names"), "syntax", "line of its own"),
        (with("-w /etc/hosts", "auditctl -w /etc/hosts"), "syntax", "only auditctl's options"),
        (with("-w /etc/hosts", "sudo auditctl -w /etc/hosts"), "syntax", "only auditctl's options"),
        (with("-p wa -k", "-p wa \\\n-k"), "syntax", "join the lines"),
        (with("8192", "{{ audit_backlog }}"), "syntax", "fill in the template"),
        (with("-k hosts", "-k ${KEY}"), "template", "fill in the template"),
        (with("8192", "8,192"), "odd-number", "as 8"),
    ];
    for (bytes, code, cause) in cases {
        scratch.write("saved.rules", &bytes);
        let [lint, tune] = ["lint saved.rules --json", "tune saved.rules -o -"].map(|words| scratch.audit(words));
        let context = format!("{}\n{lint:#?}\n{tune:#?}", String::from_utf8_lossy(&bytes));
        if code.is_empty() {
            let words = |text: &str| rules_of(text).join(" ").split_whitespace().collect::<Vec<_>>().join(" ");
            assert!(lint.code == 0 && words(&tune.stdout) == words(&tuned), "{context}");
            continue;
        }
        assert!(
            lint.code == 1 && codes(&lint).iter().any(|found| found == code) && lint.stdout.contains(cause),
            "{context}"
        );
        assert!(tune.stderr.contains(cause) && (tune.code == 2) == (lint.json()["errors"] != 0), "{context}");
    }
    // What auditctl cannot read at all is still judged as its author saw it.
    scratch.write("saved.rules", "\u{feff}-a always,exit -S ptrace\r\n");
    assert_eq!(codes(&scratch.audit("lint saved.rules --json")), ["encoding", "no-arch"]);
    scratch.write("saved.rules", b"-a always,exit -S ptrace -k caf\xe9\r\n");
    assert_eq!(codes(&scratch.audit("lint saved.rules --json")), ["line-ends", "encoding", "no-arch"]);
    scratch.write("saved.rules", utf16("", u16::to_le_bytes));
    for words in ["lint saved.rules", "tune saved.rules -o -", "diff --covers saved.rules clean.rules"] {
        assert!(scratch.audit(words).exits(2).stderr.contains("UTF-16"), "{words}");
    }
}

#[test]
fn a_listing_is_read_with_a_warning() {
    let scratch = scratch();
    scratch.write(
        "a.rules",
        "-a always,exit -F arch=b64 -S chmod -F filetype=dir -F auid!=unset -k k\n-w /etc/hosts -p wa\n",
    );
    scratch.write(
        "saved.rules",
        "-a always,exit -F arch=b64 -S chmod -F filetype=16384 f24!=0 -F key=k\n-w /etc/hosts -p wa\n",
    );
    let warnings = scratch.audit("diff saved.rules a.rules").exits(0).stderr;
    assert!(
        warnings.contains("shows a `never` rule on a path as a `-w`") && warnings.contains("prints `f24!=0`"),
        "{warnings}"
    );
    for (name, text, is_listing) in [
        ("out", "No rules\n", true),
        ("out", "-w /etc/hosts -p wa\n", true),
        ("b.rules", "-w /etc/hosts -p wa\n", false),
        ("b.rules", "$ sudo auditctl -l\n-w /etc/hosts -p wa\n\n", true),
        ("out", CLEAN, false),
    ] {
        scratch.write(name, text);
        assert_eq!(codes(&scratch.audit(&format!("lint {name} --json")).exits(0)) == ["listing"], is_listing, "{text}");
    }
}

#[test]
fn a_baseline_is_refused_if_a_rule_of_it_is_not_utf_8() {
    let scratch = scratch();
    scratch.write("ours", "-w /etc/café -p w\n");
    scratch.write("required", b"# caf\xe9\r\n-w /etc/caf\xc3\xa9 -p w\r\n");
    scratch.audit("diff --covers required ours").exits(0);
    scratch.write("required", b"# caf\xe9\r\n-w /etc/caf\xe9 -p w\r\n");
    for words in ["diff --covers required ours", "tune ours --baseline required"] {
        let stderr = scratch.audit(words).exits(2).stderr;
        assert!(stderr.contains("required:2: this line is not UTF-8"), "{stderr}");
    }
}

#[test]
fn covers_asks_only_for_the_baselines_events() {
    let scratch = scratch();
    scratch.write("required", "-w /etc/hosts -p w -k a\r\n-w /gone/f\r\n-w /gone/f\r\n");
    scratch.write("ours", format!("{CLEAN}-a always,exclude -F msgtype=CWD\n-w /gone/f -k b\n"));
    let covered = scratch.audit("diff --covers required ours").exits(0).stdout;
    assert!(covered.starts_with("Covered") && covered.contains("B excludes the CWD records"), "{covered}");
    scratch.write("required", scratch.read("required").replace('\r', ""));
    let found = scratch.audit("diff --covers ours required --keep-going --json").exits(1).json();
    let lines: Vec<&Value> =
        found["differences"].as_array().unwrap().iter().map(|lost| &lost["a"]["decided_by"]["line"]).collect();
    assert_eq!((&found["covers"], lines), (&json!(false), vec![&json!(4), &json!(5)]));

    scratch.write("required", "-w /etc/hosts -p w\n-a always,exit -F arch=b64 -S stime\n");
    assert!(scratch.audit("diff --covers required ours").exits(3).stdout.contains("required:2 does not load"));
    scratch.audit("diff --covers required ours --keep-going").exits(0);
}

#[test]
fn an_event_in_flags_gets_its_cases_and_the_reasons() {
    let scratch = scratch();
    scratch.write(
        "a.rules",
        format!(
            "-D\n-a never,exit -S all -F auid=0\n-a never,exit -S all -F exe=/usr/bin/x\n{}",
            CLEAN.replace("-D\n", "")
        ),
    );
    let text = scratch.audit("explain a.rules --syscall openat --path /etc/shadow --auid 1000").exits(0).stdout;
    for wanted in [
        "If exe=/usr/bin/x, it is not logged: dropped by a.rules:3",
        "Otherwise it is logged with key shadow, by a.rules:7",
        "a.rules:2: auid=0 does not hold: auid is 1000",
        "1 rule about other files",
    ] {
        assert!(text.contains(wanted), "{wanted}\n{text}");
    }
    let event = &scratch
        .audit("explain a.rules --syscall openat --path /etc/hosts --open r --auid -1 --exe /bin/cat --json")
        .exits(0)
        .json()["events"][0];
    assert_eq!(
        json!([event["logged"], event["decided_by"], event["candidates"][2]["reason"]]),
        json!([false, null, "perm=wa does not hold: the call is of another kind"])
    );
    scratch.write(
        "wide.log",
        "type=SYSCALL msg=audit(1.0:1): pid=1\n".bytes().flat_map(|byte| [byte, 0]).collect::<Vec<_>>(),
    );
    for (words, cause) in [
        ("--syscall opneat", "no syscall `opneat`; did you mean `openat`?"),
        ("--syscall openat --path etc", "does not start with `/`"),
        ("--syscall read --path /etc/hosts", "looks up no path"),
        ("--syscall openat --uid nobody", "as a number"),
        ("--syscall openat --exit -EPERM --success yes", "contradict"),
        ("--syscall openat -F colour=red", "no field `colour`"),
        ("--path /etc/hosts", "--syscall"),
        ("", "no audit records"),
        ("--records wide.log", "UTF-16 without a byte order mark"),
    ] {
        let stderr = scratch.audit(&format!("explain a.rules {words}")).exits(2).stderr;
        assert!(stderr.contains(cause), "{words}: {stderr}");
    }
}

#[test]
fn pasted_records_name_their_line_or_show_that_other_rules_logged_them() {
    let scratch = scratch();
    scratch.write("a.rules", CLEAN);
    let explain = |records: &str| run(&mut scratch.command("explain a.rules --json"), records.as_bytes());
    let call = "type=SYSCALL msg=audit(1.000:7): arch=c000003e syscall=257 success=yes exit=3 a0=ffffff9c a1=5 a2=441 a3=0 items=1 \
                pid=9 auid=1000 uid=0 comm=\"tee\" exe=\"/usr/bin/tee\" key=\"hosts\"\n";
    let rest = "type=CWD msg=audit(1.000:7): cwd=\"/usr\"\n\
                type=PATH msg=audit(1.000:7): item=0 name=\"../etc/hosts\" inode=4 dev=08:01 mode=0100644 ouid=0 ogid=0 rdev=00:00 nametype=NORMAL\n";
    for records in [format!("{call}{rest}"), call.to_owned(), format!("{call}{rest}").replace('\n', "\r\n")] {
        let event = explain(&records).exits(0).json()["events"][0].take();
        assert_eq!(
            json!([event["key"], event["decided_by"]["line"], event["agrees"]]),
            json!(["hosts", 4, true]),
            "{records}"
        );
    }
    let other = explain(&format!("{call}{rest}").replace("a2=441", "a2=0")).exits(1).json()["events"][0].take();
    assert_eq!(json!([other["logged"], other["recorded_key"], other["agrees"]]), json!([false, "hosts", false]));
    assert!(explain(rest).exits(2).stderr.contains("paste the whole event"));
    assert!(explain(&call.replace("c000003e", "c00000b7")).exits(2).stderr.contains("--arch"));
}
