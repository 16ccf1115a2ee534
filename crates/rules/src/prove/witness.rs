//! From a valuation of the variables to concrete events that the interpreter can run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::class::{Scans, Traits};
use super::encode::Encoder;
use super::logic::{Atom, Bounded, Sample, Word};
use crate::event::{
    Call, Event, Name, NameType, Numbers, Process, Returned, SystemState, Trigger, UringOp, Work, ordinary,
};
use crate::names::FILE_TYPES;
use crate::rule::{Attr, Field, Op};
use crate::set::{Dependency, RuleSet};
use crate::target::is_within;

/// The most watched files whose order and nametype are varied in one event.
const MAX_VARIED_NAMES: usize = 3;

/// What the rules mention, as far as making events needs it.
#[derive(Default)]
pub struct Vocabulary {
    trees: BTreeSet<String>,
    file_types: BTreeSet<u32>,
    unknown_accounts: BTreeMap<Dependency, BTreeSet<Field>>,
}

impl Vocabulary {
    pub fn of(sets: &[&RuleSet]) -> Vocabulary {
        let mut vocabulary = Vocabulary::default();
        for field in sets.iter().flat_map(|set| set.rules()).flat_map(|rule| &rule.fields) {
            match field {
                Field::Dir(path) | Field::Watch(path) => vocabulary.trees.insert(path.clone()),
                Field::Number { attr: Attr::FileType, value, .. } => vocabulary.file_types.insert(*value),
                Field::Account { attr, name, id: None, .. } => vocabulary
                    .unknown_accounts
                    .entry(Dependency::account(*attr, name))
                    .or_default()
                    .insert(field.clone()),
                _ => false,
            };
        }
        vocabulary
    }

    /// The watched directories that a path lies in as long as nothing is moved or mounted over.
    pub fn trees_around(&self, path: &str) -> BTreeSet<String> {
        let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        // A tree may be spelled with any number of slashes at its end, and those spellings sort together.
        let spellings = |folder: &str| {
            let last = format!("{folder}/0");
            let near = self.trees.range::<str, _>((Bound::Included(folder), Bound::Excluded(last.as_str())));
            near.filter(|tree| is_within(path, tree)).cloned().collect::<Vec<_>>()
        };
        ends.flat_map(|end| spellings(&path[..end])).collect()
    }
}

/// A valuation of the variables, read back as a process, its work and the state of the system.
#[derive(Clone)]
pub struct Witness {
    pub system: SystemState,
    pub process: Process,
    args: [u32; 4],
    open_how: u32,
    uring_op: u32,
    /// Its names lie only in the trees that the valuation asks for.
    pub work: Work,
    pub record_type: u32,
    pub fs_type: u32,
}

