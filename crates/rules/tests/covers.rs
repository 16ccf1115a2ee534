//! `diff --covers`: whether one set logs every event that a baseline does.

mod common;

use common::{random, source, target};
use fastrand::Rng;
use systoll_rules::abi::Abi;
use systoll_rules::calls::Kernels;
use systoll_rules::event::{Trigger, record};
use systoll_rules::guard::Policy;
use systoll_rules::interpret::Interpreter;
use systoll_rules::prove::{Proof, ProofScope, Prover, Question, Verdict};
use systoll_rules::rule::Action;
use systoll_rules::source::Source;
use systoll_rules::target::Target;
use systoll_rules::version::Version;

fn covers(baseline: &Source, rules: &Source) -> Proof {
    let prover = Prover { target: &target(), policy: &Policy::default(), scope: ProofScope::Today };
    prover.ask_of_sources(Question::Covers, [baseline, rules], [true, false], None)
}

#[test]
fn spelling_keys_and_extra_rules_do_not_count() {
    for (baseline, rules) in [
        ("A64 -S chmod,fchmod -F auid!=unset -k a", "A64 -S fchmod -k b; A64 -S 90 -F auid!=4294967295"),
        ("A64 -S mount", "A64 -S mount -F uid<5 -k a; A64 -S mount -F uid>=5 -k b; -w /etc/f"),
        ("-w /etc/f -p w -k a", "A -F path=/etc/f -F perm=wa"),
        ("-w /srv/a -p wa", "A64 -F dir=/srv/a/ -F perm=wa; A32 -F dir=/srv/a -F perm=wa"),
        ("A64 -S openat -F exit=-EACCES", "A64 -S openat -F success=0"),
        ("A64 -S execve -F uid!=5", "N -S all -F uid=5; A64 -S execve"),
        ("N -S all -F uid=5; A64 -S mount", "A64 -S mount -F uid!=5"),
        ("A64 -S mount", "N64 -S getpid,write; A64 -S mount; N -S all; -a always,exclude -F msgtype=CWD"),
        ("A64 -S mount; -a always,exclude -F msgtype=BPF; -r 10", "A64 -S mount; -r 20"),
        ("A64 -S mount", "-a always,task"),
        ("-w /etc/f -p w; N -F path=/etc/g", "-w /etc/f -p w; N -F path=/etc/g; N -F path=/etc/g -F perm=wa"),
        ("-w /bin/x -p x", "-w /usr/bin/x -p x"),
        ("-w /bin/x -p x", "-w /bin/x -p x; -w /usr/bin/x -p wx"),
        ("-w /bin/x -p x", "-w /bin/x -p x; -w /usr/bin/x -p w; A -F perm=x"),
        ("-w /bin/x -p x; -w /usr/bin/x -p w", "-w /bin/x -p x; -w /usr/bin/x -p w"),
        ("-w /etc/f", "-a never,filesystem -F fstype=tracefs; -w /etc/f"),
    ] {
        let proof = covers(&source(baseline), &source(rules));
        assert_eq!(
            proof.verdict(),
            Verdict::Same,
            "{baseline} | {rules}\n{:#?}\n{:?}",
            proof.differences,
            proof.doubts
        );
    }
}

#[test]
fn every_way_to_lose_an_event_is_found() {
    for (baseline, rules) in [
        ("A64 -S mount; A32 -S mount", "A64 -S mount"),
        ("A64 -S mount", "A64 -S mount -F auid>=1000"),
        ("-w /etc/f -p wa", "-w /etc/f -p w"),
        ("-w /etc/f -p wa", "A64 -F path=/etc/f -F perm=wa"),
        ("A64 -S mount", "N -S all -F exe=/usr/bin/x; A64 -S mount"),
        ("-w /srv/a -p w", "N -F path=/srv/a/f; -w /srv/a -p w"),
        ("-w /etc/f -p w", "-w /etc/f -p w; N -F path=/etc/g"),
        ("A64 -S mount", "A64 -S mount; -a never,task"),
        ("A64 -S mount -F uid=0", "A64 -S mount; -a never,task -F uid=5"),
        ("A64 -S mount", "A64 -S mount; -a always,exclude -F msgtype=SYSCALL -F uid=5"),
        ("A64 -S mount", "A64 -S mount; -a always,exclude -F msgtype=AVC"),
        ("A64 -S mount", "A64 -S mount; -a never,user -F uid=5"),
        ("A64 -S mount", "A64 -S mount; -e 0"),
        ("A64 -S mount", "A64 -S mount; -r 100"),
        ("A64 -S mount", "-w /gone/f; A64 -S mount"),
        ("-a always,task -F uid=5", "A64 -S mount"),
        ("-a always,task", "-a always,task; -a always,exclude -F msgtype=SYSCALL"),
        ("-w /etc/f", "-a never,filesystem -F fstype=0xef53; -w /etc/f"),
    ] {
        let proof = covers(&source(baseline), &source(rules));
        assert_eq!(proof.verdict(), Verdict::Different, "{baseline} | {rules}\n{:?}", proof.doubts);
    }
}

