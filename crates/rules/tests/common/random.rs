//! Random rule sets and events over a small vocabulary, so that rules overlap and events hit them.

use fastrand::Rng;
use systoll_rules::calls::CallTable;
use systoll_rules::event::{
    Call, Event, Name, NameType, Process, Returned, SystemState, Trigger, UringOp, Work, record,
};
use systoll_rules::rule::{Attr, Label, LabelTest, Op, Perm, UNSET};
use systoll_rules::set::Dependency;

const CALLS: &str =
    "openat open unlink rename chmod fchmod execve truncate read write getpid futex kill mount connect io_uring_enter";
const FIELDS: &str = "uid=0 uid=5 uid!=0 uid>=5 uid<1000 uid=db euid=0 auid>=1000 auid!=-1 auid=-1 auid=0 gid=50 gid!=50 \
    egid=staff success=0 success=1 exit=-EACCES exit=-EPERM exit=-ENOENT exit!=0 a0=2 a0=4 a0>2 a1&1 a2&=3 obj_uid=0 \
    obj_uid!=0 filetype=dir filetype!=dir exe=/usr/bin/x exe!=/usr/bin/y subj_type=t saddr_fam=2";
const DIRS: [&str; 4] = ["/srv/a", "/srv/a/in", "/srv/b", "/etc"];
const FILES: [&str; 4] = ["/etc/f", "/etc/g", "/srv/a/f", "/usr/bin/x"];
const PERMS: [&str; 7] = ["wa", "wa", "w", "a", "r", "x", "rwxa"];
const KEYS: [&str; 5] = [" -k a", " -k a", " -k a", " -k b", ""];

fn pick<'a>(random: &mut Rng, words: &'a str) -> &'a str {
    random.choice(words.split_whitespace().collect::<Vec<_>>()).unwrap()
}

fn one<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

fn calls(random: &mut Rng) -> String {
    match random.usize(..8) {
        0 => " -S all".to_owned(),
        1..5 => format!(" -S {}", pick(random, CALLS)),
        _ => format!(" -S {},{}", pick(random, CALLS), pick(random, CALLS)),
    }
}

fn exit_rule(random: &mut Rng) -> String {
    let mut text = format!(
        "{} {},exit",
        if random.usize(..25) == 0 { "-A" } else { "-a" },
        if random.usize(..6) == 0 { "never" } else { "always" }
    );
    text += one(random, &[" -F arch=b64", " -F arch=b64", " -F arch=b32", ""]);
    let place = match random.usize(..6) {
        0 | 1 => format!(" -F dir={}", one(random, &DIRS)),
        2 => format!(" -F path={}", one(random, &FILES)),
        _ => String::new(),
    };
    text += &match !place.is_empty() && random.usize(..4) > 0 {
        true => format!("{place} -F perm={}", one(random, &PERMS)),
        false => calls(random) + &place,
    };
    for _ in 0..one(random, &[0, 0, 1, 1, 2]) {
        text += &match random.usize(..12) {
            0 => format!(" -C {}", pick(random, "uid!=euid auid!=obj_uid uid=obj_uid")),
            _ => format!(" -F {}", pick(random, FIELDS)),
        };
    }
    text + one(random, &KEYS)
}

/// The same line with one token changed, dropped or added.
pub fn mutated(random: &mut Rng, line: &str) -> String {
    let mut tokens: Vec<String> = line.split(' ').map(str::to_owned).collect();
    let position = 2 * random.usize(..tokens.len() / 2) + 1;
    let old = tokens[position].clone();
    tokens[position] = match (tokens[position - 1].as_str(), old.split('=').next().unwrap()) {
        ("-a" | "-A", _) if old.starts_with("always") => old.replace("always", "never"),
        ("-a" | "-A", _) => old.replace("never", "always"),
        ("-w", _) => one(random, &[DIRS, FILES].concat()).to_owned(),
        _ if random.usize(..5) == 0 => return [&tokens[..position - 1], &tokens[position + 1..]].concat().join(" "),
        ("-S", _) => calls(random)[4..].to_owned(),
        ("-p", _) => one(random, &PERMS).to_owned(),
        ("-k", _) => pick(random, "a b c").to_owned(),
        ("-C", _) => old.replace("!=", "="),
        (_, "arch") => if old.ends_with("64") { "arch=b32" } else { "arch=b64" }.to_owned(),
        (_, "perm") => format!("perm={}", one(random, &PERMS)),
        (_, "dir") => format!("dir={}", one(random, &DIRS)),
        (_, "path") => format!("path={}", one(random, &FILES)),
        _ => pick(random, FIELDS).to_owned(),
    };
    tokens.join(" ")
}

/// Lines for the target of `common::target`, under `-i`. Many are near copies of earlier ones, which is what passes feed on.
/// A plain set names only what exists there, and only what every auditctl knows.
pub fn set(random: &mut Rng, length: usize, plain: bool) -> Vec<String> {
    let mut lines = vec!["-i".to_owned()];
    while lines.len() <= length {
        let earlier = lines[lines.len().saturating_sub(random.usize(1..4))].clone();
        lines.push(match random.usize(..20) {
            0..4 if earlier.contains("arch=b64") => earlier.replace("arch=b64", "arch=b32"),
            4..9 if earlier != "-i" => mutated(random, &earlier),
            9..12 => {
                format!("-w {} -p {}{}", one(random, &[DIRS, FILES].concat()), one(random, &PERMS), one(random, &KEYS))
            }
            12 if !plain => one(
                random,
                &[
                    "-w /etc/new -p wa -k b",
                    "-a always,exit -F dir=/gone -F perm=w -k a",
                    "-a always,exit -S chmod -F uid=ghost -k b",
                    "-a always,io_uring -S openat -k b",
                    "-a always,exclude -F msgtype=CWD",
                    "-a never,task -F uid=5",
                ],
            )
            .to_owned(),
            _ => exit_rule(random),
        });
    }
    lines
}

