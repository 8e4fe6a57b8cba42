//! The driver's linker, which joins units of device code that call each other.

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, ptr, slice};

use cuda_sys::{CUjitInputType as Kind, CUlinkState};

use super::extents::{ELF_MAGIC, FATBIN_MAGIC};
use super::image::Image;
use super::jit::LoggedOptions;
use super::signature::Signatures;
use super::{JitOptions, Module, c_string};
use crate::base::error::{Error, Result, log_drop_failure};
use crate::base::status::Status;
use crate::engine::context::{Active, Context};

const ARCHIVE_MAGIC: &[u8] = b"!<arch>\n";

/// Links units of relocatable device code into one module.
///
/// A kernel of one unit can then call the functions, and use the variables, of another. Compile each
/// with `--relocatable-device-code=true`.
///
/// ```
/// use std::sync::Arc;
/// use cuda_driver::{Context, Function, Linker, Result};
///
/// fn with_plugin(context: &Arc<Context>, kernel: &str, plugin: &str) -> Result<Function> {
///     let linker = Linker::new().ptx("kernel", kernel).ptx("plugin", plugin);
///     linker.link(context)?.load(context)?.function("apply")
/// }
/// ```
#[derive(Clone, Default)]
#[must_use]
#[doc(alias = "CUlinkState")]
pub struct Linker<'a> {
    units: Vec<Unit<'a>>,
    options: JitOptions,
}

/// It has at least one of the two forms.
#[derive(Clone, Copy)]
struct Unit<'a> {
    name: &'a str,
    ptx: Option<&'a str>,
    binary: Option<&'a [u8]>,
}

/// The output of a [`Linker`]: machine code for one kind of device.
#[derive(Clone)]
pub struct Linked {
    cubin: Vec<u8>,
    signatures: Signatures,
    log: String,
}

impl<'a> Linker<'a> {
    /// A linker without units.
    pub fn new() -> Self {
        Self::default()
    }

    /// Settings for compiling the units that are PTX.
    pub fn options(mut self, options: JitOptions) -> Self {
        self.options = options;
        self
    }

    /// Adds a unit of PTX. Error messages refer to it by `name`.
    pub fn ptx(self, name: &'a str, ptx: &'a str) -> Self {
        self.unit(name, Some(ptx), None)
    }

    /// Adds a cubin, a fatbin or a static library such as `libcudadevrt.a`, told apart by their
    /// first bytes.
    ///
    /// # Safety
    /// `image` is the unchanged output of NVIDIA's tools.
    pub unsafe fn image(self, name: &'a str, image: &'a [u8]) -> Self {
        self.unit(name, None, Some(image))
    }

    pub(crate) fn unit(
        mut self,
        name: &'a str,
        ptx: Option<&'a str>,
        binary: Option<&'a [u8]>,
    ) -> Self {
        self.units.push(Unit { name, ptx, binary });
        self
    }

    /// Links the units for the context's device.
    ///
    /// # Errors
    /// [`Error::Compile`] with the linker's log, for example if a symbol is defined by no unit or
    /// by two. [`Error::InvalidArgument`] if there are no units, or one has an unknown format.
    #[doc(alias("cuLinkCreate", "cuLinkAddData", "cuLinkComplete", "cuLinkDestroy"))]
    pub fn link(&self, context: &Context) -> Result<Linked> {
        if self.units.is_empty() {
            return Err(Error::invalid("the linker has no units"));
        }
        let active = context.enter_relaxed()?;
        let has_both = |unit: &Unit<'_>| unit.ptx.is_some() && unit.binary.is_some();
        match self.run(&active, false) {
            // A driver takes the machine code of a later minor version, but not its PTX.
            Err(error)
                if error.status() == Some(Status::UnsupportedPtxVersion)
                    && self.units.iter().any(has_both) =>
            {
                self.run(&active, true)
            }
            linked => linked,
        }
    }

    fn run(&self, active: &Active<'_>, prefers_binary: bool) -> Result<Linked> {
        let session = Session::new(active, &self.options)?;
        for unit in &self.units {
            let added = match (unit.ptx, unit.binary) {
                (Some(ptx), binary) if binary.is_none() || !prefers_binary => {
                    session.add_ptx(unit.name, ptx)
                }
                (_, binary) => session.add_binary(unit.name, binary.unwrap_or_default()),
            };
            added.map_err(|error| in_unit(session.options.explain(error, unit.ptx), unit.name))?;
        }
        let ptx: Vec<_> = self.units.iter().filter_map(|unit| unit.ptx).collect();
        Ok(Linked {
            cubin: session.complete()?,
            signatures: Signatures::for_old_driver(Some(&ptx.join("\n")))
                .partial_if(ptx.len() < self.units.len()),
            log: session.options.remarks(),
        })
    }
}

