//! How far "logs the same" may be stretched: the calls whose side records may lose their companions.

use systoll_text::{listed, worded};

use crate::abi::{Abi, Machine, spelling};
use crate::calls::{CallTable, Kernels};
use crate::mask::Mask;
use crate::names::ANY_RELEASE;
use crate::reach::Reach;
use crate::rule::{Action, Rule};
use crate::target::Target;

worded!(
    /// Which calls a guard may take: none, those that write no record of their own, or all that no rule logs.
    #[derive(Default)]
    Level { #[default] None = "none", Safe = "safe", Wide = "wide" }
);

/// The losses that the user accepts for the sake of guards.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub level: Level,
    /// Calls for which `wide`'s loss is accepted at any level.
    pub calls: Vec<String>,
    /// Calls that the user takes to collect no name.
    pub assume_nameless: Vec<String>,
}

/// A call by the kernel's name, auditctl's, or its native number.
pub(crate) fn number_of(abi: Abi, name: &str) -> Option<u32> {
    let by_number = || name.parse().ok().filter(|nr| !abi.is_32_bit() && Mask::ALL.contains(*nr));
    abi.call_number(name).or_else(|| spelling::number(abi, name, ANY_RELEASE)).or_else(by_number)
}

fn mask_of(abi: Abi, names: &[String]) -> Mask {
    names.iter().filter_map(|name| number_of(abi, name)).collect()
}

impl Policy {
    pub fn at(level: Level) -> Policy {
        Policy { level, ..Policy::default() }
    }

    /// What is wrong with the calls that it names, if anything is.
    pub fn check(&self, machine: Machine) -> Result<(), String> {
        let is_known = |name: &&String| machine.abis().iter().any(|abi| number_of(*abi, name).is_some());
        if let Some(name) = self.calls.iter().chain(&self.assume_nameless).find(|name| !is_known(name)) {
            return Err(crate::describe::no_such_call(machine.native(), name));
        }
        let table = CallTable::new(machine.native(), &Target::default(), Kernels::AllKnown);
        let takes_path = mask_of(table.abi, &self.assume_nameless) - table.nameless - table.names_by_accident;
        takes_path.iter().next().map_or(Ok(()), |nr| {
            Err(format!(
                "`{}` can be given a path, so it cannot be assumed to collect no name",
                table.abi.show_call(nr)
            ))
        })
    }

    /// The target's tables, with the user's assumptions added.
    pub fn call_tables(&self, target: &Target, kernels: Kernels) -> [CallTable; 2] {
        target.call_tables(kernels).map(|mut table| {
            let assumed = mask_of(table.abi, &self.assume_nameless) & table.names_by_accident;
            table.nameless |= assumed;
            table.may_remove_entry = table.may_remove_entry - assumed;
            table
        })
    }

    pub fn allows_guards(&self) -> bool {
        self.level != Level::None || !self.calls.is_empty()
    }

    /// The loss that it allows, in words, if it allows any.
    pub fn allowance(&self) -> Option<String> {
        let quiet = (self.level == Level::Safe).then(|| "the guardable calls".to_owned());
        let calls = match self.level {
            Level::Wide => "calls that no rule logs".to_owned(),
            _ => listed(&self.calls.iter().cloned().chain(quiet).collect::<Vec<_>>()),
        };
        self.allows_guards().then(|| {
            format!("As the guard flags allow, side records' companions and rules added later were not compared for {calls}.")
        })
    }

    pub fn named_calls(&self, abi: Abi) -> Mask {
        mask_of(abi, &self.calls)
    }

    /// Calls that are taken to write no side record, so that a `never` on them changes nothing.
    pub(crate) fn quiet_calls(&self, tables: &[CallTable; 2]) -> Reach {
        Reach::by(tables, |table| if self.level == Level::None { Mask::EMPTY } else { table.quiet })
    }

    /// Calls whose side records may lose their companions: of those accepted, the ones that no `always` rule asks for.
    pub fn lossy_calls<'a>(&self, rules: impl Iterator<Item = &'a Rule>, tables: &[CallTable; 2]) -> Reach {
        let accepted =
            Reach::by(tables, |table| if self.level == Level::Wide { Mask::ALL } else { self.named_calls(table.abi) });
        if accepted.is_empty() {
            return accepted;
        }
        let always = rules.filter(|rule| rule.action == Action::Always);
        always.fold(accepted, |lossy, rule| lossy - asked_for(rule, tables))
    }
}

/// The calls that a rule is about. A rule for anything done to a file is not about `read`, which meets a name
/// only by accident; a guard must still let those events through.
fn asked_for(rule: &Rule, tables: &[CallTable; 2]) -> Reach {
    let reach = Reach::of(rule, tables);
    let is_for_any_call = rule.needs_name() && rule.mask == Mask::ALL && rule.perms().next().is_none();
    if is_for_any_call { reach - Reach::by(tables, |table| table.names_by_accident) } else { reach }
}
