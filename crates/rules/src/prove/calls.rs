//! Whether two sets treat one class of calls alike.
//!
//! They do if, for every event, the first match of each list has the same effect, the same hash rules match, and
//! rules that can meet in one call keep their order wherever the order shows. Each way in which that fails is a
//! lead, which goes to the interpreter. A lead that it does not confirm leaves the question open.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::class::{Class, Effect, FilterStage, Item, Scans};
use super::logic::{Bounded, Cond, Region, Sample};
use super::pieces::{Column, Piece, any_matches, first_matches, hash_groups};
use super::search::Search;
use crate::rule::Action;

/// How many unconfirmed leads of one class are followed in the hope of a real difference.
const MAX_LEADS: usize = 12;
/// How many further watches are tried as the third party to a change of order.
const MAX_THIRDS: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Logged {
    /// Only beside a side record.
    IfSideRecord,
    No,
    WithKey(Option<usize>),
}

const NO_MATCH: usize = usize::MAX - 1;
const NO_SUCH_RULE: usize = usize::MAX;

impl Piece<'_> {
    fn effects(&self) -> [Option<Effect>; 2] {
        self.items.map(|item| item.map(|item| item.effect))
    }

    /// For a hash piece, whose two sides never differ in it.
    fn effect(&self) -> Option<Effect> {
        self.effects().into_iter().flatten().next()
    }

    fn stage(&self) -> FilterStage {
        self.items.iter().flatten().next().map_or(FilterStage::First, |item| item.stage)
    }

    fn is_hashed(&self) -> bool {
        matches!(self.stage(), FilterStage::Hash(_))
    }

    fn is_one_sided(&self) -> bool {
        self.items.contains(&None)
    }

    /// Any hash rule is eligible when the list has no match, and one that a set lacks never is.
    fn ranks(&self) -> [usize; 2] {
        self.items.map(|item| item.map_or(if self.is_hashed() { NO_SUCH_RULE } else { NO_MATCH }, |item| item.rank))
    }

    fn outranks(&self, other: &Piece<'_>) -> [bool; 2] {
        [0, 1].map(|side| self.ranks()[side] < other.ranks()[side])
    }
}

fn passes_key_on(effect: Option<Effect>) -> bool {
    effect == Some(Effect { action: Action::Always, key: None })
}

struct Check<'s, 'a, 'r> {
    search: &'s mut Search<'a>,
    class: &'r Class,
    /// What holds for every call of the class.
    base: Region<'r>,
    confirmed: bool,
    leads: usize,
    doubt: Option<[Option<usize>; 2]>,
}

/// How far a class is compared: by the rules that only one set has, or in full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    LoneRules,
    Full,
}

/// Returns whether that has settled the class.
pub fn compare(search: &mut Search<'_>, class: &Class, depth: Depth) -> Bounded<bool> {
    let columns =
        |stage| class.items.each_ref().map(|items| Column::of(items.iter().filter(|item| item.stage == stage)));
    let (first, inline, groups) =
        (columns(FilterStage::First), columns(FilterStage::Inline), hash_groups(&class.items));
    let ignored = search.ignored(class.traits.scans);
    let base = class.traits.region(&mut search.encoder)?.without(&ignored);
    let mut check = Check { search, class, base, confirmed: false, leads: 0, doubt: None };

    if class.traits.lossless && !check.anything_logs(&first)? {
        return Ok(true);
    }
    if depth == Depth::LoneRules {
        check.try_lone_rules(&first, &groups)?;
        return Ok(check.confirmed);
    }
    let logic = &mut check.search.encoder.logic;
    let mut listed = first_matches(logic, &first)?;
    listed.extend(first_matches(logic, &inline)?.into_iter().filter(|piece| piece.items != [None, None]));
    let mut hashed = Vec::new();
    for group in &groups {
        hashed.extend(any_matches(logic, group)?);
    }
    let listed = check.check_effects(listed)?;
    let hashed = check.without_empty(hashed)?;
    check.check_inheritance(&listed, &hashed)?;
    check.check_order(&listed, &hashed, &first[0])?;
    if class.traits.scans != Scans::Once {
        check.check_early_picks(&listed, &hashed, &groups)?;
    }
    if let Some(ranks) = check.doubt.filter(|_| !check.confirmed) {
        search.doubt_about(class, ranks);
    }
    Ok(true)
}

impl<'r> Check<'_, '_, 'r> {
    fn is_settled(&self) -> bool {
        self.confirmed || self.leads >= MAX_LEADS
    }

