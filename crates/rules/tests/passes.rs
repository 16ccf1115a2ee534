//! Each pass before and after, and the cases in which it must hold back.

mod common;

use common::{rules_of, source, spelled_out, target, tune, tune_as};
use systoll_rules::calls::Kernels;
use systoll_rules::cost::Model;
use systoll_rules::event::Process;
use systoll_rules::guard::{Level, Policy};
use systoll_rules::load::load;
use systoll_rules::passes::Pass;
use systoll_rules::rule::Attr;
use systoll_rules::source::Source;
use systoll_rules::target::{Form, Target};
use systoll_rules::tune::Tuned;
use systoll_rules::version::Version;
use systoll_rules::workload::{Price, Usage};

fn tuned_on(target: &Target, level: Level, passes: &[Pass], before: &str) -> Tuned {
    let tuned = tune(&source(before), target, &Policy::at(level), passes);
    assert_eq!(tuned.withdrawn, [], "{before}");
    tuned
}

#[track_caller]
fn check(pass: Pass, before: &str, after: &str) {
    assert_eq!(rules_of(&tuned_on(&target(), Level::Safe, &[pass], before).text), rules_of(&spelled_out(after)));
}

#[track_caller]
fn check_untouched(pass: Pass, before: &str) {
    assert_eq!(tuned_on(&target(), Level::Safe, &[pass], before).changes[&pass], 0, "{before}");
}

/// Enough rules that a guard pays.
fn long(first: &str) -> String {
    (0..30).fold(first.to_owned(), |text, n| format!("{text} ; A64 -S mount -F uid={n} -k k{n}"))
}

#[test]
fn dead_rules_go_unless_a_counter_needs_them() {
    check(
        Pass::DropDead,
        "A64 -S mount ; A64 -S chmod -F auid=0 -F auid>=1000 ; A64 -S open -F exit<0",
        "A64 -S mount",
    );
    check(
        Pass::DropDead,
        "A64 -S mount ; A64 -S futex -F obj_uid=0 ; A -F perm=w -F arch=b64 -S mount",
        "A64 -S mount",
    );
    check_untouched(Pass::DropDead, "A64 -S mount ; A64 -S futex -F dir=/srv/a");
    // A newer auditctl gives it the calls of its perm.
    check_untouched(Pass::DropDead, "A64 -S mount ; A64 -S mount -F perm=w");
    check_untouched(Pass::DropDead, "A64 -S chmod -F exit<0");
    check_untouched(Pass::DropDead, "A64 -S 424 ; A64 -S kill -F exit<0");
    check_untouched(Pass::DropDead, "A64 -S mount ; N -S all");
}

#[test]
fn shadowed_rules_and_calls_go() {
    check(Pass::DropShadowed, "A64 -S ptrace -k any ; A64 -S ptrace -F a0=4 -k poke", "A64 -S ptrace -k any");
    check(
        Pass::DropShadowed,
        "A64 -S read -F uid=7 -k a ; A64 -S read,mount -F uid=7 -k b",
        "A64 -S read -F uid=7 -k a ; A64 -F uid=7 -S mount -k b",
    );
    // That would save no busy call anything.
    check_untouched(Pass::DropShadowed, "A64 -S chmod -k a ; A64 -S chmod,mount -k b");
    check_untouched(Pass::DropShadowed, "-w /srv/a -p wa -k a ; -w /srv/a -p w -k a ; A -F dir=/srv/a -F perm=a -k b");
    check(
        Pass::DropShadowed,
        "A -F uid<5 -S 90 ; N -F uid>=5 -S 90 ; A64 -S chmod -k b",
        "A -F uid<5 -S 90 ; N -F uid>=5 -S 90",
    );
    check_untouched(Pass::DropShadowed, "-w /srv/a -p w -k a ; -w /srv/a/in -p w -k a");
    check_untouched(Pass::DropShadowed, "-w /etc/f -p w -k a ; -w /etc/f -p w -k b");
    check_untouched(Pass::DropShadowed, "A64 -S exit -F success=0 ; A64 -S exit -F success=1 ; A64 -S exit -k b");
    check_untouched(Pass::DropShadowed, "A64 -S mount -F uid=5 -k a ; A64 -S mount -F uid=db -k b");
}

