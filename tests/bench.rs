//! `bench` on this machine. No test here depends on how long anything takes.

mod common;

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use common::Scratch;
use serde_json::{Value, json};

const BRIEFLY: &str = "--processes 2 --time 0.002";

fn result<'a>(run: &'a Value, probe: &str) -> &'a Value {
    run["results"].as_array().unwrap().iter().find(|result| result["probe"] == probe).unwrap()
}

fn names_in(scratch: &Scratch) -> Vec<String> {
    let entries = fs::read_dir(scratch.path("")).unwrap();
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn every_probe_runs_without_root_and_leaves_nothing_behind() {
    let scratch = Scratch::new();
    let semaphores = || fs::read_to_string("/proc/sysvipc/sem").unwrap();
    let before = semaphores();
    let run = scratch.without_root(&scratch.plain_command(&format!("bench all --json {BRIEFLY}"))).exits(0).json();
    let listed = scratch.systoll("bench --list --json").exits(0).json();
    assert_eq!((&run["skipped"], listed["probes"].as_array().unwrap().len()), (&json!([]), 27));
    for probe in listed["probes"].as_array().unwrap() {
        let result = result(&run, probe["probe"].as_str().unwrap());
        let mut samples: Vec<f64> = serde_json::from_value(result["samples_ns"].clone()).unwrap();
        samples.sort_by(f64::total_cmp);
        let [min, mean, median, max] =
            ["min", "mean", "median", "max"].map(|name| result[format!("{name}_ns")].as_f64().unwrap());
        assert_eq!((min, max), (samples[0], samples[samples.len() - 1]), "{result}");
        assert!((mean - samples.iter().sum::<f64>() / samples.len() as f64).abs() < 0.01, "{result}");
        assert!(0.0 < median && min <= median && median <= max, "{result}");
        assert_eq!(result["processes"].as_array().unwrap().len(), 2);
    }
    assert_eq!(run["fingerprint"]["audit"], Value::Null);
    assert_eq!(names_in(&scratch), ["root", "systoll"]);
    assert_eq!(semaphores(), before);
}

#[test]
fn counters_are_those_of_one_call() {
    let run = Scratch::new().systoll(&format!("bench getpid page-fault pipe --json {BRIEFLY}")).exits(0).json();
    let counter = |probe: &str, name: &str| {
        let found = result(&run, probe)["counters_per_call"][name].as_f64();
        found.unwrap_or_else(|| panic!("{name} cannot be tested here: {}", run["counters_missing"]))
    };
    assert!((counter("page-fault", "page_faults") - 1.0).abs() < 0.05, "{run:#}");
    assert!(counter("getpid", "page_faults") < 0.01 && counter("pipe", "task_clock_ns") > 0.0, "{run:#}");
    let has_hardware = result(&run, "getpid")["counters_per_call"].get("instructions").is_some();
    assert_eq!(has_hardware, run["counters_missing"].is_null());
}

#[test]
fn the_text_has_the_figures_and_the_file_has_the_machine() {
    let scratch = Scratch::new();
    let text = scratch.systoll(&format!("bench futex,futex --tails --verbose -o saved {BRIEFLY}")).exits(0).stdout;
    for part in ["95% interval", "median", "histogram", "p99.9", "Timed in batches"] {
        assert!(text.contains(part), "{part} is not in\n{text}");
    }
    assert!(text.matches("software counters").count() <= 1);
    let saved = scratch.json("saved");
    assert_eq!(saved["results"].as_array().unwrap().len(), 1);
    for (fact, file) in [("/boot_id", "/proc/sys/kernel/random/boot_id"), ("/kernel/command_line", "/proc/cmdline")] {
        assert_eq!(saved["fingerprint"].pointer(fact).unwrap(), fs::read_to_string(file).unwrap().trim());
    }
    assert!(scratch.systoll("compare saved saved").exits(0).stdout.contains("no difference shown"));
    assert_eq!(scratch.systoll(&format!("bench futex -o - {BRIEFLY}")).exits(0).json()["format"], "systoll-bench");
}

#[test]
fn mistakes_are_named_before_anything_is_timed_or_replaced() {
    let scratch = Scratch::new();
    let campaign = common::stored("campaign-1.json").to_string();
    scratch.write("boots", &campaign);
    scratch.write("cut", &campaign[..500]);
    for (words, cause) in [
        ("getpd", "there is no probe `getpd`"),
        ("--cpu 99999", "this process may use"),
        ("--dir missing", "no such folder"),
        ("--processes 1", "2..=1000"),
        ("--time 0", "above 0"),
        ("--time 3600 -o missing/out", "cannot write missing/out"),
        ("--time 3600 -o root", "cannot write root"),
        ("--time 3600 -o boots", "holds a campaign"),
        ("--time 3600 -o cut", "holds a campaign"),
    ] {
        let run = scratch.systoll(&format!("bench {words}")).exits(2);
        assert!(run.stderr.contains(cause), "{words}: {run:?}");
    }
    assert_eq!(scratch.read("boots"), campaign);
}

#[test]
fn a_probe_that_cannot_run_is_named_and_the_rest_go_on() {
    let run = Scratch::new().systoll(&format!("bench getpid stat --dir /proc --json {BRIEFLY}")).exits(0);
    assert!(run.stderr.contains("stat was left out"), "{run:?}");
    assert_eq!(
        (&run.json()["results"][0]["probe"], &run.json()["skipped"][0]["probe"]),
        (&json!("getpid"), &json!("stat"))
    );
}

#[test]
fn a_killed_run_leaves_no_file_behind() {
    let scratch = Scratch::new();
    let comes_true = |holds: &dyn Fn() -> bool| {
        (0..3000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            holds()
        })
    };
    let mut bench =
        scratch.plain_command("bench stat --time 600 --processes 1000").stdout(Stdio::null()).spawn().unwrap();
    let has_begun = comes_true(&|| names_in(&scratch).len() > 1);
    bench.kill().unwrap();
    bench.wait().unwrap();
    assert!(has_begun && comes_true(&|| names_in(&scratch) == ["root"]), "{:?}", names_in(&scratch));
}

#[test]
fn a_trial_without_root_says_what_it_needs() {
    let scratch = Scratch::new();
    scratch.write("a", "-a always,exit -S mount\n");
    let run = scratch.without_root(&scratch.plain_command("audit cost --live --dry-run a")).exits(2);
    assert!(run.stderr.contains("--guest"), "{run:?}");
}

#[test]
fn a_calibration_never_replaces_rules() {
    let scratch = Scratch::new();
    scratch.write("a", "-a always,exit -S mount\n");
    scratch.write("b", "-a always,exit -S chmod\n");
    for (file, reason) in [("a", "would be lost"), ("b", "replaces only a calibration")] {
        let run = scratch.systoll(&format!("audit cost --live --dry-run a --calibrate {file}")).exits(2);
        assert!(run.stderr.contains(reason), "{run:?}");
    }
}
