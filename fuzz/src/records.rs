//! Audit records: as people paste them, and as the referee gets them from a kernel.

use systoll_formats::audit_log::Reader;
use systoll_referee::records;
use systoll_referee::transcript::Transcript;
use systoll_rules::calls::Kernels;
use systoll_rules::explain::{Explainer, LoggedEvent};
use systoll_rules::load::load;
use systoll_rules::objects::NamesOnly;
use systoll_rules::source::Source;
use systoll_rules::target::Target;

const RULES: &str = "-a never,exit -F dir=/proc\n-w /etc/shadow -p wa -k identity\n\
    -a always,exit -F arch=b64 -S connect -F saddr_fam=2 -F exit=-EACCES -k net\n\
    -a always,exit -S all -F auid>=1000 -F exe=/usr/bin/su -F obj_uid=0 -F subj_type=su_t -k su\n\
    -a always,exclude -F msgtype=CWD\n-a never,user -F uid=5\n";

pub fn audit_log(input: &[u8]) {
    let (text, target) = (String::from_utf8_lossy(input), Target::default());
    let mut reader = Reader::with_window(input, 2000);
    let events: Vec<_> = reader.by_ref().map(Result::unwrap).collect();
    let records: usize = events.iter().map(|event| event.records.len()).sum();
    let lines = 1 + input.iter().filter(|byte| b"\r\n".contains(byte)).count();
    // A line may hold several records, each with its `type=`.
    let most = lines + input.iter().filter(|byte| b"=\\".contains(byte)).count();
    assert!(records + reader.flaws().foreign.count + reader.flaws().unplaced.count <= most);
    assert!(events.iter().all(|event| !event.records.is_empty() && event.line_number <= lines));

    thread_local! {
        static SET: systoll_rules::set::RuleSet =
            load(&Source::from_text("rules", RULES).unwrap(), &Target::default(), true).set;
        static TABLES: [systoll_rules::calls::CallTable; 2] = Target::default().call_tables(Kernels::Target);
    }
    for logged in events.iter().filter_map(|event| LoggedEvent::read(event, &target).ok()) {
        let explain =
            |set: &_, tables: &_| Explainer::new(set, &target, tables, &NamesOnly).explain_logged(&logged).cases.len();
        assert!(SET.with(|set| TABLES.with(|tables| explain(set, tables))) > 0, "no case fits the event");
    }

    let numbered = |line: &str| {
        let (kind, fields) = line.split_once("type=")?.1.split_once(' ')?;
        Some((kind.parse().ok()?, fields.to_owned()))
    };
    let log: Vec<(u16, String)> = text.lines().filter_map(numbered).collect();
    for (_, event) in records::events(&log, &[1, 77]) {
        assert_eq!(records::read_event(&event).types.len(), event.len());
    }
    let [whole, half] = [log.len(), log.len() / 2].map(|count| Transcript::of(&log[..count], &[1, 77]));
    assert_eq!(whole.mismatches(&whole), []);
    assert_eq!(whole.mismatches(&half).is_empty(), half.mismatches(&whole).is_empty());
}
