//! `audit facts --kernel-image`: what a kernel does where kernels differ, measured in one guest.
//!
//! `perm` looks at the call and never at a file, so a call that fails on its arguments shows its classes as well as any.

use std::collections::BTreeMap;

use systoll_guest::{Error, Guest};
use systoll_host::scratch::ScratchRoot;
use systoll_linux::script::PREPARATION;
use systoll_rules::abi::{Abi, Machine};
use systoll_rules::event::{Process, record};
use systoll_rules::kernel::{Feature, MeasuredAbi, MeasuredKernel};
use systoll_rules::mask::Mask;
use systoll_rules::rule::{Action, Attr, Field, List, Op, Perm, Rule};
use systoll_rules::wire;

use crate::guests;
use crate::job::{HOME, Round, Rules};
use crate::records::Logged;
use crate::spec::{Fault, Operation, ProbeSpec};

/// As far as a tuned set makes room for new calls.
const LAST_CALL: u32 = 599;
/// As senseless as a probe's usual arguments, but with the access mode of a read and not of a write.
const READ_ONLY_JUNK: u32 = 0xffff_f00c;
const OPENS: [&str; 3] = ["open", "openat", "openat2"];
/// They give ENOSYS for an operation that makes no sense.
const CHOOSE_OPERATION: [&str; 3] = ["futex", "futex_time64", "ipc"];
const ENOSYS: u32 = 38u32.wrapping_neg();
const O_CREAT: u32 = 0o100;
const NO_CLASS: &str = "-";

fn rule(list: List, action: Action, fields: Vec<Field>) -> Rule {
    Rule { list, action, mask: Mask::ALL, fields, key: None }
}

/// Rules that load only with a feature, and that no probe meets.
fn feature_rules() -> [(Feature, Rule); 7] {
    let number = |attr| Field::Number { attr, op: Op::Eq, value: 42 };
    let exe = |op, name: &str| Field::Exe { op, path: format!("{HOME}/{name}") };
    let idle = |list, field| Rule { mask: Mask::EMPTY, ..rule(list, Action::Never, vec![field]) };
    [
        (Feature::Exe, idle(List::Exit, exe(Op::Eq, "stub"))),
        (Feature::ExeNotEqual, idle(List::Exit, exe(Op::Ne, "stub"))),
        (Feature::AbsentExe, idle(List::Exit, exe(Op::Eq, "absent"))),
        (Feature::SessionId, idle(List::Exit, number(Attr::Session))),
        (Feature::SaddrFam, idle(List::Exit, number(Attr::SaddrFam))),
        (Feature::FilesystemList, idle(List::Filesystem, number(Attr::FsType))),
        (Feature::UringList, idle(List::Uring, number(Attr::Uid))),
    ]
}

/// They log every call, with the letters of all its classes as the key.
fn class_rules() -> Vec<Rule> {
    let letters_of = |bits: usize| Perm::LETTERS.into_iter().enumerate().filter(move |(at, _)| bits >> at & 1 == 1);
    // A set of letters comes before its subsets.
    let by_class = (0..16).rev().map(|bits| Rule {
        key: Some(if bits == 0 { NO_CLASS.to_owned() } else { letters_of(bits).map(|(_, letter)| letter.1).collect() }),
        ..rule(List::Exit, Action::Always, letters_of(bits).map(|(_, letter)| Field::Perm(letter.0)).collect())
    });
    // The second is the size of a signal set, with which the C library resets each signal before it runs a probe.
    let unwanted = [PREPARATION as u32, 8].map(|value| Field::Number { attr: Attr::A3, op: Op::Eq, value });
    unwanted.into_iter().map(|field| rule(List::Exit, Action::Never, vec![field])).chain(by_class).collect()
}

/// One way of making a call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    Junk,
    ReadOnlyJunk,
    /// With the arguments of its real work, and for an open these flags.
    Real(u32),
    /// In a child of the probe.
    Forked,
}

type Question = (Abi, u32, Way);

fn questions(machine: Machine) -> Vec<Question> {
    let named = |abi: Abi, name: &str, way| Some((abi, abi.call_number(name)?, way));
    let mut all = Vec::new();
    for abi in machine.abis() {
        all.extend((0..=LAST_CALL).flat_map(|nr| [Way::Junk, Way::ReadOnlyJunk].map(|way| (abi, nr, way))));
        all.extend(OPENS.iter().flat_map(|name| (0..3).filter_map(move |mode| named(abi, name, Way::Real(mode)))));
        all.extend(named(abi, "socketcall", Way::Real(0)));
    }
    let others = [("getpid", Way::Forked), ("fchmod", Way::Real(0)), ("openat", Way::Real(O_CREAT))];
    all.into_iter().chain(others.into_iter().filter_map(|(name, way)| named(machine.native(), name, way))).collect()
}

fn spec((abi, nr, way): Question) -> ProbeSpec {
    let (plain, other) = (ProbeSpec::new(Operation::Call(abi, nr), Process::default()), Some(READ_ONLY_JUNK));
    match way {
        Way::Junk => ProbeSpec { fault: Fault::BadArguments, ..plain },
        Way::ReadOnlyJunk => ProbeSpec { fault: Fault::BadArguments, args: [None, other, other, other], ..plain },
        Way::Real(open_flags) => ProbeSpec { open_flags, ..plain },
        Way::Forked => ProbeSpec { forks: true, ..plain },
    }
}

/// The records of each call that was logged.
struct Answers(BTreeMap<Question, Logged>);

impl Answers {
    fn of(&self, abi: Abi, name: &str, way: Way) -> Option<&Logged> {
        self.0.get(&(abi, abi.call_number(name)?, way))
    }

