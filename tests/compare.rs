//! `compare`, on made-up results whose truth is known, on files of each stored format, and on the real perf's output.

mod common;

use std::process::Command;

use common::{Scratch, stored};
use serde_json::{Value, json};

/// A result for getpid, with a time and a control loop's time for each process.
fn run_of(processes: impl IntoIterator<Item = (f64, f64)>) -> Value {
    let mut run = stored("bench-1.json");
    run["results"].as_array_mut().unwrap().truncate(1);
    let pattern = run["results"][0]["processes"][0].clone();
    let process = |(quiet_ns, control_ns): (f64, f64)| {
        let mut process = pattern.clone();
        (process["quiet_ns"], process["control_ns"]) = (json!(quiet_ns), json!(control_ns));
        process["counters_per_call"] = json!({ "cycles": 3.0 * quiet_ns, "l1d_misses": 500.0 - quiet_ns });
        process
    };
    run["results"][0]["processes"] = processes.into_iter().map(process).collect();
    run["results"][0]["counters_per_call"] = json!({ "cycles": 0, "l1d_misses": 0 });
    run
}

/// Sixteen processes around this time.
fn steady(ns: f64, swing_ns: f64, control_ns: f64) -> Value {
    run_of((0..16).map(|index| (ns + swing_ns * f64::from(index / 2 % 2 * 2 - 1), control_ns)))
}

/// Runs that real hosts have appended: each is a label, a boot and its time.
fn campaign_of(runs: &[(&str, u32, f64)]) -> String {
    let runs = runs.iter().map(|(label, boot, ns)| {
        let mut run = steady(*ns, 0.1, 1000.0);
        (run["label"], run["fingerprint"]["boot_id"]) = (json!(label), json!(format!("boot {boot}")));
        run
    });
    json!({ "format": "systoll-campaign", "format_version": 1, "runs": runs.collect::<Value>() }).to_string()
}

fn with_results(results: &[(&str, Value)]) -> Scratch {
    let scratch = Scratch::new();
    results.iter().for_each(|(name, result)| scratch.write(name, result.to_string()));
    scratch
}

#[test]
fn a_change_is_claimed_only_where_it_is_shown() {
    let scratch = with_results(&[
        ("base", steady(100.0, 1.0, 1000.0)),
        ("close", steady(100.3, 1.0, 1000.0)),
        ("plus-3", steady(103.0, 1.0, 1000.0)),
        ("plus-10", steady(110.0, 1.0, 1000.0)),
        ("minus-10", steady(90.0, 1.0, 1000.0)),
        ("noisy", steady(110.0, 40.0, 1000.0)),
        ("slow-machine", steady(110.0, 1.0, 1100.0)),
    ]);
    for (other, verdict, code) in [
        ("close", "no difference shown", 0),
        ("plus-3", "slower", 0),
        ("plus-10", "slower", 1),
        ("minus-10", "faster", 0),
        ("noisy", "no difference shown", 3),
        ("slow-machine", "no difference shown", 3),
    ] {
        let report = scratch.systoll(&format!("compare base {other} --fail-above 5% --json")).exits(code).json();
        assert_eq!(report["changes"][0]["verdict"], verdict, "{other}");
        scratch.systoll(&format!("compare base {other}")).exits(0);
    }
    let change = &scratch.systoll("compare base plus-10 --json").json()["changes"][0];
    // Over eight stretches each side's standard error is 1/√7, and t is 2.1448 at fourteen degrees of freedom.
    let low = change["difference_interval_per_call"][0].as_f64().unwrap();
    assert!((low - (10.0 - 2.1448 * (2.0f64 / 7.0).sqrt())).abs() < 0.001, "{change}");
    assert!((change["change_percent"].as_f64().unwrap() - 10.0).abs() < 1e-9);
}

#[test]
fn the_interval_is_over_boots_where_there_are_several() {
    let scratch = Scratch::new();
    let boots = [("old", 1, 100.0), ("new", 2, 108.0), ("old", 3, 110.0), ("new", 4, 99.0), ("old", 5, 90.0)];
    scratch.write("boots", campaign_of(&[&boots[..], &[("new", 6, 101.0), ("new", 6, 103.0)]].concat()));
    let report = scratch
        .systoll("compare boots --json --correlate getpid,getpid:cycles --correlate getpid:cycles,getpid:l1d_misses");
    let report = report.exits(0).json();
    assert_eq!(report["sides"][1], json!({ "name": "new", "level": "boot", "count": 3 }));
    assert_eq!(report["changes"][0]["verdict"], "no difference shown");
    let across = report["across_boots"].as_array().unwrap().iter().find(|row| row["side"] == 1).unwrap();
    let near = |value: &Value| (value.as_f64().unwrap() * 1e6).round() / 1e6;
    assert_eq!(
        ["min", "mean", "median", "max"].map(|name| near(&across[format!("{name}_per_call")])),
        [99.0, 103.0, 102.0, 108.0]
    );
    assert_eq!([0, 2].map(|row| near(&report["correlations"][row]["r"])), [1.0, -1.0]);
    assert!(
        scratch.systoll("compare boots --correlate getpid,getpid:cyclse").exits(2).stderr.contains("cycles l1d_misses")
    );

    // One boot of each would have seemed to show a change.
    scratch.write("two", campaign_of(&boots[..2]));
    assert!(scratch.systoll("compare two").exits(0).stdout.contains("a single boot cannot show"));
}

