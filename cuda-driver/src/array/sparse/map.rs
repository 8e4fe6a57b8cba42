//! Mapping and unmapping, in stream order.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use cuda_sys::{CUarrayMapInfo, CUmemOperationType, CUresourcetype};

use super::part::{Tiling, Unit};
use super::pool::Lease;
use super::properties::ensure_made_with;
use super::{ArrayPart, MemoryRequirements, Residency, TilePool};
use crate::array::{Array, ArrayFlags, MipmappedArray, Storage};
use crate::base::error::{Error, Result};
use crate::base::sync::{MutexGuard, lock};
use crate::engine::context::Active;
use crate::engine::order::{Access, Usage};
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;

/// The array that [`Stream::map_array`] maps. Pass a `&mut Array` or a `&mut MipmappedArray`.
#[derive(Debug)]
pub struct MapTarget<'a>(Target<'a>);

#[derive(Debug)]
enum Target<'a> {
    Plain(&'a Array),
    Mipmapped(&'a MipmappedArray),
}

impl<'a> From<&'a mut Array> for MapTarget<'a> {
    fn from(array: &'a mut Array) -> Self {
        Self(Target::Plain(array))
    }
}

impl<'a> From<&'a mut MipmappedArray> for MapTarget<'a> {
    fn from(array: &'a mut MipmappedArray) -> Self {
        Self(Target::Mipmapped(array))
    }
}

enum Needs {
    Tiles(Tiling),
    AllAtOnce(MemoryRequirements),
}

/// One checked request.
struct Mapping<'a> {
    stream: &'a Stream,
    storage: &'a Storage,
    residency: MutexGuard<'a, Residency>,
    needs: Needs,
    /// Names the array and the device.
    template: CUarrayMapInfo,
}

impl<'a> Mapping<'a> {
    fn new(active: &Active<'_>, stream: &'a Stream, target: MapTarget<'a>) -> Result<Self> {
        stream.refuse_capture(active, "mapping an array")?;
        let mut template = CUarrayMapInfo::default();
        let (descriptor, levels, is_part, storage) = match target.0 {
            Target::Plain(array) => {
                template.resourceType = CUresourcetype::CU_RESOURCE_TYPE_ARRAY;
                template.resource.array = array.as_raw();
                (array.descriptor(), 1, array.is_part, &array.storage)
            }
            Target::Mipmapped(array) => {
                template.resourceType = CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
                template.resource.mipmap = array.as_raw();
                (
                    array.descriptor(),
                    array.levels(),
                    array.is_part,
                    &array.storage,
                )
            }
        };
        ensure_made_with(ArrayFlags::MAPPED_LATER, descriptor.flags, is_part)?;
        storage.resource.ensure_reachable(stream.context())?;
        let reason = "an array from a raw handle is mapped by its maker";
        let residency = storage.residency.as_ref().ok_or(Error::invalid(reason))?;
        let bit = 1u32.checked_shl(stream.device().ordinal() as u32);
        template.deviceBitMask = bit.ok_or(Error::unsupported("mapping on a device above 31"))?;
        let shape = descriptor.shape;
        let tiles = |properties| {
            Needs::Tiles(Tiling {
                shape,
                levels,
                properties,
            })
        };
        let needs = match (target.0, descriptor.flags.contains(ArrayFlags::SPARSE)) {
            (Target::Plain(array), true) => tiles(array.sparse_properties()?),
            (Target::Mipmapped(array), true) => tiles(array.sparse_properties()?),
            (Target::Plain(array), false) => Needs::AllAtOnce(array.memory_requirements()?),
            (Target::Mipmapped(array), false) => Needs::AllAtOnce(array.memory_requirements()?),
        };
        let residency = lock(residency);
        Ok(Self {
            stream,
            storage,
            residency,
            needs,
            template,
        })
    }

    /// The units of `part` that are mapped, or those that are not.
    fn units(&self, part: ArrayPart, mapped: bool) -> Result<Vec<Unit>> {
        let mut units = match &self.needs {
            Needs::Tiles(tiling) => tiling.units(part)?,
            Needs::AllAtOnce(_) if part == ArrayPart::Whole => vec![Unit::Whole],
            Needs::AllAtOnce(_) => {
                return Err(Error::invalid(
                    "an array with deferred mapping is mapped as a whole",
                ));
            }
        };
        units.retain(|unit| self.residency.mapped.contains_key(unit) == mapped);
        Ok(units)
    }

    fn lease(&self, active: &Active<'_>, units: &[Unit], pool: &TilePool) -> Result<Vec<Lease>> {
        match &self.needs {
            Needs::AllAtOnce(needs) => {
                pool.lease(active, &vec![needs.bytes; units.len()], needs.alignment)
            }
            Needs::Tiles(tiling) => {
                let sizes: Vec<_> = units.iter().map(|&unit| tiling.bytes(unit)).collect();
                pool.lease(active, &sizes, TilePool::TILE_BYTES)
            }
        }
    }