    fn find(&mut self, region: &Region<'r>) -> Bounded<Option<Sample>> {
        self.search.encoder.logic.find(&region.and(&self.base))
    }

    fn logged(&self, listed: Option<Effect>, hashed: Option<Effect>) -> Logged {
        match hashed.or(listed) {
            Some(Effect { action: Action::Always, key }) => {
                Logged::WithKey(key.or(listed.and_then(|effect| effect.key)))
            }
            Some(_) if !self.class.traits.lossless => Logged::No,
            _ => Logged::IfSideRecord,
        }
    }

    /// What each set logs when this hash piece is picked if it is eligible.
    fn logged_with(&self, listed: &Piece<'_>, hashed: &Piece<'_>) -> [Logged; 2] {
        [0, 1]
            .map(|side| self.logged(listed.effects()[side], hashed.effect().filter(|_| hashed.outranks(listed)[side])))
    }

    /// Asks the interpreter about an event of the region. `None` means that the region is empty.
    fn confirm(&mut self, region: &Region<'r>, earlier: Option<&Region<'r>>) -> Bounded<Option<bool>> {
        let Some(sample) = self.search.plain_sample(&region.and(&self.base))? else { return Ok(None) };
        let earlier = earlier.map(|earlier| self.search.plain_sample(&earlier.and(&self.base))).transpose()?.flatten();
        let confirmed = self.search.confirm(self.class, &sample, earlier.as_ref())?;
        self.confirmed |= confirmed;
        Ok(Some(confirmed))
    }

    fn note_doubt(&mut self, piece: &Piece<'_>) {
        self.leads += 1;
        self.doubt.get_or_insert(piece.items.map(|item| item.map(|item| item.rank)));
    }

    /// Follows a lead about `piece`, and says whether there was anything in the region.
    fn suspect(&mut self, piece: &Piece<'_>, region: &Region<'r>) -> Bounded<bool> {
        if self.is_settled() {
            return Ok(true);
        }
        let confirmed = self.confirm(region, None)?;
        if confirmed == Some(false) {
            self.note_doubt(piece);
        }
        Ok(confirmed.is_some())
    }

    /// Whether an `always` rule of either set can have the last word.
    fn anything_logs(&mut self, first: &'r [Column; 2]) -> Bounded<bool> {
        let is_always = |item: &Item| item.effect.action == Action::Always;
        let mut logs =
            self.class.items.iter().flatten().any(|item| item.stage != FilterStage::First && is_always(item));
        for column in first {
            for position in (0..column.items.len()).filter(|position| is_always(&column.items[*position])) {
                logs = logs || self.find(&column.first_is(Some(position)))?.is_some();
            }
        }
        Ok(logs)
    }

    /// The plainest differences come from a rule that only one set has, in an event that meets nothing else.
    /// Finding them all first makes the report complete, and spares the full comparison.
    fn try_lone_rules(&mut self, first: &'r [Column; 2], groups: &'r [[Column; 2]]) -> Bounded<()> {
        for (own, other) in [(&first[0], &first[1]), (&first[1], &first[0])] {
            let theirs: FxHashSet<(Cond, Effect)> = other.items.iter().map(|item| (item.cond, item.effect)).collect();
            for (position, item) in
                own.items.iter().enumerate().filter(|(_, item)| !theirs.contains(&(item.cond, item.effect)))
            {
                let region = own.first_is(Some(position));
                let Some(sample) = self.find(&region)? else { continue };
                let winner = other.items.iter().find(|item| self.search.encoder.logic.holds(item.cond, &sample));
                if self.logged(winner.map(|item| item.effect), None) != self.logged(Some(item.effect), None)
                    && !self.search.is_full()
                {
                    self.confirm(&region, None)?;
                }
            }
        }
        for (group, side) in groups.iter().filter(|[a, b]| a.conds != b.conds).flat_map(|it| [(it, 0), (it, 1)]) {
            for item in &group[side].items {
                let above = &first[side].conds[..first[side].items.partition_point(|listed| listed.rank < item.rank)];
                if !self.search.is_full() {
                    self.confirm(&Region::of(item.cond).without(&group[1 - side].conds).without(above), None)?;
                }
            }
        }
        Ok(())
    }

