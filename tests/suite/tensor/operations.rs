//! Creating, copying, setting and freeing tensors, and the bridges to the driver layer.

use cuda_sys::Export;
use cuda_tensor::{
    Bool, DType, DynTensor, Element, Error, F8E4M3, F8E5M2, Tensor, TensorView, TensorViewMut,
    bf16, current_stream, f16, s,
};
use cuda_tests::{
    Outcome, assert_err, assert_same, calls, context, random, require_cache, require_gpu,
    require_no_sanitizer, tests, total_calls,
};

fn check_operations<T: Element>(shape: &[usize]) -> Outcome {
    let len = shape.iter().product();
    let (data, value) = (random::<T>(len, 1), random::<T>(1, 2)[0]);
    assert_same(
        &Tensor::<T>::zeros(shape)?.into_vec()?,
        &vec![T::zeroed(); len],
    );
    assert_same(&Tensor::full(shape, value)?.into_vec()?, &vec![value; len]);

    let mut first = Tensor::from_host(&data, shape)?;
    let (clone, mut second) = (first.try_clone()?, first.empty_like()?);
    first.fill(value)?;
    second.copy_from(&first)?;
    first.copy_from_host(&data)?;
    let mut out = vec![T::zeroed(); len];
    first.copy_to_host(&mut out)?;
    assert_same(&out, &data);
    assert_same(&clone.to_vec()?, &data);
    assert_same(&second.to_vec()?, &vec![value; len]);

    let info = second.info();
    assert_eq!(
        (info.dtype, &info.shape[..], info.device),
        (T::DTYPE, shape, 0)
    );
    assert_eq!((info.len, info.bytes), (len, len * size_of::<T>()));
    Ok(first.free()?)
}

fn every_operation_works_for_every_type() -> Outcome {
    macro_rules! check {
        ($($type:ty),*) => { $(check_operations::<$type>(&[3, 67])?;)* };
    }
    check!(
        Bool, u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64, F8E4M3, F8E5M2
    );
    Ok(())
}

fn every_operation_works_for_scalars_empty_tensors_and_eight_axes() -> Outcome {
    let shapes: [&[usize]; 5] = [&[], &[0], &[3, 0, 2], &[1], &[2; 8]];
    shapes.into_iter().try_for_each(check_operations::<f64>)
}

fn describing_and_viewing_call_no_driver() -> Outcome {
    let tensor = Tensor::<bf16>::empty([2, 3, 4])?;
    let before = total_calls();
    assert_eq!(tensor.info().strides, [12, 4, 1]);
    let text = "Tensor<bf16> { shape: [2, 3, 4], strides: [12, 4, 1], device: 0 }";
    assert_eq!(format!("{tensor:?}"), text);
    let view = tensor
        .reshape([6, 4])?
        .slice(s![1..;2, ..;-1])?
        .transpose(0, 1)?;
    assert_eq!(
        (view.shape(), view.strides(), view.offset()),
        (&[4, 3][..], &[-1, 8][..], 7)
    );
    assert_eq!(view.as_raw(), tensor.as_raw() + 14);
    assert_eq!(total_calls(), before);
    Ok(())
}

fn a_repeated_size_is_allocated_without_the_driver() -> Outcome {
    require_cache()?;
    drop(Tensor::<f32>::empty([512, 512])?);
    let before = total_calls();
    for _ in 0..100 {
        drop(Tensor::<f32>::empty([512, 512])?);
    }
    assert_eq!(total_calls(), before);
    Ok(())
}

fn a_view_that_is_dense_needs_no_kernel() -> Outcome {
    let (src, mut dst) = (
        Tensor::from_host(&[1, 2, 3, 4, 5, 6], [2, 3])?,
        Tensor::zeros([2, 3])?,
    );
    let before = calls(Export::cu_launch_kernel);
    dst.transpose_mut(0, 1)?
        .into_flipped(0)?
        .copy_from(&*src.transpose(0, 1)?.flip(0)?)?;
    assert_eq!(calls(Export::cu_launch_kernel), before);
    assert_eq!(dst.to_vec()?, [1, 2, 3, 4, 5, 6]);
    Ok(())
}

fn an_upload_into_a_strided_view_leaves_its_neighbours() -> Outcome {
    let mut tensor = Tensor::full([3, 4], 9u8)?;
    tensor
        .slice_mut(s![1.., ..;-2])?
        .copy_from_host(&[1, 2, 3, 4])?;
    assert_eq!(tensor.to_vec()?, [9, 9, 9, 9, 9, 2, 9, 1, 9, 4, 9, 3]);
    assert_eq!(tensor.flip(0)?.get([0, 3])?, 3);
    Ok(())
}

