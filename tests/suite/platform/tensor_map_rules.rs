//! What a tensor map accepts, and how it names what it refuses.

use cuda_driver::tensor_map::{DataType, Fill, Interleave, L2Promotion, Swizzle, TensorMap};
use cuda_driver::{Device, Error, attribute};
use cuda_tensor::{Tensor, TensorView, bf16};
use cuda_tests::{Outcome, assert_err, skip, stream, tests};

use super::assert_invalid;

pub(super) fn require_tensor_maps() -> Outcome {
    if !Device::new(0)?.attribute(attribute::TENSOR_MAP_ACCESS_SUPPORTED)? {
        skip!("needs compute capability 9.0 and CUDA 12.0");
    }
    Ok(())
}

fn a_bad_layout_names_its_rule() -> Outcome {
    let buffer = stream()?.alloc::<f32>(1024)?;
    let shaped = |shape: &[usize]| TensorMap::builder(&buffer, DataType::F32, shape);
    let strided = |strides: &[isize]| shaped(&[4, 8]).strides(strides).tiled([1, 4]);
    assert_invalid(shaped(&[]).tiled([]), "from 1 to 5 axes, not 0");
    assert_invalid(shaped(&[4; 6]).tiled([4; 6]), "from 1 to 5 axes, not 6");
    assert_invalid(
        shaped(&[0, 4]).tiled([1, 4]),
        "the shape [0, 4] must be from 1",
    );
    assert_invalid(shaped(&[usize::MAX, 4]).tiled([1, 4]), "to 2147483648");
    assert_invalid(shaped(&[1 << 31; 5]).tiled([4; 5]), "below 2^40");
    assert_invalid(
        shaped(&[257, 4]).tiled([1, 4]),
        "spans 4112 bytes, and the buffer has 4096",
    );
    assert_invalid(
        shaped(&[4, 6]).tiled([1, 4]),
        "axis 0 is 24 bytes, and must be a multiple of 16",
    );
    assert_invalid(
        shaped(&[8]).byte_offset(4).tiled([4]),
        "aligned to 16 bytes",
    );
    assert_invalid(
        shaped(&[8]).byte_offset(usize::MAX).tiled([4]),
        "the buffer has 0",
    );
    assert_invalid(strided(&[8]), "1 strides do not fit 2 axes");
    assert_invalid(strided(&[1, 4]), "the stride 1, not 4");
    assert_invalid(strided(&[-8, 1]), "negative stride -8");
    assert_invalid(strided(&[1 << 38, 1]), "below 2^40");
    assert_invalid(strided(&[340, 1]), "spans 4112 bytes");
    Ok(())
}

fn a_bad_tile_names_its_rule() -> Outcome {
    let buffer = stream()?.alloc::<u32>(1024)?;
    let matrix = || TensorMap::builder(&buffer, DataType::U32, [16, 64]);
    assert_invalid(matrix().tiled([4]), "the tile [4] must have 2 axes");
    assert_invalid(matrix().tiled([0, 4]), "from 1 to 256");
    assert_invalid(matrix().tiled([257, 4]), "from 1 to 256");
    assert_invalid(matrix().tiled([4, 3]), "row has 12 bytes");
    assert_invalid(
        matrix().swizzle(Swizzle::Bytes64).tiled([4, 20]),
        "more than the swizzle Bytes64",
    );
    assert_invalid(matrix().steps([9, 1]).tiled([4, 4]), "from 1 to 8");
    assert_invalid(matrix().steps([1, 2]).tiled([4, 4]), "the step 1, not 2");
    assert_invalid(matrix().fill(Fill::Nan).tiled([4, 4]), "floating-point");
    assert_invalid(
        matrix().interleave(Interleave::Bytes16).tiled([4, 4]),
        "from 3 to 5 axes",
    );

    let slices =
        TensorMap::builder(&buffer, DataType::U32, [2, 2, 65]).interleave(Interleave::Bytes16);
    assert_invalid(slices.tiled([1, 1, 8]), "spans 4160 bytes");
    let sliced =
        TensorMap::builder(&buffer, DataType::U32, [2, 2, 8]).interleave(Interleave::Bytes32);
    assert_invalid(sliced.tiled([1, 1, 8]), "needs the swizzle Bytes32");
    assert_invalid(
        sliced
            .swizzle(Swizzle::Bytes32)
            .byte_offset(16)
            .tiled([1, 1, 8]),
        "aligned to 32",
    );
    Ok(())
}

