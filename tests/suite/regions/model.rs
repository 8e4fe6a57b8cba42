//! Every kind of memory, beside the plain bytes that it should hold.

use std::ops::Range;
use std::sync::Arc;

use cuda_driver::array::{Array, Format, Shape};
use cuda_driver::region::{Layout, PitchedBuffer, Region, RegionMut};
use cuda_driver::{BufferRef, Context, Pod, Result, Stream};
use cuda_tests::random;
use proptest::prelude::*;

use super::{new_array, positions, randomize};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Slice,
    Device,
    Pinned,
    Managed,
    Pitched,
    Array,
    LayeredArray,
}

pub(super) const ALL_KINDS: &[Kind] = &[
    Kind::Slice,
    Kind::Device,
    Kind::Pinned,
    Kind::Managed,
    Kind::Pitched,
    Kind::Array,
    Kind::LayeredArray,
];

/// Where a box lies in its memory, and what surrounds it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Placement {
    kind: Kind,
    pub(super) offset: [usize; 3],
    margin: [usize; 3],
    /// The unused elements at the start of a buffer.
    lead: usize,
    pitch_padding: usize,
    slice_padding: usize,
}

/// Mostly 0, so that the packed and flat cases come up often.
fn gap(most: usize) -> impl Strategy<Value = usize> {
    prop_oneof![3 => Just(0), 2 => 0..=most]
}

pub(super) fn extents() -> impl Strategy<Value = [usize; 3]> {
    let flat_or = |most: usize| prop_oneof![2 => Just(1), 3 => 1..=most];
    (1..=40usize, flat_or(9), flat_or(4)).prop_map(|(width, height, depth)| [width, height, depth])
}

pub(super) fn placements(kinds: &'static [Kind]) -> impl Strategy<Value = Placement> {
    let gaps = || (gap(9), gap(3), gap(2)).prop_map(|(x, y, z)| [x, y, z]);
    (
        prop::sample::select(kinds),
        gaps(),
        gaps(),
        gap(5),
        gap(37),
        gap(2),
    )
        .prop_map(
            |(kind, offset, margin, lead, pitch_padding, slice_padding)| Placement {
                kind,
                offset,
                margin,
                lead,
                pitch_padding,
                slice_padding,
            },
        )
}

enum Store<T> {
    Slice(Vec<T>),
    Buffer(Box<dyn std::ops::DerefMut<Target = BufferRef<T>>>),
    Pitched(PitchedBuffer<T>),
    Array(Array),
}

pub(super) struct Modelled<T> {
    store: Store<T>,
    /// Of the memory's own context.
    stream: Stream,
    layout: Layout,
    lead: usize,
    pitch: usize,
    slice_rows: usize,
    /// All of the memory, with its gaps.
    expected: Vec<u8>,
}

fn format_of<T>() -> Option<Format> {
    let formats = [
        Format::U8,
        Format::I16,
        Format::U8X4,
        Format::F32X2,
        Format::U32X4,
    ];
    formats
        .into_iter()
        .find(|format| format.element_size() == Some(size_of::<T>()))
}

