//! What tuning must leave alone.

use std::path::PathBuf;

use anyhow::Context;
use systoll_host::input::{self, Input};
use systoll_host::{BadInput, Host};
use systoll_rules::keep::{Keep, Listed, has_key, passes_for};
use systoll_rules::load::{Load, When, load, requested_rule};
use systoll_rules::source::{Diagnostic, Source};
use systoll_rules::target::Target;
use systoll_text::{Messages, printable};

/// The arguments of `--scanner-safe`, `--baseline`, `--keep-key` and `--foreign`.
pub struct Request<'a> {
    pub scanner_safe: bool,
    pub baseline: &'a [PathBuf],
    pub keys: &'a [String],
    pub foreign: &'a [PathBuf],
}

impl Request<'_> {
    /// `own` is the set to be tuned.
    pub(crate) fn read(
        &self,
        own: &Load,
        keep_going: bool,
        host: &Host,
        target: &mut Target,
        messages: &dyn Messages,
    ) -> anyhow::Result<Keep> {
        let foreign = read_foreign(self.foreign, keep_going, host, target, messages)?;
        for key in self.keys.iter().filter(|key| !own.set.rules().any(|rule| has_key(rule, key))) {
            messages.warn(&format!("--keep-key: no rule has the key {}", printable(key)));
        }
        let listed = match self.baseline.is_empty() {
            true if self.scanner_safe => Listed::All,
            true => Listed::None,
            false => self.read_baseline(own, host, target, messages)?,
        };
        Ok(Keep { keys: self.keys.to_vec(), listed, foreign })
    }

    fn read_baseline(
        &self,
        own: &Load,
        host: &Host,
        target: &mut Target,
        messages: &dyn Messages,
    ) -> anyhow::Result<Listed> {
        let mut inputs = Input::read_all(self.baseline, host, target)?;
        inputs.iter_mut().for_each(Input::mend);
        let baseline = input::join(input::sources_of(&inputs, host, target)?)?;
        baseline.check_is_decoded().map_err(BadInput::from)?;
        let unread = load(&baseline, target, true).refusals.into_iter().map(|refusal| refusal.diagnostic);
        for Diagnostic { line, cause, .. } in
            unread.filter(|unread| requested_rule(&unread.line.text, target).is_none())
        {
            messages.warn(&format!(
                "{}: nothing is kept for this line of the baseline: {}",
                line.place(),
                printable(&cause)
            ));
        }
        let mut rules = Vec::new();
        for (line, (required, _)) in
            baseline.lines.iter().filter_map(|line| Some((line, requested_rule(&line.text, target)?)))
        {
            if !own.set.rules().any(|rule| passes_for(rule, &required)) {
                messages.warn(&format!("{}: the source has no rule like this one of the baseline", line.place()));
            }
            rules.push(required);
        }
        rules.first().context("--baseline: it holds no rule")?;
        Ok(Listed::Like(rules))
    }
}

/// A line that cannot be read would go unprotected, so it takes `keep_going` to pass one.
pub(crate) fn read_foreign(
    paths: &[PathBuf],
    keep_going: bool,
    host: &Host,
    target: &mut Target,
    messages: &dyn Messages,
) -> anyhow::Result<Option<Source>> {
    let Some(foreign) = input::read_more(paths, host, target)? else { return Ok(None) };
    let loaded = load(&foreign, target, true);
    let refused = loaded.refusals.iter().filter(|refusal| refusal.when == When::Always);
    let refused = refused.filter(|refusal| refusal.diagnostic.code != systoll_rules::code::Code::Duplicate);
    let refused: Vec<Diagnostic> = refused.map(|refusal| refusal.diagnostic.clone()).collect();
    if !keep_going && !refused.is_empty() {
        let consequence =
            "a guard could hide what these foreign lines stand for\n    fix: mend them, or pass --keep-going";
        return Err(BadInput { consequence: Some(consequence.to_owned()), ..refused.into() }.into());
    }
    refused.iter().chain(&loaded.warnings).for_each(|warning| messages.warn(warning));
    loaded.set.entries.first().context("--foreign: it holds no rule")?;
    Ok(Some(foreign))
}
