//! A small Debian system on a disk of its own, booted by its real systemd, with a root shell on a serial line.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use serde_json::Value;
use systoll_linux::child::TiedChild;

use crate::common::{self, SYSTOLL, Scratch, run};

const END: &str = "@@exit ";
const PATIENCE: Duration = Duration::from_secs(600);
const SHELL_UNIT: &str = "[Unit]\nAfter=multi-user.target auditd.service audit-rules.service\n\
    [Service]\nExecStart=/bin/sh -c 'stty raw -echo; echo @@exit 0; cat | sh'\n\
    StandardInput=tty\nStandardOutput=tty\nTTYPath=/dev/ttyS1\nEnvironment=SYSTEMD_PAGER= SYSTEMD_COLORS=0\n";

/// With whether it is for aarch64.
pub struct Disk(Scratch, bool);

fn cross_built() -> PathBuf {
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/build-static"));
    run(build.args(["--arch", "aarch64", "dev"]), b"").exits(0).stdout.trim().into()
}

impl Disk {
    /// With systoll and auditd set up, and whatever `mount_filesystems` adds under `root`.
    pub fn of(release: &str, mount_filesystems: impl FnOnce(&Scratch)) -> Disk {
        let (scratch, system) =
            (Scratch::new(), systoll_guest::cache().unwrap().join(format!("systems/{release}.tar")));
        assert!(system.exists(), "no {}: run scripts/test-deploy", system.display());
        let (root, is_arm) = (scratch.path("root"), release.ends_with("-arm64"));
        run(Command::new("tar").args(["--exclude=./dev/*", "-xf"]).arg(system).arg("-C").arg(&root), b"").exits(0);
        // What the packages' own scripts would have done.
        scratch.write("root/etc/passwd", "root:x:0:0::/root:/bin/sh\n");
        scratch.write("root/etc/group", "root:x:0:\nadm:x:4:\n");
        scratch.write("root/etc/machine-id", format!("{:032x}\n", 1));
        symlink("mawk", root.join("usr/bin/awk")).unwrap();
        let _ = fs::remove_dir(root.join("var/run")).or_else(|_| fs::remove_file(root.join("var/run")));
        symlink("/run", root.join("var/run")).unwrap();
        for folder in ["usr/local/bin", "var/log/audit", "etc/systemd/system/multi-user.target.wants"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        fs::copy(if is_arm { cross_built() } else { SYSTOLL.into() }, root.join("usr/local/bin/systoll")).unwrap();
        scratch.write(
            "root/lib/systemd/system/shell.service",
            SHELL_UNIT.replace("ttyS1", if is_arm { "ttyS0" } else { "ttyS1" }),
        );
        for unit in ["auditd.service", "shell.service"] {
            symlink(
                format!("/lib/systemd/system/{unit}"),
                root.join("etc/systemd/system/multi-user.target.wants").join(unit),
            )
            .unwrap();
        }
        // There is no udev for a login prompt to wait for.
        symlink("/dev/null", root.join("etc/systemd/system/getty.target")).unwrap();
        mount_filesystems(&scratch);
        run(
            Command::new("mke2fs").args(["-q", "-t", "ext4", "-d"]).arg(&root).arg(scratch.path("disk")).arg("600M"),
            b"",
        )
        .exits(0);
        Disk(scratch, is_arm)
    }

    pub fn boot(&self, kernel: &Path) -> Machine<'_> {
        let (program, board, console) = match self.1 {
            true => (
                "qemu-system-aarch64",
                "-machine virt -cpu cortex-a57 -chardev stdio,id=shell -device pci-serial,chardev=shell",
                "ttyAMA0",
            ),
            false => ("qemu-system-x86_64", "-cpu Nehalem -serial stdio", "ttyS0"),
        };
        let mut qemu = Command::new(program);
        qemu.args("-nodefaults -no-user-config -no-reboot -display none -nic none -accel tcg -m 1024".split(' '));
        qemu.args("-drive file=disk,format=raw,if=none,id=disk -device nvme,drive=disk,serial=1".split(' '));
        qemu.args(["-serial", "file:console"]).args(board.split(' ')).arg("-kernel").arg(kernel).arg("-append");
        qemu.arg(format!("root=/dev/nvme0n1 rw rootwait init=/lib/systemd/systemd console={console} quiet panic=-1 no_timer_check mitigations=off audit=1 audit_backlog_limit=8192 security=selinux"));
        let mut qemu =
            TiedChild::spawn(qemu.current_dir(self.0.path("")).stdin(Stdio::piped()).stdout(Stdio::piped())).unwrap();
        let (line, (sender, lines)) = (BufReader::new(qemu.0.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            line.split(b'\n')
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        let machine = Machine { disk: self, qemu, lines };
        machine.answer();
        machine
    }
}

pub struct Machine<'a> {
    disk: &'a Disk,
    qemu: TiedChild,
    lines: Receiver<String>,
}

impl Machine<'_> {
    fn answer(&self) -> common::Run {
        let mut stdout = String::new();
        loop {
            let line = self
                .lines
                .recv_timeout(PATIENCE)
                .unwrap_or_else(|_| panic!("no answer:\n{stdout}\n{}", self.disk.0.read("console")));
            match line.split_once(END) {
                Some((last, code)) => {
                    return common::Run {
                        code: code.trim().parse().unwrap(),
                        stdout: stdout + last,
                        stderr: String::new(),
                    };
                }
                None => stdout += &(line + "\n"),
            }
        }
    }

    /// Both of its outputs come as one.
    pub fn try_run(&self, command: &str) -> common::Run {
        writeln!(
            self.qemu.0.stdin.as_ref().unwrap(),
            "{{ {command}\n}} >/run/said 2>&1 </dev/null; code=$?; cat /run/said; echo {END}$code"
        )
        .unwrap();
        self.answer()
    }

    #[track_caller]
    pub fn run(&self, command: &str) -> String {
        self.try_run(command).exits(0).stdout
    }

    pub fn json(&self, words: &str) -> Value {
        self.try_run(&format!("systoll audit {words} --json 2>/dev/null")).json()
    }

    /// Runs a command that ends the machine. QEMU exits at a reboot too.
    pub fn end_with(self, command: &str) {
        writeln!(self.qemu.0.stdin.as_ref().unwrap(), "{command}").unwrap();
        let end = std::iter::repeat_with(|| self.lines.recv_timeout(PATIENCE)).find_map(Result::err);
        assert_eq!(end, Some(RecvTimeoutError::Disconnected), "`{command}` has not ended the machine");
    }

    pub fn shut_down(self) {
        self.end_with("sync; systemctl poweroff --no-block --force");
    }
}
