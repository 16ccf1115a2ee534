//! Whether loaded rules may log a call that we are about to make in a loop. A million records could overflow the
//! backlog and cost real ones, so whatever is unknown counts towards logging.

use crate::calls::CallTable;
use crate::event::Process;
use crate::reach::Reach;
use crate::rule::{Action, Attr, Field, List, Op, Perm, Rule};

/// A native call that is about to be made in a loop. If it opens a file, it does so for reading.
pub struct PlannedCall<'a> {
    pub nr: u32,
    /// Only its user and group ids are looked at.
    pub process: &'a Process,
    pub may_fail: bool,
    /// Whether a path leads to the caller's program; `None` if the program changes.
    pub is_program: &'a dyn Fn(&str) -> Option<bool>,
    /// Whether a watched path is, or is above, a file that the call looks up.
    pub touches: &'a dyn Fn(&str) -> bool,
}

impl PlannedCall<'_> {
    /// `rules` come highest priority first.
    pub fn may_be_logged(&self, rules: &[Rule], tables: &[CallTable; 2]) -> bool {
        let decides = |rule: &Rule| {
            let mut verdicts = rule.fields.iter().map(|field| self.holds(field, rule.list, &tables[0]));
            match rule.action {
                Action::Always => verdicts.all(|holds| holds != Some(false)),
                Action::Never => verdicts.all(|holds| holds == Some(true)),
            }
        };
        let at_fork = rules.iter().filter(|rule| rule.list == List::Task);
        let at_exit =
            rules.iter().filter(|rule| rule.list == List::Exit && Reach::of(rule, tables).native().contains(self.nr));
        at_fork.chain(at_exit).find(|rule| decides(rule)).is_some_and(|rule| rule.action == Action::Always)
    }

    fn holds(&self, field: &Field, list: List, table: &CallTable) -> Option<bool> {
        let opens = table.abi.call_name(self.nr) == Some("openat");
        match *field {
            Field::Number { attr: Attr::Arch, op, value } if list == List::Exit => {
                Some(op.holds(table.abi.audit_arch(), value))
            }
            Field::Number { attr: Attr::Success, op, value } if !self.may_fail => {
                Some(op.holds(1, u32::from(value != 0)))
            }
            Field::Number { attr: Attr::Exit, op: Op::Eq | Op::Ge | Op::Gt, value }
                if !self.may_fail && value.cast_signed() < 0 =>
            {
                Some(false)
            }
            Field::Number { attr, op, value } if Attr::USER_IDS.contains(&attr) => {
                Some(op.holds(self.process.numbers.get(attr), value))
            }
            Field::Compare { left, op, right } if !right.is_of_name() => {
                Some(op.holds(self.process.numbers.get(left), self.process.numbers.get(right)))
            }
            Field::Exe { op, ref path } if list == List::Exit => Some((self.is_program)(path)? == (op == Op::Eq)),
            Field::Perm(perm) if opens => Some(perm.contains(Perm::READ)),
            Field::Path(ref path) | Field::Dir(ref path) if !(self.touches)(path) => Some(false),
            _ => None,
        }
    }
}
