//! Machines to try `boot` on, each in a scratch root.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::common::{Run, Scratch, run, unpacked};

pub const CFG: &str = "/boot/grub/grub.cfg";
pub const DEFAULTS: &str = "/etc/default/grub";
pub const VENDOR: &str = "4a67b082-0a4c-41cf-b6c7-440b29bb8c4f";

pub fn grub_tool(name: &str) -> Command {
    let (folder, mut command) = (unpacked("grub"), Command::new(unpacked("grub").join("usr/bin").join(name)));
    let libraries = ["lib", "usr/lib"].map(|lib| folder.join(lib).join("x86_64-linux-gnu"));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap());
    command
}

pub fn env_block(lines: &str) -> String {
    format!("{:#<1024}", format!("# GRUB Environment Block\n{lines}"))
}

pub struct Machine(pub Scratch);

impl Machine {
    pub fn with(files: &[(&str, &str)]) -> Machine {
        let machine = Machine(Scratch::new());
        files.iter().for_each(|(path, text)| machine.write(path, text));
        machine
    }

    /// With a `grub.cfg` that GRUB's own scripts have made. `kernels` are releases.
    pub fn debian(kernels: &[&str]) -> Machine {
        let defaults = "# Settings\nGRUB_DEFAULT=0\nGRUB_TIMEOUT=0\nGRUB_TERMINAL_OUTPUT=console\n\
                        GRUB_DISTRIBUTOR=`echo 'Deb'ian 2> /dev/null || echo \"No)\"`\n\
                        GRUB_CMDLINE_LINUX_DEFAULT=\"quiet hugepages=8\"\nGRUB_CMDLINE_LINUX='console=ttyS0' # serial\n";
        let more = "GRUB_CMDLINE_LINUX_DEFAULT=\"$GRUB_CMDLINE_LINUX_DEFAULT crashkernel=384M-:128M\"\n";
        let machine = Machine::with(&[
            (DEFAULTS, defaults),
            ("/etc/default/grub.d/kdump.cfg", more),
            ("/etc/default/grub.d/old.cfg.disabled", "GRUB_CMDLINE_LINUX=unread\n"),
            ("/etc/kernel/postinst.d/zz-update-grub", ""),
            ("/boot/grub/grubenv", &env_block("")),
        ]);
        kernels.iter().for_each(|release| machine.write(&format!("/boot/vmlinuz-{release}"), ""));
        machine.update_grub();
        machine
    }

