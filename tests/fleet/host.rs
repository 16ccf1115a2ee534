//! The packages of the test build, and a scratch root that dpkg and rpm can install them in.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::common::{Run, Scratch};
use crate::{shell, unpacked};

pub const RULES: &str = "-D\n-w /srv/data -p wa -k data\n-a always,exit -F arch=b64 -S chmod -k modes\n";
pub const STAGED: [&str; 2] =
    ["root/etc/audit/systoll-staged.json", "root/etc/systemd/system/auditd.service.d/00-systoll.conf"];

/// The file of one `format`, deb or rpm.
pub fn package(format: &str, release: usize) -> String {
    static FOLDERS: [OnceLock<PathBuf>; 2] = [OnceLock::new(), OnceLock::new()];
    let folder = FOLDERS[release - 1].get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("packages-{release}"));
        let script =
            format!("rm -rf {folder:?}; $PROJECT/scripts/package --level 0 --release {release} $SYSTOLL {folder:?}");
        shell(&Scratch::new(), &script).exits(0);
        folder
    });
    let mut files = std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    files.find(|file| file.extension() == Some(format.as_ref())).unwrap().display().to_string()
}

/// The package managers run a package's scripts under chroot, which others than root get in a namespace.
pub fn as_root(scratch: &Scratch, command: &str) -> Run {
    let wrapper = if rustix::process::geteuid().is_root() { "" } else { "unshare --map-root-user" };
    shell(scratch, &format!("PATH=$PATH:/usr/sbin:/sbin; {wrapper} {command}"))
}

/// With audit's unit and rules, a shell, and the libraries that the package asks its manager for.
pub fn host(format: &str) -> Scratch {
    let scratch = Scratch::with(&["/srv/data/", "/bin/", "/dev/null", "/var/log/", "/var/tmp/", "/var/lib/dpkg/"]);
    scratch.write("root/etc/audit/rules.d/site.rules", RULES);
    scratch.write("root/usr/lib/systemd/system/auditd.service", "[Service]\nExecStartPost=-/sbin/augenrules --load\n");
    scratch.write("root/etc/passwd", "root:x:0:0::/root:/bin/sh\n");
    scratch.write("root/etc/group", "root:x:0:\n");
    let declare = match format {
        "deb" => "dpkg-query --status libc6 libgcc-s1 >root/var/lib/dpkg/status".to_owned(),
        _ => format!(
            "{{ printf '%s\\n' 'Name: base' 'Version: 1' 'Release: 1' 'Summary: base' 'License: MIT'
               rpm -qp --requires {:?} | sed '/^rpmlib/d; s/^/Provides: /'
               printf '%s\\n' %description %files; }} >base.spec
            rpmbuild --quiet -bb --define \"_topdir $PWD/base\" base.spec",
            package("rpm", 1)
        ),
    };
    let furnish = format!(
        "cp {:?} root/bin; for tool in sh grep rm; do ln -s busybox root/bin/$tool; done
        ldd $SYSTOLL | grep -o '/[^ ]*' | xargs cp -L --parents -t root
        mkdir -p root/proc/sys/kernel; uname -r >root/proc/sys/kernel/osrelease
        {declare}",
        unpacked("busybox/bin/busybox")
    );
    shell(&scratch, &furnish).exits(0);
    if format == "rpm" {
        as_root(&scratch, "rpm --root $PWD/root --install base/RPMS/*/*.rpm").exits(0);
    }
    scratch
}

/// Tunes the root's rules into the folder `bundle`, and gives its hash.
pub fn approve(scratch: &Scratch) -> String {
    let tuned = scratch.systoll("audit tune --root root --bundle bundle --json").exits(0).json();
    tuned["bundle"]["sha256"].as_str().unwrap().to_owned()
}
