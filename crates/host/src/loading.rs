//! Deciding whether what would load is fit to work on.

use systoll_rules::code::Code;
use systoll_rules::emit::places;
use systoll_rules::load::{Load, When, load};
use systoll_rules::source::{Diagnostic, Line, Source};
use systoll_rules::target::Target;
use systoll_text::{Messages, abridged, counted, printable};

use crate::failure::BadInput;
use crate::target::Host;

const MAX_LOST_SHOWN: usize = 10;

/// Which stops of the load a command can live with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tolerate {
    NoStop,
    /// Those for what the target lacks today.
    Absence,
}

/// Loads each set, and fails with every mistake of all of them if one would stop part-way.
pub fn load_whole(
    sources: &[Source],
    target: &Target,
    keep_going: bool,
    tolerate: Tolerate,
) -> anyhow::Result<Vec<Load>> {
    let loads: Vec<Load> = sources.iter().map(|source| load(source, target, keep_going)).collect();
    let mut failure = BadInput::from(Vec::new());
    let mut consequences = Vec::new();
    for (source, load) in
        sources.iter().zip(&loads).filter(|(_, load)| tolerate == Tolerate::NoStop || load.always_stops())
    {
        let Some(stop) = load.stop() else { continue };
        let refused = load.refusals.iter().filter(|refusal| refusal.when != When::Perhaps && !refusal.skipped);
        failure.diagnostics.extend(refused.map(|refusal| refusal.diagnostic.clone()));
        let lost: Vec<&Line> = source.lines[stop.order + 1..].iter().map(|line| &**line).collect();
        consequences.push(consequence(&stop.diagnostic.line, &lost));
        failure.lost.extend(lost.into_iter().cloned());
    }
    if consequences.is_empty() {
        return Ok(loads);
    }
    failure.consequence = Some(
        consequences.join("\nerror: ")
            + "\n    fix: mend the lines above, or pass --keep-going to read the set as `-i` would",
    );
    Err(failure.into())
}

/// Like [`load_whole`] with no stop allowed, for a command that takes a host.
pub fn load_on_target(sources: &[Source], host: &Host, target: &Target, keep_going: bool) -> anyhow::Result<Vec<Load>> {
    load_whole(sources, target, keep_going, Tolerate::NoStop).map_err(|mut error| {
        let refused = error.downcast_mut::<BadInput>().into_iter().flat_map(|failure| &mut failure.diagnostics);
        refused.for_each(|line| line.fix.iter_mut().for_each(|fix| offer_other_host(line.code, fix, host)));
        error
    })
}

/// A folder or a policy that is missing here is most often one that the rules' own host has.
pub fn offer_other_host(code: Code, fix: &mut String, host: &Host) {
    if matches!(code, Code::MissingDirectory | Code::NoPolicy) && host.is_this_machine() {
        *fix = format!(
            "if the rules are another host's, give its files with --root DIR, or run `systoll audit facts` there and \
             give the result with --facts FILE; else {fix}"
        );
    }
}

fn consequence(stop: &Line, lost: &[&Line]) -> String {
    let mut text = format!("auditctl would stop at {}", stop.place());
    if lost.is_empty() {
        return text + ", the last line";
    }
    text += &format!(", and the {} after it would be lost:", counted(lost.len(), "line"));
    let (shown, rest) = lost.split_at(lost.len().min(MAX_LOST_SHOWN));
    text.extend(shown.iter().map(|line| format!("\n    {}: {}", line.place(), abridged(&printable(&line.text), 100))));
    if !rest.is_empty() {
        text += &format!("\n    and {}", abridged(&places(rest.iter().copied()), 600));
    }
    text
}

/// Tells of every line that does not load, or may not.
pub fn warn_of_refusals(load: &Load, messages: &dyn Messages) {
    load.warnings.iter().for_each(|warning| messages.warn(warning));
    for refusal in &load.refusals {
        let Diagnostic { line, cause, .. } = &refusal.diagnostic;
        let fate = match (refusal.when, refusal.skipped) {
            (When::Always, _) => {
                messages.warn(&Diagnostic { cause: format!("skipped: {cause}"), ..refusal.diagnostic.clone() });
                continue;
            }
            (When::Today, true) => "skipped for now",
            (When::Today, false) => "stops the load today",
            (When::Perhaps, true) => "may be skipped",
            (When::Perhaps, false) => "may stop the load",
        };
        messages.warn(&format!("{}: {fate}: {}", line.place(), printable(cause)));
    }
}
