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
