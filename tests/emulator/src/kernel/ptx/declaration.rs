//! Declarations of variables and parameters, and initial values.

use super::tokens::{Literal, Parsed, Tokens};

/// What stands between a declaration's state space and its name, such as `.align 8 .b8`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Element {
    /// Zero for a predicate, and for an opaque type such as `.texref`.
    pub(crate) scalar_bytes: usize,
    pub(crate) vector_len: usize,
    alignment: usize,
    is_float: bool,
    is_managed: bool,
}

impl Element {
    pub(crate) fn read(tokens: &mut Tokens<'_>) -> Parsed<Self> {
        let mut element = Self {
            vector_len: 1,
            ..Self::default()
        };
        let mut is_pointer = false;
        while let Some(word) = tokens.peek().strip_prefix('.') {
            tokens.take();
            match word {
                // What follows `.ptr` describes the memory pointed to.
                "align" if is_pointer => drop(tokens.integer()?),
                "align" => element.alignment = tokens.integer()? as usize,
                "ptr" => is_pointer = true,
                "attribute" => {
                    tokens.expect("(")?;
                    element.is_managed = tokens.peek() == ".managed";
                    tokens.skip_past(")")?;
                }
                "v2" => element.vector_len = 2,
                "v4" => element.vector_len = 4,
                "f16x2" | "bf16x2" => element.scalar_bytes = 4,
                _ => {
                    if let Ok(bits) = word.trim_start_matches(['b', 'u', 's', 'f']).parse::<u8>() {
                        element.scalar_bytes = usize::from(bits / 8);
                        element.is_float = word.starts_with('f');
                    }
                }
            }
        }
        Ok(element)
    }
}

#[derive(Clone)]
pub(crate) struct Declaration {
    pub(crate) name: String,
    /// Zero for an array without a length, such as dynamic shared memory.
    pub(crate) bytes: usize,
    pub(crate) alignment: usize,
}

impl Declaration {
    /// Reads a name and its array lengths.
    pub(crate) fn read(tokens: &mut Tokens<'_>, element: Element) -> Parsed<Self> {
        let name = tokens.name()?.to_owned();
        let mut bytes = element.scalar_bytes * element.vector_len;
        let alignment = element.alignment.max(bytes).max(1);
        while tokens.eat("[") {
            let len = tokens.list("]", Tokens::integer)?.pop().unwrap_or(0);
            bytes = bytes.saturating_mul(len as usize);
        }
        if bytes.max(alignment) > 1 << 40 {
            return Err(format!("`{name}` is too large"));
        }
        Ok(Self {
            name,
            bytes,
            alignment,
        })
    }
}

/// A variable in global or constant memory.
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) bytes: usize,
    /// The bytes that it starts with. The others are zero.
    pub(crate) initial: Vec<u8>,
    pub(crate) pointers: Vec<Pointer>,
    pub(crate) managed: bool,
}

/// A part of an initial value that is the address of another variable.
pub(crate) struct Pointer {
    pub(crate) target: String,
    addend: u64,
    /// Where it goes in the variable.
    place: std::ops::Range<usize>,
    /// A packed struct takes an address a byte at a time.
    first_byte: u32,
}

impl Pointer {
    pub(crate) fn write(&self, variable: &mut [u8], target: u64) {
        let bytes = (target.wrapping_add(self.addend) >> (8 * self.first_byte)).to_le_bytes();
        variable[self.place.clone()].copy_from_slice(&bytes[..self.place.len()]);
    }
}

impl Variable {
    pub(super) fn read(tokens: &mut Tokens<'_>, element: Element) -> Parsed<Self> {
        let Declaration { name, bytes, .. } = Declaration::read(tokens, element)?;
        let mut variable = Self {
            name,
            bytes,
            initial: Vec::new(),
            pointers: Vec::new(),
            managed: element.is_managed,
        };
        if !tokens.eat("=") {
            return Ok(variable);
        }
        if !(1..=8).contains(&element.scalar_bytes) {
            return Err(format!("`{}` cannot have an initial value", variable.name));
        }
        let mut depth = 0;
        loop {
            while tokens.eat("{") {
                depth += 1;
            }
            variable.read_value(tokens, element)?;
            while depth != 0 && tokens.eat("}") {
                depth -= 1;
            }
            if depth == 0 {
                break;
            }
            tokens.expect(",")?;
        }
        if bytes != 0 && variable.initial.len() > bytes {
            return Err(format!("`{}` has too many initial values", variable.name));
        }
        variable.bytes = bytes.max(variable.initial.len());
        Ok(variable)
    }

    fn read_value(&mut self, tokens: &mut Tokens<'_>, element: Element) -> Parsed {
        let size = element.scalar_bytes;
        let mut bits = 0;
        if tokens.at_name() {
            self.read_pointer(tokens, size, 0)?;
        } else {
            match tokens.literal()? {
                Literal::Integer(mask @ 1..) if tokens.eat("(") => {
                    self.read_pointer(tokens, size, mask.trailing_zeros() / 8)?;
                    tokens.expect(")")?;
                }
                literal => bits = literal.bits(element.is_float, 8 * size as u32),
            }
        }
        self.initial.extend(&bits.to_le_bytes()[..size]);
        Ok(())
    }

    fn read_pointer(&mut self, tokens: &mut Tokens<'_>, size: usize, first_byte: u32) -> Parsed {
        let mut target = tokens.name()?;
        if target == "generic" && tokens.eat("(") {
            target = tokens.name()?;
            tokens.expect(")")?;
        }
        self.pointers.push(Pointer {
            target: target.to_owned(),
            addend: tokens.offset()?,
            place: self.initial.len()..self.initial.len() + size,
            first_byte,
        });
        Ok(())
    }
}
