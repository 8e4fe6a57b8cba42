//! Claims: accesses that last while the host waits or the user's code runs, and so cannot hold the
//! histories' lock for their whole length.

use std::sync::Arc;

use super::history_lock::{Histories, HistoryGuard};
use super::{Access, Usage, Use};
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::engine::context::Hold;
use crate::engine::resource::Resource;

#[derive(Clone, Copy)]
pub(crate) enum Claimant {
    /// The user's code decides when it ends, so a conflicting operation gets `Busy`.
    Guard,
    /// A call of ours, such as a blocking copy. It ends by itself, so a conflicting operation waits.
    Call,
    /// The driver is looking at the memory. A conflicting guard gets `Busy`.
    Scope,
    /// A lent pointer. A conflicting guard, graph or batch gets `Busy`.
    Lent,
}

const LENT: Error = Error::Busy {
    reason: "a pointer to this memory is lent to another library",
};

#[derive(Default)]
pub(super) struct Claims {
    /// By claimant, then by access.
    counts: [[u32; 2]; 4],
    refusal: Option<Refusal>,
}

/// Why no stream, and no host access, may use a resource.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Refusal {
    /// It was lent for a scope, which has ended.
    Revoked,
    /// It exists only while its graph runs.
    GraphOnly,
    /// It is a temporary of a capture, in memory that other graphs may be using.
    SharedTemporary,
    /// It was borrowed on a stream that is being captured, and has its values only in a replay.
    Captured,
}

impl Refusal {
    #[cold]
    pub(crate) fn error(self) -> Error {
        Error::invalid(match self {
            Self::Revoked => {
                "this memory was registered, mapped or borrowed for a scope that has ended"
            }
            Self::GraphOnly => "only the nodes of the graph that allocates this memory can use it",
            Self::SharedTemporary => {
                "a capture that shares its temporaries has allocated this memory, so only its own streams can use it"
            }
            Self::Captured => {
                "this memory was borrowed during another library's capture, whose replays would lack work on other streams; use the stream that it was borrowed on"
            }
        })
    }
}

impl Claims {
    #[inline]
    pub(super) fn are_none(&self) -> bool {
        self.counts == [[0; 2]; 4] && self.refusal.is_none()
    }

    #[inline]
    fn conflict(&self, claimant: Claimant, access: Access) -> bool {
        let counts = &self.counts[claimant as usize];
        let is_held = |held: Access| counts[held as usize] != 0 && access.conflicts_with(held);
        is_held(Access::Read) || is_held(Access::Write)
    }

    /// For a graph or batch.
    #[inline]
    pub(super) fn ensure_not_lent(&self, access: Access) -> Result<()> {
        if self.conflict(Claimant::Lent, access) {
            return Err(LENT);
        }
        Ok(())
    }

    fn is_in_scope(&self, access: Access) -> bool {
        self.conflict(Claimant::Scope, access) || self.conflict(Claimant::Lent, access)
    }

    /// Whether the access can go ahead now. `false` means that it must wait for another call to
    /// end.
    #[inline]
    pub(super) fn admit(&self, access: Access) -> Result<bool> {
        if let Some(refusal) = self.refusal {
            return Err(refusal.error());
        }
        if self.conflict(Claimant::Guard, access) {
            let reason = "the host is accessing this memory through a guard";
            return Err(Error::Busy { reason });
        }
        Ok(!self.conflict(Claimant::Call, access))
    }
}

impl Histories<'_> {
    pub(super) fn add_claim(&mut self, usage: Usage<'_>, claimant: Claimant) {
        self.of(usage.resource).claims.counts[claimant as usize][usage.access as usize] += 1;
    }

    pub(super) fn end_claim(&mut self, usage: Usage<'_>, claimant: Claimant) {
        self.of(usage.resource).claims.counts[claimant as usize][usage.access as usize] -= 1;
        self.wake_waiters(usage.resource.context());
    }
}

