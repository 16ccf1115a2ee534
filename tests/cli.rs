//! The commands as a user or a script meets them. Nothing here needs a guest.

mod common;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::{Command, Stdio};

use common::{EXAMPLE, SYSTOLL, Scratch, rules_of, run};
use serde_json::{Value, json};
use systoll_rules::calibration::Fixed;

const MOUNT: &str = "-a always,exit -F arch=b64 -S mount -k m\n";

#[test]
fn the_example_is_tuned_on_this_machine_without_any_flag() {
    let scratch = Scratch::new();
    let report =
        run(Command::new(SYSTOLL).current_dir(scratch.path("")).args(["audit", "tune", EXAMPLE]), b"").exits(0).stdout;
    for wanted in [
        "rules that calls walk",
        "getpid",
        "modelled",
        "--verbose shows the passes",
        "Proof: same",
        "Nothing was written",
    ] {
        assert!(report.contains(wanted), "{wanted}\n{report}");
    }
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 1);
}

#[test]
fn the_output_is_deterministic_the_same_as_its_source_and_stable() {
    let scratch = Scratch::with(&["/etc/passwd", "/etc/pam.d/", "/usr/bin/", "/dev/shm/", "/var/log/"]);
    let report = scratch.audit(&format!("tune {EXAMPLE} -o once --json")).exits(0).json();
    assert_eq!((&report["schema"], &report["verdict"], &report["output"]), (&json!(1), &json!("same"), &json!("once")));
    let read = |summary: &str| report[summary]["calls"][2]["modelled_ns"].as_f64().unwrap();
    assert!(read("as_bundle") < read("after") && read("after") < read("before"));
    assert_eq!([&report["facts_relied_on"], &report["guarded_calls"]], [&json!([]); 2]);
    let bundle = scratch.audit(&format!("tune {EXAMPLE} --bundle b --json")).exits(0).json();
    assert!(bundle["facts_relied_on"].as_array().unwrap().contains(&json!("/etc/pam.d is a directory")));
    assert_eq!([&bundle["after"], &bundle["as_file"]], [&report["as_bundle"], &report["after"]]);
    scratch.audit(&format!("tune {EXAMPLE} --bundle both -o plain")).exits(0);
    assert_eq!(
        ["plain", "both/bundle.json"].map(|it| scratch.read(it)),
        ["once", "b/bundle.json"].map(|it| scratch.read(it))
    );

    let printed = scratch.audit(&format!("tune {EXAMPLE} -o -")).exits(0);
    assert_eq!(printed.stdout, scratch.read("once"));
    assert!(printed.stderr.contains("Proof: same"));
    assert_eq!(scratch.audit(&format!("tune {EXAMPLE} -o - --json")).exits(0).json()["rules_text"], printed.stdout);

    scratch.audit(&format!("diff {EXAMPLE} once")).exits(0);
    scratch.audit("tune once -o twice").exits(0);
    assert_eq!(rules_of(&scratch.read("twice")), rules_of(&printed.stdout));
    assert_eq!((rules_of(&printed.stdout)[0], *rules_of(&printed.stdout).last().unwrap()), ("-D", "-e 2"));
}

#[test]
fn a_wide_output_says_so_and_is_the_same_only_under_the_same_flags() {
    let scratch = Scratch::new();
    for (flags, lossy) in [("--guard wide", "read"), ("--guard-calls read,write", "read and write on x86_64")] {
        let report = scratch.audit(&format!("tune {EXAMPLE} -o wide {flags} --verbose")).exits(0).stdout;
        assert!(
            report.contains(&format!("and the like) of {lossy}")) && scratch.read("wide").contains("Side records"),
            "{report}"
        );
        scratch.audit(&format!("diff {EXAMPLE} wide {flags}")).exits(0);
        assert!(scratch.audit(&format!("diff {EXAMPLE} wide")).exits(1).stdout.contains("side record"));
    }
    assert!(
        scratch
            .audit(&format!("tune {EXAMPLE} --guard-calls mount"))
            .exits(0)
            .stderr
            .contains("mount gets no new guard")
    );
    assert!(
        scratch
            .audit(&format!("tune {EXAMPLE} --guard-calls raed"))
            .exits(2)
            .stderr
            .contains("no syscall `raed`; did you mean `read`?")
    );
    assert!(
        scratch
            .audit(&format!("tune {EXAMPLE} --assume-nameless write"))
            .exits(2)
            .stderr
            .contains("can be given a path")
    );
}

