//! One line, as the releases of auditctl that a target may have read it.

use super::draft::Request;
use super::line::{self, Parsed};
use super::tokens;
use crate::mask::Mask;
use crate::rule::Rule;
use crate::target::{Form, Target};

/// How the releases of auditctl that a target may have differ on a line.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Disagreement {
    pub some_refuse: bool,
    pub in_calls: bool,
    pub in_more_than_calls: bool,
}

impl Disagreement {
    pub fn is_any(self) -> bool {
        self != Disagreement::default()
    }
}

/// One for each release, the likeliest first.
fn readings(text: &str, target: &Target) -> Vec<Parsed> {
    let tokens = tokens::split(text);
    target.auditctl_releases().into_iter().map(|release| line::parse(text, &tokens, target, release)).collect()
}

/// The likeliest reading. Where the target's release is unknown, it has every call that any would put in its mask.
pub fn parse(text: &str, target: &Target) -> (Parsed, Disagreement) {
    let mut readings = readings(text, target);
    // Until auditctl expands its `perm`, every call enters such a rule, which is the costliest there is. A bundle may
    // narrow it, since it is proved again after an upgrade.
    if let Ok(Some(own)) = &mut readings[0].request
        && (target.later == Some(Form::Bundle) && target.auditctl.is_some())
        && (own.expands_perm && own.rule.mask == Mask::ALL && own.rule.is_on_exit_list())
    {
        own.expands_perm = false;
        readings.truncate(1);
    }
    let mut chosen = readings.remove(readings.iter().position(|parsed| parsed.request.is_ok()).unwrap_or(0));
    let mut found = Disagreement::default();
    for other in readings {
        match (&mut chosen.request, other.request) {
            (Ok(_), Err(_)) => found.some_refuse = true,
            (Ok(Some(request)), Ok(Some(other))) if *request != other => {
                found.some_refuse |= request.verb != other.verb;
                found.in_calls |= request.rule.mask != other.rule.mask;
                found.in_more_than_calls |= request.rule != Rule { mask: request.rule.mask, ..other.rule };
                if target.auditctl.is_none() {
                    request.rule.mask |= other.rule.mask;
                }
            }
            _ => {}
        }
    }
    (chosen, found)
}

/// The rule that a line adds, if every release of auditctl that the target may have takes it so or refuses it.
pub fn rule_of(text: &str, target: &Target) -> Option<Rule> {
    let readings = readings(text, target).into_iter().filter_map(|parsed| parsed.request.ok());
    let readings: Vec<Option<Request>> = readings.collect();
    let first = readings.first()?.clone().filter(|_| readings.iter().all(|other| *other == readings[0]))?;
    Some(first.rule)
}
