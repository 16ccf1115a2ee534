//! Saving `profile`, `sleep` and `bill`, and setting two results against each other.

use std::fs;

use serde_json::{Value, json};

use crate::common::traced::{list, named};
use crate::common::{Scratch, stored};

const PERF: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots/inputs");

fn change<'a>(compared: &'a Value, title: &str, name: &str) -> &'a Value {
    let group = list(&compared["groups"]).iter().find(|group| group["title"] == title);
    named(&group.unwrap_or_else(|| panic!("no {title} in {compared}"))["changes"], name)
}

/// With so many samples in each of two functions under `main`.
fn perf_script(counts: [usize; 2]) -> String {
    let sample = |name: &str| format!("db 7 1.0: 1000 cpu-clock:\n\t1 {name} (/db)\n\t2 main (/db)\n\n");
    sample("scan").repeat(counts[0]) + &sample("<b>lock").repeat(counts[1])
}

#[test]
fn two_profiles_give_a_differential_flame_graph() {
    let scratch = Scratch::new();
    for (name, counts) in [("a", [900, 100]), ("b", [300, 200])] {
        scratch.write("perf", perf_script(counts));
        scratch.systoll(&format!("profile perf --top 1 -o {name}")).exits(0);
    }
    let compared = scratch.systoll("compare a b --flame f.svg --json").exits(0).json();
    let due = json!({ "name": "<b>lock", "before": 0.1, "after": 0.4, "beyond_noise": true });
    assert_eq!(change(&compared, "Each function's own share", "<b>lock"), &due);
    assert!(scratch.read("f.svg").contains("&lt;b&gt;lock (400000 in a million, 40.00%, +30.0 points)"));
    assert!(!scratch.systoll("compare a a --json").exits(0).stdout.contains("true"));
    assert!(scratch.systoll("compare a b --flame a").exits(2).stderr.contains("cannot write"));

    scratch.systoll("report a b -o page.html").exits(0);
    let page = scratch.read("page.html");
    assert!(page.contains("Differential flame graph") && page.contains("class=\"grew\"") && !page.contains("<b>lock"));

    fs::copy(format!("{PERF}/top.perf"), scratch.path("top")).unwrap();
    assert!(scratch.systoll("profile top -o top").exits(2).stderr.contains("cannot write"));
}

#[test]
fn two_experiments_of_sleep_are_compared_by_condition() {
    let scratch = Scratch::new();
    for name in ["a", "b"] {
        scratch.systoll(&format!("sleep 50us -n 5 --allow-logged -o {name}")).exits(0);
    }
    let compared = scratch.systoll("compare a b --json").exits(0).json();
    let median = change(&compared, "Median of a sleep", "50.0 µs, default");
    assert_eq!(median["after"].as_f64(), scratch.json("b")["variants"][0]["median_ns"].as_f64());
}

#[test]
fn stored_results_open_and_only_those_of_one_kind_are_compared() {
    let scratch = Scratch::new();
    let names = ["bill-1", "bill-latency-1", "profile-1", "sleep-program-1"];
    names.iter().for_each(|name| scratch.write(name, stored(&format!("{name}.json")).to_string()));
    let bills = scratch.systoll("compare bill-1 bill-latency-1 --json").exits(0).json();
    // The first counted no errors, and had another model.
    let text = bills.to_string();
    assert!(!text.contains("Errors") && !text.contains("audit:") && text.contains("left out"), "{bills}");
    assert!(change(&bills, "Calls a second", "openat")["after"].as_f64() > Some(0.0));
    let alike = scratch.systoll("compare bill-1 bill-1 --json").exits(0).json();
    assert!(change(&alike, "CPU time for each call of the workload", "audit")["before"].as_f64() > Some(0.0));
    for name in names {
        assert!(scratch.systoll(&format!("compare {name} {name}")).exits(0).stdout.contains("before"));
        scratch.systoll(&format!("report {name} {name} -o page.html")).exits(0);
        assert!(scratch.read("page.html").contains("Before and after"));
    }
    assert!(scratch.systoll("compare bill-1 profile-1").exits(2).stderr.contains("different kinds"));
}

#[test]
fn tuning_is_worth_deploying_only_if_the_workload_would_notice() {
    let (scratch, mut bill) = (Scratch::new(), stored("bill-1.json"));
    let tune = format!("audit tune --facts {}/../db1.json --workload bill", crate::common::EXAMPLE);
    for (cpu_share, verdict) in [(0.3, "Worth deploying"), (0.005, "Not worth deploying")] {
        bill["price"]["cpu_share"] = json!(cpu_share);
        scratch.write("bill", bill.to_string());
        let printed = scratch.systoll(&tune).exits(0).stdout;
        assert!(printed.starts_with(verdict), "{printed}");
        assert_eq!(printed.contains("Next: run it again"), cpu_share > 0.01, "{printed}");
    }
}