#[test]
fn the_report_says_first_whether_the_set_is_worth_deploying() {
    let scratch = Scratch::staged_for(EXAMPLE.as_ref());
    scratch.write("short", MOUNT);
    assert!(
        scratch.audit("tune short").exits(0).stdout.starts_with("Not worth deploying: a tuned rule file removes 0% ")
    );
    let text = scratch.audit("tune source.rules --bundle b").exits(0).stdout;
    let report = scratch.audit("tune source.rules --bundle b --json").exits(0).json();
    let walk = |set: &str| -> f64 {
        report[set]["calls"].as_array().unwrap().iter().map(|call| call["modelled_ns"].as_f64().unwrap()).sum()
    };
    // Seven calls, of which two look up a path.
    let fixed = 7.0 * Fixed::REFERENCE.call_ns + 2.0 * Fixed::REFERENCE.name_ns;
    let (removed, rest) =
        ((walk("before") - walk("after")) / (walk("before") + fixed), fixed / (walk("after") + fixed));
    for (field, share) in [("removed_share", removed), ("fixed_share_of_rest", rest)] {
        assert!((report["toll"][field].as_f64().unwrap() - share).abs() < 0.005, "{field} {share}: {report:#}");
    }
    assert!(text.starts_with(&format!("Worth deploying: the bundle removes {:.0}% ", 100.0 * removed)), "{text}");
}

#[test]
fn the_fast_path_is_offered_only_for_a_kernel_that_can_take_it() {
    let scratch = Scratch::staged_for(EXAMPLE.as_ref());
    for (kernel, is_offered) in
        [("6.12", true), ("6.1.0-18-amd64", true), ("6.10", false), ("5.14.0-70.el9.x86_64", false)]
    {
        let text = scratch
            .systoll(&format!("audit tune source.rules --root root --arch x86_64 --kernel {kernel}"))
            .exits(0)
            .stdout;
        assert_eq!(text.contains("systoll fastpath"), is_offered, "{kernel}: {text}");
    }
}

#[test]
fn a_guard_is_a_difference_unless_it_is_asked_for_and_says_what_it_gives_up() {
    let scratch = Scratch::new();
    let report = scratch.audit(&format!("tune {EXAMPLE} -o safe --guard safe")).exits(0).stdout;
    assert!(report.contains("page fault") && report.matches("later cannot fire").count() == 1, "{report}");
    scratch.audit(&format!("diff {EXAMPLE} safe --guard safe")).exits(0);
    assert!(scratch.audit(&format!("diff {EXAMPLE} safe")).exits(1).stdout.contains("a rule added later cannot fire"));
}

#[test]
fn two_spellings_of_one_object_log_the_same() {
    let scratch = Scratch::with(&["/usr/bin/x", "/usr/lib/"]);
    symlink("usr/bin", scratch.path("root/bin")).unwrap();
    let rules = |folder: &str| {
        format!("-i\n-w {folder}/x -p x\n-w {folder}/ -p w\n-w {folder}/gone/x\n-a always,exit -F exe={folder}/x\n")
    };
    for (name, folder) in [("real", "/usr/bin"), ("link", "/bin"), ("slashes", "/usr//bin"), ("dot", "/usr/./bin")] {
        // auditctl drops the last slash of a `-w`, and the kernel then watches the link itself.
        scratch.write(name, rules(folder).replace("-w /bin/ ", "-w /usr/bin "));
        scratch.audit(&format!("diff real {name}")).exits(0);
    }
    scratch.audit("facts link real -o facts.json").exits(0);
    scratch.audit("diff link slashes --facts facts.json").exits(0);
    scratch.write("elsewhere", rules("/usr/lib"));
    scratch.audit("diff real elsewhere").exits(1);
}

