//! On random sets and events, what is read from the records alone never contradicts the interpreter, which knows all.

#[path = "../../rules/tests/common/mod.rs"]
mod common;

use common::random::{mutated, set};
use fastrand::Rng;
use systoll_formats::audit_log::Reader;
use systoll_log::result::{Fate, Lines, LogFile, Summary};
use systoll_log::{Counter, Interval, Job, Provenance, Sets, Timeline, summarise};
use systoll_rules::abi::Abi;
use systoll_rules::calls::Kernels;
use systoll_rules::event::{Call, Event, Name, NameType, Process, Returned, SystemState, Trigger, Work, record};
use systoll_rules::interpret::{Interpreter, Written};
use systoll_rules::load::load;
use systoll_rules::objects::NamesOnly;
use systoll_rules::rule::{Attr, UNSET};
use systoll_rules::source::Source;
use systoll_rules::target::{is_within, parent_of};

const FOLDERS: [&str; 4] = ["/srv/a", "/srv/a/in", "/srv/b", "/etc"];
const FILES: [&str; 8] = ["/etc/f", "/etc/g", "/etc/h", "/srv/a/f", "/srv/a/in/f", "/srv/b/f", "/usr/bin/x", "/opt/f"];

/// A name as the kernel matches it, and the fields of its record.
fn name(random: &mut Rng, path: &str, role: &str, has_text: bool) -> (Name, String) {
    let (owner, kind) =
        (*random.choice(&[0, 5, 1000]).unwrap(), if FILES.contains(&path) { 0o100000 } else { 0o040000 });
    let name = Name {
        paths: vec![path.to_owned()],
        trees: FOLDERS.into_iter().filter(|folder| is_within(path, folder)).map(str::to_owned).collect(),
        numbers: [(Attr::ObjUid, owner), (Attr::FileType, kind)].into_iter().collect(),
        nametype: [("DELETE", NameType::Delete), ("CREATE", NameType::Create)]
            .into_iter()
            .find(|it| it.0 == role)
            .map_or(NameType::Normal, |it| it.1),
        ..Name::default()
    };
    let text = if has_text { format!("\"{path}\"") } else { "(null)".to_owned() };
    let inode = random.u32(1..u32::MAX);
    (
        name,
        format!(
            "name={text} inode={inode} dev=08:01 mode=0{:o} ouid={owner} ogid=1000 rdev=00:00 nametype={role}",
            kind | 0o644
        ),
    )
}

/// With the fields of its SYSCALL record up to the key, and those of its PATH records.
fn event(random: &mut Rng, abis: [Abi; 2]) -> (Event, String, Vec<String>) {
    let calls = ["open", "chmod", "fchmod", "truncate", "unlink", "rename", "getpid", "read", "mount"];
    let (call, abi) = (random.choice(calls).unwrap(), abis[usize::from(random.usize(..4) == 0)]);
    let mut files = FILES;
    random.shuffle(&mut files);
    let [file, other] = [files[0], files[1]];
    let roles = match call {
        "getpid" | "read" => vec![],
        "unlink" => vec![(parent_of(file), "PARENT"), (file, "DELETE")],
        "rename" => {
            vec![(parent_of(file), "PARENT"), (parent_of(other), "PARENT"), (file, "DELETE"), (other, "CREATE")]
        }
        _ if random.usize(..4) == 0 => vec![(parent_of(file), "NORMAL")],
        _ => vec![(file, "NORMAL")],
    };
    let exit: i32 = if roles.len() > 1 { 0 } else { random.choice([0, 0, 3, -1, -13]).unwrap() };
    let (names, paths): (Vec<Name>, Vec<String>) =
        roles.iter().map(|(path, role)| name(random, path, role, call != "fchmod")).unzip();
    let [uid, euid, auid, gid] =
        [&[0, 5, 7, 1000][..], &[0, 5], &[UNSET, 0, 1000], &[0, 50]].map(|ids| *random.choice(ids).unwrap());
    let exe = random.choice(["/usr/bin/x", "/usr/bin/y", "/usr/bin/z"]).unwrap();
    let process = Process {
        numbers: [(Attr::Uid, uid), (Attr::Euid, euid), (Attr::Auid, auid), (Attr::Gid, gid), (Attr::Egid, gid)]
            .into_iter()
            .collect(),
        groups: [50].into_iter().filter(|_| random.bool()).collect(),
        exe: [exe.to_owned()].into(),
        ..Process::default()
    };
    let (nr, args) = (abi.call_number(call).unwrap(), [(); 4].map(|()| random.u32(..6)));
    let (side_record, [a0, a1, a2, a3]) = ((random.usize(..8) == 0).then_some(record::AVC), args);
    let head = format!(
        "arch={:x} syscall={nr} success={} exit={exit} a0={a0} a1={a1} a2={a2} a3={a3} items={} ppid=4241 pid=4242 auid={auid} \
         uid={uid} gid={gid} euid={euid} egid={gid} ses=1 exe=\"{exe}\"",
        abi.audit_arch(),
        if exit < 0 { "no" } else { "yes" },
        names.len()
    );
    let work = Work {
        returned: Some(Returned { value: exit as u32, success: exit >= 0 }),
        names,
        side_record,
        ..Work::default()
    };
    let trigger = Trigger::Call(Call { abi, nr, args, open_how: 0, inline_ops: Vec::new(), work });
    let system = SystemState {
        directories: FOLDERS.map(str::to_owned).into(),
        watches_reversed: random.bool(),
        ..SystemState::default()
    };
    (Event { system, forked_as: process.clone(), process, trigger }, head, paths)
}

