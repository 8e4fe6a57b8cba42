//! The kernels that convert elements.

use half::{bf16, f16};

use super::float8::{E4M3, E5M2};
use super::walk::{Axis, THREADS, count};
use crate::{Fault, Launch};

#[derive(Clone, Copy)]
enum Kind {
    Bool,
    Unsigned,
    Signed,
    F16,
    BF16,
    F32,
    F64,
    F8E4M3,
    F8E5M2,
}

#[derive(Clone, Copy)]
pub(super) struct Type {
    kind: Kind,
    size: usize,
}

/// In the order of the kernels' numbers for them.
const TYPES: [(&str, Kind, usize); 15] = [
    ("bool", Kind::Bool, 1),
    ("u8", Kind::Unsigned, 1),
    ("u16", Kind::Unsigned, 2),
    ("u32", Kind::Unsigned, 4),
    ("u64", Kind::Unsigned, 8),
    ("i8", Kind::Signed, 1),
    ("i16", Kind::Signed, 2),
    ("i32", Kind::Signed, 4),
    ("i64", Kind::Signed, 8),
    ("f16", Kind::F16, 2),
    ("bf16", Kind::BF16, 2),
    ("f32", Kind::F32, 4),
    ("f64", Kind::F64, 8),
    ("f8e4m3", Kind::F8E4M3, 1),
    ("f8e5m2", Kind::F8E5M2, 1),
];

/// Holds every value of every type exactly.
#[derive(Clone, Copy)]
enum Value {
    Integer(i128),
    Float(f64),
}

impl Type {
    pub(super) fn named(name: &str) -> Option<Self> {
        Self::numbered(TYPES.iter().position(|&(known, ..)| known == name)?)
    }

    fn numbered(number: usize) -> Option<Self> {
        TYPES
            .get(number)
            .map(|&(_, kind, size)| Self { kind, size })
    }

    fn decode(self, bytes: &[u8]) -> Value {
        let mut word = [0; 8];
        word[..self.size].copy_from_slice(bytes);
        let (bits, spare) = (u64::from_le_bytes(word), 64 - 8 * self.size);
        match self.kind {
            Kind::Bool => Value::Integer((bits != 0).into()),
            Kind::Unsigned => Value::Integer(bits.into()),
            Kind::Signed => Value::Integer(((bits << spare) as i64 >> spare).into()),
            Kind::F16 => Value::Float(f16::from_bits(bits as u16).into()),
            Kind::BF16 => Value::Float(bf16::from_bits(bits as u16).into()),
            Kind::F32 => Value::Float(f32::from_bits(bits as u32).into()),
            Kind::F64 => Value::Float(f64::from_bits(bits)),
            Kind::F8E4M3 => Value::Float(E4M3.decode(bits as u8)),
            Kind::F8E5M2 => Value::Float(E5M2.decode(bits as u8)),
        }
    }

    /// Its low bytes are the element.
    fn encode(self, value: Value, from: Self) -> u64 {
        let values = 1i128 << (8 * self.size);
        let integer = |lowest: i128| match value {
            Value::Integer(integer) => integer as u64,
            Value::Float(float) => (float as i128).clamp(lowest, lowest + values - 1) as u64,
        };
        let (single, double) = match value {
            Value::Integer(integer) => (integer as f32, integer as f64),
            Value::Float(float) => (float as f32, float),
        };
        match self.kind {
            Kind::Bool => (double != 0.0).into(),
            Kind::Unsigned => integer(0),
            Kind::Signed => integer(-values / 2),
            Kind::F16 => f16::from_f32(single).to_bits().into(),
            // `from_f64` ignores the low word, so it can differ from `from_f32` on the same value.
            Kind::BF16 if matches!(from.kind, Kind::F64) => bf16::from_f64(double).to_bits().into(),
            Kind::BF16 => bf16::from_f32(single).to_bits().into(),
            Kind::F32 => single.to_bits().into(),
            Kind::F64 => double.to_bits(),
            Kind::F8E4M3 => E4M3.encode(double).into(),
            Kind::F8E5M2 => E5M2.encode(double).into(),
        }
    }
}

fn convert(launch: &mut Launch<'_, '_>, axes: &[Axis], to: Type, from: Type) -> Result<(), Fault> {
    launch.for_each_pair(axes, [to.size, from.size], |dst, src| {
        dst.copy_from_slice(&to.encode(from.decode(src), from).to_le_bytes()[..to.size]);
    })
}

pub(super) fn any(launch: &mut Launch<'_, '_>) -> Result<(), Fault> {
    let mut type_at =
        |index| Type::numbered(launch.argument::<u32>(index)? as usize).ok_or(Fault::TRAP);
    let (to, from) = (type_at(3)?, type_at(4)?);
    launch.require_aligned(&[to.size, from.size])?;
    let axes = launch.main_walk(to.size, from.size)?;
    launch.require_blocks(count(&axes).div_ceil(THREADS * 4))?;
    convert(launch, &axes, to, from)
}

pub(super) fn wide(launch: &mut Launch<'_, '_>, to: Type, from: Type) -> Result<(), Fault> {
    let (len, per_vector) = (
        launch.argument::<u32>(2)? as usize,
        16 / to.size.max(from.size),
    );
    launch.require_aligned(&[to.size * per_vector, from.size * per_vector])?;
    launch.require_blocks(len.div_ceil(THREADS * 2 * per_vector))?;
    convert(launch, &[Axis::new(len, to.size, from.size)], to, from)
}
