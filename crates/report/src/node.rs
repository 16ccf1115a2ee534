//! Reading a result's JSON. A field that is missing or of another type is remembered, and fails the whole reading.

use std::cell::OnceCell;

use anyhow::bail;
use serde_json::Value;

use super::words;

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub value: &'a Value,
    /// The field that it is, or is an item of.
    name: &'a str,
    fault: &'a OnceCell<String>,
}

/// What `view` makes of the JSON, if all that it asked for was there.
pub fn read<T>(value: &Value, view: impl FnOnce(Node<'_>) -> T) -> anyhow::Result<T> {
    let fault = OnceCell::new();
    let viewed = view(Node { value, name: "", fault: &fault });
    match fault.into_inner() {
        Some(fault) => bail!("it is damaged: {fault}"),
        None => Ok(viewed),
    }
}

impl<'a> Node<'a> {
    pub fn fail(self, fault: String) {
        self.fault.get_or_init(|| fault);
    }

    fn required<T: Default>(self, found: Option<T>, kind: &str) -> T {
        if found.is_none() {
            self.fail(format!("`{}` should be {kind}", self.name));
        }
        found.unwrap_or_default()
    }

    pub fn at(self, key: &'a str) -> Node<'a> {
        Node { value: &self.value[key], name: key, ..self }
    }

    /// `None` if it is null or not there.
    pub fn maybe(self, key: &'a str) -> Option<Node<'a>> {
        Some(self.at(key)).filter(|node| !node.value.is_null())
    }

    pub fn as_number(self) -> f64 {
        self.required(self.value.as_f64().filter(|number| number.abs() < 1e20), "a number")
    }

    pub fn as_text(self) -> &'a str {
        self.required(self.value.as_str(), "text")
    }

    pub fn as_items(self) -> Vec<Node<'a>> {
        let items = self.value.as_array().map(|items| items.iter().map(|value| Node { value, ..self }).collect());
        self.required(items, "a list")
    }

    pub fn number(self, key: &'a str) -> f64 {
        self.at(key).as_number()
    }

    pub fn maybe_number(self, key: &'a str) -> Option<f64> {
        self.maybe(key).map(Node::as_number)
    }

    /// A whole number, as it is shown.
    pub fn count(self, key: &'a str) -> String {
        words::whole(self.number(key))
    }

    pub fn text(self, key: &'a str) -> String {
        self.at(key).as_text().to_owned()
    }

    /// Empty if it is null or not there.
    pub fn maybe_text(self, key: &'a str) -> String {
        self.maybe(key).map_or("", Node::as_text).to_owned()
    }

    pub fn is(self, key: &'a str) -> bool {
        self.maybe(key).is_some_and(|node| node.required(node.value.as_bool(), "true or false"))
    }

    pub fn items(self, key: &'a str) -> Vec<Node<'a>> {
        self.at(key).as_items()
    }

    /// A row of a table for each item.
    pub fn rows(self, key: &'a str, row: &dyn Fn(Node<'a>) -> Vec<String>) -> Vec<Vec<String>> {
        self.items(key).into_iter().map(row).collect()
    }

    /// A sentence for each item.
    pub fn lines(self, key: &'a str, line: &dyn Fn(Node<'a>) -> String) -> Vec<String> {
        self.items(key).into_iter().map(line).collect()
    }

    pub fn texts(self, key: &'a str) -> Vec<String> {
        self.lines(key, &|item| item.as_text().to_owned())
    }

    /// The two items of a list.
    pub fn both(self, key: &'a str) -> [Node<'a>; 2] {
        let found = <[Node<'a>; 2]>::try_from(self.items(key)).ok();
        self.at(key).required(found.map(drop), "a list of two");
        found.unwrap_or([self.at(key); 2])
    }

    pub fn interval(self, key: &'a str) -> Option<[f64; 2]> {
        self.maybe(key).map(|_| self.both(key).map(Node::as_number))
    }

    /// The first of `choices` whose word the field has.
    pub fn choice<T: Copy>(self, key: &'a str, choices: &[(&str, T)]) -> T {
        let word = self.at(key).as_text();
        let found = choices.iter().find(|choice| choice.0 == word);
        self.at(key).required(found.map(drop), &format!("a word such as `{}`", choices[0].0));
        found.unwrap_or(&choices[0]).1
    }

    /// Of a line of rules.
    pub fn place(self) -> String {
        format!("{}:{}", self.text("file"), self.number("line"))
    }

    pub fn placed_rule(self) -> String {
        format!("{}  {}", self.place(), self.text("text").trim())
    }
}
