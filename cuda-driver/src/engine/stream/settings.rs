//! What can be read and tuned in a stream.

use cuda_sys::{
    CUlaunchMemSyncDomain, CUstreamAttrID as Id, CUstreamAttrValue, CUsynchronizationPolicy,
    Version,
};

use crate::base::error::{Error, Result};
use crate::engine::stream::{NON_BLOCKING, Stream};

raw_enum! {
    /// What a thread does while it waits for a stream.
    pub enum WaitPolicy: CUsynchronizationPolicy {
        /// The driver chooses.
        Auto = CU_SYNC_POLICY_AUTO,
        /// It spins, which ends the wait soonest.
        Spin = CU_SYNC_POLICY_SPIN,
        /// It yields to other threads.
        Yield = CU_SYNC_POLICY_YIELD,
        /// It sleeps.
        Block = CU_SYNC_POLICY_BLOCKING_SYNC,
    }
}

raw_enum! {
    /// The memory synchronization domain of a kernel. From compute capability 9.0, a kernel's
    /// memory fences wait only for writes in its own domain.
    #[derive(Default)]
    pub enum MemoryDomain: CUlaunchMemSyncDomain {
        /// For kernels that work on local memory.
        #[default]
        Default = CU_LAUNCH_MEM_SYNC_DOMAIN_DEFAULT,
        /// For kernels that write to other devices, and would slow the others' fences.
        Remote = CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE,
    }
}

impl MemoryDomain {
    fn attribute() -> Result<Id> {
        Error::require_driver("a memory domain", Version::new(12, 0))?;
        Ok(Id::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN)
    }
}

/// # Settings
impl Stream {
    /// The id that profilers show for the stream. It is never reused within the process. Needs CUDA
    /// 12.0.
    #[doc(alias = "cuStreamGetId")]
    pub fn id(&self) -> Result<u64> {
        let _active = self.context().enter()?;
        let mut id = 0;
        // SAFETY: the stream is alive, and the pointer is valid for the write.
        unsafe { call!(cu_stream_get_id(self.queue().raw(), &mut id)) }?;
        Ok(id)
    }

    /// Whether the stream synchronizes with the [legacy stream](Self::legacy). This is false for
    /// every stream that this crate creates.
    #[doc(alias = "cuStreamGetFlags")]
    pub fn is_blocking(&self) -> Result<bool> {
        let _active = self.context().enter()?;
        let mut flags = 0;
        // SAFETY: the stream is alive, and the pointer is valid for the write.
        unsafe { call!(cu_stream_get_flags(self.queue().raw(), &mut flags)) }?;
        Ok(flags & NON_BLOCKING == 0)
    }

    /// How a thread waits in [`synchronize`](Self::synchronize). It is `None` until a policy is
    /// set, and the [context's flags](crate::ContextFlags) then decide.
    #[doc(alias = "cuStreamGetAttribute")]
    pub fn wait_policy(&self) -> Result<Option<WaitPolicy>> {
        let value = self.setting(Id::CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY)?;
        // SAFETY: the member of that attribute.
        match unsafe { value.syncPolicy } {
            CUsynchronizationPolicy(0 | u32::MAX) => Ok(None),
            policy => WaitPolicy::from_raw(policy).map(Some),
        }
    }

    /// Sets what a thread does in [`synchronize`](Self::synchronize).
    #[doc(alias = "cuStreamSetAttribute")]
    pub fn set_wait_policy(&self, policy: WaitPolicy) -> Result<()> {
        self.change_setting(Id::CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY, |value| {
            value.syncPolicy = policy.to_raw();
        })
    }

    /// The [`MemoryDomain`] of the stream's kernels. Needs CUDA 12.0.
    #[doc(alias = "cuStreamGetAttribute")]
    pub fn memory_domain(&self) -> Result<MemoryDomain> {
        let value = self.setting(MemoryDomain::attribute()?)?;
        // SAFETY: the member of that attribute.
        MemoryDomain::from_raw(unsafe { value.memSyncDomain })
    }

    /// Sets the [`MemoryDomain`] of the stream's later kernels. Needs CUDA 12.0.
    #[doc(alias = "cuStreamSetAttribute")]
    pub fn set_memory_domain(&self, domain: MemoryDomain) -> Result<()> {
        self.change_setting(MemoryDomain::attribute()?, |value| {
            value.memSyncDomain = domain.to_raw();
        })
    }

    /// Copies the settings of `src` to this stream.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if it belongs to another context.
    #[doc(alias = "cuStreamCopyAttributes")]
    pub fn copy_settings_from(&self, src: &Self) -> Result<()> {
        let _active = self.context().enter()?;
        self.context()
            .ensure_same(src.context(), "the two streams")?;
        let (dst, src) = (self.queue().raw(), src.queue().raw());
        // SAFETY: both streams are alive.
        unsafe { call!(cu_stream_copy_attributes(dst, src)) }
    }

    pub(crate) fn setting(&self, id: Id) -> Result<CUstreamAttrValue> {
        let _active = self.context().enter()?;
        let (stream, mut value) = (self.queue().raw(), CUstreamAttrValue::default());
        // SAFETY: the stream is alive, and the pointer is valid for the write.
        unsafe { call!(cu_stream_get_attribute(stream, id, &mut value)) }?;
        Ok(value)
    }

    pub(crate) fn change_setting(
        &self,
        id: Id,
        write: impl FnOnce(&mut CUstreamAttrValue),
    ) -> Result<()> {
        let _active = self.context().enter()?;
        let mut value = CUstreamAttrValue::default();
        write(&mut value);
        // SAFETY: the stream is alive, and the union is initialised.
        unsafe { call!(cu_stream_set_attribute(self.queue().raw(), id, &value)) }
    }
}
