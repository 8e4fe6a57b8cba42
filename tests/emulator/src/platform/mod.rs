//! Settings, stream memory operations, green contexts, tensor maps and diagnostics.

mod affinity;
mod barriers;
mod context_settings;
mod core_dump;
mod green;
mod log;
mod lookup;
mod mem_ops;
mod sm_set;
mod stream_settings;
mod tensor_map;

pub use tensor_map::TensorMap;