#[test]
fn a_renamed_key_is_found_on_every_call_of_each_watch() {
    let scratch = Scratch::with(&["/etc/"]);
    let users = ["chmod", "chown", "unlink", "rename"]
        .map(|call| format!("-a always,exit -F arch=b64 -S {call} -F auid!=5 -k {call}\n"));
    let rules =
        users.concat() + &(0..60).map(|at| format!("-w /etc/f{at} -p wa -k key{}.\n", at / 5)).collect::<String>();
    scratch.write("a", &rules);
    scratch.write("b", rules.replace("key3.", "other"));
    let mut found = scratch.audit("diff a b --json").exits(1).json();
    let differences = found["differences"].take();
    let calls: Vec<&Value> = differences.as_array().unwrap().iter().map(|it| &it["calls"]).collect();
    assert!(calls.len() == 5 && calls.iter().all(|it| *it == calls[0]) && found["truncated"] == false, "{found:#}");
    assert!(calls[0].to_string().contains("\"rename\""), "{}", calls[0]);
}

#[test]
fn a_set_covers_itself_with_a_line_that_cannot_load() {
    let scratch = Scratch::new();
    scratch.write("broken", format!("-i\n{MOUNT}-w\n"));
    assert!(scratch.audit("diff --covers broken broken").exits(0).stdout.contains("broken:3 does not load"));
}

#[test]
fn a_gain_does_not_hide_a_loss_on_the_same_call() {
    let scratch = Scratch::with(&["/etc/f"]);
    let (logs, watch) = ("-a always,exit -F arch=b64 -S fchmod -F path=/etc/f -k a\n", "-w /etc/f -k a\n");
    let drops = logs.replace("always", "never");
    scratch.write("a", format!("{logs}{drops}{watch}"));
    scratch.write("b", format!("{drops}{watch}-w /etc -k c\n"));
    let text = scratch.audit("diff a b").exits(1).stdout;
    assert!(text.contains("Lost:") && text.contains("Gained:"), "{text}");
}

#[test]
fn a_weaker_setting_is_a_difference() {
    let scratch = Scratch::new();
    scratch.write("strict", format!("-b 8192\n-f 2\n{MOUNT}-e 2\n"));
    scratch.write("lax", format!("-b 64\n-f 0\n{MOUNT}"));
    let text = scratch.audit("diff strict lax").exits(1).stdout;
    assert!(text.contains("-e is 2 in A, and not set in B") && text.contains("-b is 8192 in A, and 64 in B"), "{text}");
    let failure = scratch.audit("diff strict lax --json").exits(1).json()["mismatches"][1].take();
    assert_eq!([&failure["option"], &failure["a"], &failure["b"]], [&json!("-f"), &json!(2), &json!(0)]);
    assert!(scratch.audit("diff --covers strict lax").exits(0).stdout.contains("-f is 2 in A"));
    scratch.write("listing", "-a always,exit -F arch=b64 -S mount -F key=m\n");
    assert!(scratch.audit("diff strict listing").exits(3).stdout.contains("listing"));
}

