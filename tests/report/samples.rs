//! Saved results of every kind, and hostile copies of them.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::Scratch;

/// It would leave any element or attribute, run in a browser, clear a terminal, and turn the text behind it around.
pub const HOSTILE: &str =
    "\"'></title></style></svg><script>hit()</script><img src=x onerror=hit()>&amp;\x1b[2J\0\u{202e}\u{61c}";
pub const HOSTILE_AS_SHOWN: &str =
    r#""'></title></style></svg><script>hit()</script><img src=x onerror=hit()>&amp;\u{1b}[2J\u{0}\u{202e}\u{61c}"#;

/// Fields whose words a reader has to know.
const WORDS: &str = "format level design verdict method measure basis severity outcome action per priced_by part sampled_by kind by probes \
    section code loader status standing blamed guard change timed_by known_by addresses_from next_boot mode list when paths service \
    fate mismatch overflow remedy counted_by";

/// Of `tests/data/results`, and of the formats that are one JSON file. Each with its file's name.
pub fn all() -> Vec<(String, Value)> {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
    let paths = ["results", "formats"].into_iter().flat_map(|folder| fs::read_dir(data.join(folder)).unwrap());
    let paths = paths.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("json".as_ref()));
    let read = |path: std::path::PathBuf| {
        (
            path.file_name().unwrap().to_str().unwrap().to_owned(),
            serde_json::from_slice(&fs::read(path).unwrap()).unwrap(),
        )
    };
    let mut all: Vec<(String, Value)> = paths.map(read).collect();
    all.sort_by(|a, b| a.0.cmp(&b.0));
    all
}

/// Writes them, and returns their names as words of a command.
pub fn write(scratch: &Scratch, results: &[(String, Value)]) -> String {
    results.iter().for_each(|(name, json)| scratch.write(name, json.to_string()));
    results.iter().map(|result| &result.0[..]).collect::<Vec<_>>().join(" ")
}

/// Adds the hostile text to every text that a user or another machine could have chosen.
pub fn poison(value: &mut Value) {
    match value {
        // A rule in hexadecimal.
        Value::String(text) if text.len() > 2000 && hex::decode(&text).is_ok() => {}
        Value::String(text) => *text += HOSTILE,
        Value::Array(items) => items.iter_mut().for_each(poison),
        Value::Object(fields) => {
            // Words also name a part of `why`, a condition of `sleep`, a pass, a dropped rule's reason and a host's platform.
            let keys: Vec<String> = fields.keys().cloned().collect();
            let has = |key: &str| keys.iter().any(|own| own == key);
            let is_named = has("share") && has("ns") || has("asked_ns") || has("rules_changed") || has("gives_up");
            let own = [(is_named, "name"), (has("if_tuned"), "calibration"), (has("lines") && has("by"), "reason")];
            let is_word = |key: &str| {
                WORDS.split(' ').any(|word| word == key)
                    || own.contains(&(true, key))
                    || has("has_gawk") && ["arch", "kernel", "auditctl"].contains(&key)
            };
            fields.iter_mut().filter(|field| !is_word(field.0)).for_each(|field| poison(field.1));
        }
        _ => {}
    }
}

/// Puts something else in one place, at any depth.
pub fn mutate(value: &mut Value, random: &mut fastrand::Rng) {
    let children: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    let Some(child) = random.choice(children) else { return };
    let others = match child {
        Value::Number(_) => json!([0, 0, -1, 1e19, 1e308, u64::MAX, 1e-300, null]),
        _ if (child.is_array() || child.is_object()) && random.u8(..5) > 0 => return mutate(child, random),
        _ => json!([null, [], {}, "", 7, [[]]]),
    };
    *child = random.choice(others.as_array().unwrap()).unwrap().clone();
}
