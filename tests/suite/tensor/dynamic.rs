//! Tensors whose element type is known only at run time.

use cuda_driver::LaunchConfig;
use cuda_tensor::{DType, DynTensor, DynView, DynViewMut, Error, Tensor, bf16, current_stream, s};
use cuda_tests::kernels::Kernels;
use cuda_tests::*;
use ndarray::Array4;

fn views_of_every_type_move_the_right_bytes() -> Outcome {
    // The second shape is large enough for the kernels that work in tiles.
    for [a, b, c] in [[3, 4, 5], [2, 150, 131]] {
        for &dtype in DType::ALL {
            let bytes = random::<u8>(a * b * c * dtype.size(), 1);
            let tensor = DynTensor::from_bytes(dtype, &bytes, [a, b, c])?;
            let model = Array4::from_shape_vec([a, b, c, dtype.size()], bytes)?;

            let view = tensor.slice(s![..;-1, 1.., ..])?.permute([0, 2, 1])?;
            let mut expected = model.slice(ndarray::s![..;-1, 1.., .., ..]);
            expected.swap_axes(1, 2);
            let expected: Vec<u8> = expected.iter().copied().collect();
            assert_eq!((view.dtype(), view.shape()), (dtype, &[a, c, b - 1][..]));
            assert_same(&view.to_bytes()?, &expected);

            let mut padded = DynTensor::zeros(dtype, [a, c, b + 1])?;
            padded.slice_axis_mut(2, 1..b)?.copy_from(&view)?;
            let [before, inside, after] = &padded.split(2, [1, b - 1, 1])?[..] else {
                unreachable!("there are three lengths");
            };
            assert_same(&inside.to_bytes()?, &expected);
            let edges = [before.to_bytes()?, after.to_bytes()?].concat();
            assert!(edges.iter().all(|&byte| byte == 0), "{dtype}");
        }
    }
    Ok(())
}

fn wide_elements_move_with_all_eight_axes() -> Outcome {
    for dtype in [DType::C128, DType::F6E2M3X4] {
        let bytes = random::<u8>(256 * dtype.size(), 2);
        let tensor = DynTensor::from_bytes(dtype, &bytes, [2; 8])?;
        let reversed = tensor.permute([7, 6, 5, 4, 3, 2, 1, 0])?.to_bytes()?;
        let elements: Vec<_> = bytes.chunks(dtype.size()).collect();
        let expected = (0..=u8::MAX).map(|index| elements[usize::from(index.reverse_bits())]);
        assert_same(&reversed, &expected.collect::<Vec<_>>().concat());
    }
    Ok(())
}

fn host_bytes_reach_the_parts_of_a_split() -> Outcome {
    let mut tensor = DynTensor::zeros(DType::U16, [6])?.into_reshaped([2, 3])?;
    let (mut left, mut right) = tensor.split_at_mut(1, 1)?;
    left.copy_from_bytes(&[1, 0, 2, 0])?;
    right.fill(7.9f32)?;
    let short = right.copy_from_bytes(&[0; 7]);
    assert_err!(short, Error::LengthMismatch { src: 7, dst: 8 });
    let mut out = [0; 4];
    tensor.index_axis(1, 0)?.copy_to_bytes(&mut out)?;
    assert_eq!(out, [1, 0, 2, 0]);
    assert_eq!(tensor.view::<u16>()?.to_vec()?, [1, 7, 7, 2, 7, 7]);
    Ok(())
}

fn typed_and_untyped_tensors_mix() -> Outcome {
    let floats = Tensor::from_host(&[1.0f32, 2.0], [2])?;
    let mut halves = Tensor::<bf16>::zeros([2, 2])?;
    let mut row = DynViewMut::from(halves.index_axis_mut(0, 1)?);
    assert_err!(row.copy_from(&floats), Error::TypeMismatch { .. });
    row.cast_from(&floats.flip(0)?)?;
    assert_eq!(halves.to_vec()?, [0u8, 0, 2, 1].map(bf16::from));

    let buffer = stream()?.alloc_from_host(&[9u8, 0, 1, 0, 2, 0])?;
    let view = DynView::from_buffer(DType::U16, &buffer, [3])?;
    assert_eq!(view.into_typed::<u16>()?.to_vec()?, [9, 1, 2]);
    let odd = buffer.slice(1..5)?;
    let misaligned = DynView::from_buffer(DType::U16, &odd, [2]);
    assert_err!(misaligned, Error::InvalidArgument { .. });
    Ok(())
}

