//! `fastpath`. The module is built here, and loaded only in guests.

mod aarch64;
mod building;
#[path = "../common/mod.rs"]
mod common;
mod dkms;
mod guest;
mod status;

use std::path::PathBuf;

/// What `kernel/build module` has made, and from what.
struct Built {
    kernel: PathBuf,
    module: PathBuf,
    release: String,
    /// Has the kernel's headers as if they were installed.
    root: PathBuf,
}

impl Built {
    fn for_series(series: &str) -> Built {
        let [kernel, module] = common::kernel_build(&format!("module --series {series}")).try_into().unwrap();
        let release = kernel.to_str().unwrap().rsplit("vmlinuz-").next().unwrap().to_owned();
        Built { root: module.parent().unwrap().with_file_name(format!("headers-{release}")), kernel, module, release }
    }

    fn headers(&self) -> PathBuf {
        self.root.join(format!("usr/src/linux-headers-{}", self.release))
    }
}