impl Witness {
    pub fn read(encoder: &mut Encoder, vocabulary: &Vocabulary, sample: &Sample) -> Bounded<Witness> {
        let failed = encoder.failed()?;
        let logic = &encoder.logic;
        let number = |attr| logic.word(sample, Word::Attr(attr));
        let own =
            Attr::USER_IDS.into_iter().chain(Attr::GROUP_IDS).chain([Attr::Pid, Attr::Ppid, Attr::Pers, Attr::Session]);
        let mut process = Process { numbers: own.map(|attr| (attr, number(attr))).collect(), ..Process::default() };
        let mut system = SystemState::default();
        let left = logic.word(sample, Word::HardDepsLeft) as usize;
        system.missing.extend(encoder.shared_hard_deps.iter().rev().take(left).next_back().cloned());
        let returned = Some(Returned { value: number(Attr::Exit), success: !logic.holds(failed, sample) });
        let mut work = Work { returned, ..Work::default() };
        for atom in logic.true_atoms(sample).cloned() {
            match atom {
                Atom::Missing(dep) => system.missing.extend([dep]),
                Atom::IsDirectory(path) => system.directories.extend([path]),
                Atom::ProgramGone(path) => system.removed_programs.extend([path]),
                Atom::LabelUnresolved(test) => system.unresolved_labels.extend([test]),
                Atom::KernelAddsClass(letter) => system.added_classes = system.added_classes | letter,
                Atom::ExeRebound(path) => system.exe_rebound.extend([path]),
                Atom::Runs(path) => process.exe.extend([path]),
                Atom::InGroup(gid) => process.groups.extend([gid]),
                Atom::Label(test) if test.label.is_of_subject() => process.labels.extend([test]),
                Atom::Label(test) => work.labels.extend([test]),
                Atom::NeverReturns => work.returned = None,
                Atom::HasAddress => work.address_family = Some(number(Attr::SaddrFam)),
                _ => {}
            }
        }
        work.names = read_names(encoder, vocabulary, sample, &process);
        let (args, record_type, fs_type) = (Attr::ARGUMENTS.map(number), number(Attr::MsgType), number(Attr::FsType));
        let (open_how, uring_op) = (logic.word(sample, Word::OpenHow), logic.word(sample, Word::UringOp));
        for (dep, fields) in &vocabulary.unknown_accounts {
            system.accounts.insert(dep.clone(), choose_id(encoder, sample, fields, &process, &work)?);
        }
        Ok(Witness { system, process, args, open_how, uring_op, work, record_type, fs_type })
    }

    /// The same witness with each name in every watched directory that its path suggests.
    pub fn in_place(&self, vocabulary: &Vocabulary) -> Witness {
        let mut witness = self.clone();
        for name in &mut witness.work.names {
            let path = name.paths.first().or(name.trees.first());
            name.trees = path.map(|path| vocabulary.trees_around(path)).unwrap_or_default();
        }
        // A name that stands only for a directory is not needed if another name lies in that directory too.
        let names = &mut witness.work.names;
        for index in (0..names.len()).rev() {
            let own = &names[index];
            let stands_in = |(other, name): (usize, &Name)| {
                other != index && name.numbers == own.numbers && own.trees.is_subset(&name.trees)
            };
            if own.paths.is_empty() && names.iter().enumerate().any(stands_in) {
                names.remove(index);
            }
        }
        witness
    }

    pub fn event(&self, traits: &Traits, nr: u32, forked_as: Option<&Process>) -> Event {
        let work = self.work.clone();
        let trigger = match traits.abi {
            Some(abi) => {
                Trigger::Call(Call { abi, nr, args: self.args, open_how: self.open_how, inline_ops: Vec::new(), work })
            }
            None => Trigger::Worker { op: self.uring_op, work },
        };
        self.with_trigger(trigger, forked_as)
    }

    pub fn with_trigger(&self, trigger: Trigger, forked_as: Option<&Process>) -> Event {
        Event {
            system: self.system.clone(),
            forked_as: forked_as.unwrap_or(&self.process).clone(),
            process: self.process.clone(),
            trigger,
        }
    }

    pub fn as_inline_op(&self) -> UringOp {
        UringOp { op: self.uring_op, process: self.process.clone(), work: self.work.clone() }
    }
}

