//! `fastpath`. The module is built here, and loaded only in guests.

mod aarch64;
mod building;
#[path = "../common/mod.rs"]
mod common;
mod dkms;
mod guest;
mod status;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

/// What `kernel/build module` has made, and from what.
#[derive(Clone)]
struct Built {
    kernel: PathBuf,
    module: PathBuf,
    release: String,
    /// Has the kernel's headers as if they were installed.
    root: PathBuf,
}

impl Built {
    /// Once for all tests, since a build rewrites the files that they read.
    fn for_series(series: &str) -> Built {
        static BUILT: Mutex<BTreeMap<String, Built>> = Mutex::new(BTreeMap::new());
        BUILT.lock().unwrap().entry(series.to_owned()).or_insert_with(|| Built::afresh(series)).clone()
    }

    fn afresh(series: &str) -> Built {
        let [kernel, module] = common::kernel_build(&format!("module --series {series}")).try_into().unwrap();
        let release = kernel.to_str().unwrap().rsplit("vmlinuz-").next().unwrap().to_owned();
        Built { root: module.parent().unwrap().with_file_name(format!("headers-{release}")), kernel, module, release }
    }

    fn headers(&self) -> PathBuf {
        self.root.join(format!("usr/src/linux-headers-{}", self.release))
    }
}
