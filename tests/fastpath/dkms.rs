//! The package's source under the real DKMS, in trees of its own and without root. Nothing is installed.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::Built;
use crate::common::{Run, Scratch, run, unpacked};

const NOBODY: u32 = 65534;

#[test]
fn dkms_builds_it_for_a_checked_kernel_and_passes_over_any_other() {
    let (built, scratch) = (Built::for_series("6.12"), Scratch::new());
    let shell = |script: &str| {
        let mut shell = Command::new("bash");
        shell.current_dir(scratch.path("")).env("RELEASE", &built.release).args(["-euc", script]);
        shell
    };
    let mut furnish = shell(
        r#"dpkg -x "$("$PROJECT/scripts/package-dkms" .)" package
        cp -a "$HEADERS" headers; cp -a "$DKMS" dkms; mkdir tree modules
        folder=headers/usr/src/linux-headers-$RELEASE
        sed -i "s|$HEADERS|$PWD/headers|g" $folder/Makefile; cp "$KERNEL" $folder/vmlinux
        chmod -R a+rwX ."#,
    );
    furnish.env("PROJECT", env!("CARGO_MANIFEST_DIR")).env("DKMS", unpacked("dkms"));
    run(furnish.env("HEADERS", &built.root).env("KERNEL", &built.kernel), b"").exits(0);
    let build = || -> Run {
        let mut dkms = shell(concat!(
            r#"dkms/usr/sbin/dkms build systoll-fastpath/"#,
            env!("CARGO_PKG_VERSION"),
            r#" -k "$RELEASE" --dkmstree "$PWD/tree" --sourcetree "$PWD/package/usr/src" --installtree "$PWD/modules" \
            --kernelsourcedir "$PWD/headers/usr/src/linux-headers-$RELEASE""#
        ));
        if rustix::process::geteuid().is_root() {
            dkms.uid(NOBODY).gid(NOBODY);
        }
        run(dkms.env("TMPDIR", scratch.path("")), b"")
    };

    let config = format!("headers/usr/src/linux-headers-{}/include/config/auto.conf", built.release);
    let fit = scratch.read(&config);
    scratch.write(&config, fit.replace("CONFIG_LIVEPATCH=y", ""));
    // DKMS's code for a kernel that is left out, which fails no installation.
    build().exits(77);
    scratch.write(&config, fit);
    build().exits(0);
    let info = run(&mut shell("/sbin/modinfo tree/systoll-fastpath/*/$RELEASE/*/module/systoll_fastpath.ko"), b"");
    assert!(info.exits(0).stdout.contains("livepatch:      Y"));
}
