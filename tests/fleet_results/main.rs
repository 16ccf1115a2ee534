//! `compare` and `report` on a folder of hosts. The statistics have their tests in `crates/fleet`.

#[path = "../common/mod.rs"]
mod common;
mod hosts;

use std::fs;

use common::traced::{assert_has, list, number};
use common::{Scratch, stored};
use hosts::{Host, USUAL};
use serde_json::{Value, json};

fn run_of(host: Host<'_>) -> Value {
    let seed = host
        .name
        .bytes()
        .chain(host.rules.bytes())
        .fold(0, |seed: u64, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
    host.run(&stored("bench-1.json"), &mut fastrand::Rng::with_seed(seed))
}

/// Hosts named `PREFIX0` and so on, in the file that `pattern` gives with the name for `*`.
fn add(scratch: &Scratch, pattern: &str, prefix: &str, count: usize, like: Host<'_>) {
    for name in (0..count).map(|index| format!("{prefix}{index}")) {
        scratch.write(&pattern.replace('*', &name), run_of(Host { name: &name, ..like }).to_string());
    }
}

/// Twelve controls, and four canaries whose `read` takes so many times as long.
fn rollout(read_factor: f64) -> Scratch {
    let scratch = Scratch::new();
    add(&scratch, "f/*/bench.json", "db", 12, USUAL);
    let factor = |probe: &str| if probe == "read" { read_factor } else { 0.5 };
    add(&scratch, "f/*/bench.json", "canary", 4, Host { rules: "new", factor: &factor, ..USUAL });
    scratch.write("f/canaries.txt", "\u{feff}# the first batch\r\ncanary0\r\n\r\n canary1 \r\ncanary2\r\ncanary3");
    scratch
}

fn column(rows: &Value, key: &str) -> Value {
    list(rows).iter().map(|row| row[key].clone()).collect()
}

#[test]
fn hosts_are_grouped_and_canaries_meet_only_controls_of_their_kind() {
    let scratch = rollout(1.0);
    add(&scratch, "f/*.json", "slow-cpu", 6, Host { cpu: "Xeon", factor: &|_| 3.0, ..USUAL });
    add(&scratch, "f/*.json", "old-kernel", 5, Host { kernel: "5.14.0", factor: &|_| 2.0, ..USUAL });
    let found = scratch.systoll("compare f --json").exits(0).json();
    scratch.write("f/saved.json", found.to_string());
    assert_eq!(column(&found["groups"], "hosts"), json!([12, 6, 5, 4]));
    assert_eq!(column(&found["groups"], "canaries"), json!([0, 0, 0, 4]));
    let [comparison] = list(&found["comparisons"]) else { panic!("{found}") };
    assert_eq!(
        json!([comparison["design"], comparison["hosts"], comparison["base_hosts"]]),
        json!(["controls", 4, 12])
    );
    assert_eq!(column(&comparison["changes"], "verdict"), json!(["faster", "no difference shown"]));
    let [low, high] = [0, 1].map(|end| number(&comparison["changes"][0]["interval_percent"][end]));
    assert!(-53.0 < low && low < -50.0 && -50.0 < high && high < -47.0, "{low} to {high}");
    assert_eq!(found["outliers"], json!([]));

    assert_has(scratch.systoll("compare f").exits(0).stdout, "27 of 27 hosts measured, in 4 groups");
    assert_has(scratch.systoll("compare f --format markdown").exits(0).stdout, "| 4 | 4 : 12 | getpid | ns |");
    assert_eq!(scratch.systoll("compare f --format csv").exits(0).stdout.lines().count(), 1 + 27 * 2);
    let by_flag = scratch.systoll("compare f --canaries canary[01],slow-cpu? --json").exits(0).json();
    assert_eq!(column(&by_flag["groups"], "canaries"), json!([0, 6, 0, 2]));
    assert_has(scratch.systoll("compare f --canaries canry*").exits(2).stderr, "`canry*` matches no host");
}

#[test]
fn an_outlier_is_named_with_what_sets_it_apart_and_is_no_control() {
    let scratch = rollout(1.0);
    let mut slow = run_of(Host { name: "db5", factor: &|_| 1.8, ..USUAL });
    slow["fingerprint"]["clock_source"] = json!("hpet");
    scratch.write("f/db5/bench.json", slow.to_string());
    let found = scratch.systoll("compare f --json").exits(0).json();
    assert_eq!(column(&found["outliers"], "host"), json!(["db5"]));
    assert_eq!(
        found["outliers"][0]["differs_in"],
        json!([{ "fact": "clock_source", "value": "hpet", "peers_value": "tsc" }])
    );
    assert_eq!(found["comparisons"][0]["base_hosts"], 11);
    assert_has(scratch.systoll("report f -o -").exits(0).stdout, "clock_source is hpet, not tsc");
}

#[test]
fn the_limit_stops_a_rollout_that_regressed() {
    rollout(1.03).systoll("compare f --fail-above 5%").exits(0);
    let scratch = rollout(1.2);
    assert_has(scratch.systoll("compare f --fail-above 5%").exits(1).stdout, "Regressed: in group 2, read is");
    assert_has(scratch.systoll("compare f --fail-above 5% --format csv").exits(1).stderr, "Regressed");
    assert_has(scratch.systoll("report f --fail-above 5% -o -").exits(1).stdout, "over 5% slower");
    scratch.systoll("compare f --fail-above 25%").exits(0);
    scratch.systoll("compare f").exits(0);
    fs::remove_file(scratch.path("f/canaries.txt")).unwrap();
    assert_has(scratch.systoll("compare f --fail-above 5%").exits(2).stderr, "needs canaries");
}

#[test]
fn a_canary_that_cannot_be_judged_leaves_the_rollout_undecided() {
    let changed = |change: &dyn Fn(&mut Value)| {
        let mut run = run_of(Host { name: "canary1", rules: "new", ..USUAL });
        change(&mut run);
        run.to_string()
    };
    let drifted = json!({ "schema": 1, "verdict": "different", "altered": null }).to_string();
    let cases = [
        ("canary1/bench.json", "{".to_owned(), "canary1 has no usable measurement"),
        ("canary1/bench-before.json", rollout(1.0).read("f/canary1/bench.json"), "no usable measurement"),
        ("canary1/attest.json", "{".to_owned(), "canary1 has a damaged file"),
        ("canary1/attest.json", drifted, "its approved rules are not in force"),
        ("canary1/bench-before.json", changed(&|run| run["started_unix_s"] = json!(u32::MAX)), "no usable measurement"),
        (
            "canary1/bench.json",
            changed(&|run| _ = run["results"].as_array_mut().unwrap().pop()),
            "some hosts lack read",
        ),
        (
            "canary1/bench.json",
            changed(&|run| run["fingerprint"]["kernel"]["release"] = json!("7")),
            "have no controls",
        ),
        ("canary1/bench.json", changed(&|run| run["results"][1]["quiet_ns"] = json!(2000)), "that may be noise"),
        ("canaries.txt", "canary0\ncanary1\ncanary2\ngone\n".to_owned(), "gone is a canary, and is not in the folder"),
        ("canaries.txt", "canary0\ncanary1\n".to_owned(), "no interval for 2 hosts against 12"),
    ];
    for (file, contents, reason) in cases {
        let scratch = rollout(1.0);
        scratch.write(&format!("f/{file}"), contents);
        let gate = &scratch.systoll("compare f --fail-above 5% --json").exits(3).json()["fail_above"];
        assert_has(column(&gate["undecided"], "reason"), reason);
    }
}

#[test]
fn hosts_are_set_against_their_earlier_runs_in_one_folder_or_two() {
    let scratch = Scratch::new();
    let after = Host { rules: "new", factor: &|_| 1.1, ..USUAL };
    for (pattern, like) in
        [("f/*/bench-before.json", USUAL), ("f/*/bench.json", after), ("a/*.json", USUAL), ("b/*.json", after)]
    {
        add(&scratch, pattern, "db", 6, like);
    }
    let found = scratch.systoll("compare f --fail-above 5% --json").exits(1).json();
    assert_eq!(column(&found["comparisons"], "design"), json!(["before-and-after"]));
    assert_eq!(column(&found["fail_above"]["regressed"], "probe"), json!(["getpid", "read"]));
    assert_eq!(
        scratch.systoll("compare a b --fail-above 5% --json").exits(1).json()["comparisons"],
        found["comparisons"]
    );
    scratch.systoll("compare b a --fail-above 5%").exits(0);
    fs::remove_file(scratch.path("a/db0.json")).unwrap();
    assert_has(scratch.systoll("compare b a --fail-above 5%").exits(3).stdout, "db0 has no usable measurement");

    add(&scratch, "f/*/bench-before.json", "control", 5, USUAL);
    add(&scratch, "f/*/bench.json", "control", 5, Host { factor: &|_| 1.1, ..USUAL });
    let found = scratch.systoll("compare f --canaries db* --fail-above 5% --json").exits(0).json();
    assert_eq!(found["comparisons"][0]["design"], "paired-controls", "all hosts slowed, so the rules are not to blame");
}

#[test]
fn damaged_files_are_named_and_the_rest_are_used() {
    let scratch = rollout(1.0);
    let whole = run_of(USUAL).to_string();
    let cases = [
        (whole[..whole.len() - 40].to_owned(), "it is cut short"),
        (String::new(), "it is empty"),
        (whole.replace("\"samples_ns\":[6", "\"samples_ns\":[\0"), "is damaged"),
        (whole.replace("\"format_version\":1", "\"format_version\":2"), "needs a newer systoll"),
        (whole.replace("\"quiet_ns\":", "\"quiet_ns\":-"), "has no usable time"),
        (json!({ "schema": 1, "error": { "message": "no space" } }).to_string(), "a run that failed: no space"),
        ("[".repeat(100_000), "nested more than 127 deep"),
    ];
    for (index, (contents, _)) in cases.iter().enumerate() {
        scratch.write(&format!("f/db{index}/bench.json"), contents);
    }
    // None of these may stand in for the damaged run, or hold the reader up.
    scratch.write("f/db0/bench-old.json", &whole);
    scratch.write("f/db0/.bench.json.part.json", "{");
    rustix::fs::mkfifoat(rustix::fs::CWD, scratch.path("f/pipe.json"), rustix::fs::Mode::RWXU).unwrap();

    let run = scratch.systoll("compare f --fail-above 5% --json").exits(0);
    let (found, page) = (run.json(), scratch.systoll("report f -o -").exits(0).stdout);
    assert_eq!(list(&found["damaged"]).len(), cases.len() + 1);
    for (index, (_, reason)) in cases.iter().enumerate() {
        assert_has(&found["damaged"][index]["reason"], reason);
        [&run.stderr, &page].iter().for_each(|text| assert_has(text, &format!("f/db{index}/bench.json")));
    }
    assert_eq!(
        json!([found["comparisons"][0]["base_hosts"], found["unused_files"]]),
        json!([5, ["f/db0/bench-old.json"]])
    );
}

#[test]
fn what_is_no_fleet_is_refused_with_the_way_out() {
    let scratch = rollout(1.0);
    scratch.write("broken/a.json", "{");
    for (words, reason) in [
        ("compare root", "it has no host's result"),
        ("compare broken", "broken/a.json: it is cut short"),
        ("compare f/db0", "holds one host's results"),
        ("compare f f/db0/bench.json", "is not a folder"),
        ("compare f f f", "or two"),
        ("compare f --correlate a,b", "not for a folder"),
        ("compare f/db0/bench.json f/db1/bench.json --canaries x", "needs a folder"),
    ] {
        assert_has(scratch.systoll(words).exits(2).stderr, reason);
    }
}

#[test]
fn facts_and_attestations_are_tallied_and_names_stay_text() {
    let scratch = Scratch::new();
    for (host, verdict) in [("a", "same"), ("b", "same"), ("=<i>\x1b[2J\u{202e}", "different")] {
        let attest = json!({ "schema": 1, "verdict": verdict, "altered": null, "bundle_sha256": "abc" });
        scratch.write(&format!("f/{host}/attest.json"), attest.to_string());
        scratch.write(&format!("f/{host}/facts.json"), stored("facts-1.json").to_string());
        scratch.write(&format!("f/{host}/bench.json"), run_of(Host { name: host, ..USUAL }).to_string());
    }
    scratch.write("f/canaries.txt", "\n");
    let text = scratch.systoll("compare f").exits(0).stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&text, r"2 attested abc a and b 1 not attested abc =<i>\u{1b}[2J\u{202e}");
    assert_has(&text, "3 x86_64 6.12.122 3.0.9");
    assert_has(scratch.systoll("compare f --format csv").exits(0).stdout, "\n'=<i>\\u{1b}[2J");

    // The saved comparison gives the same page as the folder.
    scratch.write("saved", scratch.systoll("compare f --json").exits(0).stdout);
    let page = scratch.systoll("report f -o -").exits(0).stdout;
    assert_has(&page, r"=&lt;i&gt;\u{1b}[2J\u{202e}");
    assert_eq!(scratch.systoll("report saved -o -").exits(0).stdout.replace("From saved", "From f"), page);
}
