//! Bad input gets an error that names the cause, and existing tensors stay as they were.

use cuda_sys::CUresult;
use cuda_tensor::{
    Error, Result, Slice, Tensor, TensorView, TensorViewMut, current_device, memory_status, s,
    set_device,
};
use cuda_tests::{Outcome, assert_err, assert_same, emulator, random, tests};

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let error = assert_err!(result, Error::InvalidArgument { .. }).to_string();
    assert!(error.contains(words), "{error:?} does not say {words:?}");
}

fn a_shape_that_overflows_is_refused() -> Outcome {
    let shapes: [&[usize]; 4] = [
        &[usize::MAX],
        &[1 << 32, 1 << 32],
        &[1 << 61],
        &[0, 1 << 40, 1 << 40],
    ];
    let one = Tensor::full([1], 1.0f32)?;
    for shape in shapes {
        let error = assert_err!(
            Tensor::<f32>::zeros(shape),
            Error::SizeOverflow {
                element_size: 4,
                ..
            }
        );
        assert!(error.to_string().contains(&format!("{shape:?}")));
        assert_err!(
            Tensor::<f32>::from_host(&[], shape),
            Error::SizeOverflow { .. }
        );
        assert_err!(one.broadcast(shape), Error::SizeOverflow { .. });
        assert_err!(one.reshape(shape), Error::SizeOverflow { .. });
    }
    assert_refused(Tensor::<u8>::empty([1; 9]), "at most 8");
    assert_refused(Tensor::<u8>::empty([1; 8])?.unsqueeze(0), "at most 8");
    Ok(())
}

fn a_wrong_length_or_shape_names_both_and_writes_nothing() -> Outcome {
    let mut tensor = Tensor::full([2, 3], 5u8)?;
    for len in [0, 5, 7] {
        let mut host = vec![1; len];
        let is_upload =
            |error: &Error| matches!(*error, Error::LengthMismatch { src, dst: 6 } if src == len);
        assert!(is_upload(&Tensor::from_host(&host, [2, 3]).unwrap_err()));
        assert!(is_upload(&tensor.copy_from_host(&host).unwrap_err()));
        assert!(is_upload(
            &tensor.flip_mut(1)?.copy_from_host(&host).unwrap_err()
        ));
        assert_err!(tensor.copy_to_host(&mut host), Error::LengthMismatch { src: 6, dst } if *dst == len);
        assert_eq!(host, vec![1; len]);
    }
    let other = Tensor::zeros([3, 2])?;
    let error = assert_err!(tensor.copy_from(&other), Error::ShapeMismatch { .. });
    assert_eq!(error.to_string(), "shape [3, 2] does not fit shape [2, 3]");
    let error = assert_err!(tensor.reshape([4]), Error::ShapeMismatch { .. });
    assert_eq!(error.to_string(), "shape [2, 3] does not fit shape [4]");
    assert_err!(tensor.broadcast([3]), Error::ShapeMismatch { .. });
    assert_eq!(tensor.to_vec()?, [5; 6]);
    Ok(())
}

fn a_view_outside_the_tensor_is_refused() -> Outcome {
    let tensor = Tensor::from_host(&[0, 1, 2, 3, 4, 5], [2, 3])?;
    assert_refused(
        tensor.slice(s![2]),
        "position 2 lies outside axis 0 of shape [2, 3]",
    );
    assert_refused(tensor.slice(s![.., -4..]), "position -4");
    assert_refused(tensor.slice(s![.., ..=3]), "position 4");
    assert_refused(tensor.slice(s![usize::MAX]), "outside axis 0");
    assert_refused(tensor.slice(s![isize::MIN..]), "outside axis 0");
    assert_refused(tensor.slice(s![..;0]), "step");
    assert_refused(tensor.slice(s![0, 0, 0]), "no axis 2");
    assert_refused(tensor.slice([Slice::NewAxis; 7]), "at most 8");
    assert_refused(tensor.index_axis(usize::MAX, 0), "no axis");
    assert_refused(tensor.transpose(0, 2), "no axis 2");
    assert_refused(tensor.permute([1, 1]), "each axis");
    assert_refused(tensor.permute([0]), "each axis");
    assert_refused(tensor.unsqueeze(usize::MAX), "no place");
    assert_refused(tensor.split_at(1, 4), "position 4");
    assert_refused(tensor.split(1, [usize::MAX, 4]), "do not add up");
    assert_refused(tensor.chunk(1, 0), "0 chunks");
    assert_refused(tensor.get([0, 3]), "no element [0, 3]");
    assert_refused(tensor.transpose(0, 1)?.reshape([6]), "contiguous");
    assert_eq!(
        tensor.slice(s![..;isize::MIN, ..;isize::MAX])?.to_vec()?,
        [3]
    );

    let (_, tensor) = tensor.into_permuted([2, 0]).unwrap_err().into_parts();
    assert_eq!(tensor.into_vec()?, [0, 1, 2, 3, 4, 5]);
    Ok(())
}

