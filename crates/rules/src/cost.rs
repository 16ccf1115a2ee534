//! The cost model: what a rule set adds to a call that it does not log. `docs/tune.md` gives the method.

use serde::Serialize;

use crate::abi::Abi;
use crate::calibration::{Calibration, Fixed};
use crate::calls::CallTable;
use crate::event::{Call, Event, Name, Process, Returned, SystemState, Trigger, Work};
use crate::fast_path;
use crate::interpret::{Interpreter, in_hash};
use crate::rule::{Action, Attr, Field, List, Rule, UNSET};
use crate::set::RuleSet;
use crate::target::Target;

/// Instructions, counted under emulation on Debian's 6.12 kernel with synthetic sets.
pub(crate) mod instructions {
    /// An entry whose mask does not hold the call.
    pub(crate) const WALK: f64 = 8.0;
    /// Entering `audit_filter_rules` and leaving it, beside the fields.
    pub(crate) const ENTER: f64 = 46.0;
    /// Taking the verdict of a rule that matched.
    pub(crate) const MATCH: f64 = 18.0;
    /// Copying its key.
    pub const KEY: f64 = 311.0;
    /// Sums of the same terms in another order may differ by this many.
    pub const ROUNDING: f64 = 1e-6;
}

const HASH_BUCKETS: f64 = 32.0;

/// Calls that ordinarily collect a name. This only prices a workload; no proof rests on it.
const PATH_CALLS: &str = "open openat openat2 creat execve execveat stat lstat newfstatat statx stat64 lstat64 fstatat64 \
    statfs access faccessat faccessat2 readlink readlinkat chdir mkdir mkdirat rmdir unlink unlinkat rename renameat \
    renameat2 link linkat symlink symlinkat mknod mknodat truncate truncate64 chmod fchmod fchmodat fchmodat2 chown lchown \
    fchown fchownat utimensat getxattr lgetxattr fgetxattr setxattr lsetxattr fsetxattr listxattr llistxattr flistxattr \
    removexattr lremovexattr fremovexattr mount umount2 inotify_add_watch";

/// A call, or a pair of them, that busy programs make all the time.
#[derive(Clone, Copy, Debug)]
pub struct HotCall {
    pub name: &'static str,
    /// The syscalls that a C library makes for it.
    pub calls: &'static [&'static str],
    /// Its instructions under one unrelated rule.
    pub floor: f64,
}

pub const HOT_CALLS: [HotCall; 6] = [
    HotCall { name: "getpid", calls: &["getpid"], floor: 917.0 },
    HotCall { name: "futex", calls: &["futex"], floor: 1101.0 },
    HotCall { name: "read", calls: &["read"], floor: 1255.0 },
    HotCall { name: "write", calls: &["write"], floor: 1194.0 },
    HotCall { name: "stat", calls: &["newfstatat"], floor: 5363.0 },
    HotCall { name: "open+close", calls: &["openat", "close"], floor: 8019.0 },
];

/// The syscalls of all the hot calls, by their numbers on this ABI.
pub(crate) fn hot_call_numbers(abi: Abi) -> impl Iterator<Item = u32> {
    HOT_CALLS.iter().flat_map(|hot| hot.calls).filter_map(move |name| abi.call_number(name))
}

/// The kind of process that makes a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A daemon under its own account, such as a database. Reported figures are for this one.
    Service,
    RootDaemon,
    LoggedIn,
}

impl Caller {
    pub const ALL: [Caller; 3] = [Caller::Service, Caller::RootDaemon, Caller::LoggedIn];
    /// The user and group id of `Service`.
    pub const SERVICE_ID: u32 = 987;

    pub fn process(self) -> Process {
        let (id, login) = match self {
            Caller::Service => (Caller::SERVICE_ID, UNSET),
            Caller::RootDaemon => (0, UNSET),
            Caller::LoggedIn => return Process::default(),
        };
        let ids = Attr::USER_IDS.into_iter().chain(Attr::GROUP_IDS).map(|attr| (attr, id));
        Process { numbers: ids.chain([(Attr::Auid, login), (Attr::Session, login)]).collect(), ..Process::default() }
    }
}

/// What the rules add to one call, above the floor of one unrelated rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Cost {
    pub entries_walked: usize,
    pub rules_entered: usize,
    pub modelled_instructions: f64,
    pub modelled_ns: f64,
    /// Whether a rule logs the call, which costs far more than anything counted here.
    pub logged: bool,
}

impl Cost {
    /// Of one syscall, the instructions in the rules that it enters.
    pub fn work(&self) -> f64 {
        self.modelled_instructions - self.entries_walked.saturating_sub(1) as f64 * instructions::WALK
    }
}

/// One entry's part in a call's cost.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub entry: usize,
    /// Whether it is on the exit list, and not in the inode hash.
    pub is_walked: bool,
    pub instructions: f64,
}

