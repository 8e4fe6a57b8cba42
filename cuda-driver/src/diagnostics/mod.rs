//! The profiler's range, core dumps and the driver's log.
