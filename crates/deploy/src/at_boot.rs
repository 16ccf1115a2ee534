//! Our step in the unit that loads the rules at boot.

use anyhow::Context;
use systoll_host::input::{self, Input};
use systoll_text::{counted, printable};

use crate::approval::{Against, BundleCheck};
use crate::bundle::Bundle;
use crate::candidate::{Candidate, Options};
use crate::journal::{self, Kind};
use crate::kernel::{Kernel, text_of};
use crate::plan::Allowed;
use crate::rank::Rank;
use crate::state::{LOCKED, State};
use crate::{RawRule, change, stage, this_boot};

/// The original rules ask for the very same locks.
pub(crate) const AS_THE_ORIGINAL: Allowed = Allowed { lock: true, panic: true };

/// The drop-in loads the original rules unless this gets to its end. `log` takes a line for the journal.
pub fn load(options: &Options<'_>, log: impl FnOnce(&str)) -> anyhow::Result<()> {
    let loaded = load_staged(options);
    if let Err(error) = &loaded {
        let _ = this_boot::note_reason(&format!("{error:#}"));
        if let Ok(Some(stop)) = stop_of_fall_back(options) {
            let cause = printable(&format!("{error:#}"));
            options
                .messages
                .warn(&format!("{cause}; the original rules would stop at {stop}, so the loaded ones stay"));
            return this_boot::note_done();
        }
        let _ = stage::spare_foreign_rules(&options.host.root());
    }
    log(&loaded?);
    this_boot::note_done()
}

/// Where the original would stop part-way, if falling back would delete rules of ours that a stock restart leaves loaded.
fn stop_of_fall_back(options: &Options<'_>) -> anyhow::Result<Option<String>> {
    let (mut target, now) = (options.host.target()?, State::read()?);
    let is_loaded = |own: &[RawRule]| !own.is_empty() && own.iter().all(|raw| now.rules.contains(raw));
    let original = Input::at_boot(options.host)?;
    let Some(original) =
        original.filter(|_| journal::last().is_ok_and(|last| last.is_some_and(|it| is_loaded(&it.own))))
    else {
        return Ok(None);
    };
    let source = input::sources_of(&[original], options.host, &mut target)?.remove(0);
    let load = systoll_rules::load::load(&source, &target, false);
    Ok(load.stop().filter(|_| !load.set.settings.clears_first).map(|refusal| refusal.diagnostic.line.place()))
}

fn load_staged(options: &Options<'_>) -> anyhow::Result<String> {
    if State::read()?.settings.enabled == LOCKED {
        return Ok("systoll: audit is locked, so the rules stay as they are\n".to_owned());
    }
    this_boot::forget_fall_back()?;
    let _lock = journal::lock()?;
    let recovered = change::interrupted(&State::read()?, true)?.map(change::recover).transpose()?;
    recovered.and_then(Rank::caution).iter().for_each(|caution| options.messages.warn(caution));
    let bundle = Bundle::unpack(stage::staged(&options.host.root())?.context("no bundle is staged")?)?;
    let (id, checked) = (bundle.id(), BundleCheck::of(bundle, Against::Boot, options.host)?);
    checked.require_no_faults()?;
    let candidate = Candidate::of_bundle(checked, options)?;
    // They are no part of the swap, since a failure must not add them again.
    for raw in candidate.cleared_at_boot(AS_THE_ORIGINAL, State::read()?)? {
        let text = printable(&text_of(&raw));
        Kernel::open()?.0.delete_rule(&raw).with_context(|| format!("cannot delete `{text}`"))?;
        options
            .messages
            .warn(&format!("cleared `{text}`, as the original's -D would; to keep it, tune with --foreign"));
    }
    let (_, plan) = candidate.plan(Kind::Boot, AS_THE_ORIGINAL, State::read()?, options.messages)?;
    plan.cautions().iter().for_each(|caution| options.messages.warn(caution));
    plan.change.begin()?;
    plan.change.make(|| Ok(())).map_err(|cause| plan.change.undo(&cause))?;
    Ok(format!("systoll: the bundle {id} is loaded, with {}\n", counted(plan.change.record.own.len(), "rule")))
}
