//! What reaches the driver for the APIs that need other hardware or another operating system.
//! The numbers are those of NVIDIA's headers and of OpenGL.

use std::ffi::{c_int, c_void};
use std::os::fd::AsFd;
use std::ptr;
use std::time::Duration;

use cuda_driver::array::{ArrayDescriptor, Format};
use cuda_driver::external::*;
use cuda_driver::graphics::opengl::ImageTarget;
use cuda_driver::graphics::*;
use cuda_driver::{ContextFlags, Device, Error, EventFlags};
use cuda_sys::{CUresult, Export};
use cuda_tests::*;

const HANDLE: *mut c_void = ptr::without_provenance_mut(0x40);
/// The first object that a test adds.
const OBJECT: *mut c_void = ptr::without_provenance_mut(1);
const NT: NtObject = NtObject::Handle(HANDLE);

#[track_caller]
fn assert_calls<const N: usize>(expected: [&str; N]) {
    assert_eq!(emulator().take_interop_calls(), expected);
}

fn every_kind_of_memory_handle() -> Outcome {
    let (context, file) = (context()?, tempfile::tempfile()?);
    // SAFETY: the emulator takes any handle.
    let import = |handle, flags| unsafe { ExternalMemory::import(&context, handle, 256, flags) };
    for (handle, kind, object, flags) in [
        (MemoryHandle::OpaqueFd(file.as_fd()), 1, "fd", 0),
        (MemoryHandle::OpaqueWin32(NT), 2, "0x40", 0),
        (MemoryHandle::OpaqueWin32Kmt(HANDLE), 3, "0x40", 0),
        (
            MemoryHandle::D3d12Heap(NtObject::Name("höhe 🎥")),
            4,
            "\"höhe 🎥\"",
            0,
        ),
        (MemoryHandle::D3d12Resource(NT), 5, "0x40", 1),
        (MemoryHandle::D3d11Resource(NT), 6, "0x40", 1),
        (MemoryHandle::D3d11ResourceKmt(HANDLE), 7, "0x40", 1),
        (MemoryHandle::NvSciBuf(HANDLE), 8, "0x40", 0),
        (MemoryHandle::DmaBuf(file.as_fd()), 9, "fd", 0),
    ] {
        import(handle, ExternalMemoryFlags::empty())?;
        assert_calls([&format!(
            "cuImportExternalMemory(type {kind}, {object}, 256 bytes, flags {flags})"
        )]);
    }
    for bad in [
        NtObject::Handle(ptr::null_mut()),
        NtObject::Name(""),
        NtObject::Name("a\0b"),
    ] {
        assert_err!(
            import(MemoryHandle::OpaqueWin32(bad), Default::default()),
            Error::InvalidArgument { .. }
        );
    }
    let memory = import(
        MemoryHandle::OpaqueWin32(NT),
        ExternalMemoryFlags::DEDICATED,
    )?;
    let descriptor = ArrayDescriptor::new([8, 4], Format::U16);
    // SAFETY: nothing else uses the memory.
    let array = unsafe { memory.map_mipmapped_array(128, descriptor, 2) }?;
    assert_eq!((array.descriptor(), array.levels()), (descriptor, 2));
    assert_calls([
        "cuImportExternalMemory(type 2, 0x40, 256 bytes, flags 1)",
        "cuExternalMemoryGetMappedMipmappedArray(offset 128)",
    ]);
    Ok(())
}

