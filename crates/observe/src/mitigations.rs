//! Which of the CPU's mitigations do work at every syscall, by the kernel's own account of them.

use systoll_host::fingerprint::Fingerprint;

/// Files of `/sys/devices/system/cpu/vulnerabilities`, a clause in them, and what to call it. A clause that goes on,
/// such as `IBPB on VMEXIT only`, means something else. `mmio_stale_data` alone clears buffers only for guests.
const AT_EVERY_CALL: [(&str, &str, &str); 15] = [
    ("meltdown", "Mitigation: PTI", "page table isolation"),
    ("mds tsx_async_abort tsa", "Mitigation: Clear CPU buffers", "clearing CPU buffers"),
    ("mds tsx_async_abort", "Vulnerable: Clear CPU buffers attempted, no microcode", "clearing CPU buffers"),
    ("tsa", "Mitigation: Clear CPU buffers: user/kernel boundary", "clearing CPU buffers"),
    ("reg_file_data_sampling", "Mitigation: Clear Register File", "clearing the register file"),
    ("spectre_v2 retbleed", "Mitigation: IBRS", "IBRS"),
    ("retbleed spec_rstack_overflow", "Mitigation: IBPB", "IBPB"),
    ("spectre_v2", "BHI: SW loop", "clearing branch history"),
    ("spectre_v2", "BHB", "clearing branch history"),
    ("spec_rstack_overflow", "Mitigation: Safe RET", "safe returns"),
    ("spec_rstack_overflow", "Vulnerable: Safe RET", "safe returns"),
    ("retbleed", "Mitigation: untrained return thunk", "return thunks"),
    ("indirect_target_selection", "Mitigation: Aligned branch/return thunks", "return thunks"),
    ("retbleed", "Mitigation: Stuffing", "tracking call depth"),
    ("indirect_target_selection", "Mitigation: Retpolines, Stuffing RSB", "tracking call depth"),
];

/// `None` if the kernel gives no account.
pub fn at_every_call(fingerprint: &Fingerprint) -> Option<Vec<&'static str>> {
    let accounts = Some(&fingerprint.mitigations).filter(|all| all.values().any(Option::is_some))?;
    let clauses = |text: &str| format!(", {}, ", text.replace(';', ",").to_lowercase());
    let holds = |(files, clause, _): &&(&str, &str, &str)| {
        let mut texts = files.split(' ').filter_map(|file| accounts.get(file)?.as_deref());
        texts.any(|text| clauses(text).contains(&clauses(clause)))
    };
    let mut names: Vec<&str> = AT_EVERY_CALL.iter().filter(holds).map(|row| row.2).collect();
    names.dedup();
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_runs_at_every_call_is_named() {
        for (file, account, due) in [
            ("meltdown", "Vulnerable", ""),
            ("meltdown", "Mitigation: PTI", "page table isolation"),
            ("mds", "Mitigation: Clear CPU buffers; SMT vulnerable", "clearing CPU buffers"),
            ("mds", "Vulnerable: Clear CPU buffers attempted, no microcode; SMT disabled", "clearing CPU buffers"),
            ("mds", "Mitigation: Clear CPU buffers during idle only", ""),
            ("mmio_stale_data", "Mitigation: Clear CPU buffers; SMT disabled", ""),
            ("tsa", "Mitigation: Clear CPU buffers: VM", ""),
            ("spec_rstack_overflow", "Mitigation: IBPB", "IBPB"),
            ("spec_rstack_overflow", "Mitigation: IBPB on VMEXIT only", ""),
            ("spec_rstack_overflow", "Vulnerable: Safe RET, no microcode", "safe returns"),
            ("spec_rstack_overflow", "Mitigation: safe RET, no microcode", "safe returns"),
            ("spec_rstack_overflow", "Vulnerable: Microcode, no safe RET", ""),
            ("spectre_v2", "Mitigation: Enhanced / Automatic IBRS; IBPB: conditional; BHI: BHI_DIS_S", ""),
            ("spectre_v2", "Mitigation: IBRS; BHI: SW loop, KVM: SW loop", "IBRS, clearing branch history"),
            ("spectre_v2", "Vulnerable; IBRS_FW; BHI: Vulnerable, KVM: SW loop", ""),
            ("spectre_v2", "Mitigation: CSV2, BHB", "clearing branch history"),
            ("spectre_v2", "Mitigation: CSV2, but not BHB", ""),
        ] {
            let mitigations = [(file.to_owned(), Some(account.to_owned()))].into();
            let names = at_every_call(&Fingerprint { mitigations, ..Fingerprint::default() }).unwrap();
            assert_eq!(names.join(", "), due, "{file}: {account}");
        }
        assert_eq!(at_every_call(&Fingerprint::default()), None);
    }
}
