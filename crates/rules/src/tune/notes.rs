//! What a tuned set says of itself: its assumptions, its cautions, and the comment at its head.

use systoll_text::listed;

use super::job::{Job, Tuned};
use crate::describe;
use crate::emit::{self, comment};
use crate::guard::Level;
use crate::load::{Load, When};
use crate::mask::Mask;
use crate::passes::DroppedFor;
use crate::prove::{ProofScope, Prover};
use crate::target::{Form, Target};

/// What the passes and the prover share, so that a proof cannot vouch for it.
pub fn assumptions(&Prover { target, policy, scope }: &Prover<'_>, has_foreign: bool) -> Vec<String> {
    let releases = match (target.auditctl, target.later) {
        (None, _) => "every auditctl from 2.8 to 4.2".to_owned(),
        (Some(version), Some(Form::File)) => format!("auditctl {version} or a later one"),
        (Some(version), _) => format!("auditctl {version}"),
    };
    let kernels = match scope {
        ProofScope::Today | ProofScope::ThisKernel if target.kernel_is_checked() => "this kernel".to_owned(),
        _ => {
            format!("every known kernel, with any new call up to number {}", scope.kernels().last_spare_call(target))
        }
    };
    let mut all = vec![
        format!("systoll reads rules as {releases} does"),
        format!("perm matches the calls that it does on {kernels}"),
    ];
    all.extend((policy.level != Level::None).then(|| "the guarded calls write no record of their own".to_owned()));
    all.push("calls such as getpid and futex look up no path".to_owned());
    all.extend(
        (!policy.assume_nameless.is_empty())
            .then(|| format!("by your word, no path is looked up by {}", listed(&policy.assume_nameless))),
    );
    let others = if has_foreign { ", or with any of the foreign rules" } else { "" };
    all.extend(policy.allows_guards().then(|| format!("the set is loaded alone{others}")));
    all
}

pub fn unchecked_kernel_caution(target: &Target) -> Option<String> {
    let kernel = target
        .kernel
        .map_or("a kernel of unknown version".to_owned(), |version| format!("Linux {version} on {}", target.machine));
    (!target.kernel_is_checked()).then(|| {
        format!(
            "The model has not been checked against {kernel}, so perm is taken to match more calls than on \
             others. `systoll audit facts --kernel-image` measures that kernel, and `systoll audit verify` confirms a result \
             on it."
        )
    })
}

fn cautions_on_guards(job: &Job<'_>, guarded: Mask, lossy: Mask) -> Vec<String> {
    let abi = job.target.machine.native();
    let mut cautions = Vec::new();
    if !lossy.is_empty() {
        let calls = describe::calls(&lossy.iter().map(|nr| (abi, nr)).collect(), 6);
        cautions.push(format!(
            "Side records (AVC, LOGIN and the like) of {calls} lose their SYSCALL and PATH companions. No event that a rule asks for is lost."
        ));
    }
    if !guarded.is_empty() {
        let except = if job.keep.foreign.is_some() { " The foreign rules can." } else { "" };
        cautions.push(format!(
            "A rule appended later, by hand or by a security agent, cannot fire on a guarded call.{except}"
        ));
        cautions.push(
            "A record from an interrupt or a page fault in a guarded call, such as a denial by AppArmor or SELinux, \
             loses its SYSCALL record and its other companions."
                .to_owned(),
        );
    }
    cautions
}

pub fn cautions(job: &Job<'_>, guarded: Mask, lossy: Mask) -> Vec<String> {
    [cautions_on_guards(job, guarded, lossy), cautions_on_kernel(job)].concat()
}

pub fn cautions_on_kernel(job: &Job<'_>) -> Vec<String> {
    let mut cautions = Vec::new();
    if job.only_this_kernel {
        cautions.push("These rules hold for the target's kernel only, and can lose records on a newer one: tune again before you change it.".to_owned());
    }
    cautions.extend(unchecked_kernel_caution(job.target));
    cautions
}

/// `source` is the load that the passes worked on.
pub fn header(job: &Job<'_>, source: &Load, tuned: &Tuned) -> String {
    let mut notes = vec![
        format!(
            "Written by systoll {}, and proved to log the same as its source. Edit the source and tune again.",
            env!("CARGO_PKG_VERSION")
        ),
        format!("Target: {}. Guard level: {}.", job.target, job.policy.level),
        format!("The proof assumes that {}.", tuned.assumptions.join("; ")),
    ];
    notes.extend(
        (job.form == Form::Bundle)
            .then(|| "Load it only with `systoll audit apply`, which checks the facts that it relies on.".to_owned()),
    );
    notes.extend(tuned.cautions.iter().cloned());
    let with_perm = tuned.set.entries.iter().filter(|entry| entry.is_rewritten && entry.rule.perms().count() > 0);
    notes.extend({ with_perm }.find(|entry| entry.rule.mask != Mask::ALL).map(|_| {
        "A rule with perm lists the calls that perm can match. Numbers are calls that auditctl cannot name there: newer \
         ones, and 32-bit ones in a rule without arch. tkill cannot match, but keeps the OBJ_PID records of signals."
            .to_owned()
    }));
    for refusal in source.refusals.iter().filter(|refusal| refusal.when == When::Always) {
        notes.push(format!(
            "Left out, since it does not load: {} ({}).",
            refusal.diagnostic.line.place(),
            refusal.diagnostic.cause
        ));
    }
    for dropped in &tuned.dropped {
        let places = emit::places(dropped.lines.iter().map(|line| &**line));
        notes.push(match &dropped.reason {
            DroppedFor::Dead => format!("Dropped, since it can never match: {places}."),
            DroppedFor::Shadowed(by) => format!("Dropped, since it is shadowed by {}: {places}.", listed(by)),
        });
    }
    notes.iter().map(|note| comment(note)).collect()
}
