//! A plain interpreter of the kernel's matching (`kernel/auditsc.c`, `kernel/auditfilter.c`).
//!
//! It referees the prover, so it is written to be read beside the kernel, not to be quick.

use std::collections::BTreeSet;

use crate::calls::{CallTable, PermTest, SYS_BIND};
use crate::event::{Call, Event, Name, NameType, Process, SystemState, Trigger, Work, record};
use crate::kernel::Has;
use crate::rule::{Action, Attr, Field, List, Op, Perm, Rule};
use crate::set::{Dependency, RuleSet};

/// The records that one syscall, operation or message leaves, beside any side record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Written {
    pub records: BTreeSet<u32>,
    pub key: Option<String>,
    /// How many PATH records describe a file.
    pub files: usize,
}

/// What the kernel logs for one event, and by which rule.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// One for each inline io_uring operation, then one for the event itself.
    pub written: Vec<Written>,
    /// The entry that had the last word, if any matched.
    pub decided_by: Option<usize>,
}

/// The kernel's filters, run on one set.
pub struct Interpreter<'a> {
    pub set: &'a RuleSet,
    pub tables: &'a [CallTable; 2],
}

/// What the fields of a rule can see at one moment.
#[derive(Clone, Copy)]
struct View<'a> {
    system: &'a SystemState,
    process: &'a Process,
    /// `None` at a fork, when there is no context.
    context: Option<Context<'a>>,
}

#[derive(Clone, Copy)]
struct Context<'a> {
    /// `None` on an io_uring worker, whose context holds zeros.
    call: Option<&'a Call>,
    work: &'a Work,
    names: &'a [Name],
}

/// The part of `audit_context` that matching changes.
#[derive(Default)]
struct Verdict {
    priority: usize,
    record: bool,
    key: Option<String>,
    by: Option<usize>,
}

