//! The module's source, which travels in the binary so that any copy of systoll can build it. It is under GPL-2.0.

use std::path::Path;
use std::{fs, io};

use systoll_rules::target::Platform;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../../kernel/fastpath/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files!(
    "Kbuild" "arch.h" "audit_needs.h" "btf-layout.c" "build" "checked" "checksum.h" "exit.c" "fastpath.h" "index.c"
    "klp-relocs.c" "original.S" "patch.c" "tool.h"
);

pub fn write_to(folder: &Path) -> io::Result<()> {
    FILES.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))
}

/// Of Linux, such as `6.12`.
pub fn checked_series(arch: &str) -> Vec<String> {
    let lines = FILES.iter().filter(|(name, _)| *name == "checked").flat_map(|(_, text)| text.lines());
    let series = |line: &str| Some(line.strip_prefix(&format!("{arch} "))?.split_once(' ')?.0.to_owned());
    let mut all = Vec::from_iter(lines.filter_map(series));
    all.dedup();
    all
}

/// A kernel of unknown version may be one of those.
pub fn is_checked_against(platform: &Platform) -> bool {
    let is_of = |series: &String, kernel: &str| kernel.split('.').take(2).eq(series.split('.'));
    checked_series(&platform.arch).iter().any(|series| platform.kernel.as_ref().is_none_or(|it| is_of(series, it)))
}
