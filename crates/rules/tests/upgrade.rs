//! One set on two targets, the set that is ported, and what is known of kernels.

mod common;

use common::{diff, loaded, random, rules_of, seeds, source, target};
use fastrand::Rng;
use systoll_rules::abi::{Abi, Machine};
use systoll_rules::calls::Kernels;
use systoll_rules::event::{Event, Trigger};
use systoll_rules::guard::Policy;
use systoll_rules::interpret::{Interpreter, Written};
use systoll_rules::kernel::{Feature, MeasuredAbi, MeasuredKernel};
use systoll_rules::load::load;
use systoll_rules::mask::Mask;
use systoll_rules::prove::{Change, Proof, ProofScope, Prover, Verdict};
use systoll_rules::rule::Perm;
use systoll_rules::source::Source;
use systoll_rules::target::Target;
use systoll_rules::upgrade::port::{Ported, port};
use systoll_rules::upgrade::{Upgrade, renumbered};

/// Such as `aarch64 6.12 3.0.9`.
fn on(words: &str) -> Target {
    let [machine, kernel, auditctl] = words.split(' ').collect::<Vec<_>>()[..] else { panic!("{words}") };
    Target { machine: machine.parse().unwrap(), auditctl: auditctl.parse().ok(), ..target() }
        .with_release(kernel.parse().ok())
}

fn kernel(release: &str) -> Target {
    on(&format!("x86_64 {release} 3.0.9"))
}

fn upgraded(rules: &str, from: &Target, to: &Target) -> Proof {
    Upgrade { source: &source(rules), keep_going: false, targets: [from, to] }.compare()
}

fn ported(rules: &str, auditctl: &str) -> Ported {
    let [from, to] = ["x86_64", "aarch64"].map(|machine| on(&format!("{machine} 6.12 {auditctl}")));
    port(Upgrade { source: &source(rules), keep_going: false, targets: [&from, &to] })
}

fn changed_calls(proof: &Proof, change: Change) -> Vec<&'static str> {
    let calls = proof.differences.iter().filter(|found| found.change == change).flat_map(|found| &found.calls);
    calls.filter_map(|(abi, nr)| abi.call_name(*nr)).collect()
}

/// As a guest would find this target's kernel, but that `r` also has these calls.
fn measured(target: Target, more_reads: &str) -> Target {
    let of_abi = |abi: Abi| {
        let mut classes = kernel("5.10").known_kernel().classes(abi).sure;
        classes[0] |= abi.mask_of(more_reads);
        MeasuredAbi::new(abi, classes, Mask::EMPTY, Mask::EMPTY)
    };
    let features = Feature::ALL.iter().map(|it| (*it, ![Feature::Openat2, Feature::UringList].contains(it))).collect();
    let release = target.release.clone().unwrap();
    target.with_measured(MeasuredKernel { release, abis: Machine::X86_64.abis().map(of_abi).into(), features })
}

#[test]
fn a_verdict_that_hangs_on_a_backport_is_undecided_until_the_kernel_is_measured() {
    use Verdict::*;
    for (call, verdicts) in [
        ("openat2", [Undecided, Same, Undecided, Different, Different, Different, Same]),
        ("newfstatat", [Undecided, Same, Undecided, Same, Undecided, Different, Same]),
    ] {
        let (with, without) = (format!("A64 -S openat,{call} -F perm=r"), "A64 -S openat -F perm=r");
        let targets = ["4.18", "5.10", "5.14.0-362.el9", "6.12", "6.12.0-55.el10", "7.3"].map(kernel);
        let targets = targets.into_iter().chain([measured(kernel("5.14.0-362.el9"), "")]);
        let found = targets.map(|target| diff(&with, without, &target, &Policy::default()).verdict());
        assert_eq!(Vec::from_iter(found), verdicts, "{call}");
    }
}

#[test]
fn a_list_that_the_kernel_may_lack_decides_nothing_and_one_that_it_lacks_is_refused() {
    let (first, last) = ("-a always,io_uring -S openat; A64 -S mount", "A64 -S mount; -a always,io_uring -S openat");
    let on = |target: Target| Target { auditctl: "4.0.2".parse().ok(), ..target };
    assert_eq!(diff(first, last, &on(kernel("5.14")), &Policy::default()).verdict(), Verdict::Undecided);
    for target in [kernel("5.10"), measured(kernel("5.14"), "")] {
        assert_eq!(loaded(first, &on(target)).stop().unwrap().diagnostic.cause, "this kernel lacks the io_uring list");
    }
}

