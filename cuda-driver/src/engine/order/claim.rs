//! Accesses that last across a wait on the host, and so cannot hold the allocation's lock.

use std::sync::{Arc, MutexGuard};

use super::{Access, Marker, Record};
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::base::sync::{lock, wait};
use crate::engine::context::Hold;
use crate::engine::resource::Allocation;

#[derive(Clone, Copy)]
pub(crate) enum Claimant {
    /// The user's code decides when it ends, so a conflicting operation gets `Busy`.
    Guard,
    /// A blocking copy ends by itself, so a conflicting operation waits.
    Transfer,
    /// A lent pointer. Device work is ordered around it, and a conflicting guard gets `Busy`.
    Scope,
}

#[derive(Default)]
pub(super) struct Claims {
    /// By claimant, then by access.
    counts: [[usize; 2]; 3],
    has_waiter: bool,
    bar: Option<Bar>,
}

/// Why no stream, and no host access, may use the memory.
#[derive(Clone, Copy)]
enum Bar {
    /// It was lent for a scope, which has ended.
    Revoked,
    /// It exists only while its graph runs.
    GraphOnly,
}

impl Bar {
    #[cold]
    fn error(self) -> Error {
        Error::invalid(match self {
            Self::Revoked => "this memory was registered or mapped for a scope that has ended",
            Self::GraphOnly => "only the nodes of the graph that allocates this memory can use it",
        })
    }
}

impl Claims {
    #[inline]
    fn conflict(&self, claimant: Claimant, access: Access) -> bool {
        let [readers, writers] = self.counts[claimant as usize];
        writers != 0 || (access == Access::Write && readers != 0)
    }

    /// Whether the access can go ahead now, as opposed to after a transfer.
    #[inline]
    pub(super) fn admit(&self, access: Access) -> Result<bool> {
        if let Some(bar) = self.bar {
            return Err(bar.error());
        }
        if self.conflict(Claimant::Guard, access) {
            let reason = "the host is accessing this memory through a guard";
            return Err(Error::Busy { reason });
        }
        Ok(!self.conflict(Claimant::Transfer, access))
    }
}

impl Allocation {
    /// Locks the record once no transfer conflicts. No other record may be locked.
    pub(super) fn admit(&self, access: Access) -> Result<MutexGuard<'_, Record>> {
        let mut record = lock(&self.record);
        while !record.claims.admit(access)? {
            record.claims.has_waiter = true;
            record = wait(&self.claim_ended, record);
        }
        Ok(record)
    }

    /// Waits for the queued work that conflicts with `access`, and keeps more from being queued.
    pub(crate) fn claim(self: &Arc<Self>, claimant: Claimant, access: Access) -> Result<Claim> {
        let hold = self.context.anchor.hold()?;
        let mut record = self.admit(access)?;
        if matches!(claimant, Claimant::Guard) && record.claims.conflict(Claimant::Scope, access) {
            let reason = "a pointer to this memory is lent to another library";
            return Err(Error::Busy { reason });
        }
        let markers = record.markers(access)?;
        let claim = Claim::new(self, &mut record, claimant, access, hold);
        drop(record);
        markers.iter().try_for_each(Marker::synchronize)?;
        Ok(claim)
    }

    pub(crate) fn confine_to_graph(&self) {
        lock(&self.record).claims.bar = Some(Bar::GraphOnly);
    }

    /// Fails for memory that was revoked, or is confined to a graph.
    pub(crate) fn ensure_open_to_streams(&self) -> Result<()> {
        lock(&self.record)
            .claims
            .bar
            .map_or(Ok(()), |bar| Err(bar.error()))
    }

    /// Whether other code has the pointer.
    pub(crate) fn is_lent(&self) -> bool {
        lock(&self.record)
            .claims
            .conflict(Claimant::Scope, Access::Write)
    }

    /// Refuses all later use, also by the graphs and textures that share it, and gives the points
    /// at which earlier use is over. Guards that were forgotten do not stand in its way.
    pub(crate) fn revoke(&self) -> Result<Vec<Marker>> {
        let mut record = lock(&self.record);
        record.watchers.wake();
        record.claims.bar = Some(Bar::Revoked);
        let ends_by_itself = [Claimant::Transfer, Claimant::Scope];
        while ends_by_itself
            .iter()
            .any(|&claimant| record.claims.conflict(claimant, Access::Write))
        {
            record.claims.has_waiter = true;
            record = wait(&self.claim_ended, record);
        }
        record.markers(Access::Write)
    }

    /// Keeps conflicting guards away while other code has the pointer.
    pub(crate) fn open_scope(self: &Arc<Self>, access: Access) -> Result<Claim> {
        let hold = self.context.anchor.hold()?;
        Ok(Claim::new(
            self,
            &mut *self.admit(access)?,
            Claimant::Scope,
            access,
            hold,
        ))
    }
}

/// Keeps conflicting work off an allocation, and its context from being reset.
pub(crate) struct Claim {
    allocation: Arc<Allocation>,
    claimant: Claimant,
    access: Access,
    _hold: Hold,
}

impl Claim {
    pub(super) fn new(
        allocation: &Arc<Allocation>,
        record: &mut Record,
        claimant: Claimant,
        access: Access,
        hold: Hold,
    ) -> Self {
        record.watchers.wake();
        record.claims.counts[claimant as usize][access as usize] += 1;
        Self {
            allocation: allocation.clone(),
            claimant,
            access,
            _hold: hold,
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if process::is_forked() {
            return;
        }
        let claims = &mut lock(&self.allocation.record).claims;
        claims.counts[self.claimant as usize][self.access as usize] -= 1;
        if std::mem::take(&mut claims.has_waiter) {
            self.allocation.claim_ended.notify_all();
        }
    }
}
