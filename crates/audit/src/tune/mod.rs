//! `audit tune`: read, tune, prove, perhaps time, and write.

mod bundle;
mod map;
mod outputs;
mod request;
mod result;

use std::path::Path;

use anyhow::ensure;
use outputs::Outputs;
pub use request::Request;
pub use result::*;
use systoll_host::input::{self, Input};
use systoll_host::{BadInput, loading};
use systoll_linux::livepatch::FastPathState;
use systoll_observe::bill::{self, Bill};
use systoll_rules::abi::spelling::check_is_modelled;
use systoll_rules::calibration::Calibration;
use systoll_rules::load::paths_consulted;
use systoll_rules::mask::Mask;
use systoll_rules::passes::{Dropped, DroppedFor, Pass};
use systoll_rules::prove::Verdict;
use systoll_rules::set::{Entry, RuleSet};
use systoll_rules::source::{Line, Source};
use systoll_rules::target::{Form, Target};
use systoll_rules::tune::{self, Job, Tuned};
use systoll_text::{Messages, counted, printable};

use crate::live::Measurement;
use crate::summary::SetCosts;

pub fn run(request: &Request<'_>, messages: &dyn Messages) -> anyhow::Result<Result<Tuning, Undecided>> {
    let Request { host, keep_going, only_this_kernel, ref policy, .. } = *request;
    let mut target = host.target()?;
    let inputs = Input::read_all(&input::or_default(request.rules, host), host, &target)?;
    let sources = [input::join(input::sources_of(&inputs, host, &mut target)?)?];
    check_is_modelled(target.auditctl).map_err(anyhow::Error::msg)?;
    policy.check(target.machine).map_err(anyhow::Error::msg)?;
    ensure!(
        !only_this_kernel || target.kernel_is_checked(),
        "--only-this-kernel needs a kernel that the model has been checked against, or the --facts that \
         `systoll audit facts --kernel-image` has measured of this one"
    );
    warn_of_paths_not_in_facts(&sources[0], &target, messages);
    let load = &loading::load_on_target(&sources, host, &target, keep_going)?[0];
    loading::warn_of_refusals(load, messages);
    let keep = request.keep.read(load, keep_going, host, &mut target, messages)?;

    let passes: Vec<Pass> = Pass::ALL.iter().copied().filter(|pass| !request.skip.contains(pass)).collect();
    let bill = request.workload.map(systoll_store::open::<Bill>).transpose()?;
    let cpu_ns = bill.as_ref().and_then(|bill| bill.price.as_ref()?.cpu_ns_per_second());
    let workload = bill.as_ref().map_or(Vec::new(), |bill| bill.workload(&load.set, target.machine));
    let fitted = |warm: &Calibration| bill.as_ref().map_or_else(|| warm.clone(), |bill| bill.fitted(warm));
    ensure!(
        request.workload.is_none() || !workload.is_empty(),
        "--workload: that bill has no calls; count while the workload is busy"
    );
    // Every input has been read by now, and the long work is still to come.
    let outputs = Outputs::checked(request)?;
    let job = Job {
        source: &sources[0],
        load,
        keep_going,
        target: &target,
        policy,
        passes: &passes,
        form: if request.bundle.is_some() && request.output.is_none() { Form::Bundle } else { Form::File },
        only_this_kernel,
        allows_dearer: request.allows_dearer,
        calibration: &fitted(request.calibration),
        workload: &workload,
        keep: &keep,
    };
    // A plain file and a bundle may rely on different things, so a run that writes both tunes twice.
    let bundle_job = Job { form: Form::Bundle, ..job };
    let second = || (request.bundle.is_some() && job.form == Form::File).then(|| bundle_job.run()).transpose();
    let (tuned, for_bundle) = match job.run().and_then(|tuned| Ok((tuned, second()?))) {
        Ok(both) => both,
        Err(doubts) => return Ok(Err(Undecided { verdict: Verdict::Undecided, doubts })),
    };
    warn_of_shortfalls(&job, [&tuned].into_iter().chain(&for_bundle), messages);
    // A trial that fails or is declined leaves the output untouched, like any other failure.
    let timed = request.live.as_ref().map(|live| {
        let after = Source::from_text("the tuned rules", &tuned.text).map_err(BadInput::from)?;
        live.measure(&[sources[0].clone(), after], &target, keep_going)
    });
    let timed = timed.transpose()?;
    let warm = Measurement::best_calibration(timed.as_ref(), request.calibration);
    let job = Job { calibration: &fitted(&warm), ..job };
    let bundle =
        outputs.folder.map(|_| bundle::of(&bundle_job, for_bundle.as_ref().unwrap_or(&tuned), &inputs, request));
    outputs.write(&job, &tuned, bundle.as_ref())?;

    let other_form = for_bundle.map(|tuned| tuned.loaded).or_else(|| job.if_in_other_form());
    let mut result = result(request, &job, tuned, other_form);
    if let (Some(toll), Some(workload), Some(cpu_ns)) = (&mut result.toll, &mut result.workload, cpu_ns) {
        let share = ((workload.before_ns_per_second - workload.after_ns_per_second) / cpu_ns * 1e4).round() / 1e4;
        workload.saved_cpu_share = Some(share);
        toll.worth_deploying &= share >= bill::WORTHWHILE_SHARE;
    }
    let measured = bill.and_then(|bill| bill.price).filter(|price| price.basis == bill::PricedBy::Measurement);
    if let Some((workload, price)) = result.workload.as_mut().zip(measured) {
        workload.billed_ns_per_second = Some(price.modelled_ns_per_second);
    }
    result.live = timed.map(|timed| timed.into_result([&mut result.before, &mut result.after], &warm));
    let name = |path: &Path| path.to_string_lossy().into_owned();
    (result.output, result.map) = (outputs.file.map(name), outputs.map.map(name));
    result.bundle =
        outputs.folder.zip(bundle).map(|(folder, it)| WrittenBundle { folder: name(folder), sha256: it.id() });
    Ok(Ok(result))
}

