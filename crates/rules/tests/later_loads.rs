//! A tuned set against its source after the machine has changed: its paths, accounts, policy, auditctl and other rules.

mod common;

use common::{random, rules_of, seeds, source, target, tune_as, with_job};
use fastrand::Rng;
use systoll_rules::calls::{CallTable, Kernels};
use systoll_rules::cost::{Caller, Model};
use systoll_rules::event::SystemState;
use systoll_rules::guard::{Level, Policy};
use systoll_rules::hide::add_hidden_rules;
use systoll_rules::interpret::Interpreter;
use systoll_rules::keep::{Keep, Listed};
use systoll_rules::load::load;
use systoll_rules::meaning::StateDifference;
use systoll_rules::passes::Pass;
use systoll_rules::prove::{ProofScope, Prover, Verdict};
use systoll_rules::set::RuleSet;
use systoll_rules::source::{LOADED_NAME, Source};
use systoll_rules::target::{Form, PathFact, Target, parent_of};
use systoll_rules::tune::Job;
use systoll_rules::version::Version;

fn text(text: &str) -> Source {
    Source::from_text("t", text).unwrap()
}

/// Each path stays, goes, or becomes the other kind.
fn changed_target(random: &mut Rng) -> Target {
    let releases = [Version(3, 0, 9), Version(3, 0, 9), Version(3, 1, 5), Version(4, 0, 2), Version(4, 2, 1)];
    let mut target = Target { auditctl: random.choice(releases), ..target() };
    for path in target.facts.paths.keys().cloned().collect::<Vec<_>>() {
        let kinds = [PathFact::Absent, PathFact::File, PathFact::Directory];
        let fact = match random.usize(..5) {
            _ if !target.facts.path(parent_of(&path)).is_directory() => PathFact::Absent,
            0 => random.choice(kinds).unwrap(),
            _ => continue,
        };
        target.facts.paths.insert(path, fact);
    }
    target
}

/// What the kernel holds after the load and one more `auditctl`, and whether the load got to its end.
fn in_kernel(rules: &str, late: &str, target: &Target) -> (RuleSet, bool) {
    let loaded_of = |rules: &str| {
        let load = load(&text(rules), target, false);
        let system = SystemState { missing: load.set.missing_today(target), ..SystemState::default() };
        let tables = target.call_tables(Kernels::Target);
        let interpreter = Interpreter { set: &load.set, tables: &tables };
        let mut entries: Vec<_> = interpreter.loaded(&system).map(|(at, _)| load.set.entries[at].clone()).collect();
        // With every fact known, all else that a line can need is not to repeat another.
        entries.retain(|entry| entry.deps.is_empty());
        entries.iter_mut().for_each(|entry| entry.hard_deps = 0);
        (entries, load.stop().is_none())
    };
    let ((own, is_whole), (late, _)) = (loaded_of(rules), loaded_of(late));
    let is_ahead = late.iter().any(|entry| entry.lines[0].text.starts_with("-A"));
    (RuleSet::of_entries(if is_ahead { [late, own] } else { [own, late] }.concat()), is_whole)
}

