//! One instruction as it is written: its opcode, modifiers and operands.

use crate::kernel::interpreter::code::Operand;
use crate::kernel::interpreter::types::Type;
use crate::kernel::ptx::{Literal, Parsed, Tokens};

#[derive(Clone)]
pub(crate) enum Term<'a> {
    /// A register, variable, label or function, and an offset.
    Name(&'a str, u64),
    /// `!p`
    Negated(&'a str),
    Literal(Literal),
    /// `{a, b}`, or a call's `(a, b)`.
    List(Vec<Term<'a>>),
    /// `[a + 4]`
    Address(Box<Term<'a>>),
    /// `a|p`
    Both(&'a str, &'a str),
}

impl<'a> Term<'a> {
    fn read(tokens: &mut Tokens<'a>) -> Parsed<Self> {
        if tokens.eat("{") {
            tokens.list("}", Self::read_scalar).map(Self::List)
        } else if tokens.eat("(") {
            tokens.list(")", Self::read_scalar).map(Self::List)
        } else if tokens.eat("[") {
            let inner = Self::read_scalar(tokens)?;
            tokens.expect("]").map(|()| Self::Address(Box::new(inner)))
        } else {
            Self::read_scalar(tokens)
        }
    }

    fn read_scalar(tokens: &mut Tokens<'a>) -> Parsed<Self> {
        if tokens.eat("!") {
            return tokens.name().map(Self::Negated);
        }
        if !tokens.at_name() {
            return tokens.literal().map(Self::Literal);
        }
        let name = tokens.take();
        Ok(match tokens.eat("|") {
            true => Self::Both(name, tokens.name()?),
            false => Self::Name(name, tokens.offset()?),
        })
    }

    /// The elements of a vector. A scalar is its only element.
    pub(crate) fn elements(&self) -> &[Self] {
        match self {
            Self::List(elements) => elements,
            scalar => std::slice::from_ref(scalar),
        }
    }
}

/// Decoding takes out each modifier that it understands. Any that remains is refused.
#[derive(Default)]
pub(crate) struct Statement<'a> {
    pub(crate) opcode: &'a str,
    pub(super) modifiers: Vec<&'a str>,
    pub(super) terms: Vec<Term<'a>>,
    pub(crate) guard: Option<(Operand, bool)>,
    pub(super) line: u32,
    pub(super) has_emitted: bool,
}

impl<'a> Statement<'a> {
    /// Reads what follows `mnemonic`, which is the opcode with its modifiers.
    pub(super) fn read(&mut self, mnemonic: &'a str, tokens: &mut Tokens<'a>) -> Parsed {
        let mut words = mnemonic.split('.');
        self.opcode = words.next().unwrap_or_default();
        self.modifiers = words.collect();
        while tokens.peek().starts_with('.') {
            self.modifiers.push(&tokens.take()[1..]);
        }
        self.terms = tokens.list(";", Term::read)?;
        Ok(())
    }

    /// Takes the first modifier that `meaning` knows.
    pub(crate) fn take<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut modifiers = self.modifiers.iter().enumerate();
        let (index, found) = modifiers.find_map(|(index, name)| Some((index, meaning(name)?)))?;
        self.modifiers.remove(index);
        Some(found)
    }

    pub(crate) fn one_of(&mut self, names: &[&'static str]) -> Option<&'static str> {
        self.take(|modifier| names.iter().copied().find(|&name| name == modifier))
    }

    pub(crate) fn flag(&mut self, name: &'static str) -> bool {
        self.one_of(&[name]).is_some()
    }

    pub(crate) fn required(&mut self, names: &[&'static str]) -> Parsed<&'static str> {
        self.one_of(names).ok_or_else(|| self.unknown_form())
    }

    pub(crate) fn take_type(&mut self) -> Parsed<Type> {
        self.take(Type::named).ok_or_else(|| self.unknown_form())
    }

    pub(crate) fn names_a_float(&self) -> bool {
        let mut types = self.modifiers.iter().filter_map(|name| Type::named(name));
        types.any(|found| found.format.is_some())
    }

    pub(crate) fn unknown_form(&self) -> String {
        "this form of it is not known".to_owned()
    }

    pub(crate) fn operand_count(&self) -> usize {
        self.terms.len()
    }

    /// All of its operands, which must be `N`.
    pub(crate) fn operands<const N: usize>(&self) -> Parsed<[Term<'a>; N]> {
        let count = self.terms.len();
        (self.terms.clone().try_into()).map_err(|_| format!("it has {count} operands, not {N}"))
    }

    /// Takes the last operand, which only some forms of an instruction have.
    pub(crate) fn pop(&mut self) -> Parsed<Term<'a>> {
        (self.terms.pop()).ok_or_else(|| "it has too few operands".to_owned())
    }
}
