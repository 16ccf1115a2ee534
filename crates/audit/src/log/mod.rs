//! `audit log`.

mod disk;
mod inputs;
mod pipeline;
pub mod space;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use disk::LocalFiles;
use inputs::Inputs;
use systoll_host::input::{self, Input};
use systoll_host::{BadInput, Host, loading};
use systoll_log::result::Summary;
use systoll_log::{Adviser, Interval, Job, Provenance, Sets, summarise};
use systoll_rules::load::{Load, When, load};
use systoll_rules::source::Source;
use systoll_rules::target::Target;
use systoll_text::Messages;

use crate::at_boot;

/// The arguments of `audit log`. Each list of rules is one set.
pub struct Request<'a> {
    pub logs: &'a [PathBuf],
    pub rules: &'a [PathBuf],
    pub replay: &'a [PathBuf],
    pub baseline: &'a [PathBuf],
    pub suggest: bool,
    pub keep_going: bool,
    pub interval: Interval,
}

/// What the host loads at boot. A log can be counted without them, so they never end the run.
fn rules_of(host: &Host, target: &mut Target, messages: &dyn Messages) -> Option<Source> {
    let mut read =
        || Input::at_boot(host)?.map(|input| input::join(input::sources_of(&[input], host, target)?)).transpose();
    read().inspect_err(|error| messages.warn(&format!("no event is tied to a rule, since {error:#}"))).ok()?
}

/// Like a scanner, it takes the file as its author saw it.
fn baseline_of(paths: &[PathBuf], host: &Host, target: &mut Target) -> anyhow::Result<Option<Source>> {
    let mut inputs = Input::read_all(paths, host, target)?;
    inputs.iter_mut().for_each(Input::mend);
    let baseline = input::join(input::sources_of(&inputs, host, target)?)?;
    baseline.check_is_decoded().map_err(BadInput::from)?;
    // A line that was passed over would protect nothing.
    loading::load_whole(std::slice::from_ref(&baseline), target, false, loading::Tolerate::Absence)?;
    Ok((!paths.is_empty()).then_some(baseline))
}

/// What the target lacks today says nothing of the time of the log.
fn load_for_log(
    source: &Source,
    target: &Target,
    keep_going: bool,
    notes: &mut Vec<String>,
    messages: &dyn Messages,
) -> Load {
    let mut load = load(source, target, keep_going);
    load.refusals.retain(|refusal| refusal.when == When::Always);
    let stop = load.stop().map(|stop| &stop.diagnostic);
    notes.extend(stop.map(|stop| {
        format!(
            "The load stops at {}, so no later line counts: {}. --keep-going reads on.",
            stop.line.place(),
            stop.cause
        )
    }));
    load.refusals.retain(|refusal| refusal.skipped);
    loading::warn_of_refusals(&load, messages);
    load
}

impl Request<'_> {
    pub fn run(&self, host: &Host, messages: &dyn Messages) -> anyhow::Result<Summary> {
        let named = [self.logs, self.rules, self.replay, self.baseline];
        let piped = named.into_iter().filter(|paths| paths.iter().any(|path| path == Path::new("-")));
        ensure!(piped.count() < 2, "standard input can be read only once");
        let (mut target, inputs, mut notes) = (host.target()?, Inputs::open(self.logs, host)?, Vec::new());
        let own = match input::read_more(self.rules, host, &mut target)? {
            None if inputs.are_hosts => rules_of(host, &mut target, messages),
            given => given,
        };
        ensure!(
            own.is_some() || !self.suggest,
            "--suggest needs the rules under which the log was written; give them with --rules"
        );
        let other = input::read_more(self.replay, host, &mut target)?;
        let baseline = baseline_of(self.baseline, host, &mut target)?;
        let loads = [&own, &other]
            .map(|source| Some(load_for_log(source.as_ref()?, &target, self.keep_going, &mut notes, messages)));

        let provenance =
            if inputs.are_hosts || !host.is_this_machine() { Provenance::Target } else { Provenance::Unknown };
        let disk = LocalFiles::of(host, provenance);
        let [own_set, other_set] = loads.each_ref().map(|load| Some(&load.as_ref()?.set));
        let sets = Sets::new([own_set, other_set], &target, &disk, provenance);
        let job = Job { sets, interval: self.interval, suggests: self.suggest, is_own_assumed: self.rules.is_empty() };
        let boot_arguments =
            if provenance == Provenance::Target { at_boot::audit_arguments(host)? } else { Vec::new() };
        let (counts, timeline, logs) = pipeline::count(inputs.all, &job, messages)?;

        let mut summary = summarise(&job, &counts, timeline, logs, &boot_arguments);
        if inputs.are_hosts && host.is_this_machine() {
            let unjudged = |error: &anyhow::Error| messages.warn(&format!("the disk is not judged: {error:#}"));
            summary.storage = space::storage(host).inspect_err(unjudged).ok().flatten();
        }
        summary.notes.splice(..0, notes);
        if let Some((source, set)) = own.as_ref().zip(own_set).filter(|_| self.suggest) {
            let (baseline, shells, keep_going) = (baseline.as_ref(), &disk.login_shells(), self.keep_going);
            let adviser = Adviser { source, set, keep_going, baseline, shells, target: &target, disk: &disk };
            let (suggestions, withheld) = adviser.advise(&counts);
            (summary.suggestions, summary.withheld) = (Some(suggestions), withheld);
        }
        Ok(summary)
    }
}