#[test]
fn only_lines_that_gain_are_rewritten_and_those_can_be_read() {
    let scratch = Scratch::with(&["/etc/passwd", "/etc/pam.d/", "/usr/bin/su"]);
    let kept = [
        "-w /etc/passwd -p wa -k accounts",
        "-a always,exit -F path=/usr/bin/su -F perm=x -F auid>=1000 -F auid!=unset -F key=privileged",
        "-a always,exit -F arch=b64 -S truncate -F auid>=1000 -F exit=-EACCES -F key=access",
        "-a always,exit -F arch=b64 -S truncate -F auid>=1000 -F exit=-EPERM -F key=access",
    ];
    let merged = "-a always,exit -F arch=b64 -S openat2 -k new\n-a always,exit -F arch=b64 -S clone3 -k new\n";
    scratch.write("a", format!("{}\n{merged}-w /etc/pam.d -p x -k pam\n", kept.join("\n")));
    scratch.audit("tune a --bundle b").exits(0);
    let tuned = scratch.read("b/audit.rules");
    assert_eq!(rules_of(&tuned)[..4], kept);
    assert_eq!(rules_of(&tuned)[4], "-a always,exit -F arch=b64 -S clone3,openat2 -k new");
    assert!(rules_of(&tuned)[5].contains("-F perm=x -S execve,tkill,execveat -S 11,358,473,"), "{tuned}");
}

#[test]
fn a_pass_can_be_switched_off() {
    let scratch = Scratch::new();
    scratch.write("a", format!("{MOUNT}{}", MOUNT.replace("mount", "swapon")));
    assert_eq!(scratch.audit("tune a --json").exits(0).json()["after"]["rules"], 1);
    assert_eq!(scratch.audit("tune a --json --skip merge-masks").exits(0).json()["after"]["rules"], 2);
}

#[test]
fn an_unchecked_kernel_is_named_and_pointed_to_verify() {
    let scratch = Scratch::new();
    scratch.write("a", MOUNT);
    for (kernel, is_checked) in [
        ("3.10", false),
        ("4.18", false),
        ("5.10", true),
        ("5.14", false),
        ("6.1", true),
        ("6.12", true),
        ("6.12.0-55.el10", false),
        ("6.13", false),
        ("7.3", true),
        ("7.4", false),
    ] {
        let run = scratch.audit(&format!("tune a -o - --kernel {kernel}")).exits(0);
        assert_eq!(
            [run.stdout, run.stderr].map(|text| text.contains("has not been checked") && text.contains("verify")),
            [!is_checked; 2]
        );
        assert_eq!(
            scratch.audit(&format!("tune a --only-this-kernel --kernel {kernel}")).code,
            if is_checked { 0 } else { 2 }
        );
    }
}

#[test]
fn a_load_that_would_stop_writes_nothing_and_names_what_is_lost() {
    let scratch = Scratch::with(&["/etc/hosts"]);
    scratch.write(
        "a",
        format!("{MOUNT}-w /opt/app/conf -p w\n-a always,exit -F arch=b64 -S stime\n-w /etc/hosts -p w -k h\n-e 2\n"),
    );
    scratch.write("out", "old");
    let failure = scratch.audit("tune a -o out --json").exits(2);
    for wanted in [
        "a:2: the directory /opt/app does not exist",
        "a:3: ",
        "would stop at a:2",
        "a:4: -w /etc/hosts",
        "--keep-going",
    ] {
        assert!(failure.stderr.contains(wanted), "{wanted}\n{}", failure.stderr);
    }
    assert_eq!(failure.json()["error"]["lost"].as_array().unwrap().len(), 3);
    assert_eq!(scratch.read("out"), "old");

    let skipping = scratch.audit("tune a -o out --keep-going").exits(0);
    assert!(skipping.stderr.contains("a:2: skipped for now") && skipping.stderr.contains("a:3: skipped"));
    let tuned = scratch.read("out");
    assert!(
        rules_of(&tuned)[0] == "-i"
            && rules_of(&tuned).contains(&"-w /opt/app/conf -p w")
            && !rules_of(&tuned).concat().contains("stime")
    );

    // The line takes effect once its folder exists, whatever the file turns out to be.
    fs::create_dir_all(scratch.path("root/opt/app/conf")).unwrap();
    scratch.audit("diff a out --keep-going").exits(0);
}