fn untyped_tensors_are_launch_arguments() -> Outcome {
    let kernels = Kernels::load(&context()?)?;
    let matrix = DynTensor::from(Tensor::from_host(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?);
    let mut sums = DynTensor::zeros(DType::F32, [2, 2])?;
    let stream = current_stream()?;
    let config = LaunchConfig::for_elements(2);
    let rows = matrix.chunk(0, 2)?;
    // SAFETY: two elements follow each address.
    unsafe {
        let arguments = (sums.slice_mut(s![1])?, &matrix, &rows[1], 2usize);
        stream.launch(&kernels.add, config, arguments)?;
        let arguments = (&mut sums, &matrix, matrix.index_axis(1, 0)?, 2usize);
        let refused = stream.launch(&kernels.add, config, arguments);
        assert_err!(refused, Error::InvalidArgument { reason } if reason.contains("not contiguous"));
    }
    assert_eq!(sums.view::<f32>()?.to_vec()?, [0.0, 0.0, 4.0, 6.0]);
    Ok(())
}

fn reinterpreting_resizes_the_last_axis() -> Outcome {
    let mut bytes = Tensor::from_host(&Vec::from_iter(0..24u8), [3, 8])?;
    let corner = bytes.slice(s![..;-2, 2..6])?;
    let words = corner.reinterpret::<u16>()?;
    assert_eq!(words.strides(), [-8, 1]);
    assert_eq!(words.to_vec()?, [0x1312, 0x1514, 0x0302, 0x0504]);

    let packed = DynView::from(bytes.slice(s![1, 2..])?).reinterpret(DType::F6E3M2X4)?;
    assert_eq!(packed.flip(0)?.to_bytes()?, [13, 14, 15, 10, 11, 12]);
    assert_eq!(packed.to_string(), "[0x0c0b0a, 0x0f0e0d]");

    bytes.slice_mut(s![1])?.reinterpret_mut::<i64>()?.fill(-1)?;
    assert_eq!(
        bytes.to_vec()?[7..17],
        [7, 255, 255, 255, 255, 255, 255, 255, 255, 16]
    );

    let pairs = DynTensor::from(Tensor::from_host(&[1.0f32, -2.0, 0.5, 4.0], [4])?);
    let complex = pairs.into_reinterpreted(DType::C64)?;
    assert_eq!(complex.to_string(), "[1-2i, 0.5+4i]");
    Ok(())
}

fn reinterpreting_refuses_what_strides_cannot_express() -> Outcome {
    let bytes = Tensor::<u8>::zeros([4, 5])?;
    for (view, cause) in [
        (bytes.slice(s![0, ..4;2])?, "has gaps"),
        (bytes.slice(s![0])?, "a row is no whole number"),
        (bytes.slice(s![.., ..4])?, "apart"),
        (bytes.slice(s![0, 1..])?, "aligned"),
        (bytes.slice(s![0, 0])?, "no last axis"),
    ] {
        let error = assert_err!(view.reinterpret::<u16>(), Error::InvalidArgument { .. });
        assert!(error.to_string().contains(cause), "{error} lacks {cause}");
    }
    let part = DynTensor::zeros(DType::U8, [5])?.into_slice(s![..4])?;
    let failure = part
        .into_reinterpreted(DType::U16)
        .expect_err("the storage is odd");
    assert_eq!(failure.into_parts().1.shape(), [4]);
    Ok(())
}

fn a_cast_that_does_not_exist_is_an_error() -> Outcome {
    let mut floats = DynTensor::zeros(DType::F32, [2])?;
    let without_casts = DType::ALL
        .iter()
        .filter(|dtype| !dtype.can_cast_to(DType::F32));
    assert_eq!(without_casts.clone().count(), 8);
    for &dtype in without_casts {
        let mut other = DynTensor::zeros(dtype, [2])?;
        for refused in [
            floats.cast_from(&other),
            other.fill(1u8),
            floats.cast(dtype).map(drop),
        ] {
            assert_err!(refused, Error::InvalidArgument { reason } if reason.contains(dtype.name()));
        }
    }
    Ok(())
}

fn an_untyped_view_reaches_another_device() -> Outcome {
    emulator().set_device_count(2);
    let tensor = DynTensor::from_bytes(DType::F6E2M3X4, &[1, 2, 3, 4, 5, 6], [2])?;
    let copy = tensor.flip(0)?.to_device(1)?;
    assert_eq!(
        (copy.device(), copy.to_bytes()?),
        (1, vec![4, 5, 6, 1, 2, 3])
    );
    Ok(())
}

tests![
    views_of_every_type_move_the_right_bytes,
    wide_elements_move_with_all_eight_axes,
    host_bytes_reach_the_parts_of_a_split,
    typed_and_untyped_tensors_mix,
    untyped_tensors_are_launch_arguments,
    reinterpreting_resizes_the_last_axis,
    reinterpreting_refuses_what_strides_cannot_express,
    a_cast_that_does_not_exist_is_an_error,
    emulated an_untyped_view_reaches_another_device,
];
