//! Against the real kernel, auditctl and augenrules. `scripts/setup-guest` gets them.

mod common;
#[path = "../crates/rules/tests/common/random.rs"]
#[allow(dead_code)]
mod random;

use std::fs;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use common::{EXAMPLE, Run, SERIES, Scratch, kernel, rules_of};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use systoll_rules::source::{File, Source};
use systoll_rules::target::Target;

/// One verification already runs three guests.
static GUESTS: Mutex<()> = Mutex::new(());

fn in_guest(scratch: &Scratch, words: &str) -> Run {
    let _turn = GUESTS.lock();
    // Without it, systoll would by itself boot a kernel of another series than the target's.
    kernel("6.12");
    scratch.audit(words)
}

#[track_caller]
fn verified(scratch: &Scratch, words: &str, codes: &[i32]) -> Value {
    let run = in_guest(scratch, &format!("verify --json {words}"));
    assert!(codes.contains(&run.code), "{run:#?}");
    assert_eq!(run.json()["model_disagreements"], json!([]));
    assert!(run.json()["coverage"].as_object().unwrap().values().all(|count| count != 0), "{}", run.json()["coverage"]);
    run.json()
}

fn image(series: &str) -> String {
    format!("--kernel-image {}", kernel(series).display())
}

fn staged(rules: &str) -> Scratch {
    let outside = Scratch::new();
    outside.write("rules", rules);
    Scratch::staged_for(&outside.path("rules"))
}

fn example() -> String {
    common::rule_files(EXAMPLE.as_ref()).iter().map(|file| fs::read_to_string(file).unwrap()).collect()
}

fn verify_the_tuned_example(level: &str, series: &str) {
    let scratch = staged(&example());
    scratch.audit(&format!("tune source.rules --bundle b --guard {level}")).exits(0);
    let found = verified(&scratch, &format!("source.rules b/audit.rules --guard {level} {}", image(series)), &[0]);
    assert!(found["a"]["events_logged"].as_u64().unwrap() > 300);
    assert_eq!(found["b"]["unfired"], json!([]));
    assert_eq!(
        found["a"]["unfired"].as_array().unwrap().iter().map(|rule| &rule["status"]).collect::<Vec<_>>(),
        ["dead"]
    );
    assert_eq!(found["allowed_losses"].as_u64().unwrap() > 0, level == "wide");
}

#[test]
fn the_tuned_example_logs_the_same() {
    verify_the_tuned_example("safe", "6.12");
}

#[test]
fn each_kind_of_wrong_rewrite_is_caught() {
    let scratch = Scratch::with(&["/srv/a/", "/etc/f"]);
    let a = "-w /srv/a -p w -k a\n-w /etc/f -p a -k f\n-a always,exit -F arch=b64 -S mount -k m\n-a always,exit -F arch=b64 -S 424 -k s\n";
    let b = "-a never,exit -F arch=b64 -S write\n-a always,exit -F arch=b64 -F dir=/srv/a -S openat -F perm=w -k a\n\
             -a always,exit -F path=/etc/f -F perm=a -S 90,15 -k other\n-a always,exit -F arch=b64 -S mount,swapon -k m\n\
             -a always,exit -F arch=b64 -S 424 -k s\n-a never,task -F uid=5\n";
    scratch.write("a", a);
    scratch.write("b", b);
    let found = verified(&scratch, "a b --quick", &[1]);
    assert_eq!(found["quick"], true);
    let differences = found["differences"].as_array().unwrap();
    for (change, call, words) in [
        ("lost", "write", "side record (LOGIN)"),
        ("lost", "unlink", "under /srv/a"),
        ("lost", "pidfd_send_signal", "without its OBJ_PID"),
        ("gained", "swapon", "key m"),
        ("re-keyed", "chmod", "key other"),
        ("lost", "", "uid=5"),
    ] {
        let is_it = |difference: &Value| {
            difference["change"] == change
                && difference["calls"].to_string().contains(call)
                && difference.to_string().contains(words)
        };
        assert!(differences.iter().any(is_it), "{change} {call}: {found:#}");
    }
}

#[test]
fn a_guard_is_shown_up_by_a_rule_behind_it_and_a_weaker_setting_is_named() {
    let scratch = Scratch::new();
    scratch.write("a", "-b 8192\n-a always,exit -F arch=b64 -S mount\n-e 2\n");
    scratch.write("b", "-b 64\n-a never,exit -F arch=b64 -S getuid\n-a always,exit -F arch=b64 -S mount\n-e 2\n");
    let found = verified(&scratch, "a b --quick", &[1]);
    assert_eq!(found["differences"][0]["a"]["key"], "added-later", "{found:#}");
    assert_eq!(found["mismatches"][0]["option"], "-b");
}

#[test]
fn the_loader_refuses_what_auditctl_refuses() {
    let scratch = staged(include_str!("data/odd-lines.rules"));
    scratch.audit("tune source.rules -o tuned --auditctl 3.0.9").exits(0);
    let found = verified(&scratch, "source.rules tuned --quick", &[0, 3]);
    assert!(found["a"]["refused"].as_array().unwrap().len() > 60 && found["a"]["rules"].as_u64().unwrap() > 30);
}

