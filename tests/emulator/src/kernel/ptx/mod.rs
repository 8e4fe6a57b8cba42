//! Reads the declarations of a PTX module: its kernels, functions and variables.
//!
//! Bodies are only skipped here. The interpreter decodes one when it is first launched, so a module
//! loads quickly, and whatever its other kernels contain.

mod declaration;
mod tokens;

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString, c_void};
use std::rc::Rc;

use cuda_sys::{CUresult, Version};

use crate::state::NOT_SUPPORTED;
pub(super) use declaration::{Declaration, Element, Variable};
pub(super) use tokens::{Literal, Parsed, Position, Tokens};

pub(crate) struct Signature {
    pub(crate) name: CString,
    /// The offset and size of each.
    pub(crate) parameters: Vec<(usize, usize)>,
    /// From `.maxntid`, which `__launch_bounds__` becomes.
    pub(super) most_threads: Option<u64>,
    /// From `.reqntid`.
    pub(super) required_block: Option<[u64; 3]>,
}

/// A kernel or a device function that has a body.
pub(super) struct Definition {
    pub(super) results: Vec<Declaration>,
    pub(super) parameters: Vec<Declaration>,
    /// Just after its opening brace.
    pub(super) body: Position,
}

#[derive(Default)]
pub(super) struct Program {
    pub(super) text: String,
    pub(super) kernels: Vec<Rc<Signature>>,
    pub(super) definitions: HashMap<String, Definition>,
    pub(super) variables: Vec<Variable>,
    pub(super) shared: Vec<Declaration>,
    /// The source files that `.loc` refers to.
    pub(super) files: HashMap<u64, String>,
}

/// A status, and the compiler's log.
pub(super) type Rejection = (CUresult, String);

/// # Safety
/// `image` is PTX that ends in NUL, or a binary image, which has one in its header.
pub(super) unsafe fn read(image: *const c_void, driver: Version) -> Result<Rc<Program>, Rejection> {
    // SAFETY: the caller's promise.
    let image = unsafe { CStr::from_ptr(image.cast()) };
    let text = image.to_str().ok().filter(|text| !text.starts_with('\x7f'));
    let text = text.ok_or((NOT_SUPPORTED, String::new()))?;
    let broken = |line: u32, what: &str| {
        let log = format!("ptxas application ptx input, line {line}; fatal   : {what}");
        (CUresult::CUDA_ERROR_INVALID_PTX, log)
    };
    let mut tokens = Tokens::new(text, Position::START);
    let version =
        isa_version(&mut tokens).ok_or_else(|| broken(1, "Missing .version directive"))?;
    // CUDA 11.x brought ISA 7.x, and each major version since has kept that distance.
    let raw = driver.as_raw();
    let newest = (raw / 1000 - 4, raw % 1000 / 10);
    if version > newest {
        let log = format!(
            "Unsupported .version {}.{}; current version is '{}.{}'",
            version.0, version.1, newest.0, newest.1
        );
        return Err((CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION, log));
    }
    let mut program = Program {
        text: text.to_owned(),
        ..Program::default()
    };
    while !tokens.peek().is_empty() {
        program.read_directive(&mut tokens).map_err(|problem| {
            let what = format!("Parsing error: syntax error: {problem}");
            broken(tokens.position().line, &what)
        })?;
    }
    program.drop_unmodelled_variables();
    Ok(Rc::new(program))
}

fn isa_version(tokens: &mut Tokens<'_>) -> Option<(u32, u32)> {
    tokens.expect(".version").ok()?;
    let (major, minor) = tokens.take().split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

impl Program {
    fn read_directive(&mut self, tokens: &mut Tokens<'_>) -> Parsed {
        match tokens.take() {
            ".visible" | ".weak" | ".extern" | ".common" | ";" => {}
            ".target" => drop(tokens.separated(Tokens::name)?),
            ".address_size" => tokens.expect("64")?,
            ".file" => {
                let number = tokens.integer()?;
                let path = tokens.take().trim_matches('"').replace("\\\\", "\\");
                self.files.insert(number, path);
                while tokens.eat(",") {
                    tokens.integer()?;
                }
            }
            ".section" => {
                tokens.skip_past("{")?;
                tokens.skip_past("}")?;
            }
            ".pragma" | ".alias" => tokens.skip_past(";")?,
            ".entry" => self.read_definition(tokens, true)?,
            ".func" => self.read_definition(tokens, false)?,
            ".global" | ".const" => {
                let element = Element::read(tokens)?;
                let variables = tokens.list(";", |tokens| Variable::read(tokens, element))?;
                self.variables.extend(variables);
            }
            ".shared" => {
                let element = Element::read(tokens)?;
                let shared = tokens.list(";", |tokens| Declaration::read(tokens, element))?;
                self.shared.extend(shared);
            }
            other => return Err(format!("`{other}` is not a directive")),
        }
        Ok(())
    }

    fn read_definition(&mut self, tokens: &mut Tokens<'_>, is_kernel: bool) -> Parsed {
        let results = parameters(tokens)?;
        let name = tokens.name()?;
        let parameters = parameters(tokens)?;
        let mut signature = Signature {
            name: CString::new(name).expect("a name has no NUL"),
            parameters: lay_out(&parameters),
            most_threads: None,
            required_block: None,
        };
        while !tokens.eat("{") {
            match tokens.take() {
                // A prototype.
                ";" => return Ok(()),
                ".maxntid" => {
                    let sides = block_shape(tokens)?.into_iter();
                    signature.most_threads = sides.reduce(u64::saturating_mul);
                }
                ".reqntid" => signature.required_block = Some(block_shape(tokens)?),
                ".pragma" => tokens.skip_past(";")?,
                "" => return Err(tokens.unexpected()),
                // The other directives advise the compiler.
                _ => {}
            }
        }
        let definition = Definition {
            results,
            parameters,
            body: tokens.position(),
        };
        self.definitions.insert(name.to_owned(), definition);
        if is_kernel {
            self.kernels.push(Rc::new(signature));
        }
        tokens.skip_past("}")
    }

    /// Leaves out opaque variables, and those that hold the address of a function.
    fn drop_unmodelled_variables(&mut self) {
        self.variables.retain(|variable| variable.bytes != 0);
        let names = self.variables.iter().map(|variable| variable.name.clone());
        let names: HashSet<_> = names.collect();
        self.variables.retain(|variable| {
            let mut pointers = variable.pointers.iter();
            pointers.all(|pointer| names.contains(&pointer.target))
        });
    }
}

fn parameters(tokens: &mut Tokens<'_>) -> Parsed<Vec<Declaration>> {
    if !tokens.eat("(") {
        return Ok(Vec::new());
    }
    tokens.list(")", |tokens| {
        let element = Element::read(tokens)?;
        Declaration::read(tokens, element)
    })
}

fn block_shape(tokens: &mut Tokens<'_>) -> Parsed<[u64; 3]> {
    let sides = tokens.separated(Tokens::integer)?;
    Ok([0, 1, 2].map(|axis| sides.get(axis).copied().unwrap_or(1)))
}

/// The offset and size of each of a kernel's parameters.
pub(super) fn lay_out(parameters: &[Declaration]) -> Vec<(usize, usize)> {
    let mut end = 0usize;
    let place = |parameter: &Declaration| {
        let offset = end.next_multiple_of(parameter.alignment);
        end = offset + parameter.bytes;
        (offset, parameter.bytes)
    };
    parameters.iter().map(place).collect()
}