fn more_than_2_to_the_32_elements_are_filled_and_copied() -> Outcome {
    require_gpu("takes 9 GiB")?;
    require_no_sanitizer("takes 9 GiB")?;
    if cuda_tensor::memory_status()?.free < 10 << 30 {
        cuda_tests::skip!("needs 10 GiB of free device memory");
    }
    let mut tensor = Tensor::full([(1 << 32) + 5], 0xa7u8)?;
    tensor.slice_mut(s![-2..])?.copy_from_host(&[1, 2])?;
    let copy = tensor.try_clone()?;
    assert_eq!(
        copy.slice(s![-8..])?.to_vec()?,
        [0xa7, 0xa7, 0xa7, 0xa7, 0xa7, 0xa7, 1, 2]
    );
    drop((tensor, copy));
    Ok(cuda_tensor::trim()?)
}

fn buffers_become_tensors_and_back() -> Outcome {
    let stream = current_stream()?;
    let buffer = stream.alloc_from_host(&[0u32, 1, 2, 3, 4, 5])?;
    let (error, buffer) = Tensor::from_buffer(buffer, [4]).unwrap_err().into_parts();
    assert!(matches!(error, Error::LengthMismatch { src: 6, dst: 4 }));
    let mut tensor = Tensor::from_strided_buffer(buffer, [2, 2], [-1, 3], 2)?;
    assert_eq!(tensor.to_vec()?, [2, 5, 1, 4]);
    assert!(tensor.as_buffer().is_none());
    let first = tensor.storage().as_raw() + 8;
    assert_eq!(tensor.with_ptr(&stream, |pointer| pointer)?, first);
    assert_eq!(tensor.with_ptr_mut(&stream, |pointer| pointer)?, first);
    tensor.fill(7)?;
    assert_eq!(stream.to_vec(&tensor.into_buffer())?, [0, 7, 7, 3, 7, 7]);
    Ok(())
}

fn views_of_pinned_memory_are_operands_too() -> Outcome {
    let mut pinned = context()?.alloc_pinned::<u16>(6)?;
    let tensor = Tensor::from_host(&[1, 2, 3, 4, 5, 6], [2, 3])?;
    TensorViewMut::from_buffer(&mut pinned, [3, 2])?.copy_from(&*tensor.transpose(0, 1)?)?;
    assert_eq!(*pinned.read()?, [1, 4, 2, 5, 3, 6]);
    assert_eq!(
        TensorView::from_buffer(&pinned, [6])?.flip(0)?.to_vec()?,
        [6, 3, 5, 2, 4, 1]
    );
    Ok(())
}

fn a_dynamic_tensor_checks_its_type() -> Outcome {
    let mut tensor = DynTensor::zeros(DType::I16, [2, 2])?;
    tensor.view_mut::<i16>()?.index_axis_mut(1, 0)?.fill(-2)?;
    assert_eq!(tensor.to_bytes()?, [254, 255, 0, 0, 254, 255, 0, 0]);
    let error = assert_err!(tensor.view::<u16>(), Error::TypeMismatch { .. });
    assert_eq!(error.to_string(), "the elements are i16, not u16");
    let (_, tensor) = tensor.into_typed::<f16>().unwrap_err().into_parts();
    assert_eq!(
        Tensor::<i16>::try_from(tensor.try_clone()?)?.to_vec()?,
        [-2, 0, -2, 0]
    );

    let short = DynTensor::from_bytes(DType::F32, &[0; 7], [2]);
    assert_err!(short, Error::LengthMismatch { src: 7, dst: 8 });
    let ragged =
        DynTensor::from_strided_buffer(DType::F32, current_stream()?.alloc(7)?, [1], [1], 0);
    assert_err!(ragged.map_err(Error::from), Error::InvalidArgument { .. });
    Ok(tensor.free()?)
}

tests![
    every_operation_works_for_every_type,
    every_operation_works_for_scalars_empty_tensors_and_eight_axes,
    describing_and_viewing_call_no_driver,
    a_repeated_size_is_allocated_without_the_driver,
    a_view_that_is_dense_needs_no_kernel,
    an_upload_into_a_strided_view_leaves_its_neighbours,
    more_than_2_to_the_32_elements_are_filled_and_copied,
    buffers_become_tensors_and_back,
    views_of_pinned_memory_are_operands_too,
    a_dynamic_tensor_checks_its_type,
];
