//! Functions' names as people write them.

use std::fmt;

use anyhow::Context;
use cpp_demangle::DemangleOptions;
use systoll_formats::kallsyms::plain_name;

use super::elf::Function;

const MOST_SUGGESTIONS: usize = 5;
/// A mangled name refers back to its own parts, and so can double with every few letters. Past this it stays mangled.
const LONGEST_NAME: usize = 1 << 20;

#[derive(Default)]
struct Name(String);

impl fmt::Write for Name {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        self.0 += more;
        if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

fn demangled(symbol: &str, options: &DemangleOptions) -> String {
    // The older Rust scheme is valid C++ but for its meaning, and C++ variables can pass for it: the hash tells.
    let rust = rustc_demangle::try_demangle(symbol).ok().filter(|_| symbol.starts_with("_R") || symbol.contains("17h"));
    let cpp = || {
        let (parsed, mut name) =
            (cpp_demangle::Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?, Name::default());
        parsed.structured_demangle(&mut name, options).ok().map(|()| name.0)
    };
    rust.map(|name| format!("{name:#}")).or_else(cpp).unwrap_or_else(|| symbol.to_owned())
}

/// With the parameters that tell overloads apart.
pub fn full_name(symbol: &str) -> String {
    demangled(symbol, &DemangleOptions::new().no_return_type())
}

pub fn short_name(symbol: &str) -> String {
    demangled(symbol, &DemangleOptions::new().no_return_type().no_params())
}

fn without_type_arguments(name: &str) -> String {
    let mut depth = 0u32;
    let is_outside = |c: &char| {
        let before = depth;
        depth = (depth + u32::from(*c == '<')).saturating_sub(u32::from(*c == '>'));
        before == 0 && depth == 0
    };
    name.chars().filter(is_outside).collect::<String>().trim_end_matches("::").to_owned()
}

/// Lower is closer.
fn closeness(symbol: &str, wanted: &str) -> Option<u8> {
    let is_tail = |name: &str| name.strip_suffix(wanted).is_some_and(|scope| scope.ends_with("::"));
    if symbol == wanted {
        return Some(0);
    }
    // The rarely run part of a function is jumped to, not called.
    if symbol.contains(".cold") {
        return None;
    }
    // The compiler's copies of a function, such as `f.constprop.0`, take some of its calls.
    let symbol = if symbol.starts_with("_R") || symbol.contains("17h") { symbol } else { plain_name(symbol) };
    let (full, short) = (full_name(symbol), short_name(symbol));
    let names = [without_type_arguments(&short), short, full];
    let is_same = |name: &String| name.replace(' ', "") == wanted.replace(' ', "");
    names.iter().any(is_same).then_some(0).or_else(|| names.iter().any(|name| is_tail(name)).then_some(1))
}

/// All that go by the name, one for each address. A leading scope may be left out, unless something has just that name.
pub fn matching<'a>(functions: &'a [Function], wanted: &str) -> Vec<&'a Function> {
    // Demangling is slow, and a mangled name holds its words as they are.
    let mut words =
        wanted.split(['(', '<']).next().unwrap_or_default().split(|c: char| !c.is_alphanumeric() && c != '_');
    let word = words.rfind(|word| !["operator", "std", ""].contains(word)).unwrap_or_default();
    let likely = functions.iter().filter(|function| function.symbol.contains(word));
    let mut found: Vec<_> = likely.filter_map(|one| Some((closeness(&one.symbol, wanted)?, one))).collect();
    let closest = found.iter().map(|one| one.0).min();
    found.retain(|one| Some(one.0) == closest);
    found.dedup_by_key(|one| one.1.address);
    found.into_iter().map(|one| one.1).collect()
}

