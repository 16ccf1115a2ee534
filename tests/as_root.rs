//! Root writes only where it was told to, whatever another user has planted there.

mod common;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};

use common::inside::run_in_guest;
use common::{Run, Scratch};
use systoll_guest::Clock;
use systoll_linux::resolve::make_private_folder;

const STRANGER: u32 = 4321;
const WRITERS: [&str; 8] = [
    "audit tune rules --root root -o PLACE",
    "audit tune rules --root root --map PLACE",
    "audit facts --root root -o PLACE",
    "bench getpid --processes 2 --time 1ms -o PLACE",
    "campaign getpid --processes 2 --time 1ms --append PLACE",
    "mem 1 -o PLACE",
    "dive show trace --flame PLACE",
    "dive show trace --perfetto PLACE",
];

/// Giving files away takes root, which a guest has if these tests have not.
fn as_root(test: fn(&Trap)) {
    match rustix::process::geteuid().is_root() && std::process::id() != 1 {
        true => test(&Trap::new(false)),
        false => run_in_guest("6.12", Clock::Real, "", Vec::new, move || test(&Trap::new(true))),
    }
}

/// `theirs` is the stranger's folder, `shared` is like /tmp, and `ours` holds an empty `file`.
struct Trap {
    scratch: Scratch,
    is_in_guest: bool,
}

impl Trap {
    fn new(is_in_guest: bool) -> Trap {
        let scratch = Scratch::new();
        scratch.write("rules", "-a always,exit -F arch=b64 -S mount\n");
        scratch.write("root/proc/sys/kernel/arch", "x86_64\n");
        scratch.write("trace", " 0)   1.000 us    |  f();\n");
        ["ours/file", "theirs/file", "shared/file"].iter().for_each(|file| scratch.write(file, ""));
        fs::set_permissions(scratch.path("shared"), Permissions::from_mode(0o1777)).unwrap();
        let trap = Trap { scratch, is_in_guest };
        ["theirs", "theirs/file", "shared/file"].iter().for_each(|name| trap.give_away(name));
        trap
    }

    fn give_away(&self, name: &str) {
        lchown(self.scratch.path(name), Some(STRANGER), None).unwrap();
    }

    fn plant(&self, link: &str, target: &str) {
        symlink(target, self.scratch.path(link)).unwrap();
        self.give_away(link);
    }

    fn run_by(&self, sudo_user: u32, words: &str, place: &str) -> Run {
        let words = words.replace("PLACE", place);
        let mut command =
            if self.is_in_guest { common::inside::command(&words) } else { self.scratch.plain_command(&words) };
        common::run(command.current_dir(self.scratch.path("")).env("SUDO_UID", sudo_user.to_string()), b"")
    }

    fn run(&self, words: &str, place: &str) -> Run {
        self.run_by(0, words, place)
    }

    fn assert_ours_is_untouched(&self) {
        assert_eq!(fs::read_dir(self.scratch.path("ours")).unwrap().count(), 1);
        assert_eq!(self.scratch.read("ours/file"), "");
    }
}

#[test]
fn no_planted_link_is_followed() {
    as_root(|trap| {
        trap.plant("theirs/to-file", "../ours/file");
        trap.plant("theirs/to-nothing", "../ours/new");
        trap.plant("theirs/to-folder", "../ours");
        trap.plant("theirs/to-device", "/dev/null");
        symlink("theirs/to-file", trap.scratch.path("by-way-of")).unwrap();
        let places = ["theirs/to-file", "theirs/to-nothing", "theirs/to-folder/new", "theirs/to-device", "by-way-of"];
        for (words, place) in WRITERS.iter().flat_map(|words| places.map(|place| (words, place))) {
            assert!(trap.run(words, place).exits(2).stderr.contains("is a link of user 4321"), "{words} {place}");
        }
        let bundle = trap.run("audit tune rules --root root --bundle PLACE", "theirs/to-folder/new/bundle").exits(2);
        assert!(bundle.stderr.contains("is a link of user 4321"), "{bundle:?}");
        trap.assert_ours_is_untouched();
    });
}

#[test]
fn a_file_planted_in_a_shared_folder_is_refused_unless_it_is_the_sudo_users() {
    as_root(|trap| {
        for words in WRITERS {
            assert!(trap.run(words, "shared/file").exits(2).stderr.contains("where anyone writes"), "{words}");
        }
        trap.run_by(STRANGER, WRITERS[0], "shared/file").exits(0);
        assert_eq!(trap.scratch.path("shared/file").metadata().unwrap().uid(), STRANGER);
    });
}

#[test]
fn honest_links_and_pipes_still_work() {
    as_root(|trap| {
        trap.plant("theirs/link", "file");
        trap.plant("theirs/here", ".");
        symlink("ours/new", trap.scratch.path("link")).unwrap();
        for (place, file) in [("theirs/link", "theirs/file"), ("theirs/here/new", "theirs/new"), ("link", "ours/new")] {
            trap.run(WRITERS[0], place).exits(0);
            assert!(trap.scratch.read(file).contains("-S mount"), "{place}");
        }
        assert!(trap.run(WRITERS[0], "/proc/self/fd/1").exits(0).stdout.contains("-S mount"));
        trap.run(WRITERS[0], "/dev/null").exits(0);
        symlink("loop", trap.scratch.path("loop")).unwrap();
        assert!(trap.run(WRITERS[0], "loop").exits(2).stderr.contains("Too many levels"));
    });
}

#[test]
fn a_folder_for_state_is_ours_alone() {
    as_root(|trap| {
        for name in ["ours", "new/state"] {
            make_private_folder(&trap.scratch.path(name)).unwrap();
            assert_eq!(trap.scratch.path(name).metadata().unwrap().mode() & 0o777, 0o700);
        }
        trap.plant("theirs/link", "../ours");
        for name in ["theirs", "theirs/link"] {
            assert!(make_private_folder(&trap.scratch.path(name)).unwrap_err().to_string().contains("user 4321"));
        }
    });
}