fn compare_random_sets(seeds: std::ops::Range<usize>, flags: &str) {
    for seed in seeds {
        let random = &mut fastrand::Rng::with_seed(seed as u64);
        let scratch = Scratch::with(&["/srv/a/in/", "/srv/b/", "/etc/f", "/etc/g", "/srv/a/f", "/usr/bin/x"]);
        for name in ["a", "b"] {
            // A rule for every call would hide all that follow it.
            let lines = random::set(random, 45, true)
                .into_iter()
                .filter(|line| !line.contains("-S all") || line.matches("-F").count() > 2);
            scratch.write(name, lines.map(|line| line + "\n").collect::<String>());
            println!("seed {seed}, {name}:\n{}", scratch.read(name));
        }
        assert!(
            verified(&scratch, &format!("a b {flags} {}", image(SERIES[seed % SERIES.len()])), &[1])["a"]["events_logged"].as_u64().unwrap()
                > 20,
            "seed {seed}"
        );
    }
}

#[test]
fn the_interpreter_agrees_with_the_kernel_on_random_sets() {
    compare_random_sets(1..2, "--quick");
}

#[test]
fn counts_show_what_tuning_saves_and_the_model_is_near_them() {
    let scratch = staged(&example());
    scratch.audit("tune source.rules --bundle b --guard safe").exits(0);
    let result = in_guest(&scratch, "cost --guest --json source.rules b/audit.rules").exits(0).json();
    let figure = |set: usize, call: usize, name: &str| result["sets"][set]["calls"][call][name].as_f64().unwrap();
    let (getpid, read) = (0, 2);
    for (set, call) in [(0, getpid), (1, getpid), (1, read)] {
        let ratio = figure(set, call, "modelled_instructions") / figure(set, call, "counted_rule_instructions");
        assert!((0.6..1.6).contains(&ratio), "{result:#}");
    }
    assert!(figure(1, getpid, "counted_rule_instructions") * 10.0 < figure(0, getpid, "counted_rule_instructions"));
}

#[test]
fn failures_of_each_stage_are_told_apart() {
    let (scratch, _turn) = (Scratch::new(), GUESTS.lock());
    scratch.write("a", "-a always,exit -S mount\n");
    scratch.write("not-a-kernel", "text");
    for (flags, stage) in [
        ("--kernel-image missing", "host"),
        ("--kernel-image not-a-kernel", "boot"),
        ("--auditctl-binary /bin/false", "set-up"),
    ] {
        assert_eq!(scratch.audit(&format!("verify a a --json {flags}")).exits(2).json()["error"]["guest_stage"], stage);
    }
    // Under this rate limit, spelled so that it is not lifted, the kernel drops records.
    scratch.write("a", "-r1\n-a always,exit -S all\n");
    assert_eq!(scratch.audit("cost a --guest --json").exits(2).json()["error"]["guest_stage"], "job");
}

#[test]
fn no_guest_outlives_a_killed_command() {
    let scratch = Scratch::new();
    scratch.write("a", "-a always,exit -S mount\n");
    let _turn = GUESTS.lock();
    let mut systoll = scratch.command("verify a a").stdout(Stdio::null()).spawn().unwrap();
    let is_qemu =
        |pid: &str| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|command| command.starts_with(b"qemu"));
    let children = || -> String {
        let threads = fs::read_dir(format!("/proc/{}/task", systoll.id())).unwrap().flatten();
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect()
    };
    let guest = (0..600).find_map(|_| {
        std::thread::sleep(Duration::from_millis(50));
        children().split(' ').find(|pid| !pid.is_empty() && is_qemu(pid)).map(str::to_owned)
    });
    let guest = guest.expect("no guest started");
    let signal = |signal| kill_process(Pid::from_raw(guest.parse().unwrap()).unwrap(), signal).unwrap();
    // Stopped, it cannot end by itself.
    signal(Signal::STOP);
    systoll.kill().unwrap();
    systoll.wait().unwrap();
    let has_ended = std::panic::catch_unwind(|| common::wait_until("the guest ends", || !is_qemu(&guest)));
    has_ended.inspect_err(|_| signal(Signal::KILL)).unwrap();
}

