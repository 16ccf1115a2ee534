//! Text that users and their programs choose stays text, in every output.

mod common;

use std::process::Command;

use common::{Run, Scratch, rules_of, stored};
use serde_json::Value;
use systoll_text::is_invisible;

/// A title change, a screen wipe in both spellings, a bell, a reversal, markup and a formula. It has no blank.
const WORD: &str = "=x\u{1b}]0;t\u{7}\u{1b}[2J\u{9b}2J\u{202e}<script>&`|";
/// With a line of its own, which would pass for a rule.
const FORGED: &str = "-a never,task";

fn lines() -> String {
    format!("{WORD}\r\n{FORGED}\n")
}

#[track_caller]
fn assert_is_text(text: &str, what: &str) {
    assert!(!text.contains(|c| !matches!(c, '\n' | '\t') && is_invisible(c)), "{what}: {text:?}");
    assert!(!text.lines().any(|line| line.starts_with(FORGED)), "{what}: {text}");
}

/// As text and as JSON. `{}` stands for the name. Tells whether any of the hostile text was shown.
#[track_caller]
fn shows(command: impl Fn(&str) -> Command, words: &str, name: &str) -> bool {
    let [text, json] = ["", " --json"].map(|flag| {
        let template = command(&format!("{words}{flag}"));
        let mut command = Command::new(template.get_program());
        command.current_dir(template.get_current_dir().unwrap());
        command.args(template.get_args().map(|word| word.to_str().unwrap().replace("{}", name)));
        let run: Run = common::run(&mut command, b"");
        assert!(run.code <= 3, "{words}: {run:#?}");
        assert_is_text(&run.stdout, words);
        assert_is_text(&run.stderr, words);
        run
    });
    assert!(json.stdout.is_empty() || json.json().is_object());
    (text.stdout + &text.stderr).contains("script")
}

#[test]
fn rules_and_the_names_of_their_files() {
    let (scratch, name) = (Scratch::with(&["/srv/"]), lines() + ".rules");
    let key = WORD.replace('=', "");
    let rules = format!(
        "# {WORD}\n-w /srv/{key} -p wa -k {key}\n-w /srv/{key} -p wa -k twin\n-w /gone/{key}/x -k k\n\
         -a always,exit -F arch=b64 -S mount -F exe=/{key} -k {key}\n-a always,exit -S kill -F auid={key}\n"
    );
    scratch.write(&format!("d/{name}"), &rules);
    scratch.write("d/plain.rules", "-w /srv -p x\n");
    scratch.write(&name, format!("{rules}-a {key}\n"));
    scratch.write("other", "-a always,exit -F arch=b64 -S swapon\n");
    for words in [
        "tune {}",
        "tune {} --keep-going -o tuned --map map.md --bundle approved",
        "tune d/{} --keep-going --map map.csv -o {}.out",
        "diff {} other --keep-going",
        "diff --covers {} other --keep-going",
        "lint {}",
        "lint d",
        "cost {} --keep-going",
        "explain {} --keep-going --all --syscall mount --exe /{}",
        "attest {}",
        "apply {} --next-boot --dry-run",
        "facts --classify {}",
        "tune missing{}",
    ] {
        assert!(shows(|words| scratch.command(words), words, &name), "{words} shows none of it");
    }
    let sarif = common::run(scratch.command("lint --sarif").arg(&name), b"");
    assert_is_text(&sarif.stdout, "SARIF");
    assert!(sarif.json().to_string().contains('\u{202e}'), "escapes changed what the JSON says");
    for map in ["map.md", "map.csv", "approved/map.md"] {
        assert_is_text(&scratch.read(map), map);
    }
    assert!(!scratch.read("map.csv").contains("\n=") && !scratch.read("map.csv").contains(",="));

    // The rules keep each byte, and the comments around them none that acts.
    let tuned = scratch.read("tuned");
    assert!(rules_of(&tuned).iter().any(|rule| rule.contains(&key)) && !rules_of(&tuned).contains(&FORGED), "{tuned}");
    tuned.lines().filter(|line| line.starts_with('#')).for_each(|comment| assert_is_text(comment, "a comment"));
    assert!(!rules_of(&scratch.read("approved/source.rules")).contains(&FORGED));
    assert!(common::run(scratch.command("tune --keep-going -o -").arg(&name), b"").exits(0).stdout.contains(&key));
}

