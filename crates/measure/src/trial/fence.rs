//! A trial's rules: the fence that keeps every other process out of it, and the mark by which they are known again.

use std::io;
use std::time::Duration;

use anyhow::{Context, ensure};
use systoll_host::loaded::Loaded;
use systoll_linux::audit::{Client, Setting};
use systoll_rules::mask::Mask;
use systoll_rules::rule::{Action, Attr, Field, List, Op, Rule};
use systoll_rules::wire;

/// Only what a process of this group forks gets an audit context. No account has a number this high.
pub const PROBE_GROUP: u32 = 0x7379_7374;
/// The bits of a mask, from these numbers on, stand for calls that no kernel has. They cost nothing, so in a trial's
/// rules they hold a mark, and a serial number that keeps the kernel from refusing a rule as a duplicate.
const SERIAL_AT: u32 = 1952;
const MARK_AT: u32 = SERIAL_AT + 32;
const MARK: u32 = 0x7472_6961;

/// Many times as long as the kernel takes to delete a rule.
const SETTLING: Duration = Duration::from_millis(300);

fn bits(at: u32, word: u32) -> Mask {
    (0..32).filter(|bit| word >> bit & 1 == 1).map(|bit| at + bit).collect()
}

fn marked(rule: &Rule, serial: u32) -> Rule {
    let cleared = rule.mask - bits(SERIAL_AT, u32::MAX) - bits(MARK_AT, u32::MAX);
    Rule { mask: cleared | bits(SERIAL_AT, serial) | bits(MARK_AT, MARK), ..rule.clone() }
}

/// The rule, if it is a trial's.
fn own(raw: &[u8]) -> Option<Rule> {
    wire::decode(raw).filter(|rule| rule.mask & bits(MARK_AT, u32::MAX) == bits(MARK_AT, MARK))
}

/// For the kernel. Only an exit rule can get into a trial.
pub fn encode(rule: &Rule, serial: u32) -> Option<Vec<u8>> {
    wire::encode(&marked(rule, serial)).filter(|_| rule.list == List::Exit)
}

fn fence() -> [Rule; 2] {
    let test = |attr, op, value| Field::Number { attr, op, value };
    let never = |list, fields| marked(&Rule { list, action: Action::Never, mask: Mask::EMPTY, fields, key: None }, 0);
    [
        never(List::Exclude, vec![test(Attr::MsgType, Op::Ge, 1300), test(Attr::MsgType, Op::Le, 1399)]),
        never(List::Task, vec![test(Attr::Gid, Op::Ne, PROBE_GROUP)]),
    ]
}

/// How many of the loaded rules are a trial's.
pub fn count_own(loaded: &Loaded) -> usize {
    loaded.raw_rules.iter().filter(|rule| own(rule).is_some()).count()
}

/// Why no trial may run, if someone else uses audit. What a trial has loaded or turned on does not count.
pub fn other_use(loaded: &Loaded) -> Option<String> {
    let foreign = loaded.raw_rules.len() - count_own(loaded);
    Some(match loaded.status {
        status if status.enabled == 2 => "it is locked until reboot".to_owned(),
        status if status.daemon_pid != 0 => format!("its daemon is process {}", status.daemon_pid),
        _ if foreign > 0 => format!("it has {}", systoll_text::counted(foreign, "rule")),
        status if status.failure == 2 => "it is set to panic on a lost record".to_owned(),
        status if status.enabled == 1 && !is_standing(loaded) => "it is enabled".to_owned(),
        _ => return None,
    })
}

pub fn is_standing(loaded: &Loaded) -> bool {
    let rules: Vec<Rule> = loaded.raw_rules.iter().filter_map(|rule| own(rule)).collect();
    fence().iter().all(|part| rules.contains(part))
}

pub fn raise(audit: &Client) -> anyhow::Result<()> {
    for part in fence() {
        audit
            .add_rule(&wire::encode(&part).context("the fence cannot be encoded")?)
            .context("the kernel refused the fence")?;
    }
    let loaded = Loaded::through(audit)?;
    ensure!(is_standing(&loaded) && other_use(&loaded).is_none(), "audit came into use just now");
    audit.set(Setting::Enabled, 1).context("cannot turn audit on")
}