#[test]
fn masks_merge_only_across_rules_that_they_can_pass() {
    check(
        Pass::MergeMasks,
        "A64 -S bind -k n ; A64 -S mount -k m ; A64 -S connect -k n",
        "A64 -S connect,bind -k n ; A64 -S mount -k m",
    );
    check(
        Pass::MergeMasks,
        "A64 -S chmod -k k ; N64 -S unlink -F uid=5 ; A64 -S unlink -k k",
        "N64 -S unlink -F uid=5 ; A64 -S unlink,chmod -k k",
    );
    check_untouched(Pass::MergeMasks, "A64 -S chmod -k k ; N64 -S chmod,unlink -F uid=5 ; A64 -S unlink -k k");
    check_untouched(Pass::MergeMasks, "A64 -S chmod -k k ; -w /etc/f -p wa -k k ; A64 -S unlink -k k");
    check_untouched(Pass::MergeMasks, "A64 -S bind -k n ; A64 -S mount -F uid=ghost ; A64 -S connect -k n");
}

#[test]
fn twins_fuse_where_no_other_call_is_caught() {
    check(
        Pass::FuseTwins,
        "A32 -F perm=w -F uid=7 -k a ; A64 -F perm=w -F uid=7 -k a",
        "A -F perm=w -F uid=7 -S all -k a",
    );
    check(Pass::FuseTwins, "A32 -S openat2 ; A64 -S openat2", "A -S openat2");
    check_untouched(Pass::FuseTwins, "A32 -F dir=/srv/a -F perm=w -k a ; A64 -F dir=/srv/a -F perm=w -k a");
    check_untouched(Pass::FuseTwins, "A32 -S chmod ; A64 -S chmod");
    check_untouched(Pass::FuseTwins, "A32 -F path=/etc/f ; A64 -F path=/etc/f");
    check(Pass::FuseByPerm, "A32 -S execve -k e ; A64 -S execve -k e", "A -F perm=x -S execve -S 11 -k e");
    // 87 is unlink on x86_64 and swapon on i386, and both are perm=w.
    check_untouched(Pass::FuseByPerm, "A32 -S unlink ; A64 -S unlink");
    let unchecked = Target { kernel: Some(Version(4, 18, 0)), ..target() };
    assert_eq!(tuned_on(&unchecked, Level::Safe, Pass::ALL, "A32 -S execve ; A64 -S execve").set.entries.len(), 2);
}

#[test]
fn perms_and_values_merge() {
    check(
        Pass::MergePerms,
        "A -F perm=w -F uid=7 -k a ; A -F perm=a -F uid=7 -k a",
        "A -F perm=wa -F uid=7 -S all -k a",
    );
    check_untouched(Pass::MergePerms, "A -F perm=w -F arch=b64 -S chmod ; A -F perm=a -F arch=b64 -S unlink");
    check_untouched(Pass::MergePerms, "-w /srv/a -p w -k a ; -w /srv/a -p a -k a");
    check(
        Pass::MergeValues,
        "A64 -S socket -F a0=2 ; A64 -S socket -F a0=4",
        "A -F a0>=2 -F a0<=4 -F a0!=3 -F arch=b64 -S socket",
    );
    check_untouched(Pass::MergeValues, "A64 -S socket -F a0=2 ; A64 -S socket -F a0=400");
    check_untouched(Pass::MergeValues, "A64 -S openat -F exit=-EACCES ; A64 -S openat -F exit=-EPERM");
}

#[test]
fn narrow_masks_hold_on_every_known_kernel_and_keep_signals() {
    let numbers = |perm: &str, target: &Target| {
        let tuned = tuned_on(target, Level::Safe, &[Pass::Narrow], &format!("-w /srv/a -p {perm}"));
        assert_eq!(Vec::from_iter(&tuned.facts_relied_on), ["/srv/a is a directory"]);
        tuned.set.entries[0].rule.mask
    };
    let (execve_32, execve, tkill, execveat, execveat_32) = (11, 59, 200, 322, 358);
    assert_eq!(
        numbers("x", &target()),
        [execve_32, execve, tkill, execveat, execveat_32].into_iter().chain(473..488).collect()
    );
    let (stat, access) = (4, 21);
    assert!(
        numbers("r", &target()).contains(stat)
            && !numbers("r", &target()).contains(access)
            && !numbers("wa", &target()).contains(stat)
    );
    let on = |minor| Target { kernel: Some(Version(7, minor, 0)), ..target() };
    assert!(numbers("r", &on(3)).contains(stat) && !numbers("r", &on(3)).contains(access));
    assert!(numbers("r", &on(4)).contains(access), "an unchecked kernel may have put any call in the class");
    assert!(numbers("x", &on(9)).contains(599));
    let plain = tune_as(Form::File, &source("A -F dir=/srv/a -F perm=x"), &target(), &Policy::default());
    assert!(plain.set.entries[0].rule.mask.contains(599) && !plain.set.entries[0].rule.mask.contains(stat));
    check_untouched(Pass::Narrow, "-w /etc/f -p w ; A -F path=/etc/g -F perm=x");
}

