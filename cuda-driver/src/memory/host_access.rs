//! What the host must hold while it touches memory that devices use too.

use std::sync::{Arc, OnceLock};

use cuda_sys::{CUdeviceptr, CUmemAttach_flags as Attach, CUstream};

use crate::base::call::Handle;
use crate::base::error::{Result, log_drop_failure};
use crate::base::process;
use crate::base::user_code;
use crate::device::{Device, attribute};
use crate::engine::context::Context;
use crate::engine::order::{Access, Claim, Claimant};
use crate::engine::resource::{MemoryKind, Resource};

/// Lets the host access an allocation, and keeps conflicting work off it.
pub(crate) struct HostClaim {
    claim: Option<Claim>,
    /// A managed block that was taken from the devices, and must go back before the claim ends.
    attached: Option<(Arc<Context>, CUdeviceptr)>,
}

/// Has no other work, so waiting for an attachment waits for nothing else.
struct AttachStream(Handle<CUstream>);

/// Whether the host may touch managed memory while kernels run. Any device may be running them.
pub(crate) fn is_always_accessible() -> Result<bool> {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    if let Some(&answer) = ANSWER.get() {
        return Ok(answer);
    }
    let mut answer = true;
    for device in Device::all()? {
        answer &= device.attribute(attribute::CONCURRENT_MANAGED_ACCESS)?
            || !device.attribute(attribute::MANAGED_MEMORY)?;
    }
    Ok(*ANSWER.get_or_init(|| answer))
}

impl Resource {
    /// Waits for the work that conflicts with `access`, and makes it safe for the host.
    pub(crate) fn claim_for_host(self: &Arc<Self>, access: Access) -> Result<HostClaim> {
        process::ensure_callable()?;
        let must_attach =
            self.kind() == MemoryKind::Managed && self.bytes() != 0 && !is_always_accessible()?;
        // While it is attached to the host, a device may not even read it.
        let access = if must_attach { Access::Write } else { access };
        let claim = Some(self.claim(Claimant::Guard, access)?);
        let attached = must_attach.then(|| (self.context().clone(), self.address()));
        let claim = HostClaim { claim, attached };
        if must_attach {
            // SAFETY: the block is managed, and the claim keeps it alive and all work off it.
            unsafe { attach(self.context(), self.address(), Attach::CU_MEM_ATTACH_HOST) }?;
        }
        Ok(claim)
    }
}

/// # Safety
/// `block` starts a live managed allocation that no work uses.
unsafe fn attach(context: &Context, block: CUdeviceptr, to: Attach) -> Result<()> {
    let active = context.enter_relaxed()?;
    let stream = context
        .extension(|| context.internal_stream(&active).map(AttachStream))?
        .0
        .get();
    // SAFETY: the caller's promise, and the stream lives as long as the context.
    unsafe {
        call!(cu_stream_attach_mem_async(stream, block, 0, to.0))?;
        call!(cu_stream_synchronize(stream))
    }
}

impl Drop for HostClaim {
    fn drop(&mut self) {
        if let Some((context, block)) = self.attached.take() {
            let claim = self.claim.take();
            user_code::run_drop(move || {
                // SAFETY: the claim keeps the block alive and all work off it.
                let returned = unsafe { attach(&context, block, Attach::CU_MEM_ATTACH_GLOBAL) };
                log_drop_failure("the host's hold on managed memory", returned);
                drop(claim);
            });
        }
    }
}
