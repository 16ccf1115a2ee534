//! A machine's `/proc`, `/sys`, accounts, units and build trees, as `--root` finds them.

use systoll_deploy::stage;
use systoll_formats::proc;
use systoll_host::fingerprint::Fingerprint;
use systoll_host::installed;
use systoll_host::unit::{self, LoadStep};
use systoll_memory::Selection;
use systoll_memory::report::{GroupBy, Memory};
use systoll_rules::lint::Service;

use crate::archive::{self, Scratch};
use crate::stored::assert_is_kept;

fn check_memory(memory: &Memory) {
    assert_is_kept(memory);
    if let Some(machine) = &memory.machine {
        let parts: i128 = machine.parts.iter().map(|part| i128::from(part.size_bytes)).sum();
        assert_eq!(parts + i128::from(machine.unexplained_bytes), machine.total_bytes.into());
    }
}

pub fn smaps(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let _ = (proc::task_flags(&text), proc::ids(&text, "Uid"));
    systoll_memory::from_smaps("input", &text).iter().for_each(check_memory);
}

pub fn tree(input: &[u8]) {
    let files = archive::files(input);
    let scratch = Scratch::of(&files);
    let root = &scratch.root;

    let by = [GroupBy::Program, GroupBy::User, GroupBy::Cgroup, GroupBy::Process][input.len() % 4];
    let selection =
        Selection { pids: Vec::from_iter(input.len().is_multiple_of(3).then_some(7)), ..Selection::default() };
    systoll_memory::survey(root, &selection, by).iter().for_each(check_memory);

    // The user pastes this command.
    if let Some(package) =
        systoll_headers::check(root, None, systoll_headers::Mode::Check).ok().and_then(|headers| headers.package)
    {
        assert!(package.install.chars().all(|c| c.is_ascii_alphanumeric() || " ._-+~=".contains(c)));
    }

    let _ = (installed::auditctl(root), installed::newest_kernel(root), installed::account_ids(root, "/etc/passwd"));
    if let Some(step) = LoadStep::find(root) {
        Service::of_unit(step.unit, unit::texts(root, step.unit).unwrap().values());
        let drop_in = systoll_deploy::drop_in::text(&step, "/usr/bin/systoll", 60).unwrap();
        assert!(systoll_deploy::drop_in::replaces(&step, &drop_in), "{drop_in}");
        assert_eq!(systoll_deploy::drop_in::program_in(&drop_in), Some("/usr/bin/systoll"));
        stage::drop_in_fault(root);
    }

    // It is only ever given `/`, and so does not keep links inside its root.
    if !files.iter().any(|file| file.name.contains(" -> ")) {
        Fingerprint::take(&root.0, 0, None).facts();
    }
}
