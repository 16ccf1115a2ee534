//! Versions of the kernel and of auditctl.

use std::fmt;
use std::str::FromStr;

/// A release's major, minor and patch numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u16, pub u16, pub u16);

/// The error for text that does not start with a release's numbers.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a version; write it like 6.12 or 3.0.9")]
pub struct BadVersion(String);

impl Version {
    /// `auditctl -v` needs root and could be another machine's code, so the version is read out of the file.
    pub fn in_auditctl(program: &[u8]) -> Option<Version> {
        let strings = program.split(|byte| *byte == 0).filter_map(|bytes| str::from_utf8(bytes).ok());
        let is_version =
            |text: &&str| text.starts_with(['2', '3', '4']) && text.chars().all(|c| c.is_ascii_digit() || c == '.');
        let versions: Vec<Version> = strings.filter(is_version).filter_map(|text| text.parse().ok()).collect();
        versions.first().copied().filter(|first| versions.iter().all(|version| version == first))
    }
}

/// A kernel's version, and the whole name that it was read from, such as `5.14.0-362.el9.x86_64`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub version: Version,
    pub name: String,
}

impl FromStr for Release {
    type Err = BadVersion;

    fn from_str(text: &str) -> Result<Self, BadVersion> {
        Ok(Release { version: text.parse()?, name: text.to_owned() })
    }
}

impl FromStr for Version {
    type Err = BadVersion;

    /// Reads the leading `X.Y[.Z]`, so a whole kernel release such as `6.1.0-59-amd64` will do.
    fn from_str(text: &str) -> Result<Self, BadVersion> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let mut parts = text[..end].split('.').map(|part| part.parse::<u16>().ok());
        match (parts.next().flatten(), parts.next().flatten()) {
            (Some(major), Some(minor)) => Ok(Version(major, minor, parts.next().flatten().unwrap_or(0))),
            _ => Err(BadVersion(text.to_owned())),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Version(major, minor, 0) => write!(f, "{major}.{minor}"),
            Version(major, minor, patch) => write!(f, "{major}.{minor}.{patch}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_releases_as_distributions_spell_them() {
        assert_eq!("6.12.122+deb12-cloud-amd64".parse::<Version>().unwrap(), Version(6, 12, 122));
        assert_eq!("4.18.0-553.el8_10.x86_64".parse::<Version>().unwrap(), Version(4, 18, 0));
        assert_eq!("2.8".parse::<Version>().unwrap().to_string(), "2.8");
        for bad in ["", "6", "v6.1", "6.", "99999.1"] {
            assert!(bad.parse::<Version>().is_err(), "{bad}");
        }
    }
}
