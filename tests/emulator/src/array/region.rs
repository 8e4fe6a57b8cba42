//! The work of a copy between two boxes, and what the driver checks of it.

use std::slice;

use cuda_sys::{CUDA_MEMCPY3D, CUarray, CUdeviceptr, CUmemorytype, CUstream};

use super::format;
use crate::ViolationKind;
use crate::context::ContextId;
use crate::graph::Parameters;
use crate::memory::{Access, MAX_PITCH};
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, ensure};

/// One side as the caller gives it. Widths and x count bytes.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub(super) kind: CUmemorytype,
    pub(super) address: CUdeviceptr,
    pub(super) array: CUarray,
    pub(super) origin: [usize; 3],
    pub(super) pitch: usize,
    pub(super) slice_rows: usize,
    /// The context that an array must have, if not the current one.
    pub(super) context: Option<ContextId>,
}

/// The destination and the source of one of the driver's structures, with its z and slice rows.
macro_rules! operands {
    ($copy:expr, $dst:expr, $src:expr) => {{
        let (copy, host) = ($copy, cuda_sys::CUmemorytype::CU_MEMORYTYPE_HOST);
        [
            Operand {
                kind: copy.dstMemoryType,
                address: if copy.dstMemoryType == host {
                    copy.dstHost as u64
                } else {
                    copy.dstDevice
                },
                array: copy.dstArray,
                origin: [copy.dstXInBytes, copy.dstY, $dst.0],
                pitch: copy.dstPitch,
                slice_rows: $dst.1,
                context: None,
            },
            Operand {
                kind: copy.srcMemoryType,
                address: if copy.srcMemoryType == host {
                    copy.srcHost as u64
                } else {
                    copy.srcDevice
                },
                array: copy.srcArray,
                origin: [copy.srcXInBytes, copy.srcY, $src.0],
                pitch: copy.srcPitch,
                slice_rows: $src.1,
                context: None,
            },
        ]
    }};
    ($copy:expr) => {
        operands!(
            $copy,
            ($copy.dstZ, $copy.dstHeight),
            ($copy.srcZ, $copy.srcHeight)
        )
    };
}

pub(super) use operands;

impl Operand {
    pub(super) fn linear(
        kind: CUmemorytype,
        address: CUdeviceptr,
        pitch: usize,
        slice_rows: usize,
    ) -> Self {
        let (array, origin) = (std::ptr::null_mut(), [0; 3]);
        Self {
            kind,
            address,
            array,
            origin,
            pitch,
            slice_rows,
            context: None,
        }
    }

    pub(super) fn array(array: CUarray, origin: [usize; 3]) -> Self {
        let unplaced = Self::linear(CUmemorytype::CU_MEMORYTYPE_ARRAY, 0, 0, 0);
        Self {
            array,
            origin,
            ..unplaced
        }
    }

    pub(super) fn is_array(&self) -> bool {
        self.kind == CUmemorytype::CU_MEMORYTYPE_ARRAY
    }

    /// In linear memory.
    fn row(&self, y: usize, z: usize) -> CUdeviceptr {
        let [left, top, front] = self.origin;
        self.address + (((front + z) * self.slice_rows + top + y) * self.pitch + left) as u64
    }

    fn exchange(
        &self,
        run: &mut Run<'_>,
        y: usize,
        z: usize,
        bytes: &mut [u8],
        access: Access,
    ) -> Answer {
        let [left, top, front] = self.origin;
        match self.is_array() {
            true => run.exchange_array(self.array, [left, top + y, front + z], bytes, access),
            false => run.exchange_linear(self.row(y, z), bytes, access),
        }
    }
}

struct RegionCopy {
    dst: Operand,
    src: Operand,
    extent: [usize; 3],
    /// The driver reads pageable memory before the call returns.
    staged: Option<Vec<u8>>,
    /// The call does not return until it is written.
    to_pageable: bool,
}

fn rows([_, height, depth]: [usize; 3]) -> impl Iterator<Item = (usize, usize)> {
    (0..depth).flat_map(move |z| (0..height).map(move |y| (y, z)))
}

impl Work for RegionCopy {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        let width = self.extent[0];
        let mut row = vec![0; width];
        for (index, (y, z)) in rows(self.extent).enumerate() {
            match &self.staged {
                Some(staged) => row.copy_from_slice(&staged[index * width..][..width]),
                None => self.src.exchange(run, y, z, &mut row, Access::Read)?,
            }
            if self.to_pageable {
                // SAFETY: the row belongs to a caller that is still waiting.
                unsafe { (self.dst.row(y, z) as *mut u8).copy_from(row.as_ptr(), width) };
            } else {
                self.dst.exchange(run, y, z, &mut row, Access::Write)?;
            }
        }
        Ok(Progress::Done)
    }

    fn parameters(&self) -> Option<Parameters> {
        let (Self { dst, src, .. }, host) = (self, CUmemorytype::CU_MEMORYTYPE_HOST);
        let address = |side: &Operand, on_host| {
            if (side.kind == host) == on_host {
                side.address
            } else {
                0
            }
        };
        Some(Parameters::Copy(CUDA_MEMCPY3D {
            srcXInBytes: src.origin[0],
            srcY: src.origin[1],
            srcZ: src.origin[2],
            srcMemoryType: src.kind,
            srcHost: address(src, true) as *const _,
            srcDevice: address(src, false),
            srcArray: src.array,
            srcPitch: src.pitch,
            srcHeight: src.slice_rows,
            dstXInBytes: dst.origin[0],
            dstY: dst.origin[1],
            dstZ: dst.origin[2],
            dstMemoryType: dst.kind,
            dstHost: address(dst, true) as *mut _,
            dstDevice: address(dst, false),
            dstArray: dst.array,
            dstPitch: dst.pitch,
            dstHeight: dst.slice_rows,
            WidthInBytes: self.extent[0],
            Height: self.extent[1],
            Depth: self.extent[2],
            ..Default::default()
        }))
    }
}

