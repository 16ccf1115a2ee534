//! Seeded property tests. `SYSTOLL_SEEDS=5000` runs more of them than CI does.

mod common;

use common::{random, rules_of, seeds, target, tune, tune_as};
use fastrand::Rng;
use systoll_rules::calls::{CallTable, Kernels};
use systoll_rules::event::{Event, SystemState, Trigger};
use systoll_rules::guard::{Level, Policy};
use systoll_rules::interpret::Interpreter;
use systoll_rules::load::load;
use systoll_rules::passes::Pass;
use systoll_rules::predict::PlannedCall;
use systoll_rules::prove::{ProofScope, Prover, Verdict};
use systoll_rules::rule::{Action, Field, Rule};
use systoll_rules::set::RuleSet;
use systoll_rules::source::{File, Source};
use systoll_rules::target::{Form, Target};
use systoll_rules::version::Version;
use systoll_rules::wire;

const EVENTS: usize = 600;
/// What the rarer passes look for, and chance alone seldom makes.
const PAIRS: [[&str; 2]; 3] = [
    ["-a always,exit -F arch=b64 -S execve -F euid=0 -k e", "-a always,exit -F arch=b32 -S execve -F euid=0 -k e"],
    ["-a always,exit -F perm=w -F uid=9 -k p", "-a always,exit -F perm=a -F uid=9 -k p"],
    ["-a always,exit -S openat -F exit=-ENOENT -k v", "-a always,exit -S openat -F exit=-EPERM -k v"],
];

fn source(lines: &[String]) -> Source {
    Source::from_text("t", &lines.join("\n")).unwrap()
}

fn random_target(random: &mut Rng) -> Target {
    Target { auditctl: Some(if random.bool() { Version(3, 0, 9) } else { Version(4, 0, 2) }), ..target() }
}

/// Fails unless a property has checked so many things, since one that checks nothing holds too.
#[track_caller]
fn assert_checked(count: usize, least: usize, what: &str) {
    println!("{count} {what}");
    assert!(count >= least, "only {count} {what} were checked, and not {least}");
}

/// How many of some random events a rule of both sets logs; or one that they log differently, beyond what the policy
/// allows.
fn logged_alike(
    random: &mut Rng,
    sets: [&RuleSet; 2],
    tables: &[CallTable; 2],
    policy: &Policy,
) -> Result<usize, Box<Event>> {
    let tables = &CallTable::for_rules(tables.clone(), sets.iter().flat_map(|set| set.rules()));
    let lossy = policy.lossy_calls(sets[0].rules(), tables) | policy.lossy_calls(sets[1].rules(), tables);
    let events = std::iter::repeat_with(|| {
        let mut event = random::event(random, tables, policy.level != Level::None);
        if let Trigger::Call(call) = &mut event.trigger {
            call.work.side_record.take_if(|_| lossy.0[usize::from(call.abi.is_32_bit())].contains(call.nr));
        }
        event
    });
    events.take(EVENTS).try_fold(0, |logged, event| {
        let [a, b] = sets.map(|set| Interpreter { set, tables }.run(&event));
        let is_logged = a.decided_by.is_some() && a.written.iter().any(|step| !step.records.is_empty());
        if a.written == b.written { Ok(logged + usize::from(is_logged)) } else { Err(Box::new(event)) }
    })
}

#[test]
fn tuned_sets_log_the_same_in_the_interpreter_and_are_stable() {
    let (mut used, mut logged) = (std::collections::BTreeSet::new(), 0);
    for seed in seeds(400) {
        let random = &mut Rng::with_seed(seed);
        let (target, policy) = (random_target(random), Policy::at(Level::ALL[random.usize(..3)]));
        let length = random.usize(2..30);
        let mut lines = random::set(random, length, false);
        if seed % 3 == 0 {
            for line in PAIRS[random.usize(..PAIRS.len())] {
                lines.insert(random.usize(1..=lines.len()), line.to_owned());
            }
        }
        let original = source(&lines);
        let form = Form::ALL[random.usize(..2)];
        let tuned = tune_as(form, &original, &target, &policy);
        let context = format!("seed {seed}, {form}, {policy:?}, {target}\n{}\n{}", original.text(), tuned.text);
        assert!(
            tuned.withdrawn.is_empty(),
            "{:?} could not be proved: {:?}\n{context}",
            tuned.withdrawn,
            tuned.withdrawn_for
        );
        used.extend(tuned.changes.iter().filter(|(_, count)| **count > 0).map(|(pass, _)| *pass));

        let output = Source::from_text("tuned", &tuned.text).unwrap();
        let sets = [&original, &output].map(|source| load(source, &target, false).set);
        let tables = policy.call_tables(&target, ProofScope::of_tuning(form, false).kernels());
        logged += logged_alike(random, [&sets[0], &sets[1]], &tables, &policy)
            .unwrap_or_else(|event| panic!("{event:#?}\n{context}"));
        assert_eq!(rules_of(&tune_as(form, &output, &target, &policy).text), rules_of(&tuned.text), "{context}");
    }
    assert_eq!(used.into_iter().collect::<Vec<_>>(), Pass::ALL, "some pass was never exercised");
    assert_checked(logged, 40_000, "logged events");
}

