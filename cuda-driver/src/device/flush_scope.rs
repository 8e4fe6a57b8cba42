use cuda_sys::CUflushGPUDirectRDMAWritesScope;

raw_enum! {
    /// Who sees GPUDirect writes after [`flush_gpudirect_writes`](crate::Context::flush_gpudirect_writes).
    pub enum FlushScope: CUflushGPUDirectRDMAWritesScope {
        /// The device that owns the memory.
        Owner = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER,
        /// Every device.
        AllDevices = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES,
    }
}