fn a_bad_im2col_box_names_its_rule() -> Outcome {
    let buffer = stream()?.alloc::<u32>(1024)?;
    let shaped = |shape: &[usize]| TensorMap::builder(&buffer, DataType::U32, shape);
    let image = shaped(&[1, 4, 6, 8]);
    assert_invalid(shaped(&[4, 8]).im2col([], [], 4, 4), "from 3 to 5 axes");
    assert_invalid(image.im2col([0], [0, 0], 4, 4), "must have 2 axes");
    assert_invalid(image.im2col([0, 0], [0, 128], 4, 4), "from -128 to 127");
    assert_invalid(
        shaped(&[1, 4, 8]).im2col([i32::MIN], [0], 4, 4),
        "from -32768 to 32767",
    );
    assert_invalid(
        shaped(&[1, 2, 2, 2, 8]).im2col([0, 0, -17], [0; 3], 4, 4),
        "from -16 to 15",
    );
    assert_invalid(image.im2col([2, 0], [-2, 0], 4, 4), "leave no pixel");
    assert_invalid(image.im2col([0, 0], [0, 0], 1025, 4), "1024 pixels");
    assert_invalid(image.im2col([0, 0], [0, 0], 4, 0), "256 channels");
    assert_invalid(image.im2col([0, 0], [0, 0], 4, 2), "row has 8 bytes");
    Ok(())
}

fn the_driver_accepts_what_the_rules_allow() -> Outcome {
    require_tensor_maps()?;
    let buffer = stream()?.alloc::<u8>(1 << 16)?;
    let shaped = |shape: &[usize]| TensorMap::builder(&buffer, DataType::F16, shape);
    let cube = || shaped(&[4, 4, 16]);
    let maps = [
        ("one axis", shaped(&[3]).tiled([256])),
        ("five axes", shaped(&[2, 2, 2, 2, 8]).tiled([2, 2, 2, 2, 8])),
        (
            "an unused stride",
            shaped(&[1, 3]).strides([-5, 1]).tiled([1, 8]),
        ),
        (
            "a broadcast",
            shaped(&[1 << 31, 8]).strides([0, 1]).tiled([256, 8]),
        ),
        ("swapped axes", cube().strides([16, 64, 1]).tiled([2, 2, 8])),
        ("the longest step", cube().steps([8, 8, 1]).tiled([8, 8, 8])),
        (
            "a short swizzled row",
            cube().swizzle(Swizzle::Bytes64).tiled([1, 1, 8]),
        ),
        (
            "a promotion",
            cube().l2_promotion(L2Promotion::Bytes256).tiled([1, 1, 8]),
        ),
        (
            "TF32",
            cube()
                .data_type(DataType::TF32)
                .fill(Fill::Nan)
                .tiled([1, 1, 4]),
        ),
        (
            "slices of 16",
            cube().interleave(Interleave::Bytes16).tiled([1, 1, 8]),
        ),
        (
            "slices of 32",
            cube()
                .interleave(Interleave::Bytes32)
                .swizzle(Swizzle::Bytes32)
                .tiled([1, 1, 16]),
        ),
        ("the widest box", cube().im2col([-32768], [32767], 1024, 8)),
        (
            "one pixel",
            shaped(&[1, 2, 3, 4, 8]).im2col([0; 3], [-1, -2, -3], 1, 8),
        ),
    ];
    let refused = maps
        .iter()
        .filter_map(|(name, map)| Some(format!("{name}: {}", map.as_ref().err()?)));
    assert_eq!(refused.collect::<Vec<_>>(), [""; 0]);
    Ok(())
}

fn a_tensor_gives_its_type_and_layout() -> Outcome {
    require_tensor_maps()?;
    let tensor = Tensor::<bf16>::zeros([4, 16])?;
    let by_hand = TensorMap::builder(tensor.storage(), DataType::BF16, [4, 16]);
    let encoded = |map: TensorMap| map.as_raw().opaque;
    let own = encoded(tensor.tensor_map().tiled([2, 8])?);
    assert_eq!(own, encoded(by_hand.tiled([2, 8])?));
    assert_ne!(
        own,
        encoded(by_hand.data_type(DataType::F16).tiled([2, 8])?)
    );

    let transposed = TensorView::from_strided_buffer(tensor.storage(), [16, 4], [1, 16], 0)?;
    assert_invalid(
        transposed.tensor_map().tiled([2, 8]),
        "the stride 1, not 16",
    );
    Ok(())
}

fn a_map_of_memory_from_before_a_reset_is_refused() -> Outcome {
    require_tensor_maps()?;
    let buffer = stream()?.alloc::<u32>(4)?;
    let builder = TensorMap::builder(&buffer, DataType::U32, [4]);
    let mut map = builder.tiled([4])?;
    Device::new(0)?.reset()?;
    assert_err!(builder.tiled([4]), Error::DeviceReset);
    assert_err!(map.set_buffer(&buffer), Error::DeviceReset);
    Ok(())
}

fn an_older_device_has_no_tensor_maps() -> Outcome {
    cuda_tests::require_version(12, 0)?;
    cuda_tests::emulator().set_attribute(attribute::TENSOR_MAP_ACCESS_SUPPORTED.as_raw(), 0);
    assert_err!(
        Tensor::<u32>::zeros([4])?.tensor_map().tiled([4]),
        Error::Unsupported { .. }
    );
    Ok(())
}

tests![
    a_bad_layout_names_its_rule,
    a_bad_tile_names_its_rule,
    a_bad_im2col_box_names_its_rule,
    the_driver_accepts_what_the_rules_allow,
    a_tensor_gives_its_type_and_layout,
    emulated an_older_device_has_no_tensor_maps,
    emulated a_map_of_memory_from_before_a_reset_is_refused,
];