#[test]
fn rewritten_rules_mean_the_same_to_every_auditctl() {
    let (any_release, mut rewritten) = (Target { auditctl: None, ..target() }, 0);
    for seed in seeds(60) {
        let lines = random::set(&mut Rng::with_seed(seed), 15, true);
        let tuned = tune(&source(&lines), &any_release, &Policy::at(Level::Safe), Pass::ALL);
        let new = rules_of(&tuned.text).into_iter().filter(|line| !lines.iter().any(|own| own == line));
        for line in new {
            let read = load(&Source::from_text("tuned", line).unwrap(), &any_release, false);
            assert!(!read.set.depends_on_auditctl && read.refusals.is_empty(), "seed {seed}: {line}");
            // A guard or a setting would pass without a pass having written a field.
            rewritten += read.set.rules().filter(|rule| rule.action == Action::Always).count();
        }
    }
    assert_checked(rewritten, 75, "rewritten rules");
}

#[test]
fn the_prover_is_never_wrong_about_a_mutation_and_seldom_undecided() {
    let (mut counts, mut caught_by_chance) = (std::collections::BTreeMap::new(), Vec::new());
    let (mut logged, mut replayed) = (0, 0);
    for seed in seeds(1500) {
        let random = &mut Rng::with_seed(seed);
        let (target, policy) = (random_target(random), Policy::at(Level::ALL[random.usize(..3)]));
        let length = random.usize(2..9);
        let original = random::set(random, length, false);
        let mut changed = original.clone();
        let (line, other) = (random.usize(1..original.len()), random.usize(1..original.len()));
        match random.usize(..6) {
            0 => changed.swap(line, other),
            1 => drop(changed.remove(line)),
            _ => changed[line] = random::mutated(random, &original[line]),
        }
        let prover = Prover { target: &target, policy: &policy, scope: ProofScope::AllKernels };
        let proof = prover.compare_sources([&source(&original), &source(&changed)], [false; 2]);
        let (tables, sets) = (prover.call_tables(), [&proof.sets[0], &proof.sets[1]]);
        let context = format!(
            "seed {seed}, {policy:?}, {target}\n{}\n--\n{}\n{:?}",
            original.join("\n"),
            changed.join("\n"),
            proof.doubts
        );
        if proof.verdict() == Verdict::Same {
            logged +=
                logged_alike(random, sets, &tables, &policy).unwrap_or_else(|event| panic!("{event:#?}\n{context}"));
        } else if proof.verdict() == Verdict::Undecided {
            println!("{context}\n");
        } else if seed % 4 == 0 {
            caught_by_chance.push(logged_alike(random, sets, &tables, &policy).is_err());
        }
        for difference in &proof.differences {
            let [a, b] = sets.map(|set| Interpreter { set, tables: &tables }.run(&difference.event).written);
            assert_ne!(a, b, "{context}");
            replayed += 1;
        }
        *counts.entry(proof.verdict()).or_insert(0) += 1;
    }
    assert_checked(logged, 20_000, "logged events of sets that were proved the same");
    assert_checked(replayed, 700, "events that tell two sets apart");
    // The random events must be good at finding differences, or their silence above would mean little.
    let caught = caught_by_chance.iter().filter(|caught| **caught).count();
    println!("{counts:?}; random events showed {caught} of {} differences", caught_by_chance.len());
    assert!(caught * 2 > caught_by_chance.len());
    let share =
        |verdict| f64::from(counts.get(&verdict).copied().unwrap_or(0)) / f64::from(counts.values().sum::<u32>());
    assert!(
        share(Verdict::Undecided) < 0.02 && share(Verdict::Same) > 0.1 && share(Verdict::Different) > 0.5,
        "{counts:?}"
    );
}