/// Without what was timed or written. `other_form` is the bundle's rules where the job's are a file, and the reverse.
fn result(request: &Request<'_>, job: &Job<'_>, tuned: Tuned, other_form: Option<RuleSet>) -> Tuning {
    let costs = |set: &RuleSet| SetCosts::from(job.summary(set));
    let in_form = |form: Form| if form == job.form { Some(&tuned.loaded) } else { other_form.as_ref() };
    let calls = |mask: Mask| mask.iter().map(|nr| job.target.machine.native().show_call(nr)).collect();
    let pass = |&name: &Pass| PassWork {
        name,
        enabled: !request.skip.contains(&name),
        withdrawn: tuned.withdrawn.contains(&name),
        rules_changed: tuned.changes.get(&name).copied().unwrap_or(0),
    };
    let dropped = |Dropped { lines, reason }: Dropped| {
        let (reason, by) = match reason {
            DroppedFor::Dead => (DropReason::Dead, Vec::new()),
            DroppedFor::Shadowed(by) => (DropReason::Shadowed, by),
        };
        DroppedRule { lines: lines.iter().map(|line| Line::clone(line)).collect(), reason, by }
    };
    let kept = |entry: &Entry| {
        Some(KeptRule {
            reason: entry.pinned.clone()?,
            line: Line::clone(entry.lines.first()?),
            on_request: entry.verbatim,
        })
    };
    let has_fastpath = request.host.fast_path() == Some(FastPathState::On);
    let toll = job.toll(&tuned.loaded, [has_fastpath; 2]);
    Tuning {
        verdict: Proved::Same,
        host: request.host.name(),
        target: job.target.into(),
        guard: job.policy.level,
        form: Some(job.form),
        toll: Some(TollRemoved {
            worth_deploying: toll.is_worth_deploying(),
            removed_share: toll.removed_share(),
            fixed_share_of_rest: toll.fixed_share(),
            has_fastpath,
            fastpath_removes_share: job.toll(&job.load.set, [false, true]).removed_share(),
        }),
        calibration: job.calibration.into(),
        live: None,
        before: costs(&job.load.set),
        after: costs(&tuned.loaded),
        workload: job.workload.first().map(|_| WorkloadToll {
            before_ns_per_second: toll.before.ns().round(),
            after_ns_per_second: toll.after.ns().round(),
            saved_cpu_share: None,
            billed_ns_per_second: None,
        }),
        as_file: in_form(Form::File).map(costs),
        as_bundle: in_form(Form::Bundle).map(costs),
        if_wide: job.if_wide().as_ref().map(costs),
        scanner_safe: request.keep.scanner_safe || !request.keep.baseline.is_empty(),
        if_not_scanner_safe: job.if_unlisted().as_ref().map(costs),
        passes: Pass::ALL.iter().map(pass).collect(),
        guarded_calls: calls(tuned.guarded),
        lossy_calls: calls(tuned.lossy),
        refused: job.load.refusals.clone(),
        kept_as_written: tuned.set.entries.iter().filter_map(kept).collect(),
        hints: Hints {
            allows_guards: job.policy.allows_guards(),
            cautions_on_kernel: tune::cautions_on_kernel(job),
            has_forgone_guard: tuned.has_forgone_guard,
            has_baseline: !request.keep.baseline.is_empty(),
            has_output_flag: request.output.is_some(),
            bundle_removes_share: in_form(Form::Bundle).map(|set| job.toll(set, [has_fastpath; 2]).removed_share()),
        },
        dropped: tuned.dropped.into_iter().map(dropped).collect(),
        facts_relied_on: tuned.facts_relied_on,
        assumptions: tuned.assumptions,
        cautions: tuned.cautions,
        output: None,
        map: None,
        bundle: None,
        rules_text: (request.output == Some(Path::new("-"))).then_some(tuned.text),
    }
}

fn warn_of_shortfalls<'a>(job: &Job<'_>, results: impl Iterator<Item = &'a Tuned> + Clone, messages: &dyn Messages) {
    if let Some(obstacle) = results.clone().find_map(|tuned| tuned.withdrawn_for.first()) {
        messages.warn(&format!(
            "some passes were taken back, which costs only speed; the prover objected: {}",
            printable(obstacle)
        ));
    }
    let abi = job.target.machine.native();
    let unguarded = job.policy.named_calls(abi).iter().filter(|nr| results.clone().any(|it| !it.guarded.contains(*nr)));
    for nr in unguarded {
        messages.warn(&format!("{} gets no new guard: a rule can log it, or a guard would not pay", abi.show_call(nr)));
    }
}

fn warn_of_paths_not_in_facts(source: &Source, target: &Target, messages: &dyn Messages) {
    let mut paths = paths_consulted(source, target);
    paths.retain(|path| !target.facts.paths.contains_key(path));
    if let Some(first) = paths.first() {
        messages.warn(&format!(
            "the facts say nothing of {}, such as {}, so their rules stay as written; give `audit facts` these rules too",
            counted(paths.len(), "path"),
            printable(first)
        ));
    }
}
