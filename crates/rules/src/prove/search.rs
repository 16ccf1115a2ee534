//! The state of one comparison: the encoded sets, and the differences and doubts found so far.

use std::collections::{BTreeMap, BTreeSet};

use super::class::{Class, Scans, Traits};
use super::encode::Encoder;
use super::logic::{Atom, Bounded, Cond, Region, Sample, Word};
use super::proof::{Change, Difference, Group};
use super::witness::{VariantBuilder, Vocabulary, Witness};
use crate::abi::Abi;
use crate::calls::{CallTable, PermTest};
use crate::event::{Event, Process, Trigger, record};
use crate::interpret::{Interpreter, Outcome};
use crate::rule::{Attr, Field, Op, Perm, Rule};
use crate::set::{Dependency, RuleSet};

/// The search for more differences ends at this many.
const MAX_DIFFERENCES: usize = 60;
/// Likewise for losses, each of which is a required rule that someone has to add.
const MAX_LOSSES: usize = 500;

/// Calls that make a natural example, best first.
const EXAMPLE_CALLS: &str = "openat open execve chmod unlink rename write connect read";
/// Likewise where an io_uring operation runs inside the call.
const URING_EXAMPLE_CALLS: &str = "io_uring_enter vfork clone ioctl";
const EACCES: u32 = 13u32.wrapping_neg();

/// A comparison in progress.
pub struct Search<'a> {
    pub encoder: Encoder,
    pub sets: [&'a RuleSet; 2],
    pub tables: &'a [CallTable; 2],
    pub vocabulary: Vocabulary,
    /// A process that both task lists leave to the exit rules.
    pub forked_as: Option<Process>,
    /// Set where they leave none, and only processes older than the rules get that far.
    pub forked_before_load: bool,
    /// Where both exclude lists drop every record of a syscall.
    pub silenced: Cond,
    /// What a plain example has if it can, most important first.
    pub preferences: Vec<Cond>,
    /// Each with how far-fetched its example is.
    pub differences: BTreeMap<Group, (Difference, u32)>,
    pub doubts: Vec<String>,
    /// Whether a difference counts only if the second set has no trace of an event that the first logs.
    pub only_losses: bool,
}

impl<'a> Search<'a> {
    pub fn new(sets: [&'a RuleSet; 2], tables: &'a [CallTable; 2]) -> Bounded<Search<'a>> {
        let mut encoder = Encoder::new(&sets)?;
        let logic = &mut encoder.logic;
        let mut preferences = Perm::ALL
            .letters()
            .map(|letter| logic.not_atom(Atom::KernelAddsClass(letter)))
            .collect::<Bounded<Vec<_>>>()?;
        let with_exe = sets.iter().flat_map(|set| set.rules()).filter(|rule| rule.is_hashed() && rule.exe().is_some());
        for path in with_exe.filter_map(Rule::watched_path) {
            preferences.push(logic.not_atom(Atom::ExeRebound(path.to_owned()))?);
        }
        preferences.extend([logic.not_atom(Atom::NeverReturns)?, logic.not_atom(Atom::WideResult)?]);
        preferences.extend([
            logic.compare(Word::Attr(Attr::Exit), Op::Eq, 0)?,
            logic.compare(Word::Attr(Attr::Exit), Op::Eq, EACCES)?,
        ]);
        for family in [&Attr::USER_IDS[..4], &Attr::GROUP_IDS] {
            for pair in family.windows(2).rev() {
                preferences.push(logic.equal(pair[0], pair[1])?);
            }
        }
        let compared =
            sets.iter().flat_map(|set| set.rules()).flat_map(|rule| &rule.fields).filter_map(|field| match field {
                Field::Compare { left, right, .. } if right.is_of_name() => Some(*left),
                _ => None,
            });
        for id in compared.collect::<BTreeSet<_>>() {
            preferences.push(logic.not_atom(Atom::Owner(id, Op::Ne))?);
        }
        let (vocabulary, differences) = (Vocabulary::of(&sets), BTreeMap::new());
        Ok(Search {
            encoder,
            sets,
            tables,
            vocabulary,
            forked_as: None,
            forked_before_load: false,
            silenced: Cond::FALSE,
            preferences,
            differences,
            doubts: Vec::new(),
            only_losses: false,
        })
    }

    pub fn is_full(&self) -> bool {
        self.differences.len() >= if self.only_losses { MAX_LOSSES } else { MAX_DIFFERENCES }
    }

    /// Valuations in which no difference can show.
    pub fn ignored(&self, scans: Scans) -> Vec<Cond> {
        // An io_uring operation can run under credentials that the exclude list lets through.
        let silenced = (scans != Scans::AllAgain).then_some(self.silenced);
        self.encoder.impossible.iter().copied().chain(silenced).collect()
    }

    pub fn plain_sample(&mut self, region: &Region<'_>) -> Bounded<Option<Sample>> {
        self.encoder.logic.find_preferring(region, &self.preferences)
    }

    pub fn witness(&mut self, sample: &Sample) -> Bounded<Witness> {
        let mut witness = Witness::read(&mut self.encoder, &self.vocabulary, sample)?;
        witness.system.forked_before_load = self.forked_before_load;
        Ok(witness)
    }

    pub fn interpreters(&self) -> [Interpreter<'a>; 2] {
        self.sets.map(|set| Interpreter { set, tables: self.tables })
    }

    /// A type of side record that neither set excludes for this process.
    pub fn side_record(&self, witness: &Witness) -> Option<u32> {
        let is_written = |kind: &u32| {
            let event = witness.with_trigger(Trigger::Record(*kind), None);
            self.interpreters().iter().all(|interpreter| interpreter.run(&event).decided_by.is_none())
        };
        [record::AVC, record::LOGIN].into_iter().find(is_written)
    }