fn strides_must_stay_in_the_buffer_and_not_overlap_for_writing() -> Outcome {
    let mut buffer = Tensor::from_host(&[0u8, 1, 2, 3, 4, 5], [6])?.into_buffer();
    let view = |strides: &[isize], offset| {
        TensorView::from_strided_buffer(&buffer, [2, 3], strides, offset)
    };
    assert_refused(view(&[3, 1], 1), "outside a buffer of 6");
    assert_refused(view(&[-3, 1], 2), "outside a buffer of 6");
    assert_refused(view(&[isize::MAX, isize::MIN], usize::MAX), "outside");
    assert_refused(view(&[1], 0), "one stride for each axis");
    assert_eq!(view(&[2, 1], 0)?.to_vec()?, [0, 1, 2, 2, 3, 4]);
    let lone = TensorView::from_strided_buffer(&buffer, [1, 2], [isize::MIN, 2], 1)?;
    assert_eq!(lone.flip(0)?.to_vec()?, [1, 3]);

    for strides in [[2, 1], [0, 1], [1, 1]] {
        assert_refused(
            TensorViewMut::from_strided_buffer(&mut buffer, [2, 3], strides, 0),
            "overlap",
        );
    }
    assert_refused(
        Tensor::from_strided_buffer(buffer, [2], [0], 0).map_err(Error::from),
        "overlap",
    );
    Ok(())
}

fn a_missing_device_changes_nothing() -> Outcome {
    let count = cuda_driver::Device::count()?;
    assert_err!(set_device(count), Error::NoSuchDevice { ordinal, .. } if *ordinal == count);
    assert_eq!(current_device(), 0);
    assert_err!(
        Tensor::full([], 1u8)?.to_device(count),
        Error::NoSuchDevice { .. }
    );
    Ok(())
}

fn running_out_of_memory_leaves_tensors_intact() -> Outcome {
    let (kept, total) = (Tensor::full([100], 3u32)?, memory_status()?.total);
    assert_err!(Tensor::<u8>::zeros([2, total]), Error::OutOfMemory { requested, .. } if *requested == 2 * total);
    let endless = kept.broadcast([1 << 50, 100])?;
    assert_err!(endless.contiguous(), Error::OutOfMemory { .. });
    assert_err!(endless.to_vec(), Error::OutOfHostMemory { .. });
    assert_eq!(kept.try_clone()?.to_vec()?, [3; 100]);
    Ok(())
}

fn a_strided_view_moves_to_and_from_the_host_on_a_nearly_full_device() -> Outcome {
    emulator().set_device_memory(6 << 20);
    let mut tensor = Tensor::<u64>::empty([512, 1024])?;
    assert_err!(tensor.empty_like(), Error::OutOfMemory { .. });
    let data = random(tensor.len(), 1);
    tensor.flip_mut(0)?.copy_from_host(&data)?;
    assert_same(&tensor.flip(0)?.to_vec()?, &data);
    assert_same(&tensor.index_axis(0, 511)?.to_vec()?, &data[..1024]);
    Ok(())
}

fn a_failed_into_vec_hands_the_tensor_back() -> Outcome {
    let tensor = Tensor::from_host(&[1, 2, 3], [3])?;
    emulator().fail_call(None, 0, CUresult::CUDA_ERROR_INVALID_VALUE);
    let (error, tensor) = tensor.into_vec().unwrap_err().into_parts();
    assert!(matches!(error, Error::Driver { .. }), "{error}");
    assert_eq!(tensor.into_vec()?, [1, 2, 3]);
    Ok(())
}

tests![
    a_shape_that_overflows_is_refused,
    a_wrong_length_or_shape_names_both_and_writes_nothing,
    a_view_outside_the_tensor_is_refused,
    strides_must_stay_in_the_buffer_and_not_overlap_for_writing,
    a_missing_device_changes_nothing,
    running_out_of_memory_leaves_tensors_intact,
    emulated a_strided_view_moves_to_and_from_the_host_on_a_nearly_full_device,
    emulated a_failed_into_vec_hands_the_tensor_back,
];
