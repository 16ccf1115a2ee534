//! From entries back to rule text that no release of auditctl reads in another way.

use systoll_text::printable;

use crate::abi::{Abi, Machine, spelling};
use crate::calls::CallTable;
use crate::load::escape;
use crate::mask::Mask;
use crate::names;
use crate::reach::Reach;
use crate::rule::{Attr, Field, KEY_SEPARATOR, List, Op, Rule, UNSET};
use crate::set::{Entry, RuleSet};
use crate::source::Line;
use crate::target::Target;
use crate::version::Version;

pub(crate) const GUARD_COMMENT: &str = "Guard: ends the walk early for calls that no rule below would log.";
const COMMENT_WIDTH: usize = 110;
/// A list of names longer than this is written as numbers, to stay well within auditctl's line.
const MAX_NAMED_BYTES: usize = 4500;

/// A comment of any length. auditctl would read the tail of an overlong one as a rule, so it is wrapped.
pub fn comment(text: &str) -> String {
    let mut lines = vec![String::from("#")];
    for word in printable(text).split(' ') {
        let chars: Vec<char> = word.chars().collect();
        for piece in chars.chunks(8 * COMMENT_WIDTH).map(String::from_iter) {
            match lines.last_mut() {
                Some(line) if line.len() == 1 || line.len() + piece.len() < COMMENT_WIDTH => {
                    *line += &format!(" {piece}")
                }
                _ => lines.push(format!("#   {piece}")),
            }
        }
    }
    lines.join("\n") + "\n"
}

/// The control lines and the rules. A line without a comment is the source's own, letter for letter.
pub fn body(set: &RuleSet, target: &Target, tables: &[CallTable; 2]) -> String {
    let mut lines: Vec<(Option<String>, String)> = Vec::new();
    let folder = shared_folder(set);
    let mut controls = set.controls.iter().peekable();
    let (mut prepended, appended): (Vec<&Entry>, Vec<&Entry>) = set.entries.iter().partition(|entry| entry.prepended);
    let mut in_order_of_loading = Vec::new();
    for entry in appended {
        in_order_of_loading.extend(std::iter::from_fn(|| prepended.pop_if(|earlier| earlier.order < entry.order)));
        in_order_of_loading.push(entry);
    }
    for entry in in_order_of_loading.into_iter().chain(prepended.into_iter().rev()) {
        while let Some(control) = controls.next_if(|control| control.order <= entry.order) {
            lines.push((None, control.text.clone()));
        }
        let text = match entry.lines.first().filter(|_| !entry.is_rewritten) {
            Some(line) => line.text.trim_start().to_owned(),
            None => rewritten_text(&entry.rule, target, tables),
        };
        lines.push((remark(entry, &folder), text));
    }
    lines.extend(controls.map(|control| (None, control.text.clone())));
    let (mut text, mut ends_paragraph) = (String::new(), true);
    for (remark, line) in lines {
        text.extend((std::mem::replace(&mut ends_paragraph, remark.is_some()) || remark.is_some()).then_some('\n'));
        text += &format!("{}{line}\n", remark.as_deref().map(comment).unwrap_or_default());
    }
    text
}

/// `a.rules:3, 7; b.rules:1`.
pub fn places<'a>(lines: impl IntoIterator<Item = &'a Line>) -> String {
    let mut text = String::new();
    let mut file = None;
    for line in lines {
        text += &match file.replace(&line.file) {
            None => line.place(),
            Some(last) if *last == line.file => format!(", {}", line.number),
            Some(_) => format!("; {}", line.place()),
        };
    }
    text
}

/// With its last slash, if all the lines are of files in one folder.
fn shared_folder(set: &RuleSet) -> String {
    let lines = set.entries.iter().flat_map(|entry| &entry.lines);
    let mut folders = lines.map(|line| line.file.trim_end_matches(|c| c != '/'));
    folders.next().filter(|first| folders.all(|other| other == *first)).unwrap_or_default().to_owned()
}

fn remark(entry: &Entry, folder: &str) -> Option<String> {
    let in_folder = |line: &Line| Line { file: line.file[folder.len()..].to_owned(), text: String::new(), ..*line };
    let from = places(&entry.lines.iter().map(|line| in_folder(line)).collect::<Vec<_>>());
    match &entry.pinned {
        _ if entry.lines.is_empty() => Some(GUARD_COMMENT.to_owned()),
        Some(why) => Some(format!("From {from}, as written: {why}.")),
        None => entry.is_rewritten.then(|| format!("From {from}.")),
    }
}

