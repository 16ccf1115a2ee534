//! `audit explain`.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use systoll_formats::audit_log::{Log, gunzipped};
use systoll_host::{BadInput, Host, input, loading};
use systoll_linux::bounded::{Bounded, is_past_limit, past_limit};
use systoll_rules::calls::{CallTable, Kernels};
use systoll_rules::explain::{Answer, Explainer, LoggedEvent, PartialEvent};
use systoll_rules::load::{Refusal, load};
use systoll_rules::source::MAX_BYTES;
use systoll_rules::target::{Platform, Target};
use systoll_store::Printed;
use systoll_text::units::size;
use systoll_text::{Messages, printable};

const MAX_EVENTS: usize = 10_000;

/// The result of `audit explain`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Answers {
    pub target: Platform,
    /// In the order of their first records.
    pub events: Vec<Answer>,
    pub refused: Vec<Refusal>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub lists_all: bool,
}

impl Printed for Answers {
    const KIND: &str = "audit-explain";
}

/// The rules that events are explained under, which are one set however many paths they have.
pub struct Job<'a> {
    pub rules: &'a [PathBuf],
    pub keep_going: bool,
    /// Whether no case and no candidate is left out.
    pub lists_all: bool,
    pub host: &'a Host,
}

impl Job<'_> {
    /// For one event in words. Its names of calls and accounts are the target's, so `describe` is given that.
    pub fn of_event(
        &self,
        describe: impl FnOnce(&Target) -> Result<PartialEvent, String>,
        messages: &dyn Messages,
    ) -> anyhow::Result<Answers> {
        let answer = |explainer: &Explainer<'_>, target: &Target, tables: &[CallTable; 2]| {
            let mut event = describe(target).map_err(anyhow::Error::msg)?;
            event.complete(tables).map_err(anyhow::Error::msg)?;
            Ok(vec![explainer.answer(&event, self.lists_all)])
        };
        self.run(answer, messages)
    }

    /// For the events of a log. `prompt` runs once the rules are found sound, just before the log is read.
    pub fn of_records(&self, log: &Path, prompt: impl FnOnce(), messages: &dyn Messages) -> anyhow::Result<Answers> {
        ensure!(
            log != Path::new("-") || self.rules.iter().all(|path| path != log),
            "standard input holds the rules, so give the event with --records FILE or --syscall"
        );
        let answer = |explainer: &Explainer<'_>, target: &Target, _: &[CallTable; 2]| {
            prompt();
            let events = read_records(log, target, messages)?;
            Ok(events.iter().map(|event| explainer.answer_logged(event, self.lists_all)).collect())
        };
        self.run(answer, messages)
    }

    fn run(
        &self,
        answer: impl FnOnce(&Explainer<'_>, &Target, &[CallTable; 2]) -> anyhow::Result<Vec<Answer>>,
        messages: &dyn Messages,
    ) -> anyhow::Result<Answers> {
        let (sources, target) = input::read_sets(&input::or_default(self.rules, self.host), self.host)?;
        let load = load(&input::join(sources)?, &target, self.keep_going);
        let tables = target.call_tables(Kernels::Target);
        let events = answer(&Explainer::new(&load.set, &target, &tables, self.host), &target, &tables)?;
        loading::warn_of_refusals(&load, messages);
        let stop = load.stop().map(|stop| {
            format!(
                "The load stops at {}, so no later line counts; --keep-going reads on.",
                stop.diagnostic.line.place()
            )
        });
        let off = (load.set.settings.enabled == Some(0))
            .then(|| "`-e 0` turns auditing off, so nothing is logged.".to_owned());
        let notes = stop.into_iter().chain(off).collect();
        Ok(Answers {
            target: Platform::from(&target),
            events,
            refused: load.refusals,
            notes,
            lists_all: self.lists_all,
        })
    }
}

fn read_records(path: &Path, target: &Target, messages: &dyn Messages) -> anyhow::Result<Vec<LoggedEvent>> {
    let name = input::name_of(path);
    let too_much = "`systoll audit log --rules RULES LOG` ties each event of a whole log to its rule, and `ausearch -k KEY` picks a few";
    let read = || {
        let mut file = Bounded::named(path, MAX_BYTES as u64)?;
        let mut text = gunzipped(&mut file)?.take(MAX_BYTES as u64 + 1);
        let log = Log::read(&mut text)?;
        if text.limit() == 0 {
            Err(past_limit(format!("it unpacks to more than {}", size(MAX_BYTES as u64))))
        } else {
            Ok(log)
        }
    };
    let log = match read() {
        Ok(log) => log,
        Err(error) if is_past_limit(&error) => bail!("{name}: {error}; {too_much}"),
        Err(error) => {
            return Err(anyhow!(BadInput::from(input::unreadable(path, &error))).context("cannot read the records"));
        }
    };
    let events = log.events();
    match events.len() {
        0 if log.flaws.has_nul => bail!("{name} has no audit records: {}", log.flaws.why_empty()),
        0 => bail!("{name} has no audit records; {}, or use --syscall", log.flaws.why_empty()),
        1..=MAX_EVENTS => {}
        _ => bail!("{name} has more than {MAX_EVENTS} events, which is systoll's limit; {too_much}"),
    }
    let (mut logged, mut mistakes) = (Vec::new(), Vec::new());
    for event in events {
        match LoggedEvent::read(event, target) {
            Ok(event) => logged.push(event),
            Err(cause) => mistakes.push(format!("{name}:{}: {cause}", event.position().line)),
        }
    }
    mistakes.extend(log.flaws.warnings(&name));
    ensure!(!logged.is_empty(), "{}", mistakes.join("\n"));
    mistakes.iter().for_each(|mistake| messages.warn(&printable(mistake)));
    Ok(logged)
}
