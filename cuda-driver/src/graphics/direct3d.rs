//! Direct3D 9, 10 and 11, which differ in little but their types.

/// The functions that all three have.
macro_rules! direct3d {
    (
        $device:literal, $devices_alias:literal, $get_devices:ident, $list:ident,
        $resource:literal, $register_alias:literal, $register:ident
    ) => {
        use std::ffi::c_void;
        use std::sync::Arc;

        use crate::base::call::Handle;
        use crate::graphics::{DeviceList, GraphicsResource, ImageFlags, MapAccess, devices, explain};
        use crate::base::error::Result;
use crate::base::process;
use crate::device::Device;
use crate::engine::context::Context;

        /// The CUDA devices that a Direct3D device runs on. The list is empty for another maker's
        /// GPU. Not tested on real hardware.
        ///
        /// # Safety
        #[doc = concat!("`device` is a live `", $device, "`.")]
        #[doc(alias = $devices_alias)]
        pub unsafe fn devices(device: *mut c_void, list: DeviceList) -> Result<Vec<Device>> {
            let device = Handle::non_null(device, "Direct3D device")?.get().cast();
            let list = cuda_sys::$list(list.to_raw());
            // SAFETY: the caller's promise; there is room for the count, and for this many devices.
            devices::collect(|count, devices, room| unsafe {
                call!($get_devices(count, devices, room, device, list))
            })
        }

        /// Registers a buffer or texture. For a buffer, pass empty flags. Not tested on real
        /// hardware.
        ///
        /// # Safety
        #[doc = concat!("`resource` is an `", $resource, "`, under the contract of [`GraphicsResource`].")]
        #[doc(alias = $register_alias)]
        pub unsafe fn register(
            context: &Arc<Context>,
            resource: *mut c_void,
            flags: ImageFlags,
        ) -> Result<GraphicsResource> {
            let resource = Handle::non_null(resource, "Direct3D resource")?.get().cast();
            // SAFETY: the caller's promise.
            unsafe {
                GraphicsResource::register(context, MapAccess::ReadWrite, || {
                    query!($register(_, resource, flags.bits()))
                })
            }
        }
    };
}

macro_rules! dxgi_adapter {
    ($alias:literal, $get_device:ident) => {
        /// The CUDA device behind a display adapter. Not tested on real hardware.
        ///
        /// # Safety
        /// `adapter` is a live `IDXGIAdapter`.
        #[doc(alias = $alias)]
        pub unsafe fn adapter_device(adapter: *mut c_void) -> Result<Device> {
            let adapter = Handle::non_null(adapter, "adapter")?.get().cast();
            process::start()?;
            // SAFETY: the caller's promise.
            Device::from_raw(unsafe { query!($get_device(_, adapter)) }.map_err(explain)?)
        }
    };
}

/// Buffers and textures of Direct3D 9. Find the device with [`devices`](d3d9::devices),
/// [`register`](d3d9::register) each resource once, and then [map](crate::Stream::with_mapped) it
/// for each frame. Only the Windows driver has these functions.
pub mod d3d9 {
    direct3d!(
        "IDirect3DDevice9",
        "cuD3D9GetDevices",
        cu_d3d9_get_devices,
        CUd3d9DeviceList,
        "IDirect3DResource9",
        "cuGraphicsD3D9RegisterResource",
        cu_graphics_d3d9_register_resource
    );

    /// The CUDA device behind the display adapter of this name, such as `\\.\DISPLAY1`. Not tested
    /// on real hardware.
    #[doc(alias = "cuD3D9GetDevice")]
    pub fn adapter_device(name: &str) -> Result<Device> {
        let name = std::ffi::CString::new(name).map_err(|_| {
            crate::base::error::Error::invalid("an adapter's name cannot contain NUL")
        })?;
        process::start()?;
        // SAFETY: the name ends in NUL, and the other pointer is the output.
        Device::from_raw(unsafe { query!(cu_d3d9_get_device(_, name.as_ptr())) }.map_err(explain)?)
    }
}

/// Buffers and textures of Direct3D 10. Find the device with [`devices`](d3d10::devices),
/// [`register`](d3d10::register) each resource once, and then [map](crate::Stream::with_mapped) it
/// for each frame. Only the Windows driver has these functions.
pub mod d3d10 {
    direct3d!(
        "ID3D10Device",
        "cuD3D10GetDevices",
        cu_d3d10_get_devices,
        CUd3d10DeviceList,
        "ID3D10Resource",
        "cuGraphicsD3D10RegisterResource",
        cu_graphics_d3d10_register_resource
    );
    dxgi_adapter!("cuD3D10GetDevice", cu_d3d10_get_device);
}

/// Buffers and textures of Direct3D 11. Find the device with [`devices`](d3d11::devices),
/// [`register`](d3d11::register) each resource once, and then [map](crate::Stream::with_mapped) it
/// for each frame. Only the Windows driver has these functions.
pub mod d3d11 {
    direct3d!(
        "ID3D11Device",
        "cuD3D11GetDevices",
        cu_d3d11_get_devices,
        CUd3d11DeviceList,
        "ID3D11Resource",
        "cuGraphicsD3D11RegisterResource",
        cu_graphics_d3d11_register_resource
    );
    dxgi_adapter!("cuD3D11GetDevice", cu_d3d11_get_device);
}
