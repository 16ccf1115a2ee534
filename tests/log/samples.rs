//! Real logs, against a count that shares no code with systoll, and against aureport.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex_lite::Regex;
use serde_json::Value;

use crate::common::{Scratch, run};
use crate::records::count;

pub fn shared() -> PathBuf {
    std::env::var_os("SYSTOLL_CORPUS").expect("SYSTOLL_CORPUS is not set: run scripts/test-corpus FOLDER").into()
}

fn volumes(rows: &Value, name: &str) -> BTreeMap<String, [u64; 2]> {
    let row = |row: &Value| Some((row[name].as_str()?.to_owned(), [count(&row["events"]), count(&row["bytes"])]));
    rows.as_array().unwrap().iter().filter_map(row).collect()
}

/// By a value that the pattern finds in an event's text, quoted or in hex.
fn counted_by(events: &BTreeMap<&str, String>, pattern: &str) -> BTreeMap<String, [u64; 2]> {
    let (pattern, mut counts) =
        (Regex::new(&format!(r#"{pattern}=(?:"([^"]*)"|([0-9A-F]+)\b)"#)).unwrap(), BTreeMap::new());
    for (text, found) in events.values().filter_map(|text| Some((text, pattern.captures(text)?))) {
        let decoded = || String::from_utf8(hex::decode(&found[2]).unwrap()).unwrap().replace('\x01', ",");
        let sum: &mut [u64; 2] =
            counts.entry(found.get(1).map_or_else(decoded, |it| it.as_str().to_owned())).or_default();
        *sum = [sum[0] + 1, sum[1] + text.len() as u64];
    }
    counts
}

fn aureport(log: &Path, words: &str) -> String {
    run(crate::common::auditd::aureport(log).args(words.split_whitespace()), b"").stdout
}

#[test]
#[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
fn real_logs_are_counted_as_a_plain_count_and_aureport_do() {
    let logs = std::fs::read_dir(shared().join("samples/audit-logs")).unwrap().map(|entry| entry.unwrap().path());
    let logs: BTreeSet<PathBuf> = logs.filter(|path| path.extension() == Some("log".as_ref())).collect();
    assert!(logs.len() >= 5);
    for log in logs {
        let (text, stamp) = (std::fs::read_to_string(&log).unwrap(), Regex::new(r"msg=audit\([0-9.:]+\)").unwrap());
        let mut events: BTreeMap<&str, String> = BTreeMap::new();
        for line in text.split_inclusive('\n') {
            stamp.find(line).into_iter().for_each(|found| *events.entry(found.as_str()).or_default() += line);
        }
        let result = Scratch::new().audit(&format!("log {} --json", log.display())).exits(0).json();
        let (bytes, keys) = (events.values().map(String::len).sum(), volumes(&result["by_key"], "key"));
        assert_eq!([&result["events"], &result["bytes"]], [events.len(), bytes], "{log:?}");
        assert_eq!(keys, counted_by(&events, "type=SYSCALL .* key"), "{log:?}");
        assert_eq!(volumes(&result["by_program"], "program"), counted_by(&events, r"\bexe"), "{log:?}");

        // aureport ends an event at a LOGIN record, and once an event has come that is two seconds newer.
        let stamps = Vec::from_iter(stamp.find_iter(&text).map(|found| found.as_str()));
        let second = |stamp: &str| stamp["msg=audit(".len()..stamp.find('.').unwrap()].parse::<u64>().unwrap();
        let is_late =
            |at: &usize| stamps[..*at - 1].contains(&stamps[*at]) && second(stamps[*at - 1]) >= second(stamps[*at]) + 2;
        let logins = events.values().filter(|text| text.starts_with("type=LOGIN") && text.contains("type=SYSCALL"));
        let parted = logins.count() + (1..stamps.len()).filter(is_late).count();
        assert!(aureport(&log, "").contains(&format!("Number of events: {}\n", events.len() + parted)), "{log:?}");
        // It also counts the key of a rule that was added, in its CONFIG_CHANGE record.
        let rows = aureport(&log, "--key --summary");
        let rows = rows.lines().filter_map(|line| line.split_once("  "));
        let theirs: BTreeMap<_, _> =
            rows.filter_map(|(events, key)| Some((key.to_owned(), events.parse::<u64>().ok()?))).collect();
        let anywhere = counted_by(&events, " key").into_iter().map(|(key, volume)| (key, volume[0]));
        assert_eq!(theirs, anywhere.collect(), "{log:?}");
        println!("{log:?}: {} events in {bytes} bytes, of which aureport parts {parted}", events.len());
    }
}
