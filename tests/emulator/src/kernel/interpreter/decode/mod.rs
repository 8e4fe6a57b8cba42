//! Decodes a kernel, and the functions that it calls.
//!
//! Everything is decoded before anything runs, so an instruction that the emulator does not know is
//! refused even if no thread would reach it.

mod body;
mod names;
mod operands;
mod statement;

use std::collections::HashMap;
use std::rc::Rc;

use super::code::{Code, Operand, splat};
use crate::kernel::ptx::{self, Program};
use names::{Names, Symbol};
pub(super) use statement::{Statement, Term};

/// Gives the address of a variable of the module, if it has one of that name.
type Globals<'a> = &'a mut dyn FnMut(&str) -> Option<u64>;

pub(super) struct Decoder<'a> {
    program: &'a Program,
    globals: Globals<'a>,
    code: Code,
    constants: HashMap<u64, Operand>,
    /// The module's own variables, as far as they have been used.
    module_symbols: HashMap<&'a str, Symbol>,
    /// The names of [`Code::routines`], of which the last ones may not be decoded yet.
    routine_names: Vec<&'a str>,
    /// The names in the function that is being decoded.
    names: Names<'a>,
    /// The latest `.loc`.
    source: Option<usize>,
    pub(super) statement: Statement<'a>,
}

/// # Errors
/// What cannot be decoded, and where it stands.
pub(in crate::kernel) fn decode<'a>(
    program: &'a Rc<Program>,
    kernel: &'a str,
    globals: Globals<'a>,
) -> Result<Code, String> {
    let mut decoder = Decoder {
        program,
        globals,
        code: Code {
            name: kernel.to_owned(),
            program: program.clone(),
            parameters: ptx::lay_out(&program.definitions[kernel].parameters),
            constants: vec![splat(0), splat(0)],
            ..Code::default()
        },
        constants: HashMap::new(),
        module_symbols: HashMap::new(),
        routine_names: vec![kernel],
        names: Names::default(),
        source: None,
        statement: Statement::default(),
    };
    while let Some(&name) = decoder.routine_names.get(decoder.code.routines.len()) {
        if let Err(problem) = decoder.routine(&program.definitions[name]) {
            let place = decoder.code.place(decoder.source, decoder.statement.line);
            return Err(format!("{problem}, at {place}"));
        }
    }
    let offset = decoder.next_shared_offset();
    decoder.code.dynamic_shared_offset = offset;
    decoder.code.constants[1] = splat(offset);
    Ok(decoder.code)
}