fn log_of(event: &Event, head: &str, paths: &[String], written: &Written) -> String {
    let key = written.key.as_ref().map_or("(null)".to_owned(), |key| format!("\"{key}\""));
    let denial = event.work().unwrap().side_record.map(|_| ("AVC", "avc:  denied  { read } for pid=4242".to_owned()));
    let cwd = written.records.contains(&record::CWD).then(|| ("CWD", "cwd=\"/\"".to_owned()));
    let paths = paths.iter().enumerate().map(|(item, fields)| ("PATH", format!("item={item} {fields}")));
    let records = denial.into_iter().chain([("SYSCALL", format!("{head} key={key}"))]).chain(cwd).chain(paths);
    let records = records.chain([("PROCTITLE", "proctitle=78".to_owned())]);
    records.map(|(kind, fields)| format!("type={kind} msg=audit(1.000:1): {fields}\n")).collect()
}

fn summary_of(log: &str, job: &Job) -> Summary {
    let (mut reader, mut counter) = (Reader::with_window(20_000), Counter::new(job));
    reader.read(&mut log.as_bytes(), &mut |_| unreachable!()).unwrap();
    reader.finish().for_each(|batch| counter.count(&batch));
    let [foreign, cut, unplaced] = [(); 3].map(|()| Lines { count: 0, first_line: None });
    let log = LogFile { name: String::new(), foreign, cut, unplaced, damage: None };
    summarise(job, &counter.counts, Timeline::default(), vec![log], &[])
}

#[test]
fn no_event_is_tied_to_a_wrong_line_and_no_loss_is_missed() {
    let target = common::target();
    let tables = target.call_tables(Kernels::Target);
    let (mut logged, mut settled, mut fates) = (0, 0, [0; 4]);
    for seed in common::seeds(150) {
        let mut random = Rng::with_seed(seed);
        let own = set(&mut random, 14, true);
        let mut other = own.clone();
        for _ in 0..3 {
            let [at, to] = [(); 2].map(|()| random.usize(1..own.len()));
            match random.usize(..5) {
                0 => other.swap(at, to),
                1 => {
                    other[at] = random
                        .choice(["-a always,exclude -F msgtype=CWD", "-a never,task -F uid=5", "-i"])
                        .unwrap()
                        .to_owned()
                }
                _ => other[at] = mutated(&mut random, &own[at]),
            }
        }
        let texts = [own, other].map(|lines| lines.join("\n") + "\n");
        let sets = texts.each_ref().map(|text| load(&Source::from_text("t", text).unwrap(), &target, false).set);
        let compiled = Sets::new(sets.each_ref().map(Some), &target, &NamesOnly, Provenance::Target);
        let job = Job { sets: compiled, interval: Interval::default(), suggests: false, is_own_assumed: false };
        for _ in 0..100 {
            let (event, head, paths) = event(&mut random, [tables[0].abi, tables[1].abi]);
            let [was, would] = sets.each_ref().map(|set| Interpreter { set, tables: &tables }.run(&event));
            let [before, after] = [&was.written[0], &would.written[0]];
            if before.records.is_empty() {
                continue;
            }
            let log = log_of(&event, &head, &paths, before);
            let (summary, context) =
                (summary_of(&log, &job), format!("seed {seed}\n{}\n{}\n{log}", texts[0], texts[1]));
            let (attribution, replay) = (summary.attribution.unwrap(), summary.replay.unwrap());
            let line = was.decided_by.map(|entry| sets[0].entries[entry].lines[0].number);
            match (summary.by_rule.first(), attribution.unsettled_rows.first()) {
                (Some(row), _) => assert_eq!(Some(row.line.number), line, "{context}"),
                (_, Some(row)) if line.is_none() => assert!(row.may_need_no_rule, "{context}"),
                (_, Some(row)) => {
                    assert!(row.more_lines > 0 || row.lines.iter().any(|it| Some(it.number) == line), "{context}")
                }
                _ => assert_eq!((line, attribution.needing_no_rule.events), (None, 1), "{context}"),
            }
            let fate = match after.records.is_empty() {
                true => Fate::Lost,
                false if after.key == before.key => Fate::Kept,
                false => Fate::Rekeyed,
            };
            let (row, loses) = (&replay.rows[0], !before.records.is_subset(&after.records));
            match row.fate {
                Fate::Unknown => assert!(row.loses_records || !loses, "{context}"),
                _ => assert_eq!((row.fate, row.loses_records), (fate, loses), "{context}"),
            }
            (logged, settled) = (logged + 1, settled + 1 - attribution.unsettled.events);
            fates[row.fate as usize] += 1;
        }
    }
    println!("{settled} of {logged} are settled; {:?}: {fates:?}", Fate::ALL);
    assert!(
        settled * 100 > logged * 85
            && fates.iter().all(|count| *count > 30)
            && fates[Fate::Unknown as usize] * 100 < logged * 10
    );
}
