//! Decision diagrams over the variables of an event, and the search for an event in a region of them.

use std::cell::OnceCell;
use std::rc::Rc;

use biodivine_lib_bdd::{Bdd, BddNode, BddPointer, BddVariable, BddVariableSet, op_function};
use rustc_hash::FxHashMap;

use super::forced::Forced;
pub use super::forced::Sample;
use crate::event::ordinary;
use crate::rule::{Attr, Field, LabelTest, Op, Perm};
use crate::set::Dependency;

/// The most nodes that one diagram may have.
const MAX_NODES: usize = 200_000;
/// The most work that one proof may do, in nodes built. It is a count, so the verdict does not depend on the machine.
const MAX_WORK: usize = 60_000_000;
/// The most that is left to do once the verdict is known.
const LAST_WORK: usize = 3_000_000;
/// Rules that are merged mostly lie within so many of each other.
pub const NEIGHBOURS: usize = 8;

/// The error of a proof that has outgrown its limits.
#[derive(Debug)]
pub struct TooLarge;

/// The result of a step that counts towards those limits.
pub type Bounded<T> = Result<T, TooLarge>;

/// A 32-bit variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Word {
    Attr(Attr),
    UringOp,
    OpenHow,
    /// How many of the hard dependencies that all sets share the load does not get past.
    HardDepsLeft,
}

/// A yes-or-no variable. Each is false in the most ordinary event.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    Missing(Dependency),
    IsDirectory(String),
    /// auditctl leaves the call at hand out of this line's mask.
    LeavesOutCall(String),
    ProgramGone(String),
    Runs(String),
    ExeRebound(String),
    InGroup(u32),
    Label(LabelTest),
    LabelUnresolved(LabelTest),
    /// A test against an account whose id is unknown.
    AccountTest(Field),
    /// The same for `gid` where the supplementary groups do not count.
    PrimaryGroupTest(Field),
    KernelAddsClass(Perm),
    NeverReturns,
    /// The call succeeded with a 64-bit result whose low half looks like an error.
    WideResult,
    HasAddress,
    HasNames,
    Under(String),
    NameAt(String),
    /// Some name has a value of this attribute in the interval that starts here.
    NameWith(Attr, u32),
    /// Some name's owner is, or is not, this id of the process.
    Owner(Attr, Op),
    /// One name meets all of these fields at once.
    SameName(Vec<Field>),
}

/// A condition on events. Two are equal exactly when they mean the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cond(u32);

impl Cond {
    pub const FALSE: Cond = Cond(0);
    pub const TRUE: Cond = Cond(1);
}

/// The events that meet everything in `within` and nothing in `outside`.
/// The second part is long and mostly beside the point, so it is kept as lists and never multiplied out.
#[derive(Clone, Debug, Default)]
pub struct Region<'a> {
    pub within: Vec<Cond>,
    pub outside: Vec<&'a [Cond]>,
}

