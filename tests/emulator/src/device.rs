//! Starting the driver, and the devices' properties.

use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_uint};

use cuda_sys::{CUdevice, CUdevice_attribute as Attribute, CUresult, CUuuid};

use crate::Emulator;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, lock, put};

/// Where the test's devices differ from the default.
#[derive(Default)]
struct Overrides {
    attributes: HashMap<Attribute, c_int>,
    luid: Option<[u8; 8]>,
}

/// # Imitating other devices
impl Emulator {
    /// Makes every device report `value` for `attribute`, to test code for other hardware.
    pub fn set_attribute(self, attribute: Attribute, value: c_int) {
        lock()
            .area::<Overrides>()
            .attributes
            .insert(attribute, value);
    }

    /// Makes the devices the nodes of one adapter with this LUID, as under Windows.
    pub fn set_luid(self, luid: [u8; 8]) {
        lock().area::<Overrides>().luid = Some(luid);
    }
}

impl State {
    pub(crate) fn ensure_device(&self, device: CUdevice) -> Answer {
        let exists = usize::try_from(device).is_ok_and(|index| index < self.settings.device_count);
        ensure(exists, CUresult::CUDA_ERROR_INVALID_DEVICE)
    }
}

/// Writes as much of `text` as fits in `capacity` bytes, with a NUL.
///
/// # Safety
/// `output` is null, or valid for `capacity` bytes.
pub(crate) unsafe fn put_text(output: *mut c_char, capacity: c_int, text: &str) -> Answer {
    ensure(!output.is_null() && capacity > 0, INVALID_VALUE)?;
    let len = text.len().min(capacity as usize - 1);
    // SAFETY: the caller's promise, and `len` leaves room for the NUL.
    unsafe {
        output.copy_from_nonoverlapping(text.as_ptr().cast(), len);
        put(output.add(len), 0)
    }
}

impl Call {
    pub(crate) fn cu_init(&mut self, flags: c_uint) -> Answer {
        ensure(flags == 0, INVALID_VALUE)?;
        ensure(
            self.settings.device_count != 0,
            CUresult::CUDA_ERROR_NO_DEVICE,
        )?;
        self.initialised = true;
        Ok(())
    }

    pub(crate) unsafe fn cu_driver_get_version(&mut self, version: *mut c_int) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(version, self.settings.version.as_raw() as c_int) }
    }

    pub(crate) unsafe fn cu_device_get_count(&mut self, count: *mut c_int) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(count, self.settings.device_count as c_int) }
    }

    pub(crate) unsafe fn cu_device_get(&mut self, device: *mut CUdevice, ordinal: c_int) -> Answer {
        self.ensure_device(ordinal)?;
        // SAFETY: the API's contract.
        unsafe { put(device, ordinal) }
    }

    pub(crate) unsafe fn cu_device_get_name(
        &mut self,
        name: *mut c_char,
        len: c_int,
        device: CUdevice,
    ) -> Answer {
        self.ensure_device(device)?;
        // SAFETY: the API's contract.
        unsafe { put_text(name, len, "Emulated GPU") }
    }

    pub(crate) unsafe fn cu_device_get_uuid(
        &mut self,
        uuid: *mut CUuuid,
        device: CUdevice,
    ) -> Answer {
        self.ensure_device(device)?;
        let mut bytes = *b"cuda-emulator\0\0\0";
        bytes[15] = device as u8;
        // SAFETY: the API's contract.
        unsafe {
            put(
                uuid,
                CUuuid {
                    bytes: bytemuck::cast(bytes),
                },
            )
        }
    }

    pub(crate) unsafe fn cu_device_get_luid(
        &mut self,
        luid: *mut c_char,
        node_mask: *mut c_uint,
        device: CUdevice,
    ) -> Answer {
        self.ensure_device(device)?;
        let bytes = self.area::<Overrides>().luid.ok_or(NOT_SUPPORTED)?;
        // SAFETY: the API's contract.
        unsafe { put(luid.cast(), bytes).and(put(node_mask, 1 << device)) }
    }

    pub(crate) unsafe fn cu_device_total_mem(
        &mut self,
        bytes: *mut usize,
        device: CUdevice,
    ) -> Answer {
        self.ensure_device(device)?;
        // SAFETY: the API's contract.
        unsafe { put(bytes, self.settings.device_memory) }
    }

    pub(crate) unsafe fn cu_device_get_attribute(
        &mut self,
        value: *mut c_int,
        attribute: Attribute,
        device: CUdevice,
    ) -> Answer {
        self.ensure_device(device)?;
        // SAFETY: the API's contract.
        unsafe { put(value, self.attribute(attribute, device)?) }
    }
}