    /// Maps the unit to the lease, or unmaps it.
    fn info(&self, unit: Unit, lease: Option<&Lease>) -> CUarrayMapInfo {
        let mut info = self.template;
        if let Needs::Tiles(tiling) = &self.needs {
            tiling.describe(unit, &mut info);
        }
        info.memOperationType = CUmemOperationType::CU_MEM_OPERATION_TYPE_UNMAP;
        if let Some(lease) = lease {
            info.memOperationType = CUmemOperationType::CU_MEM_OPERATION_TYPE_MAP;
            info.memHandle.memHandle = lease.pool.handle;
            info.offset = lease.offset() as u64;
        }
        info
    }

    /// `queued` keeps the books, even if the submission fails after the driver has taken the list.
    fn submit(
        mut self,
        mut infos: Vec<CUarrayMapInfo>,
        pools: &[Arc<Resource>],
        queued: impl FnOnce(&mut HashMap<Unit, Lease>),
    ) -> Result<()> {
        let count = u32::try_from(infos.len()).map_err(|_| Error::unsupported("so many tiles"))?;
        let written = pools.iter().chain([&self.storage.resource]);
        let usages: Vec<_> = written
            .map(|memory| Usage::new(memory, Access::Write))
            .collect();
        self.stream.submit(&usages, |stream| {
            if count != 0 {
                // SAFETY: the list is this long, and the submission orders the array and its pools.
                unsafe { call!(cu_mem_map_array_async(infos.as_mut_ptr(), count, stream)) }?;
            }
            queued(&mut self.residency.mapped);
            Ok(())
        })
    }
}

/// # Mapping sparse arrays
impl Stream {
    /// Queues the mapping of a part of an array to free tiles of `pool`. The new tiles are not
    /// cleared. Whatever is already mapped stays as it is.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// use cuda_driver::array::{Array, ArrayDescriptor, ArrayFlags, ArrayPart, Format, TilePool};
    ///
    /// let context = cuda_driver::Device::new(0)?.primary_context()?;
    /// let stream = context.shared_stream()?;
    /// let descriptor = ArrayDescriptor::new([16384, 16384], Format::F32);
    /// let mut terrain = Array::new(&context, descriptor.with_flags(ArrayFlags::SPARSE))?;
    ///
    /// let (pool, tile) = (TilePool::new(&context, 2 << 20)?, terrain.sparse_properties()?.tile);
    /// stream.map_array(&mut terrain, ArrayPart::tiles([0, 0], tile), &pool)?;
    /// stream.fill_region(terrain.region_mut()?.crop([0, 0], tile)?, 1.5f32)?;
    /// assert_eq!(pool.bytes() - pool.free_bytes(), TilePool::TILE_BYTES);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// Nothing is changed in any of these cases:
    ///
    /// - [`Error::OutOfMemory`] if the pool has too few free tiles.
    /// - [`Error::InvalidArgument`] or [`Error::OutOfBounds`] if the array has no such part, or was
    ///   not made to be mapped.
    /// - [`Error::Unreachable`] unless the array, the pool and the stream share a context.
    /// - [`Error::Capturing`] during a capture.
    #[doc(alias = "cuMemMapArrayAsync")]
    pub fn map_array<'a>(
        &self,
        array: impl Into<MapTarget<'a>>,
        part: ArrayPart,
        pool: &TilePool,
    ) -> Result<()> {
        let active = self.context().enter()?;
        self.context().ensure_owns(pool.context())?;
        let mut mapping = Mapping::new(&active, self, array.into())?;
        let units = mapping.units(part, false)?;
        let leases = mapping.lease(&active, &units, pool)?;
        let pairs = units.iter().zip(&leases);
        let infos = pairs
            .map(|(&unit, lease)| mapping.info(unit, Some(lease)))
            .collect();
        mapping.residency.keep(pool);
        mapping.submit(infos, slice::from_ref(&pool.order), |mapped| {
            mapped.extend(units.into_iter().zip(leases));
        })
    }

    /// Queues the unmapping of a part of an array, and gives its tiles back to their pools. Where a
    /// sparse array has no memory, it reads as zero and ignores writes.
    ///
    /// # Errors
    /// Those of [`map_array`](Self::map_array), and [`Error::Busy`] for an array with deferred
    /// mapping while a level, texture, batch or graph shares its memory.
    #[doc(alias = "cuMemMapArrayAsync")]
    pub fn unmap_array<'a>(&self, array: impl Into<MapTarget<'a>>, part: ArrayPart) -> Result<()> {
        let active = self.context().enter()?;
        let mapping = Mapping::new(&active, self, array.into())?;
        let units = mapping.units(part, true)?;
        // Unlike a sparse array, it would fault when they use it.
        let memory = &mapping.storage.resource;
        if units == [Unit::Whole] && (memory.is_shared() || memory.history().is_leaked) {
            let reason = "a level, plane, texture, batch or graph still uses this array";
            return Err(Error::Busy { reason });
        }
        let infos = units.iter().map(|&unit| mapping.info(unit, None)).collect();
        let pools = mapping.residency.orders();
        mapping.submit(infos, &pools, |mapped| {
            for unit in units {
                mapped.remove(&unit);
            }
        })
    }
}
