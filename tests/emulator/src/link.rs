//! The linker. It joins PTX as text, and gives PTX where a driver gives a cubin.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use cuda_sys::{CUjit_option, CUjitInputType, CUlinkState, CUresult};

use crate::device::put_text;
use crate::objects::Object;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, ensure, put};

/// The functions that the driver supplies.
const BUILT_IN: [&str; 4] = ["vprintf", "__assertfail", "malloc", "free"];
/// The directives that end with their line, and that only the first unit keeps.
const HEADINGS: [&str; 3] = [".version", ".target", ".address_size"];
/// Each unit's numbers of source files start at a multiple of this.
const FILES_PER_UNIT: usize = 10_000;

struct Link {
    units: Vec<String>,
    log: *mut c_char,
    log_bytes: c_int,
    output: Vec<u8>,
}

impl Object for Link {
    const WHAT: &'static str = "linker";
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_$%.".contains(c)
}

/// The top-level statements, without comments. Each ends with a line, as compilers write them.
fn statements(ptx: &str) -> Vec<String> {
    let mut statements = vec![String::new()];
    let mut depth = 0;
    for line in ptx.lines().map(str::trim) {
        let is_file = line.starts_with(".file");
        let code = if is_file {
            line
        } else {
            line.split("//").next().unwrap_or(line).trim_end()
        };
        if code.is_empty() {
            continue;
        }
        *statements.last_mut().expect("never empty") += &format!("{code}\n");
        if !is_file {
            depth += code.matches('{').count() as isize - code.matches('}').count() as isize;
        }
        let is_whole = is_file || HEADINGS.iter().any(|heading| code.starts_with(heading));
        if depth == 0 && (is_whole || code.ends_with([';', '}'])) {
            statements.push(String::new());
        }
    }
    statements
}

/// The function or variable that a statement declares, and whether it also defines it.
fn symbol(statement: &str) -> Option<(&str, bool)> {
    let is_function = statement
        .split_whitespace()
        .take(2)
        .any(|word| word.starts_with(".func"));
    let mut head = statement;
    if is_function {
        // Its results come before its name, in parentheses.
        head = statement.split_once(".func")?.1.trim_start();
        if head.starts_with('(') {
            head = head.split_once(')')?.1;
        }
    } else if [".file", ".section", ".pragma", ".target"]
        .iter()
        .any(|other| head.starts_with(other))
    {
        return None;
    }
    let mut words = head.split(|c| !is_in_word(c));
    let name = words.find(|word| word.starts_with(|c: char| c != '.' && !c.is_ascii_digit()))?;
    let is_declaration =
        statement.starts_with(".extern") || is_function && !statement.contains('{');
    Some((name, !is_declaration))
}

/// Makes the unit's private names and its file numbers differ from those of all others.
fn set_apart(statement: &str, unit: usize, private: &HashSet<&str>) -> String {
    let mut text = String::new();
    let mut previous = "";
    for piece in statement.split_inclusive(|c| !is_in_word(c)) {
        let (word, separator) = piece.split_at(piece.trim_end_matches(|c| !is_in_word(c)).len());
        match word.parse::<usize>() {
            Ok(file) if [".file", ".loc", "inlined_at"].contains(&previous) => {
                text += &(unit * FILES_PER_UNIT + file).to_string();
            }
            _ if private.contains(word) => text += &format!("{word}${unit}"),
            _ => text += word,
        }
        text += separator;
        if !word.is_empty() {
            previous = word;
        }
    }
    text
}

