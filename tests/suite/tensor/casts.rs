//! Casts between all types, against `as`, half and float8.

use cuda_tensor::{Bool, DType, DynTensor, Element, F8E4M3, F8E5M2, Tensor, bf16, f16, s};
use cuda_tests::{Outcome, assert_same, random, tests};

use super::model::{row_major, twins};

/// What a type widens to without loss.
#[derive(Clone, Copy)]
enum Exact {
    Integer(i128),
    Single(f32),
    Double(f64),
}

trait Number: Element {
    fn exact(self) -> Exact;
    fn convert(value: Exact) -> Self;
}

macro_rules! numbers {
    ($($type:ty: $variant:ident($widen:expr), $integer:expr, $single:expr, $double:expr;)*) => {$(
        impl Number for $type {
            fn exact(self) -> Exact {
                Exact::$variant($widen(self))
            }

            fn convert(value: Exact) -> Self {
                match value {
                    Exact::Integer(value) => $integer(value),
                    Exact::Single(value) => $single(value),
                    Exact::Double(value) => $double(value),
                }
            }
        }
    )*};
    ($variant:ident: $($type:ty),*) => {
        numbers!($($type: $variant(Into::into), |x| x as $type, |x| x as $type, |x| x as $type;)*);
    };
}

numbers!(Integer: u8, u16, u32, u64, i8, i16, i32, i64);
numbers!(Single: f32);
numbers!(Double: f64);
numbers! {
    Bool: Integer(|x: Bool| x.get().into()), |x| Bool::from(x != 0), |x| Bool::from(x != 0.0), |x| Bool::from(x != 0.0);
    // Only x86-64's `f16::from_f64` goes by way of f32.
    f16: Single(f16::to_f32), |x| f16::from_f32(x as f32), f16::from_f32, |x| f16::from_f32(x as f32);
    bf16: Single(bf16::to_f32), |x| bf16::from_f32(x as f32), bf16::from_f32, bf16::from_f64;
    F8E4M3: Single(|x: F8E4M3| x.to_f32()), |x| F8E4M3::from_f64(x as f64), F8E4M3::from_f32, F8E4M3::from_f64;
    F8E5M2: Single(|x: F8E5M2| x.to_f32()), |x| F8E5M2::from_f64(x as f64), F8E5M2::from_f32, F8E5M2::from_f64;
}

/// The edges of every type's range and rounding, then every byte or random bits.
fn samples<T: Number>() -> Vec<T> {
    let mut edges = vec![
        0.0,
        f64::NAN,
        f64::INFINITY,
        448.0,
        464.0,
        57344.0,
        61440.0,
        65504.0,
        65520.0,
    ];
    for power in (-27..=17).chain([-150, -134, -133, -127, 24, 31, 32, 53, 63, 64, 127, 128]) {
        for tie in [1, 3, 4, 8, 11, 24].map(|bits| 1.0 + 0.5f64.powi(bits)) {
            edges.extend([tie, tie.next_up(), tie.next_down()].map(|near| near * 2f64.powi(power)));
        }
        edges.extend([1.0, 1f64.next_down()].map(|near| near * 2f64.powi(power)));
    }
    let signed = edges.iter().flat_map(|&edge| [edge, -edge]);
    let mut samples: Vec<_> = signed.map(|edge| T::convert(Exact::Double(edge))).collect();
    match size_of::<T>() {
        1 => samples.extend((0..=255).map(bytemuck::cast::<u8, T>)),
        _ => samples.extend(random::<T>(1001, 1)),
    }
    samples
}

fn check<T: Number, U: Number>(values: &[T], tensor: &Tensor<T>) -> Outcome {
    let is_nan = |value: U| f64::convert(value.exact()).is_nan();
    // Off by one element, the same values take the kernel for any alignment.
    for skip in [0, 1] {
        let found = tensor.slice(s![skip..])?.cast::<U>()?.to_vec()?;
        assert_eq!(found.len(), values.len() - skip);
        for (&value, found) in values[skip..].iter().zip(found) {
            let expected = match T::DTYPE == U::DTYPE {
                true => bytemuck::cast(value),
                false => U::convert(value.exact()),
            };
            let is_same = bytemuck::bytes_of(&found) == bytemuck::bytes_of(&expected);
            assert!(
                is_same || is_nan(found) && is_nan(expected),
                "{} {value:?} became {} {found:?}, not {expected:?}",
                T::DTYPE,
                U::DTYPE
            );
        }
    }
    Ok(())
}

fn check_all_from<T: Number>(values: &[T]) -> Outcome {
    let tensor = Tensor::from_host(values, [values.len()])?;
    macro_rules! to {
        ($($type:ty),*) => { $(check::<T, $type>(values, &tensor)?;)* };
    }
    to!(
        Bool, u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64, F8E4M3, F8E5M2
    );
    Ok(())
}

macro_rules! from {
    ($($test:ident: $($type:ty),*;)*) => {$(
        fn $test() -> Outcome {
            $(check_all_from(&samples::<$type>())?;)*
            Ok(())
        }
    )*};
}

from! {
    unsigned_integers_and_booleans_cast_to_every_type: Bool, u8, u16, u32, u64;
    signed_integers_cast_to_every_type: i8, i16, i32, i64;
    floats_cast_to_every_type: f32, f64;
    narrow_floats_cast_to_every_type: f16, bf16, F8E4M3, F8E5M2;
}

fn every_half_value_casts() -> Outcome {
    let halves = Vec::from_iter((0..=u16::MAX).map(f16::from_bits));
    let tensor = Tensor::from_host(&halves, [halves.len()])?;
    check::<_, f32>(&halves, &tensor)?;
    check::<_, bf16>(&halves, &tensor)?;
    let brains: &[bf16] = bytemuck::cast_slice(&halves);
    let tensor = Tensor::from_host(brains, [brains.len()])?;
    check::<_, f16>(brains, &tensor)?;
    check::<_, F8E4M3>(brains, &tensor)
}

fn views_cast_into_views() -> Outcome {
    // The second is large enough to be transposed before it is cast.
    for side in [5, 300] {
        let (src, array) = twins::<u8>(&[side, side], 1)?;
        let mut dst = Tensor::full([side, 2, side], -1.0f32)?;
        dst.slice_mut(s![..;-1, 1])?
            .cast_from(&*src.transpose(0, 1)?)?;
        let mut expected = ndarray::Array3::from_elem([side, 2, side], -1.0);
        expected
            .slice_mut(ndarray::s![..;-1, 1, ..])
            .assign(&array.t().mapv(f32::from));
        assert_same(&dst.to_vec()?, &row_major(&expected));
    }
    Ok(())
}

fn a_dynamic_tensor_casts_through_every_type() -> Outcome {
    let start = Tensor::from_host(&[0u8, 1, 1, 0, 0, 1], [2, 3])?.into_transposed(0, 1)?;
    let start = DynTensor::from(start);
    for &dtype in DType::ALL.iter().filter(|&&to| DType::U8.can_cast_to(to)) {
        let cast = start.cast(dtype)?;
        assert_eq!((cast.dtype(), cast.bytes()), (dtype, 6 * dtype.size()));
        assert_eq!(
            cast.cast(DType::U8)?.to_bytes()?,
            [0, 0, 1, 0, 1, 1],
            "{dtype}"
        );
    }
    Ok(())
}

tests![
    unsigned_integers_and_booleans_cast_to_every_type,
    signed_integers_cast_to_every_type,
    floats_cast_to_every_type,
    narrow_floats_cast_to_every_type,
    every_half_value_casts,
    views_cast_into_views,
    a_dynamic_tensor_casts_through_every_type,
];