#[test]
fn what_differs_between_the_machines_is_listed() {
    let mut other = steady(100.0, 1.0, 1000.0);
    other["fingerprint"]["kernel"]["command_line"] = json!("root=/dev/vda1 quiet audit=1");
    other["fingerprint"]["governor"] = json!("powersave");
    let scratch = with_results(&[("a", steady(100.0, 1.0, 1000.0)), ("b", other), ("both", stored("bench-1.json"))]);
    let facts = scratch.systoll("compare a b --json").exits(0).json()["fingerprint_differences"].clone();
    assert_eq!(facts[0], json!({ "fact": "governor", "values": [[], ["powersave"]] }));
    assert_eq!((&facts[1]["fact"], &facts[2]), (&json!("kernel.command_line"), &Value::Null));
    assert!(scratch.systoll("compare a b").stdout.contains("… audit=1"));
    assert!(scratch.systoll("compare a both").stdout.contains("Only one of A and B has read"));
    let limit = scratch.systoll("compare both a --fail-above 5% --json").exits(3).json()["fail_above"].clone();
    assert_eq!(limit["undecided"], json!([{ "side": 1, "probe": "read" }]));
}

#[test]
fn names_stay_text_in_every_layout() {
    let scratch = Scratch::new();
    scratch.write("boots", campaign_of(&[("=1+1,\"x\"", 1, 100.0), ("<b>|*x*\u{1b}[2J\nz", 2, 100.0)]));
    let [text, markdown, csv] = ["text", "markdown", "csv"]
        .map(|format| scratch.systoll(&format!("compare boots --format {format}")).exits(0).stdout);
    assert!(![&text, &markdown, &csv].iter().any(|output| output.contains('\u{1b}') || output.contains("\nz")));
    assert!(markdown.contains(r"| \<b\>\|\*x\*"), "{markdown}");
    let rows: Vec<csv::StringRecord> = csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).collect();
    assert_eq!((rows.len(), &rows[0][0], &rows[0][5]), (3, "'=1+1,\"x\"", "100.0000"));
}