fn every_kind_of_semaphore_handle_and_value() -> Outcome {
    use SemaphoreValue::{Binary, Counter, Key};

    let (stream, file) = (stream()?, tempfile::tempfile()?);
    // SAFETY: the emulator takes any fence.
    let (fence, quick) = unsafe {
        let fence = NvSciFence::borrow_raw(HANDLE)?;
        (fence, fence.without_buffer_sync())
    };
    let (fence, quick) = (
        SemaphoreValue::NvSciFence(fence),
        SemaphoreValue::NvSciFence(quick),
    );
    let key = |timeout| Key { key: 9, timeout };
    let (patient, hasty) = (key(None), key(Some(Duration::from_micros(1500))));
    for (handle, kind, object, value, sent, ms, [signal_flags, wait_flags]) in [
        (
            SemaphoreHandle::OpaqueFd(file.as_fd()),
            1,
            "fd",
            Binary,
            1,
            0,
            [0, 0],
        ),
        (
            SemaphoreHandle::OpaqueWin32(NT),
            2,
            "0x40",
            Binary,
            1,
            0,
            [0, 0],
        ),
        (
            SemaphoreHandle::OpaqueWin32Kmt(HANDLE),
            3,
            "0x40",
            Binary,
            1,
            0,
            [0, 0],
        ),
        (
            SemaphoreHandle::D3d12Fence(NtObject::Name("f")),
            4,
            "\"f\"",
            Counter(5),
            5,
            0,
            [0, 0],
        ),
        (
            SemaphoreHandle::D3d11Fence(NT),
            5,
            "0x40",
            Counter(6),
            6,
            0,
            [0, 0],
        ),
        (
            SemaphoreHandle::NvSciSync(HANDLE),
            6,
            "0x40",
            fence,
            0x40,
            0,
            [0, 0],
        ),
        (
            SemaphoreHandle::NvSciSync(HANDLE),
            6,
            "0x40",
            quick,
            0x40,
            0,
            [1, 2],
        ),
        (
            SemaphoreHandle::D3d11KeyedMutex(NT),
            7,
            "0x40",
            patient,
            9,
            u32::MAX,
            [0, 0],
        ),
        (
            SemaphoreHandle::D3d11KeyedMutexKmt(HANDLE),
            8,
            "0x40",
            hasty,
            9,
            2,
            [0, 0],
        ),
        (
            SemaphoreHandle::TimelineFd(file.as_fd()),
            9,
            "fd",
            Counter(1 << 40),
            1u64 << 40,
            0,
            [0, 0],
        ),
        (
            SemaphoreHandle::TimelineWin32(NT),
            10,
            "0x40",
            Counter(7),
            7,
            0,
            [0, 0],
        ),
    ] {
        // SAFETY: the emulator takes any handle, and the signal comes first.
        let semaphore = unsafe { ExternalSemaphore::import(stream.context(), handle) }?;
        stream.signal_semaphores(&[(&semaphore, value)])?;
        stream.wait_semaphores(&[(&semaphore, value)])?;
        assert_calls([
            &format!("cuImportExternalSemaphore(type {kind}, {object})"),
            &format!("cuSignalExternalSemaphoresAsync({sent:#x}, flags {signal_flags})"),
            &format!("cuWaitExternalSemaphoresAsync({sent:#x}, {ms} ms, flags {wait_flags})"),
        ]);
    }
    Ok(stream.synchronize_timeout(Duration::from_secs(5))?)
}

fn nvsci_attributes() -> Outcome {
    emulator().set_device_count(2);
    let device = Device::new(1)?;
    // SAFETY: the emulator takes any list.
    let write = |list, uses| unsafe { device.write_nvsci_sync_attributes(list, uses) };
    write(HANDLE, NvSciSyncUse::WAIT)?;
    assert_err!(
        write(HANDLE, NvSciSyncUse::empty()),
        Error::InvalidArgument { .. }
    );
    assert_err!(
        write(ptr::null_mut(), NvSciSyncUse::SIGNAL),
        Error::InvalidArgument { .. }
    );
    assert_calls(["cuDeviceGetNvSciSyncAttributes(0x40, device 1, flags 2)"]);
    Ok(())
}

fn direct3d() -> Outcome {
    emulator().set_device_count(2);
    emulator().add_graphics_image([4, 4], 1);
    let (stream, second) = (stream()?, Device::new(1)?);
    let context = stream.context();
    // SAFETY: the emulator knows the object, and takes any other handle.
    let mut resources = unsafe {
        assert_eq!(d3d9::adapter_device("DISPLAY1")?, second);
        assert_eq!(d3d10::adapter_device(HANDLE)?, second);
        assert_eq!(d3d11::adapter_device(HANDLE)?, second);
        assert_eq!(d3d9::devices(HANDLE, DeviceList::All)?, [second]);
        assert_eq!(d3d10::devices(HANDLE, DeviceList::CurrentFrame)?, [second]);
        assert_eq!(d3d11::devices(HANDLE, DeviceList::NextFrame)?, [second]);
        assert_err!(
            d3d11::register(context, ptr::null_mut(), ImageFlags::empty()),
            Error::InvalidArgument { .. }
        );
        [
            d3d9::register(context, OBJECT, ImageFlags::empty())?,
            d3d10::register(context, OBJECT, ImageFlags::SURFACE)?,
            d3d11::register(context, OBJECT, ImageFlags::TEXTURE_GATHER)?,
        ]
    };
    assert_err!(d3d9::adapter_device("a\0"), Error::InvalidArgument { .. });
    assert_calls([
        "cuD3D9GetDevice(\"DISPLAY1\")",
        "cuD3D10GetDevice(0x40)",
        "cuD3D11GetDevice(0x40)",
        "cuD3D9GetDevices(0x40, list 1)",
        "cuD3D10GetDevices(0x40, list 2)",
        "cuD3D11GetDevices(0x40, list 3)",
        "cuGraphicsD3D9RegisterResource(0x1, flags 0)",
        "cuGraphicsD3D10RegisterResource(0x1, flags 4)",
        "cuGraphicsD3D11RegisterResource(0x1, flags 8)",
    ]);
    let array = stream.with_all_mapped(&mut resources, |mapped| mapped[2].array(0, 0))??;
    assert_eq!(array.extent(), [4, 4].into());
    Ok(())
}