impl Interpreter<'_> {
    /// As `run`, but heeding `-e 0` and the rate limit.
    pub(crate) fn run_with_settings(&self, event: &Event) -> Outcome {
        let settings = &self.set.settings;
        let over_limit =
            settings.rate_limit.is_some_and(|limit| limit > 0 && event.system.records_this_second >= limit);
        let outcome = self.run(event);
        match settings.enabled == Some(0) || over_limit {
            true => Outcome { written: vec![Written::default(); outcome.written.len()], decided_by: None },
            false => outcome,
        }
    }

    pub fn run(&self, event: &Event) -> Outcome {
        let standalone = |kind: u32, lists: &[List]| {
            let decided_by = lists.iter().find_map(|list| self.dropped_by(*list, kind, &event.system, &event.process));
            let records = decided_by.is_none().then_some(kind).into_iter().collect();
            Outcome { written: vec![Written { records, ..Written::default() }], decided_by }
        };
        match &event.trigger {
            Trigger::UserMessage(kind) => standalone(*kind, &[List::User, List::Exclude]),
            Trigger::Record(kind) => standalone(*kind, &[List::Exclude]),
            Trigger::Call(call) => self.run_in_context(event, Some(call), None, &call.work),
            Trigger::Worker { op, work } => self.run_in_context(event, None, Some(*op), work),
        }
    }

    /// The position of the first field of an exit rule that a call fails, with no name in hand.
    pub(crate) fn first_refusal(&self, rule: &Rule, event: &Event, call: &Call) -> Option<usize> {
        let context = Context { call: Some(call), work: &call.work, names: &call.work.names };
        let view = View { system: &event.system, process: &event.process, context: Some(context) };
        rule.fields.iter().position(|field| !self.holds(field, view, None))
    }

    /// The positions of the fields that an event fails, each judged by itself. `kind` is the type of its record.
    /// A rule of the hash is judged on the name that suits it best.
    pub(crate) fn failing_fields(&self, rule: &Rule, event: &Event, kind: u32) -> Vec<usize> {
        let mut process = if rule.list == List::Task { event.forked_as.clone() } else { event.process.clone() };
        if !rule.list.is_counted() {
            process.numbers.set(Attr::MsgType, kind);
            process.groups.clear();
        }
        let (nothing, call) =
            (Work::default(), if let Trigger::Call(call) = &event.trigger { Some(call) } else { None });
        let work = event.work().unwrap_or(&nothing);
        let context = (rule.list != List::Task).then_some(Context { call, work, names: &work.names });
        let view = View { system: &event.system, process: &process, context };
        let failing = |name: Option<&Name>| -> Vec<usize> {
            (0..rule.fields.len()).filter(|position| !self.holds(&rule.fields[*position], view, name)).collect()
        };
        let is_elsewhere =
            |failing: &[usize]| failing.iter().any(|position| rule.fields[*position].watched_path().is_some());
        let on_names = work.names.iter().filter(|_| in_hash(rule, &event.system)).map(|name| failing(Some(name)));
        on_names.min_by_key(|failing| (is_elsewhere(failing), failing.len())).unwrap_or_else(|| failing(None))
    }

    /// The entries that the kernel holds in this state of the system, highest priority first.
    pub fn loaded<'a>(&'a self, system: &'a SystemState) -> impl DoubleEndedIterator<Item = (usize, &'a Rule)> {
        let is_there = |dep| !system.missing.contains(dep);
        let passed = self.set.hard_deps.iter().take_while(|dep| is_there(*dep)).count();
        let entries = self.set.entries.iter().enumerate().filter(move |(_, entry)| {
            let program_is_gone = entry.rule.exe().is_some_and(|path| system.removed_programs.contains(path));
            !program_is_gone && entry.hard_deps <= passed && entry.deps.iter().all(is_there)
        });
        entries.map(|(index, entry)| (index, &entry.rule))
    }

    fn on_list<'a>(
        &'a self,
        list: List,
        system: &'a SystemState,
    ) -> impl DoubleEndedIterator<Item = (usize, &'a Rule)> {
        self.loaded(system).filter(move |(_, rule)| rule.list == list)
    }

    fn run_in_context(&self, event: &Event, call: Option<&Call>, worker_op: Option<u32>, work: &Work) -> Outcome {
        let system = &event.system;
        let inline_ops = call.map_or(&[][..], |call| &call.inline_ops);
        let mut verdict = Verdict::default();
        let at_fork = View { system, process: &event.forked_as, context: None };
        let mut task_rules = self.on_list(List::Task, system).filter(|_| !system.forked_before_load);
        if let Some((index, rule)) = task_rules.find(|(_, rule)| self.matches(rule, at_fork, None)) {
            if rule.action == Action::Never {
                return Outcome { written: vec![Written::default(); inline_ops.len() + 1], decided_by: Some(index) };
            }
            verdict = Verdict { priority: usize::MAX, record: true, key: rule.key.clone(), by: Some(index) };
        }

        let mut names = Vec::new();
        let mut written = Vec::new();
        let steps = inline_ops.iter().map(|inline| (Some(inline.op), &inline.process, &inline.work));
        for (op, process, work) in steps.chain([(worker_op, &event.process, work)]) {
            self.do_work(&mut verdict, &mut names, system, process, call, work);
            let view = View { system, process, context: Some(Context { call, work, names: &names }) };
            if let Some(call) = call {
                self.filter_list(&mut verdict, List::Exit, call.nr, view);
            }
            if let Some(op) = op.filter(|_| call.is_none() || !verdict.record) {
                self.filter_list(&mut verdict, List::Uring, op, view);
            }
            self.filter_inodes(&mut verdict, view);
            written.push(if verdict.record {
                self.write_records(&verdict, view, op.is_some())
            } else {
                Written::default()
            });
        }
        Outcome { written, decided_by: verdict.by }
    }

    /// The body of a call: it collects names, may delete watched files, and may write a record of its own.
    fn do_work(
        &self,
        verdict: &mut Verdict,
        names: &mut Vec<Name>,
        system: &SystemState,
        process: &Process,
        call: Option<&Call>,
        work: &Work,
    ) {
        let collects = self.loaded(system).any(|(_, rule)| rule.list.is_counted());
        let collected = |created: bool| {
            let wanted =
                work.names.iter().filter(move |name| collects && (name.nametype == NameType::Create) == created);
            wanted.map(|name| if self.is_fs_filtered(system, name) { unresolved() } else { name.clone() })
        };
        names.extend(collected(false));
        while let Some(removed) = names.iter().position(|name| name.nametype == NameType::Delete) {
            let is_watched = |rule: &Rule| {
                in_hash(rule, system) && rule.watched_path().is_some_and(|path| is_at(&names[removed], path))
            };
            if self.loaded(system).any(|(_, rule)| is_watched(rule)) {
                let so_far = Work { returned: None, ..work.clone() };
                self.filter_inodes(
                    verdict,
                    View { system, process, context: Some(Context { call, work: &so_far, names }) },
                );
            }
            names[removed].paths.clear();
            names[removed].nametype = NameType::Normal;
        }
        names.extend(collected(true));
        let side_record =
            work.side_record.filter(|kind| self.dropped_by(List::Exclude, *kind, system, process).is_none());
        if side_record.is_some() && verdict.priority == 0 {
            (verdict.priority, verdict.record) = (1, true);
        }
    }

    fn is_fs_filtered(&self, system: &SystemState, name: &Name) -> bool {
        let fields = self
            .on_list(List::Filesystem, system)
            .filter(|(_, rule)| rule.action == Action::Never)
            .flat_map(|(_, rule)| &rule.fields);
        fields.filter_map(Field::as_number).any(|(attr, op, value)| op.holds(name.numbers.get(attr), value))
    }

    /// `audit_filter_syscall` and `audit_filter_uring`.
    fn filter_list(&self, verdict: &mut Verdict, list: List, number: u32, view: View<'_>) {
        let mut rules = self.on_list(list, view.system).filter(|(_, rule)| !in_hash(rule, view.system));
        rules.any(|(index, rule)| rule.mask.contains(number) && self.try_rule(verdict, index, view, None));
    }

    /// `audit_filter_inodes`: it stops at the first eligible match, not at the best.
    fn filter_inodes(&self, verdict: &mut Verdict, view: View<'_>) {
        let Some(context) = view.context else { return };
        let number = context.call.map_or(0, |call| call.nr);
        let mut bucket: Vec<_> = self
            .loaded(view.system)
            .filter(|(_, rule)| in_hash(rule, view.system) && rule.mask.contains(number))
            .collect();
        if view.system.watches_reversed {
            bucket.reverse();
        }
        context
            .names
            .iter()
            .any(|name| bucket.iter().any(|(index, _)| self.try_rule(verdict, *index, view, Some(name))));
    }

    /// `audit_filter_rules`.
    fn try_rule(&self, verdict: &mut Verdict, index: usize, view: View<'_>, name: Option<&Name>) -> bool {
        let rule = &self.set.entries[index].rule;
        let priority = self.set.entries.len() + 1 - index;
        let takes = priority > verdict.priority && self.matches(rule, view, name);
        if takes {
            let key = rule.key.clone().or(verdict.key.take());
            *verdict = Verdict { priority, record: rule.action == Action::Always, key, by: Some(index) };
        }
        takes
    }

    fn matches(&self, rule: &Rule, view: View<'_>, name: Option<&Name>) -> bool {
        let rebound_to = rule.watched_path().filter(|path| name.is_some() && view.system.exe_rebound.contains(*path));
        rule.fields.iter().all(|field| match (field, rebound_to) {
            (Field::Exe { op, .. }, Some(path)) => view.process.exe.contains(path) == (*op == Op::Eq),
            _ => self.holds(field, view, name),
        })
    }

    /// `name` is the one that a rule in the inode hash is being tried on.
    fn holds(&self, field: &Field, view: View<'_>, name: Option<&Name>) -> bool {
        let names = view.context.map_or(&[][..], |context| context.names);
        let in_tree = |dir: &String| names.iter().any(|name| name.trees.contains(dir));
        match field {
            Field::Number { attr, op, value } => number_holds(*attr, *op, *value, view, name),
            Field::Account { attr, op, name: account_name, id } => {
                let id = id.or(view.system.accounts.get(&Dependency::account(*attr, account_name)).copied());
                id.is_some_and(|id| number_holds(*attr, *op, id, view, name))
            }
            Field::Compare { left, op, right } => {
                let own = view.process.numbers.get(*left);
                match right.is_of_name() {
                    true => names.iter().any(|name| op.holds(own, name.numbers.get(*right))),
                    false => op.holds(own, view.process.numbers.get(*right)),
                }
            }
            Field::Label(test) if test.label.is_of_subject() => view.process.labels.contains(test),
            Field::Label(test) => view.context.is_some_and(|context| context.work.labels.contains(test)),
            Field::Perm(perm) => view
                .context
                .and_then(|context| context.call)
                .is_some_and(|call| self.perm_of(call, view.system).intersects(*perm)),
            // At a fork the child is not `current`, so no program is ever its own.
            Field::Exe { op, path } => (view.context.is_some() && view.process.exe.contains(path)) == (*op == Op::Eq),
            Field::Dir(dir) => in_tree(dir),
            Field::Watch(dir) if view.system.directories.contains(dir) => in_tree(dir),
            Field::Path(path) | Field::Watch(path) => name.is_some_and(|name| is_at(name, path)),
        }
    }

    /// `audit_match_perm`.
    fn perm_of(&self, call: &Call, system: &SystemState) -> Perm {
        let table = self.tables.iter().find(|table| table.abi == call.abi);
        match table.map(|table| table.perm_test(call.nr)) {
            Some(PermTest::Class { sure, later, plausible }) => (later | plausible)
                .letters()
                .filter(|letter| system.added_classes.contains(*letter))
                .fold(sure, |all, letter| all | letter),
            Some(PermTest::OpenFlags(argument)) => Perm::of_open_flags(call.args[argument]),
            Some(PermTest::OpenHow) => Perm::of_open_flags(call.open_how),
            Some(PermTest::Socketcall) if call.args[0] == SYS_BIND => Perm::WRITE,
            Some(PermTest::Socketcall) | None => Perm::NONE,
        }
    }

    /// `audit_filter`, for the user and exclude lists: the entry that drops a record of this type, if one does.
    fn dropped_by(&self, list: List, kind: u32, system: &SystemState, process: &Process) -> Option<usize> {
        for (index, rule) in self.on_list(list, system) {
            let mut result = false;
            for field in &rule.fields {
                let id_of = |attr, name: &str| system.accounts.get(&Dependency::account(attr, name)).copied();
                result = match (field.resolved(), field.attr()) {
                    (Field::Number { attr: Attr::MsgType, op, value }, _) => op.holds(kind, value),
                    (Field::Number { attr, op, value }, _) if works_on_plain_lists(attr) => {
                        op.holds(process.numbers.get(attr), value)
                    }
                    (Field::Account { attr, op, name, .. }, _) if works_on_plain_lists(attr) => {
                        id_of(attr, &name).is_some_and(|id| op.holds(process.numbers.get(attr), id))
                    }
                    // The kernel leaves the result of the field before in place.
                    (Field::Label(test), _) if system.unresolved_labels.contains(&test) => result,
                    (Field::Label(test), _) => process.labels.contains(&test),
                    (Field::Exe { op, path }, _) => process.exe.contains(&path) == (op == Op::Eq),
                    _ => return None,
                };
                if !result {
                    break;
                }
            }
            if result {
                // A key is a last field like any other that this list does not know.
                return (rule.key.is_none() && (list == List::Exclude || rule.action == Action::Never))
                    .then_some(index);
            }
        }
        None
    }

    /// `audit_log_exit` and `audit_log_uring`.
    fn write_records(&self, verdict: &Verdict, view: View<'_>, is_uring_op: bool) -> Written {
        let Some(context) = view.context else { return Written::default() };
        let head = if is_uring_op { record::URINGOP } else { record::SYSCALL };
        let has_companions = !(is_uring_op && context.call.is_some());
        let notes_signals = self.loaded(view.system).any(|(_, rule)| raises_audit_signals(rule, self.tables))
            && self.loaded(view.system).any(|(_, rule)| rule.list.is_counted());
        let lacks_cwd = context.call.is_some_and(|call| {
            let mut own = self.tables.iter().filter(|table| table.abi == call.abi);
            own.any(|table| table.cwd_by_descriptor == Has::No && table.by_descriptor.contains(call.nr))
        });
        let companions = [
            (record::OBJ_PID, context.work.sends_signal && notes_signals),
            (record::CWD, !context.names.is_empty() && !lacks_cwd),
            (record::PATH, !context.names.is_empty()),
            (record::PROCTITLE, !is_uring_op),
            (record::EOE, true),
        ];
        let kinds =
            companions.into_iter().filter(|(_, is_due)| has_companions && *is_due).map(|(kind, _)| kind).chain([head]);
        let records: BTreeSet<u32> =
            kinds.filter(|kind| self.dropped_by(List::Exclude, *kind, view.system, view.process).is_none()).collect();
        let files = context
            .names
            .iter()
            .filter(|name| records.contains(&record::PATH) && name.numbers.get(Attr::FileType) != 0)
            .count();
        Written { key: verdict.key.clone().filter(|_| records.contains(&head)), records, files }
    }
}

