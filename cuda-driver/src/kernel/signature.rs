//! The parameters of kernels, from the driver or from PTX.

use std::collections::HashMap;
use std::iter::{self, Peekable};
use std::sync::Arc;

use cuda_sys::Export;

use crate::base::call;
use crate::base::error::Result;
use crate::base::status::Status;

/// Where one parameter lies among a kernel's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Parameter {
    /// The distance from the first parameter, in bytes.
    pub offset: usize,
    /// The parameter's size in bytes.
    pub size: usize,
}

/// Parameters take at most 32 KiB, so a driver that reports more is not counting.
const MOST_PARAMETERS: usize = 1 << 15;

/// Asks for each index in turn, until the driver says that there is no such parameter.
pub(super) fn ask_driver(
    info: impl Fn(usize, &mut usize, &mut usize) -> Result<()>,
) -> Result<Box<[Parameter]>> {
    let mut parameters = Vec::new();
    for index in 0..MOST_PARAMETERS {
        let (mut offset, mut size) = (0, 0);
        match info(index, &mut offset, &mut size) {
            Ok(()) => parameters.push(Parameter { offset, size }),
            Err(error) if error.status() == Some(Status::InvalidValue) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(parameters.into())
}

/// By kernel name. A declaration that is not understood gives `None`, never a guess.
#[derive(Clone, Default)]
pub(crate) struct Signatures {
    kernels: Arc<HashMap<String, Option<Box<[Parameter]>>>>,
    /// The module has other code too, whose kernels are not among these.
    is_partial: bool,
}

impl Signatures {
    /// Reads them from `ptx`, if the driver is too old to tell.
    pub(crate) fn for_old_driver(ptx: Option<&str>) -> Self {
        let needed = !call::available(Export::cu_func_get_param_info)
            || !call::available(Export::cu_kernel_get_param_info);
        ptx.filter(|_| needed).map(Self::parse).unwrap_or_default()
    }

    pub(super) fn partial_if(self, is_partial: bool) -> Self {
        Self { is_partial, ..self }
    }

    fn parse(ptx: &str) -> Self {
        let mut kernels = HashMap::new();
        let mut tokens = tokens(ptx).peekable();
        while tokens.any(|token| token == ".entry") {
            if let Some(name) = tokens.next() {
                kernels.insert(name.into(), parameter_list(&mut tokens).map(Into::into));
            }
        }
        Self {
            kernels: Arc::new(kernels),
            is_partial: false,
        }
    }

    pub(super) fn get(&self, kernel: &str) -> Option<Box<[Parameter]>> {
        self.kernels.get(kernel)?.clone()
    }

    /// The kernels' names, if all of them were read.
    pub(super) fn names(&self) -> Option<impl ExactSizeIterator<Item = &str>> {
        let has_all = !self.is_partial && !self.kernels.is_empty();
        has_all.then(|| self.kernels.keys().map(|name| &**name))
    }
}

/// The ISA version that the PTX declares, such as "7.8".
pub(super) fn ptx_version(ptx: &str) -> Option<String> {
    let mut tokens = tokens(ptx).skip_while(|&token| token != ".version").skip(1);
    Some(format!("{}{}", tokens.next()?, tokens.next()?))
}

/// Words and single punctuation marks, without comments and strings. A dot starts a word.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '%');
    iter::from_fn(move || {
        loop {
            rest = rest.trim_start();
            let mut ignored = [("//", "\n"), ("/*", "*/"), ("\"", "\"")].into_iter();
            match ignored.find_map(|(open, close)| Some((rest.strip_prefix(open)?, close))) {
                Some((inside, close)) => rest = inside.split_once(close)?.1,
                None => break,
            }
        }
        let first = rest.chars().next()?;
        let mut after = &rest[first.len_utf8()..];
        if first == '.' || in_word(first) {
            after = after.trim_start_matches(in_word);
        }
        let token = &rest[..rest.len() - after.len()];
        rest = after;
        Some(token)
    })
}

fn parameter_list<'a>(
    tokens: &mut Peekable<impl Iterator<Item = &'a str>>,
) -> Option<Vec<Parameter>> {
    let mut parameters = Vec::new();
    if tokens.next_if_eq(&"(").is_none() || tokens.next_if_eq(&")").is_some() {
        return Some(parameters);
    }
    let mut end = 0usize;
    loop {
        let (size, alignment) = declaration(tokens)?;
        let offset = end.checked_next_multiple_of(alignment)?;
        end = offset.checked_add(size)?;
        parameters.push(Parameter { offset, size });
        if tokens.next()? == ")" {
            return Some(parameters);
        }
    }
}

/// The size and alignment of one `.param`. It leaves the comma or bracket that follows.
fn declaration<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Option<(usize, usize)> {
    tokens.next_if_eq(&".param")?;
    let (mut element, mut alignment, mut is_pointer) = (None, 1, false);
    let (mut lanes, mut count) = (1, 1usize);
    while let Some(token) = tokens.next_if(|&token| token != "," && token != ")") {
        match token {
            ".ptr" => is_pointer = true,
            // After `.ptr`, it is the alignment of what the parameter points to.
            ".align" if is_pointer => drop(tokens.next()),
            ".align" => alignment = number(tokens.next()?)?,
            ".v2" => lanes = 2,
            ".v4" => lanes = 4,
            "[" => count = count.checked_mul(number(tokens.next()?)?)?,
            _ => element = element.or_else(|| type_size(token)),
        }
    }
    let element = element? * lanes;
    Some((element.checked_mul(count)?, alignment.max(element)))
}

fn type_size(token: &str) -> Option<usize> {
    match token {
        ".b8" | ".s8" | ".u8" => Some(1),
        ".b16" | ".s16" | ".u16" | ".f16" => Some(2),
        ".b32" | ".s32" | ".u32" | ".f32" | ".f16x2" => Some(4),
        ".b64" | ".s64" | ".u64" | ".f64" => Some(8),
        ".b128" => Some(16),
        _ => None,
    }
}

fn number(token: &str) -> Option<usize> {
    let token = token.trim_end_matches('U');
    let (digits, radix) = match token.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&token[2..], 16),
        [b'0', b'b' | b'B', ..] => (&token[2..], 2),
        [b'0', ..] => (token, 8),
        _ => (token, 10),
    };
    usize::from_str_radix(digits, radix).ok()
}
