//! The kernels that move words unchanged.

use super::walk::{AXIS_WORDS, Axis, THREADS, WALK_WORDS, count, extent, visit};
use crate::{Fault, Launch};

fn general_walk(launch: &mut Launch<'_, '_>, word: usize) -> Result<Vec<Axis>, Fault> {
    let axes = launch.main_walk(word, word)?;
    launch.require_blocks(count(&axes).div_ceil(THREADS * (32 / word).min(8)))?;
    Ok(axes)
}

pub(super) fn general(launch: &mut Launch<'_, '_>, word: usize) -> Result<(), Fault> {
    launch.require_aligned(&[word; 2])?;
    let axes = general_walk(launch, word)?;
    launch.copy_words(&axes, word)
}

pub(super) fn fill(launch: &mut Launch<'_, '_>, word: usize) -> Result<(), Fault> {
    launch.require_aligned(&[word])?;
    let pattern = launch.argument::<[u8; 8]>(1)?.repeat(2);
    let axes = general_walk(launch, word)?;
    let (dst, first) = launch.target(&axes, word)?;
    visit(&axes, first, 0, &mut |to, _| {
        dst[to as usize..][..word].copy_from_slice(&pattern[..word]);
    });
    Ok(())
}

pub(super) fn rows(launch: &mut Launch<'_, '_>, unit: usize) -> Result<(), Fault> {
    launch.require_aligned(&[unit])?;
    let (axes, rows) = (launch.main_walk(1, 1)?, launch.argument::<[u32; 8]>(3)?);
    let (words, bytes) = (launch.axis(&rows)?.len, rows[AXIS_WORDS] as usize);
    launch.require_blocks((count(&axes) * words).div_ceil(THREADS * 2))?;
    let whole_units =
        axes.iter().all(|axis| axis.dst % unit as isize == 0) && bytes.is_multiple_of(unit);
    launch.require(
        whole_units && words * 16 >= bytes + 16 - unit,
        "words that cover each row",
    )?;
    let (lowest, span) = extent(&axes, |axis| axis.src, bytes);
    let ends = [lowest, lowest + span as isize].map(|end| end as u32);
    launch.require(rows[6..] == ends, "the source's two ends")?;
    launch.copy_words(&axes, bytes)
}

pub(super) fn channels(
    launch: &mut Launch<'_, '_>,
    splits: bool,
    element: usize,
    channels: usize,
) -> Result<(), Fault> {
    launch.require_aligned(&[16; 2])?;
    let mut axes = launch.main_walk(16, 16)?;
    launch.require_blocks(count(&axes).div_ceil(THREADS))?;
    let mut inner = [
        Axis::new(16 / element, element, channels * element),
        Axis::new(channels, 0, element),
    ];
    inner[1].dst = launch.argument::<i32>(3)? as isize * 16;
    for axis in inner.iter_mut().filter(|_| !splits) {
        (axis.dst, axis.src) = (axis.src, axis.dst);
    }
    axes.splice(..0, inner);
    launch.copy_words(&axes, element)
}

pub(super) fn transpose(
    launch: &mut Launch<'_, '_>,
    element: usize,
    word: usize,
    [tile_width, tile_height]: [usize; 2],
) -> Result<(), Fault> {
    launch.require_aligned(&[word; 2])?;
    let (mut axes, matrix) = (
        launch.main_walk(word, word)?,
        launch.argument::<[u32; 13]>(3)?,
    );
    let (x, y) = (launch.axis(&matrix)?, launch.axis(&matrix[AXIS_WORDS..])?);
    let (width, height) = (matrix[10] as usize, matrix[11] as usize);
    // A skewed row starts up to a sector early.
    let skewed_height = height + matrix[12] as usize * (32 / word - 1);
    let covers = (x.len, y.len)
        == (
            width.div_ceil(tile_width),
            skewed_height.div_ceil(tile_height),
        );
    launch.require(covers, "tiles that cover the matrix")?;
    launch.require_blocks(count(&axes) * x.len * y.len)?;
    let (x, y) = (x.scaled(word, word), y.scaled(word, word));
    let (width, height, step) = (
        width * word / element,
        height * word / element,
        element as isize,
    );
    axes.insert(
        0,
        Axis {
            len: width,
            src: step,
            ..x
        },
    );
    axes.insert(
        0,
        Axis {
            len: height,
            dst: step,
            ..y
        },
    );
    launch.copy_words(&axes, element)
}

pub(super) fn tiles(launch: &mut Launch<'_, '_>, word: usize) -> Result<(), Fault> {
    launch.require_aligned(&[word; 2])?;
    let tiling: [u32; 3 * WALK_WORDS + 16] = launch.argument(2)?;
    let loads = launch.walk(&tiling)?;
    let stores = launch.walk(&tiling[WALK_WORDS..])?;
    let tiles = launch.walk(&tiling[2 * WALK_WORDS..])?;
    let (extents, last_starts) = tiling[3 * WALK_WORDS..].split_at(8);
    let capacity = THREADS * if word == 8 { 8 } else { 16 };
    let fits = count(&loads) == count(&stores) && count(&loads) <= capacity;
    launch.require(fits, "a tile that fits shared memory")?;
    let groups = count(&tiles).div_ceil(match word {
        1 => 3,
        2 => 2,
        _ => 1,
    });
    launch.require_blocks(groups.min(launch.grid()[0] as usize))?;

    let mut origins = vec![(0, 0)];
    let mut corners = Vec::new();
    for (index, axis) in tiles.iter().map(|axis| axis.scaled(word, word)).enumerate() {
        let (extent, last_start) = (extents[index] as isize, last_starts[index] as isize);
        let starts = (0..axis.len as isize).map(|tile| (tile * extent).min(last_start));
        let moved = |start| {
            origins
                .iter()
                .map(move |(to, from)| (to + start * axis.dst, from + start * axis.src))
        };
        origins = starts.flat_map(moved).collect();
        let len = last_start as usize + 1;
        corners.push(Axis { len, ..axis });
    }
    let loads: Vec<_> = loads.iter().map(|axis| axis.scaled(0, word)).collect();
    let stores: Vec<_> = stores.iter().map(|axis| axis.scaled(word, word)).collect();
    let (src, src_first) = launch.source(&[&corners[..], &loads].concat(), word)?;
    let (dst, dst_first) = launch.target(&[&corners[..], &stores].concat(), word)?;
    for (to, from) in origins {
        let mut tile = Vec::new();
        visit(&loads, 0, src_first + from, &mut |_, from| {
            tile.extend_from_slice(&src[from as usize..][..word]);
        });
        visit(&stores, dst_first + to, 0, &mut |to, slot| {
            dst[to as usize..][..word].copy_from_slice(&tile[slot as usize..][..word]);
        });
    }
    Ok(())
}
