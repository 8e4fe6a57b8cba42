//! Kernels that load and store through tensor maps.

use std::time::Duration;

use anyhow::Result;
use cuda_driver::tensor_map::{DataType, Fill, Swizzle, TensorMap};
use cuda_driver::{DeviceBuffer, Function, LaunchConfig, Module, Stream};
use cuda_emulator::{Fault, Launch};
use cuda_tensor::TensorView;
use cuda_tests::{Outcome, Stall, context, emulator, on_gpu, stream, tests};

use super::tensor_map_rules::require_tensor_maps;

/// The address of the element at `at`, unless that is outside the tensor.
fn element(map: &cuda_emulator::TensorMap, at: &[i32]) -> Option<u64> {
    at.iter()
        .enumerate()
        .try_fold(map.address, |address, (axis, &index)| {
            let index = u32::try_from(index)
                .ok()
                .filter(|&index| index < map.extents[axis])?;
            Some(address + u64::from(index) * map.strides[axis])
        })
}

/// The coordinates of a tile's elements, in their order in shared memory.
fn tile(map: &cuda_emulator::TensorMap, x: i32, y: i32) -> Vec<Vec<i32>> {
    let (width, height) = (i32::from(map.tile[0]), i32::from(map.tile[1]));
    let rows = (y..y + height).step_by(map.steps[1].into());
    let plain: Vec<_> = rows
        .flat_map(|y| (x..x + width).map(move |x| vec![x, y]))
        .collect();
    let mask = (1 << map.swizzle) - 1;
    let swizzled = (0..plain.len()).map(|word| word ^ ((word >> 5 & mask) << 2));
    swizzled.map(|word| plain[word].clone()).collect()
}

fn pixels(map: &cuda_emulator::TensorMap, w: i32, h: i32) -> Vec<Vec<i32>> {
    let first = i32::from(map.lower[0]);
    let width = map.extents[1] as i32 + i32::from(map.upper[0]) - first;
    let places = (w - first..).take(map.tile[1].into());
    let channels =
        |at| (0..map.tile[0].into()).map(move |c| vec![c, first + at % width, h + at / width, 0]);
    places.flat_map(channels).collect()
}

fn emulate_load(
    launch: &mut Launch<'_, '_>,
    order: fn(&cuda_emulator::TensorMap, i32, i32) -> Vec<Vec<i32>>,
) -> Result<(), Fault> {
    let (map, out): (_, u64) = (launch.tensor_map(0)?, launch.argument(3)?);
    let outside = if map.fill == 0 { 0 } else { f32::NAN.to_bits() };
    let mut words = Vec::new();
    for at in order(&map, launch.argument(1)?, launch.argument(2)?) {
        words.push(element(&map, &at).map_or(Ok(outside), |at| Ok(launch.read(at, 1)?[0]))?);
    }
    launch.slice_mut(out, words.len())?.copy_from_slice(&words);
    Ok(())
}

fn emulate_store(launch: &mut Launch<'_, '_>) -> Result<(), Fault> {
    let map = launch.tensor_map(0)?;
    for (at, word) in tile(&map, launch.argument(1)?, launch.argument(2)?)
        .iter()
        .zip(1u32..)
    {
        if let Some(address) = element(&map, at) {
            launch.slice_mut(address, 1)?[0] = word;
        }
    }
    Ok(())
}

fn kernel(name: &str) -> Result<Function> {
    require_tensor_maps()?;
    if !on_gpu() {
        emulator().register_kernel("load_tile", |launch| emulate_load(launch, tile));
        emulator().register_kernel("load_pixels", |launch| emulate_load(launch, pixels));
        emulator().register_kernel("store_tile", emulate_store);
    }
    Ok(Module::from_ptx(&context()?, include_str!("tma.ptx"))?.function(name)?)
}

/// Runs a loading kernel on a stream of its own. `at` has the outer axis first.
fn load(kernel: &Function, map: &TensorMap, at: [i32; 2], words: usize) -> Result<Vec<u32>> {
    let stream = stream()?;
    let mut out = stream.alloc_from_host(&vec![u32::MAX; words])?;
    let arguments = (map, at[1], at[0], &mut out, words as u32);
    // SAFETY: each test's tile has `words` elements of four bytes.
    unsafe { stream.launch(kernel, LaunchConfig::new(1, 1), arguments) }?;
    Ok(stream.to_vec(&out)?)
}

/// A matrix whose element (row, column) is `1000 * (row + 1) + column`.
fn matrix(stream: &Stream, rows: u32, columns: u32) -> Result<DeviceBuffer<u32>> {
    let elements = (1..=rows).flat_map(|row| (0..columns).map(move |column| 1000 * row + column));
    Ok(stream.alloc_from_host(&elements.collect::<Vec<_>>())?)
}

fn loads_a_tile_of_a_buffer_that_was_dropped() -> Outcome {
    let (kernel, stream) = (kernel("load_tile")?, stream()?);
    let map = TensorMap::builder(&matrix(&stream, 6, 12)?, DataType::U32, [6, 12]).tiled([2, 4])?;
    let _same_size = stream.alloc_zeroed::<u32>(6 * 12)?;
    assert_eq!(
        load(&kernel, &map, [3, 8], 8)?,
        [4008, 4009, 4010, 4011, 5008, 5009, 5010, 5011]
    );
    assert_eq!(
        load(&kernel, &map, [5, 4], 8)?,
        [6004, 6005, 6006, 6007, 0, 0, 0, 0]
    );
    Ok(())
}

