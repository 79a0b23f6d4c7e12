//! Detects a misspelt name in `Options::read.schema`.

use std::sync::Mutex;

use mr_core::{Error, Result, Schema, Setting, Shape, message};

use crate::plan::input::Input;
use crate::sys::threads::lock_ignoring_poison;

/// The inputs that a run has listed with its schema. A declared column need be in only one of them.
#[derive(Default)]
pub struct DeclaredInputs(Mutex<Vec<Input>>);

impl DeclaredInputs {
    pub fn add_input(&self, input: &Input, schema: &Schema) {
        if !schema.columns().is_empty() && input.options.schema == *schema {
            lock_ignoring_poison(&self.0).push(input.clone().without_read_intent());
        }
    }

    /// Fails if `schema` declares a column that none of the inputs has.
    pub fn check_columns(&self, schema: &Schema) -> Result {
        let mut inputs = lock_ignoring_poison(&self.0).clone();
        // A header is checked at once, whereas JSON that lacks a key is read to its end.
        inputs.sort_by_cached_key(Input::has_types);
        for column in schema.columns() {
            let check_input = |input: &Input| {
                let input = input.clone().require_columns([&column.name]);
                let input = input.configure(|options| {
                    (options.union_by_name, options.filter) = (true, Default::default());
                });
                input.check_columns(&input.request(Shape::Any, input.record_limit))
            };
            let errors: Vec<Error> = inputs.iter().map_while(|it| check_input(it).err()).collect();
            if let Some(error) = errors.first().filter(|_| errors.len() == inputs.len()) {
                return Err(error.clone().context(message!("{}", Setting::Schema)));
            }
        }
        Ok(())
    }
}
