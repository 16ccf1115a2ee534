//! Saved results and state, and what is done with them once they are read.

use serde_json::Value;
use systoll_deploy::bundle::{self, Bundle, Manifest, Packed};
use systoll_deploy::{journal, plan};
use systoll_host::facts::HostFacts;
use systoll_measure::calibrate::CalibrationFile;
use systoll_measure::campaign::Campaign;
use systoll_measure::compare::{Comparison, read_sides};
use systoll_measure::results::Run;
use systoll_memory::report::Memory;
use systoll_observe::bill::Bill;
use systoll_observe::why::{self, Why};
use systoll_rules::calibration::Calibration;
use systoll_rules::calls::Kernels;
use systoll_rules::cost::Model;
use systoll_rules::load::load;
use systoll_rules::source::Source;
use systoll_rules::swap;
use systoll_rules::target::Target;
use systoll_rules::workload::Price;
use systoll_store::{Document, Stored};

const RULES: &str = "-w /etc/shadow -p wa\n-a always,exit -F arch=b64 -S read,execve -F uid=0 -F exe=/usr/bin/db\n";

fn read<T: Stored>(text: &str) -> Option<T> {
    Document::parse(text).and_then(Document::into).ok()
}

/// What is saved opens again as the same.
#[track_caller]
pub fn assert_is_kept<T: Stored>(contents: &T) {
    let saved = systoll_store::to_json(contents);
    let opened: T = Document::parse(&saved.to_string()).and_then(Document::into).unwrap();
    assert_eq!(systoll_store::to_json(&opened), saved);
}

fn compare_with_itself(text: &str) {
    let Ok(sides) = read_sides("input", text, Some(1000.0)) else { return };
    let count = sides.len();
    sides.iter().for_each(|side| _ = side.correlate(["getpid", "getpid:order"]));
    let compare = |limit| Comparison::of([sides.clone(), sides.clone()].concat(), &[], limit);
    let Ok(comparison) = compare(Some(5.0)).or_else(|_| compare(None)) else { return };
    for change in comparison.changes.iter().filter(|change| change.side == count) {
        assert!(!["slower", "faster", "higher", "lower"].contains(&change.verdict.word()));
    }
}

pub fn perf_stat(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for event in systoll_formats::perf_stat::parse(&text).iter().flatten().flat_map(|run| &run.events) {
        assert!(event.value.is_finite() && event.value >= 0.0, "{event:?}");
    }
    compare_with_itself(&text);
}

fn check_prices(bill: &Bill, calibration: &Calibration) {
    let target = Target::default();
    let (set, tables) =
        (load(&Source::from_text("rules", RULES).unwrap(), &target, true).set, target.call_tables(Kernels::Target));
    let model = Model::new(&set, &target, &tables, calibration);
    let ns = Price::of(&bill.workload(&set, target.machine), &set, &model).total().ns();
    assert!(ns.is_finite() && ns >= 0.0, "a price of {ns} ns");
}

/// The hashes are made afresh, or no change would get past them.
fn check_bundle(mut packed: Value) -> Option<()> {
    let _ = read::<Packed>(&packed.to_string()).map(Bundle::unpack);
    let mut files: std::collections::BTreeMap<String, String> = serde_json::from_value(packed["files"].take()).ok()?;
    let mut manifest: Manifest = serde_json::from_str(&files.remove(bundle::MANIFEST)?).ok()?;
    manifest.facts_sha256 = bundle::hash_of_facts(&manifest.facts);
    let bundle = Bundle::unpack(Bundle::new(manifest, files).packed().clone()).ok()?;
    let [source, output, foreign] = [bundle::SOURCE, bundle::OUTPUT, bundle::FOREIGN].map(|name| bundle.source(name));
    let target = Target { auditctl: "3.0.9".parse().ok(), ..Target::default() };
    bundle.manifest.facts.broken_by(&target);
    bundle.objections([&source.ok()??, &output.ok()??], foreign.ok()?.as_ref(), &target);
    Some(())
}

fn check_facts(facts: &HostFacts) {
    let (target, Some(rules)) = (facts.target().unwrap(), &facts.rules) else { return };
    facts.paths.keys().for_each(|path| _ = facts.real_path(path, true));
    let files = Vec::from_iter(rules.files.iter().map(|file| file.to_file()));
    let source = match &rules.folder {
        Some(folder) => Source::from_folder(folder, &files, &target),
        None => Source::from_file_or_listing(&files[0]),
    };
    source.iter().for_each(|source| load(source, &target, true).set.resolve_paths(&target.facts));
}

fn check_record(record: &journal::Record) {
    let _ = plan::entries_of(&record.own_before, &Target::default());
    let is_foreign = |raw: &[u8]| !record.own.iter().any(|own| own == raw);
    swap::steps(&record.after.rules, &record.before.rules, is_foreign, swap::Start::Fresh);
    swap::with_foreign(&record.after.rules, is_foreign, &record.own_before);
}

pub fn json(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    let Ok(document) = Document::parse(text) else { return };
    if document.is::<Run>() || document.is::<Campaign>() {
        read::<Campaign>(text).map(|campaign| campaign.next_arm(3));
        compare_with_itself(text);
    } else if document.is::<Packed>() {
        check_bundle(serde_json::from_str(text).unwrap());
    } else if document.is::<journal::Record>() {
        read(text).iter().for_each(check_record);
    } else if let Some(facts) = read(text) {
        check_facts(&facts);
    } else if let Some(why) = read::<Why>(text) {
        let same = why::Comparison::of([("a", &why), ("b", &why)]).ok();
        let mut gains = same.iter().flat_map(|same| same.parts.iter().chain(&same.functions));
        assert!(gains.all(|gain| gain.gained_ns == 0.0));
    } else if let Some(memory) = read::<Memory>(text) {
        assert!(systoll_memory::changes::between(&memory, &memory).iter().all(|change| change.change_bytes == 0));
    } else if let Some(bill) = read(text) {
        check_prices(&bill, &Calibration::default());
    } else if let Some(CalibrationFile(calibration)) = read(text) {
        check_prices(&read(include_str!("../seeds/stored/bill-1.json")).unwrap(), &calibration);
    }
}
