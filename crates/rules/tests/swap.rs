//! A seeded property test of the swap, against a model of the kernel's lists.

mod common;

use common::{random, seeds, target};
use fastrand::Rng;
use systoll_rules::calls::Kernels;
use systoll_rules::event::Trigger;
use systoll_rules::interpret::Interpreter;
use systoll_rules::load::load;
use systoll_rules::rule::{Action, Field, List};
use systoll_rules::set::{Entry, RuleSet};
use systoll_rules::source::Source;
use systoll_rules::swap::{self, Op, Start};
use systoll_rules::{send, wire};

type Rules = Vec<Vec<u8>>;

fn raw_rules(lines: &[String]) -> Rules {
    let load = load(&Source::from_text("t", &lines.join("\n")).unwrap(), &target(), true);
    let rules = send::rules(&load, true).into_iter();
    rules.filter(|rule| rule.entry.rule.list == List::Exit).map(|rule| rule.raw).collect()
}

/// As the kernel treats it, but for the spelling of a stand-in's directory.
fn as_loaded(rules: &Rules) -> RuleSet {
    let entry = |raw: &Vec<u8>| {
        let mut rule = wire::decode(raw).unwrap();
        for field in &mut rule.fields {
            if let Field::Dir(path) = field {
                *path = format!("/{}", path.trim_start_matches('/'));
            }
        }
        Entry::bare(rule)
    };
    RuleSet::of_entries(rules.iter().map(entry))
}

fn has_tree(rules: &Rules, tree: &[u8]) -> bool {
    rules.iter().any(|raw| wire::tree(raw) == Some(tree))
}

/// The loaded rules after each step.
fn walk(from: &Rules, to: &Rules, foreign: &Rules, start: Start) -> Vec<Rules> {
    let mut states = vec![from.clone()];
    for step in swap::steps(from, to, |raw| foreign.iter().any(|other| other == raw), start).unwrap() {
        assert!(!foreign.contains(&step.raw));
        let mut loaded = states.last().unwrap().clone();
        match (step.op, loaded.iter().position(|raw| *raw == step.raw)) {
            (Op::Append, None) => loaded.push(step.raw),
            (Op::Prepend, None) => loaded.insert(0, step.raw),
            (Op::Delete, Some(place)) => drop(loaded.remove(place)),
            _ => panic!("the kernel would refuse {step:?}, or hold it twice"),
        }
        states.push(loaded);
    }
    assert_eq!(states.last().unwrap(), to);
    for tree in from.iter().filter_map(|raw| wire::tree(raw)).filter(|tree| has_tree(to, tree)) {
        let lives_on = states.iter().all(|rules| has_tree(rules, tree));
        assert_eq!(lives_on, start == Start::Kept || has_tree(foreign, tree));
    }
    states
}

#[test]
fn a_swap_never_loses_what_both_sets_log_and_can_be_undone_from_any_step() {
    let (mut logged_by_both, tables) = ([0; 2], target().call_tables(Kernels::Target));
    for seed in seeds(200) {
        let random = &mut Rng::with_seed(seed);
        let old = random::set(random, 6, true);
        let mut new = [&old[..random.usize(1..old.len())], &random::set(random, 3, true)[1..]].concat();
        random.shuffle(&mut new[1..]);
        let mut own = [raw_rules(&old), raw_rules(&new)];
        let mut foreign = raw_rules(&random::set(random, 2, true));
        foreign.retain(|raw| !own.concat().contains(raw));
        let prepends = random.bool();
        if prepends {
            // Prepending opens no gap where the exceptions come first.
            own.iter_mut().for_each(|own| own.sort_by_key(|raw| wire::decode(raw).unwrap().action == Action::Always));
        }
        let [old, new] = own.map(|own| if prepends { [own, foreign.clone()] } else { [foreign.clone(), own] }.concat());
        let there = walk(&old, &new, &foreign, if random.bool() { Start::Fresh } else { Start::Kept });
        let back = walk(&there[random.usize(..there.len())], &old, &foreign, Start::Kept);
        let sets: Vec<RuleSet> = [&old, &new].into_iter().chain(&there).chain(&back).map(as_loaded).collect();
        let has_never_watch =
            sets[..2].iter().flat_map(RuleSet::rules).any(|rule| rule.is_hashed() && rule.action == Action::Never);
        for _ in 0..100 {
            let mut event = random::event(random, &tables, true);
            // That takes the replacing of a file after its watches were loaded.
            event.system.watches_reversed = false;
            if let Trigger::Call(call) = &mut event.trigger {
                call.work.side_record = None;
                // Among file watches the first name that matches decides, and not the best rule.
                call.work.names.truncate(if has_never_watch { 1 } else { usize::MAX });
            }
            let logs = |set: &RuleSet| {
                let outcome = Interpreter { set, tables: &tables }.run(&event);
                outcome.written.last().is_some_and(|written| !written.records.is_empty())
            };
            if sets[..2].iter().all(logs) {
                logged_by_both[usize::from(prepends)] += 1;
                assert!(sets.iter().all(logs), "seed {seed}");
            }
        }
    }
    assert!(logged_by_both.iter().all(|events| *events > 100), "{logged_by_both:?}");
}