/// As few names as have every property that the valuation asks of some name.
fn read_names(encoder: &Encoder, vocabulary: &Vocabulary, sample: &Sample, process: &Process) -> Vec<Name> {
    let atoms: Vec<&Atom> = encoder.logic.true_atoms(sample).collect();
    if !atoms.contains(&&Atom::HasNames) {
        return Vec::new();
    }
    let mut names = Vec::new();
    let mut values: BTreeMap<Attr, Vec<u32>> = BTreeMap::new();
    let owner_of = |attr: Attr| if attr.is_user_id() { Attr::ObjUid } else { Attr::ObjGid };
    for atom in &atoms {
        match atom {
            Atom::NameAt(path) => names.insert(0, Name { paths: vec![path.clone()], ..Name::default() }),
            Atom::Under(path) => names.push(Name { trees: [path.clone()].into(), ..Name::default() }),
            Atom::NameWith(attr, start) => {
                let interval = *start..=encoder.interval_end(*attr, *start);
                let ids = Attr::USER_IDS.into_iter().chain(Attr::GROUP_IDS).filter(|id| owner_of(*id) == *attr);
                let wanted =
                    ids.filter(|id| atoms.contains(&&Atom::Owner(*id, Op::Eq))).map(|id| process.numbers.get(id));
                values
                    .entry(*attr)
                    .or_default()
                    .push(wanted.chain([ordinary(*attr)]).find(|value| interval.contains(value)).unwrap_or(*start));
            }
            Atom::SameName(fields) => {
                let bit_tests = fields.iter().filter_map(Field::as_number).filter(|test| test.1.is_bitwise());
                bit_tests.for_each(|(attr, _, bits)| values.entry(attr).or_default().push(bits));
            }
            _ => {}
        }
    }
    for atom in &atoms {
        if let Atom::Owner(attr, op) = atom {
            let (owners, own) = (values.entry(owner_of(*attr)).or_default(), process.numbers.get(*attr));
            if !owners.iter().any(|owner| op.holds(own, *owner)) {
                owners.push(if *op == Op::Eq { own } else { own ^ 1 });
            }
        }
    }
    let unmentioned = FILE_TYPES.iter().map(|kind| kind.0).find(|kind| !vocabulary.file_types.contains(kind));
    values.entry(Attr::FileType).or_insert_with(|| vec![unmentioned.unwrap_or(0)]);
    values.insert(Attr::FsType, vec![encoder.logic.word(sample, Word::Attr(Attr::FsType))]);

    names.resize(values.values().map(Vec::len).max().unwrap_or(1).max(names.len()), Name::default());
    for (index, name) in names.iter_mut().enumerate() {
        name.numbers =
            values.iter().map(|(attr, values)| (*attr, values[index.min(values.len() - 1)])).collect::<Numbers>();
    }
    names
}

/// An id for an account that makes as many of its tests as possible come out as in the valuation.
fn choose_id(
    encoder: &mut Encoder,
    sample: &Sample,
    fields: &BTreeSet<Field>,
    process: &Process,
    work: &Work,
) -> Bounded<u32> {
    let mut tests = Vec::new();
    for field in fields {
        let cond = encoder.field(field)?;
        if let Field::Account { attr, op, .. } = field {
            let numbers =
                work.names.first().filter(|_| attr.is_of_name()).map_or(&process.numbers, |name| &name.numbers);
            let on_plain_list =
                encoder.logic.true_atoms(sample).any(|atom| *atom == Atom::PrimaryGroupTest(field.clone()));
            tests.push((numbers.get(*attr), *op, on_plain_list || encoder.logic.holds(cond, sample)));
        }
    }
    let candidates = tests.iter().flat_map(|test| [test.0, test.0.wrapping_add(7), test.0.saturating_sub(7)]);
    Ok(candidates
        .min_by_key(|id| tests.iter().filter(|(own, op, holds)| op.holds(*own, *id) != *holds).count())
        .unwrap_or(0))
}

/// One event that a witness may stand for, and how far-fetched it is.
pub struct Variant {
    pub event: Event,
    pub oddness: u32,
}

