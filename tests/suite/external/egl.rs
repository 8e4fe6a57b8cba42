//! Just enough EGL and OpenGL to have a context without a display, and objects in it.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{self, null_mut};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use cuda_tests::skip;

type Pointer = *mut c_void;

const EGL_NONE: i32 = 0x3038;
const EGL_OPENGL_API: u32 = 0x30A2;
const EGL_PLATFORM_DEVICE_EXT: u32 = 0x313F;
const EGL_CUDA_DEVICE_NV: i32 = 0x323A;
const EGL_STREAM_FIFO_LENGTH_KHR: i32 = 0x31FC;
const EGL_SUPPORT_REUSE_NV: i32 = 0x3335;
const GL_ARRAY_BUFFER: u32 = 0x8892;
const GL_DYNAMIC_COPY: u32 = 0x88EA;
const GL_TEXTURE_2D: u32 = 0x0DE1;
const GL_RGBA8: u32 = 0x8058;
const GL_RGBA: u32 = 0x1908;
const GL_UNSIGNED_BYTE: u32 = 0x1401;

/// Looks a function up and calls it: `call!(egl, glFlush(argument => Type, ..) -> Result)`.
macro_rules! call {
    ($egl:expr, $name:ident($($argument:expr => $type:ty),*) $(-> $result:ty)?) => {{
        let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes())?;
        let address = ($egl.get_proc_address)(name.as_ptr());
        let function = std::mem::transmute::<Pointer, Option<unsafe extern "C" fn($($type),*) $(-> $result)?>>(address);
        function.context(concat!("there is no ", stringify!($name)))?($($argument),*)
    }};
}

/// One for the process, since making it is slow. Its objects end with the process too.
pub(super) struct Egl {
    _library: libloading::Library,
    get_proc_address: unsafe extern "C" fn(*const c_char) -> Pointer,
    display: Pointer,
    context: Pointer,
}

// SAFETY: EGL's handles belong to the process.
unsafe impl Send for Egl {}
// SAFETY: as above.
unsafe impl Sync for Egl {}

/// The OpenGL context is current on this thread.
pub(super) struct Gl(&'static Egl);

impl Egl {
    pub(super) fn get() -> Result<&'static Self> {
        static EGL: OnceLock<Result<Egl>> = OnceLock::new();
        cuda_tests::require_gpu("uses real EGL")?;
        match EGL.get_or_init(Self::new) {
            Ok(egl) => Ok(egl),
            Err(error) => skip!("EGL is not usable: {error:#}"),
        }
    }

    fn new() -> Result<Self> {
        // SAFETY: each function is called with its C signature, and with live handles.
        unsafe {
            let library = libloading::Library::new("libEGL.so.1")?;
            let mut egl = Self {
                get_proc_address: *library.get(b"eglGetProcAddress")?,
                _library: library,
                display: null_mut(),
                context: null_mut(),
            };
            let (mut devices, mut count) = ([null_mut(); 32], 0);
            call!(egl, eglQueryDevicesEXT(32 => i32, devices.as_mut_ptr() => *mut Pointer, &mut count => *mut i32) -> u32);
            for device in devices.into_iter().take(count as usize) {
                let mut ordinal = -1;
                call!(egl, eglQueryDeviceAttribEXT(device => Pointer, EGL_CUDA_DEVICE_NV => i32, &mut ordinal => *mut isize) -> u32);
                if ordinal == 0 {
                    egl.display = call!(egl, eglGetPlatformDisplayEXT(EGL_PLATFORM_DEVICE_EXT => u32, device => Pointer, ptr::null() => *const i32) -> Pointer);
                    break;
                }
            }
            ensure!(
                !egl.display.is_null(),
                "none of its {count} devices is device 0"
            );
            call!(egl, eglInitialize(egl.display => Pointer, null_mut() => *mut i32, null_mut() => *mut i32) -> u32);
            call!(egl, eglBindAPI(EGL_OPENGL_API => u32) -> u32);
            let none = null_mut();
            egl.context = call!(egl, eglCreateContext(egl.display => Pointer, none => Pointer, none => Pointer, &EGL_NONE => *const i32) -> Pointer);
            ensure!(
                !egl.context.is_null(),
                "no OpenGL context: error {:#x}",
                call!(egl, eglGetError() -> i32)
            );
            Ok(egl)
        }
    }

    fn make_current(&self, context: Pointer) -> Result<()> {
        let none = null_mut();
        // SAFETY: as in `new`.
        unsafe {
            call!(self, eglBindAPI(EGL_OPENGL_API => u32) -> u32);
            let done = call!(self, eglMakeCurrent(self.display => Pointer, none => Pointer, none => Pointer, context => Pointer) -> u32);
            ensure!(
                done != 0,
                "eglMakeCurrent: error {:#x}",
                call!(self, eglGetError() -> i32)
            );
        }
        Ok(())
    }

    /// A stream that hands each frame over once, in order.
    pub(super) fn stream(&self) -> Result<Pointer> {
        let attributes = [
            EGL_STREAM_FIFO_LENGTH_KHR,
            4,
            EGL_SUPPORT_REUSE_NV,
            0,
            EGL_NONE,
        ];
        // SAFETY: as in `new`.
        unsafe {
            let stream = call!(self, eglCreateStreamKHR(self.display => Pointer, attributes.as_ptr() => *const i32) -> Pointer);
            if stream.is_null() {
                skip!(
                    "EGL makes no stream: error {:#x}",
                    call!(self, eglGetError() -> i32)
                );
            }
            Ok(stream)
        }
    }
}