/// Someone else's `auditctl -D` may have got to it first.
pub fn delete(audit: &Client, rule: &[u8]) -> io::Result<()> {
    audit.delete_rule(rule).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// `auditctl -D` lists the rules and then deletes them, the task rule first. If one is gone by then it fails, and
/// takes the rest of its file with it. So while someone else is deleting, we keep our hands off.
fn once_settled(audit: &Client) -> io::Result<Loaded> {
    let mut loaded = Loaded::through(audit)?;
    let mut before = usize::MAX;
    while !is_standing(&loaded) && (1..before).contains(&count_own(&loaded)) {
        before = count_own(&loaded);
        std::thread::sleep(SETTLING);
        loaded = Loaded::through(audit)?;
    }
    Ok(loaded)
}

/// The fence keeps what the exit rules match out of the log, so it goes last. If someone else has come, it would hide
/// their events too, and goes first. Watches wait, since they see only the scratch root.
fn turn_to_go(rule: &Rule, has_company: bool) -> u8 {
    let is_watch = rule.fields.iter().any(|field| matches!(field, Field::Path(_) | Field::Dir(_)));
    match (rule.list, rule.action) {
        (List::Exit, _) if is_watch => 3,
        (List::Exit, Action::Always) => 1,
        (List::Exit, Action::Never) => 2,
        _ if has_company => 0,
        _ => 4,
    }
}

/// Takes out all that any trial has put in, and nothing else. Audit goes off first, unless someone else has come to
/// use it; `is_known_ours` says that we turned it on, even if the fence has gone since.
pub fn withdraw(audit: &Client, is_known_ours: bool) -> anyhow::Result<()> {
    let loaded = once_settled(audit)?;
    let is_alone = |loaded: &Loaded| loaded.status.daemon_pid == 0 && count_own(loaded) == loaded.raw_rules.len();
    if loaded.status.enabled == 1 && is_alone(&loaded) && (is_known_ours || is_standing(&loaded)) {
        audit.set(Setting::Enabled, 0)?;
        if !is_alone(&Loaded::through(audit)?) {
            audit.set(Setting::Enabled, 1)?;
        }
    }
    let mut ours: Vec<(Rule, &Vec<u8>)> = loaded.raw_rules.iter().filter_map(|raw| Some((own(raw)?, raw))).collect();
    let mut failures = Vec::new();
    while !ours.is_empty() {
        // A long list takes seconds, in which someone may come.
        let has_company = audit.status().is_ok_and(|status| status.enabled != 0 || status.daemon_pid != 0);
        let next = (0..ours.len()).min_by_key(|index| turn_to_go(&ours[*index].0, has_company)).unwrap_or(0);
        failures.extend(delete(audit, ours.remove(next).1).err());
    }
    match failures.first() {
        None => Ok(()),
        Some(_) if audit.status()?.enabled == 2 => {
            anyhow::bail!(
                "someone locked audit during the trial, so its fence stays and NO SYSCALL IS LOGGED until you reboot"
            )
        }
        Some(error) => {
            anyhow::bail!("{} of the trial's rules could not be removed ({error}); run `auditctl -D`", failures.len())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fence_goes_last_unless_someone_has_come() {
        let exit = |action| Rule { list: List::Exit, action, mask: Mask::ALL, fields: Vec::new(), key: None };
        for part in fence() {
            let turns = |has_company| {
                [&part, &exit(Action::Always), &exit(Action::Never)].map(|rule| turn_to_go(rule, has_company))
            };
            assert!(turns(true).is_sorted_by(|a, b| a < b) && turns(false)[0] > turns(false)[2]);
        }
    }

    #[test]
    fn only_marked_exit_rules_are_a_trials_and_real_calls_keep_their_bits() {
        for mask in [Mask::ALL, Mask::EMPTY, [0, 39, 599].into_iter().collect()] {
            let rule = Rule { list: List::Exit, action: Action::Always, mask, fields: Vec::new(), key: None };
            assert_eq!(own(&wire::encode(&rule).unwrap()), None);
            let real_calls: Mask = (0..SERIAL_AT).collect();
            assert_eq!(own(&encode(&rule, 7).unwrap()).unwrap().mask & real_calls, mask & real_calls);
            assert_ne!(encode(&rule, 7), encode(&rule, 8));
            assert_eq!(encode(&Rule { list: List::Task, ..rule }, 7), None);
        }
    }
}
