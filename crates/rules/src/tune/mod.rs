//! The main job: rewrite, write out, read back, prove.

mod job;
mod notes;

use std::collections::HashSet;

use crate::calls::CallTable;
use crate::cost::Model;
use crate::guard::{Level, Policy};
use crate::keep::{self, Keep, Listed};
use crate::load::{Load, load};
use crate::passes::{Pass, Rewriter, Rewritten};
use crate::prove::{ProofScope, Prover, Question};
use crate::rule::Rule;
use crate::set::RuleSet;
use crate::source::Source;
use crate::target::{Form, Target};
use crate::workload::{Price, Toll, Usage};
use crate::{emit, preconditions};

pub use job::{Job, Summary, Tuned};
pub use notes::{assumptions, cautions_on_kernel, unchecked_kernel_caution};

/// The source as a later load may find it, which is what the passes work on.
struct LaterLoad {
    target: Target,
    load: Load,
    /// With the rules marked that must stay.
    marked: RuleSet,
    tables: [CallTable; 2],
}

impl Job<'_> {
    pub fn scope(&self) -> ProofScope {
        ProofScope::of_tuning(self.form, self.only_this_kernel)
    }

    fn later_load(&self) -> LaterLoad {
        let target = self.target.at_later_load(self.form);
        let load = load(self.source, &target, self.keep_going);
        let marked = self.keep.marked(&load.set, &target);
        let all = keep::beside(marked.clone(), self.keep.foreign.as_ref(), &target);
        let tables = CallTable::for_rules(self.policy.call_tables(&target, self.scope().kernels()), all.rules());
        LaterLoad { target, load, marked, tables }
    }

    /// Gives `work` a way to rewrite the source without some passes.
    fn with_rewriter<T>(&self, later: &LaterLoad, work: impl FnOnce(&dyn Fn(&[Pass]) -> Rewritten) -> T) -> T {
        // The passes see the foreign rules, and cannot change them or lean on them.
        let all = keep::beside(later.marked.clone(), self.keep.foreign.as_ref(), &later.target);
        let model = Model::new(&all, self.target, &later.tables, self.calibration);
        let rewriter = Rewriter::new((!self.allows_dearer).then_some(&all), &later.tables, &model, self.workload);
        // It rests on which calls are in no perm class, and a plain file outlives the kernels where that is known.
        let fits_form = |pass: &Pass| *pass != Pass::FuseByPerm || self.form == Form::Bundle;
        work(&|withdrawn| {
            let passes: Vec<Pass> =
                self.passes.iter().copied().filter(|pass| fits_form(pass) && !withdrawn.contains(pass)).collect();
            let rewrite = |workload| {
                let mut rewritten = rewriter.run(&all, &passes, self.policy, workload);
                rewritten.set.entries.retain(|entry| !keep::is_foreign(entry));
                rewritten
            };
            // The passes are greedy, so now and then the usual way serves a workload better than its own.
            let price = |rewritten: &Rewritten| Price::of(self.workload, &rewritten.set, &model).total().ns();
            let (usual, own) = (rewrite(&[]), (!self.workload.is_empty()).then(|| rewrite(self.workload)));
            own.filter(|own| price(own) < price(&usual)).unwrap_or(usual)
        })
    }

    /// The error is what kept even an unchanged copy from being proved.
    pub fn run(&self) -> Result<Tuned, Vec<String>> {
        let later = &self.later_load();
        self.with_rewriter(later, |rewrite| {
            let mut first_obstacles: Vec<String> = later.load.set.doubt.iter().cloned().collect();
            if first_obstacles.is_empty() {
                // If the proof fails, a pass has gone wrong or gone beyond the prover. Find one to do without.
                let full = rewrite(&[]);
                let active: Vec<Pass> = full.changes.iter().filter(|pass| *pass.1 > 0).map(|pass| *pass.0).collect();
                let fallbacks = active.chunks(1).map(|withdrawn| (rewrite(withdrawn), withdrawn));
                for (rewritten, withdrawn) in [(full, &[][..])].into_iter().chain(fallbacks) {
                    let body = emit::body(&rewritten.set, self.target, &later.tables);
                    let tuned = self.present(later, rewritten, &body)?;
                    match self.prove(&later.target, &later.marked, &tuned.text) {
                        Ok(()) => {
                            return Ok(Tuned {
                                withdrawn: withdrawn.to_vec(),
                                withdrawn_for: first_obstacles,
                                ..tuned
                            });
                        }
                        Err(obstacles) if first_obstacles.is_empty() => first_obstacles = obstacles,
                        Err(_) => {}
                    }
                }
            }
            // The very same lines meet every later change alike, so today's proof is enough.
            let tuned = self.present(later, rewrite(self.passes), &self.source.text())?;
            self.prove(self.target, &self.load.set, &tuned.text)?;
            Ok(Tuned { withdrawn: self.passes.to_vec(), withdrawn_for: first_obstacles, ..tuned })
        })
    }

    /// What tuning would come to, as it loads today. It is not proved.
    fn estimate(&self) -> Option<RuleSet> {
        let later = &Some(self.later_load()).filter(|later| later.load.set.doubt.is_none())?;
        let set = self.with_rewriter(later, |rewrite| rewrite(&[]).set);
        let text = Source::from_text("", &emit::body(&set, self.target, &later.tables)).ok()?;
        Some(load(&text, self.target, true).set)
    }

    /// An estimate for the other form.
    pub fn if_in_other_form(&self) -> Option<RuleSet> {
        Job { form: if self.form == Form::File { Form::Bundle } else { Form::File }, ..*self }.estimate()
    }

    /// An estimate for `--guard wide`, unless that is the level.
    pub fn if_wide(&self) -> Option<RuleSet> {
        let wide = Policy { level: Level::Wide, ..self.policy.clone() };
        (self.policy.level != Level::Wide).then(|| Job { policy: &wide, ..*self }.estimate())?
    }

    /// An estimate for a set that keeps no listing, if this one does.
    pub fn if_unlisted(&self) -> Option<RuleSet> {
        let keep = Keep { listed: Listed::None, ..self.keep.clone() };
        self.keep.keeps_listing().then(|| Job { keep: &keep, ..*self }.estimate())?
    }

    fn with_model<T>(&self, work: impl FnOnce(&Model<'_>) -> T) -> T {
        let tables = self.policy.call_tables(self.target, self.scope().kernels());
        work(&Model::new(&self.load.set, self.target, &tables, self.calibration))
    }

    /// Of the source or a result of this job, as it loads today.
    pub fn summary(&self, set: &RuleSet) -> Summary {
        self.with_model(|model| Summary::of(set, model))
    }

    /// What the workload pays under such a set.
    pub fn price(&self, set: &RuleSet, has_fast_path: bool) -> Price {
        self.with_model(|model| Price::of(self.workload, set, &model.clone().with_fast_path(has_fast_path)))
    }

    /// Of a second of the workload, or else of one of each hot call. Each side may have the fast path.
    pub fn toll(&self, after: &RuleSet, fast_paths: [bool; 2]) -> Toll {
        let hot = Usage::of_hot_calls(self.target.machine.native());
        let job = Job { workload: if self.workload.is_empty() { &hot } else { self.workload }, ..*self };
        Toll {
            before: job.price(&self.load.set, fast_paths[0]).total(),
            after: job.price(after, fast_paths[1]).total(),
        }
    }

    /// Nothing of the passes is trusted here: the text is loaded afresh. `original` is the source for this target.
    fn prove(&self, target: &Target, original: &RuleSet, text: &str) -> Result<(), Vec<String>> {
        let output = read_back(text)?;
        let reloaded = load(&output, target, false).set;
        if reloaded.settings != original.settings {
            return Err(vec!["the control lines did not survive".to_owned()]);
        }
        let written: HashSet<&Rule> = reloaded.rules().collect();
        if let Some(lost) = original.entries.iter().find(|entry| entry.verbatim && !written.contains(&entry.rule)) {
            return Err(vec![format!("{} was to stay as written", lost.lines[0].place())]);
        }
        // A listing stands for the rule file that it was read as.
        let source = Source { lines: self.source.lines.clone(), warnings: Vec::new() };
        let prover = Prover { target, policy: self.policy, scope: self.scope() };
        let keep_going = [self.keep_going, false];
        let objections = prover
            .ask_of_sources(Question::Same, [&source, &output], keep_going, self.keep.foreign.as_ref())
            .objections();
        if objections.is_empty() { Ok(()) } else { Err(objections) }
    }

    /// It fails if the text would not load today.
    fn present(&self, later: &LaterLoad, rewritten: Rewritten, body: &str) -> Result<Tuned, Vec<String>> {
        let Rewritten { set, changes, dropped, trimmed, guarded, has_forgone_guard } = rewritten;
        let lossy = guarded - self.policy.quiet_calls(&later.tables).native();
        let mut tuned = Tuned {
            text: String::new(),
            loaded: RuleSet::default(),
            changes,
            dropped,
            trimmed,
            withdrawn: Vec::new(),
            withdrawn_for: Vec::new(),
            guarded,
            lossy,
            has_forgone_guard,
            cautions: notes::cautions(self, guarded, lossy),
            assumptions: assumptions(
                &Prover { target: &later.target, policy: self.policy, scope: self.scope() },
                self.keep.foreign.is_some(),
            ),
            facts_relied_on: preconditions::directories_of(&set)
                .iter()
                .map(|path| format!("{path} is a directory"))
                .collect(),
            set,
        };
        // Lines that may not load are still in the output, so it must go on past them as the source was read to.
        let relies_on_keep_going = self.keep_going && {
            let strictly = load(self.source, &later.target, false);
            strictly.set.hard_deps != later.load.set.hard_deps
                || strictly.refusals.iter().any(|refusal| !refusal.skipped)
        };
        let go_on = if relies_on_keep_going { "-i\n" } else { "" };
        tuned.text = notes::header(self, &later.load, &tuned) + go_on + body;
        let today = load(&read_back(&tuned.text)?, self.target, false);
        match today.stop() {
            Some(refusal) => Err(vec![refusal.diagnostic.to_string()]),
            None => Ok(Tuned { loaded: today.set, ..tuned }),
        }
    }
}

fn read_back(text: &str) -> Result<Source, Vec<String>> {
    Source::from_text("the tuned rules", text).map_err(|errors| errors.iter().map(ToString::to_string).collect())
}
