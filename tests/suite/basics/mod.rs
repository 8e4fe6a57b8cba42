//! Loading, handles, ordering, the allocator and transfers.

mod transfers;