impl Call {
    /// Checks one side of a copy that is not empty, and tells whether it is pageable memory.
    fn is_pageable(&mut self, side: &Operand, extent: [usize; 3]) -> Answer<bool> {
        let end = [0, 1, 2].map(|axis| side.origin[axis].saturating_add(extent[axis]));
        if side.is_array() {
            let array = self.array(side.array)?;
            if array.context != side.context.map_or_else(|| self.current(), Ok)? {
                return Err(self.violation(
                    ViolationKind::WrongContext,
                    "a copy names an array of another context",
                ));
            }
            let (element, size) = format::geometry(&array.descriptor)?;
            ensure(
                side.origin[0].is_multiple_of(element) && extent[0].is_multiple_of(element),
                INVALID_VALUE,
            )?;
            if (0..3).any(|axis| end[axis] > size[axis]) {
                let message = format!("a copy ends at {end:?} in an array of {size:?}");
                return Err(self.violation(ViolationKind::OutOfBounds, message));
            }
            return Ok(false);
        }
        let pitch_fits = end[1..] == [1, 1] || (end[0]..=MAX_PITCH).contains(&side.pitch);
        ensure(
            pitch_fits && (end[2] == 1 || side.slice_rows >= end[1]),
            INVALID_VALUE,
        )?;
        let (first, last) = (side.row(0, 0), side.row(extent[1] - 1, extent[2] - 1));
        let is_known = self.is_known(first, (last - first) as usize + extent[0])?;
        ensure(
            is_known || side.kind != CUmemorytype::CU_MEMORYTYPE_DEVICE,
            INVALID_VALUE,
        )?;
        Ok(!is_known)
    }

    /// Reports the copies of layers that the driver accepts, and then gets wrong.
    fn check_layers(&mut self, sides: [Operand; 2], depth: usize) -> Answer {
        for (side, other) in [(sides[0], sides[1]), (sides[1], sides[0])] {
            if !side.is_array() {
                continue;
            }
            let descriptor = self.array(side.array)?.descriptor;
            let problem = if descriptor.Height == 0 {
                let is_device = other.kind == CUmemorytype::CU_MEMORYTYPE_DEVICE;
                (is_device && depth > 1 && other.slice_rows != 1)
                    .then_some("steps through the layers of a 1D array by the pitch alone")
            } else {
                let changes_layer =
                    !format::is_volume(&descriptor) && side.origin[2] != other.origin[2];
                (other.is_array() && other.array == side.array && changes_layer)
                    .then_some("reads the destination's layer in a copy within one array")
            };
            if let Some(problem) = problem {
                return Err(self.violation(ViolationKind::Misuse, format!("the driver {problem}")));
            }
        }
        Ok(())
    }

    /// # Safety
    /// A side in pageable memory is valid, and the caller waits for a copy into one.
    unsafe fn check_copy(
        &mut self,
        [dst, src]: [Operand; 2],
        extent: [usize; 3],
    ) -> Answer<RegionCopy> {
        let extent = if extent.contains(&0) { [0; 3] } else { extent };
        self.check_layers([dst, src], extent[2])?;
        let to_pageable = extent[0] != 0 && self.is_pageable(&dst, extent)?;
        let staged = (extent[0] != 0 && self.is_pageable(&src, extent)?).then(|| {
            // SAFETY: the caller's promise.
            let row =
                |(y, z)| unsafe { slice::from_raw_parts(src.row(y, z) as *const u8, extent[0]) };
            rows(extent).map(row).collect::<Vec<_>>().concat()
        });
        Ok(RegionCopy {
            dst,
            src,
            extent,
            staged,
            to_pageable,
        })
    }

    /// Without a stream, it is a call without `Async`.
    ///
    /// # Safety
    /// A side in pageable memory is valid.
    pub(super) unsafe fn copy_region(
        &mut self,
        sides: [Operand; 2],
        extent: [usize; 3],
        stream: Option<CUstream>,
    ) -> Answer {
        let queue = stream.unwrap_or(cuda_sys::CU_STREAM_LEGACY);
        self.stream(queue)?;
        // SAFETY: the caller's promise, and the wait below.
        let work = unsafe { self.check_copy(sides, extent) }?;
        let (waits, is_staged) = (work.to_pageable, work.staged.is_some());
        let done = self.enqueue(queue, work)?;
        if waits {
            return self.wait_for(&done);
        }
        if stream.is_some() || is_staged {
            return Ok(());
        }
        let linear = sides.iter().filter(|side| !side.is_array());
        self.finish_legacy(&linear.map(|side| side.address).collect::<Vec<_>>())
    }
}
