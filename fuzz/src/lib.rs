//! Fuzz targets. Each takes any bytes, and panics if a parser does or if what it gives breaks a promise.
//!
//! They call only pure functions, and readers that are pointed at a scratch folder. `scripts/fuzz` runs them under
//! libFuzzer; the test below replays `seeds/` and `findings/`.

mod archive;
mod boot;
mod kernel;
mod machine;
mod records;
mod report;
mod rules;
mod stored;
mod traces;

pub type Target = fn(&[u8]);

/// Each name is also a folder of `seeds/`.
pub const TARGETS: [(&str, Target); 18] = [
    ("audit-events", records::audit_events),
    ("audit-log", records::audit_log),
    ("boot", boot::tree),
    ("boot-syntax", boot::syntax),
    ("dive", traces::dive),
    ("elf", kernel::elf),
    ("fleet", report::fleet),
    ("kernel", kernel::tables),
    ("lint", rules::lint),
    ("machine", machine::tree),
    ("perf-stat", stored::perf_stat),
    ("profile", traces::profile),
    ("report", report::result),
    ("rules", rules::file),
    ("smaps", machine::smaps),
    ("stored", stored::json),
    ("tune", rules::tune),
    ("wire", rules::wire),
];

/// Text for a terminal or a file of lines: nothing in it but a newline may act.
#[track_caller]
fn assert_is_plain(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "a control character in {text:?}");
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    #[test]
    fn every_seed_and_every_past_finding_passes() {
        let mut failed = Vec::new();
        for kind in ["seeds", "findings"] {
            let folders = Vec::from_iter(fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(kind)).unwrap());
            assert!(kind == "findings" || folders.len() == TARGETS.len(), "a target has no seeds");
            for folder in folders.into_iter().map(|folder| folder.unwrap().path()) {
                let (_, target) = TARGETS.iter().find(|(name, _)| folder.ends_with(name)).expect("it names a target");
                for file in fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()) {
                    let input = fs::read(&file).unwrap();
                    failed.extend(std::panic::catch_unwind(|| target(&input)).is_err().then_some(file));
                }
            }
        }
        assert!(failed.is_empty(), "{failed:#?}");
    }
}
