//! The indexed kernel, and one with the module, write the records that a stock one does.

use fastrand::Rng;
use systoll_guest::Guest;
use systoll_referee::kernels::{EventCounts, Request, Sweep};
use systoll_rules::prove::Verdict;
use systoll_rules::source::Source;

use crate::common::report_goal;
use crate::inputs::{self, Set};
use crate::{Args, vocabulary};

/// Each scratch root stays mounted, and each log is held, until the guest ends.
const SETS_PER_BOOT: usize = 20;

/// What the index treats specially, and the passes' own vocabulary lacks.
const RARE_RULES: [&str; 16] = [
    "-a always,exit -S all -F filetype!=file -F a3=0x5e705e70 -F a0=3 -k c",
    "-a always,exit -F arch=b64 -S getpid,write,openat -F filetype!=dir -k c",
    "-a always,exit -F arch!=b64 -S 20,5 -k c",
    "-a always,exit -S all -F inode!=1 -F uid=5 -k c",
    "-a always,exit -S all -F devmajor=0 -F uid=1000 -k c",
    "-a always,exit -S all -F obj_gid!=7 -F success=0 -k c",
    "-a always,exit -F arch=b64 -S pipe,mmap,semop,capset,kill",
    "-a always,exit -F arch=b64 -S read -F path=/etc/f -k c",
    "-a always,exit -F perm=r -F perm=w -k c",
    "-a always,exit -F arch=b32 -F perm=w -F success!=1 -k c",
    "-a always,io_uring -S openat -F success=0 -k c",
    "-a always,io_uring -S openat -F dir=/srv/a",
    "-a never,io_uring -S openat",
    "-a never,exit -F arch=b64 -S io_uring_enter -F exit=-ENOENT",
    "-a never,exit -S all -F uid=0 -k c",
    "-A never,exit -S write",
];

fn random_set(seed: u64) -> Set {
    let mut random = Rng::with_seed(seed);
    let length = random.usize(3..16);
    let mut lines = vocabulary::random::set(&mut random, length, false);
    for _ in 0..random.usize(..4) {
        lines.insert(random.usize(1..=lines.len()), random.choice(RARE_RULES).unwrap().to_owned());
    }
    Set::new(&format!("random set {seed}"), lines.join("\n"))
}

/// Returns whether all are the same, and what the stock kernel logged under each.
fn compare(
    guests: &[Guest],
    title: &str,
    sets: &[Set],
    policies: &[Vec<u8>],
    sweep: Sweep,
) -> anyhow::Result<(bool, Vec<EventCounts>)> {
    let (mut differing, mut probes, mut tallies) = (0, 0, Vec::new());
    for batch in sets.chunks(SETS_PER_BOOT) {
        let sources: Vec<Source> = batch.iter().map(|set| set.source.clone()).collect();
        let (guests, target) = ([&guests[0], &guests[1]], &vocabulary::target());
        let request = Request { guests, sources: &sources, keep_going: true, target, policies, sweep };
        for (set, found) in batch.iter().zip(request.run(&|_, _| {})?) {
            if found.verdict == Verdict::Different {
                differing += 1;
                let first = &found.differences[..found.differences.len().min(2)];
                println!(
                    "{}:\n{}refused {:?}\n{first:#?}",
                    set.name,
                    set.source.text(),
                    [&found.a.refused, &found.b.refused]
                );
            }
            probes += found.probes;
            tallies.push(found.a.logged);
        }
    }
    let records: usize = tallies.iter().map(|tally| tally.records).sum();
    let line = format!("{title}: {differing} of {} sets differ, in {probes} probes and {records} records", sets.len());
    Ok((report_goal(line, differing == 0 && records > 0), tallies))
}

pub fn check(args: &Args, guests: &[Guest], sides: &str) -> anyhow::Result<bool> {
    let sweep = if args.quick { Sweep::TypicalCalls } else { Sweep::EveryCall };
    let random = (0..if args.quick { 20 } else { 200 }).map(|index| random_set(1000 * args.seed + index)).collect();
    let groups = [
        ("corner cases", inputs::own("corners"), Vec::new(), sweep),
        ("SELinux, with a policy reload", inputs::own("labels"), inputs::policies()?, sweep),
        ("pairs", inputs::pairs(args), Vec::new(), sweep),
        ("corpus", inputs::corpus(args), Vec::new(), sweep),
        ("profiles", inputs::profiles(args), Vec::new(), sweep),
        ("random sets", random, Vec::new(), Sweep::TypicalCalls),
    ];
    println!("\nThe records of {sides}");
    let (mut all_met, mut tallies) = (true, Vec::new());
    for (title, sets, policies, sweep) in groups.iter().filter(|group| !group.1.is_empty()) {
        let (is_met, more) = compare(guests, title, sets, policies, *sweep)?;
        all_met &= is_met;
        tallies.extend(more);
    }
    let sum = |of: fn(&EventCounts) -> usize| tallies.iter().map(of).sum::<usize>();
    for (kind, events) in [
        ("32-bit calls", sum(|tally| tally.calls_32_bit)),
        ("LOGIN records with their companions", sum(|tally| tally.calls_with_login)),
        ("AVC records with their companions", sum(|tally| tally.calls_with_avc)),
        ("inline io_uring operations", sum(|tally| tally.uring_inline)),
        ("io_uring operations on workers or between calls", sum(|tally| tally.uring_outside_calls)),
    ] {
        all_met &= report_goal(format!("among the events, {events} {kind}"), events > 0);
    }
    Ok(all_met)
}