/// A pointer to the first string under each field name.
fn strings(value: &Value, pointer: String, found: &mut Vec<String>) {
    match value {
        Value::String(_) => found.push(pointer),
        Value::Array(items) => items.iter().take(1).for_each(|item| strings(item, format!("{pointer}/0"), found)),
        Value::Object(fields) => fields.iter().for_each(|(name, field)| {
            strings(field, format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")), found);
        }),
        _ => {}
    }
}

#[test]
fn every_string_of_a_saved_file() {
    let scratch = Scratch::new();
    scratch.write("rules", "-a always,exit -F arch=b64 -S mount\n");
    for (fixture, words) in [
        ("bench-1.json", "compare clean {}"),
        ("campaign-1.json", "compare clean {}"),
        ("why-1.json", "compare clean {}"),
        ("mem-1.json", "compare clean {}"),
        ("bill-1.json", "audit tune rules --root root --arch x86_64 --workload {}"),
        ("calibration-1.json", "audit cost rules --root root --arch x86_64 --calibration {}"),
        ("facts-1.json", "audit facts --classify clean {}"),
    ] {
        let (clean, mut pointers) = (stored(fixture), Vec::new());
        scratch.write("clean", clean.to_string());
        strings(&clean, String::new(), &mut pointers);
        let shown = pointers.iter().filter(|pointer| {
            let mut hostile = clean.clone();
            *hostile.pointer_mut(pointer).unwrap() = lines().into();
            scratch.write("hostile", hostile.to_string());
            shows(|words| scratch.plain_command(words), words, "hostile")
        });
        assert!(shown.count() > 0, "{fixture}");
    }
}

#[test]
fn symbols_in_traces_and_samples() {
    let scratch = Scratch::new();
    let symbol = WORD.replace(['|', '='], "");
    scratch
        .write("samples", format!("{symbol} 1 1.0: 1000 cpu-clock:\n\t 1000 {symbol}+0x1 (/{symbol})\n\n").repeat(3));
    scratch.write(
        "trace",
        format!(" 0)               |  outer() {{\n 0)   1.000 us    |    {symbol}();\n 0)   2.000 us    |  }}\n"),
    );
    for words in ["profile samples", "dive show trace"] {
        let words = format!("{words} --flame flame.svg --folded folded");
        shows(|words| scratch.plain_command(words), &words, "");
        assert_is_text(&scratch.read("folded"), &words);
        assert_is_text(&scratch.read("flame.svg"), &words);
        assert!(!scratch.read("flame.svg").contains("<script>&"), "{words}");
    }
    assert!(shows(|words| scratch.plain_command(words), "profile samples", ""));
}

#[test]
fn the_name_of_a_process_and_of_a_missing_file() {
    let (scratch, name) = (Scratch::new(), format!("script\u{1b}c\n{FORGED}"));
    std::os::unix::fs::symlink("/bin/sleep", scratch.path(&name)).unwrap();
    let mut sleeper = Command::new(scratch.path(&name)).arg("60").spawn().unwrap();
    let is_shown = shows(|words| scratch.plain_command(words), &format!("mem {}", sleeper.id()), "");
    sleeper.kill().and_then(|()| sleeper.wait()).unwrap();
    assert!(is_shown && shows(|words| scratch.plain_command(words), "bench --cpu {}", WORD));
    for words in [
        "mem --smaps {}",
        "compare {} {}",
        "dive show {}",
        "profile {}",
        "boot --root {}",
        "bench -o {}/x",
        "bench {}",
        "report {} -o page",
    ] {
        assert!(shows(|words| scratch.plain_command(words), words, &lines()), "{words}");
    }
}
