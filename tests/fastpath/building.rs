//! Building, signing, and what the build refuses.

use std::fs;
use std::process::Command;

use crate::Built;
use crate::common::{Run, Scratch, run};

/// For the same kernel, but for one name in its BTF. The module is `module.ko`.
pub fn build_with_renamed(built: &Built, name: &str, scratch: &Scratch) -> Run {
    let (mut kernel, name) = (fs::read(built.headers().join("vmlinux")).unwrap(), format!("\0{name}\0"));
    let at = kernel.windows(name.len()).position(|bytes| bytes == name.as_bytes()).unwrap();
    kernel[at + 1] = b'X';
    scratch.write("vmlinux", kernel);
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/kernel/fastpath/build"));
    run(build.args([built.headers(), scratch.path("vmlinux"), scratch.path("module.ko")]), b"")
}

#[test]
fn audit_code_that_was_not_checked_is_refused() {
    let (built, scratch) = (Built::for_series("6.12"), Scratch::new());
    for (name, cause) in [
        ("audit_reset_context", "no audit_reset_context; it may be inlined"),
        ("killed_trees", "has no killed_trees"),
        ("target_sessionid", "has not been checked"),
    ] {
        assert!(build_with_renamed(&built, name, &scratch).exits(2).stderr.contains(cause), "{name}");
        assert!(!scratch.path("module.ko").exists());
    }
}

#[test]
fn the_command_builds_and_signs_for_a_named_kernel() {
    let (built, scratch) = (Built::for_series("6.12"), Scratch::new());
    let key = "req -x509 -newkey rsa:2048 -nodes -subj /CN=site-key -keyout mok.key -outform DER -out mok.der";
    run(Command::new("openssl").current_dir(scratch.path("")).args(key.split(' ')), b"").exits(0);
    // In a mount namespace of its own, the headers are where their package would put them.
    let install = r#"mount --bind "$0/usr/src" /usr/src && mount -t overlay -o "lowerdir=$0/usr/lib:$0/lib:/usr/lib" none /usr/lib && exec "$@""#;
    let build = |flags: &str| {
        let mut unshare = Command::new("unshare");
        unshare
            .current_dir(scratch.path(""))
            .args(["--map-root-user", "--mount", "sh", "-c", install])
            .arg(&built.root);
        run(unshare.args([crate::common::SYSTOLL, "fastpath", "build"]).args(flags.split(' ')), b"")
    };
    let result = build(&format!("--kernel {} -o m.ko --sign-key mok.key --sign-cert mok.der --json", built.release))
        .exits(0)
        .json();
    assert_eq!((&result["release"], &result["is_signed"]), (&built.release.as_str().into(), &true.into()));
    let info = run(Command::new("/sbin/modinfo").arg(scratch.path("m.ko")), b"").exits(0).stdout;
    assert!(["site-key", "livepatch:      Y", &built.release].iter().all(|word| info.contains(word)), "{info}");

    for (flags, cause) in [
        ("--kernel 6.12.0-other -o n.ko", "no module can be built for 6.12.0-other"),
        (&format!("--kernel {} -o n.ko --sign-key missing --sign-cert mok.der", built.release), "cannot read missing"),
    ] {
        assert!(build(flags).exits(2).stderr.contains(cause), "{flags}");
    }
}
