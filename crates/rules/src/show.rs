//! What a kernel holds, as a rule file that loads the very same.

use std::collections::HashSet;

use crate::emit::{comment, rule_text};
use crate::load::rule_of;
use crate::mask::Mask;
use crate::rule::Rule;
use crate::set::{Setting, Settings};
use crate::source::Source;
use crate::target::Target;

/// A kernel's rules and settings, written as a rule file.
pub struct Shown {
    pub text: String,
    /// The line of each rule, unless no line can say it.
    pub lines: Vec<Option<String>>,
}

impl Shown {
    /// `None` stands for a rule that is newer than this program. Each line is read back before it is trusted.
    pub fn of(rules: &[Option<Rule>], settings: &Settings, target: &Target) -> Shown {
        let setting =
            |option: Setting, value: Option<u32>| value.map_or_else(String::new, |value| format!("{option} {value}\n"));
        let mut text = "-D\n".to_owned()
            + &setting(Setting::BacklogLimit, settings.backlog_limit)
            + &setting(Setting::Failure, settings.failure)
            + &setting(Setting::RateLimit, settings.rate_limit)
            + &setting(Setting::BacklogWaitTime, settings.backlog_wait_time)
            + if settings.loginuid_immutable { "--loginuid-immutable\n\n" } else { "\n" };
        let lines: Vec<Option<String>> = rules.iter().map(|rule| faithful_line(rule.as_ref()?, target)).collect();
        let mut written = HashSet::new();
        for (rule, line) in rules.iter().zip(&lines) {
            text += &match (rule, line) {
                (_, Some(line)) if written.insert(line) => format!("{line}\n"),
                // Only `-A` gets a rule in twice, and the second never decides anything.
                (_, Some(line)) => comment(&format!("Loaded a second time: {line}")),
                (Some(rule), None) => {
                    comment(&format!("LEFT OUT, as no line loads it exactly: {}", rule_text(rule, target.machine)))
                }
                (None, None) => comment("LEFT OUT: a rule with a list or a field that is newer than systoll."),
            };
        }
        if !rules.is_empty() {
            text.push('\n');
        }
        Shown { text: text + &setting(Setting::Enabled, settings.enabled), lines }
    }

    pub fn left_out(&self) -> usize {
        self.lines.iter().filter(|line| line.is_none()).count()
    }
}

fn faithful_line(rule: &Rule, target: &Target) -> Option<String> {
    // Only two lists have masks, and other loaders leave the rest as they please.
    let meaning = |rule: &Rule| Rule {
        mask: if rule.list.is_prioritised() { rule.mask } else { Mask::EMPTY },
        ..rule.resolved()
    };
    let line = rule_text(rule, target.machine);
    // The replacement character stands for bytes that were not UTF-8. A line that is too long would be read as two.
    let is_text = !line.contains(char::REPLACEMENT_CHARACTER)
        && Source::from_text("", &line).is_ok_and(|read| matches!(&read.lines[..], [only] if only.text == line));
    (is_text && meaning(&rule_of(&line, target)?) == meaning(rule)).then_some(line)
}