fn in_unit(error: Error, name: &str) -> Error {
    match error {
        Error::Compile { status, log } => Error::Compile {
            status,
            log: format!("in `{name}`: {log}"),
        },
        Error::InvalidArgument { reason } => Error::invalid(format!("in `{name}`: {reason}")),
        other => other,
    }
}

/// One run of the linker. The driver writes to the options' logs until it ends.
struct Session<'a> {
    raw: CUlinkState,
    options: LoggedOptions,
    _active: &'a Active<'a>,
}

impl<'a> Session<'a> {
    fn new(_active: &'a Active<'a>, options: &JitOptions) -> Result<Self> {
        let mut options = LoggedOptions::new(options);
        let (count, names, values) = options.arguments();
        let mut raw = ptr::null_mut();
        // SAFETY: the arrays have this length, and they and the logs outlive the link.
        unsafe { call!(cu_link_create(count, names, values, &mut raw)) }?;
        Ok(Self {
            raw,
            options,
            _active,
        })
    }

    fn add_ptx(&self, name: &str, ptx: &str) -> Result<()> {
        let image = Image::ptx(ptx)?;
        let bytes = image.as_ptx().map_or(0, str::len) + 1;
        // SAFETY: the text has this many bytes with its NUL, and the driver checks PTX by itself.
        unsafe { self.add(name, Kind::CU_JIT_INPUT_PTX, image.as_ptr(), bytes) }
    }

    fn add_binary(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let kind = if bytes.starts_with(ARCHIVE_MAGIC) {
            let data = bytes.as_ptr().cast();
            // SAFETY: whoever added the unit has vouched for it.
            return unsafe { self.add(name, Kind::CU_JIT_INPUT_LIBRARY, data, bytes.len()) };
        } else if bytes.starts_with(ELF_MAGIC) {
            Kind::CU_JIT_INPUT_CUBIN
        } else if bytes.starts_with(FATBIN_MAGIC) {
            Kind::CU_JIT_INPUT_FATBINARY
        } else {
            return Err(Error::invalid(
                "the image is not a cubin, a fatbin or a static library",
            ));
        };
        let image = Image::any(bytes)?;
        // SAFETY: as above, and the image is a copy of those bytes.
        unsafe { self.add(name, kind, image.as_ptr(), bytes.len()) }
    }

    /// # Safety
    /// `data` has `bytes` of well-formed code of this kind.
    unsafe fn add(&self, name: &str, kind: Kind, data: *const c_void, bytes: usize) -> Result<()> {
        let name = c_string("the unit's name", name)?;
        // SAFETY: the caller's promise. The driver only reads the data, and keeps no pointer.
        unsafe {
            call!(cu_link_add_data(
                self.raw,
                kind,
                data.cast_mut(),
                bytes,
                name.as_ptr(),
                0,
                ptr::null_mut(),
                ptr::null_mut()
            ))
        }
    }

    fn complete(&self) -> Result<Vec<u8>> {
        let mut cubin = ptr::null_mut();
        let mut bytes = 0;
        // SAFETY: both pointers are outputs, and the image lives until the link is destroyed.
        unsafe {
            call!(cu_link_complete(self.raw, &mut cubin, &mut bytes))
                .map_err(|error| self.options.explain(error, None))?;
            Ok(slice::from_raw_parts(cubin.cast::<u8>(), bytes).to_vec())
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // SAFETY: the link is alive, and not used again.
        log_drop_failure("a linker", unsafe { call!(cu_link_destroy(self.raw)) });
    }
}

impl Linked {
    /// Loads it into a context of the kind of device that it was linked for.
    pub fn load(&self, context: &Arc<Context>) -> Result<Module> {
        // SAFETY: the driver wrote it, and nothing could change it since.
        unsafe { Module::from_cubin_of(context, &self.cubin, self.signatures.clone()) }
    }

    /// The machine code, which you can cache and later load with [`Module::from_image`].
    pub fn cubin(&self) -> &[u8] {
        &self.cubin
    }

    /// The warnings and remarks of the compiler and the linker.
    pub fn log(&self) -> &str {
        &self.log
    }
}

impl fmt::Debug for Linker<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.units.iter().map(|unit| unit.name).collect();
        f.debug_struct("Linker")
            .field("units", &names)
            .field("options", &self.options)
            .finish()
    }
}

impl fmt::Debug for Linked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Linked")
            .field("cubin_bytes", &self.cubin.len())
            .finish_non_exhaustive()
    }
}