    /// What a kernel update does. grub-mkconfig itself knows only `/boot`, so its scripts are pointed at the root.
    pub fn update_grub(&self) {
        const SCRIPT: &str = r####"set -ea
            for file in "$ROOT"/etc/default/grub "$ROOT"/etc/default/grub.d/*.cfg; do . "$file"; done
            GRUB_DEVICE=/dev/vda GRUB_FS=ext2 GRUB_DISABLE_UUID=true pkgdatadir=$GRUB/usr/share/grub
            grub_probe=true grub_mkrelpath=$ROOT/../relative PATH=$PATH:$GRUB/usr/bin
            for script in "$GRUB/etc/grub.d/00_header" "$GRUB/etc/grub.d/10_linux" "$ROOT"/etc/grub.d/*; do
                [ -f "$script" ] || continue
                echo "### BEGIN /etc/grub.d/${script##*/} ###"
                case $script in
                "$ROOT"*) sh "$script" ;;
                *) sed "/^\t*for i in \/boot/s, /, $ROOT/,g" "$script" | sh ;;
                esac
                echo "### END /etc/grub.d/${script##*/} ###"
            done"####;
        self.0.write_program("relative", "#!/bin/sh\necho \"${1#$ROOT}\"\n");
        let mut shell = Command::new("sh");
        shell.args(["-c", SCRIPT]).env("ROOT", self.path("")).env("GRUB", unpacked("grub")).env("LC_ALL", "C");
        self.write(CFG, &run(&mut shell, b"").exits(0).stdout);
    }

    /// Like RHEL 8: BLS entries that share `$kernelopts`, but for one.
    pub fn with_kernelopts() -> Machine {
        let machine = Machine::with(&[
            ("/boot/efi/EFI/redhat/grub.cfg", include_str!("../data/boot/bls.cfg")),
            (
                "/boot/efi/EFI/redhat/grubenv",
                &env_block("saved_entry=m-4.18.0-9.el8\nkernelopts=root=/dev/sda2 ro quiet hugepages=8\n"),
            ),
            (
                DEFAULTS,
                "GRUB_DEFAULT=saved\nGRUB_CMDLINE_LINUX=\"quiet hugepages=8\"\n\
                 GRUB_CMDLINE_LINUX_DEFAULT=\"${GRUB_CMDLINE_LINUX_DEFAULT:+$GRUB_CMDLINE_LINUX_DEFAULT }\\$tuned_params\"\n",
            ),
        ]);
        let shared = "$kernelopts $tuned_params";
        for (release, options) in
            [("4.18.0-9.el8", shared), ("4.18.0-10.el8", shared), ("0-rescue", "root=/dev/sda2 quiet")]
        {
            let entry = format!(
                "title Linux ({release})\nversion {release}\nlinux /vmlinuz-{release}\ninitrd /initramfs-{release}.img $tuned_initrd\noptions {options}\n"
            );
            machine.write(&format!("/boot/loader/entries/m-{release}.conf"), &entry);
        }
        machine
    }

    pub fn with_systemd_boot() -> Machine {
        let machine = Machine::with(&[("/efi/loader/loader.conf", "timeout 0\n#default none\n")]);
        for (name, keys) in [
            ("a-6.9", "sort-key linux\nversion 6.9"),
            ("a-6.10~rc1", "sort-key linux\nversion 6.10~rc1"),
            ("A-6.10+3-1", "sort-key linux\nversion 6.10"),
            ("a-6.11+0-3", "sort-key linux\nversion 6.11"),
            ("z-old", ""),
        ] {
            let entry = format!(
                "title {name}\n{keys}\nlinux /linux\noptions root=/dev/sda2 quiet\noptions name={name} hugepages=8\n"
            );
            machine.write(&format!("/efi/loader/entries/{name}.conf"), &entry);
        }
        fs::create_dir_all(machine.path("/sys/firmware/efi/efivars")).unwrap();
        machine
    }

    pub fn by_hand() -> Machine {
        Machine::with(&[
            (CFG, include_str!("../data/boot/by-hand.cfg")),
            ("/boot/grub/custom.cfg", "menuentry Custom {\nlinux /vmlinuz-custom root=/dev/sdb\n}"),
        ])
    }

    pub fn set_variable(&self, name: &str, value: &str) {
        let units = value.encode_utf16().chain([0]).flat_map(u16::to_le_bytes);
        self.0.write(
            &format!("root/sys/firmware/efi/efivars/{name}-{VENDOR}"),
            Vec::from_iter([7, 0, 0, 0].into_iter().chain(units)),
        );
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path(&format!("root{path}"))
    }

    pub fn write(&self, path: &str, text: &str) {
        self.0.write(&format!("root{path}"), text);
    }

    pub fn read(&self, path: &str) -> String {
        self.0.read(&format!("root{path}"))
    }

    pub fn append(&self, path: &str, text: &str) {
        self.write(path, &(self.read(path) + text));
    }

    pub fn command(&self, words: &str) -> Command {
        self.0.plain_command(&format!("boot --root root {words}"))
    }

    pub fn boot(&self, words: &str) -> Run {
        run(&mut self.command(words), b"")
    }

    /// With a last word that may hold anything.
    pub fn boot_with(&self, words: &str, last: &str) -> Run {
        run(self.command(words).arg(last), b"")
    }

    pub fn listing(&self) -> Value {
        self.boot("--json").exits(0).json()
    }

    /// Each entry's.
    pub fn args(&self) -> Vec<String> {
        self.listing()["entries"].as_array().unwrap().iter().map(|entry| words(&entry["args"])).collect()
    }

    /// The default's index and the next boot's.
    pub fn choices(&self) -> [u64; 2] {
        let listing = self.listing();
        ["default", "next"].map(|which| listing[which]["index"].as_u64().unwrap_or_else(|| panic!("{listing:#}")))
    }

    /// But for the backups.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut found = files_under(&self.path(""));
        found.retain(|path, _| !path.starts_with("var"));
        found
    }

    /// It must exit 2, name the cause, and change nothing.
    #[track_caller]
    pub fn refuses(&self, words: &str, last: &str, cause: &str) {
        let before = self.files();
        let refusal = self.boot_with(words, last).exits(2).stderr;
        assert!(refusal.contains(cause), "{refusal}");
        assert!(self.files() == before, "{words} {last}");
    }

    /// GRUB's own tools accept its files. Gives the variables of `grubenv`.
    #[track_caller]
    pub fn check_with_grub(&self) -> String {
        let mut variables = String::new();
        for path in
            self.files().into_keys().filter(|path| path.starts_with("boot")).map(|path| self.path("").join(path))
        {
            if path.extension().is_some_and(|extension| extension == "cfg") {
                run(grub_tool("grub-script-check").arg(path), b"").exits(0);
            } else if path.ends_with("grubenv") {
                variables = run(grub_tool("grub-editenv").arg(path).arg("list"), b"").exits(0).stdout;
            }
        }
        variables
    }
}

pub fn files_under(top: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            match path.is_dir() {
                true => folders.push(path),
                false => {
                    drop(found.insert(path.strip_prefix(top).unwrap().to_owned(), fs::read(&path).unwrap_or_default()))
                }
            }
        }
    }
    found
}

#[track_caller]
pub fn words(list: &Value) -> String {
    list.as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
}
