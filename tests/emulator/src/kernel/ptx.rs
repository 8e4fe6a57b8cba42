//! Reads the declarations of PTX: kernels' signatures, and globals. Instructions are skipped.

use std::ffi::{CStr, CString, c_void};
use std::rc::Rc;

use cuda_sys::{CUresult, Version};

use crate::state::NOT_SUPPORTED;

pub(crate) struct Signature {
    pub(crate) name: CString,
    /// The offset and size of each.
    pub(crate) parameters: Vec<(usize, usize)>,
}

pub(super) struct Variable {
    pub(super) name: String,
    pub(super) bytes: usize,
    /// The bytes that it starts with. The others are zero.
    pub(super) initial: Vec<u8>,
    pub(super) managed: bool,
}

#[derive(Default)]
pub(super) struct Program {
    pub(super) kernels: Vec<Rc<Signature>>,
    pub(super) variables: Vec<Variable>,
}

/// A status, and the compiler's log.
pub(super) type Rejection = (CUresult, String);

/// # Safety
/// `image` is PTX that ends in NUL, or a binary image, which has one in its header.
pub(super) unsafe fn read(image: *const c_void, driver: Version) -> Result<Rc<Program>, Rejection> {
    // SAFETY: the caller's promise.
    let image = unsafe { CStr::from_ptr(image.cast()) };
    let text = image.to_str().ok().filter(|text| !text.starts_with('\x7f'));
    let text = without_comments(text.ok_or((NOT_SUPPORTED, String::new()))?);
    let broken = |what: &str| {
        let log = format!("ptxas application ptx input; fatal   : {what}");
        (CUresult::CUDA_ERROR_INVALID_PTX, log)
    };
    let version = isa_version(&text).ok_or_else(|| broken("Missing .version directive"))?;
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
    let program = program(&text).ok_or_else(|| broken("Parsing error: syntax error"))?;
    Ok(Rc::new(program))
}

fn without_comments(text: &str) -> String {
    let mut rest = text;
    let mut kept = String::new();
    while let Some((before, after)) = rest.split_once('/') {
        kept += before;
        rest = match after.chars().next() {
            Some('/') => after.find('\n').map_or("", |end| &after[end..]),
            Some('*') => after[1..].split_once("*/").map_or("", |(_, rest)| rest),
            _ => after,
        };
        kept.push(' ');
    }
    kept + rest
}

fn isa_version(text: &str) -> Option<(u32, u32)> {
    let version = text.trim_start().strip_prefix(".version")?;
    let (major, minor) = version.split_whitespace().next()?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

fn program(text: &str) -> Option<Program> {
    if text.matches('{').count() != text.matches('}').count() {
        return None;
    }
    let kernels = text.split(".entry").skip(1).map(signature);
    let declarations = text.lines().filter(|line| {
        let mut words = line.split_whitespace();
        let space = words.find(|&word| word != ".visible" && word != ".weak");
        matches!(space, Some(".global" | ".const")) && line.contains(';')
    });
    Some(Program {
        kernels: kernels.collect::<Option<_>>()?,
        variables: declarations.filter_map(variable).collect(),
    })
}

fn signature(entry: &str) -> Option<Rc<Signature>> {
    let head = entry.split_once('{')?.0;
    let (name, list) = match head.split_once('(') {
        Some((name, rest)) => (name.trim(), rest.split_once(')')?.0),
        None => (head.split_whitespace().next()?, ""),
    };
    let (mut parameters, mut end) = (Vec::new(), 0usize);
    for declaration in list.split(',').filter(|text| !text.trim().is_empty()) {
        let (element, count) = extent(declaration)?;
        // What follows `.ptr` describes the memory pointed to.
        let own = declaration.split(".ptr").next()?;
        let alignment = match own.split_once(".align") {
            Some((_, rest)) => rest.split_whitespace().next()?.parse().ok()?,
            None => 1,
        };
        let offset = end.checked_next_multiple_of(element.max(alignment))?;
        let size = element.checked_mul(count)?;
        end = offset.checked_add(size)?;
        parameters.push((offset, size));
    }
    let name = CString::new(name).ok()?;
    Some(Rc::new(Signature { name, parameters }))
}

/// The element size and count of a declaration such as `.u64 name` or `.align 8 .b8 name[24]`.
fn extent(declaration: &str) -> Option<(usize, usize)> {
    let words = declaration.split_whitespace();
    let mut types = words.filter_map(|word| word.strip_prefix('.'));
    let bits: usize = types.find_map(|name| name.get(1..)?.parse().ok())?;
    let count = match declaration.split_once('[') {
        Some((_, rest)) => rest.split_once(']')?.0.trim().parse().ok()?,
        None => 1,
    };
    Some((bits / 8, count))
}

/// `None` for what is not modelled, such as an initial value that is an address.
fn variable(line: &str) -> Option<Variable> {
    let line = line.split_once(';')?.0;
    let (declaration, values) = line.split_once('=').unwrap_or((line, ""));
    let (element, count) = extent(declaration)?;
    let mut initial = Vec::new();
    for value in values.split(['{', '}', ',', ' ']).filter(|v| !v.is_empty()) {
        let bits = match value.get(..2) {
            Some("0f" | "0d" | "0x") => i128::from_str_radix(&value[2..], 16),
            _ => value.parse(),
        };
        initial.extend(bits.ok()?.to_le_bytes().get(..element)?);
    }
    let name = declaration.split('[').next()?.split_whitespace().last()?;
    let bytes = element.checked_mul(count)?;
    (bytes != 0 && initial.len() <= bytes).then(|| Variable {
        name: name.to_owned(),
        bytes,
        initial,
        managed: declaration.contains(".managed"),
    })
}
