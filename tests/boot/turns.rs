//! `campaign --alternate`, and in a guest, what only a machine's own `/` allows: rebooting, and a full `/boot`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::mount::{MountFlags, mount};
use systoll_guest::Clock;

use crate::common::inside::{command, run_in_guest, systoll};
use crate::common::run;
use crate::machines::{CFG, Machine, env_block, files_under, words};

const CAMPAIGN: &str = "campaign getpid --processes 2 --time 0.001 --append boots.json --boots 2";

/// As GRUB would, unless the entry fails and the default boots in its place.
fn pretend_reboot(machine: &Machine, id: usize, fails: bool) {
    let listing = machine.listing();
    let entry =
        &listing["entries"][listing[if fails { "default" } else { "next" }]["index"].as_u64().unwrap() as usize];
    machine.write(
        "/proc/cmdline",
        &format!("BOOT_IMAGE={} {}\n", entry["kernel"].as_str().unwrap(), words(&entry["args"])),
    );
    machine.write("/proc/sys/kernel/random/boot_id", &id.to_string());
    machine.write("/boot/grub/grubenv", &env_block("next_entry=\n"));
}

#[test]
fn a_campaign_takes_turns_and_stops_at_a_kernel_that_does_not_boot() {
    let machine = Machine::debian(&["6.1", "6.2", "6.3"]);
    let turn = |more: &str| {
        machine.0.systoll(&format!("{CAMPAIGN} --root root --alternate 6.1 --alternate 6.2 --json {more}"))
    };
    pretend_reboot(&machine, 0, false);
    let before = machine.files();
    assert!(turn("--dry-run").exits(0).json()["next"].as_str().unwrap().ends_with("6.1"));
    assert!(turn("--reboot").exits(2).stderr.contains("not for --root"));
    assert!(turn("--alternate 5").exits(2).stderr.contains("the same arguments"));
    assert!(machine.files() == before && !machine.0.path("boots.json").exists());

    assert_eq!(turn("").exits(0).json()["runs"], 0);
    pretend_reboot(&machine, 1, true);
    assert!(turn("").exits(2).stderr.contains("something else has"));
    assert_eq!(machine.choices(), [0, 0]);
    turn("").exits(0);
    for boot in 1..=4 {
        pretend_reboot(&machine, 1 + boot, false);
        assert_eq!([(); 2].map(|()| turn("").exits(0).json()["runs"].clone()), [boot; 2]);
    }
    assert_eq!(machine.choices(), [0, 0]);
    let runs = machine.0.json("boots.json")["runs"].clone();
    let releases =
        runs.as_array().unwrap().iter().map(|run| run["label"].as_str().unwrap().rsplit(' ').next().unwrap());
    assert_eq!(releases.collect::<Vec<_>>(), ["6.1", "6.2", "6.2", "6.1"]);
    machine.0.systoll("compare boots.json").exits(0);
}

fn on_a_machine_of_its_own() {
    fs::create_dir("/boot").unwrap();
    mount("boot", "/boot", "tmpfs", MountFlags::empty(), c"size=64k").unwrap();
    fs::create_dir_all("/etc/default").unwrap();
    fs::write("/etc/default/grub", "GRUB_CMDLINE_LINUX=quiet\n").unwrap();
    fs::create_dir("/boot/grub").unwrap();
    fs::write(CFG, format!("### BEGIN /etc/grub.d/10_linux ###\n{}", include_str!("../data/boot/by-hand.cfg")))
        .unwrap();
    let files = || ["/boot", "/etc"].map(|folder| files_under(folder.as_ref()));
    assert!(fs::write("/boot/filler", [1; 1 << 16]).is_err());
    let before = files();
    for words in ["args --all --add x", "set-default 0", "once 0"] {
        let refusal = systoll(&format!("boot {words}")).exits(2).stderr;
        assert!(refusal.contains("nothing is changed") && refusal.contains("No space left"), "{refusal}");
        assert!(files() == before, "{words}");
    }
    fs::remove_file("/boot/filler").unwrap();
    // Any user could take this lock, and it holds up no edit.
    let strangers = fs::File::open("/").unwrap();
    rustix::fs::flock(&strangers, rustix::fs::FlockOperation::LockExclusive).unwrap();
    systoll("boot set-default 0").exits(0);
    systoll("boot undo").exits(0);
    drop(strangers);

    fs::create_dir("/bin").unwrap();
    fs::write("/bin/systemctl", "#!/tools/sh/program\necho \"$@\" >> /asked\n").unwrap();
    fs::set_permissions("/bin/systemctl", fs::Permissions::from_mode(0o755)).unwrap();
    let turn = |more: &str| {
        run(command(&format!("{CAMPAIGN} --alternate 0 --alternate 2 {more}")).env("PATH", "/bin"), b"").exits(0)
    };
    for more in ["", "--reboot --dry-run"] {
        turn(more);
        assert!(!fs::exists("/asked").unwrap(), "{more}");
    }
    turn("--reboot");
    assert_eq!(fs::read_to_string("/asked").unwrap(), "reboot\n");
    assert!(fs::read_to_string("/boot/grub/grubenv").unwrap().contains("next_entry=Plain\n"));
}

#[test]
fn a_full_disk_changes_nothing_and_only_the_flag_reboots() {
    run_in_guest("6.12", Clock::Real, "", || vec![("sh".to_owned(), "/bin/sh".into())], on_a_machine_of_its_own);
}
