//! What the comparisons share: asking a guest what it is, and running rounds in several at once.

use std::sync::atomic::{AtomicUsize, Ordering};

use systoll_guest::image::Header;
use systoll_guest::{Clock, Error, Guest, TIME_SAVERS};
use systoll_rules::set::RuleSet;
use systoll_rules::target::Target;
use systoll_rules::version::{Release, Version};

use crate::job::{AUDITCTL, Answer, Round, Versions};

/// So that no label resolves and no module writes records of its own.
const NO_SECURITY_MODULE: &str = "lsm=capability selinux=0 apparmor=0";
const PERMISSIVE_SELINUX: &str = "lsm=capability,selinux selinux=1 enforcing=0 apparmor=0";

fn kernel_args(rounds: &[Round]) -> String {
    let has_policy = rounds.iter().any(|round| !round.policies.is_empty());
    format!("{} nokaslr {TIME_SAVERS}", if has_policy { PERMISSIVE_SELINUX } else { NO_SECURITY_MODULE })
}

/// As the files tell them, which saves a boot.
fn read_versions(guest: &Guest) -> Option<(Release, Version)> {
    let auditctl = guest.tools.iter().find(|tool| tool.0 == AUDITCTL)?;
    let by_name = || guest.kernel_image.file_name()?.to_str()?.strip_prefix("vmlinuz-")?.parse().ok();
    let release = Header::of(&guest.kernel_image).ok()?.release().or_else(by_name)?;
    Some((release, systoll_guest::auditctl_version(&auditctl.1)?))
}

fn with_versions(target: &Target, versions: &Versions) -> Target {
    Target { auditctl: versions.auditctl.parse().ok(), ..target.clone() }.with_release(versions.kernel.parse().ok())
}

/// The target with the guest's kernel and auditctl, which decide how the rules load there.
fn as_in_guest(guest: &Guest, target: &Target) -> Result<Target, Error> {
    if let Some((release, auditctl)) = read_versions(guest) {
        return Ok(Target { auditctl: Some(auditctl), ..target.clone() }.with_release(Some(release)));
    }
    let (versions, _): Answer = guest.run(&Vec::<Round>::new(), Clock::Real, &kernel_args(&[]), &|_| {})?;
    Ok(with_versions(target, &versions))
}

/// Runs a comparison for the target as it is in the guest. What the guest then says that it runs outranks what its
/// files seemed to say, and if that differs the comparison is run again.
pub fn with_real_versions<T>(
    guest: &Guest,
    target: &Target,
    compare: impl Fn(&Target) -> Result<T, Error>,
    versions_of: fn(&T) -> &Versions,
) -> Result<T, Error> {
    let expected = as_in_guest(guest, target)?;
    let found = compare(&expected)?;
    let real = with_versions(target, versions_of(&found));
    if (&real.release, real.auditctl) == (&expected.release, expected.auditctl) { Ok(found) } else { compare(&real) }
}

/// In a scratch root every fact is known, so an entry that still needs something does not load.
pub fn without_absent(set: &RuleSet) -> RuleSet {
    let mut set = set.clone();
    set.entries.retain(|entry| entry.hard_deps == 0 && entry.deps.is_empty());
    set.hard_deps.clear();
    set
}

/// Boots them all at once. Each answer has a result for each of its rounds.
pub fn run_rounds<const N: usize>(
    jobs: [(&Guest, &[Round]); N],
    progress: &(dyn Fn(usize, usize) + Sync),
) -> Result<[Answer; N], Error> {
    let total = jobs.iter().flat_map(|job| job.1).map(|round| round.probes.len()).sum();
    let done = [const { AtomicUsize::new(0) }; N];
    let run_one = |index: usize| {
        let (guest, rounds) = jobs[index];
        let report = |count| {
            done[index].store(count, Ordering::Relaxed);
            progress(done.iter().map(|count| count.load(Ordering::Relaxed)).sum(), total);
        };
        let answer: Answer = guest.run(&rounds, Clock::Real, &kernel_args(rounds), &report)?;
        if answer.1.len() == rounds.len() {
            Ok(answer)
        } else {
            Err(Error::Job("its answer was incomplete".to_owned()))
        }
    };
    let answers = std::thread::scope(|scope| {
        let threads: [_; N] = std::array::from_fn(|index| scope.spawn(move || run_one(index)));
        threads.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let answers: Vec<Answer> = answers.into_iter().collect::<Result<_, _>>()?;
    Ok(answers.try_into().expect("there is one for each job"))
}