#[test]
fn a_plain_file_loads_and_logs_as_its_source_whatever_has_changed() {
    let (mut stopped, mut rewritten) = (0, 0);
    for seed in seeds(300) {
        let random = &mut Rng::with_seed(seed);
        let mut lines = random::set(random, 20, true);
        if random.usize(..4) > 0 {
            // Without `-i`, and so without the lines that are refused today.
            let refused: Vec<usize> =
                load(&text(&lines.join("\n")), &target(), false).refusals.iter().map(|it| it.order).collect();
            lines =
                lines.into_iter().zip(0..).filter(|(_, at)| *at > 0 && !refused.contains(at)).map(|it| it.0).collect();
        }
        let original = lines.join("\n") + "\n-e 2\n";
        let tuned = tune_as(Form::File, &text(&original), &target(), &Policy::default());
        assert_eq!(tuned.withdrawn, [], "seed {seed}: {:?}\n{original}", tuned.withdrawn_for);
        rewritten += usize::from(tuned.changes.values().sum::<usize>() > 0);
        for _ in 0..4 {
            let (changed, late) = (changed_target(random), random::set(random, 1, true).remove(1));
            let refused = random.choice(["nothing", "subj_type=t", "uid=db", "egid=staff"]).unwrap();
            let [(source, is_whole), (output, output_is_whole)] =
                [&original, &tuned.text].map(|rules| in_kernel(&rules.replace(refused, "refused=1"), &late, &changed));
            let context =
                format!("seed {seed}, {changed:?}\n{refused} is refused; then {late}\n{original}\n{}", tuned.text);
            assert_eq!(is_whole, output_is_whole, "{context}");
            stopped += usize::from(!is_whole);

            let removals = |set: &RuleSet| {
                let mut all: Vec<_> =
                    set.rules().filter_map(|rule| Some((rule.tied_path()?.to_owned(), rule.key.clone()))).collect();
                all.sort();
                all
            };
            assert_eq!(removals(&source), removals(&output), "{context}");
            let tables = CallTable::for_rules(changed.call_tables(Kernels::AllKnown), source.rules());
            for _ in 0..150 {
                let mut event = random::event(random, &tables, false);
                event.system.directories.clear();
                let [a, b] = [&source, &output].map(|set| Interpreter { set, tables: &tables }.run(&event).written);
                assert_eq!(a, b, "{event:#?}\n{context}");
            }
        }
    }
    assert!(stopped > 200 && rewritten > 150, "{stopped} loads stopped, and {rewritten} sets were rewritten");
}

#[test]
fn only_a_bundle_rewrites_a_watch_and_only_on_a_folder_that_lasts() {
    let mut target = target();
    let folders = ["/run/containerd", "/var/run/faillock", "/tmp/app", "/srv/b/in", "/opt/link", "/opt/via/x"];
    target.facts.paths.extend(
        folders
            .iter()
            .chain(&["/run", "/var/run", "/tmp", "/opt", "/opt/via"])
            .map(|path| (path.to_string(), PathFact::Directory)),
    );
    target.facts.links.insert("/opt/link".to_owned(), "/run/app".to_owned());
    target.facts.real.insert("/opt/via/x".to_owned(), "/srv/b/x".to_owned());
    let is_kept = |form: Form, folder: &str, target: &Target| {
        let line = format!("-w {folder} -p wa -k k");
        rules_of(&tune_as(form, &source(&line), target, &Policy::default()).text) == [line]
    };
    assert!(folders.iter().chain(&["/srv/b"]).all(|folder| is_kept(Form::Bundle, folder, &target)));
    for folder in ["/srv/a", "/etc", "/tmp"] {
        assert!(is_kept(Form::File, folder, &target) && !is_kept(Form::Bundle, folder, &target), "{folder}");
    }
    target.facts.late_mounts = None;
    assert!(is_kept(Form::Bundle, "/srv/a", &target) && !is_kept(Form::Bundle, "/etc", &target));
}

#[test]
fn no_rule_crosses_a_line_that_may_stop_the_load() {
    let merges = |form: Form, between: &str| {
        let rules = format!("-b 64 ; A64 -S bind -k n ; {between} ; A64 -S connect -k n");
        [format!("-i ; {rules}"), rules]
            .map(|rules| tune_as(form, &source(&rules), &target(), &Policy::default()).changes[&Pass::MergeMasks])
    };
    for between in ["A64 -S mount -F subj_type=t", "-w /srv/b/link/f -p x", "A64 -S mount -F dir=/srv/b"] {
        assert_eq!([merges(Form::File, between), merges(Form::Bundle, between)], [[1, 0]; 2], "{between}");
    }
    for between in ["-q /srv/a,/srv/b", "--signal HUP", "--backlog_wait_time 100000"] {
        assert_eq!([merges(Form::File, between), merges(Form::Bundle, between)], [[1, 0]; 2], "{between}");
    }
    for between in ["A64 -S mount -F uid=db", "-w /etc/f -p x", "A64 -S mount -F exe=/usr/bin/x"] {
        assert_eq!([merges(Form::File, between), merges(Form::Bundle, between)], [[1, 0], [1, 1]], "{between}");
    }
}

