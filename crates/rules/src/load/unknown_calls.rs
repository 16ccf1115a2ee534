//! A line that lists calls which its ABI or its auditctl lacks, and the line that logs the same jobs there.

use systoll_text::listed;

use super::refused::Refused;
use super::tokens::starts_with_digit;
use super::wording::{Listed, Wording};
use crate::abi::{Abi, spelling};
use crate::code::Code;
use crate::families::{Member, successor};
use crate::version::Version;

/// `first` is the name at which auditctl gives up.
pub fn refusal(text: &str, first: &str, abi: Abi, auditctl: Version) -> Refused {
    // auditctl takes a name in any case of letters.
    let (wording, first) = (Wording::of(text), first.to_ascii_lowercase());
    let own: Vec<String> = wording.calls().map(str::to_ascii_lowercase).collect();
    let own = || own.iter().map(String::as_str);
    let is_known =
        |name: &str| name == "all" || starts_with_digit(name) || spelling::number(abi, name, auditctl).is_some();
    let unknown: Vec<&str> = own().filter(|name| *name == first || !is_known(name)).collect();
    let names: Vec<String> = unknown.iter().map(|name| format!("`{name}`")).collect();
    let cause = format!("auditctl {auditctl} knows no syscall {} on {abi}", names.join(" or "));
    let refused = Refused::of(Code::UnknownSyscall, cause);
    let is_a_call = |name: &str| Abi::ALL.iter().any(|other| other.call_number(name).is_some());
    if let Some(mistyped) = unknown.iter().find(|name| !is_a_call(name)) {
        return refused.suggest(mistyped, abi.call_names());
    }

    let arguments = wording.arguments();
    let word = |name: &str| Some(spelling::name_or_number(abi, abi.call_number(name)?, Some(auditctl)));
    let (mut calls, mut changes): (Vec<Listed>, Vec<String>) = Default::default();
    for name in own() {
        if is_known(name) {
            calls.push((name.to_owned(), arguments.clone()));
        } else if let Some(spelled) = word(name) {
            changes.push(format!("{name} is {spelled} to this auditctl"));
            calls.push((spelled, arguments.clone()));
        } else if let Some(heir) = successor(abi, name) {
            let places = || Member::named(name)?.places_in(Member::named(heir)?, &arguments);
            let places = if arguments.is_empty() { Some(Vec::new()) } else { places() };
            let doubt = if places.is_none() { ", with other arguments" } else { "" };
            changes.push(format!("{heir} does the job of {name}{doubt}"));
            calls.extend(word(heir).zip(places));
        } else {
            changes.push(format!("only other ABIs have {name}"));
        }
    }
    let lines: Vec<String> = wording.for_calls(calls).iter().map(Wording::to_string).collect();
    let remedy = if lines.is_empty() { "remove the line".to_owned() } else { format!("write {}", listed(&lines)) };
    refused.fix(&format!("{remedy}: {}", listed(&changes)))
}