fn number_holds(attr: Attr, op: Op, value: u32, view: View<'_>, name: Option<&Name>) -> bool {
    let own = view.process.numbers.get(attr);
    if attr.consults_groups(op) {
        return (own == value || view.process.groups.contains(&value)) == (op == Op::Eq);
    }
    let of_context = |read: &dyn Fn(Context<'_>) -> Option<u32>| {
        view.context.and_then(read).is_some_and(|left| op.holds(left, value))
    };
    let all_names = view.context.map_or(&[][..], |context| context.names);
    let mut names = name.map_or(all_names, std::slice::from_ref).iter();
    match attr {
        Attr::Arch => of_context(&|context| Some(context.call.map_or(0, |call| call.abi.audit_arch()))),
        Attr::A0 | Attr::A1 | Attr::A2 | Attr::A3 => {
            of_context(&|context| Some(context.call.map_or(0, |call| call.args[attr as usize - Attr::A0 as usize])))
        }
        Attr::Exit => of_context(&|context| context.work.returned.map(|returned| returned.value)),
        Attr::SaddrFam => of_context(&|context| context.work.address_family),
        Attr::Ppid => of_context(&|_| Some(own)),
        Attr::Success => {
            // The kernel compares 1 for success and 2 for failure.
            let code = |success: bool| if success { 1 } else { 2 };
            view.context
                .and_then(|context| context.work.returned)
                .is_some_and(|returned| op.holds(code(returned.success), code(value != 0)))
        }
        Attr::FileType => all_names.iter().any(|name| name.numbers.get(attr) == value) == (op == Op::Eq),
        Attr::DevMajor => names.any(|name| op.holds(name.numbers.get(attr), value) || op.holds(name.rdev.0, value)),
        Attr::DevMinor => names.any(|name| op.holds(name.numbers.get(attr), value) || op.holds(name.rdev.1, value)),
        Attr::Inode | Attr::ObjUid | Attr::ObjGid => names.any(|name| op.holds(name.numbers.get(attr), value)),
        _ => op.holds(own, value),
    }
}