fn plainly_tuned(rules: &str) -> Vec<String> {
    let tuned = tune_as(Form::File, &source(rules), &target(), &Policy::default());
    assert_eq!(tuned.withdrawn, [], "{:?}", tuned.withdrawn_for);
    tuned.text.lines().filter(|line| line.starts_with("-a") || line.starts_with("-w")).map(str::to_owned).collect()
}

#[test]
fn no_rule_crosses_an_exe_whose_file_may_go() {
    let rules = "-w /usr/bin/y -p x ; A64 -S bind -k n ; N64 -S connect -F exe=/usr/bin/x ; A64 -S connect -k n";
    assert!(plainly_tuned(rules)[1].contains("bind"));
    let refusals = |kernel| {
        let target = Target { kernel: Some(kernel), ..target() };
        load(&source("A64 -S bind -F exe=/etc/new"), &target, false).refusals.len()
    };
    assert_eq!([Version(6, 12, 0), Version(6, 18, 0), Version(7, 3, 0)].map(refusals), [0, 1, 0]);
}

#[test]
fn no_merged_rule_repeats_another_once_an_account_has_a_new_id() {
    let rules = "A64 -S mount,swapon -F uid=db -k k ; A64 -S mount -F uid=6 -k k ; A64 -S swapon -F uid=6 -k k";
    let mut changed = target();
    changed.facts.users.insert("db".to_owned(), 6);
    assert!(load(&text(&plainly_tuned(rules).join("\n")), &changed, false).stop().is_none());
}

#[test]
fn a_line_with_a_call_that_auditctl_may_learn_keeps_its_place() {
    let lines =
        plainly_tuned("-i ; A64 -S bind -k n ; N64 -S connect,brandnewcall ; A64 -S connect -k n ; A64 -S stime");
    assert!(lines.len() == 3 && lines[1].ends_with("brandnewcall"), "{lines:#?}");
}

#[test]
fn settings_count_where_a_load_stops() {
    let verdict = |a: &str, b: &str| {
        let prover = Prover { target: &target(), policy: &Policy::default(), scope: ProofScope::Today };
        prover.compare_sources([&source(a), &source(b)], [false; 2]).verdict()
    };
    for setting in ["-e 2", "-f 2", "-b 8192", "--backlog_wait_time 5", "--loginuid-immutable"] {
        let [stopped, unsure] =
            ["-w /gone/f", "A64 -S mount ; A64 -S mount -F uid=nosuch"].map(|it| format!("{it} ; {setting}"));
        assert_eq!(verdict(&stopped, &stopped), Verdict::Same, "{setting}");
        assert_eq!(verdict(&format!("-i ; {stopped}"), &stopped), Verdict::Different, "{setting}");
        assert_eq!(verdict(&format!("A64 -S mount ; {setting}"), &unsure), Verdict::Undecided, "{setting}");
    }
}

#[test]
fn lines_that_an_upgrade_of_auditctl_reads_anew_stay_as_written() {
    let stays = |form: Form, line: &str, auditctl: Version| {
        let (rules, target) = (source(&format!("-i ; {line}")), Target { auditctl: Some(auditctl), ..target() });
        rules_of(&tune_as(form, &rules, &target, &Policy::default()).text) == rules_of(&rules.text())
    };
    let (old, new) = (Version(3, 0, 9), Version(4, 2, 1));
    let every_call = "A64 -F dir=/srv/a -F perm=wa";
    for line in
        ["A64 -S openat -F auid>=1000 -F exit=-EACCES -F perm=w", "A64 -S fchmodat2", "-a always,io_uring -S openat"]
    {
        assert!(Form::ALL.iter().all(|form| stays(*form, line, old) && stays(*form, line, new)), "{line}");
    }
    assert!(stays(Form::File, every_call, old) && stays(Form::File, every_call, new));
    assert!(!stays(Form::Bundle, every_call, old) && stays(Form::Bundle, every_call, new));
}

