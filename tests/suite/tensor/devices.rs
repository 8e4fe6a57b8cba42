//! Several devices, and contexts other than the primary one.

use std::sync::Arc;

use cuda_driver::{Device, Stream};
use cuda_sys::{CUresult, Export};
use cuda_tensor::{
    Error, Tensor, capture, concat, current_device, memory_status, reset_device, set_device,
    with_stream,
};
use cuda_tests::{Outcome, assert_err, calls, emulator, tests};

fn each_tensor_keeps_its_device() -> Outcome {
    emulator().set_device_count(2);
    let mut first = Tensor::full([2], 1u8)?;
    set_device(1)?;
    let second = Tensor::full([2], 2u8)?;
    first.fill(3)?;
    let copy = first.flip(0)?.try_clone()?;
    assert_eq!(
        [first.info().device, copy.device(), second.device()],
        [0, 0, 1]
    );
    assert_eq!(
        std::thread::spawn(current_device).join().expect("no panic"),
        0
    );
    assert!(memory_status()?.allocated > 0);

    let joined = concat(0, &[&copy, &second])?;
    reset_device()?;
    assert_err!(second.to_vec(), Error::DeviceReset);
    assert_eq!((joined.device(), joined.to_vec()?), (0, vec![3, 3, 2, 2]));
    Ok(())
}

fn a_stream_overrides_only_its_own_device() -> Outcome {
    emulator().set_device_count(2);
    let mut first = Tensor::full([2], 1u8)?;
    let (shared, side) = (
        first.stream()?,
        Stream::new(&Device::new(1)?.primary_context()?)?,
    );
    with_stream(&side, || -> Outcome {
        assert_eq!(
            (Tensor::<u8>::empty([1])?.device(), first.stream()?),
            (1, shared)
        );
        Ok(first.fill(2)?)
    })?;
    assert_eq!((current_device(), first.to_vec()?), (0, vec![2, 2]));
    Ok(())
}

fn check_copies_into(dst: &mut Tensor<u16>) -> Outcome {
    let src = Tensor::from_host(&[1u16, 2, 3, 4], [2, 2])?;
    dst.copy_from(&src)?;
    assert_eq!(dst.to_vec()?, [1, 2, 3, 4]);
    dst.copy_from(&*src.transpose(0, 1)?)?;
    assert_eq!(dst.to_vec()?, [1, 3, 2, 4]);
    dst.flip_mut(0)?.copy_from(&src)?;
    assert_eq!(dst.to_vec()?, [3, 4, 1, 2]);
    dst.flip_mut(1)?
        .cast_from(&*src.cast::<f32>()?.transpose(0, 1)?)?;
    assert_eq!(dst.to_device(0)?.to_vec()?, [3, 1, 4, 2]);
    Ok(())
}

fn any_views_copy_across_devices() -> Outcome {
    emulator().set_device_count(2);
    let mut far = Tensor::zeros([2, 2])?.to_device(1)?;
    assert_eq!(far.device(), 1);
    check_copies_into(&mut far)?;
    assert_err!(
        capture(|| far.flip(0)?.to_device(0)),
        Error::Capturing { .. }
    );
    let near = far.to_device(0)?;
    assert_err!(
        capture(|| near.flip(0)?.to_device(1)),
        Error::Capturing { .. }
    );
    Ok(())
}

fn linked_devices_copy_directly_also_in_a_graph() -> Outcome {
    emulator().set_device_count(2);
    let mut near = Tensor::from_host(&[1u8, 2], [2])?;
    set_device(1)?;
    let (graph, far) = capture(|| near.to_device(1))?;
    near.fill(7)?;
    far.stream()?.launch_graph(&graph.instantiate()?)?;
    assert_eq!(far.to_device(0)?.to_vec()?, [7, 7]);
    assert!(far.context().has_peer_access(near.context()));
    assert_eq!(calls(Export::cu_memcpy_peer_async), 0);
    assert_eq!(calls(Export::cu_ctx_enable_peer_access), 2);
    Ok(())
}

fn a_copy_goes_through_the_host_where_peer_access_is_refused() -> Outcome {
    emulator().set_device_count(2);
    let near = Tensor::from_host(&[1u8, 2], [2])?;
    let refusal = CUresult::CUDA_ERROR_TOO_MANY_PEERS;
    emulator().fail_call(Some(Export::cu_ctx_enable_peer_access), 0, refusal);
    assert_eq!(near.to_device(1)?.to_vec()?, [1, 2]);
    emulator().set_peer_access(false);
    check_copies_into(&mut Tensor::zeros([2, 2])?.to_device(1)?)?;
    assert_eq!(emulator().successes(Export::cu_ctx_enable_peer_access), 0);
    Ok(())
}

fn tensors_work_in_a_context_of_the_users_and_let_it_end() -> Outcome {
    let context = Device::new(0)?.create_context()?;
    let mut tensor = with_stream(&Stream::new(&context)?, || Tensor::empty([2, 2]))?;
    assert_eq!(*tensor.context(), context);
    check_copies_into(&mut tensor)?;
    drop(tensor);
    context.trim()?;
    assert_eq!(Arc::strong_count(&context), 1);
    Ok(())
}

tests![
    emulated each_tensor_keeps_its_device,
    emulated a_stream_overrides_only_its_own_device,
    emulated any_views_copy_across_devices,
    emulated linked_devices_copy_directly_also_in_a_graph,
    emulated a_copy_goes_through_the_host_where_peer_access_is_refused,
    isolated tensors_work_in_a_context_of_the_users_and_let_it_end,
];
