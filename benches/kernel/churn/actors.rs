//! The threads of the churn. Init is the audit daemon, so whatever must be audited is done by a script.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use fastrand::Rng;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use systoll_linux::audit::Client;
use systoll_linux::livepatch;
use systoll_linux::script::{Script, Step};
use systoll_rules::abi::Abi::{I386, X86_64};

use crate::inputs::Set;
use crate::inside::{self, STAGE, call};

/// In a marked call's first argument. The second tells the kinds apart.
pub const MARK: u64 = 0x5e70;
pub const STEADY: u64 = 1;
pub const WHILE_LOADED: u64 = 2;
pub const ONCE_DELETED: u64 = 3;
/// The calls of [`STEADY`] in one script of the syscall loop.
pub const STEADY_PER_LOOP: u64 = 2 * LAPS;
const LAPS: u64 = 5;
/// Every rule that should die with its directory has this key.
pub const MORTAL: &str = "mortal";

/// They stay throughout. The reloads replace the first, which no other rule may outrank.
const STEADY_RULES: &str = "-A always,exit -F arch=b64 -S getsid -F a0=0x5e70 -F subj_type=kernel_t -k steady
-A always,exit -F arch=b32 -S getsid -F a0=0x5e70 -k steady
-a always,exit -F dir=/home -F perm=r -F uid=9 -F obj_type=tmpfs_t -k tree
-a always,exit -F arch=b64 -S getppid -F subj_type=late_t -F uid=9 -k label
";

/// The rules on their stage, which is made here.
fn staged(text: &str) -> anyhow::Result<Vec<Vec<u8>>> {
    let set = Set::new("churn", text);
    set.stage().build_in(Path::new(STAGE), b"")?;
    Ok(inside::encoded(&set))
}

pub fn load_steady_rules(audit: &Client) -> anyhow::Result<()> {
    Ok(staged(STEADY_RULES)?.iter().try_for_each(|rule| audit.add_rule(rule))?)
}

pub struct Actor {
    audit: Client,
    random: Rng,
}

/// One step, which is repeated until the time is up.
pub type Act = Box<dyn FnMut(&mut Actor) -> anyhow::Result<()> + Send>;

impl Actor {
    pub fn new(seed: u64) -> anyhow::Result<Actor> {
        Ok(Actor { audit: Client::open()?, random: Rng::with_seed(seed) })
    }

    /// Often none, so that changes collide, and sometimes long enough for an index to be built and used.
    fn pause(&mut self, most_ms: u64) {
        let ms = if self.random.bool() { 0 } else { self.random.u64(..most_ms) };
        std::thread::sleep(Duration::from_millis(ms));
    }
}

/// Calls with no candidate, with candidates that come and go, with names under watched trees, and marked ones.
pub fn syscall_loop() -> Act {
    let mut script = Script::default();
    let paths = ["home", "doomed0", "doomed1"].map(|name| script.string(&format!("{STAGE}/{name}")));
    for abi in [X86_64, I386] {
        // Most of the time should be spent where a change of rules could do harm.
        script.steps.extend(["gettid", "getpid", "getppid", "getpid"].map(|name| call(abi, name, &[])));
        script.steps.push(Step::Repeat { steps: 4, times: 100 });
        script.steps.extend(paths.iter().flat_map(|path| [call(abi, "open", &[*path]), call(abi, "close", &[3])]));
    }
    script.steps.extend([X86_64, I386].map(|abi| call(abi, "getsid", &[MARK, STEADY])));
    script.steps.push(Step::Repeat { steps: script.steps.len() as u64, times: LAPS });
    Box::new(move |_| inside::run(&script))
}

/// Adds or deletes one of many rules. They are candidates for the loop's calls, and log none of them.
pub fn shuffle() -> anyhow::Result<Act> {
    let line = |n: usize| match (n % 6, 100 + n) {
        (0, id) => format!("-A never,exit -F arch=b64 -S getpid,open -F uid={id}\n"),
        (1, id) => format!("-a never,exit -S all -F uid={id} -k k{n}\n"),
        (2, id) => format!("-a always,exit -F arch=b32 -S getpid,getppid,open -F uid={id} -k k{n}\n"),
        (3, id) => format!("-a always,exit -F dir=/home -F perm=r -F uid={id} -k k{n}\n"),
        (4, id) => format!("-a always,exit -F arch=b64 -S getppid -F subj_type=kernel_t -F uid={id} -k k{n}\n"),
        (_, id) => format!("-a always,exit -F arch=b64 -S getpid -F exe!=/bin/x -F uid={id} -k k{n}\n"),
    };
    let rules = staged(&(0..48).map(line).collect::<String>())?;
    // A rule is deleted by its text without `-A`, which is a flag in its first byte.
    const PREPEND: u8 = 0x10;
    let mut loaded = vec![false; rules.len()];
    Ok(Box::new(move |actor| {
        let index = actor.random.usize(..rules.len());
        let rule = &rules[index];
        loaded[index] ^= true;
        match loaded[index] {
            true => actor.audit.add_rule(rule)?,
            false => actor.audit.delete_rule(&[&[rule[0] & !PREPEND], &rule[1..]].concat())?,
        }
        actor.pause(600);
        Ok(())
    }))
}