/// `; did you mean …?`, or nothing.
pub fn suggestions(wanted: &str, known: impl Iterator<Item = impl AsRef<str>>) -> String {
    let lower = wanted.split('(').next().unwrap_or_default().to_lowercase();
    let allowed = (lower.len() / 4).clamp(1, 4) + usize::from(lower.len() > 4);
    let distance = |name: &str| {
        let name = name.to_lowercase();
        let forms = [&name[..], name.rsplit("::").next().unwrap_or_default()];
        let near = forms.into_iter().filter(|form| form.len().abs_diff(lower.len()) <= allowed);
        let typo = near.map(|form| strsim::osa_distance(form, &lower)).min().filter(|edits| *edits <= allowed);
        typo.or_else(|| (lower.len() > 2 && name.contains(&lower)).then(|| allowed + name.len()))
    };
    let mut near: Vec<_> =
        known.filter_map(|name| Some((distance(name.as_ref())?, format!("`{}`", name.as_ref())))).collect();
    near.sort();
    near.dedup();
    let names: Vec<String> = near.into_iter().take(MOST_SUGGESTIONS).map(|one| one.1).collect();
    if names.is_empty() { String::new() } else { format!("; did you mean {}?", names.join(", ")) }
}

/// The running kernel's functions. Their names show even where their addresses are hidden.
pub struct KernelFunctions(String);

impl KernelFunctions {
    pub fn read() -> anyhow::Result<KernelFunctions> {
        std::fs::read_to_string("/proc/kallsyms").map(KernelFunctions).context("cannot read /proc/kallsyms")
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(|line| {
            let mut words = line.split_ascii_whitespace();
            words.nth(1).filter(|kind| ["t", "T", "w", "W"].contains(kind))?;
            words.next().filter(|name| !name.starts_with("__pfx_") && !name.contains(".cold"))
        })
    }

    /// With the compiler's copies of it.
    pub fn named(&self, wanted: &str) -> Vec<&str> {
        let mut names: Vec<&str> = self.all().filter(|name| *name == wanted || plain_name(name) == wanted).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Those that may be where a syscall starts, the likeliest first.
    pub fn of_syscall(&self, call: &str) -> Vec<&str> {
        const PREFIXES: [&str; 7] =
            ["__x64_sys_", "__arm64_sys_", "__s390x_sys_", "__riscv_sys_", "sys_", "__se_sys_", "__do_sys_"];
        let call = match call.strip_prefix("sys_").unwrap_or(call) {
            call @ ("pread" | "pwrite" | "prlimit") => format!("{call}64"),
            call @ ("stat" | "fstat" | "lstat" | "fstatat" | "uname") => format!("new{call}"),
            "sendfile" => "sendfile64".to_owned(),
            "umount2" => "umount".to_owned(),
            call => call.to_owned(),
        };
        let rank = |name: &str| PREFIXES.iter().position(|prefix| Some(*prefix) == name.strip_suffix(&call));
        let mut found: Vec<_> = self.all().filter_map(|name| Some((rank(name)?, name))).collect();
        found.sort_unstable();
        found.into_iter().map(|one| one.1).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYMBOLS: [&str; 9] = [
        "scan",
        "scan.constprop.0",
        "scan.cold",
        "_ZN2db5Table4scanEi",
        "_ZN2db5Table4scanEd",
        "_ZN2db4sortIiEEvT_",
        "_ZN4shop4cart5total17h0123456789abcdefE",
        "_RNvNtCs1234_4shop4cart5clear",
        "main.(*T).run",
    ];

    #[test]
    fn a_function_is_found_by_any_of_its_spellings() {
        let function = |(symbol, address): (&&str, u64)| Function {
            symbol: symbol.to_string(),
            address,
            bytes: 1,
            is_ifunc: false,
        };
        let functions: Vec<Function> = SYMBOLS.iter().zip(0..).map(function).collect();
        for (wanted, places) in [
            ("scan", &[0, 1][..]),
            ("Table::scan", &[3, 4]),
            ("db::Table::scan(double)", &[4]),
            ("_ZN2db5Table4scanEi", &[3]),
            ("db::sort", &[5]),
            ("sort<int>", &[5]),
            ("shop::cart::total", &[6]),
            ("clear", &[7]),
            ("main.(*T).run", &[8]),
            ("able::scan", &[]),
        ] {
            assert_eq!(
                matching(&functions, wanted).iter().map(|one| one.address).collect::<Vec<_>>(),
                places,
                "{wanted}"
            );
        }
    }

    #[test]
    fn near_names_are_offered_and_far_ones_are_not() {
        let offer = |wanted| suggestions(wanted, SYMBOLS.iter().map(|symbol| short_name(symbol)));
        assert_eq!(offer("totla"), "; did you mean `shop::cart::total`?");
        assert_eq!(offer("frobnicate"), "");
    }
}
