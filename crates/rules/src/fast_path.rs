//! What the cost model knows of the module in `kernel/fastpath`.

use crate::rule::{Attr, Field};

/// Instructions, counted under emulation on Debian's 6.12 kernel: getpid under one unrelated rule, less with audit off.
const FIXED: f64 = 602.0;
/// What the module adds to that for a call without a name, for one with a name, and for one that it hands to the kernel.
const ADDED: [f64; 3] = [-293.0, -33.0, 324.0];

/// As a share of the fixed work of a call without a name.
pub(crate) fn added_share(walks: bool, has_name: bool) -> f64 {
    ADDED[if walks { 2 } else { usize::from(has_name) }] / FIXED
}

/// Whether the module can tell by itself that the field fails.
pub(crate) fn can_judge(field: &Field, has_name: bool) -> bool {
    match (field, field.attr()) {
        (Field::Dir(_) | Field::Watch(_) | Field::Perm(_), _) => true,
        (Field::Label(test), _) => !has_name && !test.label.is_of_subject(),
        (Field::Compare { right, .. }, _) => !has_name && right.is_of_name(),
        (_, Some(Attr::Arch | Attr::Exit | Attr::Success | Attr::Uid | Attr::Euid | Attr::Auid)) => true,
        (_, attr) => attr.is_some_and(|attr| Attr::ARGUMENTS.contains(&attr) || (!has_name && attr.is_of_name())),
    }
}