#[test]
fn damaged_text_gets_an_error_or_a_proof_and_never_a_panic() {
    const SCRAPS: [&str; 14] =
        [" ", "\\", "\\ ", "=", "!=", ",", "-", "é", "\t", " -k", " -p ", " -S 2047", "/", " -e 2 "];
    let mut tuned = 0;
    for seed in seeds(600) {
        let random = &mut Rng::with_seed(seed);
        let mut bytes = random::set(random, 4, false).join("\n").into_bytes();
        for _ in 0..random.usize(1..5) {
            let start = random.usize(3..bytes.len());
            let end = (start + random.usize(..3)).min(bytes.len());
            bytes.splice(start..end, SCRAPS[random.usize(..SCRAPS.len())].bytes());
        }
        if let Ok(source) = Source::from_file(&File { name: "t".to_owned(), bytes }) {
            assert!(!rules_of(&tune(&source, &target(), &Policy::default(), Pass::ALL).text).is_empty());
            tuned += 1;
        }
    }
    assert_checked(tuned, 300, "damaged sets");
}

/// The rules of a random set that load as they stand.
fn loadable_rules(random: &mut Rng, length: usize) -> RuleSet {
    let mut set = load(&source(&random::set(random, length, true)), &target(), false).set;
    set.entries.retain(|entry| entry.deps.is_empty());
    set
}

#[test]
fn a_rule_crosses_netlink_unchanged_and_a_cut_one_is_refused() {
    let mut crossed = 0;
    for seed in seeds(100) {
        let random = &mut Rng::with_seed(seed);
        for rule in loadable_rules(random, 10).rules() {
            let bytes = wire::encode(rule).unwrap();
            let resolved = Rule { fields: rule.fields.iter().map(Field::resolved).collect(), ..rule.clone() };
            assert_eq!(wire::decode(&bytes), Some(resolved), "seed {seed}");
            assert_eq!(wire::decode(&bytes[..random.usize(..bytes.len())]), None, "seed {seed}");
            crossed += 1;
        }
    }
    assert_checked(crossed, 500, "rules");
}

#[test]
fn a_probe_that_is_foreseen_to_be_silent_is_never_logged() {
    let (tables, mut outcomes) = (target().call_tables(Kernels::Target), std::collections::BTreeMap::new());
    for seed in seeds(300) {
        let random = &mut Rng::with_seed(seed);
        let set = loadable_rules(random, 12);
        let rules: Vec<Rule> = set.rules().map(|rule| wire::decode(&wire::encode(rule).unwrap()).unwrap()).collect();
        for _ in 0..200 {
            let mut event = random::event(random, &tables, true);
            let Trigger::Call(call) = &mut event.trigger else { continue };
            if call.abi.is_32_bit() || call.work.returned.is_none() || !call.inline_ops.is_empty() {
                continue;
            }
            // As a probe: it opens for reading, writes no record of its own, and keeps its ids.
            (call.args[2], call.work.side_record, call.work.sends_signal) = (0, None, false);
            let (call, process) = (call.clone(), event.process.clone());
            (event.forked_as, event.system) = (process.clone(), SystemState::default());
            let is_foreseen = PlannedCall {
                nr: call.nr,
                process: &process,
                may_fail: call.work.returned.is_some_and(|returned| !returned.success),
                is_program: &|path| (seed % 2 == 0).then(|| process.exe.contains(path)),
                touches: &|path| {
                    call.work.names.iter().any(|name| name.paths.iter().chain(&name.trees).any(|own| own == path))
                },
            }
            .may_be_logged(&rules, &tables);
            let written = Interpreter { set: &set, tables: &tables }.run(&event).written;
            let is_logged = written.iter().any(|step| !step.records.is_empty());
            assert!(is_foreseen || !is_logged, "seed {seed}\n{event:#?}\n{rules:#?}");
            *outcomes.entry((is_foreseen, is_logged)).or_insert(0) += 1;
        }
    }
    assert!(outcomes[&(true, true)] > 500 && outcomes[&(false, false)] > 3 * outcomes[&(true, false)], "{outcomes:?}");
}
