//! The layout kernels of cuda-tensor.
//!
//! Each reads the arguments that its CUDA source does, and traps unless the grid covers the work
//! and the divisors are right, so that a wrong plan fails here as it would on a GPU.

mod cast;
mod copy;
mod float8;
mod walk;

use std::rc::Rc;

use crate::kernel::launch::HostFunction;

pub(super) fn find(name: &str) -> Option<HostFunction> {
    let name = name.strip_prefix("cuda_tensor_")?;
    let parts: Vec<_> = name.split('_').collect();
    let numbers: Vec<usize> = parts.iter().filter_map(|part| part.parse().ok()).collect();
    Some(match (&parts[..], &numbers[..]) {
        (["copy", ..], &[word]) => Rc::new(move |launch| copy::general(launch, word)),
        (["fill", ..], &[word]) => Rc::new(move |launch| copy::fill(launch, word)),
        (["rows", ..], &[unit]) => Rc::new(move |launch| copy::rows(launch, unit)),
        (["tiles", ..], &[word]) => Rc::new(move |launch| copy::tiles(launch, word)),
        (&[way @ ("split" | "merge"), ..], &[element, count]) => {
            let splits = way == "split";
            Rc::new(move |launch| copy::channels(launch, splits, element, count))
        }
        (["transpose", ..], &[element, word, width, height]) => {
            Rc::new(move |launch| copy::transpose(launch, element, word, [width, height]))
        }
        (["cast"], []) => Rc::new(cast::any),
        (["cast", from, to], []) => {
            let (from, to) = (cast::Type::named(from)?, cast::Type::named(to)?);
            Rc::new(move |launch| cast::wide(launch, to, from))
        }
        _ => return None,
    })
}