/// Whether the user and exclude lists know this attribute. Reaching any other keeps the record.
pub fn works_on_plain_lists(attr: Attr) -> bool {
    matches!(attr, Attr::Pid | Attr::Uid | Attr::Gid | Attr::Auid | Attr::MsgType)
}

/// `audit_match_signal`: only the last `arch` counts, and its operator is not looked at.
pub fn raises_audit_signals(rule: &Rule, [native, compat]: &[CallTable; 2]) -> bool {
    let holds = |table: &CallTable| rule.mask.intersects(&table.signal_class);
    match rule.arch_tests().last() {
        None => holds(native) || holds(compat),
        Some((_, arch)) if arch == compat.abi.audit_arch() => holds(compat),
        Some(_) => holds(native),
    }
}

pub(crate) fn in_hash(rule: &Rule, system: &SystemState) -> bool {
    rule.is_hashed() && !matches!(rule.fields.first(), Some(Field::Watch(path)) if system.directories.contains(path))
}

fn is_at(name: &Name, path: &str) -> bool {
    name.paths.iter().any(|own| own == path)
}

/// A name whose file the kernel did not find, or did not look at.
pub fn unresolved() -> Name {
    let zeros = [Attr::ObjUid, Attr::ObjGid, Attr::DevMajor, Attr::DevMinor, Attr::FileType].map(|attr| (attr, 0));
    Name { numbers: zeros.into_iter().chain([(Attr::Inode, u32::MAX)]).collect(), ..Name::default() }
}
