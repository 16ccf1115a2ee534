//! `grubenv`: a block of fixed size, which GRUB rewrites in place.

use anyhow::{Context, ensure};

use crate::syntax::bytes::encode;

pub const SIGNATURE: &str = "# GRUB Environment Block\n";
pub const BYTES: usize = 1024;

/// GRUB's environment block.
#[derive(Clone, Debug)]
pub struct Env {
    /// As written, comments included.
    lines: Vec<String>,
    pub bytes: usize,
}

impl Default for Env {
    fn default() -> Env {
        Env { lines: Vec::new(), bytes: BYTES }
    }
}

fn pair(line: &str) -> Option<(&str, String)> {
    let (name, written) = line.split_once('=').filter(|_| !line.starts_with('#'))?;
    let (mut letters, mut value) = (written.chars(), String::new());
    while let Some(letter) = letters.next() {
        value.extend(if letter == '\\' { letters.next() } else { Some(letter) });
    }
    Some((name, value))
}

impl Env {
    pub fn parse(text: &str) -> anyhow::Result<Env> {
        let body = text
            .strip_prefix(SIGNATURE)
            .with_context(|| format!("its first line is not exactly `{}`, so GRUB ignores it", SIGNATURE.trim_end()))?;
        let (mut lines, mut line, mut is_escaped) = (Vec::new(), String::new(), false);
        for letter in body.chars() {
            match letter {
                '\n' if !is_escaped => lines.push(std::mem::take(&mut line)),
                _ => line.push(letter),
            }
            is_escaped = letter == '\\' && !is_escaped;
        }
        // An editor puts a newline after the padding.
        while lines.last().is_some_and(|last| last.chars().all(|letter| letter == '#')) {
            lines.pop();
        }
        ensure!(line.chars().all(|letter| letter == '#'), "its last line is neither whole nor padding");
        let is_sound = |line: &String| line.starts_with('#') || line.contains('=');
        ensure!(lines.iter().all(is_sound), "it has a line with no `=`, which GRUB joins to the next");
        Ok(Env { lines, bytes: encode(text).len().max(BYTES) })
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, String)> {
        self.lines.iter().filter_map(|line| pair(line))
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.pairs().filter(|pair| pair.0 == name).last().map(|pair| pair.1)
    }

    /// None takes it out.
    pub fn set(&mut self, name: &str, value: Option<&str>) {
        let is_it = |line: &String| pair(line).is_some_and(|pair| pair.0 == name);
        let at = self.lines.iter().position(is_it).unwrap_or(self.lines.len());
        self.lines.retain(|line| !is_it(line));
        let line = value.map(|value| format!("{name}={}", value.replace('\\', "\\\\").replace('\n', "\\\n")));
        self.lines.splice(at..at, line);
    }

    pub fn text(&self) -> anyhow::Result<String> {
        let text = self.lines.iter().fold(SIGNATURE.to_owned(), |text, line| text + line + "\n");
        let needed = encode(&text).len();
        ensure!(needed <= self.bytes, "it would need {needed} bytes, and GRUB gives it {}", self.bytes);
        Ok(text + &"#".repeat(self.bytes - needed))
    }
}
