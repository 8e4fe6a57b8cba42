//! The entry points of OpenGL, Direct3D and VDPAU. Their contexts run on the last device, so that
//! an answer that is lost does not pass for device 0.

use std::ffi::{CStr, c_char, c_uint};

use cuda_sys::*;

use crate::state::{Answer, Call, put};

macro_rules! direct3d {
    ($list:ident($device:ty, $which:ty), $register:ident($resource:ty) $(, $adapter:ident)?) => {
        pub(crate) unsafe fn $list(
            &mut self,
            count: *mut c_uint,
            devices: *mut CUdevice,
            room: c_uint,
            device: *mut $device,
            list: $which,
        ) -> Answer {
            self.transcribe(format_args!("{device:?}, list {}", list.0));
            // SAFETY: the API's contract.
            unsafe { self.list_graphics_devices(count, devices, room) }
        }

        pub(crate) unsafe fn $register(
            &mut self,
            output: *mut CUgraphicsResource,
            resource: *mut $resource,
            flags: c_uint,
        ) -> Answer {
            self.transcribe(format_args!("{resource:?}, flags {flags}"));
            // SAFETY: the API's contract.
            unsafe { self.register_graphics_object(output, resource.addr(), flags) }
        }

        $(pub(crate) unsafe fn $adapter(&mut self, output: *mut CUdevice, adapter: *mut IDXGIAdapter) -> Answer {
            self.transcribe(format_args!("{adapter:?}"));
            // SAFETY: the API's contract.
            unsafe { put(output, self.graphics_device()?) }
        })?
    };
}

macro_rules! register_by_name {
    ($($register:ident),*) => {$(
        pub(crate) unsafe fn $register(&mut self, output: *mut CUgraphicsResource, name: u32, flags: c_uint) -> Answer {
            self.transcribe(format_args!("{name}, flags {flags}"));
            // SAFETY: the API's contract.
            unsafe { self.register_graphics_object(output, name as usize, flags) }
        }
    )*};
}

impl Call {
    direct3d!(
        cu_d3d9_get_devices(IDirect3DDevice9, CUd3d9DeviceList),
        cu_graphics_d3d9_register_resource(IDirect3DResource9)
    );
    direct3d!(
        cu_d3d10_get_devices(ID3D10Device, CUd3d10DeviceList),
        cu_graphics_d3d10_register_resource(ID3D10Resource),
        cu_d3d10_get_device
    );
    direct3d!(
        cu_d3d11_get_devices(ID3D11Device, CUd3d11DeviceList),
        cu_graphics_d3d11_register_resource(ID3D11Resource),
        cu_d3d11_get_device
    );
    register_by_name!(
        cu_graphics_gl_register_buffer,
        cu_graphics_vdpau_register_video_surface,
        cu_graphics_vdpau_register_output_surface
    );

    fn graphics_device(&mut self) -> Answer<CUdevice> {
        self.ensure_graphics_context()?;
        Ok(self.settings.device_count as CUdevice - 1)
    }

    unsafe fn list_graphics_devices(
        &mut self,
        count: *mut c_uint,
        devices: *mut CUdevice,
        room: c_uint,
    ) -> Answer {
        let device = self.graphics_device()?;
        // SAFETY: the API's contract.
        unsafe {
            if room != 0 {
                put(devices, device)?;
            }
            put(count, 1)
        }
    }

    pub(crate) unsafe fn cu_d3d9_get_device(
        &mut self,
        output: *mut CUdevice,
        name: *const c_char,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe {
            self.transcribe(format_args!("{:?}", CStr::from_ptr(name)));
            put(output, self.graphics_device()?)
        }
    }

    pub(crate) unsafe fn cu_gl_get_devices(
        &mut self,
        count: *mut c_uint,
        devices: *mut CUdevice,
        room: c_uint,
        list: CUGLDeviceList,
    ) -> Answer {
        self.transcribe(format_args!("list {}", list.0));
        // SAFETY: the API's contract.
        unsafe { self.list_graphics_devices(count, devices, room) }
    }

    pub(crate) unsafe fn cu_graphics_gl_register_image(
        &mut self,
        output: *mut CUgraphicsResource,
        name: GLuint,
        target: GLenum,
        flags: c_uint,
    ) -> Answer {
        self.transcribe(format_args!("{name}, target {target:#x}, flags {flags}"));
        // SAFETY: the API's contract.
        unsafe { self.register_graphics_object(output, name as usize, flags) }
    }

    pub(crate) unsafe fn cu_vdpau_get_device(
        &mut self,
        output: *mut CUdevice,
        vdp_device: VdpDevice,
        get_proc_address: VdpGetProcAddress,
    ) -> Answer {
        self.transcribe(format_args!("{vdp_device}, {get_proc_address:?}"));
        // SAFETY: the API's contract.
        unsafe { put(output, self.graphics_device()?) }
    }

    pub(crate) unsafe fn cu_vdpau_ctx_create(
        &mut self,
        output: *mut CUcontext,
        flags: c_uint,
        device: CUdevice,
        vdp_device: VdpDevice,
        get_proc_address: VdpGetProcAddress,
    ) -> Answer {
        self.transcribe(format_args!(
            "flags {flags}, device {device}, {vdp_device}, {get_proc_address:?}"
        ));
        // SAFETY: the API's contract.
        unsafe { self.cu_ctx_create(output, flags, device) }
    }
}
