//! Adding processes up.

use std::collections::BTreeMap;

use crate::attachments::{Attachment, SegmentId, mapped_bytes};
use crate::reader::ScannedProcess;
use crate::report::{Group, GroupBy, Segment, Usage};

fn group(name: &str, members: &[&ScannedProcess], segments: &BTreeMap<SegmentId, Segment>) -> Group {
    let (mut usage, mut attachments) = (Usage::default(), BTreeMap::<&SegmentId, Vec<&Attachment>>::new());
    for member in members {
        usage.add(&member.process.usage);
        member.attachments.iter().for_each(|(key, attachment)| attachments.entry(key).or_default().push(attachment));
    }
    let summed_rss_bytes = usage.rss_bytes;
    for (key, attachments) in attachments {
        let (segment, mut summed) = (&segments[key], Usage::default());
        attachments.iter().for_each(|attachment| summed.add(&attachment.usage));
        let swap = |total: &mut u64, summed: u64, once: u64| *total = total.saturating_sub(summed).saturating_add(once);
        if key.is_shared {
            let widest = attachments.iter().map(|attachment| attachment.usage.size_bytes).max().unwrap_or(0);
            swap(&mut usage.size_bytes, summed.size_bytes, widest);
            swap(&mut usage.swap_bytes, summed.swap_bytes, segment.swapped_bytes);
        }
        // Where the group is all of the segment's users, their shares of it add up to just what they map.
        let is_theirs = attachments.len() >= segment.attached.len();
        let rss = if is_theirs { mapped_bytes(&attachments) } else { segment.resident_bytes };
        swap(&mut usage.rss_bytes, summed.rss_bytes, rss.min(summed.rss_bytes));
        if attachments[0].is_hugetlb {
            let huge = if key.is_shared { segment.resident_bytes } else { mapped_bytes(&attachments) };
            swap(&mut usage.huge_bytes, summed.huge_bytes, huge);
        }
    }
    Group { name: name.to_owned(), processes: members.len(), usage, summed_rss_bytes }
}

/// The total, and the groups. A process is no group.
pub fn add_up(
    processes: &[ScannedProcess],
    segments: &BTreeMap<SegmentId, Segment>,
    by: GroupBy,
) -> (Group, Vec<Group>) {
    let mut members: BTreeMap<&str, Vec<&ScannedProcess>> = BTreeMap::new();
    for one in processes {
        let name = match by {
            GroupBy::Process => break,
            GroupBy::Program => Some(&one.process.program),
            GroupBy::User => one.process.user.as_ref(),
            GroupBy::Cgroup => one.process.cgroup.as_ref(),
        };
        members.entry(name.map_or("unknown", String::as_str)).or_default().push(one);
    }
    let mut groups: Vec<Group> = members.iter().map(|(name, members)| group(name, members, segments)).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.usage.footprint()));
    (group("total", &Vec::from_iter(processes), segments), groups)
}