/// A rule is in force from the moment that it is added until it is deleted.
pub fn toggle() -> anyhow::Result<Act> {
    let rule = staged("-a always,exit -F arch=b64 -S getpgid -F a0=0x5e70 -k toggle")?.remove(0);
    let make =
        |kind: u64| inside::run(&Script { steps: vec![call(X86_64, "getpgid", &[MARK, kind])], data: Vec::new() });
    Ok(Box::new(move |actor| {
        actor.audit.add_rule(&rule)?;
        make(WHILE_LOADED)?;
        actor.pause(600);
        actor.audit.delete_rule(&rule)?;
        make(ONCE_DELETED)?;
        actor.pause(600);
        Ok(())
    }))
}

/// Rules die when their directory is removed, within an audited call or outside one, or is unmounted.
pub fn doom(number: usize) -> anyhow::Result<Act> {
    let (name, path) = (format!("/doomed{number}"), format!("{STAGE}/doomed{number}"));
    let rules = inside::encoded(&Set::new(
        "doomed",
        format!(
            "-a always,exit -F dir={name} -F uid=9 -k {MORTAL}
            -a always,exit -F arch=b64 -S open -F dir={name} -F subj_type=kernel_t -F uid=9 -k {MORTAL}
-w {name}/file -p wa -k {MORTAL}
            -a always,exit -F arch=b64 -S getpid -F uid=9 -F exe={name}/program -k {MORTAL}"
        ),
    ));
    let mut rmdir = Script::default();
    let address = rmdir.string(&path);
    rmdir.steps.push(call(X86_64, "rmdir", &[address]));
    Ok(Box::new(move |actor| {
        let way = actor.random.usize(..3);
        fs::create_dir(&path).context("the last directory is still there")?;
        if way == 0 {
            mount("doomed", &path, "tmpfs", MountFlags::empty(), None)?;
        }
        // The last, with `exe`, would outlive an unmount on any kernel.
        for (number, rule) in (1..).zip(&rules[..rules.len() - usize::from(way == 0)]) {
            add_once_dead(&actor.audit, rule).with_context(|| format!("cannot add rule {number} again"))?;
        }
        actor.pause(1000);
        match way {
            0 => unmount(&path, UnmountFlags::DETACH).map_err(Into::into).and_then(|()| fs::remove_dir(&path))?,
            1 => fs::remove_dir(&path)?,
            _ => inside::run(&rmdir)?,
        }
        actor.pause(1000);
        Ok(())
    }))
}

/// The rule for the last directory of this name lives as long as a loop has that open.
fn add_once_dead(audit: &Client, rule: &[u8]) -> std::io::Result<()> {
    for _ in 0..1000 {
        match audit.add_rule(rule) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                std::thread::sleep(Duration::from_millis(20))
            }
            result => return result,
        }
    }
    audit.add_rule(rule)
}

pub fn reload(policies: Vec<Vec<u8>>) -> Act {
    Box::new(move |actor| {
        let policy = actor.random.choice(&policies).unwrap();
        systoll_guest::inside::load_selinux_policy(Path::new("/selinux"), policy)?;
        actor.pause(3000);
        Ok(())
    })
}

/// It stays on for longer than off, and ends on. A load fails if one of its allocations is made to.
pub fn switch() -> Act {
    const PATIENCE: Duration = Duration::from_secs(100);
    Box::new(move |actor| {
        livepatch::disable()?;
        ensure!(
            livepatch::wait_for_transition(PATIENCE, || false),
            "it is still on for {:?}",
            livepatch::lagging_tasks(false)
        );
        livepatch::unload(PATIENCE)?;
        actor.pause(500);
        while let Err(error) = livepatch::load(&fs::File::open(systoll_guest::inside::MODULE)?) {
            ensure!(
                error.kind() != std::io::ErrorKind::ResourceBusy && error.kind() != std::io::ErrorKind::AlreadyExists,
                error
            );
            actor.pause(500);
        }
        ensure!(
            livepatch::wait_for_transition(PATIENCE, || false),
            "it is still off for {:?}",
            livepatch::lagging_tasks(true)
        );
        std::thread::sleep(Duration::from_millis(actor.random.u64(..12_000)));
        Ok(())
    })
}