fn an_api_that_the_system_lacks_is_unsupported() -> Outcome {
    emulator().hide(Export::cu_d3d9_get_device);
    let error = assert_err!(d3d9::adapter_device("DISPLAY1"), Error::Unsupported { .. });
    assert!(error.to_string().contains("cuD3D9GetDevice"), "{error}");
    Ok(())
}

fn vdpau() -> Outcome {
    extern "C" fn get_proc_address(_: u32, _: u32, _: *mut *mut c_void) -> c_int {
        0
    }
    emulator().set_device_count(2);
    let surface = emulator().add_graphics_image([4, 4], 1);
    let function: vdpau::GetProcAddress = get_proc_address;
    // SAFETY: the emulator knows the surface, and takes any device.
    unsafe {
        let context = vdpau::VdpauDevice::borrow_raw(7, function)
            .create_context(ContextFlags::BLOCKING_SYNC)?;
        assert_eq!(context.device(), Device::new(1)?);
        vdpau::register_video_surface(&context, surface, MapAccess::ReadOnly)?;
        vdpau::register_output_surface(&context, surface, MapAccess::WriteDiscard)?;
    }
    assert_calls([
        &format!("cuVDPAUGetDevice(7, Some({function:?}))"),
        &format!("cuVDPAUCtxCreate_v2(flags 4, device 1, 7, Some({function:?}))"),
        "cuGraphicsVDPAURegisterVideoSurface(1, flags 1)",
        "cuGraphicsVDPAURegisterOutputSurface(1, flags 2)",
    ]);
    Ok(())
}

fn opengl_targets_and_devices() -> Outcome {
    let context = context()?;
    let error = assert_err!(
        opengl::devices(DeviceList::NextFrame),
        Error::InvalidArgument { .. }
    );
    assert!(error.to_string().contains("not current"), "{error}");
    let name = emulator().add_graphics_image([4, 4], 1);
    assert_eq!(opengl::devices(DeviceList::All)?, [context.device()]);
    emulator().fail_call(
        Some(Export::cu_gl_get_devices),
        0,
        CUresult::CUDA_ERROR_NO_DEVICE,
    );
    assert_eq!(opengl::devices(DeviceList::All)?, []);
    assert_calls(["cuGLGetDevices_v2(list 3)", "cuGLGetDevices_v2(list 1)"]);

    for (target, raw) in [
        (ImageTarget::Texture2D, 3553),
        (ImageTarget::Texture3D, 32879),
        (ImageTarget::Texture2DArray, 35866),
        (ImageTarget::TextureRectangle, 34037),
        (ImageTarget::TextureCubeMap, 34067),
        (ImageTarget::Renderbuffer, 36161),
    ] {
        // SAFETY: the emulator knows the image.
        unsafe {
            opengl::register_image(
                &context,
                name,
                target,
                MapAccess::WriteDiscard,
                ImageFlags::all(),
            )
        }?;
        assert_calls([&format!(
            "cuGraphicsGLRegisterImage(1, target {raw:#x}, flags 14)"
        )]);
    }
    Ok(())
}

fn egl_images_and_syncs() -> Outcome {
    let stream = stream()?;
    emulator().add_graphics_image([4, 2], 2);
    // SAFETY: the emulator knows the image, and takes any sync.
    let mut image = unsafe {
        let event = egl::event_from_sync(stream.context(), HANDLE, EventFlags::BLOCKING_SYNC)?;
        stream.wait(&event)?;
        let timed = egl::event_from_sync(stream.context(), HANDLE, EventFlags::TIMING);
        assert_err!(timed, Error::InvalidArgument { .. });
        egl::Image::register(stream.context(), OBJECT, MapAccess::WriteDiscard)?
    };
    assert_calls([
        "cuEventCreateFromEGLSync(0x40, flags 1)",
        "cuGraphicsEGLRegisterImage(0x1, flags 2)",
    ]);

    let (other, texels) = (cuda_tests::stream()?, stream.alloc_from_host(&[5u32, 6])?);
    image.with_frame(&stream, 0, 1, |frame| {
        let expected = egl::FrameFormat::new([2, 1], egl::ColorFormat::ABGR, Format::U8X4);
        assert_eq!(frame.format(), expected);
        other.copy_region(frame.region_mut(0)?, texels.region([2, 1])?)
    })??;
    assert!(
        other.is_complete()?,
        "other APIs could see the image unfinished"
    );
    let seen = image.with_frame(&stream, 0, 1, |frame| {
        stream.region_to_vec::<u32>(frame.region(0)?)
    })??;
    assert_eq!(seen, [5, 6]);
    Ok(())
}

tests![
    emulated every_kind_of_memory_handle,
    emulated every_kind_of_semaphore_handle_and_value,
    emulated nvsci_attributes,
    emulated direct3d,
    emulated an_api_that_the_system_lacks_is_unsupported,
    emulated vdpau,
    emulated opengl_targets_and_devices,
    emulated egl_images_and_syncs,
];