impl<'a> Region<'a> {
    pub fn of(cond: Cond) -> Region<'a> {
        Region { within: vec![cond], outside: Vec::new() }
    }

    pub fn without(mut self, conds: &'a [Cond]) -> Region<'a> {
        self.outside.push(conds);
        self
    }

    /// The same, where the last few are the likeliest to empty the region, and so are tried before all else.
    pub fn without_latest(mut self, conds: &'a [Cond]) -> Region<'a> {
        let (earlier, latest) = conds.split_at(conds.len().saturating_sub(NEIGHBOURS));
        self.outside.insert(0, latest);
        self.without(earlier)
    }

    pub fn and(&self, other: &Region<'a>) -> Region<'a> {
        Region {
            within: [&self.within[..], &other.within].concat(),
            outside: [&self.outside[..], &other.outside].concat(),
        }
    }
}

/// The store of all conditions, as binary decision diagrams, and the count of work done on them.
pub struct Logic {
    variables: BddVariableSet,
    /// Each word's variables, highest bit first.
    words: FxHashMap<Word, Vec<BddVariable>>,
    first_atom: usize,
    atoms: Vec<Atom>,
    atom_indexes: FxHashMap<Atom, usize>,
    ordinary: Sample,
    diagrams: Vec<Rc<Bdd>>,
    /// For each diagram, once it has been asked about.
    forced: Vec<OnceCell<Forced>>,
    conds: FxHashMap<Rc<Bdd>, Cond>,
    conjunctions: FxHashMap<(Cond, Cond), Cond>,
    comparisons: FxHashMap<(Word, Op, u32), Cond>,
    /// For a search's starting condition, the conditions that last emptied it.
    covers: FxHashMap<Cond, Vec<Cond>>,
    work: usize,
}

impl Logic {
    pub fn new(atoms_at_most: usize) -> Logic {
        use Attr::*;
        // Ids that `-C` can compare share their levels bit by bit, or comparing them would take 2^32 nodes.
        let singles = [MsgType, FsType, Exit, A0, A1, A2, A3, SaddrFam, Pid, Ppid, Pers, Session]
            .map(|attr| vec![Word::Attr(attr)]);
        let families = [Attr::USER_IDS.map(Word::Attr).to_vec(), Attr::GROUP_IDS.map(Word::Attr).to_vec()];
        let mut words: FxHashMap<Word, Vec<BddVariable>> = FxHashMap::default();
        let mut usual = Vec::new();
        let groups = [vec![Word::UringOp], vec![Word::OpenHow]].into_iter().chain(singles).chain(families);
        for group in groups.chain([vec![Word::HardDepsLeft]]) {
            for (bit, word) in (0..32).rev().flat_map(|bit| group.iter().map(move |word| (bit, *word))) {
                words.entry(word).or_default().push(BddVariable::from_index(usual.len()));
                usual.push(matches!(word, Word::Attr(attr) if ordinary(attr) >> bit & 1 == 1));
            }
        }
        let first_atom = usual.len();
        let count = u16::try_from(first_atom + atoms_at_most).unwrap_or(u16::MAX).min(u16::MAX - 2);
        usual.resize(count.into(), false);
        let variables = BddVariableSet::new_anonymous(count);
        let diagrams = vec![Rc::new(variables.mk_false()), Rc::new(variables.mk_true())];
        Logic {
            conds: diagrams.iter().cloned().zip([Cond::FALSE, Cond::TRUE]).collect(),
            forced: vec![OnceCell::new(), OnceCell::new()],
            diagrams,
            variables,
            words,
            first_atom,
            atoms: Vec::new(),
            atom_indexes: FxHashMap::default(),
            ordinary: Sample::of(&usual),
            conjunctions: FxHashMap::default(),
            comparisons: FxHashMap::default(),
            covers: FxHashMap::default(),
            work: 0,
        }
    }

    fn intern(&mut self, diagram: Bdd) -> Cond {
        let diagram = Rc::new(diagram);
        *self.conds.entry(diagram.clone()).or_insert_with(|| {
            self.diagrams.push(diagram);
            self.forced.push(OnceCell::new());
            Cond(self.diagrams.len() as u32 - 1)
        })
    }

    fn diagram(&self, cond: Cond) -> Rc<Bdd> {
        self.diagrams[cond.0 as usize].clone()
    }

    fn forced(&self, cond: Cond) -> &Forced {
        self.forced[cond.0 as usize].get_or_init(|| Forced::by(&self.diagrams[cond.0 as usize]))
    }

    /// Counts work that builds no nodes, in units of about the same cost.
    pub fn spend(&mut self, work: usize) -> Bounded<()> {
        self.work += work;
        if self.work > MAX_WORK { Err(TooLarge) } else { Ok(()) }
    }

    /// Leaves little more work, since all that it can still find is more examples.
    pub fn wind_down(&mut self) {
        self.work = self.work.max(MAX_WORK - LAST_WORK);
    }

    /// Starts the count of work again, for the next of many separate questions.
    pub fn refill(&mut self) {
        self.work = 0;
    }

    fn apply(&mut self, a: &Bdd, b: &Bdd, op: fn(Option<bool>, Option<bool>) -> Option<bool>) -> Bounded<Bdd> {
        let result = Bdd::binary_op_with_limit(MAX_NODES, a, b, op).ok_or(TooLarge)?;
        self.spend(a.size() + b.size() + result.size())?;
        Ok(result)
    }

    fn combine(&mut self, a: Cond, b: Cond, op: fn(Option<bool>, Option<bool>) -> Option<bool>) -> Bounded<Cond> {
        let result = self.apply(&self.diagram(a), &self.diagram(b), op)?;
        Ok(self.intern(result))
    }

    pub fn and(&mut self, a: Cond, b: Cond) -> Bounded<Cond> {
        let pair = (a.min(b), a.max(b));
        match (pair, self.conjunctions.get(&pair)) {
            ((Cond::FALSE, _), _) => Ok(Cond::FALSE),
            ((Cond::TRUE, other), _) => Ok(other),
            (_, Some(known)) => Ok(*known),
            _ => {
                let both = self.combine(a, b, op_function::and)?;
                self.conjunctions.insert(pair, both);
                Ok(both)
            }
        }
    }

    pub fn or(&mut self, a: Cond, b: Cond) -> Bounded<Cond> {
        self.combine(a, b, op_function::or)
    }

    pub fn xor(&mut self, a: Cond, b: Cond) -> Bounded<Cond> {
        self.combine(a, b, op_function::xor)
    }

    pub fn and_not(&mut self, a: Cond, b: Cond) -> Bounded<Cond> {
        self.combine(a, b, op_function::and_not)
    }

    pub fn not(&mut self, cond: Cond) -> Bounded<Cond> {
        self.and_not(Cond::TRUE, cond)
    }

    pub fn all(&mut self, conds: impl IntoIterator<Item = Cond>) -> Bounded<Cond> {
        conds.into_iter().try_fold(Cond::TRUE, |all, cond| self.and(all, cond))
    }

    /// The steps on the way are not kept, since a long list would fill memory with them.
    pub fn any(&mut self, conds: impl IntoIterator<Item = Cond>) -> Bounded<Cond> {
        let mut level: Vec<Rc<Bdd>> = conds.into_iter().map(|cond| self.diagram(cond)).collect();
        while level.len() > 1 {
            let joined =
                level.chunks(2).map(|pair| self.apply(&pair[0], &pair[pair.len() - 1], op_function::or).map(Rc::new));
            level = joined.collect::<Bounded<_>>()?;
        }
        Ok(level.pop().map_or(Cond::FALSE, |result| self.intern(Rc::unwrap_or_clone(result))))
    }

    pub fn overlap(&mut self, a: Cond, b: Cond) -> Bounded<bool> {
        if self.forced(a).contradicts(self.forced(b)) {
            return Ok(false);
        }
        Ok(!self.apply(&self.diagram(a), &self.diagram(b), op_function::and)?.is_false())
    }

    pub fn atom(&mut self, atom: Atom) -> Bounded<Cond> {
        let index = *self.atom_indexes.entry(atom).or_insert_with_key(|atom| {
            self.atoms.push(atom.clone());
            self.first_atom + self.atoms.len() - 1
        });
        if index >= self.variables.num_vars().into() {
            return Err(TooLarge);
        }
        Ok(self.intern(self.variables.mk_var(BddVariable::from_index(index))))
    }

    pub fn not_atom(&mut self, atom: Atom) -> Bounded<Cond> {
        let cond = self.atom(atom)?;
        self.not(cond)
    }

    pub fn compare(&mut self, word: Word, op: Op, value: u32) -> Bounded<Cond> {
        if let Some(known) = self.comparisons.get(&(word, op, value)) {
            return Ok(*known);
        }
        // From the lowest bit up: each bit settles the result, or leaves it to the bits below.
        let count = self.variables.num_vars();
        let mut nodes = vec![BddNode::mk_zero(count), BddNode::mk_one(count)];
        let mut below = BddPointer::from_bool(op.holds(0, 0));
        for (variable, bit) in self.words[&word].iter().rev().zip(0..) {
            let wanted = value >> bit & 1;
            let [low, high] = [0, 1].map(|own| {
                let settles =
                    if op.is_bitwise() { wanted == 1 && (own == 1) == (op == Op::AnyBit) } else { own != wanted };
                if settles { BddPointer::from_bool(op.holds(own, wanted)) } else { below }
            });
            if low != high {
                below = BddPointer::from_index(nodes.len());
                nodes.push(BddNode::mk_node(*variable, low, high));
            }
        }
        self.spend(nodes.len())?;
        let cond = match below.as_bool() {
            Some(true) => Cond::TRUE,
            Some(false) => Cond::FALSE,
            None => self.intern(Bdd::from_nodes(&nodes).expect("a chain in the order of its variables is a diagram")),
        };
        self.comparisons.insert((word, op, value), cond);
        Ok(cond)
    }

    pub fn between(&mut self, word: Word, low: u32, high: u32) -> Bounded<Cond> {
        let bounds = [self.compare(word, Op::Ge, low)?, self.compare(word, Op::Le, high)?];
        self.all(bounds)
    }

    pub fn equal(&mut self, a: Attr, b: Attr) -> Bounded<Cond> {
        let pairs = self.words[&Word::Attr(a)].iter().zip(&self.words[&Word::Attr(b)]).rev();
        let bits = pairs.map(|(a, b)| self.variables.mk_var(*a).iff(&self.variables.mk_var(*b)));
        let same = bits.fold(self.variables.mk_true(), |all, bit| all.and(&bit));
        Ok(self.intern(same))
    }

    /// The condition with a word fixed at one value.
    pub fn given(&mut self, cond: Cond, word: Word, value: u32) -> Cond {
        let bits: Vec<_> =
            self.words[&word].iter().rev().zip(0..).map(|(variable, bit)| (*variable, value >> bit & 1 == 1)).collect();
        // The conjunction puts the nodes in the library's canonical order, which `restrict` need not leave them in.
        self.intern(self.diagram(cond).restrict(&bits).and(&self.variables.mk_true()))
    }

    pub fn holds(&self, cond: Cond, sample: &Sample) -> bool {
        if !self.forced(cond).admits(sample) {
            return false;
        }
        let diagram = &self.diagrams[cond.0 as usize];
        let mut node = diagram.root_pointer();
        while !node.is_terminal() {
            node = if sample.get(diagram.var_of(node).to_index()) {
                diagram.high_link_of(node)
            } else {
                diagram.low_link_of(node)
            };
        }
        node.is_one()
    }

    /// The member of a non-empty diagram that keeps ordinary values for as long as it can.
    fn pick(&self, diagram: &Bdd) -> Sample {
        let mut sample = self.ordinary.clone();
        let mut node = diagram.root_pointer();
        while !node.is_terminal() {
            let variable = diagram.var_of(node).to_index();
            let link = |value: bool| if value { diagram.high_link_of(node) } else { diagram.low_link_of(node) };
            if link(sample.get(variable)).is_zero() {
                sample.flip(variable);
            }
            node = link(sample.get(variable));
        }
        sample
    }

    /// An event in the region, or `None` if it is empty. This is exact: a condition in `outside` is subtracted
    /// when a candidate meets it, until a candidate meets none or nothing is left.
    pub fn find(&mut self, region: &Region<'_>) -> Bounded<Option<Sample>> {
        let start = self.all(region.within.iter().copied())?;
        let is_outside = |cond: &Cond| region.outside.iter().any(|conds| conds.contains(cond));
        if start == Cond::FALSE || self.covers.get(&start).is_some_and(|cover| cover.iter().all(is_outside)) {
            return Ok(None);
        }
        let mut left = self.diagram(start);
        let mut subtracted = Vec::new();
        while !left.is_false() {
            let sample = self.pick(&left);
            self.spend(region.outside.iter().map(|conds| conds.len()).sum::<usize>() / 32)?;
            let Some(met) = region.outside.iter().copied().flatten().find(|cond| self.holds(**cond, &sample)) else {
                return Ok(Some(sample));
            };
            left = Rc::new(self.apply(&left, &self.diagram(*met), op_function::and_not)?);
            subtracted.push(*met);
        }
        self.covers.insert(start, subtracted);
        Ok(None)
    }

    /// If the region is empty, the conditions in `outside` that together make it so.
    pub fn cover_of(&mut self, region: &Region<'_>) -> Bounded<Option<Vec<Cond>>> {
        let start = self.all(region.within.iter().copied())?;
        // Another question's cover would be true, but might not name the first rules to match.
        self.covers.remove(&start);
        Ok(self.find(region)?.is_none().then(|| self.covers.get(&start).cloned().unwrap_or_default()))
    }

    /// As `find`, but granting each of the preferences, in order, that the region leaves room for.
    pub fn find_preferring(&mut self, region: &Region<'_>, preferences: &[Cond]) -> Bounded<Option<Sample>> {
        let Some(mut best) = self.find(region)? else { return Ok(None) };
        let mut region = region.clone();
        for preference in preferences {
            region.within.push(*preference);
            if !self.holds(*preference, &best) {
                match self.find(&region)? {
                    Some(better) => best = better,
                    None => drop(region.within.pop()),
                }
            }
        }
        Ok(Some(best))
    }

    pub fn word(&self, sample: &Sample, word: Word) -> u32 {
        self.words[&word].iter().fold(0, |value, variable| value << 1 | u32::from(sample.get(variable.to_index())))
    }

    /// The atoms that are true in a sample, in the order in which rules first used them.
    pub fn true_atoms<'a>(&'a self, sample: &'a Sample) -> impl Iterator<Item = &'a Atom> {
        self.atoms.iter().zip(self.first_atom..).filter(|(_, variable)| sample.get(*variable)).map(|(atom, _)| atom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comparisons_agree_with_the_kernels_comparator() {
        let mut logic = Logic::new(0);
        let word = Word::Attr(Attr::A0);
        let edges = [0, 1, 2, 5, 6, 1000, 0x8000_0000, u32::MAX - 1, u32::MAX];
        for (left, right) in edges.iter().flat_map(|left| edges.map(|right| (*left, right))) {
            let point = logic.compare(word, Op::Eq, left).unwrap();
            let sample = logic.find(&Region::of(point)).unwrap().unwrap();
            assert_eq!(logic.word(&sample, word), left);
            for op in Op::ALL {
                let cond = logic.compare(word, *op, right).unwrap();
                assert_eq!(logic.holds(cond, &sample), op.holds(left, right), "{left} {op} {right}");
                assert_eq!(logic.or(cond, cond).unwrap(), cond, "{op} {right} is not in the library's own form");
            }
        }
    }

    #[test]
    fn a_region_is_empty_only_when_its_parts_cover_it() {
        let mut logic = Logic::new(0);
        let word = Word::Attr(Attr::Uid);
        let whole = logic.between(word, 5, 9).unwrap();
        let parts = [
            logic.between(word, 0, 6).unwrap(),
            logic.between(word, 8, 20).unwrap(),
            logic.compare(word, Op::Eq, 7).unwrap(),
        ];
        assert!(logic.find(&Region::of(whole).without(&parts)).unwrap().is_none());
        let gap = logic.find(&Region::of(whole).without(&parts[..2])).unwrap().unwrap();
        assert_eq!(logic.word(&gap, word), 7);
    }
}
