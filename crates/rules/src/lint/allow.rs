//! Silencing findings by a comment: `# systoll: allow CODE…` for the next rule, `allow-file` for the whole file.

use std::collections::BTreeSet;

use super::finding::Finding;
use crate::code::Code;
use crate::source::{File, Line};

/// The codes that flags and comments have silenced, and where.
#[derive(Default)]
pub struct Allowances {
    everywhere: BTreeSet<Code>,
    /// By file, and by line unless it is for all of the file.
    in_files: BTreeSet<(String, Option<usize>, Code)>,
    /// Of the comments themselves.
    pub mistakes: Vec<Finding>,
}

impl Allowances {
    pub fn new(everywhere: &[Code], files: &[File]) -> Allowances {
        let mut allowances = Allowances { everywhere: everywhere.iter().copied().collect(), ..Allowances::default() };
        files.iter().for_each(|file| allowances.read(file));
        allowances
    }

    pub fn silence(&self, finding: &Finding) -> bool {
        let is_allowed = |line| self.in_files.contains(&(finding.line.file.clone(), line, finding.code));
        self.everywhere.contains(&finding.code) || is_allowed(None) || is_allowed(Some(finding.line.number))
    }

    fn read(&mut self, file: &File) {
        let mut for_next_rule = Vec::new();
        for (text, number) in String::from_utf8_lossy(&file.bytes).lines().zip(1..) {
            let place = |line: Option<usize>| move |code: Code| (file.name.clone(), line, code);
            let Some(comment) = text.trim().strip_prefix('#') else {
                if !text.trim().is_empty() {
                    self.in_files.extend(for_next_rule.drain(..).map(place(Some(number))));
                }
                continue;
            };
            match comment.trim_start_matches(['#', ' ']).strip_prefix("systoll:").map(parse) {
                None => {}
                Some(Ok((true, codes))) => self.in_files.extend(codes.into_iter().map(place(None))),
                Some(Ok((false, codes))) => for_next_rule.extend(codes),
                Some(Err(reason)) => {
                    let line = Line { file: file.name.clone(), number, text: text.to_owned() };
                    let fix =
                        "write `# systoll: allow CODE, CODE -- why`; `systoll audit lint --codes` lists the codes";
                    self.mistakes.push(Finding::new(Code::BadAllow, &line, reason, fix));
                }
            }
        }
    }
}

/// Whether it is for the whole file, and the codes.
fn parse(directive: &str) -> Result<(bool, Vec<Code>), String> {
    let mut words = directive.split([' ', '\t', ',']).filter(|word| !word.is_empty()).take_while(|word| *word != "--");
    let is_for_file = match words.next() {
        Some("allow") => false,
        Some("allow-file") => true,
        _ => return Err("after `systoll:` comes `allow` or `allow-file`".to_owned()),
    };
    let codes = words.map(|word| Code::from_word(word).ok_or_else(|| format!("there is no code `{word}`")));
    let codes: Vec<Code> = codes.collect::<Result<_, _>>()?;
    if codes.is_empty() { Err("it names no code".to_owned()) } else { Ok((is_for_file, codes)) }
}
