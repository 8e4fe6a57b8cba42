//! The body of a function: its declarations, labels, line numbers and instructions.

use std::iter::zip;
use std::mem;

use super::names::{Names, Scope, Symbol};
use super::{Decoder, Statement};
use crate::kernel::interpreter::code::{Action, LocalByte, Operand, Source};
use crate::kernel::interpreter::instructions;
use crate::kernel::ptx::{Declaration, Definition, Element, Parsed, Tokens};

impl<'a> Decoder<'a> {
    pub(super) fn routine(&mut self, definition: &'a Definition) -> Parsed {
        self.source = None;
        self.names = Names::default();
        self.names.scopes.push(Scope::default());
        self.names.routine.entry = self.code.instructions.len();
        self.names.routine.registers = Operand::RESERVED_REGISTERS;
        self.declare_parameters(definition)?;
        let mut tokens = Tokens::new(&self.program.text, definition.body);
        loop {
            self.statement = Statement::default();
            self.statement.line = tokens.position().line;
            if !tokens.eat("}") {
                self.item(&mut tokens)?;
            } else if let Some(parent) = self.names.scope().parent {
                self.names.current = parent;
            } else {
                break;
            }
        }
        self.emit(Action::Return);
        for &(index, scope, label) in &self.names.branches {
            let branch = &mut self.code.instructions[index];
            let Some(target) = self.names.label(scope, label) else {
                self.source = branch.source;
                self.statement.line = branch.ptx_line;
                return Err(format!("the label `{label}` is not known"));
            };
            branch.action = Action::Branch(target);
        }
        self.code.routines.push(mem::take(&mut self.names.routine));
        Ok(())
    }

    fn declare_parameters(&mut self, definition: &'a Definition) -> Parsed {
        let names = &mut self.names;
        if self.code.routines.is_empty() {
            for (parameter, &(start, bytes)) in zip(&definition.parameters, &self.code.parameters) {
                let symbol = Symbol::Argument(start..start + bytes);
                names.scope().symbols.insert(&parameter.name, symbol);
            }
            return Ok(());
        }
        let mut declare = |variable: &'a Declaration| {
            let place = names.place_local(variable, LocalByte::Written)?;
            let symbol = Symbol::Local(place.clone());
            names.scope().symbols.insert(&variable.name, symbol);
            Ok(place)
        };
        let parameters = definition.parameters.iter().map(&mut declare);
        let parameters = parameters.collect::<Parsed<_>>()?;
        let results = definition.results.iter().map(declare);
        names.routine.results = results.collect::<Parsed<_>>()?;
        names.routine.parameters = parameters;
        Ok(())
    }

    fn item(&mut self, tokens: &mut Tokens<'a>) -> Parsed {
        match tokens.take() {
            ";" => Ok(()),
            "{" => {
                self.names.scopes.push(Scope {
                    parent: Some(self.names.current),
                    ..Scope::default()
                });
                self.names.current = self.names.scopes.len() - 1;
                Ok(())
            }
            ".loc" => self.location(tokens),
            ".pragma" => tokens.skip_past(";"),
            space @ (".reg" | ".local" | ".param" | ".shared") => {
                let element = Element::read(tokens)?;
                let declare = |tokens: &mut _| self.declare(tokens, space, element);
                tokens.list(";", declare).map(drop)
            }
            "@" => {
                let wanted = !tokens.eat("!");
                self.statement.guard = Some((self.register(tokens.name()?)?, wanted));
                self.instruction(tokens.name()?, tokens)
            }
            label if tokens.eat(":") => self.label(label, tokens),
            mnemonic => self.instruction(mnemonic, tokens),
        }
    }

    fn declare(&mut self, tokens: &mut Tokens<'a>, space: &str, element: Element) -> Parsed {
        let name = tokens.peek();
        let variable = Declaration::read(tokens, element)?;
        let bytes = variable.bytes;
        let symbol = match space {
            ".shared" => self.place_shared(&variable)?,
            ".local" => Symbol::Local(self.names.place_local(&variable, LocalByte::Unwritten)?),
            ".param" => Symbol::Local(self.names.place_local(&variable, LocalByte::Written)?),
            _ if element.vector_len != 1 => return Err(format!("`{name}` is a vector register")),
            _ if tokens.eat("<") => {
                let count = tokens.integer()?;
                self.names.scope().families.insert(name, (count, bytes));
                return tokens.expect(">");
            }
            _ => {
                let operand = self.names.new_register();
                Symbol::Register { operand, bytes }
            }
        };
        self.names.scope().symbols.insert(name, symbol);
        Ok(())
    }

    fn label(&mut self, label: &'a str, tokens: &mut Tokens<'a>) -> Parsed {
        if tokens.eat(".branchtargets") {
            let targets = tokens.list(";", Tokens::name)?;
            self.names.branch_tables.insert(label, targets);
        } else if tokens.eat(".callprototype") || tokens.eat(".calltargets") {
            // The indirect call that uses it is refused.
            tokens.skip_past(";")?;
        } else {
            let next = self.code.instructions.len();
            self.names.scope().labels.insert(label, next);
        }
        Ok(())
    }

    /// Reads `1 12 5, function_name label, inlined_at 1 30 7`, whose tail is optional.
    fn location(&mut self, tokens: &mut Tokens<'a>) -> Parsed {
        let place = |tokens: &mut Tokens<'_>| -> Parsed<_> {
            Ok([tokens.integer()?, tokens.integer()?, tokens.integer()?])
        };
        let here = place(tokens)?;
        let mut inlined_at = None;
        while tokens.eat(",") {
            if tokens.eat("inlined_at") {
                // The caller has had a `.loc` of its own, which says where it was inlined in turn.
                let caller = place(tokens)?;
                let known = self.names.locations.get(&caller).copied();
                inlined_at = Some(known.unwrap_or_else(|| self.add_source(caller, None)));
            } else {
                tokens.expect("function_name")?;
                tokens.take();
                tokens.offset()?;
            }
        }
        self.source = Some(self.add_source(here, inlined_at));
        Ok(())
    }

    fn add_source(&mut self, place: [u64; 3], inlined_at: Option<usize>) -> usize {
        let index = self.code.sources.len();
        self.names.locations.insert(place, index);
        self.code.sources.push(Source {
            file: place[0],
            line: place[1],
            inlined_at,
        });
        index
    }

    fn instruction(&mut self, mnemonic: &'a str, tokens: &mut Tokens<'a>) -> Parsed {
        let decoded = self.statement.read(mnemonic, tokens);
        let problem = match decoded.and_then(|()| instructions::decode(self)) {
            Err(problem) => problem,
            Ok(()) => match self.statement.modifiers.first() {
                Some(modifier) => format!("the modifier `.{modifier}` is not known"),
                None => return Ok(()),
            },
        };
        Err(format!("`{mnemonic}`: {problem}"))
    }
}