impl<T: Pod> Modelled<T> {
    /// Random contents, with room for a box of size `extent`.
    pub(super) fn new(
        context: &Arc<Context>,
        placement: Placement,
        extent: [usize; 3],
        seed: u64,
    ) -> Result<Self> {
        let stream = context.shared_stream()?;
        let whole =
            [0, 1, 2].map(|axis| placement.offset[axis] + extent[axis] + placement.margin[axis]);
        let ([width, height, depth], row) = (whole, whole[0] * size_of::<T>());
        let (mut lead, mut pitch, mut slice_rows) = (0, row, height);
        let (store, expected) = match (placement.kind, format_of::<T>()) {
            (kind @ (Kind::Array | Kind::LayeredArray), Some(format)) => {
                let shape = match (kind, height, depth) {
                    (Kind::Array, 1, 1) => Shape::D1 { width },
                    (Kind::Array, _, 1) => Shape::D2 { width, height },
                    (Kind::Array, ..) => Shape::D3 {
                        width,
                        height,
                        depth,
                    },
                    (_, 1, layers) => Shape::Layered1D { width, layers },
                    (_, _, layers) => Shape::Layered2D {
                        width,
                        height,
                        layers,
                    },
                };
                let mut array = new_array(context, shape, format)?;
                let elements = randomize::<T>(&stream, &mut array, seed)?;
                (
                    Store::Array(array),
                    bytemuck::cast_slice(&elements).to_vec(),
                )
            }
            // No array has elements of 3 bytes.
            (Kind::Pitched | Kind::Array | Kind::LayeredArray, _) => {
                let mut buffer = context.alloc_pitched(whole)?;
                let bytes = random(buffer.as_bytes().len(), seed);
                stream.copy_from_host(buffer.as_bytes_mut(), &bytes)?;
                pitch = buffer.pitch();
                (Store::Pitched(buffer), bytes)
            }
            (kind, _) => {
                (lead, pitch, slice_rows) = (
                    placement.lead,
                    row + placement.pitch_padding,
                    height + placement.slice_padding,
                );
                // It ends with the last row, so that a call that assumes more is noticed.
                let bytes = ((depth - 1) * slice_rows + height - 1) * pitch + row;
                let elements = random::<T>(lead + bytes.div_ceil(size_of::<T>()), seed);
                let expected = bytemuck::cast_slice(&elements).to_vec();
                let mut store = match kind {
                    Kind::Slice => Store::Slice(elements.clone()),
                    Kind::Pinned => Store::Buffer(Box::new(context.alloc_pinned(elements.len())?)),
                    Kind::Managed => {
                        Store::Buffer(Box::new(context.alloc_managed(elements.len())?))
                    }
                    _ => Store::Buffer(Box::new(stream.alloc(elements.len())?)),
                };
                if let Store::Buffer(buffer) = &mut store {
                    stream.copy_from_host(buffer, &elements)?;
                }
                (store, expected)
            }
        };
        let layout = Layout::new(whole)
            .with_pitch(pitch)
            .with_slice_rows(slice_rows);
        Ok(Self {
            store,
            stream,
            layout,
            lead,
            pitch,
            slice_rows,
            expected,
        })
    }

    pub(super) fn with_region<R>(&self, f: impl FnOnce(Region<'_, T>) -> Result<R>) -> Result<R> {
        match &self.store {
            Store::Slice(elements) => f(Region::from_slice(&elements[self.lead..], self.layout)?),
            Store::Buffer(buffer) => f(buffer.slice(self.lead..)?.region(self.layout)?),
            Store::Pitched(buffer) => f(buffer.region()),
            Store::Array(array) => f(array.region()?),
        }
    }

    pub(super) fn with_region_mut<R>(
        &mut self,
        f: impl FnOnce(RegionMut<'_, T>) -> Result<R>,
    ) -> Result<R> {
        match &mut self.store {
            Store::Slice(elements) => f(RegionMut::from_slice(
                &mut elements[self.lead..],
                self.layout,
            )?),
            Store::Buffer(buffer) => f(buffer.slice_mut(self.lead..)?.region_mut(self.layout)?),
            Store::Pitched(buffer) => f(buffer.region_mut()),
            Store::Array(array) => f(array.region_mut()?),
        }
    }

    fn bytes_of(&self, offset: [usize; 3], [x, y, z]: [usize; 3]) -> Range<usize> {
        let row = (offset[2] + z) * self.slice_rows + offset[1] + y;
        let start = row * self.pitch + (self.lead + offset[0] + x) * size_of::<T>();
        start..start + size_of::<T>()
    }

    /// What the box should hold.
    pub(super) fn expected(&self, offset: [usize; 3], extent: [usize; 3]) -> Vec<T> {
        let element = |at| bytemuck::pod_read_unaligned(&self.expected[self.bytes_of(offset, at)]);
        positions(extent).map(element).collect()
    }

    /// Notes what the box should hold from now on.
    pub(super) fn expect(
        &mut self,
        offset: [usize; 3],
        extent: [usize; 3],
        elements: impl IntoIterator<Item = T>,
    ) {
        for (at, element) in positions(extent).zip(elements) {
            let bytes = self.bytes_of(offset, at);
            self.expected[bytes].copy_from_slice(bytemuck::bytes_of(&element));
        }
    }

    /// Compares all of the memory.
    pub(super) fn check(&self) -> Result<(), TestCaseError> {
        let as_bytes = |elements: &[T]| bytemuck::cast_slice::<T, u8>(elements).to_vec();
        let found = match &self.store {
            Store::Slice(elements) => as_bytes(elements),
            Store::Buffer(buffer) => as_bytes(&self.stream.to_vec(buffer)?),
            Store::Pitched(buffer) => self.stream.to_vec(buffer.as_bytes())?,
            Store::Array(array) => as_bytes(&self.stream.region_to_vec(array.region()?)?),
        };
        prop_assert_eq!(found.len(), self.expected.len());
        let wrong = found
            .iter()
            .zip(&self.expected)
            .position(|(found, expected)| found != expected);
        prop_assert_eq!(
            wrong,
            None,
            "the first wrong byte, at a pitch of {}",
            self.pitch
        );
        Ok(())
    }
}
