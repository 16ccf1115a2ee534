//! One log, in every form in which people have it.

use std::io::Read;

use fastrand::Rng;
use systoll_formats::audit_log::{Event, Flaws, Log, Reader, Record, gunzipped};

/// The records of each event.
const LOG: [&[(&str, &str)]; 5] = [
    &[
        ("SYSCALL", r#"arch=c000003e syscall=82 success=yes exit=0 items=2 pid=7 exe="/bin/mv" key="moves""#),
        ("CWD", r#"cwd="/srv/UID=#035""#),
        ("PATH", r#"item=0 name="/srv/ARCH=arm" inode=9 nametype=DELETE"#),
        ("PATH", "item=1 name=2F612062 inode=9 nametype=CREATE cap_frootid=0"),
        ("PROCTITLE", "proctitle=6D76"),
    ],
    &[("USER_CMD", "pid=8 uid=0 msg='cmd=type=SYSCALL msg=audit(9.000:9): HOME=/ res=success'")],
    &[
        ("CONFIG_CHANGE", r#"auid=0 op=add_rule key="k" list=4 res=1"#),
        ("SYSCALL", "arch=c000003e syscall=44 success=yes exit=9 items=0 pid=9 key=(null)"),
        ("SOCKADDR", "saddr=10000000"),
    ],
    &[
        ("AVC", "avc:  denied  { read } for  pid=10"),
        ("SYSCALL", "arch=c000003e syscall=2 success=no exit=-13 items=1 pid=10 key=61016B"),
        ("PATH", r#"item=0 name="/etc/shadow" inode=4 nametype=NORMAL"#),
    ],
    &[
        ("SYSCALL", r#"arch=c000003e syscall=90 success=yes exit=0 items=1 pid=11 key="modes""#),
        ("PATH", r#"item=0 name="/etc/fstab" inode=5 nametype=NORMAL"#),
    ],
];

type Told = Vec<Vec<String>>;

fn read(bytes: &[u8]) -> (Vec<Event<'static>>, Flaws) {
    let log = Box::leak(Box::new(Log::read(bytes).unwrap()));
    (log.events(), log.flaws)
}

fn records(event: Event<'_>) -> Vec<Record<'_>> {
    event.records().collect()
}

fn bytes_of(events: &[Event]) -> usize {
    events.iter().flat_map(|event| event.records()).map(|record| record.bytes).sum()
}

/// Each event's records with their fields, whatever the order.
fn told(events: &[Event]) -> Told {
    let of_event = |event: &Event| {
        let records = event.records().map(|it| format!("{} {:?}", it.kind, Vec::from_iter(it.fields().pairs())));
        let mut records: Vec<String> = records.collect();
        records.sort();
        records
    };
    let mut told: Told = events.iter().map(of_event).collect();
    told.sort();
    told
}

/// `{n}` is the event's number, `{kind}` and `{body}` are the record's, and `{line}` is the line's number.
fn lines(form: &str) -> Vec<String> {
    let records = (1..).zip(LOG).flat_map(|(n, records)| records.iter().map(move |record| (n, record)));
    let line = |(line, (n, (kind, body))): (usize, (usize, &(&str, &str)))| {
        let form = form.replace("{raw}", "type={kind} msg=audit(1.00{n}:{n}): {body}");
        let form = form.replace("{n}", &n.to_string()).replace("{line}", &(line + 1).to_string());
        form.replace("{kind}", kind).replace("{json}", &body.replace('"', "\\\"")).replace("{body}", body) + "\n"
    };
    records.enumerate().map(line).collect()
}

fn clean() -> Told {
    told(&read(lines("{raw}").concat().as_bytes()).0)
}

#[test]
fn values_are_those_that_the_kernel_wrote() {
    let (events, flaws) = read(lines("{raw}").concat().as_bytes());
    assert_eq!(
        (Vec::from_iter(events.iter().map(|it| it.records().count())), flaws),
        (vec![5, 1, 3, 3, 2], Flaws::default())
    );
    let text = |event: usize, record: usize, name| records(events[event])[record].fields().text(name);
    assert_eq!(
        [text(0, 1, "cwd"), text(0, 2, "name"), text(0, 3, "name"), text(3, 1, "key"), text(2, 1, "key")],
        [Some("/srv/UID=#035"), Some("/srv/ARCH=arm"), Some("/a b"), Some("a\u{1}k"), None]
            .map(|it| it.map(Into::into))
    );
    assert_eq!(records(events[2])[2].fields().address_family(), Some(16));
    assert_eq!((events[1].position().line, events[1].seconds()), (6, Some(1)));
    assert_eq!(bytes_of(&events), lines("{raw}").concat().len());
}

#[test]
fn every_form_gives_the_same_events_in_either_order() {
    for form in [
        "node=db1 {raw}\x1dARCH=x86_64 SYSCALL=open",
        "{raw}#035OUID=\"root\" OGID=\"root\"",
        "{raw}#035",
        "{raw}^]SADDR={ fam=netlink }",
        "{raw}ARCH=x86_64 AUID=\"unset\"",
        "{raw}UID=\"root\"",
        "Dec 25 10:00:00 db1 audisp-syslog[5]: node=db1 {raw} AUID=\"unset\"",
        "<13>1 2026-12-25T10:00:00.{line}Z db1 tag_audit - - - {raw}#015",
        "/var/log/audit/audit.log.1:{raw}",
        "audit.log:{line}:{raw}",
        "{line}-{raw}",
        "\x1b[32m\x1b[K{line}\x1b[m\x1b[K:\x1b[01;31m\x1b[Ktype\x1b[m\x1b[K={kind} msg=audit(1.00{n}:{n}): {body}",
        ">  {raw}  ",
        "[  12.{line}] audit: type={kind} audit(1.00{n}:{n}): {body}",
        "Dec 25 10:00:00 db1 kernel: audit: type={kind} audit(1.00{n}:{n}): {body}",
        "Dec 25 10:00:0{n} db1 audit[7]: {kind} {body}",
        "Dec 25 10:00:00 db1 audit: {kind} {body}",
        "Dec 25 10:00:00.{line} db1 audit: {kind} {body}",
        "{line}:2026-12-25T10:00:0{n}+0100 db1 audit[7]: {kind} {body}",
        "[    5.00000{n}] db1 audit: {kind} {body}",
        "Dec 25 10:00:0{n} audit: {kind} {body}",
        "type={kind} {body}",
        "{kind} {body}",
        "j.txt:{line}:{kind} {body}",
        "    MESSAGE={kind} {body}",
        r#"{"_AUDIT_ID":"{n}","_SOURCE_REALTIME_TIMESTAMP":"1000000","_HOSTNAME":"db1","MESSAGE":"{kind} {json}"}"#,
        r#"{"host":"db1","message":"type={kind} msg=audit(1.00{n}:{n}): {json}\u001dUID=\"root\""}"#,
    ] {
        let mut lines = lines(form);
        for order in ["oldest", "newest"] {
            let (events, flaws) = read(lines.concat().as_bytes());
            let mut wanted = clean();
            // Here only the time could tell that a record without a pid is that of the next call.
            if form.starts_with("Dec 25 10:00:00.{line}") {
                let at = wanted.iter().position(|event| event[0].starts_with("CONFIG_CHANGE")).unwrap();
                let rest = wanted[at].split_off(1);
                wanted.push(rest);
                wanted.sort();
            }
            assert_eq!((told(&events), flaws), (wanted, Flaws::default()), "{form}, {order} first");
            lines.reverse();
        }
    }
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    let text = lines("{raw}").concat();
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    for bytes in [
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        text.trim_end().into(),
        format!("\u{feff}{text}").into(),
        text.replace(' ', "\u{a0}").into(),
        text.replace("=\"", "=“").replace('"', "”").into(),
        utf16(&format!("\u{feff}{text}"), u16::to_be_bytes),
        utf16(&format!("\u{feff}{text}"), u16::to_le_bytes),
        text.replace('"', "\\\"").into(),
        text.replace('"', "&quot;").into(),
        text.replace('"', "\"\"").into(),
    ] {
        let events = read(&bytes).0;
        assert_eq!((told(&events), events[4].position().line), (clean(), 13), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn the_records_of_an_event_may_share_a_line() {
    let mut text = String::new();
    for line in lines("{raw}\x1dUID=\"root\"") {
        let is_first = ["SYSCALL msg=audit(1.001", "SYSCALL msg=audit(1.005", "USER_CMD", "CONFIG", "AVC"];
        text += if is_first.iter().any(|start| line["type=".len()..].starts_with(start)) { "\n" } else { " " };
        text += line.trim_end();
    }
    let (events, flaws) = read(text.as_bytes());
    assert_eq!((told(&events), flaws, events[4].position().line), (clean(), Flaws::default(), 6));
    assert_eq!(bytes_of(&events), text.len() - 1);
    let (glued, flaws) = read(b"type=SYSCALL msg=audit(1.000:1): pid=6 a0=7atype=CWD msg=audit(2.000:2): cwd=\"/\"");
    assert_eq!((glued.len(), records(glued[0])[0].get("a0"), flaws.cut.count), (2, None, 1));
}

#[test]
fn an_interpreted_name_keeps_all_that_it_holds() {
    let text = "type=PATH msg=audit(12/25/26 10:00:00.002:3) : item=0 name=/a b=c ARCH=“d” inode=4 nametype=NORMAL \n\
                type=CWD msg=audit(12/25/26 10:00:00.002:3) : cwd=/x y=z \n\
                type=SYSCALL msg=audit(12/25/26 10:00:00.002:3) : syscall=open exe=/a b key=one key=two \n";
    let [path, cwd, call] = &records(read(text.as_bytes()).0[0])[..] else { panic!() };
    assert_eq!([path.get("name"), cwd.get("cwd"), call.get("exe")], ["/a b=c ARCH=“d”", "/x y=z", "/a b"].map(Some));
    assert_eq!(Vec::from_iter(call.fields().values("key")), ["one", "two"]);
}

#[test]
fn cut_and_foreign_lines_are_counted_and_no_part_of_a_value_is_kept() {
    let text = format!(
        "----\ntime->Fri Dec 25\nDec 25 10:00:00 db1 sudo[4]: ann : COMMAND=/bin/grep type=SYSCALL a=b\n\
         type=SYSCALL msg=audit(1.000:1): pid=6 key=\"ide\ntype=SYSCALL msg=audit(1.000:2): pid=6 auid=10\n\
         type=PATH msg=audit(1.000:2): item=0 name=2F6574\nDec 25 10:00:00 db1 sshd[4]: ERROR code=5\n{}\n",
        "x".repeat(1 << 20)
    );
    let (events, Flaws { foreign, cut, .. }) = read(text.as_bytes());
    assert_eq!([(foreign.count, foreign.first), (cut.count, cut.first)], [(3, Some(3)), (3, Some(4))]);
    let names = events.iter().flat_map(|event| event.records()).flat_map(|it| it.fields().pairs()).map(|it| it.0);
    assert_eq!(Vec::from_iter(names), ["pid", "pid", "item"]);
}

#[test]
fn the_journal_gives_no_file_to_a_call_that_may_not_be_its_own() {
    let log = |times: [&str; 2], hosts: [&str; 2]| {
        let line = |at: usize, record: String| format!("Dec 25 10:00:0{} {} audit: {record}\n", times[at], hosts[at]);
        let calls = [0, 1].map(|at| line(at, format!("SYSCALL syscall=2 items=1 pid={at} key=(null)")));
        let paths = [0, 1].map(|at| line(at, format!("PATH item=0 name=\"/{at}\" inode=1")));
        let (events, flaws) = read([calls, paths].concat().concat().as_bytes());
        let name = |event: &Event| event.records().find_map(|it| it.fields().text("name")).unwrap_or_default();
        (Vec::from_iter(events.iter().map(name)).join(","), flaws.unplaced.count)
    };
    assert_eq!(log(["0", "0"], ["a", "a"]), (",".to_owned(), 2));
    assert_eq!(log(["0", "1"], ["a", "a"]), ("/0,/1".to_owned(), 0));
    assert_eq!(log(["0", "0"], ["a", "b"]), ("/0,/1".to_owned(), 0));
}

#[test]
fn a_small_window_loses_nothing_of_a_long_log() {
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let mut stamped: Vec<String> = (0..100)
            .flat_map(|copy| lines(&format!("node=n{} type={{kind}} audit(1.{}:{{n}}): {{body}}", copy % 2, copy / 2)))
            .collect();
        stamped.chunks_mut(30).for_each(|near| random.shuffle(near));
        let mut journal: Vec<String> =
            (0..100).flat_map(|_| lines("Dec 25 10:00:0{n} db1 audit: {kind} {body}")).collect();
        if random.bool() {
            journal.reverse();
        }
        let wanted: Told = clean().into_iter().flat_map(|event| vec![event; 100]).collect();
        for (log, window) in [(stamped, 20_000), (journal, 200_000)] {
            let text = log.concat();
            let reader = Reader::with_window(window + random.usize(..window));
            assert!(told(&Log::by(reader, text.as_bytes()).unwrap().events()) == wanted, "seed {seed}, {}", log[0]);
        }
    }
}

#[test]
fn events_come_before_the_input_ends() {
    struct Endless(&'static str, usize);
    impl Read for Endless {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            let line = self.0.replace("{n}", &format!("{:09}", self.1 / (self.0.len() + 6)));
            let count = (&line.as_bytes()[self.1 % line.len()..]).read(buffer)?;
            self.1 += count;
            if self.1 < 2 << 20 { Ok(count) } else { Err(std::io::ErrorKind::TimedOut.into()) }
        }
    }
    for form in ["type=A audit(1:{n}): a=1\n", "type=A audit(1:1): a={n}\n", "PATH item={n}\n", "AVC pid=1 a={n}\n"] {
        let mut early_bytes = 0;
        let mut take =
            |batch: systoll_formats::audit_log::Batch| early_bytes += bytes_of(&Vec::from_iter(batch.events()));
        Reader::with_window(100_000).read(&mut Endless(form, 0), &mut take).unwrap_err();
        assert!(early_bytes > (2 << 20) - 200_000, "it holds more than its window of {form}");
    }
}

#[test]
fn gzip_is_known_by_its_bytes_and_a_cut_file_gives_what_it_has() {
    let packed = |lines: &[String]| {
        let mut bytes = Vec::new();
        flate2::read::GzEncoder::new(lines.concat().as_bytes(), Default::default()).read_to_end(&mut bytes).unwrap();
        bytes
    };
    let lines = lines("{raw}");
    let members = [packed(&lines[..3]), packed(&lines[3..])].concat();
    assert_eq!(told(&Log::read(gunzipped(&mut &members[..]).unwrap()).unwrap().events()), clean());

    let (mut reader, mut cut) = (Reader::default(), &members[..packed(&lines[..3]).len() + 12]);
    reader.read(&mut gunzipped(&mut cut).unwrap(), &mut drop).unwrap_err();
    assert_eq!(
        reader.finish().map(|batch| bytes_of(&Vec::from_iter(batch.events()))).sum::<usize>(),
        lines[..3].concat().len()
    );
    assert!(gunzipped(&mut &b"\xfd7zXZ\0"[..]).err().unwrap().to_string().contains("xzcat"));
}

/// A byte that is not ASCII keeps the whole block from the quick way.
#[test]
fn the_quick_way_with_usual_lines_gives_what_the_slow_one_does() {
    let all = lines("node=n type={kind} msg=audit(1798000000.00{n}:{n}): {body}\x1dUID=\"root\"");
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let mut line = all[random.usize(..all.len())].clone().split_off(7 * random.usize(..2)).into_bytes();
        for _ in 0..random.usize(..3) {
            let at = random.usize(..line.len() - 1);
            match random.bool() {
                true => line[at] = *random.choice(b" \t=\"):.#A1a\n").unwrap(),
                false => drop(line.remove(at)),
            }
        }
        let [quick, slow] = [&b"--\n"[..], "-- é\n".as_bytes()].map(|end| {
            let (events, flaws) = read(&[&line, end].concat());
            (told(&events), Vec::from_iter(events.iter().map(|it| (it.node(), it.stamp()))), flaws)
        });
        assert_eq!(quick, slow, "{}", String::from_utf8_lossy(&line));
    }
}
