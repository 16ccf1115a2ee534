//! Instructions per call, counted under emulation.

use systoll_guest::Guest;
use systoll_referee::ROLE;
use systoll_referee::count::{Counted, Loop, count};
use systoll_rules::calls::Kernels;
use systoll_rules::guard::Policy;
use systoll_rules::reach::Reach;
use systoll_rules::rule::{Action, Rule};
use systoll_rules::source::Source;

use crate::Args;
use crate::common::report_goal;
use crate::inputs::{self, Set};

/// All but the last collect no name.
const LOOPS: [Loop; 6] = [
    ("getpid", &["getpid"]),
    ("futex", &["futex"]),
    ("read", &["read"]),
    ("write", &["write"]),
    ("epoll_wait", &["epoll_wait"]),
    ("open+close", &["openat", "close"]),
];
const OPEN: usize = LOOPS.len() - 1;
const MOST_OVER_NO_RULES: f64 = 1.15;
/// Linux 7.3 is always preemptible on x86, so an RCU section costs more there, and its calls less.
const MOST_ON_7_3: f64 = 1.2;
const MOST_WITH_MODULE: f64 = 1.3;
const MOST_OPEN_SHARE: f64 = 0.5;
/// A set whose rule cost all but vanishes would otherwise carry the geometric mean alone.
const LEAST_SHARE_COUNTED: f64 = 0.05;

/// On each kernel. The first set of each result is the empty one.
fn count_on(guests: &[Guest], loops: &[Loop], sets: &[Set]) -> anyhow::Result<Vec<Counted>> {
    let empty = Set { name: String::new(), source: Source::default() };
    let stages: Vec<_> = [&empty].into_iter().chain(sets).map(|set| (&set.source, set.stage())).collect();
    let staged: Vec<_> = stages.iter().map(|(source, stage)| (*source, stage)).collect();
    inputs::at_once(guests, |guest| Ok(count(guest, loops, &staged, &|_, _| {})?))
}

/// By the model, which knows nothing of the index.
fn has_candidate(set: &Set, call: &str) -> bool {
    let tables = Policy::default().call_tables(&set.target(), Kernels::Target);
    let nr = tables[0].abi.call_number(call).unwrap();
    let could_log = |rule: &Rule| rule.action == Action::Always && !rule.needs_name();
    set.rules().iter().any(|rule| could_log(rule) && Reach::of(rule, &tables).native().contains(nr))
}

pub fn index(args: &Args) -> anyhow::Result<bool> {
    let mut sets = inputs::corpus(args);
    let published = sets.len();
    sets.extend([10, 5000].map(inputs::unrelated));
    let counted = count_on(&inputs::stock_and_indexed(args, ROLE)?, &LOOPS, &sets)?;
    let (stock, indexed) = (&counted[0].sets, &counted[1].sets);

    println!(
        "\nInstructions per call on Linux {}, counted under emulation: stock → indexed",
        counted[0].versions.kernel
    );
    println!("{:28}{}", "", LOOPS.map(|(name, _)| format!("{name:>19}")).concat());
    let mut worst = [(0f64, 0f64); OPEN];
    for row in 0..=sets.len() {
        let set = row.checked_sub(1).map(|index| &sets[index]);
        let mut line = format!("{:28}", set.map_or("no rules", |set| &set.name));
        for (column, (name, _)) in LOOPS.iter().enumerate() {
            let [before, after] = [stock, indexed].map(|kernel| kernel[row][column].counted_instructions);
            let is_excused = column != OPEN && set.is_some_and(|set| has_candidate(set, name));
            line += &format!("{:>19}", format!("{}{before} → {after}", if is_excused { "*" } else { "" }));
            if column != OPEN && !is_excused {
                let base = stock[0][column].counted_instructions.min(indexed[0][column].counted_instructions);
                worst[column] = (worst[column].0.max(before / base), worst[column].1.max(after / base));
            }
        }
        println!("{line}");
    }
    println!("* an `always` rule is a candidate for the call\n");

    let (mut all_met, most) = (true, if args.patched_series() == "7.3" { MOST_ON_7_3 } else { MOST_OVER_NO_RULES });
    for ((name, _), (before, after)) in LOOPS.iter().zip(worst) {
        let line =
            format!("{name}: at most {after:.3} times the cost with no rules (stock {before:.1}, target {most})");
        all_met &= report_goal(line, after <= most);
    }
    let rule_costs =
        (1..=published).map(|row| [stock, indexed].map(|kernel| kernel[row][OPEN].counted_rule_instructions));
    Ok(report_share("open+close", rule_costs) && all_met)
}

