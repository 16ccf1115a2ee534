//! `auditd.conf`: lines of `name = value`.

/// Its text. That of an empty one gives auditd's defaults.
#[derive(Default)]
pub struct AuditdConf(pub String);

impl AuditdConf {
    /// The last line with that name counts, in any case of its letters.
    pub fn value(&self, name: &str) -> Option<&str> {
        let mut pairs = self.0.lines().filter_map(|line| line.split_once('='));
        pairs.rfind(|(found, _)| found.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    pub fn log_file(&self) -> &str {
        self.value("log_file").unwrap_or("/var/log/audit/audit.log")
    }

    /// In lower case, and without the program that follows `exec`.
    pub fn action(&self, name: &str) -> String {
        self.value(name).and_then(|value| value.split_whitespace().next()).unwrap_or("ignore").to_ascii_lowercase()
    }
}