#[test]
fn a_set_with_hundreds_of_folders_and_no_dash_i_is_still_tuned() {
    let mut target = target();
    target.facts.paths.extend((0..400).map(|n| (format!("/d{n}"), PathFact::Directory)));
    let group = |n| format!("-w /d{n}/f -p x -k f ; A64 -S bind -F a0={n} -k n{n} ; A64 -S connect -F a0={n} -k n{n}");
    let rules = source(&(0..400).map(group).collect::<Vec<_>>().join(";"));
    assert_eq!(tune_as(Form::File, &rules, &target, &Policy::default()).set.entries.len(), 800);
}

#[test]
fn no_call_gets_dearer_unless_that_is_allowed() {
    let (target, calibration, mut forgone) = (target(), Default::default(), 0);
    let tables = target.call_tables(Kernels::Target);
    for seed in seeds(120) {
        let random = &mut Rng::with_seed(seed);
        let original = text(&random::set(random, 25, true).join("\n"));
        let keep = Keep { listed: if seed % 2 == 0 { Listed::All } else { Listed::None }, ..Keep::default() };
        let policy = Policy::at(Level::ALL[random.usize(..3)]);
        with_job(&[], &keep, &original, &target, &policy, Pass::ALL, |job| {
            let tuned = Job { allows_dearer: false, ..*job }.run().unwrap();
            forgone += usize::from(tuned.has_forgone_guard && !job.run().unwrap().guarded.is_empty());
            let model = Model::new(&job.load.set, &target, &tables, &calibration);
            for caller in Caller::ALL {
                let [before, after] = [&job.load.set, &tuned.loaded].map(|set| model.of_hot_calls(set, caller));
                let cold = tables[0].abi.assigned_calls().iter().filter(|_| tuned.guarded.is_empty());
                let cold =
                    cold.map(|nr| (model.of_call(&job.load.set, nr, caller), model.of_call(&tuned.loaded, nr, caller)));
                for (was, is) in before.into_iter().zip(after).chain(cold) {
                    let is_spared = was.logged || is.modelled_instructions <= was.modelled_instructions + 1e-6;
                    assert!(is_spared, "seed {seed}: {was:?} {is:?}\n{}\n{}", original.text(), tuned.text);
                }
            }
        });
    }
    assert!(forgone > 5);
}

#[test]
fn a_loaded_rule_that_a_guard_hides_is_a_difference_at_any_level() {
    let guard = "N64 -S getpid,getuid,futex";
    let verdict = |files: &str, loaded: &str| {
        let target = target();
        let loaded = Source::from_text(LOADED_NAME, &source(loaded).text()).unwrap();
        let prover = Prover { target: &target, policy: &Policy::at(Level::Safe), scope: ProofScope::Today };
        let mut proof = prover.compare_sources([&source(files), &loaded], [false; 2]);
        add_hidden_rules(&mut proof, &target);
        (
            proof.verdict(),
            proof.mismatches.iter().map(|found| StateDifference::from(found).kind.word()).collect::<Vec<_>>(),
        )
    };
    let (same, hidden) = ((Verdict::Same, vec![]), (Verdict::Different, vec!["hidden-rule"]));
    let (tuned, late) = (format!("{guard} ; A64 -S mount"), "A64 -S getuid -k late");
    assert_eq!(verdict("A64 -S mount", &tuned), same);
    assert_eq!(verdict("A64 -S mount", &format!("{tuned} ; {late}")), hidden);
    assert_eq!(verdict(&tuned, &format!("{tuned} ; {late}")), hidden);
    // The author's own exception, in other words.
    assert_eq!(
        verdict(
            "A64 -S mount ; N -F arch=b64 -S getpid,getuid,futex ; A64 -S all -F uid=0",
            &format!("{tuned} ; A -F uid=0 -F arch=b64 -S all")
        ),
        same
    );

    assert_eq!(verdict("A64 -S mount", "-b 64 ; -f 1 ; A64 -S mount ; -e 2"), same);
    let weakened = verdict("-b 8192 ; --loginuid-immutable ; A64 -S mount", "-b 64 ; A64 -S mount");
    assert_eq!(weakened, (Verdict::Different, vec!["setting"; 2]));
}