/// Of a call's cost above the floor under each set, before and after.
fn report_share(call: &str, rule_costs: impl Iterator<Item = [f64; 2]>) -> bool {
    let shares: Vec<f64> = rule_costs
        .filter(|[before, _]| *before > 0.0)
        .map(|[before, after]| (after / before).max(LEAST_SHARE_COUNTED))
        .collect();
    let mean = (shares.iter().map(|share| share.ln()).sum::<f64>() / shares.len() as f64).exp();
    let line = format!(
        "{call}: rule cost is {:.1}% of stock over {} sets, at worst {:.1}% (target {}%)",
        100.0 * mean,
        shares.len(),
        100.0 * shares.iter().copied().fold(0.0, f64::max),
        100.0 * MOST_OPEN_SHARE
    );
    report_goal(line, mean <= MOST_OPEN_SHARE)
}

/// The floor, and the cost with no rules, are those of the kernel without the module.
pub fn module(args: &Args) -> anyhow::Result<bool> {
    let mut sets: Vec<Set> = inputs::corpus(args).into_iter().chain(inputs::profiles(args)).collect();
    let (published, loops) = (sets.len(), [&LOOPS[..], &[("stat", &["newfstatat"][..])]].concat());
    sets.push(Set::new("a rule that may match any call", "-a always,exit -S all -F pid=999999\n"));
    let counted = count_on(&inputs::without_and_with_module(args)?, &loops, &sets)?;
    let pair = |row: usize, column: usize| [0, 1].map(|side| counted[side].sets[row][column].counted_instructions);

    println!("\nInstructions per call on Linux {}, counted under emulation: off → on", counted[0].versions.kernel);
    println!("{:32}{}", "", String::from_iter(loops.iter().map(|(name, _)| format!("{name:>17}"))));
    for (row, name) in ["no rules"].into_iter().chain(sets.iter().map(|set| set.name.as_str())).enumerate() {
        let cells = (0..loops.len())
            .map(|column| pair(row, column))
            .map(|[off, on]| format!("{:>17}", format!("{off} → {on}")));
        println!("{name:32}{}", String::from_iter(cells));
    }
    let mut all_met = true;
    for (column, (name, _)) in loops.iter().enumerate() {
        let pairs = || (1..=published).map(|row| pair(row, column));
        if column < OPEN {
            let worst = pairs().map(|[_, on]| on).fold(0.0, f64::max) / pair(0, column)[0];
            let line = format!("{name}: at most {worst:.3} times the cost with no rules (target {MOST_WITH_MODULE})");
            all_met &= report_goal(line, worst <= MOST_WITH_MODULE);
        } else {
            let (dearer, floor) =
                (pairs().filter(|[off, on]| on > off).count(), counted[0].floor[column].counted_instructions);
            all_met &= report_goal(format!("{name}: dearer under {dearer} of {published} sets"), dearer == 0);
            all_met &= report_share(name, pairs().map(|pair| pair.map(|count| count - floor)));
        }
    }
    Ok(all_met)
}

pub fn published(args: &Args) -> anyhow::Result<bool> {
    let mut sets = inputs::corpus(args);
    let set = sets.swap_remove(sets.iter().position(|set| set.name == "shape-37").unwrap_or(0));
    let variants = ["published-0", "published-1", "published-2", "published-3"];
    let counted = count_on(&inputs::guests(&variants, ROLE)?, &LOOPS[..1], std::slice::from_ref(&set))?;
    println!(
        "\nInstructions per getpid under {} on Linux {}, counted under emulation",
        set.name, counted[0].versions.kernel
    );
    let counts: Vec<f64> = counted.iter().map(|kernel| kernel.sets[1][0].counted_instructions).collect();
    for ((variant, count), kernel) in variants.iter().zip(&counts).zip(&counted) {
        println!(
            "{variant} {count:>6} {:>+6}   with no rules {}",
            count - counts[0],
            kernel.sets[0][0].counted_instructions
        );
    }
    Ok(report_goal("the three changes together save instructions".to_owned(), counts[3] < counts[0]))
}