    /// Whether some event that this valuation stands for is logged differently. If so, it is recorded.
    pub fn confirm(&mut self, class: &Class, sample: &Sample, earlier: Option<&Sample>) -> Bounded<bool> {
        let witness = self.witness(sample)?;
        let earlier = earlier.map(|sample| self.witness(sample)).transpose()?;
        let traits = &class.traits;
        let nr = traits.abi.map_or(0, |abi| example_call(abi, &class.calls));
        if self.is_speculative(traits, nr, witness.system.added_classes) {
            return Ok(false);
        }
        let side_record = self.side_record(&witness).filter(|_| !traits.lossless);
        let builder = VariantBuilder {
            vocabulary: &self.vocabulary,
            traits,
            nr,
            forked_as: self.forked_as.as_ref(),
            side_record,
        };
        for mut variant in builder.variants(&witness, earlier.as_ref()) {
            if let Trigger::Call(call) = &mut variant.event.trigger
                && !call.inline_ops.is_empty()
            {
                call.nr = first_named(call.abi, URING_EXAMPLE_CALLS, &class.calls).unwrap_or(nr);
            }
            let calls = traits.abi.map(|abi| class.calls.iter().map(move |nr| (abi, *nr)));
            let oddness = variant.oddness + traits.abi.map_or(4, |abi| unnaturalness(abi, nr, &variant.event));
            if self.replay(variant.event, calls.into_iter().flatten().collect(), oddness)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the event needs a kernel that classes a call as none that we know does.
    fn is_speculative(&self, traits: &Traits, nr: u32, added: Perm) -> bool {
        let table = self.tables.iter().find(|table| Some(table.abi) == traits.abi);
        matches!(table.map(|table| table.perm_test(nr)), Some(PermTest::Class { later, .. }) if !later.contains(added))
    }

    /// Runs an event under both sets, and records it if they log it differently.
    pub fn replay(&mut self, event: Event, calls: Vec<(Abi, u32)>, oddness: u32) -> Bounded<bool> {
        self.encoder.logic.spend(self.sets.iter().map(|set| 2 * set.entries.len()).sum())?;
        let outcomes = self.interpreters().map(|interpreter| interpreter.run(&event));
        Ok(self.record(event, outcomes, calls, oddness))
    }

    pub fn record(&mut self, event: Event, outcomes: [Outcome; 2], calls: Vec<(Abi, u32)>, oddness: u32) -> bool {
        let change = if self.only_losses {
            loses_event(&event, &outcomes).then_some(Change::Lost)
        } else {
            Change::between(&outcomes)
        };
        // Whether the kernel has a feature is one fact that is unknown, and not a state that a host can come into.
        let is_supposed = event.system.missing.iter().any(|dep| matches!(dep, Dependency::Kernel(_)));
        let Some(change) = change.filter(|_| !is_supposed) else { return false };
        let group = (change, outcomes.each_ref().map(|outcome| outcome.decided_by));
        let mut found = (Difference { change, event, outcomes, calls: calls.into_iter().collect() }, oddness);
        if let Some(mut known) = self.differences.remove(&group) {
            if known.1 <= oddness {
                std::mem::swap(&mut known, &mut found);
            }
            found.0.calls.extend(known.0.calls);
        }
        self.differences.insert(group, found);
        true
    }

    pub fn doubt(&mut self, doubt: String) {
        if !self.doubts.contains(&doubt) {
            self.doubts.push(doubt);
        }
    }

    pub fn doubt_about(&mut self, class: &Class, ranks: [Option<usize>; 2]) {
        let lines = self.sets.iter().zip(ranks).filter_map(|(set, rank)| set.entries[rank?].lines.first());
        let places: Vec<String> = lines.map(|line| line.place()).collect();
        let call = class.traits.abi.map_or("io_uring workers".to_owned(), |abi| {
            format!("{} on {abi}", abi.show_call(example_call(abi, &class.calls)))
        });
        let rules = if places.is_empty() { "the rules".to_owned() } else { places.join(" and ") };
        if !self.doubts.iter().any(|doubt| doubt.starts_with(&format!("{rules} "))) {
            self.doubt(format!(
                "{rules} may act differently for {call}, but no event was found that shows it on a known kernel"
            ));
        }
    }
}

fn loses_event(event: &Event, [a, b]: &[Outcome; 2]) -> bool {
    let heads = match event.trigger {
        Trigger::UserMessage(kind) | Trigger::Record(kind) => [kind; 2],
        _ => [record::SYSCALL, record::URINGOP],
    };
    let mut steps = a.written.iter().zip(&b.written);
    steps.any(|(a, b)| heads.iter().any(|head| a.records.contains(head) && !b.records.contains(head)))
}

fn first_named(abi: Abi, names: &str, calls: &[u32]) -> Option<u32> {
    names.split(' ').filter_map(|name| abi.call_number(name)).find(|nr| calls.contains(nr))
}

fn example_call(abi: Abi, calls: &[u32]) -> u32 {
    let natural = first_named(abi, EXAMPLE_CALLS, calls);
    natural.or_else(|| calls.iter().copied().find(|nr| abi.call_name(*nr).is_some())).unwrap_or(calls[0])
}

/// Among equally plain examples, a familiar call that takes as many paths as the event has reads best.
fn unnaturalness(abi: Abi, nr: u32, event: &Event) -> u32 {
    let name = abi.call_name(nr).unwrap_or("?");
    let has_spare_names = event.work().is_some_and(|work| work.names.len() > 1) && !name.starts_with("rename");
    2 * u32::from(has_spare_names)
        + u32::from(abi.is_32_bit())
        + u32::from(!EXAMPLE_CALLS.split(' ').any(|known| known == name))
}