#[test]
fn a_measurement_holds_for_its_own_release_only_and_widens_what_tuning_keeps() {
    let own = measured(kernel("5.10.0-32-amd64"), "chdir");
    assert!(own.known_kernel().surprises().contains(&"on i386, perm=r also takes chdir".to_owned()));
    let rules = ["A64 -S openat,chdir -F perm=r", "A64 -S openat -F perm=r"];
    assert_eq!(diff(rules[0], rules[1], &own, &Policy::default()).verdict(), Verdict::Different);
    let other = own.clone().with_release("5.10.0-33-amd64".parse().ok());
    assert_eq!(diff(rules[0], rules[1], &other, &Policy::default()).verdict(), Verdict::Same);
    assert!(!Target { machine: Machine::Aarch64, ..own.clone() }.kernel_is_checked());

    let tuned = common::tune(&source("-w /srv/a -p r"), &own, &Policy::default(), systoll_rules::passes::Pass::ALL);
    assert!(tuned.text.contains(",chdir,"), "{}", tuned.text);
}

#[test]
fn a_bundle_for_a_measured_kernel_is_proved_again_without_the_measurement() {
    let rules = source(
        "A64 -S execve -k c; A64 -S connect -F saddr_fam=2 -k n; A64 -S kill -k c; A64 -S bind -F saddr_fam=2 -k n",
    );
    let (at_boot, policy) = (kernel("4.18.0-553.el8"), &Policy::default());
    let tuned = common::tune(&rules, &measured(at_boot.clone(), ""), policy, systoll_rules::passes::Pass::ALL);
    let prover = Prover { target: &at_boot, policy, scope: ProofScope::Series };
    let proof = prover.compare_sources([&rules, &Source::from_text("b", &tuned.text).unwrap()], [false; 2]);
    assert_eq!(proof.verdict(), Verdict::Same, "{}", tuned.text);
}

#[test]
fn the_known_upgrades_have_their_witnesses() {
    let to_7_3 = upgraded("-w /etc/f -p r -k r; -w /etc/g -p x", &kernel("6.12"), &kernel("7.3"));
    assert!(changed_calls(&to_7_3, Change::Gained).contains(&"statx") && to_7_3.differences.len() == 1);
    let back = upgraded("-w /etc/f -p r -k r", &kernel("7.3"), &kernel("6.12"));
    assert!(changed_calls(&back, Change::Lost).contains(&"stat64") && back.doubts.is_empty());
    let widened = upgraded("A64 -S unlink -F dir=/srv/a -F perm=w", &kernel("6.12"), &on("x86_64 6.12 3.1.3"));
    assert!(changed_calls(&widened, Change::Gained).contains(&"mkdir"));
    let moved = upgraded("A64 -S chmod,fchmod; A64 -S mount", &kernel("6.12"), &on("aarch64 6.12 3.0.9"));
    assert_eq!(changed_calls(&moved, Change::Lost), ["fchmod", "mount"]);
    assert!(moved.objections().iter().any(|it| it.starts_with("t:1 is refused only on B")), "{:?}", moved.objections());
    let records = upgraded("A64 -S fchmod", &kernel("5.10"), &kernel("6.1")).objections();
    assert!(records.len() == 1 && records[0].contains("only the kernel of B has a CWD record"), "{records:?}");
}