/// The error is the linker's log.
fn join(units: &[String]) -> Result<String, String> {
    let mut text = String::new();
    let mut defined = HashMap::new();
    let mut wanted = Vec::new();
    for (index, unit) in units.iter().enumerate() {
        let statements = statements(unit);
        let is_private = |statement: &&String| {
            let first = statement.split_whitespace().next().unwrap_or_default();
            [".func", ".global", ".const", ".shared"].contains(&first)
        };
        let private = statements
            .iter()
            .filter(is_private)
            .filter_map(|statement| symbol(statement));
        let private: HashSet<_> = private.map(|(name, _)| name).collect();
        for statement in &statements {
            let is_weak = statement.starts_with(".weak");
            let is_kept = match symbol(statement).filter(|(name, _)| !private.contains(name)) {
                Some((name, true)) => match defined.insert(name.to_owned(), is_weak) {
                    None => true,
                    Some(was_weak) if was_weak || is_weak => false,
                    Some(_) => return Err(format!("error   : Multiple definition of '{name}'")),
                },
                // Dynamic shared memory is declared in the same way, and defined by the launch.
                Some((name, false))
                    if !BUILT_IN.contains(&name) && !statement.contains(".shared") =>
                {
                    wanted.push(name.to_owned());
                    false
                }
                _ => {
                    index == 0
                        || !HEADINGS
                            .iter()
                            .any(|heading| statement.starts_with(heading))
                }
            };
            if is_kept {
                text += &set_apart(statement, index, &private);
            }
        }
    }
    match wanted.iter().find(|name| !defined.contains_key(*name)) {
        Some(name) => Err(format!("error   : Undefined reference to '{name}'")),
        None => Ok(text),
    }
}

// SAFETY, for all the blocks below: the API's contract.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Call {
    pub(crate) unsafe fn cu_link_create(
        &mut self,
        count: c_uint,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
        output: *mut CUlinkState,
    ) -> Answer {
        self.current()?;
        let option = |wanted| unsafe {
            let index = (0..count as usize).find(|&index| *options.add(index) == wanted);
            index.map_or(ptr::null_mut(), |index| *values.add(index))
        };
        let link = Link {
            units: Vec::new(),
            log: option(CUjit_option::CU_JIT_ERROR_LOG_BUFFER).cast(),
            log_bytes: option(CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES).addr() as c_int,
            output: Vec::new(),
        };
        unsafe { put(output, self.objects.insert(None, link)) }
    }

    #[allow(clippy::too_many_arguments)]
    pub(crate) unsafe fn cu_link_add_data(
        &mut self,
        link: CUlinkState,
        kind: CUjitInputType,
        data: *mut c_void,
        bytes: usize,
        _name: *const c_char,
        _count: c_uint,
        _options: *mut CUjit_option,
        _values: *mut *mut c_void,
    ) -> Answer {
        ensure(kind == CUjitInputType::CU_JIT_INPUT_PTX, NOT_SUPPORTED)?;
        ensure(!data.is_null() && bytes != 0, INVALID_VALUE)?;
        // Loading the unit alone checks it, and writes the log.
        let &mut Link { log, log_bytes, .. } = self.object(link)?;
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.cast(), ptr::without_provenance_mut(log_bytes as usize)];
        let mut module = ptr::null_mut();
        unsafe {
            self.cu_module_load_data_ex(
                &mut module,
                data,
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        }?;
        self.cu_module_unload(module)?;
        let ptx = unsafe { CStr::from_ptr(data.cast()) }.to_string_lossy();
        self.object::<Link, _>(link)?.units.push(ptx.into_owned());
        Ok(())
    }

    pub(crate) unsafe fn cu_link_complete(
        &mut self,
        link: CUlinkState,
        image: *mut *mut c_void,
        bytes: *mut usize,
    ) -> Answer {
        let link = self.object::<Link, _>(link)?;
        let joined = join(&link.units).map_err(|log| {
            // The log is optional.
            let _ = unsafe { put_text(link.log, link.log_bytes, &log) };
            CUresult::CUDA_ERROR_UNKNOWN
        })?;
        link.output = (joined + "\0").into_bytes();
        // So is the size.
        let _ = unsafe { put(bytes, link.output.len()) };
        unsafe { put(image, link.output.as_mut_ptr().cast()) }
    }

    pub(crate) fn cu_link_destroy(&mut self, link: CUlinkState) -> Answer {
        self.destroy_object::<Link, _>(link).map(drop)
    }
}