impl Resource {
    /// Locks the history once no other call's claim conflicts.
    pub(super) fn admit(&self, access: Access) -> Result<HistoryGuard<'_>> {
        let mut history = self.history();
        while !history.claims.admit(access)? {
            history = history.wait_for_a_claim();
        }
        Ok(history)
    }

    /// Waits for the queued work that conflicts with `access`, and keeps more from being queued.
    pub(crate) fn claim(self: &Arc<Self>, claimant: Claimant, access: Access) -> Result<Claim> {
        let hold = self.context().core.hold()?;
        let mut history = self.admit(access)?;
        if matches!(claimant, Claimant::Guard) && history.claims.is_in_scope(access) {
            return Err(LENT);
        }
        let unfinished = history.unfinished(access);
        let usage = Usage::new(self, access);
        let claim = Claim::new(&mut history.histories, usage, claimant, hold);
        drop(history);
        unfinished.iter().try_for_each(Use::synchronize)?;
        Ok(claim)
    }

    pub(crate) fn refuse(&self, refusal: Option<Refusal>) {
        self.history().claims.refusal = refusal;
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        self.history().claims.refusal
    }

    /// Fails for memory that was revoked, or is confined to a graph. A shared temporary passes,
    /// because a graph that uses one cannot be launched unless its capture has ended successfully.
    pub(crate) fn ensure_open_to_streams(&self) -> Result<()> {
        match self.refusal() {
            None | Some(Refusal::SharedTemporary) => Ok(()),
            Some(refusal) => Err(refusal.error()),
        }
    }

    /// Whether other code has the pointer.
    pub(crate) fn is_lent(&self) -> bool {
        let claims = &self.history().claims;
        claims.conflict(Claimant::Lent, Access::Write)
    }

    /// Refuses all later use, also by the graphs and textures that share it, and gives the earlier
    /// work that may be unfinished. Guards that were forgotten do not stand in its way.
    pub(crate) fn revoke(&self) -> Vec<Use> {
        let mut history = self.history();
        history.claims.refusal = Some(Refusal::Revoked);
        let ends_by_itself = [Claimant::Call, Claimant::Scope, Claimant::Lent];
        while ends_by_itself
            .iter()
            .any(|&claimant| history.claims.conflict(claimant, Access::Write))
        {
            history = history.wait_for_a_claim();
        }
        history.unfinished(Access::Write)
    }

    /// Keeps conflicting guards away while the driver looks at the memory.
    pub(crate) fn open_scope(self: &Arc<Self>, access: Access) -> Result<Claim> {
        self.claim_without_waiting(Claimant::Scope, access)
    }

    /// Keeps conflicting guards, graphs and batches away while other code has the pointer.
    pub(crate) fn lend(self: &Arc<Self>, access: Access) -> Result<Claim> {
        self.claim_without_waiting(Claimant::Lent, access)
    }

    fn claim_without_waiting(
        self: &Arc<Self>,
        claimant: Claimant,
        access: Access,
    ) -> Result<Claim> {
        let hold = self.context().core.hold()?;
        let mut history = match self.refusal() {
            // The submission that follows refuses every stream but a capture's.
            Some(Refusal::SharedTemporary | Refusal::Captured) => self.history(),
            _ => self.admit(access)?,
        };
        let histories = &mut history.histories;
        let usage = Usage::new(self, access);
        Ok(Claim::new(histories, usage, claimant, hold))
    }
}

/// Keeps conflicting work off a resource, and its context from being reset.
pub(crate) struct Claim {
    // This field must drop before the resource. Dropping the resource may end the context, which
    // would wait for this hold.
    _hold: Hold,
    resource: Arc<Resource>,
    claimant: Claimant,
    access: Access,
}

impl Claim {
    fn new(
        histories: &mut Histories<'_>,
        usage: Usage<'_>,
        claimant: Claimant,
        hold: Hold,
    ) -> Self {
        histories.add_claim(usage, claimant);
        Self {
            _hold: hold,
            resource: usage.resource.clone(),
            claimant,
            access: usage.access,
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !process::is_forked() {
            let usage = Usage::new(&self.resource, self.access);
            let histories = &mut self.resource.history().histories;
            histories.end_claim(usage, self.claimant);
        }
    }
}