#[test]
fn an_upgrade_is_the_same_or_undecided_where_it_should_be() {
    for (rules, from, to, verdict) in [
        ("-w /etc/f -p x; A64 -S mount; -e 2", kernel("6.12"), kernel("7.3"), Verdict::Same),
        ("A64 -S mount,execve; A32 -S mount", kernel("6.12"), on("aarch64 6.12 3.0.9"), Verdict::Same),
        ("A64 -S mount", kernel("4.18.0-553.el8"), kernel("5.14.0-362.el9"), Verdict::Same),
        ("A64 -S stat -F perm=r", kernel("4.18.0-553.el8"), kernel("5.14.0-362.el9"), Verdict::Undecided),
        (
            "A64 -S stat -F perm=r",
            measured(kernel("4.18.0-553.el8"), ""),
            measured(kernel("5.14.0-362.el9"), ""),
            Verdict::Same,
        ),
        (
            "A64 -S stat -F perm=r",
            measured(kernel("4.18.0-553.el8"), ""),
            measured(kernel("5.14.0-362.el9"), "stat"),
            Verdict::Different,
        ),
        ("N64 -S openat; -w /etc/f -p wa", kernel("6.12"), on("aarch64 6.12 3.0.9"), Verdict::Undecided),
        ("-A always,exit -S mount", kernel("6.12"), on("x86_64 6.12 ?"), Verdict::Undecided),
        ("A64 -S connect -F saddr_fam=2", kernel("4.18.0-553.el8"), kernel("4.19"), Verdict::Undecided),
        ("A64 -S mount -F exe=/etc/new", kernel("6.15"), kernel("7.1"), Verdict::Undecided),
        ("-a never,task -F exe=/usr/bin/x; A64 -S mount", kernel("6.12"), kernel("5.15.85"), Verdict::Undecided),
        ("-a always,task -F uid=5", kernel("5.10"), kernel("6.12"), Verdict::Different),
        ("-w /etc/f -p a", kernel("6.12.0"), kernel("6.12.122"), Verdict::Undecided),
        ("A64 -S chmod", on("x86_64 6.12 ?"), on("aarch64 6.12 ?"), Verdict::Different),
        ("A64 -S openat -F perm=r", on("x86_64 6.12 ?"), on("x86_64 7.3 ?"), Verdict::Undecided),
    ] {
        let proof = upgraded(rules, &from, &to);
        assert_eq!(proof.verdict(), verdict, "{rules} from {from} to {to}: {:?}", proof.objections());
    }
}

#[test]
fn each_line_is_ported_to_the_calls_that_do_its_job() {
    for (auditctl, before, after) in [
        ("3.0.9", "A64 -S chmod,fchmod -k m", "A64 -S fchmodat,fchmod -k m"),
        ("3.0.9", "A64 -S open -F a1&3; A64 -S openat -F a2&3", "A64 -S openat -F a2&3"),
        ("3.0.9", "A -F arch=x86_64 -S 59; A64 -S iopl; -e 2", "A64 -S execve; -e 2"),
        ("3.0.9", "N -S open,mount; A64 -S openat", "N64 -S mount; A64 -S openat"),
        ("3.0.9", "-w /etc/f -p x -k k", "-w /etc/f -p x -k k; A32 -F path=/etc/f -S execveat -k k"),
        (
            "3.0.9",
            "A64 -S unlink -k a; A64 -S rmdir -k b",
            "A64 -S unlinkat -F a2=0 -k a; A64 -S unlinkat -F a2&=0x200 -k b",
        ),
        ("3.0.9", "A64 -S unlink,rmdir; A64 -S creat,openat", "A64 -S unlinkat; A64 -S openat"),
        ("3.0.9", "A32 -S mmap", "A32 -S mmap2"),
        ("3.0.9", "-w /srv/a -p x", "-w /srv/a -p x; -c; A32 -F dir=/srv/a -S execveat"),
        ("3.0.9", "-i; -w /gone/f -p x", "-i; -w /gone/f -p x; A32 -F path=/gone/f -S execveat"),
        (
            "4.0.2",
            "N64 -F dir=/srv/b -F perm=a; -w /etc/f -p a",
            "N64 -F dir=/srv/b -p a -S setxattr,lsetxattr,fsetxattr,removexattr,lremovexattr,fremovexattr,linkat,fchmod,fchmodat,fchownat,fchown; -w /etc/f -p a",
        ),
        ("4.0.2", "A64 -F dir=/srv/a -F perm=wa", "A64 -F dir=/srv/a -p wa"),
    ] {
        let found = ported(before, auditctl);
        assert_eq!(rules_of(&found.rules), rules_of(&common::spelled_out(after)), "{before}");
        assert_eq!(found.coverage.verdict, Verdict::Same, "{before}: {:?}", found.coverage.doubts);
    }
    for unportable in [
        "A32 -S socketcall -F a0=3",
        "A64 -S creat -F a2=1",
        "A64 -S chmod; -d always,exit -F arch=b64 -S chmod",
        "A64 -S open -F a1&0200000",
        "A64 -S pause",
        "N64 -S unlinkat; A64 -S rmdir",
        "N64 -S openat; -w /etc/f -p wa",
        "A64 -S all -F a1=0 -F path=/etc/f",
        "N64 -S all -F a1=7; A64 -S chown",
    ] {
        assert_ne!(ported(unportable, "3.0.9").coverage.verdict, Verdict::Same, "{unportable}");
    }
}