#[test]
fn bad_input_gets_a_place_a_cause_and_exit_2_and_the_output_is_untouched() {
    let scratch = Scratch::new();
    scratch.write("out", "old");
    scratch.write("good", MOUNT);
    fs::create_dir(scratch.path("folder")).unwrap();
    let cases: [(&[u8], &str); 9] = [
        (b"-D\n-a always,exit -F colour=red\n", "bad:2: unknown field `colour`"),
        (b"", "bad:1: no rules"),
        (b"# nothing\n\n", "bad:1: no rules"),
        (b"\x7fELF\n\x02\x01\0\0", "bad:2: this is a binary file"),
        (b"\xff\xfe-\0D\0", "bad:1: the file is UTF-16"),
        (b"\xef\xbb\xbf-D\n", "bad:1: the file starts with a byte order mark"),
        (b"-i\n-w /a -k k\r\n", "bad:2: the lines end in CRLF"),
        (b"# caf\xe9 is fine here\n-w /caf\xe9\n", "bad:2: this line is not UTF-8"),
        (b"-w /a -p \x1b[2J\n", "bad:1: `\\u{1b}[2J` is no permission"),
    ];
    for (bytes, message) in cases {
        scratch.write("bad", bytes);
        for words in ["tune bad -o out", "diff good bad", "cost bad", "verify bad good"] {
            let stderr = scratch.audit(words).exits(2).stderr;
            assert!(stderr.contains(message) && !stderr.contains('\x1b'), "{words}: {stderr}");
        }
    }
    for (path, message) in
        [("missing", "missing:1: cannot read it"), ("folder", "folder:1: no rules"), ("/dev/zero", "limit")]
    {
        assert!(scratch.audit(&format!("tune {path} -o out")).exits(2).stderr.contains(message), "{path}");
    }
    assert!(scratch.audit("tune good -o nowhere/out").exits(2).stderr.contains("cannot write nowhere/out"));
    assert!(scratch.audit("tune good --root nowhere").exits(2).stderr.contains("no such folder"));
    assert_eq!(scratch.read("out"), "old");
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 5);
}

#[test]
fn the_output_keeps_its_mode_and_never_replaces_the_source() {
    let scratch = Scratch::new();
    scratch.write("d/a.rules", MOUNT);
    scratch.write("out", "old");
    fs::set_permissions(scratch.path("out"), Permissions::from_mode(0o604)).unwrap();
    scratch.audit("tune d -o out").exits(0);
    assert_eq!(fs::metadata(scratch.path("out")).unwrap().mode() & 0o777, 0o604);
    for words in ["tune d/a.rules -o d/a.rules", "tune d -o d/a.rules", "tune d -o d/tuned.rules"] {
        assert!(scratch.audit(words).exits(2).stderr.contains("source"));
    }
    assert_eq!((scratch.read("d/a.rules").as_str(), fs::read_dir(scratch.path("d")).unwrap().count()), (MOUNT, 1));
}

#[test]
fn the_target_is_read_from_its_root() {
    let scratch = Scratch::with(&["/usr/lib/x/", "/boot/vmlinuz-6.1.0-9-amd64", "/boot/vmlinuz-5.10.0-1-amd64"]);
    symlink("/usr/lib", scratch.path("root/lib")).unwrap();
    scratch.write("root/usr/sbin/auditctl", b"\x7fELF\0GLIBC_2.34\x004.0.2\0auditctl version %s\n\0");
    scratch.write("root/etc/passwd", "db:x:26:26::/:/bin/sh\n");
    scratch.write("root/etc/audit/rules.d/a.rules", "-w /lib/x -p w\n-a always,exit -S mount -F uid=db\n");
    scratch.write("numbered", "-a always,exit -F dir=/lib/x -F perm=w\n-a always,exit -S mount -F uid=26\n");
    let bare =
        |words: &str| run(Command::new(SYSTOLL).current_dir(scratch.path("")).args(words.split(' ')), b"").exits(0);
    let report = bare("audit tune --root root --arch x86_64 --json -o -").json();
    assert_eq!(
        report["target"],
        json!({ "arch": "x86_64", "kernel": "6.1", "kernel_release": "6.1.0-9-amd64", "kernel_checked": true,
                "auditctl": "4.0.2" })
    );
    assert!(report["rules_text"].as_str().unwrap().contains("-F uid=db"));
    bare("audit diff --root root --arch x86_64 root/etc/audit/rules.d numbered");
}

