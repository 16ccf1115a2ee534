//! The module and the command on aarch64. Debian's kernels for it take no live patch, so the kernel is our own.

/// `scripts/test --all` runs these. The first builds a kernel.
mod slow {
    use std::fs::{self, File};
    use std::io::Cursor;
    use std::path::{Path, PathBuf};
    use std::process::Command;

    use serde_json::Value;

    use crate::common::{self, Scratch, run};

    const ROOT: &str = env!("CARGO_MANIFEST_DIR");

    fn kernel_and_module() -> [PathBuf; 2] {
        common::kernel_build("--arch aarch64 module").try_into().unwrap()
    }

    #[test]
    fn the_kernel_logs_the_same_with_it_and_a_call_costs_less() {
        let ([kernel, module], scratch) = (kernel_and_module(), Scratch::staged_for(common::EXAMPLE.as_ref()));
        scratch.audit("diff source.rules --keep-going --to-arch aarch64 -o ported").exits(1);
        let without = format!("ported --keep-going --json --arch aarch64 --kernel-image {}", kernel.display());
        let with = format!("{without} --fastpath {}", module.display());
        let getpid = |flags: &str| {
            let counts = scratch.audit(&format!("cost --guest {flags}")).exits(0).json();
            counts["sets"][0]["calls"][0]["counted_instructions"].as_f64().unwrap()
        };
        assert!(getpid(&with) < 0.7 * getpid(&without));
        let found = scratch.audit(&format!("verify {with}")).exits(0).json();
        assert!(found["verdict"] == "same" && found["a"]["logged"]["calls_32_bit"].as_u64() > Some(0), "{found:#}");
    }

    /// What each of these commands of the cross-built systoll prints. All must succeed.
    fn in_guest(kernel: &Path, module: &Path, commands: &[&str]) -> Vec<Value> {
        let scratch = Scratch::new();
        let mut build = Command::new(format!("{ROOT}/scripts/build-static"));
        let systoll = run(build.args(["--arch", "aarch64", "dev"]), b"").exits(0).stdout;
        let mut compile = Command::new("aarch64-linux-gnu-gcc");
        compile.args(["-static", &format!("{ROOT}/tests/data/commands-init.c"), "-o"]).arg(scratch.path("init"));
        run(&mut compile, b"").exits(0);
        let lines: String = commands.iter().map(|words| format!("/systoll --json {words}\n")).collect();
        let files = [
            ("init", fs::read(scratch.path("init")).unwrap()),
            ("systoll", fs::read(systoll.trim()).unwrap()),
            ("module.ko", fs::read(module).unwrap()),
            ("rules", b"-a always,exit -F arch=b64 -S mount -k mounts\n".into()),
            ("commands", lines.into()),
        ];
        let files = files.map(|(name, bytes)| (cpio::NewcBuilder::new(name).mode(0o100755), Cursor::new(bytes)));
        cpio::write_cpio(files.into_iter(), File::create(scratch.path("initramfs")).unwrap()).unwrap();
        let mut qemu = Command::new("timeout");
        qemu.args("300 qemu-system-aarch64 -M virt -cpu cortex-a57 -m 1024 -nographic -nic none -no-reboot".split(' '));
        qemu.arg("-kernel").arg(kernel).arg("-initrd").arg(scratch.path("initramfs"));
        let console = run(qemu.args(["-append", "console=ttyAMA0 loglevel=0 panic=-1 audit=1"]), b"").exits(0).stdout;
        assert_eq!(console.matches("@@0\r").count(), commands.len(), "{console}");
        let json = |text: &str| serde_json::from_str(&text[text.find("{\r")?..]).ok();
        console.split("@@0").filter_map(json).collect()
    }

    #[test]
    fn the_command_turns_it_on_and_off_or_says_why_it_cannot() {
        let [kernel, module] = kernel_and_module();
        let commands = [
            "audit apply /rules --yes",
            "fastpath on --yes --module /module.ko",
            "fastpath",
            "fastpath off --yes",
            "fastpath",
        ];
        let told = in_guest(&kernel, &module, &commands);
        assert_eq!([&told[2]["state"], &told[4]["state"]], ["on", "off"]);

        let debians = common::kernel_for(systoll_rules::abi::Machine::Aarch64, "6.12");
        let told = in_guest(&debians, &module, &["fastpath"]);
        assert!(told[0]["obstacles"].to_string().contains("takes no live patches"), "{told:?}");
    }
}