#[test]
fn a_set_that_lacks_a_job_does_not_cover() {
    let targets = [&kernel("6.12"), &on("aarch64 6.12 3.0.9")];
    let upgrade = Upgrade { source: &source("A64 -S chmod -F a1&2048; -w /etc/f -p x"), keep_going: false, targets };
    let lacking = upgrade.covers_jobs(&source("A64 -S fchmodat -F a1&2048; -w /etc/f -p x"));
    assert_eq!(changed_calls(&lacking, Change::Lost), ["execveat"]);
    let lacking = upgrade.covers_jobs(&source("A64 -S fchmodat -F a1&2048; -w /etc/f -p x; A32 -S execveat"));
    assert_eq!(changed_calls(&lacking, Change::Lost), ["fchmodat"]);
}

/// The event on a target, where that has a call of its name.
fn moved(event: &Event, target: &Target) -> Option<Event> {
    let mut event = event.clone();
    if let Trigger::Call(call) = &mut event.trigger {
        let abi = target.machine.abis()[usize::from(call.abi.is_32_bit())];
        (call.nr, call.abi) = (renumbered(Mask::from_iter([call.nr]), call.abi, abi).iter().next()?, abi);
    }
    Some(event)
}

/// Each side by the interpreter, with its own rules and its own kernel.
fn interpreted(source: &Source, targets: [&Target; 2], event: &Event) -> Option<[Vec<Written>; 2]> {
    let events = [moved(event, targets[0])?, moved(event, targets[1])?];
    Some([0, 1].map(|side| {
        let (set, tables) = (&load(source, targets[side], true).set, &targets[side].call_tables(Kernels::Target));
        Interpreter { set, tables }.run(&events[side]).written
    }))
}

#[test]
fn the_interpreter_bears_out_random_upgrades() {
    let platforms = [
        "x86_64 6.1.195 3.0.9",
        "x86_64 6.12.122 3.0.9",
        "x86_64 7.3.8 3.0.9",
        "x86_64 7.3.8 4.0.2",
        "aarch64 6.12.122 3.0.9",
    ];
    let (mut witnesses, mut alike) = (0, 0);
    for seed in seeds(150) {
        let random = &mut Rng::with_seed(seed);
        let [from, to] = [(); 2].map(|()| on(random.choice(platforms).unwrap()));
        let length = random.usize(1..5);
        let source = Source::from_text("t", &random::set(random, length, true).join("\n")).unwrap();
        let proof = Upgrade { source: &source, keep_going: true, targets: [&from, &to] }.compare();
        let context = format!("seed {seed}, from {from} to {to}:\n{}", source.text());
        for found in &proof.differences {
            let Some([a, b]) = interpreted(&source, [&from, &to], &found.event) else { continue };
            assert_ne!(a, b, "{context}{:?}", found.event);
            witnesses += 1;
        }
        let tables = target().call_tables(Kernels::Target);
        for _ in (0..60).filter(|_| proof.differences.is_empty() && proof.doubts.is_empty()) {
            let mut event = random::event(random, &tables, false);
            event.system.added_classes = Perm::NONE;
            let Some([a, b]) = interpreted(&source, [&from, &to], &event) else { continue };
            assert_eq!(a, b, "{context}{event:?}");
            alike += 1;
        }
    }
    assert!(witnesses > 30 && alike > 1000, "only {witnesses} witnesses and {alike} other events were checked");
}