    /// The winners of a list must do the same. Returns the pieces that the other checks must look at.
    fn check_effects(&mut self, pieces: Vec<Piece<'r>>) -> Bounded<Vec<Piece<'r>>> {
        let mut kept = Vec::new();
        for piece in pieces {
            let [a, b] = piece.effects();
            let differs = if self.class.traits.scans == Scans::AllAgain {
                a != b
            } else {
                self.logged(a, None) != self.logged(b, None)
            };
            if differs {
                // Where side records do not count, a `never` rule may show only in the operations that it keeps unlogged.
                let operations = self.class.items.iter().flatten().filter(|item| item.stage == FilterStage::Inline);
                for operation in operations.filter(|_| self.class.traits.lossless).take(MAX_LEADS) {
                    if !self.is_settled() {
                        self.confirm(&piece.region.and(&Region::of(operation.cond)), None)?;
                    }
                }
                self.suspect(&piece, &piece.region)?;
            } else {
                kept.push(piece);
            }
        }
        Ok(kept)
    }

    fn without_empty(&mut self, pieces: Vec<Piece<'r>>) -> Bounded<Vec<Piece<'r>>> {
        let mut kept = Vec::new();
        for piece in pieces {
            if !piece.is_one_sided() || self.find(&piece.region)?.is_some() {
                kept.push(piece);
            }
        }
        Ok(kept)
    }

    /// Two `never` rules with different keys are alike until a keyless watch takes the key over.
    fn check_inheritance(&mut self, listed: &[Piece<'r>], hashed: &[Piece<'r>]) -> Bounded<()> {
        let keys_differ = |piece: &&Piece<'_>| {
            let [a, b] = piece.effects().map(|effect| effect.and_then(|effect| effect.key));
            a != b
        };
        for donor in listed.iter().filter(keys_differ) {
            for heir in
                hashed.iter().filter(|heir| passes_key_on(heir.effect()) && heir.outranks(donor).contains(&true))
            {
                self.suspect(donor, &donor.region.and(&heir.region))?;
            }
        }
        Ok(())
    }

    /// Visits every two pieces whose order differs between the sets, where at least one is hashed or lists run again.
    fn check_order(&mut self, listed: &[Piece<'r>], hashed: &[Piece<'r>], list_of_a: &'r Column) -> Bounded<()> {
        let mut pieces: Vec<&Piece<'r>> = listed.iter().chain(hashed).collect();
        pieces.sort_by_key(|piece| piece.ranks());
        // The pieces passed so far by their rank in B: those of the lists, and those of the hash.
        let mut passed: [BTreeMap<usize, Vec<&Piece<'r>>>; 2] = Default::default();
        for piece in pieces {
            let rank_in_b = piece.ranks()[1];
            let lists_count = piece.is_hashed() || self.class.traits.scans == Scans::AllAgain;
            let rivals = passed.iter().skip(usize::from(!lists_count)).flat_map(|kind| kind.range(rank_in_b..));
            for other in rivals.filter(|(rank, _)| **rank > rank_in_b).flat_map(|(_, pieces)| pieces) {
                if self.is_settled() {
                    return Ok(());
                }
                self.search.encoder.logic.spend(1)?;
                let (x, y) = if piece.is_hashed() { (*other, piece) } else { (piece, *other) };
                match self.class.traits.scans {
                    Scans::Once if x.is_hashed() => self.check_swap_in_hash(x, y, list_of_a)?,
                    Scans::Once => self.check_eligibility(x, y, hashed)?,
                    _ => self.check_swap_across_scans(x, y, hashed)?,
                }
            }
            passed[usize::from(piece.is_hashed())].entry(rank_in_b).or_default().push(piece);
        }
        Ok(())
    }

    /// Two watches can be on one file, and then their order in its bucket decides.
    fn check_swap_in_hash(&mut self, x: &Piece<'r>, y: &Piece<'r>, list_of_a: &'r Column) -> Bounded<()> {
        // A rule that one set lacks, or that the list outranks in A, is dealt with as a matter of eligibility.
        if self.logged(None, x.effect()) != self.logged(None, y.effect()) && !x.is_one_sided() && !y.is_one_sided() {
            let lower = x.ranks()[0].max(y.ranks()[0]);
            let above = &list_of_a.conds[..list_of_a.items.partition_point(|item| item.rank < lower)];
            self.suspect(x, &x.region.and(&y.region).without(above))?;
        }
        Ok(())
    }

    /// A hash rule is eligible in one set only. That is harmless if it logs what the list's winner would,
    /// and no other hash rule, which it could keep from being picked, logs anything else.
    fn check_eligibility(&mut self, listed: &Piece<'r>, watch: &Piece<'r>, hashed: &[Piece<'r>]) -> Bounded<()> {
        let mut both = listed.region.and(&watch.region);
        both.outside.extend(&watch.outranked_by);
        let [a, b] = self.logged_with(listed, watch);
        if a != b {
            self.suspect(watch, &both)?;
        } else if self.find(&both)?.is_some() {
            self.search.encoder.logic.spend(hashed.len())?;
            for third in hashed {
                if self.logged_with(listed, third) != [a, a] {
                    self.suspect(watch, &both.and(&third.region))?;
                }
            }
        }
        Ok(())
    }

    /// With several scans the two rules need not match at the same moment, so disjoint fields do not help.
    fn check_swap_across_scans(&mut self, x: &Piece<'r>, y: &Piece<'r>, hashed: &[Piece<'r>]) -> Bounded<()> {
        let effect = y.effect();
        let are_alike = if x.is_hashed() { x.effect() == effect } else { x.effects() == [effect; 2] };
        if !y.is_hashed() && are_alike && x.stage() == y.stage() {
            return Ok(());
        }
        self.search.encoder.logic.spend(hashed.len())?;
        let never_logs =
            |piece: &Piece<'_>| piece.effects().iter().flatten().all(|effect| effect.action == Action::Never);
        // Where the hash holds only `never` rules, nothing is logged whichever of the two comes first.
        let hash_only_drops = self.class.traits.scans == Scans::HashAgain && hashed.iter().all(never_logs);
        if hash_only_drops && !x.is_hashed() && never_logs(x) && (self.class.traits.lossless || !x.is_one_sided()) {
            return Ok(());
        }
        // Two rules with one effect are interchangeable, unless one can use up the pick of a higher third.
        let outranks_either =
            |third: &&Piece<'_>| third.outranks(x).contains(&true) || third.outranks(y).contains(&true);
        let thirds: Vec<&Piece<'r>> =
            hashed.iter().filter(|third| third.effect() != effect).filter(outranks_either).take(MAX_THIRDS).collect();
        if y.is_hashed() && are_alike && thirds.is_empty() && x.stage() != FilterStage::Inline {
            return Ok(());
        }
        if self.find(&x.region)?.is_none() || self.find(&y.region)?.is_none() {
            return Ok(());
        }
        let both = x.region.and(&y.region);
        for region in [both.clone()].into_iter().chain(thirds.iter().map(|third| both.and(&third.region))) {
            if self.confirm(&region, None)? == Some(true) {
                return Ok(());
            }
        }
        for (last, earlier) in [(x, y), (y, x)].into_iter().filter(|_| self.class.traits.scans == Scans::AllAgain) {
            if self.confirm(&last.region, Some(&earlier.region))? == Some(true) {
                return Ok(());
            }
        }
        self.note_doubt(y);
        Ok(())
    }

    /// An early scan picks one hash rule before any list has had its say. So even a rule that is never eligible
    /// at the end can hand its key to a keyless winner, or use up a pick that another rule would have had.
    fn check_early_picks(
        &mut self,
        listed: &[Piece<'r>],
        hashed: &[Piece<'r>],
        groups: &'r [[Column; 2]],
    ) -> Bounded<()> {
        let mut extra: Vec<Piece<'r>> = hashed.iter().filter(|piece| piece.is_one_sided()).cloned().collect();
        for (side, column) in
            groups.iter().filter(|[a, b]| a.conds != b.conds).flat_map(|group| group.iter().enumerate())
        {
            for (position, item) in column.items.iter().enumerate() {
                let items = std::array::from_fn(|index| (index == side).then_some(*item));
                let twice = column.conds[..position]
                    .iter()
                    .map(|twin| Region { within: vec![*twin, item.cond], outside: Vec::new() });
                extra.extend(twice.map(|region| Piece { items, region, outranked_by: Vec::new() }));
            }
        }
        let extra = self.without_empty(extra)?;
        if extra.is_empty() {
            return Ok(());
        }
        let mut winners = Vec::new();
        for piece in listed {
            winners.extend(self.find(&piece.region)?.map(|_| piece));
        }
        let can_win = |rival: &&Piece<'_>| winners.iter().any(|winner| rival.outranks(winner).contains(&true));
        for piece in &extra {
            self.search.encoder.logic.spend(listed.len() + hashed.len())?;
            let keyless = winners.iter().copied().filter(|winner| winner.effects().into_iter().any(passes_key_on));
            let rivals = hashed.iter().filter(|rival| rival.effect() != piece.effect()).filter(can_win);
            for other in keyless.chain(rivals).take(MAX_LEADS) {
                if !self.suspect(piece, &piece.region.and(&other.region))? {
                    self.note_doubt(piece);
                }
            }
        }
        Ok(())
    }
}
