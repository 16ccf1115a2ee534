//! What the kernel's records say of each probe.

use systoll_rules::event::record;

use crate::job::{Probe, ProbeResult};
use crate::records::{Records, call_of, events, read_event};

/// Sorts a round's records by the probe that caused them. `pids` are those of the probes' processes.
pub fn attribute(records: &Records, probes: &[Probe], pids: &[u32], observed: &mut [ProbeResult]) {
    for (index, event) in events(records, pids) {
        let (Some(index), event) = (index, &event) else { continue };
        let (probe, observed) = (&probes[index], &mut observed[index]);
        let of_type = |wanted: u32| event.iter().find(|record| record.0 == wanted);
        observed.events += 1;
        observed.has_loose_record |= probe.loose_type.is_some_and(|kind| of_type(kind).is_some());
        match of_type(record::SYSCALL) {
            Some((_, text)) if call_of(text) == probe.call => observed.call = Some(read_event(event)),
            None if of_type(record::URINGOP).is_some() => observed.worker = Some(read_event(event)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::CallUnderTest;

    #[test]
    fn only_the_call_under_test_of_a_probe_is_kept() {
        let syscall = |serial, a0| {
            (
                1300,
                format!(
                    "audit(1.000:{serial}): arch=c000003e syscall=87 success=no exit=-13 a0={a0} a1=0 a2=0 a3=0 ppid=1 pid=50 uid=7 key=610162"
                ),
            )
        };
        let path = (1302, r#"audit(1.000:8): item=0 name="/a/" inode=5 dev=00:1a mode=040755 ouid=0 ogid=0 rdev=00:00 nametype=PARENT"#.to_owned());
        let probe =
            Probe { call: Some(CallUnderTest { arch: 0xc000003e, nr: 87, args: [16, 0, 0, 0] }), ..Probe::default() };
        let mut observed = [ProbeResult::default()];
        attribute(&[syscall(8, "10"), path, syscall(9, "11")], &[probe], &[50], &mut observed);
        let logged = observed[0].call.as_ref().unwrap();
        let syscall = logged.syscall.as_ref().unwrap();
        assert_eq!((observed[0].events, &logged.types[..]), (2, &[1300, 1302][..]));
        assert_eq!((syscall.key.as_deref(), syscall.returned), (Some("a\u{1}b"), Some((13u32.wrapping_neg(), false))));
        assert_eq!(logged.paths[0].file.as_ref().unwrap().device, (0, 26));
    }
}
