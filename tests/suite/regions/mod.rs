//! Pitched memory, region copies and fills, arrays, textures and surfaces.

mod arrays;
mod batches;
mod calls;
mod checks;
mod model;
mod ordering;
mod pieces;
mod properties;
mod sparse;
mod textures;

use std::sync::Arc;

use cuda_driver::array::{Array, ArrayDescriptor, ArrayFlags, Format, Shape};
use cuda_driver::region::Region;
use cuda_driver::{Context, Pod, Result, Stream};
use cuda_sys::Export;

/// Runs `action`, which must call `export`.
#[track_caller]
fn calling<R>(export: Export, action: impl FnOnce() -> Result<R>) -> Result<R> {
    let before = cuda_tests::calls(export);
    let value = action()?;
    assert!(
        cuda_tests::calls(export) > before,
        "{export} was not called"
    );
    Ok(value)
}

fn new_array(context: &Arc<Context>, shape: impl Into<Shape>, format: Format) -> Result<Array> {
    Array::new(context, ArrayDescriptor::new(shape, format))
}

fn flagged(shape: impl Into<Shape>, format: Format, flags: ArrayFlags) -> ArrayDescriptor {
    ArrayDescriptor::new(shape, format).with_flags(flags)
}

/// Gives the array random elements, and returns them.
fn randomize<T: Pod>(stream: &Stream, array: &mut Array, seed: u64) -> Result<Vec<T>> {
    let extent = array.extent();
    let elements = cuda_tests::random(extent.to_array().iter().product(), seed);
    stream.copy_region(array.region_mut()?, Region::from_slice(&elements, extent)?)?;
    Ok(elements)
}

/// The box of size `extent` at `offset`, from packed elements of size `whole`.
fn cropped<T: Copy>(
    elements: &[T],
    whole: [usize; 3],
    offset: [usize; 3],
    extent: [usize; 3],
) -> Vec<T> {
    let index = |[x, y, z]: [usize; 3]| {
        ((offset[2] + z) * whole[1] + offset[1] + y) * whole[0] + offset[0] + x
    };
    positions(extent).map(|at| elements[index(at)]).collect()
}

/// In the order of memory.
fn positions([width, height, depth]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..depth).flat_map(move |z| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y, z])))
}
