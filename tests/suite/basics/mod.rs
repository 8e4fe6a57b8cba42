//! Loading, handles, ordering, the allocator and transfers.
