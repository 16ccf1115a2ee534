//! What `audit apply` prints.

use std::path::Path;

use systoll_deploy::apply::{Action, Applied, Outcome, Recovery, RecoveryOutcome};
use systoll_deploy::change::restored_text;
use systoll_deploy::next_boot::{self, Staging};
use systoll_deploy::status::{Phase, Status};
use systoll_rules::meaning::Meaning;
use systoll_rules::prove::Change;
use systoll_text::units::figure;
use systoll_text::{counted, listed, printable};

use crate::audit::consent::DRY_RUN;
use crate::audit::meaning::{self, rule_lines};
use crate::output::{indented, paragraphs, pasted};

const GAINS_SHOWN: usize = 3;
const AGAIN: &str = "Next: run it again without `--dry-run`.\n";

/// Every loss is shown. A long row of gains would push it off the screen.
fn changed_meaning(meaning: &Meaning, is_verbose: bool) -> String {
    let mut shown = meaning.clone();
    let mut room = 0..GAINS_SHOWN;
    shown.differences.retain(|found| is_verbose || found.change != Change::Gained || room.next().is_some());
    let hidden = meaning.differences.len() - shown.differences.len();
    let more = (hidden > 0).then(|| format!("--verbose shows {}.\n", counted(hidden, "more gain")));
    meaning::text(&shown, "A is loaded now, B afterwards") + &more.unwrap_or_default()
}

pub fn plan(result: &Applied, is_verbose: bool) -> String {
    let mut text = format!("Rules: {} loaded, {} afterwards.\n", result.rules_before, result.rules_after);
    let others = [
        (&result.respelled, "Replaced, as the new set in other words"),
        (&result.foreign, "Kept, as someone else's (--replace says otherwise)"),
    ];
    for (rules, what) in others.iter().filter(|other| !other.0.is_empty()) {
        text += &format!("{what}: {}.\n{}", counted(rules.len(), "loaded rule"), rule_lines(rules));
    }
    text.extend(
        result.settings.iter().map(|it| format!("Setting {}: from {} to {}.\n", it.option, it.before, it.after)),
    );
    text += &paragraphs(&result.cautions);
    text += &changed_meaning(&result.meaning, is_verbose);
    text.extend(result.loss.iter().map(|loss| format!("This needs your word: {loss}.\n")));
    text
}

/// For a load that is not made. `rules` are as the user named them.
pub fn without_change(result: &Applied, rules: Option<&Path>, is_verbose: bool) -> String {
    let mut text = format!("{}\n{}", outcome(result), plan(result, is_verbose));
    text.extend(result.bundle_sha256.iter().map(|id| format!("The bundle's hash is\n{id}\n")));
    if result.outcome == Outcome::DryRun {
        text += DRY_RUN;
        text += &match (result.locked, rules.zip(result.bundle_sha256.as_ref())) {
            (false, None) => AGAIN.to_owned(),
            (false, Some(_)) => {
                "Next: run it again without `--dry-run` to load it now, and with `--next-boot` for every boot.\n"
                    .to_owned()
            }
            (true, Some((bundle, id))) => {
                format!("Next: `systoll audit apply {} --expect {id} --next-boot`\n", pasted(&bundle.to_string_lossy()))
            }
            (true, None) => {
                "Next: `systoll audit tune --bundle DIR`, since only a bundle can be staged for a boot.\n".to_owned()
            }
        };
    }
    text
}

