#![allow(dead_code)]

pub mod random;

use systoll_rules::abi::Machine;
use systoll_rules::guard::Policy;
use systoll_rules::keep::Keep;
use systoll_rules::load::{Load, load};
use systoll_rules::passes::Pass;
use systoll_rules::prove::{Proof, ProofScope, Prover};
use systoll_rules::source::Source;
use systoll_rules::target::{Facts, Form, PathFact, Target};
use systoll_rules::tune::{Job, Tuned};
use systoll_rules::version::Version;
use systoll_rules::workload::Usage;

/// Linux 6.12 and auditctl 3.0.9, with a few paths of each kind. Any other path or account is unknown.
pub fn target() -> Target {
    let kinds = [
        (PathFact::Directory, "/etc /srv /srv/a /srv/a/in /srv/b /usr/bin"),
        (PathFact::DirectoryLink, "/bin /srv/b/link"),
        (PathFact::File, "/etc/f /etc/g /srv/a/f /usr/bin/x /usr/bin/y /bin/x /srv/b/link/f"),
        (PathFact::Absent, "/etc/new /gone /gone/f"),
    ];
    let paths = kinds.iter().flat_map(|(fact, paths)| paths.split(' ').map(|path| (path.to_owned(), *fact))).collect();
    let facts = Facts {
        paths,
        users: [("db".to_owned(), 5)].into(),
        groups: [("staff".to_owned(), 50)].into(),
        real: [("/bin/x".to_owned(), "/usr/bin/x".to_owned()), ("/srv/b/link/f".to_owned(), "/etc/f".to_owned())]
            .into(),
        links: [("/bin".to_owned(), "/usr/bin".to_owned())].into(),
        late_mounts: Some(["/srv/b".to_owned()].into()),
        lacks_selinux_policy: false,
    };
    Target {
        machine: Machine::X86_64,
        kernel: Some(Version(6, 12, 0)),
        auditctl: Some(Version(3, 0, 9)),
        has_gawk: false,
        facts,
        ..Target::default()
    }
}

/// `;` separates lines. `A` and `N` start an `always` and a `never` exit rule; `A64`, `N32` and so on add an arch.
pub fn spelled_out(short: &str) -> String {
    let line = |line: &str| {
        let (head, rest) = line.split_once(' ').unwrap_or((line, ""));
        let action = if head.starts_with('A') { "always" } else { "never" };
        match head {
            "A" | "N" => format!("-a {action},exit {rest}\n"),
            "A64" | "N64" | "A32" | "N32" => format!("-a {action},exit -F arch=b{} {rest}\n", &head[1..]),
            _ => format!("{line}\n"),
        }
    };
    short.split(';').map(str::trim).map(line).collect()
}

/// `SYSTOLL_SEEDS=5000` runs more of them than CI does.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("SYSTOLL_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

pub fn source(short: &str) -> Source {
    Source::from_text("t", &spelled_out(short)).unwrap()
}

pub fn loaded(short: &str, target: &Target) -> Load {
    load(&source(short), target, false)
}

pub fn diff(a: &str, b: &str, target: &Target, policy: &Policy) -> Proof {
    Prover { target, policy, scope: ProofScope::Today }.compare_sources([&source(a), &source(b)], [false; 2])
}

pub fn tune(source: &Source, target: &Target, policy: &Policy, passes: &[Pass]) -> Tuned {
    tune_for(&[], source, target, policy, passes)
}

/// As the command does it by default, but for the form.
pub fn tune_as(form: Form, source: &Source, target: &Target, policy: &Policy) -> Tuned {
    with_job(&[], &Keep::default(), source, target, policy, Pass::ALL, |job| {
        Job { form, allows_dearer: false, ..*job }.run().unwrap()
    })
}

pub fn tune_for(workload: &[Usage], source: &Source, target: &Target, policy: &Policy, passes: &[Pass]) -> Tuned {
    with_job(workload, &Keep::default(), source, target, policy, passes, |job| job.run().unwrap())
}

/// For a bundle, in which a call may be dearer.
pub fn with_job<T>(
    workload: &[Usage],
    keep: &Keep,
    source: &Source,
    target: &Target,
    policy: &Policy,
    passes: &[Pass],
    work: impl FnOnce(&Job) -> T,
) -> T {
    let load = load(source, target, false);
    assert!(load.stop().is_none(), "{:?}", load.stop());
    work(&Job {
        source,
        load: &load,
        keep_going: false,
        target,
        policy,
        passes,
        form: Form::Bundle,
        only_this_kernel: false,
        allows_dearer: true,
        calibration: &Default::default(),
        workload,
        keep,
    })
}

pub fn rules_of(text: &str) -> Vec<&str> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}