#[test]
fn a_path_that_cannot_be_read_is_unknown_and_its_rule_stays() {
    let scratch = Scratch::with(&["/secret/inner/"]);
    scratch.write("a", "-w /secret/inner -p w\n");
    fs::set_permissions(scratch.path("root/secret"), Permissions::from_mode(0o000)).unwrap();
    let tuned = scratch.without_root(&scratch.command("tune a -o -")).exits(0).stdout;
    fs::set_permissions(scratch.path("root/secret"), Permissions::from_mode(0o755)).unwrap();
    assert_eq!(rules_of(&tuned), ["-w /secret/inner -p w"]);
    assert!(tuned.contains("a file or a directory is unknown"), "{tuned}");
}

#[test]
fn diff_groups_its_findings_and_names_both_lines() {
    let scratch = Scratch::with(&["/srv/"]);
    scratch.write("a", format!("{MOUNT}-w /srv -p x -k old\n"));
    let from_stdin = |words: &str| {
        run(&mut scratch.command(words), b"-w /srv -p x -k new\n-a always,exit -F arch=b64 -S swapon\n").exits(1)
    };
    let text = from_stdin("diff a -").stdout;
    for wanted in [
        "Lost:",
        "Gained:",
        "Re-keyed:",
        "a process calls mount (x86_64)",
        "logged with key old, by a:2",
        "logged with key new, by <stdin>:1",
    ] {
        assert!(text.contains(wanted), "{wanted}\n{text}");
    }
    let lost = &from_stdin("diff a - --json").json()["differences"][0];
    assert_eq!(
        (&lost["change"], &lost["a"]["decided_by"]["line"], &lost["b"]["logged"]),
        (&json!("lost"), &json!(1), &json!(false))
    );

    scratch.write("b", format!("{}-q /srv/m,/mnt\n", scratch.read("a")));
    assert!(scratch.audit("diff a b").exits(3).stdout.contains("`-q`"));
}

#[test]
fn cost_shows_the_cliff() {
    let scratch = Scratch::new();
    for size in [32, 128] {
        scratch.write(
            &format!("{size}"),
            (0..size).map(|n| format!("-a always,exit -F arch=b64 -S mount -k k{n}\n")).collect::<String>(),
        );
    }
    let sets = &scratch.audit("cost 32 128 --json").exits(0).json()["sets"];
    let per_entry = |set: usize| {
        sets[set]["calls"][0]["modelled_ns"].as_f64().unwrap() / sets[set]["exit_list_entries"].as_f64().unwrap()
    };
    assert!(per_entry(1) > 3.0 * per_entry(0));
}

#[test]
fn a_large_set_is_proved_whole() {
    let outside = Scratch::new();
    outside.write("large.rules", common::synthetic::rules(1500, 7));
    let report = Scratch::staged_for(&outside.path("large.rules"))
        .audit("tune source.rules --keep-going --json")
        .exits(0)
        .json();
    assert!(report["passes"].as_array().unwrap().iter().all(|pass| pass["withdrawn"] == false));
    assert!(report["after"]["rules"].as_u64() < report["before"]["rules"].as_u64());
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let scratch = Scratch::new();
    scratch.write("a", MOUNT);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = scratch.command("tune a").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}