fn loads_a_tile_of_a_tensor_view() -> Outcome {
    let kernel = kernel("load_tile")?;
    let buffer = matrix(&stream()?, 8, 12)?;
    // Columns 4 to 9 of every second row, from the second on.
    let view = TensorView::from_strided_buffer(&buffer, [3, 6], [24, 1], 16)?;
    let map = view.tensor_map().tiled([2, 4])?;
    assert_eq!(
        load(&kernel, &map, [1, 4], 8)?,
        [4008, 4009, 0, 0, 6008, 6009, 0, 0]
    );
    Ok(())
}

fn steps_skip_rows_and_nan_fills_the_outside() -> Outcome {
    let kernel = kernel("load_tile")?;
    let buffer = matrix(&stream()?, 3, 4)?;
    let map = TensorMap::builder(&buffer, DataType::F32, [3, 4])
        .steps([2, 1])
        .fill(Fill::Nan)
        .tiled([6, 4])?;
    let words = load(&kernel, &map, [0, 0], 12)?;
    assert_eq!(words[..8], [1000, 1001, 1002, 1003, 3000, 3001, 3002, 3003]);
    assert!(
        words[8..].iter().all(|&word| f32::from_bits(word).is_nan()),
        "{words:x?}"
    );
    Ok(())
}

fn a_swizzle_shuffles_chunks_by_the_row() -> Outcome {
    let kernel = kernel("load_tile")?;
    let buffer = matrix(&stream()?, 8, 32)?;
    let map = TensorMap::builder(&buffer, DataType::U32, [8, 32])
        .swizzle(Swizzle::Bytes128)
        .tiled([8, 32])?;
    let row = |row: u32| (0..32).map(move |column| 1000 * (row + 1) + (column ^ (row * 4)));
    assert_eq!(
        load(&kernel, &map, [0, 0], 256)?,
        Vec::from_iter((0..8).flat_map(row))
    );
    Ok(())
}

fn a_map_moves_to_another_buffer_and_waits_for_its_writer() -> Outcome {
    let (kernel, stream) = (kernel("load_tile")?, stream()?);
    let mut map =
        TensorMap::builder(&matrix(&stream, 2, 4)?, DataType::U32, [2, 4]).tiled([1, 4])?;
    let mut other = stream.alloc_zeroed::<u32>(8)?;
    super::assert_invalid(map.set_buffer(&other.slice(..7)?), "the buffer has 28");
    assert_eq!(load(&kernel, &map, [1, 0], 4)?, [2000, 2001, 2002, 2003]);

    map.set_buffer(&other)?;
    let _stall = Stall::at_most(&stream, Duration::from_millis(20))?;
    stream.fill(&mut other, 7)?;
    assert_eq!(load(&kernel, &map, [1, 0], 4)?, [7; 4]);
    Ok(())
}

fn a_store_through_a_map_counts_as_a_write() -> Outcome {
    let (kernel, reader, writer) = (kernel("store_tile")?, stream()?, stream()?);
    let buffer = reader.alloc_zeroed::<u32>(2 * 8)?;
    let mut map = TensorMap::builder(&buffer, DataType::U32, [2, 8]).tiled([2, 4])?;
    let _stall = Stall::at_most(&writer, Duration::from_millis(20))?;
    // SAFETY: the kernel writes one tile, which the map clips to the tensor.
    unsafe { writer.launch(&kernel, LaunchConfig::new(1, 1), (&mut map, 4i32, 1i32)) }?;
    assert_eq!(reader.to_vec(&buffer)?[8..], [0, 0, 0, 0, 1, 2, 3, 4]);
    Ok(())
}

fn im2col_walks_a_box_that_pads_the_width() -> Outcome {
    let kernel = kernel("load_pixels")?;
    // One image, 4 high and 3 wide, whose nth pixel has the channels 1000n to 1000n + 3.
    let image = matrix(&stream()?, 12, 4)?;
    let map =
        TensorMap::builder(&image, DataType::U32, [1, 4, 3, 4]).im2col([0, -1], [-2, 0], 7, 4)?;
    let words = load(&kernel, &map, [0, 0], 28)?;
    let last_channels: Vec<_> = words.chunks(4).map(|pixel| pixel[3]).collect();
    assert_eq!(last_channels, [1003, 2003, 3003, 0, 4003, 5003, 6003]);
    Ok(())
}

tests![
    loads_a_tile_of_a_buffer_that_was_dropped,
    loads_a_tile_of_a_tensor_view,
    steps_skip_rows_and_nan_fills_the_outside,
    a_swizzle_shuffles_chunks_by_the_row,
    a_map_moves_to_another_buffer_and_waits_for_its_writer,
    a_store_through_a_map_counts_as_a_write,
    isolated im2col_walks_a_box_that_pads_the_width,
];
