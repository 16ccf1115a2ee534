//! What `audit tune` prints.

use systoll_audit::summary::SetCosts;
use systoll_audit::tune::{PassWork, TollRemoved, Tuning, Undecided};
use systoll_report::given_up;
use systoll_rules::load::When;
use systoll_rules::passes::Pass;
use systoll_rules::target::Form;
use systoll_rules::workload::Toll;
use systoll_text::units::{self, time};
use systoll_text::{aligned, counted, listed, printable, table};

use crate::audit::{cost, live};
use crate::output::{cells, indented, paragraphs, pasted};

pub fn undecided(result: &Undecided) -> String {
    format!("Undecided: no cheaper set could be proved, so nothing was written.\n{}", indented(2, &result.doubts))
}

pub fn tuning(result: &Tuning, is_verbose: bool) -> String {
    let mut text: String = result.toll.iter().map(|toll| verdict(result, toll)).collect();
    text += &match given_up(result.guard, &result.lossy_calls) {
        None => "Proof: same. The tuned rules log what the source does.\n".to_owned(),
        Some(loss) => format!("Proof: same, but for what the guard gives up.\nGiven up: {loss}.\n"),
    };
    text += &format!("\n{}", costs(result, is_verbose));
    text += "The times are what the rules add to each call, and are modelled.\n";
    text.extend(result.live.iter().map(|it| live::text(it, &[("before", &result.before), ("after", &result.after)])));
    text.extend(is_verbose.then(|| details(result)));
    text += &format!("\n{}", remarks(result, is_verbose));
    text.extend(result.output.iter().chain(&result.map).map(|file| format!("Wrote {}.\n", printable(file))));
    text.extend(result.bundle.iter().map(|bundle| {
        format!("Wrote the bundle {}. Its hash, to approve, is\n{}\n", printable(&bundle.folder), bundle.sha256)
    }));
    if !result.hints.has_output_flag && result.map.is_none() && result.bundle.is_none() {
        text += "Nothing was written. --verbose shows the passes, and what the proof assumes.\n";
    }
    text + &next_step(result)
}

/// It removes enough of the toll, but the toll is too little of the workload's time.
fn is_unnoticed(toll: &TollRemoved) -> bool {
    !toll.worth_deploying && toll.removed_share >= Toll::WORTHWHILE_SHARE
}

fn next_step(result: &Tuning) -> String {
    let bundle_share = result.hints.bundle_removes_share.unwrap_or(0.0);
    match (&result.bundle, result.toll.as_ref()) {
        (Some(bundle), _) => {
            format!("Next: `systoll audit apply {} --expect {} --dry-run`\n", pasted(&bundle.folder), bundle.sha256)
        }
        _ if result.hints.has_output_flag => String::new(),
        (_, Some(toll)) if is_unnoticed(toll) => String::new(),
        _ if bundle_share >= Toll::WORTHWHILE_SHARE => "Next: run it again with `--bundle DIR`.\n".to_owned(),
        (_, Some(toll)) if offers_fastpath(result, toll) => "Next: `systoll fastpath`\n".to_owned(),
        _ => String::new(),
    }
}

fn details(result: &Tuning) -> String {
    let mut text = cost::calibration_note(result.calibration.basis, &result.calibration.cpu);
    text.extend(result.toll.iter().map(|toll| {
        format!("Of what is left, {} is fixed work that no rule set can avoid.\n", percent(toll.fixed_share_of_rest))
    }));
    text += &format!("\nTarget: {}. Guard level: {}.\n\nPasses\n", result.target, result.guard);
    text += &aligned(
        &Vec::from_iter(result.passes.iter().map(|pass| vec![format!("  {}", pass.name), work(result, pass)])),
        0..0,
    );
    text += "\nThe proof assumes that\n";
    text.extend(result.assumptions.iter().map(|assumption| format!("  - {}\n", printable(assumption))));
    text + &String::from_iter(wide_offer(result).map(|offer| format!("\n{offer}")))
}

