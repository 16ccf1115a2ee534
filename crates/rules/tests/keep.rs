//! Seeded property tests of what deployment adds: kept rules, foreign rules and the map.

mod common;

use std::collections::HashSet;

use common::{random, rules_of, seeds, source, target, with_job};
use fastrand::Rng;
use systoll_rules::calls::Kernels;
use systoll_rules::event::Trigger;
use systoll_rules::guard::{Level, Policy};
use systoll_rules::interpret::{Interpreter, Outcome};
use systoll_rules::keep::{Keep, Listed, has_key};
use systoll_rules::load::load;
use systoll_rules::map::{Disposition, Row, rows};
use systoll_rules::passes::Pass;
use systoll_rules::rule::Action;
use systoll_rules::set::{Entry, RuleSet};
use systoll_rules::source::Source;
use systoll_rules::tune::Tuned;

fn text(lines: &[String]) -> Source {
    Source::from_text("t", &lines.join("\n")).unwrap()
}

fn tune(source: &Source, keep: &Keep, level: Level) -> Tuned {
    let tuned = with_job(&[], keep, source, &target(), &Policy::at(level), Pass::ALL, |job| job.run().unwrap());
    assert!(tuned.withdrawn.is_empty(), "{:?}\n{}\n{keep:?}", tuned.withdrawn_for, source.text());
    tuned
}

fn set_of(text: &str) -> RuleSet {
    load(&Source::from_text("t", text).unwrap(), &target(), true).set
}

/// How each set treats some random events that write no record of their own.
fn outcomes<'a>(random: &'a mut Rng, sets: &'a [RuleSet], events: usize) -> impl Iterator<Item = Vec<Outcome>> + 'a {
    let tables = target().call_tables(Kernels::Target);
    (0..events).map(move |_| {
        let mut event = random::event(random, &tables, true);
        if let Trigger::Call(call) = &mut event.trigger {
            call.work.side_record = None;
        }
        sets.iter().map(|set| Interpreter { set, tables: &tables }.run(&event)).collect()
    })
}

fn log_alike(random: &mut Rng, sets: [RuleSet; 2]) -> bool {
    outcomes(random, &sets, 400).all(|both| both[0].written == both[1].written)
}

#[test]
fn kept_rules_are_loaded_as_they_were() {
    let mut guarded = 0;
    for seed in seeds(150) {
        let random = &mut Rng::with_seed(seed);
        let original = text(&random::set(random, 14, false));
        let keep = match seed % 2 {
            0 => Keep { listed: Listed::All, ..Keep::default() },
            _ => Keep { keys: vec!["a".to_owned()], ..Keep::default() },
        };
        let tuned = tune(&original, &keep, Level::ALL[random.usize(..3)]);
        let sets = [set_of(&original.text()), set_of(&tuned.text)];
        for rule in sets[0].rules().filter(|rule| keep.keeps_listing() || has_key(rule, "a")) {
            assert!(sets[1].rules().any(|kept| kept == rule), "seed {seed}: {rule:?}\n{}", tuned.text);
        }
        assert!(log_alike(random, sets), "seed {seed}");
        guarded += usize::from(keep.keeps_listing() && !tuned.guarded.is_empty());
    }
    assert!(guarded > 10);
}

#[test]
fn a_baseline_keeps_only_the_rules_that_pass_for_its_own() {
    let rules = "A64 -S swapon -F uid=0 -F gid=0 -k a; A64 -S swapoff -F uid=0 -F gid=0 -k a; A64 -S chown -k b; A64 -S chmod -k b";
    let required = set_of("-a always,exit -F gid=0 -F uid=0 -F arch=b64 -S swapon -k other").rules().cloned().collect();
    let tuned = tune(&source(rules), &Keep { listed: Listed::Like(required), ..Keep::default() }, Level::None);
    let lines = rules_of(&tuned.text);
    assert!(lines.contains(&"-a always,exit -F arch=b64 -S swapon -F uid=0 -F gid=0 -k a"), "{lines:#?}");
    assert!(lines.iter().any(|line| line.contains("chmod,chown")), "{lines:#?}");
}

#[test]
fn any_of_the_foreign_rules_can_be_added_to_the_tuned_set() {
    let mut hidden_unless_declared = 0;
    for seed in seeds(150) {
        let random = &mut Rng::with_seed(seed);
        let (original, theirs) = (text(&random::set(random, 8, true)), random::set(random, 3, true));
        let tuned = tune(&original, &Keep { foreign: Some(text(&theirs)), ..Keep::default() }, Level::Wide);
        let added: String = theirs.iter().filter(|_| random.usize(..4) > 0).map(|line| format!("{line}\n")).collect();
        let with_added = |tuned: &Tuned| [original.text(), tuned.text.clone()].map(|own| set_of(&(own + &added)));
        assert!(log_alike(random, with_added(&tuned)), "seed {seed}\n{}\n{}\n{added}", original.text(), tuned.text);
        if hidden_unless_declared < 5 {
            hidden_unless_declared +=
                usize::from(!log_alike(random, with_added(&tune(&original, &Keep::default(), Level::Wide))));
        }
    }
    assert_eq!(hidden_unless_declared, 5);
}

#[test]
fn the_map_names_tuned_rules_that_match_a_source_rules_events() {
    let mut fates = HashSet::new();
    for seed in seeds(150) {
        let random = &mut Rng::with_seed(seed);
        let original = text(&random::set(random, 16, true));
        let (tuned, map) =
            with_job(&[], &Keep::default(), &original, &target(), &Policy::at(Level::Safe), Pass::ALL, |job| {
                let tuned = job.run().unwrap();
                let map = rows(job, &tuned, "t");
                (tuned, map)
            });
        assert_eq!(map.iter().filter(|row| row.source.is_some()).count(), original.lines.len() - 1, "seed {seed}");
        fates.extend(map.iter().map(|row| row.fate.word()));
        let (own, all) = (set_of(&original.text()), set_of(&tuned.text));
        let covers = |entry: &Entry| {
            let is_its = |row: &&Row| {
                row.fate != Disposition::Refused
                    && row.source.as_ref().is_some_and(|line| line.number == entry.lines[0].number)
            };
            let named = &map.iter().find(is_its).unwrap().tuned;
            RuleSet::of_entries(all.entries.iter().filter(|heir| named.contains(&heir.lines[0])).cloned())
        };
        let sets: Vec<RuleSet> = [own.clone()].into_iter().chain(own.entries.iter().map(covers)).collect();
        for each in outcomes(random, &sets, 100) {
            if let Some(index) = each[0].decided_by.filter(|index| own.entries[*index].rule.action == Action::Always) {
                assert!(
                    each[1 + index].decided_by.is_some(),
                    "seed {seed}: {:?}\n{}",
                    own.entries[index].lines,
                    tuned.text
                );
            }
        }
    }
    assert!(["kept", "rewritten", "merged", "shadowed", "guard"].iter().all(|fate| fates.contains(fate)), "{fates:?}");
}