pub fn outcome(result: &Applied) -> String {
    let is_rollback = result.action == Action::Rollback;
    match (result.outcome, result.locked) {
        (Outcome::Unchanged, true) => "This is loaded already: nothing was changed.\n".to_owned(),
        (Outcome::Unchanged, false) => {
            "This is loaded already: nothing was changed. --reload would have its watches find new mounts.\n".to_owned()
        }
        (Outcome::DryRun, true) => {
            "The checks have passed. Audit is locked (-e 2), so only a boot can load this.\n".to_owned()
        }
        (Outcome::DryRun, false) => "The checks have passed, so this can be loaded now.\n".to_owned(),
        (Outcome::Applied, _) => {
            let mut text = format!("{}, and read back.", if is_rollback { "Rolled back" } else { "Applied" });
            text.extend(result.gap_ms.zip(result.overlap_ms).map(|(gap, overlap)| {
                format!("\nGap: {} ms; both sets were loaded for {} ms (timed).", figure(gap), figure(overlap))
            }));
            text + match result.locked_afterwards {
                true => "\nAudit is locked until the next boot.\n",
                false if is_rollback => "\n",
                false => "\nIt lasts until the next boot or stock load. `systoll audit apply --rollback` undoes it.\n",
            }
        }
    }
}

pub fn recovery(result: &Recovery) -> String {
    let end = match result.outcome {
        RecoveryOutcome::Recovered => restored_text(result.cautions.first().map(String::as_str)) + "\n",
        RecoveryOutcome::DryRun => DRY_RUN.to_owned(),
    };
    format!("The last apply was cut short. {end}")
}

pub fn staging(result: &Staging) -> String {
    use next_boot::Action::{Restage, Stage, Unstage};
    use next_boot::Outcome::{DryRun, Unchanged};
    let [id, unit, drop_in] =
        [&result.bundle_sha256, &result.unit, &result.drop_in].map(|text| text.as_deref().unwrap_or_default());
    let (files, rules) = (listed(&result.files), &result.original_rules);
    match (result.action, result.outcome) {
        (Stage, DryRun) => format!(
            "The bundle matches this host. It would go in {}:\n\n{drop_in}\n{DRY_RUN}{AGAIN}",
            result.files.join(", and this in ")
        ),
        (Stage, Unchanged) => "This bundle is staged already: nothing was changed.\n".to_owned(),
        (Stage, _) => format!(
            "Staged the bundle {id} in {files}.\nWhenever {unit} starts, it loads the bundle, and locks audit if {rules} does. \
             If those rules or the host have changed since the tuning, it loads those rules instead.\nNext: reboot, and then run `systoll audit attest`.\n"
        ),
        (Restage, DryRun) => format!("This would go in {files}:\n\n{drop_in}\n{DRY_RUN}"),
        (Restage, Unchanged) => "The drop-in is up to date: nothing was changed.\n".to_owned(),
        (Restage, _) => format!("Wrote {files} anew.\n"),
        (Unstage, DryRun) => format!("It would remove {files}.\n{DRY_RUN}"),
        (Unstage, Unchanged) => "Nothing is staged.\n".to_owned(),
        (Unstage, _) => {
            format!("Removed {files}. The next boot loads the original rules; the loaded ones stay until then.\n")
        }
    }
}

pub fn status(result: &Status) -> String {
    let mut text = match result.status {
        Phase::None => return "none: no bundle is staged.\n".to_owned(),
        Phase::Active => "active: the staged bundle is loaded.\n".to_owned(),
        Phase::Pending => "pending: the staged bundle is not loaded, and waits for the next boot.\n".to_owned(),
        Phase::FellBack => {
            format!("fell back to the original rules: {}.\n", printable(result.reason.as_deref().unwrap_or_default()))
        }
    };
    text.extend(
        result.drifted.then_some("The kernel has been changed since it was loaded: see `systoll audit attest`.\n"),
    );
    text.extend(result.bundle_sha256.iter().map(|id| format!("Bundle: {id}\n")));
    let next = if result.faults.is_empty() { "the bundle." } else { "the original rules:" };
    text += &format!("As things are, the next boot loads {next}\n{}", indented(4, &result.faults));
    text.extend((result.drop_in_outdated == Some(true)).then_some(
        "The drop-in is an earlier release's, and deletes agents' rules if systoll cannot run: `systoll audit apply --restage` mends that.\n",
    ));
    text
}
