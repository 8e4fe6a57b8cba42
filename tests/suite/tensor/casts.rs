//! Casts between all types, against `as`, half and float8.

use cuda_tensor::{Bool, DType, DynTensor, Element, F8E4M3, F8E5M2, Tensor, bf16, f16, s};
use cuda_tests::{Outcome, assert_same, random, tests};
use fastrand::Rng;

use super::model::{Window, for_seeds, launches, random_shape, row_major, shrink_device, twins};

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

fn converted<T: Number, U: Number>(value: T) -> U {
    match T::DTYPE == U::DTYPE {
        true => bytemuck::cast(value),
        false => U::convert(value.exact()),
    }
}

fn is_nan<T: Number>(value: T) -> bool {
    f64::convert(value.exact()).is_nan()
}

fn check<T: Number, U: Number>(values: &[T], tensor: &Tensor<T>) -> Outcome {
    // Off by one element, the same values take the kernel for any alignment.
    for skip in [0, 1] {
        let found = tensor.slice(s![skip..])?.cast::<U>()?.to_vec()?;
        assert_eq!(found.len(), values.len() - skip);
        for (&value, found) in values[skip..].iter().zip(found) {
            let expected = converted::<T, U>(value);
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

fn check_views<T: Number, U: Number>(shape: &[usize], rng: &mut Rng) -> Outcome {
    let narrow = Vec::from_iter(
        shape
            .iter()
            .map(|&len| if rng.u8(..12) == 0 { 1 } else { len }),
    );
    let src = Window::<T>::random(&narrow, rng)?;
    let mut dst = Window::<U>::random(shape, rng)?;
    dst.view_mut()?.cast_from(&*src.view()?.broadcast(shape)?)?;
    dst.array_mut().assign(&src.array().mapv(converted));
    // The payload of a NaN is not promised.
    let found = dst.view()?.to_vec()?;
    for (expected, found) in dst.array_mut().iter_mut().zip(found) {
        if is_nan(*expected) && is_nan(found) {
            *expected = found;
        }
    }
    dst.check()
}

/// A cast for each pair of widths, and a copy for each width.
const VIEW_CHECKS: [fn(&[usize], &mut Rng) -> Outcome; 20] = [
    check_views::<i8, Bool>,
    check_views::<u8, bf16>,
    check_views::<F8E4M3, f32>,
    check_views::<i8, f64>,
    check_views::<bf16, F8E5M2>,
    check_views::<f16, bf16>,
    check_views::<i16, f32>,
    check_views::<u16, i64>,
    check_views::<u32, u8>,
    check_views::<f32, bf16>,
    check_views::<i32, f32>,
    check_views::<f32, f64>,
    check_views::<i64, i8>,
    check_views::<u64, u16>,
    check_views::<f64, f32>,
    check_views::<i64, f64>,
    check_views::<u8, u8>,
    check_views::<u16, u16>,
    check_views::<u32, u32>,
    check_views::<u64, u64>,
];

fn small_random_views_cast_as_ndarray_does() -> Outcome {
    for_seeds(200, |rng| {
        VIEW_CHECKS[rng.usize(..20)](&random_shape(rng.usize(1..600), rng), rng)
    })
}

fn large_random_views_cast_as_ndarray_does() -> Outcome {
    shrink_device();
    for_seeds(80, |rng| {
        VIEW_CHECKS[rng.usize(..20)](&random_shape(rng.usize(17_000..50_000), rng), rng)
    })
}

fn random_views_of_bytes_copy_as_ndarray_does() -> Outcome {
    shrink_device();
    for_seeds(30, |rng| {
        check_views::<u8, u8>(&random_shape(rng.usize(17_000..160_000), rng), rng)
    })
}

/// On a real device, only views of this size go through tiles.
fn random_views_of_millions_of_elements_cast_as_ndarray_does() -> Outcome {
    cuda_tests::require_gpu("is slow on the CPU")?;
    let mut rng = Rng::with_seed(1);
    let mut checks = VIEW_CHECKS.iter();
    checks.try_for_each(|check| check(&random_shape(3_000_000, &mut rng), &mut rng))
}

fn check_transposed<T: Number, U: Number>(side: usize) -> Outcome {
    let data = Vec::from_iter(
        random::<u8>(side * side, 1)
            .into_iter()
            .map(converted::<u8, T>),
    );
    let turned = Tensor::from_host(&data, [side, side])?
        .slice(s![..;-1])?
        .transpose(0, 1)?
        .cast::<U>()?;
    let source = |index: usize| data[(side - 1 - index % side) * side + index / side];
    let expected = Vec::from_iter((0..side * side).map(source).map(converted));
    assert_same(&turned.to_vec()?, &expected);
    Ok(())
}

fn images_rotate_through_tiles_with_and_without_a_cast() -> Outcome {
    let side = if cuda_tests::on_gpu() { 1801 } else { 301 };
    if !cuda_tests::on_gpu() {
        shrink_device();
    }
    check_transposed::<u8, u8>(side)?;
    check_transposed::<u16, u16>(side)?;
    check_transposed::<u8, bf16>(side)?;
    check_transposed::<f32, u8>(side)?;
    check_transposed::<f16, f32>(side)?;
    check_transposed::<f64, f32>(side)?;
    check_transposed::<i16, i64>(side)
}

fn a_cast_with_any_layout_is_one_launch_without_a_temporary() -> Outcome {
    let src = Tensor::<f32>::zeros([150, 160])?;
    let mut dst = Tensor::<bf16>::zeros([160, 155])?;
    cuda_tensor::trim()?;
    let cached = cuda_tensor::memory_status()?.cached;
    let before = launches();
    dst.slice_mut(s![.., 5..])?
        .cast_from(&*src.transpose(0, 1)?)?;
    assert_eq!(launches() - before, 1);
    assert_eq!(cuda_tensor::memory_status()?.cached, cached);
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
    isolated images_rotate_through_tiles_with_and_without_a_cast,
    small_random_views_cast_as_ndarray_does,
    emulated large_random_views_cast_as_ndarray_does,
    emulated random_views_of_bytes_copy_as_ndarray_does,
    random_views_of_millions_of_elements_cast_as_ndarray_does,
    isolated a_cast_with_any_layout_is_one_launch_without_a_temporary,
    a_dynamic_tensor_casts_through_every_type,
];
