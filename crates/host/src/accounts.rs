//! Users and groups that are not in `/etc/passwd` and `/etc/group`, which auditctl would get from the C library.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use systoll_rules::load::requested_rule;
use systoll_rules::rule::Field;
use systoll_rules::source::Source;
use systoll_rules::target::Target;

/// getent does the asking, since a statically linked program cannot.
fn id_of(database: &str, name: &str) -> Option<u32> {
    let found = Command::new("/usr/bin/getent").args(["--", database, name]).stdin(Stdio::null()).output().ok()?;
    String::from_utf8_lossy(&found.stdout).split(':').nth(2)?.trim().parse().ok()
}

/// A user of this machine, by name or number.
pub fn user_id(user: &str) -> Option<u32> {
    let passwd = String::from_utf8_lossy(&std::fs::read("/etc/passwd").unwrap_or_default()).into_owned();
    let listed = systoll_formats::proc::accounts(&passwd).find(|account| account.0 == user);
    listed.map(|account| account.1).or_else(|| user.parse().ok()).or_else(|| id_of("passwd", user))
}

/// Adds those that this machine's directory service knows today.
pub fn learn(target: &mut Target, source: &Source) {
    let fields =
        source.lines.iter().filter_map(|line| requested_rule(&line.text, target)).flat_map(|(rule, _)| rule.fields);
    let unknown = fields.filter_map(|field| match field {
        Field::Account { attr, name, id: None, .. } => Some((attr.is_user_id(), name)),
        _ => None,
    });
    for (is_user, name) in unknown.collect::<BTreeSet<_>>() {
        let (database, ids) =
            if is_user { ("passwd", &mut target.facts.users) } else { ("group", &mut target.facts.groups) };
        ids.extend(id_of(database, &name).map(|id| (name, id)));
    }
}