fn remarks(result: &Tuning, is_verbose: bool) -> String {
    let mut text = String::new();
    let refused = |when| result.refused.iter().filter(|refusal| refusal.when == when).count();
    let kept = |on_request| result.kept_as_written.iter().filter(|rule| rule.on_request == on_request).count();
    let tallies = [
        (refused(When::Always), "refused by auditctl and left out"),
        (refused(When::Today), "kept, to load once the target has what is missing"),
        (kept(false), "kept as written, for a reason that the output names"),
        (kept(true), "kept as written, for --keep-key or --foreign"),
    ];
    for (count, fate) in tallies.into_iter().filter(|tally| tally.0 > 0) {
        text += &format!("{} {fate}.\n", counted(count, "line"));
    }
    text.extend(forgone(result));
    text.extend(result.hints.has_forgone_guard.then_some(
        "A guard was left out, since other calls would pay for walking past it; --allow-dearer accepts that.\n",
    ));
    text + &paragraphs(if is_verbose { &result.cautions } else { &result.hints.cautions_on_kernel })
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn offers_fastpath(result: &Tuning, toll: &TollRemoved) -> bool {
    let may_run = systoll_fastpath::is_checked_against(&result.target);
    may_run && !toll.has_fastpath && toll.fastpath_removes_share > toll.removed_share
}

fn verdict(result: &Tuning, toll: &TollRemoved) -> String {
    let mut text = format!(
        "{}: {} removes {} of audit's toll on {}.\n",
        if toll.worth_deploying { "Worth deploying" } else { "Not worth deploying" },
        if result.form == Some(Form::Bundle) { "the bundle" } else { "a tuned rule file" },
        percent(toll.removed_share),
        if result.workload.is_some() { "the workload" } else { "common calls" },
    );
    if let Some(share) = result.hints.bundle_removes_share.filter(|share| *share >= toll.removed_share + 0.01) {
        let bundle =
            if result.bundle.is_some() { "The bundle removes" } else { "A bundle (--bundle DIR) would remove" };
        text += &format!("{bundle} {}, since it is checked at each load.\n", percent(share));
    }
    if toll.has_fastpath {
        text += "The fast path is on here, and these shares are of the toll that it leaves.\n";
    } else if offers_fastpath(result, toll) {
        text += &format!(
            "`systoll fastpath` would remove {}, with the rules as they are.\n",
            percent(toll.fastpath_removes_share)
        );
    }
    text.extend(result.workload.as_ref().map(|workload| {
        let [before, after] = [workload.before_ns_per_second, workload.after_ns_per_second].map(time);
        if let Some(billed) = workload.against_bill() {
            return format!("The source would cost the workload {before} a second, and tuned {after}.\n{billed}.\n");
        }
        let share = workload
            .saved_cpu_share
            .map(|share| format!(", which gives back {} of its CPU time", units::percent(share)));
        format!("Tuning takes the workload's toll from {before} a second to {after}{}.\n", share.unwrap_or_default())
    }));
    text.extend(is_unnoticed(toll).then_some("Less than 1% is not worth a change.\n"));
    text
}

fn work(result: &Tuning, pass: &PassWork) -> String {
    let changed = format!("{} {}", counted(pass.rules_changed, "rule"), pass.name.description());
    match (pass.name, pass.rules_changed) {
        _ if !pass.enabled => "switched off".to_owned(),
        _ if pass.withdrawn => "taken back, since its work could not be proved".to_owned(),
        (Pass::Guard, 0) if !result.hints.allows_guards => "not asked for: see --guard".to_owned(),
        (Pass::FuseByPerm, 0) if result.form == Some(Form::File) => "only for a bundle".to_owned(),
        (_, 0) => "nothing to gain".to_owned(),
        (Pass::Guard, _) => format!("{changed}, for {}", counted(result.guarded_calls.len(), "call")),
        _ => changed,
    }
}

fn costs(result: &Tuning, is_verbose: bool) -> String {
    let all = [
        ("before", Some(&result.before)),
        ("after", Some(&result.after)),
        ("as a bundle", result.as_bundle.as_ref().filter(|_| result.form == Some(Form::File))),
        ("as a plain file", result.as_file.as_ref().filter(|_| is_verbose && result.form == Some(Form::Bundle))),
        ("with a wide guard", result.if_wide.as_ref().filter(|_| is_verbose)),
        ("if not scanner-safe", result.if_not_scanner_safe.as_ref()),
    ];
    let (titles, sets): (Vec<&str>, Vec<&SetCosts>) =
        all.into_iter().filter_map(|(title, set)| Some((title, set?))).unzip();
    let row = |name: &str, cell: &dyn Fn(&SetCosts) -> String| {
        [name.to_owned()].into_iter().chain(sets.iter().map(|set| cell(set))).collect()
    };
    let mut rows = vec![
        cells([""].into_iter().chain(titles)),
        row("rules", &|set| set.rules.to_string()),
        row("rules that calls walk", &|set| set.exit_list_entries.to_string()),
    ];
    for (index, call) in result.before.calls.iter().enumerate() {
        rows.push(row(&call.call, &|set| {
            live::modelled_cell(&set.calls[index].modelled, set.calls[index].modelled.logged)
        }));
    }
    table(&rows)
}

/// The hot calls that would cost less than they do after this tuning.
fn cheaper_in(other: &SetCosts, result: &Tuning) -> Vec<String> {
    let pairs = other.calls.iter().zip(&result.after.calls);
    let cheaper =
        pairs.filter(|(other, now)| other.modelled.modelled_instructions < now.modelled.modelled_instructions);
    cheaper.map(|(other, _)| other.call.clone()).collect()
}

fn forgone(result: &Tuning) -> Option<String> {
    let dearer = cheaper_in(result.if_not_scanner_safe.as_ref()?, result);
    let which = if result.hints.has_baseline { "the baseline's rules" } else { "every rule" };
    let price = match dearer.is_empty() {
        true => "costs these calls nothing".to_owned(),
        false => format!("forgoes some of the gain for {}: see the last column", listed(&dearer)),
    };
    Some(format!("`auditctl -l` still prints {which} as before. That {price}.\n"))
}

fn wide_offer(result: &Tuning) -> Option<String> {
    let gaining = cheaper_in(result.if_wide.as_ref()?, result);
    Some(match gaining.is_empty() {
        true => "--guard wide would add nothing for these calls.\n".to_owned(),
        false => format!(
            "--guard wide would also speed up {}; no rule added later could fire on them, and their side records \
             (AVC, LOGIN…) would lose their companions.\n",
            listed(&gaining)
        ),
    })
}