impl State {
    /// The limits are an H100's. A capability that is not modelled is absent.
    pub(crate) fn attribute(&mut self, attribute: Attribute, device: CUdevice) -> Answer<c_int> {
        ensure(
            (1..Attribute::CU_DEVICE_ATTRIBUTE_MAX.0).contains(&attribute.0),
            INVALID_VALUE,
        )?;
        if let Some(&value) = self.area::<Overrides>().attributes.get(&attribute) {
            return Ok(value);
        }
        if let Some(&(_, value)) = LIMITS.iter().find(|(known, _)| *known == attribute) {
            return Ok(value);
        }
        let since = CAPABILITIES.iter().find(|(known, _)| *known == attribute);
        match since {
            Some(&(_, since)) if since > self.settings.version.as_raw() => Err(INVALID_VALUE),
            Some(_) => Ok(1),
            None if attribute == Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => Ok(device + 1),
            None => Ok(0),
        }
    }
}

macro_rules! table {
    ($($name:ident = $value:expr,)*) => { &[$((Attribute::$name, $value)),*] };
}

const LIMITS: &[(Attribute, c_int)] = table! {
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1024,
    CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X = 1024,
    CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y = 1024,
    CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z = 64,
    CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X = c_int::MAX,
    CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y = 65535,
    CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z = 65535,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK = 49152,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 232_448,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 233_472,
    CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK = 1024,
    CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY = 65536,
    CU_DEVICE_ATTRIBUTE_WARP_SIZE = 32,
    CU_DEVICE_ATTRIBUTE_MAX_PITCH = c_int::MAX,
    CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK = 65536,
    CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR = 65536,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 132,
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 2048,
    CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR = 32,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 9,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 0,
    CU_DEVICE_ATTRIBUTE_CLOCK_RATE = 1_980_000,
    CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE = 2_619_000,
    CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH = 5120,
    CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 52_428_800,
    CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE = 32_768_000,
    CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE = 134_217_728,
    CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT = 3,
    CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT = 512,
    CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT = 32,
    CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT = 512,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH = 131_072,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH = 131_072,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT = 65536,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH = 16384,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT = 16384,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH = 16384,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH = 32768,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_LAYERS = 2048,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH = 32768,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT = 32768,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS = 2048,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH = 131_072,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT = 65000,
    CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH = 2_097_120,
    CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES = 1,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS = 1,
    CU_DEVICE_ATTRIBUTE_NUMA_ID = -1,
    CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID = -1,
};

/// Each with the driver version that first knows it.
const CAPABILITIES: &[(Attribute, u32)] = table! {
    CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING = 0,
    CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS = 0,
    CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY = 0,
    CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED = 0,
    CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY = 0,
    CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS = 0,
    CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH = 0,
    CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED = 0,
    CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM = 0,
    CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 0,
    CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED = 0,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED = 0,
    CU_DEVICE_ATTRIBUTE_GENERIC_COMPRESSION_SUPPORTED = 0,
    CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED = 11070,
    CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED = 11010,
    CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 11020,
    CU_DEVICE_ATTRIBUTE_TIMELINE_SEMAPHORE_INTEROP_SUPPORTED = 11020,
    CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED = 11060,
    CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS = 11070,
    CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR = 11070,
    CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH = 11080,
    CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED = 12000,
    CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED = 12000,
    CU_DEVICE_ATTRIBUTE_UNIFIED_FUNCTION_POINTERS = 12000,
    CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 12090,
    CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED = 12090,
    CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED = 13000,
    CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 13000,
};
