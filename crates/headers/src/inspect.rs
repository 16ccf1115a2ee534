//! Finding a kernel's build tree, and what it lacks.

use crate::files::Files;
use crate::report::HeadersCode::{self, *};
use crate::report::{Finding, Headers, Link};

pub const MODULE_FOLDERS: [&str; 2] = ["/lib/modules", "/usr/lib/modules"];
/// Since Linux 3.7.
const NEW_VERSION_H: &str = "include/generated/uapi/linux/version.h";
const OLD_VERSION_H: &str = "include/linux/version.h";
/// Since 2.6.33, since 2.6.18, and before.
const RELEASE_FILES: [&str; 3] = ["include/generated/utsrelease.h", "include/linux/utsrelease.h", OLD_VERSION_H];
/// One of each list must be in the tree or in its source tree.
const NEEDED: [&[&str]; 5] = [
    &["Makefile"],
    &["include/generated/autoconf.h", "include/linux/autoconf.h"],
    &["include/linux/module.h"],
    &["scripts/basic/fixdep"],
    &["scripts/mod/modpost"],
];
/// Where trees keep their links. One that dangles elsewhere is not on a build's way.
const LINK_FOLDERS: [&str; 5] = ["", "/include", "/arch", "/scripts", "/tools"];
const DANGLING_SHOWN: usize = 3;

fn defined<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let value =
        |line: &'a str| line.strip_prefix("#define")?.trim_start().strip_prefix(name)?.strip_prefix([' ', '\t']);
    text.lines().find_map(value).map(|value| value.trim().trim_matches('"'))
}

/// Debian's `include/config/kernel.release` names the upstream version, so only this tells.
fn release_in(files: &Files, tree: &str) -> Option<String> {
    RELEASE_FILES
        .iter()
        .find_map(|name| defined(&files.text(&format!("{tree}/{name}"))?, "UTS_RELEASE").map(str::to_owned))
}

/// Every build tree under `/usr/src`, with its release.
fn installed_trees(files: &Files) -> Vec<(String, String)> {
    let inside =
        |folder: &String| Vec::from_iter(files.list(folder).into_iter().map(|name| format!("{folder}/{name}")));
    let mut folders: Vec<String> = ["/usr/src", "/usr/src/kernels"].map(String::from).iter().flat_map(inside).collect();
    // SUSE's are in linux-VERSION-obj/ARCH/FLAVOUR.
    let arches: Vec<String> = folders.iter().filter(|folder| folder.ends_with("-obj")).flat_map(inside).collect();
    folders.extend(arches.iter().flat_map(inside));
    folders.iter().filter_map(|folder| Some((files.resolve(folder)?, release_in(files, folder)?))).collect()
}

/// Where a Makefile that only hands on to another tree points.
fn handed_on_to(makefile: &str, tree: &str) -> Option<String> {
    let named = |line: &str| {
        let included = line.strip_prefix("include ").and_then(|path| path.trim().strip_suffix("/Makefile"));
        let path = included
            .or_else(|| line.strip_prefix("MAKEARGS := -C "))
            .map(str::trim)
            .filter(|path| !path.contains('$'))?;
        Some(if path.starts_with('/') { path.to_owned() } else { format!("{tree}/{path}") })
    };
    makefile.lines().find_map(named).filter(|_| !makefile.contains("\nPATCHLEVEL = ") || makefile.contains("MAKEARGS"))
}

/// The name goes into a command that the user will paste.
fn is_gcc(name: &str) -> bool {
    name.strip_prefix("gcc").is_some_and(|rest| rest.chars().all(|c| c.is_ascii_digit() || "-.".contains(c)))
}

struct Inspector<'a> {
    files: &'a Files<'a>,
    headers: Headers,
}