#[test]
fn a_file_that_is_no_result_gets_the_cause() {
    let scratch = with_results(&[("good", stored("bench-1.json"))]);
    let good = scratch.read("good");
    let changed = |place: &str, value: Value| {
        let mut result = stored("bench-1.json");
        *result.pointer_mut(place).unwrap() = value;
        result.to_string().into_bytes()
    };
    let cases: [(Vec<u8>, &str); 13] = [
        (good[..good.len() / 2].into(), "cut short"),
        ("".into(), "empty"),
        (b"\x7fELF\x02\x01\0\0\xff".into(), "neither a result of systoll"),
        ("ns a call  quiet\ngetpid  100.0\n".into(), "from -o or --json"),
        (r#"{"results":[{"command":"sleep 1","mean":1.0}]}"#.into(), "not a result of systoll"),
        (r#"{"schema":1,"error":{"message":"no probe can run"}}"#.into(), "no probe can run"),
        (good.repeat(2).into(), "trailing characters"),
        (changed("/format_version", json!(2)), "needs a newer systoll"),
        (changed("/results/0/processes", json!([])), "no usable times"),
        (changed("/results/0/min_ns", json!("fast")), "damaged"),
        (stored("calibration-1.json").to_string().into(), "systoll-calibration"),
        (stored("campaign-1.json").to_string().into(), "counted under emulation and good was timed"),
        ("5,,cycles,9,100.00\n".into(), "add --calls N"),
    ];
    for (bytes, cause) in cases {
        scratch.write("bad", bytes);
        let run = scratch.systoll("compare good bad").exits(2);
        assert!(run.stderr.contains(cause) && run.stdout.is_empty(), "{cause}: {run:?}");
    }
    let both = scratch.systoll("compare missing root").exits(2).stderr;
    assert!(both.contains("missing: cannot read") && both.contains("root: cannot read"), "{both}");
    std::fs::File::create(scratch.path("huge")).unwrap().set_len(1 << 30).unwrap();
    assert!(scratch.systoll("compare good huge").exits(2).stderr.contains("limit"));
    assert!(scratch.systoll("compare good").exits(2).stderr.contains("name another"));
}

#[test]
fn a_result_opens_however_it_was_saved() {
    let scratch = with_results(&[("plain", stored("bench-1.json"))]);
    let spread_out = format!("\u{feff}{:#}\n", stored("bench-1.json")).replace('\n', "\r\n");
    scratch.write("utf-8", &spread_out);
    scratch.write("utf-16", spread_out.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let piped = common::run(&mut scratch.plain_command("compare plain utf-8 utf-16 - --json"), spread_out.as_bytes());
    let changes = piped.exits(0).json()["changes"].as_array().unwrap().clone();
    assert!(changes.len() >= 6 && changes.iter().all(|change| change["base_per_call"] == change["other_per_call"]));
}

/// Whatever a release has saved must come back with no field lost or changed.
#[test]
fn every_stored_format_opens_whole() {
    use systoll_store::{Document, Stored, to_json};
    fn check<T: Stored>(name: &str) {
        let opened: T = Document::parse(&stored(name).to_string()).unwrap().into().unwrap();
        assert_eq!(to_json(&opened), stored(name), "{name}");
    }
    check::<systoll_measure::results::Run>("bench-1.json");
    check::<systoll_measure::campaign::Campaign>("campaign-1.json");
    check::<systoll_measure::calibrate::CalibrationFile>("calibration-1.json");

    let scratch = with_results(&[("cpu", stored("calibration-1.json"))]);
    scratch.write("a", "-a always,exit -S all -F uid=5\n");
    assert!(scratch.audit("cost a").exits(0).stdout.contains("uncalibrated"));
    assert!(scratch.audit("cost a --calibration cpu").exits(0).stdout.contains("is calibrated for AMD EPYC"));
}

#[test]
fn the_real_perfs_output_is_read_in_every_layout_and_locale() {
    let scratch = Scratch::new();
    let succeeds = |command: &mut Command| {
        let ended = command.current_dir(scratch.path("")).output().expect("run scripts/test, which installs it");
        assert!(ended.status.success(), "{ended:?}");
    };
    for locale in ["en_US", "de_DE", "fr_FR"] {
        succeeds(Command::new("localedef").args(["-i", locale, "-f", "UTF-8", &format!("./{locale}.UTF-8")]));
    }
    let mut files = Vec::new();
    for locale in ["C", "en_US.UTF-8", "de_DE.UTF-8", "fr_FR.UTF-8"] {
        for layout in ["", "-x,", "-x;", "-j", "-r3", "-r3 -x,", "-r3 -j", "-r3 --table", "-x::"] {
            files.push(format!("report{}", files.len()));
            // dd touches each page of its buffer, so that the count is in the thousands.
            let words = format!(
                "stat {layout} -e task-clock,page-faults:u,page-faults -o {} dd conv=swab if=/dev/zero of=/dev/null bs=16M count=1",
                files[files.len() - 1]
            );
            succeeds(
                Command::new("perf")
                    .env("LOCPATH", scratch.path(""))
                    .env("LC_ALL", locale)
                    .args(words.split_whitespace()),
            );
        }
    }
    let german = scratch.read("report18");
    assert!(german.lines().any(|line| line.contains("time elapsed") && line.contains(',')), "{german}");
    let report = scratch.systoll(&format!("compare --json --calls 10 {}", files.join(" "))).exits(0).json();
    let faults: Vec<&Value> =
        report["changes"].as_array().unwrap().iter().filter(|change| change["measure"] == "page_faults:u").collect();
    assert_eq!(faults.len(), files.len() - 1);
    // A misread separator is off by a factor of a hundred or more.
    assert!(
        faults.iter().all(|change| (-60.0..150.0).contains(&change["change_percent"].as_f64().unwrap())),
        "{faults:#?}"
    );
}

#[test]
fn blocks_from_an_article_are_sides_whose_counts_are_not_divided_again() {
    let block = |cycles: &str| format!("  {cycles}  cycles   # 3.5 GHz\n  1500.0  instructions\n  ...\n");
    let scratch = Scratch::new();
    scratch.write("article", format!("Before:\n{}\nAfter:\n{}", block("600.0"), block("750.0")));
    scratch
        .write("headed", format!("Performance counter stats for 'a':\n{} 2.5 seconds time elapsed\n", block("600.0")));
    scratch.write("own", "750000,,cycles,9,100.00\n2000000,ns,duration_time,9,100.00\n");
    scratch.write("cut", " 750,000 cycles # 3.5 GHz\n");
    for words in ["article", "headed own --calls 1000", "headed cut --calls 1000"] {
        let report = scratch.systoll(&format!("compare --json {words}")).exits(0).json();
        let changes = report["changes"].as_array().unwrap();
        let figures = ["measure", "base_per_call", "other_per_call"].map(|field| &changes[0][field]);
        assert_eq!(json!(figures), json!(["cycles", 600.0, 750.0]), "{words}");
        assert!(report["notes"].to_string().contains("taken to be for one call"), "{report}");
    }
    assert!(scratch.systoll("compare headed cut").exits(2).stderr.contains("cut: it is the output of perf stat"));
}
