//! The grammar of `grub.cfg`.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{anyhow, bail, ensure};

use super::{leading_name, line_at, start_of};

const DEEPEST: usize = 40;
const MOST_WORDS: usize = 2000;

/// A variable's value, or None where only the boot will tell.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<Rc<str>>;

/// Whether it needs no quotes, in GRUB or in a shell.
pub fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_-+=.,:/@%^".contains(letter)
}

/// A piece of a word, as it is written.
#[derive(Clone, Debug)]
pub enum Part {
    Text(String),
    Variable { name: String, is_quoted: bool },
}

/// A word of GRUB's script, before its variables are expanded.
#[derive(Clone, Debug)]
pub struct Word {
    pub parts: Vec<Part>,
    pub span: Range<usize>,
}

impl Word {
    /// What it expands to. A variable outside quotes is split at blanks.
    pub fn fields(&self, variables: Variables) -> Option<Vec<String>> {
        let (mut fields, mut last) = (Vec::new(), None::<String>);
        for part in &self.parts {
            match part {
                Part::Text(text) => last.get_or_insert_default().push_str(text),
                Part::Variable { name, is_quoted: true } => last.get_or_insert_default().push_str(&variables(name)?),
                Part::Variable { name, is_quoted: false } => {
                    for letter in variables(name)?.chars() {
                        match letter.is_ascii_whitespace() {
                            true => fields.extend(last.take()),
                            false => last.get_or_insert_default().push(letter),
                        }
                    }
                }
            }
        }
        fields.extend(last);
        Some(fields)
    }

    /// Its text up to the first variable.
    pub fn start(&self) -> &str {
        if let Some(Part::Text(text)) = self.parts.first() { text } else { "" }
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let Part::Variable { name, .. } = part { Some(&**name) } else { None })
    }
}

/// Statements that run in turn.
pub type Block = Rc<[Statement]>;

/// A command of GRUB's script, with the block in braces that follows it.
#[derive(Debug)]
pub struct Command {
    /// There is at least one.
    pub words: Vec<Word>,
    pub block: Option<Block>,
    pub span: Range<usize>,
}

/// A command or a control structure of GRUB's script.
#[derive(Debug)]
pub enum Statement {
    Command(Command),
    /// `elif` is an `If` inside `otherwise`.
    If {
        condition: Block,
        then: Block,
        otherwise: Block,
    },
    For {
        variable: String,
        words: Vec<Word>,
        body: Block,
    },
    While {
        condition: Block,
        body: Block,
    },
    Function {
        name: String,
        body: Block,
    },
}

/// Every command of a block, whether or not it would run. Nested menus are left out.
pub fn commands(block: &Block) -> Vec<&Command> {
    let mut found = Vec::new();
    for statement in block.iter() {
        match statement {
            Statement::Command(command) => found.push(command),
            Statement::If { condition, then, otherwise } => {
                found.extend([condition, then, otherwise].into_iter().flat_map(commands));
            }
            Statement::While { condition, body } => found.extend([condition, body].into_iter().flat_map(commands)),
            Statement::For { body, .. } | Statement::Function { body, .. } => found.extend(commands(body)),
        }
    }
    found
}

/// The word of a script that gave a variable its value.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub script: Rc<Script>,
    pub word: Rc<Word>,
}

/// A parsed file in GRUB's language.
#[derive(Debug)]
pub struct Script {
    pub path: Rc<str>,
    pub text: Rc<str>,
    pub body: Block,
    line_starts: Vec<usize>,
    /// The lines that start with `### `.
    headings: Vec<Range<usize>>,
}

impl Script {
    pub fn parse(path: &str, text: Rc<str>) -> anyhow::Result<Script> {
        let mut parser = Parser { text: &text, at: start_of(&text), depth: 0 };
        let body = parser.block(&[], 0).map_err(|error| {
            let line = line_at(&text, parser.at);
            let shown: String = text.lines().nth(line - 1).unwrap_or_default().trim().chars().take(100).collect();
            anyhow!("{path}:{line}: {error}\n    {shown}\nMend it, or make it afresh with grub-mkconfig")
        })?;
        let line_starts: Vec<usize> = text.match_indices('\n').map(|(at, _)| at + 1).collect();
        let headings = [0].iter().chain(&line_starts).filter(|start| text[**start..].starts_with("### "));
        let headings = headings.map(|&start| start..text[start..].find('\n').map_or(text.len(), |end| start + end));
        Ok(Script { path: path.into(), body: body.0, headings: headings.collect(), text, line_starts })
    }