fn process(random: &mut Rng) -> Process {
    let uid = one(random, &[0, 0, 5, 7, 1000]);
    let euid = one(random, &[uid, uid, 0]);
    let numbers = [
        (Attr::Uid, uid),
        (Attr::Euid, euid),
        (Attr::Auid, one(random, &[UNSET, 0, 1000])),
        (Attr::Gid, one(random, &[0, 50])),
        (Attr::Egid, one(random, &[0, 50])),
    ];
    let label = LabelTest { label: Label::SubjType, op: Op::Eq, text: "t".to_owned() };
    Process {
        numbers: numbers.into_iter().collect(),
        groups: [50].into_iter().filter(|_| random.usize(..4) == 0).collect(),
        exe: ["/usr/bin/x", "/usr/bin/y"].into_iter().filter(|_| random.usize(..3) == 0).map(str::to_owned).collect(),
        labels: [label].into_iter().filter(|_| random.usize(..4) == 0).collect(),
    }
}

fn work(random: &mut Rng, names: usize, may_remove: bool) -> Work {
    let name = |random: &mut Rng| Name {
        paths: FILES
            .iter()
            .chain(&["/etc/new"])
            .filter(|_| random.usize(..4) == 0)
            .map(|path| (*path).to_owned())
            .collect(),
        trees: DIRS
            .iter()
            .chain(&["/gone", "/etc/new"])
            .filter(|_| random.usize(..5) == 0)
            .map(|path| (*path).to_owned())
            .collect(),
        numbers: [(Attr::ObjUid, one(random, &[0, 5, 1000])), (Attr::FileType, one(random, &[0o100000, 0o040000]))]
            .into_iter()
            .collect(),
        nametype: if may_remove {
            one(random, &[NameType::Normal, NameType::Delete, NameType::Create])
        } else {
            NameType::Normal
        },
        ..Name::default()
    };
    let value = one(random, &[0, 0, 3, -1, -2, -5, -13]);
    Work {
        returned: (random.usize(..20) > 0).then_some(Returned { value: value as u32, success: value >= 0 }),
        names: (0..names).map(|_| name(random)).collect(),
        address_family: one(random, &[None, Some(2), Some(10)]),
        ..Work::default()
    }
}

/// Any event that the lists in `calls.rs` allow. `quiet_is_trusted` leaves out side records of the quiet calls.
pub fn event(random: &mut Rng, tables: &[CallTable; 2], quiet_is_trusted: bool) -> Event {
    let table = &tables[usize::from(random.usize(..3) == 0)];
    // A number that means a listed call on either ABI, or any at all.
    let nr = match random.usize(..8) {
        0 => random.u32(..600),
        1 => tables[random.usize(..2)].abi.call_number(pick(random, CALLS)).unwrap(),
        2 => table
            .abi
            .call_number(pick(random, "link readlink statx fchmodat2 pidfd_send_signal close execveat"))
            .unwrap(),
        _ => table.abi.call_number(pick(random, CALLS)).unwrap(),
    };
    let system = SystemState {
        missing: [Dependency::Path("/gone".to_owned()), Dependency::User("ghost".to_owned())]
            .into_iter()
            .filter(|_| random.bool())
            .collect(),
        directories: ["/etc/new".to_owned()].into_iter().filter(|_| random.bool()).collect(),
        accounts: [(Dependency::User("ghost".to_owned()), one(random, &[5, 7]))].into(),
        removed_programs: ["/usr/bin/y".to_owned()].into_iter().filter(|_| random.usize(..10) == 0).collect(),
        watches_reversed: random.bool(),
        exe_rebound: FILES.into_iter().filter(|_| random.usize(..4) == 0).map(str::to_owned).collect(),
        added_classes: one(random, &[Perm::NONE, Perm::ALL]),
        ..SystemState::default()
    };
    let names = if table.nameless.contains(nr) { 0 } else { random.usize(..4) };
    let mut own = work(random, names, table.may_remove_entry.contains(nr));
    own.side_record =
        (random.usize(..3) == 0 && !(quiet_is_trusted && table.quiet.contains(nr))).then_some(record::AVC);
    own.sends_signal = table.sends_signal.contains(nr);
    let operations = if table.runs_uring.contains(nr) { random.usize(..3) } else { 0 };
    let inline_ops = (0..operations)
        .map(|_| UringOp { op: one(random, &[18, 36]), process: process(random), work: work(random, 1, true) })
        .collect();
    let trigger = match random.usize(..30) {
        0 => Trigger::Worker { op: one(random, &[18, 36]), work: work(random, 2, true) },
        _ => Trigger::Call(Call {
            abi: table.abi,
            nr,
            args: [(); 4].map(|()| random.u32(..6)),
            open_how: random.u32(..4),
            inline_ops,
            work: own,
        }),
    };
    Event { system, forked_as: process(random), process: process(random), trigger }
}
