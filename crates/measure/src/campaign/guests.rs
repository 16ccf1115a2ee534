//! A campaign in guests, which boots every combination of kernels, command lines and rule sets.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use systoll_guest::Guest;
use systoll_host::scratch_sets::ScratchSets;
use systoll_rules::abi::Machine;
use systoll_store::sha256;
use systoll_text::{Messages, counted, printable};

use super::job::{Job, ROLE, Rules};
use super::{Arm, Campaign, Design};
use crate::bench::Plan;
use crate::results::{Method, Run};

/// Where KVM works at all, a guest boots in a second or two.
const KVM_PATIENCE: Duration = Duration::from_secs(30);

/// What the guests of a campaign boot, and how often.
pub struct Arms<'a> {
    /// With none, the usual kernel is looked for.
    pub kernel_images: &'a [PathBuf],
    pub command_lines: &'a [String],
    /// Their files, and what was read from those.
    pub rule_sets: Option<(&'a [PathBuf], ScratchSets)>,
    /// Of each combination.
    pub boots: usize,
    /// With none, the guests are timed if KVM works.
    pub method: Option<Method>,
    pub timeout: Duration,
}

/// An arm, and what it takes to boot it.
struct Boot {
    arm: Arm,
    guest: Guest,
    rules: Option<Rules>,
}

/// File names alone, unless two are the same.
fn short_names(paths: &[PathBuf]) -> Vec<String> {
    let is_unique = |path: &PathBuf| paths.iter().filter(|other| other.file_name() == path.file_name()).count() == 1;
    paths
        .iter()
        .map(|path| {
            path.file_name().filter(|_| is_unique(path)).unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
        })
        .collect()
}

fn boots(arms: &Arms<'_>) -> anyhow::Result<Vec<Boot>> {
    let kernels = if arms.kernel_images.is_empty() {
        vec![systoll_guest::find_kernel(Machine::of_this_program().unwrap_or_default(), None)?]
    } else {
        arms.kernel_images.to_vec()
    };
    let lines = if arms.command_lines.is_empty() { vec![String::new()] } else { arms.command_lines.to_vec() };
    let mut sets = vec![(String::new(), None)];
    if let Some((paths, staged)) = &arms.rule_sets {
        let machine = staged.target.machine;
        ensure!(
            Some(machine) == Machine::of_this_program(),
            "a campaign's guests are of this machine's architecture, and the target is {machine}"
        );
        let rules = staged.loads.iter().map(|load| Some(Rules::new(load.set.rules(), &staged.scratch_root)));
        sets = short_names(paths).into_iter().zip(rules).collect();
    }
    let init = std::env::current_exe().context("cannot find this program's own file")?;
    let mut boots: Vec<Boot> = Vec::new();
    for (kernel, kernel_name) in kernels.iter().zip(short_names(&kernels)) {
        let kernel_sha256 =
            sha256(&std::fs::read(kernel).with_context(|| format!("cannot read {}", kernel.display()))?);
        for (line, (set_name, rules)) in lines.iter().flat_map(|line| sets.iter().map(move |set| (line, set))) {
            let line_name = if line.is_empty() { "no arguments" } else { line };
            let parts = [(&*kernel_name, kernels.len()), (line_name, lines.len()), (set_name, sets.len())];
            let varying: Vec<&str> = parts.iter().filter(|part| part.1 > 1).map(|part| part.0).collect();
            let mut label = if varying.is_empty() { kernel_name.clone() } else { varying.join(", ") };
            // The same thing given twice is a fair test of the method.
            while boots.iter().any(|boot| boot.arm.label == label) {
                label += " again";
            }
            let arm = Arm {
                label,
                kernel_sha256: kernel_sha256.clone(),
                command_line: line.clone(),
                rules_sha256: rules.as_ref().map(Rules::sha256),
            };
            let guest = Guest {
                kernel_image: kernel.clone(),
                module: None,
                init: init.clone(),
                role: ROLE,
                tools: Vec::new(),
                cpus: 1,
                timeout: arms.timeout,
            };
            boots.push(Boot { arm, guest, rules: rules.clone() });
        }
    }
    Ok(boots)
}

/// A campaign that has begun goes on as it began.
fn choose_method(
    wanted: Option<Method>,
    begun: Option<Method>,
    guest: &Guest,
    messages: &dyn Messages,
) -> anyhow::Result<Method> {
    if let Some(method) = wanted.or(begun) {
        ensure!(
            begun.is_none_or(|begun| begun == method),
            "the campaign began under another --accel; leave that flag out, or name a new file"
        );
        return Ok(method);
    }
    let guest = Guest { timeout: guest.timeout.min(KVM_PATIENCE), ..guest.clone() };
    match (Job { plan: None, method: Method::Timed, rules: None }).boot(&guest, "") {
        Ok(_) => Ok(Method::Timed),
        Err(error @ systoll_guest::Error::Host(_)) => Err(error.into()),
        Err(error) => {
            let cause: Vec<String> = error.to_string().lines().take(2).map(|line| printable(line.trim())).collect();
            let cause = cause.join(": ");
            messages.warn(&format!("KVM does not work here, so instructions are counted under emulation ({cause})"));
            Ok(Method::Counted)
        }
    }
}

/// Boots until the file has enough of each arm. `plan` gives what to measure by a method; `note` gets lines for the user.
pub fn run(
    arms: &Arms<'_>,
    plan: &dyn Fn(Method) -> anyhow::Result<Plan>,
    file: &Path,
    messages: &dyn Messages,
    note: &dyn Fn(&str),
) -> anyhow::Result<Campaign> {
    let (probes, boots) = (plan(Method::Timed)?.probes, boots(arms)?);
    let design = Design { arms: boots.iter().map(|boot| boot.arm.clone()).collect(), probes };
    let mut campaign = Campaign::resume(file, Some(&design))?;
    let method = choose_method(arms.method, campaign.runs.first().map(|run| run.method), &boots[0].guest, messages)?;
    let plan = Plan { folder: "/tmp".into(), ..plan(method)? };

    let total = arms.boots * boots.len();
    while let Some(Boot { arm, guest, rules }) = campaign.next_arm(arms.boots).map(|index| &boots[index]) {
        note(&format!("boot {} of {total}: {}", campaign.runs.len() + 1, arm.label));
        let job = Job { plan: Some(plan.clone()), method, rules: rules.clone() };
        let run = job.boot(guest, &arm.command_line).inspect_err(|_| {
            let kept = counted(campaign.runs.len(), "finished boot");
            note(&format!("{} keeps {kept}, and the same command goes on from there.", file.display()));
        })?;
        let run = Run { label: Some(arm.label.clone()), ..run.context("the guest gave no result")? };
        if campaign.boots_labelled(&arm.label) == 0 {
            run.warn_of_doubts(messages);
        }
        campaign = Campaign::append(file, Some(&design), run)?;
    }
    Ok(campaign)
}
