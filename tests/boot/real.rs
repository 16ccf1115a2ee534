//! The real GRUB and the real systemd-boot, under QEMU.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use systoll_boot::args::{joined, split};
use systoll_linux::child::TiedChild;

use crate::common::{kernel, run, unpacked};
use crate::machines::{CFG, Machine, env_block, grub_tool};

const PATIENCE: Duration = Duration::from_secs(180);
const EARLY: &str = "earlyprintk=serial";

/// What comes on the serial port, up to the line that holds `last`.
fn console(machine: &Machine, words: &[&str], last: &str) -> Vec<String> {
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.current_dir(machine.0.path("")).args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
    qemu.args(["-nic", "none", "-accel", "tcg", "-m", "512", "-serial", "stdio"]).args(words);
    let mut qemu = TiedChild::spawn(qemu.stdin(Stdio::null()).stdout(Stdio::piped())).unwrap();
    let (port, (sender, lines)) = (BufReader::new(qemu.0.stdout.take().unwrap()), std::sync::mpsc::channel());
    std::thread::spawn(move || port.split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let mut seen: Vec<String> = Vec::new();
    while !seen.last().is_some_and(|line| line.contains(last)) {
        let line = lines.recv_timeout(PATIENCE).unwrap_or_else(|error| panic!("{error}, after {seen:#?}"));
        seen.push(String::from_utf8_lossy(&line).trim().to_owned());
    }
    seen
}

/// Boots a disk that holds the root, and takes back the `grubenv` that GRUB has written to.
fn under_grub(machine: &Machine, last: &str) -> Vec<String> {
    let on_disk = |program: &str, words: &[&str]| {
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        run(Command::new(program).env("PATH", path).current_dir(machine.0.path("")).args(words), b"").exits(0)
    };
    on_disk("mke2fs", &["-qF", "-t", "ext2", "-d", "root", "disk", "64M"]);
    let mut image = grub_tool("grub-mkimage");
    image.arg("-d").arg(unpacked("grub").join("usr/lib/grub/i386-pc")).arg("-o").arg(machine.0.path("core"));
    let modules = "biosdisk ext2 normal linux loadenv test echo gzio all_video serial configfile password";
    run(image.args(["-O", "i386-pc", "-p", "(hd0)/boot/grub"]).args(modules.split(' ')), b"").exits(0);
    let seen = console(machine, &["-kernel", "core", "-drive", "file=disk,format=raw,if=virtio"], last);
    machine.write("/boot/grub/grubenv", &on_disk("debugfs", &["-R", "cat /boot/grub/grubenv", "disk"]).stdout);
    seen
}

/// The release and the arguments, as the kernel itself reports them.
fn booted(seen: &[String]) -> (String, String) {
    let after = |start: &str| seen.iter().find_map(|line| Some(line.split_once(start)?.1)).unwrap();
    let args = split(after("Command line: "));
    (
        after("Linux version ").split(' ').next().unwrap().to_owned(),
        joined(args.iter().filter(|arg| arg.key() != "BOOT_IMAGE")),
    )
}

fn release_of(image: &Path) -> String {
    image.file_name().unwrap().to_str().unwrap().strip_prefix("vmlinuz-").unwrap().to_owned()
}

#[test]
fn grub_boots_what_was_set_and_once_holds_for_one_boot() {
    let images = [kernel("6.12"), kernel("6.1")];
    let [newer, older] = images.each_ref().map(|image| release_of(image));
    let machine = Machine::debian(&["99.0", "1.0"]);
    fs::copy(&images[0], machine.path("/boot/vmlinuz-99.0")).unwrap();
    fs::copy(&images[1], machine.path("/boot/vmlinuz-1.0")).unwrap();
    machine.boot(&format!("args --all --remove quiet --remove crashkernel --add {EARLY}")).exits(0);
    let odd = "a=\"b c\" d=$e`f`;{g}#*";
    machine.boot_with("args --entry 3 --add", odd).exits(0);
    machine.boot("set-default 1.0").exits(0);
    let default = (older, format!("root=/dev/vda ro console=ttyS0 hugepages=8 {EARLY} {odd}"));
    let boot = || booted(&under_grub(&machine, "Command line: "));

    machine.boot("once 2").exits(0);
    assert_eq!(machine.choices(), [3, 2]);
    assert_eq!(boot(), (newer, format!("root=/dev/vda ro single console=ttyS0 {EARLY}")));
    assert_eq!(machine.choices(), [3, 3]);
    assert_eq!(boot(), default);
}

#[test]
fn an_entry_that_would_wait_for_a_password_needs_force() {
    let entry = "--unrestricted {\necho BOOTED; echo\n}";
    let start = "serial\nterminal_output serial\ntimeout=0\nset superusers=root\npassword root secret";
    let machine =
        Machine::with(&[(CFG, &format!("{start}\nmenuentry A {entry}\nsubmenu B {{ menuentry C {entry}\n}}\n"))]);
    machine.write("/boot/grub/grubenv", &env_block(""));
    machine.refuses("set-default", "C", "would wait for GRUB's password");
    assert!(!under_grub(&machine, "BOOTED").concat().contains("username"));
    machine.boot("set-default C --force").exits(0);
    assert!(!under_grub(&machine, "Enter username").concat().contains("BOOTED"));
}

/// Each entry prints its number and goes on to the next script. Gives the paths that a default could have.
fn random_menu(random: &mut fastrand::Rng, depth: usize, next: &str, text: &mut String) -> Vec<String> {
    const NAMES: [&str; 8] = ["a", "b", "a b", "a>b", "c$d", "e\"f", "G (h)", "1 i"];
    let mut paths = vec![String::new(), "nothing".to_owned(), "9".to_owned()];
    for at in 0..random.usize(1..4) {
        let [title, id] = [(); 2].map(|()| NAMES[random.usize(..NAMES.len())]);
        let (has_id, is_submenu) = (random.bool(), depth < 2 && random.usize(..3) == 0);
        let command = if is_submenu { "submenu" } else { "menuentry" };
        *text += &format!("{command} '{title}' {} {{\n", if has_id { format!("--id '{id}'") } else { String::new() });
        let mut below = vec![String::new()];
        if is_submenu {
            below.extend(random_menu(random, depth + 1, next, text).iter().map(|path| format!(">{path}")));
        } else {
            *text += &format!("echo CHOSE {}\n{next}\n", text.matches("CHOSE").count());
        }
        *text += "}\n";
        let names = [title.replace('>', ">>"), id.replace('>', ">>"), at.to_string()];
        paths.extend(names.iter().flat_map(|name| below.iter().map(move |below| format!("{name}{below}"))));
    }
    paths
}

fn check_random_menus(seed: u64) {
    // Each leads on to the next, and GRUB allows only so deep a recursion.
    const MENUS: usize = 20;
    let start = "serial\nterminal_output serial\nconfigfile /0/grub.cfg\n";
    let machine = Machine::with(&[(CFG, start), ("/boot/grub/grubenv", &env_block(""))]);
    let (mut random, mut foreseen) = (fastrand::Rng::with_seed(seed), Vec::new());
    for number in 0..MENUS {
        let (mut text, config) = (String::new(), format!("/{number}/grub.cfg"));
        let paths = random_menu(&mut random, 0, &format!("configfile /{}/grub.cfg", number + 1), &mut text);
        machine.write(&config, &format!("timeout=0\ndefault='{}'\n{text}", paths[random.usize(..paths.len())]));
        if number % 2 == 0 {
            let index = random.usize(..text.matches("CHOSE").count());
            machine.boot(&format!("set-default {index} --config {config}")).exits(0);
        }
        foreseen.push(machine.boot(&format!("--default-index --config {config}")).exits(0).stdout.trim().to_owned());
    }
    machine.write(&format!("/{MENUS}/grub.cfg"), "echo FINISHED\necho\n");
    let seen = under_grub(&machine, "FINISHED");
    let chosen: Vec<&str> = seen.iter().filter_map(|line| Some(line.split_once("CHOSE ")?.1)).collect();
    assert_eq!(chosen.len(), MENUS);
    for (number, (chosen, foreseen)) in chosen.iter().zip(&foreseen).enumerate() {
        assert_eq!(chosen, foreseen, "{}", machine.read(&format!("/{number}/grub.cfg")));
    }
}

#[test]
fn grub_takes_the_default_that_is_foreseen_or_set_in_random_menus() {
    (0..4).for_each(check_random_menus);
}

#[test]
fn systemd_boot_boots_what_was_set_and_an_image_keeps_its_arguments() {
    let (machine, programs) = (Machine::with_systemd_boot(), unpacked("systemd-boot").join("usr/lib/systemd/boot/efi"));
    machine.0.write("root/efi/EFI/BOOT/BOOTX64.EFI", fs::read(programs.join("systemd-bootx64.efi")).unwrap());
    fs::copy(kernel("6.12"), machine.path("/efi/linux")).unwrap();
    machine.write("/osrel", "ID=unified\nPRETTY_NAME=\"An image\"\n");
    machine.write("/cmdline", "built in\n");
    fs::create_dir(machine.path("/efi/EFI/Linux")).unwrap();
    let mut objcopy = Command::new("objcopy");
    for (name, address) in [("osrel", "0x200000"), ("cmdline", "0x300000")] {
        objcopy.args([
            "--add-section",
            &format!(".{name}={name}"),
            "--change-section-vma",
            &format!(".{name}={address}"),
        ]);
    }
    objcopy.current_dir(machine.path("")).arg(programs.join("linuxx64.efi.stub")).arg("efi/EFI/Linux/image.efi");
    run(&mut objcopy, b"").exits(0);
    machine.refuses("args --add x --entry", "An image", "inside the image");

    let odd = "a=\"b c\" d=$e`f`'g'\\";
    machine.boot_with(&format!("args --all --remove quiet --add {EARLY} --add"), odd).exits(0);
    assert_eq!(machine.args()[3], "built in");
    machine.boot("set-default 6.10~rc1").exits(0);
    let firmware = unpacked("systemd-boot").join("usr/share/ovmf/OVMF.fd");
    let words = ["-bios", firmware.to_str().unwrap(), "-drive", "file=fat:root/efi,format=raw,if=virtio,snapshot=on"];
    let expected = format!("root=/dev/sda2 name=a-6.10~rc1 hugepages=8 {EARLY} {odd}");
    assert_eq!(booted(&console(&machine, &words, "Command line: ")), (release_of(&kernel("6.12")), expected));
}
