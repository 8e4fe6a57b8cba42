//! One run of the compiler.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;

use cuda_sys::nvrtc::nvrtcProgram;

use super::compiler::Compiler;
use crate::base::error::{Error, Result, log_drop_failure};
use crate::kernel::c_string;

pub(super) struct Session {
    compiler: &'static Compiler,
    raw: nvrtcProgram,
}

/// An array of C strings, and the strings that it points to.
struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Strings {
    fn new<'a>(what: &str, texts: impl Iterator<Item = &'a String>) -> Result<Self> {
        let _owned: Vec<_> = texts
            .map(|text| c_string(what, text))
            .collect::<Result<_>>()?;
        let pointers = _owned.iter().map(|text| text.as_ptr()).collect();
        Ok(Self { pointers, _owned })
    }

    fn count(&self) -> c_int {
        self.pointers.len().try_into().unwrap_or(c_int::MAX)
    }
}

impl Session {
    /// `headers` are pairs of a name and a text.
    pub(super) fn new(
        compiler: &'static Compiler,
        name: &str,
        source: &str,
        headers: &[(String, String)],
    ) -> Result<Self> {
        let (name, source) = (
            c_string("the file name", name)?,
            c_string("the source", source)?,
        );
        let names = Strings::new("a header's name", headers.iter().map(|header| &header.0))?;
        let texts = Strings::new("a header", headers.iter().map(|header| &header.1))?;
        let mut raw = ptr::null_mut();
        // SAFETY: every string ends in NUL, and both arrays have this many.
        unsafe {
            nvrtc!(
                compiler,
                nvrtc_create_program(
                    &mut raw,
                    source.as_ptr(),
                    name.as_ptr(),
                    names.count(),
                    texts.pointers.as_ptr(),
                    names.pointers.as_ptr()
                )
            )
        }?;
        Ok(Self { compiler, raw })
    }

    pub(super) fn instantiate(&self, expression: &str) -> Result<()> {
        let expression = c_string("a name expression", expression)?;
        // SAFETY: the program is alive, and the string ends in NUL.
        unsafe {
            nvrtc!(
                self.compiler,
                nvrtc_add_name_expression(self.raw, expression.as_ptr())
            )
        }
    }

    /// Returns the log.
    pub(super) fn compile<'a>(&self, options: impl Iterator<Item = &'a String>) -> Result<String> {
        let options = Strings::new("an option", options)?;
        // SAFETY: the program is alive, the array has this many strings, and the getters are a pair.
        let (compiled, log) = unsafe {
            let compiled = nvrtc!(
                self.compiler,
                nvrtc_compile_program(self.raw, options.count(), options.pointers.as_ptr())
            );
            let log = output(
                |size| nvrtc!(self.compiler, nvrtc_get_program_log_size(self.raw, size)),
                |log| nvrtc!(self.compiler, nvrtc_get_program_log(self.raw, log)),
            );
            (compiled, text(&log?).trim().to_owned())
        };
        match compiled {
            Ok(()) => Ok(log),
            Err(error) if log.is_empty() => Err(error),
            Err(_) => Err(Error::Compile { status: None, log }),
        }
    }

    pub(super) fn ptx(&self) -> Result<String> {
        // SAFETY: the program is alive, and the getters are a pair.
        let ptx = unsafe {
            output(
                |size| nvrtc!(self.compiler, nvrtc_get_ptx_size(self.raw, size)),
                |ptx| nvrtc!(self.compiler, nvrtc_get_ptx(self.raw, ptx)),
            )
        };
        Ok(text(&ptx?))
    }

    /// Empty for a virtual architecture.
    pub(super) fn cubin(&self) -> Result<Vec<u8>> {
        // SAFETY: the program is alive, and the getters are a pair.
        unsafe {
            output(
                |size| nvrtc!(self.compiler, nvrtc_get_cubin_size(self.raw, size)),
                |cubin| nvrtc!(self.compiler, nvrtc_get_cubin(self.raw, cubin)),
            )
        }
    }

    pub(super) fn symbol(&self, expression: &str) -> Result<String> {
        let expression = c_string("a name expression", expression)?;
        let mut symbol = c"".as_ptr();
        // SAFETY: the program is alive, and keeps the string that it gives.
        unsafe {
            nvrtc!(
                self.compiler,
                nvrtc_get_lowered_name(self.raw, expression.as_ptr(), &mut symbol)
            )?;
            Ok(CStr::from_ptr(symbol).to_string_lossy().into_owned())
        }
    }
}

/// Gives `get` room for as many bytes as `size` asks for.
fn output(
    size: impl FnOnce(&mut usize) -> Result<()>,
    get: impl FnOnce(*mut c_char) -> Result<()>,
) -> Result<Vec<u8>> {
    let mut len = 0;
    size(&mut len)?;
    let mut bytes = vec![0u8; len];
    if len != 0 {
        get(bytes.as_mut_ptr().cast())?;
    }
    Ok(bytes)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes)
        .trim_end_matches('\0')
        .to_owned()
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the program is alive, and not used again.
        log_drop_failure("a program", unsafe {
            nvrtc!(self.compiler, nvrtc_destroy_program(&mut self.raw))
        });
    }
}