impl Gl {
    pub(super) fn new() -> Result<Self> {
        let egl = Egl::get()?;
        egl.make_current(egl.context).map(|()| Self(egl))
    }

    pub(super) fn buffer(&self, data: &[u32]) -> Result<u32> {
        let (mut name, bytes) = (0, size_of_val(data) as isize);
        // SAFETY: as in `Egl::new`, and the data is this long.
        unsafe {
            call!(self.0, glGenBuffers(1 => i32, &mut name => *mut u32));
            call!(self.0, glBindBuffer(GL_ARRAY_BUFFER => u32, name => u32));
            call!(self.0, glBufferData(GL_ARRAY_BUFFER => u32, bytes => isize, data.as_ptr() => *const u32, GL_DYNAMIC_COPY => u32));
        }
        self.checked(name)
    }

    pub(super) fn read_buffer(&self, name: u32, len: usize) -> Result<Vec<u32>> {
        let mut data = vec![0; len];
        // SAFETY: as in `buffer`.
        unsafe {
            call!(self.0, glGetNamedBufferSubData(name => u32, 0 => isize, 4 * len as isize => isize, data.as_mut_ptr() => *mut u32));
        }
        self.checked(data)
    }

    /// Four 8-bit channels, with `texels` in level 0.
    pub(super) fn texture(&self, size: [usize; 2], levels: u32, texels: &[u32]) -> Result<u32> {
        assert_eq!(texels.len(), size[0] * size[1]);
        let (mut name, [width, height]) = (0, size.map(|size| size as i32));
        // SAFETY: as in `buffer`.
        unsafe {
            call!(self.0, glCreateTextures(GL_TEXTURE_2D => u32, 1 => i32, &mut name => *mut u32));
            call!(self.0, glTextureStorage2D(name => u32, levels => u32, GL_RGBA8 => u32, width => i32, height => i32));
            call!(self.0, glTextureSubImage2D(name => u32, 0 => i32, 0 => i32, 0 => i32, width => i32, height => i32,
                GL_RGBA => u32, GL_UNSIGNED_BYTE => u32, texels.as_ptr() => *const u32));
        }
        self.checked(name)
    }

    pub(super) fn read_texture(&self, name: u32, level: i32, len: usize) -> Result<Vec<u32>> {
        let mut texels = vec![0; len];
        // SAFETY: as in `buffer`.
        unsafe {
            call!(self.0, glGetTextureImage(name => u32, level => i32, GL_RGBA => u32, GL_UNSIGNED_BYTE => u32,
                4 * len as i32 => i32, texels.as_mut_ptr() => *mut u32));
        }
        self.checked(texels)
    }

    fn checked<T>(&self, value: T) -> Result<T> {
        // SAFETY: as in `Egl::new`.
        let error = unsafe { call!(self.0, glGetError() -> u32) };
        ensure!(error == 0, "OpenGL error {error:#x}");
        Ok(value)
    }
}

impl Drop for Gl {
    fn drop(&mut self) {
        let _ = self.0.make_current(null_mut());
    }
}
