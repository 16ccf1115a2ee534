//! An edit in memory, to which each step of a plan adds.

use anyhow::{Context, ensure};

use crate::Machine;
use crate::setup::Setup;
use crate::syntax::env::Env;

/// A machine with an edit under way.
pub struct Draft<'a> {
    pub before: &'a Setup,
    pub machine: Machine,
    pub warnings: Vec<String>,
    /// The user has accepted what might not boot.
    pub is_forced: bool,
}

impl Draft<'_> {
    pub fn now(&self) -> anyhow::Result<Setup> {
        self.machine.read_again().context("the edited files would not be read back")
    }

    pub fn unless_forced(&mut self, danger: String) -> anyhow::Result<()> {
        ensure!(self.is_forced, "{danger}; --force does it all the same");
        self.warnings.push(danger);
        Ok(())
    }

    pub fn set_env(&mut self, name: &str, value: Option<&str>) -> anyhow::Result<()> {
        let (tree, path) = (&mut self.machine.tree, &self.before.grub.env_path);
        let afresh = || format!("{path} is damaged, and `grub-editenv {path} create` makes a new one");
        let mut env = tree.read(path)?.map_or(Ok(Env::default()), |text| Env::parse(&text)).with_context(afresh)?;
        if env.get(name).unwrap_or_default() == value.unwrap_or_default() {
            return Ok(());
        }
        env.set(name, value);
        tree.write(path, Some(&env.text().with_context(|| format!("{path} is full"))?))
    }
}