/// With every call by name that the target's auditctl can name. Without `arch` it takes native names, so there the
/// calls that are meant for the other ABI alone follow as numbers.
fn rewritten_text(rule: &Rule, target: &Target, tables: &[CallTable; 2]) -> String {
    if rule.arch_tests().next().is_some() || rule.mask == Mask::ALL {
        return spelled(rule, target.machine, &calls_text(rule, target.auditctl));
    }
    let (native, [own, other]) = (target.machine.native(), Reach::of(rule, tables).0);
    let name = |nr: u32| spelling::portable_name(native, nr, target.auditctl).filter(|_| !(other - own).contains(nr));
    let names: Vec<String> = rule.mask.iter().filter_map(name).map(str::to_owned).collect();
    let numbers: Vec<String> = rule.mask.iter().filter(|nr| name(*nr).is_none()).map(|nr| nr.to_string()).collect();
    let lists = [names, numbers].into_iter().filter(|list| !list.is_empty()).map(|list| list.join(","));
    let calls = Some(lists.collect::<Vec<_>>().join(" -S ")).filter(|calls| calls.len() <= MAX_NAMED_BYTES);
    spelled(rule, target.machine, &calls.unwrap_or_else(|| calls_text(rule, None)))
}

/// In words that every auditctl from 2.8 on reads alike.
pub fn rule_text(rule: &Rule, machine: Machine) -> String {
    spelled(rule, machine, &calls_text(rule, None))
}

fn spelled(rule: &Rule, machine: Machine, calls: &str) -> String {
    let mut text = format!("-a {},{}", rule.action, rule.list);
    let mut has_arch = false;
    for field in &rule.fields {
        has_arch |= field.attr() == Some(Attr::Arch);
        text += &match field {
            // After `arch`, newer releases would add calls of their own choosing for `-F perm=`, but not for `-p`.
            Field::Perm(perm) if has_arch && rule.perms().count() == 1 => format!(" -p {perm}"),
            Field::Compare { .. } => format!(" -C {}", field_text(field, machine)),
            _ => format!(" -F {}", escape(&field_text(field, machine))),
        };
    }
    // `-S` comes last for the same reason.
    let calls = if rule.list.is_prioritised() { format!(" -S {calls}") } else { String::new() };
    text + &calls + &keys_text(rule)
}

fn keys_text(rule: &Rule) -> String {
    let keys = rule.key.iter().flat_map(|key| key.split(KEY_SEPARATOR));
    keys.map(|key| if key.is_empty() { " -F key=".to_owned() } else { format!(" -k {}", escape(key)) }).collect()
}

/// Without one `arch`, a number is a different call on each ABI, and a name would mislead.
fn calls_text(rule: &Rule, auditctl: Option<Version>) -> String {
    if rule.mask == Mask::ALL {
        return "all".to_owned();
    }
    if rule.mask.is_empty() {
        return ",".to_owned();
    }
    // An io_uring rule's numbers are not syscalls.
    let arches: Vec<(Op, u32)> = rule.arch_tests().filter(|_| rule.list == List::Exit).collect();
    let abi = if let [(Op::Eq, arch)] = arches[..] { Abi::from_audit_arch(arch) } else { None };
    let list = |abi: Option<Abi>| {
        let call = |nr: u32| abi.map_or_else(|| nr.to_string(), |abi| spelling::name_or_number(abi, nr, auditctl));
        rule.mask.iter().map(call).collect::<Vec<_>>().join(",")
    };
    Some(list(abi)).filter(|named| named.len() <= MAX_NAMED_BYTES).unwrap_or_else(|| list(None))
}

pub fn field_text(field: &Field, machine: Machine) -> String {
    match field {
        Field::Number { attr, op, value } => format!("{attr}{op}{}", value_text(*attr, *value, machine)),
        Field::Account { attr, op, name, .. } => format!("{attr}{op}{name}"),
        Field::Compare { left, op, right } => format!("{left}{op}{right}"),
        Field::Label(test) => format!("{}{}{}", test.label, test.op, test.text),
        Field::Perm(perm) => format!("perm={perm}"),
        Field::Exe { op, path } => format!("exe{op}{path}"),
        Field::Path(path) | Field::Watch(path) => format!("path={path}"),
        Field::Dir(path) => format!("dir={path}"),
    }
}

fn value_text(attr: Attr, value: u32, machine: Machine) -> String {
    let [native, compat] = machine.abis().map(Abi::audit_arch);
    match attr {
        Attr::Arch if value == native => "b64".to_owned(),
        Attr::Arch if value == compat && machine != Machine::Ppc64le => "b32".to_owned(),
        Attr::Arch => format!("{value:#x}"),
        Attr::Auid | Attr::Session if value == UNSET => "-1".to_owned(),
        // Only the classic errors have the same number on every machine and a name in every release.
        Attr::Exit => names::errno_name(value.wrapping_neg())
            .filter(|_| value.wrapping_neg() <= 34)
            .map_or_else(|| (value as i32).to_string(), |name| format!("-{name}")),
        Attr::MsgType => names::portable_record_type(value).map_or_else(|| value.to_string(), str::to_owned),
        Attr::FsType => format!("{value:#x}"),
        Attr::FileType => names::file_type_name(value).unwrap_or_default().to_owned(),
        Attr::A0 | Attr::A1 | Attr::A2 | Attr::A3 | Attr::Pers if value > 255 => format!("{value:#x}"),
        _ => value.to_string(),
    }
}
