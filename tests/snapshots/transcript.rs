//! A transcript is shell commands, each followed by what it printed.

use std::fs;
use std::path::PathBuf;

use regex_lite::Regex;
use snapbox::assert::{Action, DEFAULT_ACTION_ENV};
use snapbox::{Assert, Data};

use crate::common::Run;
use crate::json;

/// Starts a command whose output is always the same.
const EXACT: &str = "$ ";
/// Starts a command that measures. Of its text the figures are left out, and of its JSON all the values.
const MEASURING: &str = "~ ";

pub const COLUMNS: usize = 80;
/// What a command with one of these prints is for other programs.
const FOR_PROGRAMS: &str =
    r"--json|--sarif|--format|-o -|--folded -|--info|metrics|audit show|audit facts|page |cat |grep |head |diff -";

/// A word that is longer than its line, or a command in backticks, is never broken.
pub fn assert_fits(command: &str, run: &Run) {
    let (is_for_programs, word) = (Regex::new(FOR_PROGRAMS).unwrap(), Regex::new(r"(-\w )?(`[^`]*`|\S)+").unwrap());
    let printed = [&run.stdout, &run.stderr].map(|text| if is_for_programs.is_match(command) { "" } else { text });
    for line in printed.iter().flat_map(|text| text.lines()).filter(|line| line.chars().count() > COLUMNS) {
        let longest = word.find_iter(line).map(|word| word.len()).max().unwrap_or(0);
        assert!(2 * longest > COLUMNS, "{command}{line}");
    }
}

struct Case {
    /// With its prompt.
    line: String,
    recorded: String,
}

pub struct Transcript {
    path: PathBuf,
    cases: Vec<Case>,
}

impl Transcript {
    pub fn read(name: &str) -> Transcript {
        Transcript::at(format!("{}/transcripts/{name}.txt", crate::FOLDER).into())
    }

    pub fn at(path: PathBuf) -> Transcript {
        let mut cases: Vec<Case> = Vec::new();
        for line in fs::read_to_string(&path).unwrap().split_inclusive('\n') {
            match line.starts_with(EXACT) || line.starts_with(MEASURING) {
                true => cases.push(Case { line: line.to_owned(), recorded: String::new() }),
                false => cases.last_mut().expect("a transcript starts with a command").recorded += line,
            }
        }
        assert!(!cases.is_empty(), "{} has no command", path.display());
        Transcript { path, cases }
    }

    /// Each with its terminal's width. Where a measured line breaks hangs on its figures, so that has none.
    pub fn commands(&self) -> impl Iterator<Item = (&str, Option<usize>)> {
        self.cases.iter().map(|case| (&case.line[EXACT.len()..], case.line.starts_with(EXACT).then_some(COLUMNS)))
    }

    /// `runs` has how each of the commands ended.
    pub fn check(&self, runs: Vec<Run>) {
        assert_eq!(runs.len(), self.cases.len());
        let at_columns = self.commands().zip(&runs).filter(|((_, columns), _)| columns.is_some());
        at_columns.for_each(|((command, _), run)| assert_fits(command, run));
        let assert = Assert::new().action_env(DEFAULT_ACTION_ENV).normalize_paths(false);
        let is_recording = assert.selected_action() == Action::Overwrite;
        // Each case is matched by itself, so that a `...` cannot reach into the next one.
        let matched = |(case, run): (&Case, &Run)| {
            let (printed, _) = assert.normalize(case.printed(run, is_recording).into(), case.recorded.as_str().into());
            case.line.clone() + &printed.render().unwrap()
        };
        let whole: String = self.cases.iter().zip(&runs).map(matched).collect();
        assert.eq(whole, Data::read_from(&self.path, None).raw());
    }
}

impl Case {
    fn printed(&self, run: &Run, is_recording: bool) -> String {
        let measures = self.line.starts_with(MEASURING);
        let text = |text: &str| {
            let end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n[no line end]\n" };
            (if measures { without_figures(text) } else { text.replace('\r', "[CR]") }) + end
        };
        let mut printed = match serde_json::from_str(&run.stdout) {
            Ok(serde_json::Value::Object(fields)) => {
                let found = if measures { json::shape(&fields.into()) } else { fields.into() };
                json::lines(&json::as_recorded(found, &json::first_in(&self.recorded), is_recording))
            }
            _ => text(&run.stdout),
        };
        if !run.stderr.is_empty() {
            printed += &format!("[stderr]\n{}", text(&run.stderr));
        }
        printed + &format!("[exit {}]\n\n", run.code)
    }
}

/// A figure takes its sign, its unit and the padding of its column with it, since those change with its size.
fn without_figures(text: &str) -> String {
    let figure = Regex::new(r"[-+−]?\b\d([\d,.]*\d)?( ?(ns|µs|us|ms|s|B|KiB|MiB|GiB)\b|\b)").unwrap();
    Regex::new(" +").unwrap().replace_all(&figure.replace_all(text, "#"), " ").into_owned()
}
