//! A timer cannot fire while interrupts are off, so that time's samples land where they are let in again.

use std::collections::BTreeMap;
use std::fmt;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use serde::{Deserialize, Serialize};
use systoll_formats::kallsyms::Symbols;
use systoll_linux::kcore::Kcore;
use systoll_text::units::percent;
use systoll_text::worded;
use systoll_trace::sampling::Tally;

use super::samples::Samples;

const LEAST_SHARE: f64 = 0.02;
const LEAST_SAMPLES: f64 = 5.0;
const MOST_CALLERS: usize = 5;

const UNLOCKS: &str = "_raw_spin_unlock_irqrestore _raw_spin_unlock_irq _raw_write_unlock_irqrestore _raw_write_unlock_irq \
    _raw_read_unlock_irqrestore _raw_read_unlock_irq raw_spin_unlock_irq arch_local_irq_restore arch_local_irq_enable \
    native_irq_enable native_restore_fl xen_irq_enable_direct";
/// Functions that do little but let interrupts in, and what the time before that was spent on.
const KNOWN: [(&str, &str); 5] = [
    (UNLOCKS, "what its callers did while they held the lock"),
    ("finish_task_switch", "switching tasks, for its callers"),
    ("__do_softirq handle_softirqs __softirqentry_text_start", "the hard interrupt before it"),
    ("default_idle native_safe_halt pv_native_safe_halt cpuidle_enter_state arch_cpu_idle", "being idle"),
    ("do_syscall_64 syscall_enter_from_user_mode el0_svc_common", "entering the kernel, with its mitigations"),
];

worded! {
    /// What shows a pile-up: the sampled instructions follow one that enables interrupts, or the function is known to.
    KnownBy { Code = "code", Name = "name" }
}

/// The part of a pile-up that came by one chain of callers, as a share of all the samples.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Caller {
    /// The nearest first.
    pub callers: Vec<String>,
    pub share: f64,
}

/// A kernel function that gets the timer's samples for time that was spent before it, with interrupts off.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct PileUp {
    pub function: String,
    pub share: f64,
    pub known_by: KnownBy,
    pub likely_spent_on: String,
    pub callers: Vec<Caller>,
}

impl fmt::Display for PileUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (share, function) = (percent(self.share), &self.function);
        write!(f, "{share} of the timer's samples are where {function} lets interrupts in again. ")?;
        write!(f, "That time more likely went to {}.", self.likely_spent_on)
    }
}

fn known(name: &str) -> Option<&'static str> {
    KNOWN.iter().find(|(names, _)| names.split_whitespace().any(|known| known == name)).map(|known| known.1)
}

/// `code` runs from a function's start up to the sampled instruction. `sti` takes effect one instruction late.
fn ends_by_enabling(code: &[u8]) -> bool {
    let mnemonics: Vec<Mnemonic> =
        Decoder::new(64, code, DecoderOptions::NONE).into_iter().map(|one| one.mnemonic()).collect();
    matches!(mnemonics[..], [.., Mnemonic::Sti | Mnemonic::Popfq] | [.., Mnemonic::Sti, _])
}

/// False also where the kernel's code cannot be read.
pub fn follows_enabling(kcore: &Kcore, symbols: &Symbols, address: u64) -> bool {
    let code = || {
        let start = symbols.start_at(address).filter(|_| cfg!(target_arch = "x86_64"))?;
        let words = (start..address).step_by(8).map(|at| kcore.word(at).ok().map(u64::to_ne_bytes));
        Some(words.collect::<Option<Vec<_>>>()?.concat()[..(address - start) as usize].to_vec())
    };
    code().is_some_and(|code| ends_by_enabling(&code))
}

pub fn find(samples: &Samples) -> Vec<PileUp> {
    let mut leaves = BTreeMap::<u32, (Tally, BTreeMap<Vec<&str>, f64>)>::new();
    for (stack, tally) in
        samples.stacks().filter(|(stack, _)| samples.is_by_timer() && samples.function(stack[0]).is_in_kernel)
    {
        let callers = stack[1..].iter().map(|caller| &samples.function(*caller).name[..]);
        let callers =
            callers.skip_while(|name| UNLOCKS.split_whitespace().any(|unlock| unlock == *name)).take(3).collect();
        let leaf = leaves.entry(stack[0]).or_default();
        leaf.0.add(tally);
        *leaf.1.entry(callers).or_default() += tally.weight;
    }
    let all = samples.all();
    let pile_up = |(function, (tally, callers)): (u32, (Tally, BTreeMap<Vec<&str>, f64>))| {
        let (name, seen) =
            (&samples.function(function).name, samples.behind_enabling.get(&function).copied().unwrap_or(0.0));
        let weight = if known(name).is_some() { tally.weight } else { seen };
        let share = weight / all.weight;
        let callers = callers.into_iter().filter(|(callers, _)| !callers.is_empty()).map(|(callers, of)| Caller {
            callers: callers.into_iter().map(str::to_owned).collect(),
            share: share * of / tally.weight,
        });
        let mut callers: Vec<Caller> = callers.collect();
        callers.sort_by(|a, b| b.share.total_cmp(&a.share));
        callers.truncate(MOST_CALLERS);
        (share >= LEAST_SHARE && (!samples.are_counted || share * all.samples >= LEAST_SAMPLES)).then(|| PileUp {
            function: name.clone(),
            share,
            known_by: if 2.0 * seen > weight { KnownBy::Code } else { KnownBy::Name },
            likely_spent_on: known(name).unwrap_or("what it or its callers did with interrupts off").to_owned(),
            callers,
        })
    };
    let mut pile_ups: Vec<PileUp> = leaves.into_iter().filter_map(pile_up).collect();
    pile_ups.sort_by(|a, b| b.share.total_cmp(&a.share));
    pile_ups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_instruction_enables_interrupts() {
        // sti; sti, nop; popf; sti, nop, nop; mov al, 0xfb
        let codes: [&[u8]; 5] = [&[0xfb], &[0xfb, 0x90], &[0x9d], &[0xfb, 0x90, 0x90], &[0xb0, 0xfb]];
        assert_eq!(codes.map(ends_by_enabling), [true, true, true, false, false]);
    }
}