#[test]
fn an_empty_baseline_leaves_it_open() {
    for (baseline, rules) in [("-a never,task; A64 -S mount", "A64 -S bind"), ("A64 -S stime", "A64 -S bind")] {
        assert_eq!(covers(&source(baseline), &source(rules)).verdict(), Verdict::Undecided, "{baseline} | {rules}");
    }
}

#[test]
fn a_watch_that_goes_stale_is_named_where_nothing_takes_its_place() {
    for (baseline, rules) in [
        ("-w /bin/x -p x", "-w /bin/x -p x; -w /usr/bin/x -p w"),
        ("-w /bin/x -p w; -w /usr/bin/x -p x", "-w /usr/bin/x -p x; -w /bin/x -p w"),
    ] {
        let prover = Prover { target: &target(), policy: &Policy::default(), scope: ProofScope::Today };
        let (baseline, rules) = (source(baseline), source(rules));
        for proof in [covers(&baseline, &rules), prover.compare_sources([&baseline, &rules], [false; 2])] {
            assert_eq!(proof.verdict(), Verdict::Different);
        }
        let blamed = covers(&baseline, &rules).mismatches;
        assert_eq!(
            Vec::from_iter(blamed.iter().filter_map(|it| it.rule()).map(|(side, line)| (side, line.number))),
            [(1, 1)]
        );
    }
}

#[test]
fn a_call_is_covered_by_perm_only_on_a_kernel_that_classes_it() {
    let verdict = |call: &str, major, minor| {
        let target = Target { kernel: Some(Version(major, minor, 0)), ..target() };
        let sources = [source(&format!("A64 -S {call} -F path=/etc/f")), source("-w /etc/f -p rwxa")];
        let prover = Prover { target: &target, policy: &Policy::default(), scope: ProofScope::Today };
        prover.ask_of_sources(Question::Covers, sources.each_ref(), [true, false], None).verdict()
    };
    let [no, yes] = [Verdict::Different, Verdict::Same];
    assert_eq!([(5, 10), (5, 15), (5, 16), (6, 12)].map(|it| verdict("openat2", it.0, it.1)), [no, no, yes, yes]);
    for call in ["stat", "statx", "fchmodat2", "quotactl_fd"].map(|name| Abi::X86_64.call_number(name).unwrap()) {
        assert_eq!([(6, 1), (7, 3)].map(|it| verdict(&call.to_string(), it.0, it.1)), [no, yes], "{call}");
    }
}

#[test]
fn a_set_that_covers_loses_no_random_event() {
    let tables = target().call_tables(Kernels::Target);
    let mut verdicts = [0; 3];
    for seed in common::seeds(200) {
        let mut random = Rng::with_seed(seed);
        let baseline = random::set(&mut random, 6, false);
        let mut rules = baseline.clone();
        for _ in 0..random.usize(1..3) {
            let position = random.usize(1..rules.len());
            match random.usize(..3) {
                0 => rules[position] = random::mutated(&mut random, &rules[position]),
                1 => rules.swap(position, position % 6 + 1),
                _ => rules.insert(position, random::set(&mut random, 1, false).remove(1)),
            }
        }
        let [baseline, rules] = [baseline, rules].map(|lines| Source::from_text("t", &lines.join("\n")).unwrap());
        let proof = covers(&baseline, &rules);
        verdicts[proof.verdict() as usize] += 1;
        // What the verdict assumes: the baseline's `never` watches have their way, and no operation runs inside the call.
        let has_never_watch = proof.sets[0].rules().any(|rule| rule.is_hashed() && rule.action == Action::Never);
        for _ in (0..500).filter(|_| proof.verdict() == Verdict::Same && !has_never_watch) {
            let mut event = random::event(&mut random, &tables, false);
            event.work_mut().into_iter().for_each(|work| work.side_record = None);
            if let Trigger::Call(call) = &mut event.trigger {
                call.inline_ops.clear();
            }
            let logged = proof.sets.each_ref().map(|set| {
                let records = Interpreter { set, tables: &tables }.run(&event).written.remove(0).records;
                records.contains(&record::SYSCALL) || records.contains(&record::URINGOP)
            });
            assert_ne!(logged, [true, false], "seed {seed}\n{}\n{}\n{event:#?}", baseline.text(), rules.text());
        }
    }
    let [same, different, undecided] = verdicts;
    assert!(same > 40 && different > 20 && undecided * 20 < same + different, "{verdicts:?}");
}