/// The cost model for one target as it is today.
#[derive(Clone)]
pub struct Model<'a> {
    tables: &'a [CallTable; 2],
    calibration: &'a Calibration,
    /// The target as it is today.
    system: SystemState,
    /// Whether the kernel has the module of `fastpath`. Only prices heed it.
    pub(crate) has_fast_path: bool,
}

/// A set's loaded exit rules, looked up once for pricing many calls.
pub struct ExitRules<'a> {
    pub set: &'a RuleSet,
    /// The entries that load today, each with whether every syscall walks past it.
    loaded: Vec<(usize, bool)>,
}

impl<'a> Model<'a> {
    pub fn new(set: &RuleSet, target: &Target, tables: &'a [CallTable; 2], calibration: &'a Calibration) -> Model<'a> {
        let watched = set.rules().filter_map(Rule::watched_path);
        let directories = watched.filter(|path| target.facts.path(path).is_directory()).map(str::to_owned).collect();
        let system = SystemState { missing: set.missing_today(target), directories, ..SystemState::default() };
        Model { tables, calibration, system, has_fast_path: false }
    }

    pub fn with_fast_path(self, has_fast_path: bool) -> Model<'a> {
        Model { has_fast_path, ..self }
    }

    /// Whether every syscall walks past the rule, with its paths as they are today.
    pub(crate) fn is_walked(&self, rule: &Rule) -> bool {
        rule.list == List::Exit && !in_hash(rule, &self.system)
    }

    /// How many rules load today, and how many of them every syscall walks past.
    pub fn sizes(&self, set: &RuleSet) -> (usize, usize) {
        let interpreter = Interpreter { set, tables: self.tables };
        let loaded: Vec<&Rule> = interpreter.loaded(&self.system).map(|(_, rule)| rule).collect();
        (loaded.len(), loaded.iter().filter(|rule| self.is_walked(rule)).count())
    }

    /// A successful call that touches nothing that is watched.
    pub fn event(&self, nr: u32, caller: Caller) -> Event {
        let takes_path = matches!(self.tables[0].abi.call_name(nr), Some("newfstatat" | "openat"));
        self.plain_event(&self.tables[0], nr, takes_path, caller.process(), 0)
    }

    /// Likewise, for any call of either ABI, which fails unless `errno` is 0.
    pub(crate) fn event_of(&self, is_32_bit: bool, nr: u32, process: Process, errno: u32) -> Event {
        let table = &self.tables[usize::from(is_32_bit)];
        let takes_path =
            table.abi.call_name(nr).is_some_and(|name| PATH_CALLS.split_ascii_whitespace().any(|call| call == name));
        self.plain_event(table, nr, takes_path, process, errno)
    }

    fn plain_event(&self, table: &CallTable, nr: u32, takes_path: bool, process: Process, errno: u32) -> Event {
        let names = takes_path.then(Name::default).into_iter().collect();
        let returned = Some(Returned { value: errno.wrapping_neg(), success: errno == 0 });
        let work = Work { returned, names, ..Work::default() };
        let call = Call { abi: table.abi, nr, args: [0; 4], open_how: 0, inline_ops: Vec::new(), work };
        // Its names are watched by nothing, so all that it needs of the system is what is missing.
        let system = SystemState { missing: self.system.missing.clone(), ..SystemState::default() };
        Event { system, forked_as: process.clone(), process, trigger: Trigger::Call(call) }
    }

    /// `None` if the call is not filtered at all: no rule is loaded that counts, or the task list exempts its process.
    pub fn fixed_ns(&self, set: &RuleSet, event: &Event) -> Option<f64> {
        let interpreter = Interpreter { set, tables: self.tables };
        let is_exempting = |rule: &Rule| rule.list == List::Task && rule.action == Action::Never;
        let is_exempt = interpreter.run(event).decided_by.is_some_and(|index| is_exempting(&set.entries[index].rule));
        let has_rules = interpreter.loaded(&self.system).any(|(_, rule)| rule.list.is_counted());
        let (fixed, names) = (self.calibration.fixed.unwrap_or(Fixed::REFERENCE), event.work()?.names.len());
        (has_rules && !is_exempt).then_some(fixed.call_ns + fixed.name_ns * names as f64)
    }

    /// With the fast path: what is left of the fixed work, and whether the call walks the rules all the same.
    pub(crate) fn on_fast_path(&self, set: &RuleSet, event: &Event, fixed_ns: f64) -> (f64, bool) {
        let (interpreter, call_ns) =
            (Interpreter { set, tables: self.tables }, self.calibration.fixed.unwrap_or(Fixed::REFERENCE).call_ns);
        let Trigger::Call(call) = &event.trigger else { return (fixed_ns, true) };
        let is_judged = |field: &Field| fast_path::can_judge(field, !call.work.names.is_empty());
        let may_log = |(_, rule): (usize, &Rule)| {
            let failing =
                || interpreter.failing_fields(rule, event, 0).into_iter().map(|position| &rule.fields[position]);
            self.is_walked(rule)
                && rule.action == Action::Always
                && rule.mask.contains(call.nr)
                && !failing().any(is_judged)
        };
        let walks = self.logs(set, event) || interpreter.loaded(&self.system).any(may_log);
        (fixed_ns + call_ns * fast_path::added_share(walks, !call.work.names.is_empty()), walks)
    }

    pub fn logs(&self, set: &RuleSet, event: &Event) -> bool {
        Interpreter { set, tables: self.tables }.run(event).written.iter().any(|step| !step.records.is_empty())
    }

    pub(crate) fn walk_ns(&self, entries: usize) -> f64 {
        self.calibration.ns(entries as f64, 0.0)
    }

    pub fn of_call(&self, set: &RuleSet, nr: u32, caller: Caller) -> Cost {
        self.of_event(set, &self.event(nr, caller), |_| {})
    }

    /// For pricing many calls under one set.
    pub fn exit_rules<'s>(&'s self, set: &'s RuleSet) -> ExitRules<'s> {
        let interpreter = Interpreter { set, tables: self.tables };
        let loaded = interpreter.loaded(&self.system).filter(|(_, rule)| rule.list == List::Exit);
        ExitRules { set, loaded: loaded.map(|(entry, rule)| (entry, self.is_walked(rule))).collect() }
    }

    /// The event must be a call. `visit` hears of each entry that it pays for.
    pub fn of_event(&self, set: &RuleSet, event: &Event, visit: impl FnMut(Visit)) -> Cost {
        self.of_event_under(&self.exit_rules(set), event, visit)
    }

    pub(crate) fn of_event_under(&self, rules: &ExitRules<'_>, event: &Event, mut visit: impl FnMut(Visit)) -> Cost {
        let Trigger::Call(call) = &event.trigger else { return Cost::default() };
        let interpreter = Interpreter { set: rules.set, tables: self.tables };
        let (mut cost, mut in_rules, mut in_hash, mut has_ended) = (Cost::default(), 0.0, 0.0, false);
        for &(entry, is_walked) in &rules.loaded {
            let rule = &rules.set.entries[entry].rule;
            if (is_walked && has_ended) || (!is_walked && call.work.names.is_empty()) {
                continue;
            }
            let is_entered = rule.mask.contains(call.nr);
            let refusal = is_entered.then(|| interpreter.first_refusal(rule, event, call)).flatten();
            let tried = refusal.map_or(&rule.fields[..], |position| &rule.fields[..=position]);
            let work =
                if is_entered { instructions::ENTER + tried.iter().map(field_instructions).sum::<f64>() } else { 0.0 };
            if !is_walked {
                let instructions = (instructions::WALK + work) * call.work.names.len() as f64 / HASH_BUCKETS;
                in_hash += instructions;
                visit(Visit { entry, is_walked: false, instructions });
            } else {
                cost.entries_walked += 1;
                cost.rules_entered += usize::from(is_entered);
                in_rules += work;
                visit(Visit { entry, is_walked: true, instructions: work });
                has_ended = is_entered && refusal.is_none();
                if has_ended {
                    in_rules += instructions::MATCH + if rule.key.is_some() { instructions::KEY } else { 0.0 };
                    cost.logged = rule.action == Action::Always;
                }
            }
        }
        let beyond_floor = cost.entries_walked.saturating_sub(1) as f64;
        cost.modelled_instructions = beyond_floor * instructions::WALK + in_rules + in_hash;
        cost.modelled_ns = self.calibration.ns(cost.entries_walked as f64, in_rules + in_hash);
        cost
    }

    fn of_hot_call(&self, set: &RuleSet, hot: &HotCall, caller: Caller) -> Cost {
        let numbers = hot.calls.iter().filter_map(|name| self.tables[0].abi.call_number(name));
        numbers.map(|nr| self.of_call(set, nr, caller)).fold(Cost::default(), |sum, cost| Cost {
            entries_walked: sum.entries_walked + cost.entries_walked,
            rules_entered: sum.rules_entered + cost.rules_entered,
            modelled_instructions: sum.modelled_instructions + cost.modelled_instructions,
            modelled_ns: sum.modelled_ns + cost.modelled_ns,
            logged: sum.logged || cost.logged,
        })
    }

    pub fn of_hot_calls(&self, set: &RuleSet, caller: Caller) -> [Cost; HOT_CALLS.len()] {
        HOT_CALLS.map(|hot| self.of_hot_call(set, &hot, caller))
    }
}

/// One turn of the loop over a rule's fields.
pub(crate) fn field_instructions(field: &Field) -> f64 {
    match (field, field.attr()) {
        (Field::Label(_), _) => 21.0,
        // Only as a directory does a `-w` cost anything to speak of.
        (Field::Dir(_) | Field::Watch(_), _) => 37.0,
        (Field::Path(_), _) => 40.0,
        (Field::Perm(_), _) => 62.0,
        (Field::Exe { .. }, _) => 109.0,
        (_, Some(Attr::Arch)) => 49.0,
        (_, Some(Attr::Gid | Attr::Egid)) => 68.0,
        _ => 51.0,
    }
}