#[test]
fn the_likeliest_refusal_comes_first_and_a_busy_never_rule_moves_up() {
    check(
        Pass::OrderFields,
        "A64 -S openat -F auid>=1000 -F exit=-EACCES",
        "A -F exit=-EACCES -F auid>=1000 -F arch=b64 -S openat",
    );
    check(Pass::OrderFields, "A -F perm=w -F arch=b32 -S all", "A32 -p w -S all");
    check(Pass::Reorder, "A64 -S mount ; A64 -S chmod ; N64 -S read", "N64 -S read ; A64 -S mount ; A64 -S chmod");
    check_untouched(Pass::Reorder, "A -F dir=/srv/a ; N64 -S read");
    check_untouched(Pass::OrderFields, "A64 -S chmod -F auid>=1000 -F exit=-EACCES");
    let newer = Target { auditctl: Some(Version(4, 0, 2)), ..target() };
    let moves = |call: &str| {
        let before = format!("A64 -S mount ; -a always,io_uring -S openat ; N64 -S getpid,{call}");
        tuned_on(&newer, Level::None, &[Pass::Reorder], &before).changes[&Pass::Reorder]
    };
    assert_eq!(["gettid", "vfork", "clone", "ioctl"].map(moves), [1, 0, 0, 0]);
}

