//! The page in a real browser.

use std::process::Command;

use serde_json::{Value, json};

use crate::common::traced::{assert_has, list, number};
use crate::common::{Scratch, run, stored};
use crate::samples::{self, HOSTILE, HOSTILE_AS_SHOWN};

const QUIET: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync";
const ELEMENTS: &str = "aside code html head meta style title body main nav section header footer h1 h2 h3 h4 p a b strong span div ul \
                        li dl dt dd pre table thead tbody tr th td figure figcaption details summary svg rect line circle text";
const ATTRIBUTES: &str = "lang charset http-equiv content name class id href role aria-label aria-hidden x y x1 y1 x2 y2 \
                          dx dy cx cy r width height open";

fn chromium(scratch: &Scratch, flags: &str, page: &str) -> String {
    let mut command = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    command.current_dir(scratch.path("")).args(QUIET.split(' ')).args(flags.split(' '));
    command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", scratch.path("profile").display()));
    let output = command.arg(format!("file://{}", scratch.path(page).display())).output();
    let output = output.expect("no chromium: run scripts/test, or name a browser in CHROMIUM");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// One result of each kind that draws something, a bundle, a fleet and folded stacks, with hostile text everywhere.
fn write_hostile_page(scratch: &Scratch) {
    let mut results = samples::all();
    results.retain(|result| result.0 != "staged-1.json");
    results.iter_mut().for_each(|result| samples::poison(&mut result.1));
    let (names, file_name) = (samples::write(scratch, &results), HOSTILE.replace(['/', '\0'], ""));
    let mut run_of_host = stored("bench-1.json");
    samples::poison(&mut run_of_host);
    scratch.write(&format!("fleet/{file_name}.json"), run_of_host.to_string());
    scratch.write(&format!("fleet/damaged{file_name}.json"), HOSTILE);
    scratch.write(&file_name, format!("main;{HOSTILE} 3\n"));
    scratch.write("a.rules", "-a always,exit -F arch=b64 -S mount -k </pre><script>hit()</script>\n");
    scratch.audit("tune a.rules --bundle bundle").exits(0);
    let mut command = scratch.plain_command(&format!("report {names} fleet bundle -o hostile.html"));
    run(command.arg(&file_name).args(["--title", &HOSTILE.replace('\0', "")]), b"").exits(0);
    // The text must be harmless without the policy's help.
    let page = scratch.read("hostile.html").replace("Content-Security-Policy", "no-policy");
    scratch.write("hostile.html", page);
}

#[test]
fn the_page_fits_any_screen_loads_nothing_and_keeps_text_as_text() {
    let scratch = Scratch::new();
    write_hostile_page(&scratch);
    scratch.systoll(&format!("report {} -o page.html", samples::write(&scratch, &samples::all()))).exits(0);
    scratch.write("inspect.html", include_str!("inspect.html"));
    let dump = chromium(&scratch, "--allow-file-access-from-files --dump-dom", "inspect.html");
    let found = dump.split_once("<output>").and_then(|rest| rest.1.split_once("</output>")).expect(&dump).0;
    let found = percent_encoding::percent_decode_str(found).decode_utf8().unwrap();
    let found: Value = serde_json::from_str(&found).expect(&dump);

    for (screen, seen) in found.as_object().unwrap() {
        for (key, allowed) in [("elements", ELEMENTS), ("attributes", ATTRIBUTES)] {
            let strange = list(&seen[key]).iter().find(|name| !allowed.split(' ').any(|known| *name == known));
            assert_eq!(strange, None, "{screen}");
        }
        assert!(number(&seen["figures"]) >= 25.0, "{screen}: {}", seen["figures"]);
        for fault in ["deadLinks", "figuresWithoutBasis", "emptyFigures", "sticksOut", "faintText"] {
            assert_eq!(seen[fault], json!([]), "{screen}: {fault}");
        }
    }
    assert_eq!(json!([found["phone"]["isDark"], found["dark"]["isDark"]]), json!([false, true]));
    assert_eq!(json!([found["phone"]["runsScripts"], found["hostile"]["runsScripts"]]), json!([false, true]));

    let text = found["hostile"]["text"].as_str().unwrap();
    assert!(text.matches(HOSTILE_AS_SHOWN).count() > 500);
    assert!(!text.contains(['\x1b', '\0', '\u{202e}', '\u{61c}']));
    assert_has(text, "-k </pre><script>hit()</script>");
    assert_has(&found["hostile"]["flameText"], "<script>hit()</script>");

    // The bars are as long as the figures beside them say.
    let calls =
        ["before", "after"].map(|set| number(&stored("../results/tune.json")[set]["calls"][0]["timed_rule_ns"]));
    let [before, after] = [0, 1].map(|bar| number(&found["dark"]["tuneBars"][bar]));
    assert!(before > 100.0 && (after - before * calls[1] / calls[0]).abs() < 1.0, "{before} and {after} for {calls:?}");
}

#[test]
fn on_paper_the_folded_parts_are_open_and_no_column_is_cut_off() {
    let scratch = Scratch::new();
    let mut results = samples::all();
    results.retain(|result| ["tune.json", "bench-1.json", "profile.json"].contains(&&result.0[..]));
    scratch.systoll(&format!("report {} -o page.html", samples::write(&scratch, &results))).exits(0);
    chromium(&scratch, "--no-pdf-header-footer --print-to-pdf=page.pdf", "page.html");
    let printed = run(Command::new("pdftotext").arg(scratch.path("page.pdf")).arg("-"), b"").exits(0).stdout;
    let printed = printed.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in ["proved the same", "the set is loaded alone", "cpu.caches.l1d.ways", "p99.9 of calls", "[all]"] {
        assert_has(&printed, words);
    }
}