#[test]
fn a_folder_is_merged_as_the_real_augenrules_merges_it() {
    let scratch = Scratch::new();
    let names = ["10-b", "9-a", "010-c", "10.1", "10", "1a", "B", "a~", "a", "a.b", "a-1", "a_1", "z10", "z9"];
    let controls = ["-e 1\n", "-b 5\n# note\n", "\n-D\n", "-f 0\n-b 6\n", "-e 2\n", "# no final newline", ""];
    let files = names
        .iter()
        .zip(controls.iter().cycle())
        .map(|(name, control)| (format!("{name}.rules"), format!("-w /{name}\n{control}")));
    let files: Vec<File> = files.map(|(name, text)| File { name, bytes: text.into() }).collect();
    files.iter().for_each(|file| scratch.write(&format!("etc/rules.d/{}", file.name), &file.bytes));

    // Pointed at the scratch folder, and without --load, it only writes the merged file there.
    let script = fs::read_to_string(common::auditctl().with_file_name("augenrules")).unwrap();
    scratch.write(
        "augenrules",
        script.replace("/etc/audit/", &format!("{}/", scratch.path("etc").display())).replace("auditctl", "false"),
    );
    assert!(Command::new("sh").arg(scratch.path("augenrules")).env("LC_ALL", "C").status().unwrap().success());
    let ours = Source::from_folder("d", &files, &Target::default()).unwrap().text();
    assert_eq!(rules_of(&ours), rules_of(&scratch.read("etc/audit.rules")));
}

fn against_kernel(other: &str) -> Run {
    let scratch = staged("-a always,exit -F arch=b64 -S 452,chmod -k mode\n-w /srv/file -p wa -k file\n");
    in_guest(&scratch, &format!("verify source.rules --json {} --other-{}", image("6.12"), &image(other)[2..]))
}

/// `scripts/test --all` runs these.
mod slow {
    use super::*;

    #[test]
    fn the_example_tuned_wide_loses_only_what_is_allowed() {
        verify_the_tuned_example("wide", "6.1");
    }

    /// `SYSTOLL_SEEDS=50` tries more pairs.
    #[test]
    fn the_interpreter_agrees_on_more_random_sets() {
        compare_random_sets(0..std::env::var("SYSTOLL_SEEDS").map_or(2, |count| count.parse().unwrap()), "");
    }

    #[test]
    fn a_kernel_agrees_with_itself() {
        let same = against_kernel("6.12").exits(0).json();
        assert_eq!((&same["differences"], &same["a"]), (&json!([]), &same["b"]));
        for kind in ["calls_32_bit", "calls_with_login"] {
            assert_ne!(same["a"]["logged"][kind], 0, "{kind}");
        }
    }

    #[test]
    fn the_versions_are_the_guests_whatever_the_image_says() {
        let scratch = Scratch::new();
        let mut image = fs::read(kernel("6.12")).unwrap();
        let release = 0x200 + usize::from(u16::from_le_bytes([image[0x20e], image[0x20f]]));
        image[release] = b'4';
        scratch.write("image", image);
        scratch.write("a", "-a always,exit -F arch=b64 -S mount\n");
        let mut verify = scratch.command("verify a a --quick --kernel-image image");
        let _turn = GUESTS.lock();
        common::run(scratch.before_qemu("echo >> boots", &mut verify), b"").exits(0);
        assert_eq!(scratch.read("boots").len(), 2 * 3, "the three guests should run again");
    }

    #[test]
    fn a_rule_that_differs_and_cannot_be_fired_leaves_it_undecided() {
        let scratch = Scratch::new();
        scratch.write("a", "-a always,exit -F arch=b64 -S mount -F exit=-EHWPOISON\n-a always,exit -S swapon -F subj_type=t\n-w /f -p x -k first\n-w /f -p x -k second\n",
    );
        scratch.write(
        "b",
        "-a always,exit -F exit=-EHWPOISON -F arch=b64 -S mount\n-a always,exit -S swapon -F subj_type=t\n-w /f -p x -k first\n-w /f -p x -k second\n",
    );
        let found = verified(&scratch, "a b", &[3]);
        let unfired: Vec<_> = found["a"]["unfired"]
            .as_array()
            .unwrap()
            .iter()
            .map(|rule| (rule["status"].as_str().unwrap(), rule["differs"] == true))
            .collect();
        assert_eq!(unfired, [("not-fired", true), ("unfireable", false)]);
    }

    #[test]
    fn probes_that_send_deadly_signals_spare_the_guest() {
        let scratch = Scratch::new();
        let rule = |signal: u32| format!("-a always,exit -F arch=b64 -S kill,tkill -F a1={signal} -k s{signal}\n");
        scratch.write(
            "a",
            "-a always,exit -S kill -F a0<2 -F a1=15\n".to_owned() + &(1..32).map(rule).collect::<String>(),
        );
        assert_eq!(verified(&scratch, "a a", &[0])["a"]["unfired"], json!([]));
    }

    /// Linux 6.1 has no fchmodat2, so it logs ENOSYS where 6.12 logs something else.
    #[test]
    fn two_kernels_are_compared_record_by_record() {
        let different = against_kernel("6.1").exits(1).json();
        let differences = different["differences"].as_array().unwrap();
        let found = differences.iter().find(|difference| difference["probe"] == "fchmodat2").unwrap();
        let on_newer = found["only_a"].to_string();
        assert!(on_newer.contains("syscall=452") && !on_newer.contains("exit=-38"), "{found:#}");
        assert!(found["only_b"].to_string().contains("syscall=452 success=no exit=-38"), "{found:#}");
    }
}