#[test]
fn guards_follow_the_level_and_go_only_where_they_pay() {
    let guarded = |level, before: &str| {
        let newer = Target { auditctl: Some(Version(4, 0, 2)), ..target() };
        let tuned = tuned_on(&newer, level, Pass::ALL, before);
        assert_eq!(tuned.text.contains("cannot fire on a guarded call"), !tuned.guarded.is_empty());
        assert_eq!(tuned.cautions.concat().contains("page fault"), !tuned.guarded.is_empty());
        assert_eq!(tuned.text.contains("Side records"), !tuned.lossy.is_empty());
        let has = |name: &&str| tuned.guarded.contains(newer.machine.native().call_number(name).unwrap());
        ["getpid", "futex", "read", "write", "newfstatat", "openat", "execve", "kill"]
            .into_iter()
            .filter(has)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(guarded(Level::None, &long("-w /etc/f -p w")), "");
    assert_eq!(guarded(Level::Safe, "A64 -S mount"), "");
    assert_eq!(guarded(Level::Safe, &long("-w /etc/f -p w")), "getpid futex");
    assert_eq!(guarded(Level::Safe, &long("A64 -S futex")), "getpid");
    assert_eq!(guarded(Level::Wide, &long("-w /etc/f -p w")), "getpid futex read write newfstatat execve kill");
    assert_eq!(guarded(Level::Wide, &long("-w /etc/f -p r")), "getpid futex read write execve kill");
    assert_eq!(guarded(Level::Wide, &long("A64 -S 424")), "getpid futex read write newfstatat openat execve");
    assert_eq!(guarded(Level::Wide, &long("-a always,io_uring -S openat")), "getpid");
    assert_eq!(guarded(Level::Wide, &long("A -F dir=/srv/a -F auid!=-1")), "getpid futex read");
}

#[test]
fn what_is_unknown_or_absent_stays_as_written() {
    let lines = ["-w /etc/new/ -p wa -k n", "-w /secret/f -p x", "-a always,exit -F arch=b64 -S mount -F uid=ghost"];
    let tuned = tuned_on(&target(), Level::Wide, Pass::ALL, &long(&format!("-i ; -w /gone/f ; {}", lines.join(";"))));
    assert!(lines.iter().all(|line| rules_of(&tuned.text).contains(line)), "{}", tuned.text);
    assert_eq!(tuned.text.matches("as written: ").count(), 2);

    let expanded = "-a always,exit -F arch=b64 -F dir=/srv/a -F perm=x";
    let any_release = tuned_on(&Target { auditctl: None, ..target() }, Level::Wide, Pass::ALL, &long(expanded));
    assert!(rules_of(&any_release.text).contains(&expanded) && !any_release.guarded.is_empty());
}

#[test]
fn control_lines_survive_in_place() {
    check(
        Pass::MergeMasks,
        "-D ; -b 64 -f 0 ; A64 -S bind ; -i ; -r 9 # note ; A64 -S connect ; -e 2",
        "-D ; -b 64 ; -f 0 ; A64 -S connect,bind ; -i ; -r 9 ; -e 2",
    );
}

#[test]
fn prepends_stay_as_they_are() {
    for before in [
        "A64 -S swapoff ; -A never,exit -F arch=b64 -S chmod",
        "-w /srv -p w ; -q /srv/m,/mnt ; -A always,exit -F arch=b64 -S execve",
        "-w /bin/x -p x ; -A always,exit -F path=/usr/bin/x -F perm=a",
        "-w /etc/f -p w ; -A never,exit -F path=/etc/f -F perm=w -F uid=5",
        "A -S chmod -F uid=ghost ; -A always,exit -S connect",
    ] {
        check(Pass::MergeMasks, before, before);
        assert!(
            !tuned_on(&target(), Level::Safe, Pass::ALL, &long(&format!("A64 -S swapon ; {before}")))
                .guarded
                .is_empty(),
            "{before}"
        );
    }
}

#[test]
fn no_rewrite_makes_a_duplicate() {
    let tuned = tuned_on(&target(), Level::Safe, Pass::ALL, "-w /etc/f -p w -k k ; A -F perm=w -F path=/etc/f -k k");
    assert!(load(&Source::from_text("t", &tuned.text).unwrap(), &target(), false).refusals.is_empty());
    check_untouched(Pass::OrderFields, "A -F uid=ghost -F arch=b64 -S execve ; A64 -F uid=1500 -S execve");
}

#[test]
fn awkward_cases_are_proved_without_taking_a_pass_back() {
    for before in
        ["A32 -S chmod -F uid=ghost -k a ; N64 -S all", "N -S all -k b ; A64 -S all -k a", r"-w /etc/f -k a\ b -k c\\d"]
    {
        assert!(!tuned_on(&target(), Level::Wide, Pass::ALL, before).set.entries.is_empty());
    }
}

#[test]
fn no_comment_is_long_enough_to_spill_into_a_rule() {
    let name = "x ".repeat(4000) + &"y".repeat(7000) + "\n-e 2";
    let tuned = tune(&Source::from_text(&name, "-w /etc/f").unwrap(), &target(), &Policy::default(), Pass::ALL);
    assert!(tuned.text.lines().all(|line| line.len() < 2000));
    assert_eq!(rules_of(&tuned.text).len(), 1);
}

/// A database under uid 5 that mostly calls sched_yield, which is none of the usual hot calls.
#[test]
fn a_workload_gets_a_guard_for_its_own_calls_and_credentials() {
    let fillers: String =
        (0..30).map(|n| format!("-a always,exit -F arch=b64 -S all -F a0={n} -F uid!=5 -k k{n}\n")).collect();
    let (source, target) = (Source::from_text("rules", &fillers).unwrap(), target());
    let process = Process { numbers: [(Attr::Uid, 5)].into_iter().collect(), ..Default::default() };
    let workload = [Usage { is_32_bit: false, nr: 24, process, errno: 0, per_second: 1000.0 }];
    let policy = Policy::at(Level::Wide);
    let (tables, calibration) = (target.call_tables(Kernels::Target), Default::default());
    let [usual, own] = [&[][..], &workload].map(|tuned_for| {
        let set = common::tune_for(tuned_for, &source, &target, &policy, Pass::ALL).set;
        Price::of(&workload, &set, &Model::new(&set, &target, &tables, &calibration)).total().rule_ns
    });
    assert!(own < usual / 2.0, "{own} against {usual}");
}
