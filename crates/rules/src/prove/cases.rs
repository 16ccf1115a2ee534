//! Telling which of a row of "if, else if" conditions can ever be the first to hold.

use rustc_hash::FxHashMap;

use super::encode::Encoder;
use super::logic::{Atom, Bounded, Cond, Region};
use crate::calls::PermTest;
use crate::rule::Field;

/// The branches of an "if, else if" so far, against which the next is tested.
pub struct Cases {
    /// `None` once the conditions have outgrown the prover, after which every case counts as possible.
    encoder: Option<Encoder>,
    perm_test: PermTest,
    given: Vec<Field>,
    passed: Vec<Cond>,
    /// Likewise, of cases that ask for a file. An event can always miss those on other files than its own.
    passed_by_path: FxHashMap<String, Vec<Cond>>,
}

impl Cases {
    /// `fields` are all that the cases will be made of, and `given` holds in every one.
    pub fn new<'a>(fields: impl Iterator<Item = &'a Field>, given: Vec<Field>, perm_test: PermTest) -> Cases {
        let encoder = Encoder::for_fields(&fields.collect(), 0).ok();
        Cases {
            passed: encoder.as_ref().map_or_else(Vec::new, |encoder| encoder.impossible.clone()),
            passed_by_path: FxHashMap::default(),
            encoder,
            perm_test,
            given,
        }
    }

    /// The kernel compares only the lower half of a result, which for most calls is all of it.
    pub fn without_wide_results(mut self) -> Cases {
        self.passed.extend(self.encoder.as_mut().and_then(|encoder| encoder.logic.atom(Atom::WideResult).ok()));
        self
    }

    /// Whether these fields can all hold where no case so far does. If so they become a case.
    pub fn add(&mut self, fields: &[Field]) -> bool {
        let Some(mut encoder) = self.encoder.take() else { return true };
        let Ok(is_possible) = self.try_add(&mut encoder, fields) else { return true };
        self.encoder = Some(encoder);
        is_possible
    }

    fn try_add(&mut self, encoder: &mut Encoder, fields: &[Field]) -> Bounded<bool> {
        encoder.logic.refill();
        let conds = fields.iter().chain(&self.given).map(|field| match field {
            Field::Perm(perm) => encoder.perm(*perm, self.perm_test),
            _ => encoder.field(field),
        });
        let conds = conds.collect::<Bounded<Vec<_>>>()?;
        let case = encoder.logic.all(conds)?;
        let on_path = fields.iter().find_map(Field::watched_path);
        let on_path = on_path.map(|path| self.passed_by_path.entry(path.to_owned()).or_default());
        let region = Region::of(case).without(&self.passed).without(on_path.as_deref().map_or(&[], Vec::as_slice));
        let is_possible = encoder.logic.find(&region)?.is_some();
        on_path.unwrap_or(&mut self.passed).extend(is_possible.then_some(case));
        Ok(is_possible)
    }
}