    fn letters(&self, question: Question) -> Option<&str> {
        self.0.get(&question)?.syscall.as_ref()?.key.as_deref()
    }

    /// Whether a call is classed by its arguments as in every known kernel. It fails if it is classed in a third way.
    fn goes_by_argument(&self, abi: Abi, name: &str) -> Result<bool, Error> {
        let Some(nr) = abi.call_number(name) else { return Ok(true) };
        let usual: &[(Way, &str)] = match name {
            "socketcall" => &[(Way::Real(0), "w"), (Way::Junk, NO_CLASS)],
            _ => &[(Way::Real(0), "r"), (Way::Real(1), "w"), (Way::Real(2), "rw")],
        };
        let is_usual = usual.iter().all(|(way, letters)| self.letters((abi, nr, *way)) == Some(letters));
        let is_unclassed = usual.iter().all(|(way, _)| self.letters((abi, nr, *way)) == Some(NO_CLASS));
        if is_usual || (is_unclassed && name == "openat2") { Ok(is_usual) } else { Err(beyond_model(abi, nr)) }
    }

    fn of_abi(&self, abi: Abi) -> Result<MeasuredAbi, Error> {
        ["open", "openat", "socketcall"].iter().try_for_each(|name| self.goes_by_argument(abi, name).map(drop))?;
        let by_argument = abi.mask_of("open openat openat2 socketcall");
        let (mut classes, mut missing, mut unseen) = ([Mask::EMPTY; 4], Mask::EMPTY, Mask::EMPTY);
        for nr in 0..=LAST_CALL {
            let result = self.0.get(&(abi, nr, Way::Junk)).and_then(|logged| logged.syscall.as_ref()?.returned);
            if result == Some((ENOSYS, false)) && abi.call_name(nr).is_some_and(|it| !CHOOSE_OPERATION.contains(&it)) {
                missing.insert(nr);
            }
            match [Way::Junk, Way::ReadOnlyJunk].map(|way| self.letters((abi, nr, way))) {
                _ if by_argument.contains(nr) => {}
                [Some(letters), Some(others)] if letters == others => {
                    let own = classes.iter_mut().zip(Perm::LETTERS).filter(|(_, letter)| letters.contains(letter.1));
                    own.for_each(|(class, _)| class.insert(nr));
                }
                [Some(_), Some(_)] => return Err(beyond_model(abi, nr)),
                _ => unseen.insert(nr),
            }
        }
        Ok(MeasuredAbi::new(abi, classes, missing, unseen))
    }
}

fn beyond_model(abi: Abi, nr: u32) -> Error {
    let call = abi.show_call(nr);
    Error::Job(format!("on {abi}, this kernel classes {call} by its arguments in a way that the model cannot describe"))
}

/// `progress` gets the probes done and their total.
pub fn kernel(guest: &Guest, progress: &(dyn Fn(usize, usize) + Sync)) -> Result<MeasuredKernel, Error> {
    let (machine, scratch_root) = (guest.machine()?, ScratchRoot::for_sources(&[], &Default::default()));
    let asked = questions(machine).into_iter().filter_map(|it| Some((it, spec(it).probe(machine, &scratch_root)?)));
    let (questions, probes): (Vec<Question>, _) = asked.unzip();
    let (features, mut rules): (Vec<Feature>, Vec<Rule>) = feature_rules().into_iter().unzip();
    rules.push(rule(List::Task, Action::Never, vec![Field::Exe { op: Op::Eq, path: format!("{HOME}/stub") }]));
    let optional = rules.len();
    let rules = Rules::Encoded(rules.iter().chain(&class_rules()).filter_map(wire::encode).collect());
    let round = Round { rules, ..Round::new(scratch_root, String::new(), probes) };
    let [(versions, mut results)] = guests::run_rounds([(guest, &[round])], progress)?;
    let result = results.remove(0);

    let logged = questions.into_iter().zip(result.probes).filter_map(|(question, it)| Some((question, it.call?)));
    let (answers, native) = (Answers(logged.collect()), machine.native());
    let runs = |abi: &Abi| answers.of(*abi, "getpid", Way::Junk).is_some();
    let by_descriptor = answers.of(native, "fchmod", Way::Real(0));
    let (Some(by_descriptor), Some(creating)) = (by_descriptor, answers.of(native, "openat", Way::Real(O_CREAT)))
    else {
        return Err(Error::Setup("this kernel logs no syscalls; it needs CONFIG_AUDITSYSCALL".to_owned()));
    };
    if result.refused.iter().any(|position| *position >= optional) {
        return Err(Error::Job("this kernel refuses a rule with perm".to_owned()));
    }
    let abis = Vec::from_iter(machine.abis().into_iter().filter(runs));
    let openat2 = abis.iter().map(|abi| answers.goes_by_argument(*abi, "openat2")).collect::<Result<Vec<_>, _>>()?;
    if let Some(odd) = openat2.iter().position(|is_classed| *is_classed != openat2[0]) {
        return Err(beyond_model(abis[odd], abis[odd].call_number("openat2").unwrap_or_default()));
    }
    let loading = features.into_iter().enumerate().map(|(at, feature)| (feature, !result.refused.contains(&at)));
    let shown = [
        (Feature::Openat2, openat2[0]),
        (Feature::ExeIgnoredAtFork, answers.of(native, "getpid", Way::Forked).is_some()),
        (Feature::CwdByDescriptor, by_descriptor.types.contains(&record::CWD)),
        (Feature::CachedCreate, creating.paths.iter().all(|path| path.role != "PARENT")),
    ];
    Ok(MeasuredKernel {
        release: versions.kernel,
        abis: abis.into_iter().map(|abi| answers.of_abi(abi)).collect::<Result<_, _>>()?,
        features: loading.chain(shown).collect(),
    })
}