    pub fn heading_before(&self, at: usize) -> Option<&str> {
        let before = &self.headings[..self.headings.partition_point(|line| line.start < at)];
        before.last().map(|line| &self.text[line.clone()])
    }

    pub fn line_at(&self, at: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= at) + 1
    }

    pub fn place(&self, at: usize) -> String {
        format!("{}:{}", self.path, self.line_at(at))
    }
}

/// The words that a text starts with, and the rest from where they stop, if they do.
pub fn words(text: &str) -> (Vec<Word>, Option<&str>) {
    let (mut parser, mut words) = (Parser { text, at: 0, depth: 0 }, Vec::new());
    while let Ok(Some(word)) = parser.word() {
        words.push(word);
    }
    let rest = &text[words.last().map_or(0, |word| word.span.end)..];
    (words, Some(rest).filter(|rest| !rest.trim().is_empty()))
}

/// A word of a BLS entry: its variables are pasted in, and the result is read as words.
pub fn pasted(word: &str, variables: Variables) -> Option<Vec<String>> {
    let mut pieces = word.split('$');
    let mut text = pieces.next()?.to_owned();
    for piece in pieces {
        let name = Some(leading_name(piece)).filter(|name| !name.is_empty())?;
        text.extend([&*variables(name)?, " ", &piece[name.len()..]]);
    }
    let (words, None) = words(&text) else { return None };
    Some(words.iter().map(|word| word.fields(variables)).collect::<Option<Vec<_>>>()?.concat())
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

fn push(parts: &mut Vec<Part>, more: &str) {
    match parts.last_mut() {
        Some(Part::Text(text)) => text.push_str(more),
        _ => parts.push(Part::Text(more.to_owned())),
    }
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn eat(&mut self, start: &str) -> bool {
        let is_there = self.rest().starts_with(start);
        self.at += if is_there { start.len() } else { 0 };
        is_there
    }

    fn eat_continuation(&mut self) -> bool {
        self.eat("\\\n") || self.eat("\\\r\n")
    }

    fn next(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|letter| self.at += letter.len_utf8())
    }

    /// GRUB drops carriage returns as it reads.
    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\r") || self.eat_continuation() {}
        if self.rest().starts_with('#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    fn skip_delimiters(&mut self) {
        self.skip_blanks();
        while self.eat("\n") || self.eat(";") {
            self.skip_blanks();
        }
    }

    /// After the `$`.
    fn variable(&mut self, is_quoted: bool) -> anyhow::Result<Part> {
        let is_braced = self.eat("{");
        let special = self.rest().get(..1).filter(|sign| "?#*@".contains(sign));
        let name = special.unwrap_or(leading_name(self.rest()));
        self.at += name.len();
        if name.is_empty() || (is_braced && !self.eat("}")) {
            bail!("a `$` is followed by no variable's name");
        }
        Ok(Part::Variable { name: name.to_owned(), is_quoted })
    }

    /// After the opening quote.
    fn quoted(&mut self, quote: char, parts: &mut Vec<Part>) -> anyhow::Result<()> {
        let opening = self.at;
        push(parts, "");
        loop {
            if quote == '"' && self.eat_continuation() {
                continue;
            }
            match self.next() {
                None => {
                    self.at = opening;
                    bail!("a quote is never closed");
                }
                Some(letter) if letter == quote => return Ok(()),
                Some('$') if quote == '"' => parts.push(self.variable(true)?),
                Some('\\') if quote == '"' && self.rest().starts_with(['$', '\\', '"']) => {
                    push(parts, &self.rest()[..1]);
                    self.at += 1;
                }
                Some(letter) => push(parts, letter.encode_utf8(&mut [0; 4])),
            }
        }
    }

    fn word(&mut self) -> anyhow::Result<Option<Word>> {
        self.skip_blanks();
        let (start, mut parts) = (self.at, Vec::new());
        let mut end = start;
        loop {
            while self.eat_continuation() {}
            match self.rest().chars().next() {
                None | Some(' ' | '\t' | '\r' | '\n' | ';' | '{' | '}') => break,
                Some('\0') => bail!("it holds a NUL byte, and is no text"),
                Some(sign @ ('|' | '&' | '<' | '>')) => bail!("GRUB allows `{sign}` only in quotes"),
                _ => {}
            }
            match self.next() {
                Some(quote @ ('\'' | '"')) => self.quoted(quote, &mut parts)?,
                Some('$') if self.eat("\"") => self.quoted('"', &mut parts)?,
                Some('$') => parts.push(self.variable(false)?),
                letter => {
                    let letter = if letter == Some('\\') { self.next() } else { letter };
                    push(&mut parts, letter.unwrap_or('\\').encode_utf8(&mut [0; 4]));
                }
            }
            end = self.at;
        }
        Ok((end > start).then_some(Word { parts, span: start..end }))
    }

    fn words(&mut self) -> anyhow::Result<Vec<Word>> {
        let words: Vec<Word> =
            std::iter::from_fn(|| self.word().transpose()).take(MOST_WORDS).collect::<Result<_, _>>()?;
        ensure!(words.len() < MOST_WORDS, "a command has more than {MOST_WORDS} words, which is systoll's limit");
        Ok(words)
    }

    fn name(&mut self) -> anyhow::Result<String> {
        self.word()?.map(|word| word.start().to_owned()).ok_or_else(|| anyhow!("a name is missing"))
    }

    /// Up to and with one of the ends, which is given back. `opening` is where to point if none comes.
    fn block(&mut self, ends: &[&'static str], opening: usize) -> anyhow::Result<(Block, &'static str)> {
        self.depth += 1;
        let mut statements = Vec::new();
        let end = loop {
            self.skip_delimiters();
            let start = self.at;
            let first = self.word()?;
            let written =
                first.as_ref().map_or(self.rest().get(..1).unwrap_or_default(), |word| &self.text[word.span.clone()]);
            match (ends.iter().find(|end| **end == written), first, ends.last()) {
                _ if self.depth > DEEPEST => bail!("it is nested more than {DEEPEST} deep, which is systoll's limit"),
                (Some(end), ..) => {
                    self.at = start + end.len();
                    break *end;
                }
                (None, Some(word), _) => statements.push(self.statement(word)?),
                (None, None, _) if !written.is_empty() => bail!("`{written}` is out of place"),
                (None, None, None) => break "",
                (None, None, Some(end)) => {
                    self.at = opening;
                    bail!("the file ends before the `{end}` that this needs; it may be cut short");
                }
            }
        };
        self.depth -= 1;
        Ok((statements.into(), end))
    }

    fn conditional(&mut self, start: usize) -> anyhow::Result<Statement> {
        let condition = self.block(&["then"], start)?.0;
        let (then, end) = self.block(&["elif", "else", "fi"], start)?;
        self.depth += 1;
        let otherwise = match end {
            "elif" => [self.conditional(start)?].into(),
            "else" => self.block(&["fi"], start)?.0,
            _ => [].into(),
        };
        self.depth -= 1;
        Ok(Statement::If { condition, then, otherwise })
    }

    fn statement(&mut self, first: Word) -> anyhow::Result<Statement> {
        let start = first.span.start;
        Ok(match &self.text[first.span.clone()] {
            "if" => self.conditional(start)?,
            "while" | "until" => {
                Statement::While { condition: self.block(&["do"], start)?.0, body: self.block(&["done"], start)?.0 }
            }
            "for" => {
                let (variable, _, words) = (self.name()?, self.name()?, self.words()?);
                self.block(&["do"], start)?;
                Statement::For { variable, words, body: self.block(&["done"], start)?.0 }
            }
            "function" => {
                let name = self.name()?;
                self.block(&["{"], start)?;
                Statement::Function { name, body: self.block(&["}"], start)?.0 }
            }
            stray @ ("then" | "elif" | "else" | "fi" | "do" | "done") => bail!("`{stray}` is out of place"),
            _ => {
                let words = [vec![first], self.words()?].concat();
                let block = if self.eat("{") { Some(self.block(&["}"], start)?.0) } else { None };
                Statement::Command(Command { words, block, span: start..self.at })
            }
        })
    }
}