impl Inspector<'_> {
    fn report(&mut self, code: HeadersCode, is_fatal: bool, message: String) {
        self.headers.findings.push(Finding { code, is_fatal, message });
    }

    fn find_tree(&mut self, modules: &str) -> Option<String> {
        let (link, release) = (format!("{modules}/build"), self.headers.release.clone());
        if let Some(tree) = self.files.resolve(&link) {
            return Some(tree);
        }
        let trees = installed_trees(self.files);
        let fitting = trees.iter().find(|(_, of)| *of == release).map(|(tree, _)| tree.clone());
        let dangling =
            self.files.dangling(&link).map(|target| format!("{link} points to {target}, which is not there"));
        match (&fitting, dangling) {
            (Some(tree), state) => {
                let state = state.unwrap_or_else(|| format!("there is no {link}"));
                // A tree for a kernel that is not installed is sound; a build just has to be told where it is.
                let is_installed = self.files.exists(modules);
                self.report(NoBuildLink, is_installed, format!("{state}, so a build must be pointed to {tree}"));
                self.headers.fixes.extend(is_installed.then(|| Link { path: link, target: tree.clone() }));
            }
            (None, Some(dangling)) => self.report(DanglingLink, true, dangling),
            (None, None) => self.report(NoTree, true, format!("there is no {link}, and /usr/src has no tree for it")),
        }
        let others: std::collections::BTreeSet<&str> = trees.iter().map(|(_, of)| of.as_str()).collect();
        if fitting.is_none() && !others.is_empty() {
            self.report(OtherTrees, false, format!("/usr/src has headers for {}", Vec::from_iter(others).join(", ")));
        }
        fitting
    }

    fn check_release(&mut self, tree: &str) {
        self.headers.tree_release = release_in(self.files, tree);
        match self.headers.tree_release.clone() {
            Some(found) if found == self.headers.release => {}
            Some(found) => {
                self.report(WrongRelease, true, format!("{tree} is for {found}; its modules would not load"))
            }
            None => self.report(NotPrepared, true, format!("{tree} has no utsrelease.h: it is a bare source tree")),
        }
    }

    fn check_version_h(&mut self, tree: &str) {
        let [new, old] = [NEW_VERSION_H, OLD_VERSION_H].map(|name| format!("{tree}/{name}"));
        self.headers.version_h = [&new, &old].into_iter().find(|path| self.files.exists(path)).cloned();
        if self.headers.version_h.is_none() {
            self.report(NoVersionH, true, format!("{tree} has neither {NEW_VERSION_H} nor {OLD_VERSION_H}"));
        }
        // The third number stops at 255, and distributions name another in the release.
        let series: Vec<u32> =
            self.headers.release.split(['.', '-', '+']).map_while(|part| part.parse().ok()).take(2).collect();
        for path in [&new, &old] {
            let code = self.files.text(path).and_then(|text| defined(&text, "LINUX_VERSION_CODE")?.parse::<u32>().ok());
            let says = code.map(|code| [code >> 16, code >> 8 & 255]).filter(|says| series != says);
            // UEK 2 is Linux 3.0 under the name 2.6.39.
            let is_disguised = self.headers.release.starts_with("2.6.39-");
            if let Some([major, minor]) = says.filter(|_| self.headers.findings.is_empty() && !is_disguised) {
                self.report(WrongVersionH, true, format!("{path} is of Linux {major}.{minor}"));
            }
        }
        let is_sound = self.headers.findings.iter().all(|finding| !finding.needs_package());
        // On some trees include/linux leads to a folder that other flavours share.
        let is_own = self
            .files
            .resolve(&format!("{tree}/include/linux"))
            .is_none_or(|folder| folder.starts_with(&format!("{tree}/")));
        if is_sound && self.files.exists(&new) && !self.files.exists(&old) {
            let remedy = if is_own {
                "--fix makes a link there"
            } else {
                "a link there would be in a folder that other kernels share"
            };
            self.report(
                OldInstallers,
                false,
                format!("installers from before Linux 3.7 look for {OLD_VERSION_H}; {remedy}"),
            );
            self.headers.fixes.extend(
                is_own.then(|| Link { path: old, target: format!("../{}", &NEW_VERSION_H["include/".len()..]) }),
            );
        }
    }

    fn check_contents(&mut self, tree: &str, modules: &str) {
        let source = self.files.text(&format!("{tree}/Makefile")).and_then(|makefile| handed_on_to(&makefile, tree));
        self.headers.source_tree = source.as_ref().and_then(|source| self.files.resolve(source));
        if let Some(source) = source.filter(|source| !self.files.exists(&format!("{source}/Makefile"))) {
            self.report(NoSourceTree, true, format!("{tree}/Makefile hands on to {source}, which is not there"));
        }
        let trees: Vec<String> = [tree.to_owned()].into_iter().chain(self.headers.source_tree.clone()).collect();
        let has = |name: &&str| trees.iter().any(|tree| self.files.exists(&format!("{tree}/{name}")));
        let missing: Vec<&str> = NEEDED.iter().filter(|names| !names.iter().any(has)).map(|names| names[0]).collect();
        let has_symbols = has(&"Module.symvers");
        if !missing.is_empty() {
            self.report(Incomplete, true, format!("{tree} lacks {}", missing.join(", ")));
        }
        if !has_symbols {
            self.report(
                NoSymbols,
                true,
                format!("{tree} has no Module.symvers, so a module's symbols are not resolved"),
            );
        }

        let folders = trees.iter().flat_map(|tree| LINK_FOLDERS.map(|folder| format!("{tree}{folder}")));
        let paths =
            folders.flat_map(|folder| self.files.list(&folder).into_iter().map(move |name| format!("{folder}/{name}")));
        let with_target = |path: String| {
            self.files.dangling(&path).map(|target| format!("{path} points to {target}, which is not there"))
        };
        let mut dangling: Vec<String> = paths.chain([format!("{modules}/source")]).filter_map(with_target).collect();
        if let Some(more @ 2..) = dangling.len().checked_sub(DANGLING_SHOWN) {
            dangling.splice(DANGLING_SHOWN.., [format!("{more} more links lead nowhere")]);
        }
        dangling.into_iter().for_each(|message| self.report(DanglingLink, !missing.is_empty(), message));
    }

    /// Only on a whole system: unpacked packages and sosreports have no programs.
    fn check_tools(&mut self) {
        let has = |name: &str| {
            ["/usr/bin", "/bin", "/usr/local/bin"].iter().any(|folder| self.files.exists(&format!("{folder}/{name}")))
        };
        // Debian builds each kernel's modules with one release of gcc.
        let settings = self.headers.tree.as_ref().and_then(|tree| self.files.text(&format!("{tree}/.kernelvariables")));
        let settings = settings.unwrap_or_default();
        let named =
            settings.lines().find(|line| line.starts_with("CC =")).and_then(|line| line.rsplit([')', ' ']).next());
        let tools = ["make", named.filter(|name| is_gcc(name)).unwrap_or("gcc")];
        for tool in Vec::from_iter(tools.into_iter().filter(|tool| has("sh") && !has(tool))) {
            self.headers.missing_tools.push(tool.to_owned());
            self.report(NoTool, true, format!("there is no {tool}; install the package of that name"));
        }
    }
}

pub fn inspect(files: &Files, release: &str) -> anyhow::Result<Headers> {
    let mut inspector = Inspector { files, headers: Headers { release: release.to_owned(), ..Headers::default() } };
    let places = MODULE_FOLDERS.map(|folder| format!("{folder}/{release}"));
    let with_link = places.iter().find(|modules| files.exists(&format!("{modules}/build")));
    let modules = with_link.or(places.iter().find(|modules| files.exists(modules))).unwrap_or(&places[0]);
    RELEASE_FILES.iter().try_for_each(|name| files.check_readable(&format!("{modules}/build/{name}")))?;
    if let Some(tree) = inspector.find_tree(modules) {
        inspector.check_release(&tree);
        inspector.check_version_h(&tree);
        inspector.check_contents(&tree, modules);
        inspector.headers.tree = Some(tree);
    }
    inspector.check_tools();
    let can_build = inspector.headers.findings.iter().all(|finding| !finding.is_fatal);
    Ok(Headers { can_build, ..inspector.headers })
}
