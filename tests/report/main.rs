//! `report`. The files of `tests/data/results` are what release 0.1.0 printed, with long lists cut short.

mod browser;
#[path = "../common/mod.rs"]
mod common;
mod samples;

use common::traced::{assert_has, list};
use common::{Scratch, run, stored};
use serde_json::{Value, json};

const TRACE: &str = include_str!("../data/formats/dive-1.txt");

/// Each section's title and verdict.
fn sections(scratch: &Scratch, results: &str) -> Vec<String> {
    let found = scratch.systoll(&format!("report {results} -o page.html --json")).exits(0).json();
    let words = |section: &Value| {
        ["title", "verdict"].map(|key| section[key].as_str()).into_iter().flatten().collect::<Vec<_>>().join(": ")
    };
    list(&found["sections"]).iter().map(words).collect()
}

/// The page's words, with a space for each tag.
fn words(scratch: &Scratch, results: &str) -> String {
    let page = scratch.systoll(&format!("report {results} -o -")).exits(0).stdout;
    let pieces = page.split_once("<body>").unwrap().1.split('<').filter_map(|piece| Some(piece.split_once('>')?.1));
    pieces.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

fn with_samples() -> Scratch {
    let scratch = Scratch::new();
    samples::write(&scratch, &samples::all());
    scratch
}

#[test]
fn every_saved_result_is_known_and_shows_its_own_figures() {
    let scratch = with_samples();
    let expected: Vec<_> =
        include_str!("expected.txt").lines().map(|line| line.split(" | ").collect::<Vec<_>>()).collect();
    assert_eq!(
        expected.iter().map(|line| line[0]).collect::<Vec<_>>(),
        samples::all().iter().map(|one| &one.0).collect::<Vec<_>>()
    );
    for line in expected {
        let shown = words(&scratch, line[0]);
        line[1..].iter().for_each(|phrase| assert_has(&shown, phrase));
    }
}

#[test]
fn what_a_command_did_not_know_is_neither_damage_nor_a_no() {
    let scratch = with_samples();
    for (file, place, phrase) in [
        ("clock.json", "/falls_back", "enters the kernel is not known"),
        ("bill-1.json", "/price/by_rule/0/place", "-F dir=/dev/shm"),
        ("bill-1.json", "/price", "read 5,003 84,149 not counted write"),
        ("tune.json", "/target/kernel", "Linux of unknown version"),
        ("overview.json", "/tolls/0/on_path", "audit unknown"),
        ("dive-diff.json", "/roots/0/mean_ns/0", "__x64_sys_pread64 65.0 µs"),
    ] {
        let mut result = scratch.json(file);
        *result.pointer_mut(place).unwrap() = Value::Null;
        scratch.write("changed", result.to_string());
        assert_has(words(&scratch, "changed"), phrase);
    }
}

#[test]
fn what_the_commands_print_today_is_known() {
    let scratch = Scratch::with(&["/etc/passwd"]);
    scratch.write("a.rules", "-w /etc/passwd -p wa -k id\n-a always,exit -F arch=b64 -S mount -k mount\n");
    scratch.write("b.rules", "-a always,exit -F arch=b64 -S mount -k mount\n");
    scratch.write(
        "c.rules",
        (0..20).map(|id| format!("-a always,exit -F arch=b64 -S mount -F uid={id} -k k{id}\n")).collect::<String>(),
    );
    let commands = [
        ("tune a.rules --bundle bundle", "Tuning the audit rules: proved the same"),
        ("tune c.rules --guard wide", "Tuning the audit rules: proved, with a stated loss"),
        ("diff a.rules b.rules", "Do the two sets log the same?: different"),
        ("diff --covers b.rules a.rules", "Is all that is required logged?: covered"),
        ("cost a.rules b.rules", "What the rules cost"),
        ("lint a.rules", "Findings in the rules: warnings"),
        ("explain a.rules --syscall mount", "Which rule takes an event"),
        ("attest bundle", "Is the approved set in force?: undecided"),
        ("facts a.rules", "Facts of a host"),
    ];
    for (index, (command, _)) in commands.iter().enumerate() {
        scratch.write(&index.to_string(), scratch.audit(&format!("{command} --json")).stdout);
    }
    assert_eq!(sections(&scratch, "0 1 2 3 4 5 6 7 8"), commands.map(|command| command.1));

    let hash = scratch.json("0")["bundle"]["sha256"].as_str().unwrap().to_owned();
    for bundle in ["bundle", "bundle/bundle.json"] {
        let shown = words(&scratch, bundle);
        [&hash, "intact", "look up no path", "/etc/passwd"].iter().for_each(|phrase| assert_has(&shown, phrase));
    }
    scratch.write("bundle/audit.rules", "-D\n");
    assert_eq!(sections(&scratch, "bundle"), ["The bundle to approve: altered"]);
    assert!(!words(&scratch, "bundle").contains(&hash));
}

#[test]
fn results_of_one_kind_are_compared_and_the_limit_sets_the_exit_code() {
    let scratch = with_samples();
    let mut slower = stored("bench-1.json");
    for process in slower["results"][0]["processes"].as_array_mut().unwrap() {
        process["quiet_ns"] = json!(process["quiet_ns"].as_f64().unwrap() + 2935.7);
    }
    scratch.write("host/bench.json", slower.to_string());
    scratch.write("host/bench-before.json", stored("bench-1.json").to_string());
    assert_eq!(sections(&scratch, "host"), ["Latency, before and after: slower"]);
    assert_has(words(&scratch, "host"), "host/bench-before.json 587 ns host/bench.json 3,523 ns");
    assert_has(words(&scratch, "host"), "slower: +500.0% (");
    assert_has(scratch.systoll("report host --fail-above 5% -o -").exits(1).stdout, "over 5% slower");
    scratch.systoll("report host/bench.json bench-1.json --fail-above 5% -o -").exits(0);

    let found = sections(&scratch, "mem-1.json why-1.json bill-1.json why-1.json mem-1.json");
    let why = ["Where the time went, before and after", "Where the time goes"];
    assert_eq!(found, ["Memory, before and after", "Memory", why[0], why[1], "The bill", why[1], "Memory"]);

    scratch.write(
        "counted.json",
        stored("bench-1.json").to_string().replace("\"timed\"", "\"counted\"").replace("_ns", "_instructions"),
    );
    assert_eq!(sections(&scratch, "bench-1.json counted.json"), ["Latency of system calls"; 2]);
    let shown = words(&scratch, "counted.json");
    assert!(shown.contains("587 instructions (counted under emulation)") && !shown.contains(" ns"), "{shown}");
}

#[test]
fn traces_and_stacks_become_flame_graphs() {
    let scratch = Scratch::new();
    scratch.write("trace", TRACE);
    scratch.write("trace.json", scratch.systoll("dive show trace --json").exits(0).stdout);
    for trace in ["trace", "trace.json"] {
        let shown = words(&scratch, trace);
        ["[all] (108 µs, 100.0%)", "vfs_read (94.0 µs, 87.0%)", "[off CPU] (60.0 µs, 55.6%)"]
            .iter()
            .for_each(|frame| assert_has(&shown, frame));
    }
    scratch.write("folded", "db;read;vfs_read_[k] 30\r\ndb;Table::scan(int, long) 9.5\r\ndb;read 0.5\r\n");
    assert_has(words(&scratch, "folded"), "Table::scan(int, long) (9.50, 23.8%)");
    assert_has(words(&scratch, "folded"), "read (30.5, 76.2%)");
    scratch.write("script", "db 7 1.5: 100 cpu-clock:\n\t4011a0 scan+0x1 (/bin/db)\n\t401000 main+0x2 (/bin/db)\n\n");
    assert_has(words(&scratch, "script"), "scan (1 samples, 100.0%)");
    assert_has(
        run(&mut scratch.plain_command("report - -o -"), TRACE.as_bytes()).exits(0).stdout,
        "From &lt;stdin&gt;",
    );
}

#[test]
fn a_page_stays_small_and_says_what_it_leaves_out() {
    let scratch = Scratch::new();
    let mut lint = stored("../results/lint.json");
    lint["findings"] = json!(vec![&lint["findings"][0]; 1200]);
    scratch.write("lint.json", lint.to_string());
    scratch.write("folded", (0..900).map(|stack| format!("{stack}{} 1\n", ";f".repeat(50))).collect::<String>());
    let page = scratch.systoll("report lint.json folded -o -").exits(0).stdout;
    assert!(page.len() < 200_000, "{}", page.len());
    assert_has(page, "And 1000 more");
}

#[test]
fn every_bad_result_is_named_and_no_page_is_written() {
    let scratch = with_samples();
    let after_trial = |emptied: &str| {
        let mut result: Value = include_str!("../data/first-release/results/tune-trial.json").parse().unwrap();
        result.pointer_mut(emptied).unwrap().take();
        result.to_string()
    };
    let cases = [
        (scratch.read("tune.json")[..900].to_owned(), "it is cut short"),
        (after_trial("/live/loads"), "it is damaged: live: invalid type: null"),
        (after_trial("/before/calls/0/timed_rule_ns"), "it is damaged: before.calls[0]: invalid type: null"),
        (scratch.read("tune.json").replace("\"rules\":", "\"rulez\":"), "it is damaged: before: missing field `rules`"),
        (
            scratch.read("verify.json").replace("\"same\"", "\"fine\""),
            "it is damaged: verdict: unknown variant `fine`, expected one of `same`",
        ),
        (
            scratch.read("tune.json").replace("\"schema\":1", "\"schema\":2"),
            "it has schema 2, and needs a newer systoll",
        ),
        (json!({ "schema": 1, "error": { "message": "no root" } }).to_string(), "it holds no result, but the error"),
        ("{\"schema\":1,\"colour\":3}".to_owned(), "it is no result that this systoll can show"),
        (format!("warning: one\r\n\r\n{:#}", scratch.json("tune.json")), "its JSON starts only in line 3"),
        ("{\"a\":1}".to_owned(), "it is JSON, but not a result of systoll"),
        ("-D\n-b 8192\n".to_owned(), "it is not a result that systoll saved"),
        ("a;b 1\na;c many\n".to_owned(), "line 2 is not a folded stack"),
        (format!("{} 1\n", "f;".repeat(3000)), "line 1 has more than 2048 frames"),
        (String::new(), "it is empty"),
    ];
    let names: Vec<String> = (0..cases.len()).map(|index| format!("bad{index}")).collect();
    names.iter().zip(&cases).for_each(|(name, case)| scratch.write(name, &case.0));
    let failed = scratch.systoll(&format!("report tune.json gone {} -o page.html", names.join(" "))).exits(2);
    names.iter().zip(&cases).for_each(|(name, case)| assert_has(&failed.stderr, &format!("error: {name}: {}", case.1)));
    assert_has(&failed.stderr, "gone: cannot read it");
    assert!(!scratch.path("page.html").exists());

    scratch.write("trace", TRACE);
    for (words, reason) in [
        ("-o tune.json verify.json", "is a result's name"),
        ("trace -o ./trace", "would be lost"),
        ("trace -o nowhere/page.html", "cannot write nowhere/page.html"),
        ("trace -o - --json", "cannot both go to standard output"),
        ("trace -o - --fail-above 5%", "--fail-above needs"),
        (&format!("{} -o -", "trace ".repeat(101)), "more than 100 results"),
    ] {
        assert_has(scratch.systoll(&format!("report {words}")).exits(2).stderr, reason);
    }
    assert_eq!(scratch.read("trace"), TRACE);
}

#[test]
fn a_result_with_any_field_changed_is_shown_or_refused_and_never_crashes() {
    let (scratch, sound) = (Scratch::new(), samples::all());
    let seeds = std::env::var("SYSTOLL_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    let (mut shown, mut refused) = (0, 0);
    for seed in 0..seeds {
        let (random, mut results) = (&mut fastrand::Rng::with_seed(seed), sound.clone());
        results.iter_mut().for_each(|result| samples::mutate(&mut result.1, random));
        let first = scratch.systoll(&format!("report {} -o -", samples::write(&scratch, &results)));
        assert!([0, 2].contains(&first.code), "seed {seed}: {}", first.stderr);
        results.retain(|result| !first.stderr.contains(&format!("error: {}: ", result.0)));
        let page = words(&scratch, &samples::write(&scratch, &results));
        assert!(!page.contains("NaN") && !page.contains(" inf"), "seed {seed}: {page}");
        (shown, refused) = (shown + results.len(), refused + sound.len() - results.len());
    }
    assert!(shown > 100 && refused > 50, "{shown} shown, {refused} refused");
}