/// The ways to arrange a witness's names that the valuation leaves open, with how far-fetched each is.
fn arrangements(names: &[Name], scans: Scans) -> Vec<(Vec<Name>, u32)> {
    let watched = names.iter().take(MAX_VARIED_NAMES).filter(|name| !name.paths.is_empty()).count();
    let mut orders = vec![(names.to_vec(), 0)];
    for (a, b) in (0..watched).flat_map(|a| (0..a).map(move |b| (a, b))) {
        for (mut swapped, oddness) in orders.clone() {
            swapped.swap(a, b);
            orders.push((swapped, oddness));
        }
    }
    let mut all = orders;
    for index in (0..watched).filter(|_| scans != Scans::Once) {
        for ((mut varied, oddness), nametype) in
            all.clone().into_iter().flat_map(|base| [(base.clone(), NameType::Delete), (base, NameType::Create)])
        {
            varied[index].nametype = nametype;
            all.push((varied, oddness + 1));
        }
    }
    if watched > 1 {
        let mut linked = names[0].clone();
        linked.paths = names[..watched].iter().flat_map(|name| name.paths.clone()).collect();
        linked.trees = names[..watched].iter().flat_map(|name| name.trees.clone()).collect();
        let nametypes = [NameType::Normal, NameType::Delete].into_iter().take(if scans == Scans::Once { 1 } else { 2 });
        all.extend(nametypes.map(|nametype| ([&[Name { nametype, ..linked.clone() }], &names[watched..]].concat(), 3)));
    }
    let as_device = |name: &Name| Name {
        rdev: (name.numbers.get(Attr::DevMajor), name.numbers.get(Attr::DevMinor)),
        ..name.clone()
    };
    if names.iter().any(|name| name.numbers.unusual().any(|attr| matches!(attr, Attr::DevMajor | Attr::DevMinor)))
        || watched == 0
    {
        all.push((names.iter().map(as_device).collect(), 3));
    }
    all
}

/// Makes the events of one call that a witness leaves open.
pub struct VariantBuilder<'a> {
    pub vocabulary: &'a Vocabulary,
    pub traits: &'a Traits,
    pub nr: u32,
    pub forked_as: Option<&'a Process>,
    /// The type of side record to try, where one counts.
    pub side_record: Option<u32>,
}

impl VariantBuilder<'_> {
    /// The events that a witness may stand for, plainest first.
    /// `earlier` becomes an io_uring operation inside the call.
    pub fn variants(&self, witness: &Witness, earlier: Option<&Witness>) -> Vec<Variant> {
        let in_place = witness.in_place(self.vocabulary);
        let is_moved = in_place.work.names != witness.work.names;
        let mut variants = Vec::new();
        for (witness, oddness) in [(&in_place, 0), (witness, 8)].into_iter().take(1 + usize::from(is_moved)) {
            for (names, arrangement_oddness) in arrangements(&witness.work.names, self.traits.scans) {
                let mut witness = witness.clone();
                let oddness = oddness + arrangement_oddness + names.len().saturating_sub(1) as u32;
                witness.work.names = names;
                variants.extend(
                    self.with_operations(&witness, earlier)
                        .into_iter()
                        .map(|(event, extra)| Variant { event, oddness: oddness + extra }),
                );
            }
        }
        let mut vary = |oddness: u32, change: &dyn Fn(&mut Event)| {
            let changed = variants.iter().map(|variant| {
                let mut event = variant.event.clone();
                change(&mut event);
                Variant { event, oddness: variant.oddness + oddness }
            });
            variants.extend(changed.collect::<Vec<_>>());
        };
        if witness
            .work
            .names
            .iter()
            .any(|name| !name.paths.is_empty() || name.numbers.unusual().any(|attr| attr == Attr::Inode))
        {
            vary(2, &|event| event.system.watches_reversed = true);
        }
        if self.side_record.is_some() {
            vary(1, &|event| event.work_mut().into_iter().for_each(|work| work.side_record = self.side_record));
        }
        variants.sort_by_key(|variant| variant.oddness);
        variants
    }

    fn with_operations(&self, witness: &Witness, earlier: Option<&Witness>) -> Vec<(Event, u32)> {
        let plain = witness.event(self.traits, self.nr, self.forked_as);
        let mut with_op = plain.clone();
        match &mut with_op.trigger {
            Trigger::Call(call) if self.traits.scans == Scans::AllAgain => {
                call.inline_ops.push(earlier.unwrap_or(witness).as_inline_op());
                if earlier.is_none() {
                    call.work.names.clear();
                }
                vec![(plain, 0), (with_op, 4)]
            }
            _ => vec![(plain, 0)],
        }
    }
}
