//! What a launch accepts as arguments, and what it refuses.

use cuda_driver::{
    Argument, AsArgument, Device, DeviceBuffer, Error, LaunchConfig, Stream, Version,
};
use cuda_sys::Export;
use cuda_tests::kernels::Kernels;
use cuda_tests::{Outcome, assert_err, calls, emulator, stream, tests};

use super::{assert_refused, features};

fn buffers_views_and_values_are_arguments() -> Outcome {
    let stream = stream()?;
    let add = Kernels::load(stream.context())?.add;
    let terms = stream.alloc_from_host(&[1.0f32, 2.0, 30.0, 40.0])?;
    let mut sums = stream.alloc_zeroed::<f32>(5)?;
    let config = LaunchConfig::for_elements(2);
    // SAFETY: each buffer and view has at least two elements.
    unsafe {
        stream.launch(
            &add,
            config,
            (&mut sums, &terms, &terms.slice(2..)?, 2usize),
        )?;
        stream.launch(
            &add,
            config,
            (sums.slice_mut(3..)?, terms.view(), &*terms, 2u64),
        )?;
    }
    assert_eq!(stream.to_vec(&sums)?, [31.0, 42.0, 0.0, 2.0, 4.0]);
    Ok(())
}

fn values_of_every_width_arrive() -> Outcome {
    let stream = stream()?;
    let widths = features::module(stream.context())?.function("features_widths")?;
    let mut sum = stream.alloc::<f64>(1)?;
    let arguments = (
        200u8,
        &mut sum,
        -3000i16,
        0.5f32,
        1u64 << 40,
        -7i8,
        0.25f64,
        70_000i32,
    );
    // SAFETY: the kernel writes one element.
    unsafe { stream.launch(&widths, LaunchConfig::new(1, 1), arguments) }?;
    assert_eq!(stream.to_vec(&sum)?, [(1u64 << 40) as f64 + 67_193.75]);
    Ok(())
}

fn a_list_can_be_built_at_run_time() -> Outcome {
    let stream = stream()?;
    let scale = Kernels::load(stream.context())?.scale;
    let mut data = stream.alloc_from_host(&[1.0f32, 2.0, 3.0])?;
    let others: Vec<_> = (0..100)
        .map(|_| stream.alloc::<u8>(1))
        .collect::<Result<_, _>>()?;
    let factor = 10.0f32.to_ne_bytes();
    // Each size of the arrays that hold a launch's usages.
    for declared in [0, 10, 40, 100] {
        let mut list = vec![Argument::buffer_mut(&mut data).with_byte_offset(4)];
        list.extend(
            others[..declared]
                .iter()
                .map(|other| Argument::reads(other)),
        );
        list.extend([Argument::bytes(&factor), Argument::value(&2u64)]);
        // SAFETY: two elements follow the offset.
        unsafe { stream.launch(&scale, LaunchConfig::for_elements(2), &list) }?;
    }
    assert_eq!(stream.to_vec(&data)?, [1.0, 20_000.0, 30_000.0]);
    Ok(())
}

fn a_users_type_can_be_an_argument_and_refuse() -> Outcome {
    struct Optional(Option<DeviceBuffer<u32>>);
    impl AsArgument for &mut Optional {
        fn as_argument(&mut self) -> cuda_driver::Result<Argument<'_>> {
            let buffer = self.0.as_mut().ok_or(Error::TimedOut)?;
            Ok(Argument::buffer_mut(buffer))
        }
    }
    let stream = stream()?;
    let (increment, config) = (
        Kernels::load(stream.context())?.increment,
        LaunchConfig::new(1, 1),
    );
    let mut present = Optional(Some(stream.alloc_from_host(&[6])?));
    // SAFETY: the kernel touches as many elements as it is told.
    unsafe {
        assert_err!(
            stream.launch(&increment, config, (&mut Optional(None), 1u64)),
            Error::TimedOut
        );
        stream.launch(&increment, config, (Argument::NULL, 0u64))?;
        stream.launch(&increment, config, (&mut present, 1u64))?;
    }
    assert_eq!(stream.to_vec(&present.0.expect("made above"))?, [7]);
    Ok(())
}

fn a_wrong_count_or_width_is_an_error_before_the_launch() -> Outcome {
    let stream = stream()?;
    let (scale, config) = (
        Kernels::load(stream.context())?.scale,
        LaunchConfig::new(1, 1),
    );
    let mut data = stream.alloc_from_host(&[3.0f32])?;
    let before = calls(Export::cu_launch_kernel);
    // SAFETY: each of them is refused.
    unsafe {
        let too_few = stream.launch(&scale, config, (&mut data, 2.0f32));
        assert_refused(
            too_few,
            "`test_scale` takes 3 arguments (of [8, 4, 8] bytes), and was given 2",
        );
        assert_refused(stream.launch(&scale, config, ()), "was given 0");
        assert_refused(
            stream.launch(&scale, config, (&mut data, 2.0f32, 1u64, 1u8)),
            "was given 4",
        );
        let too_wide = stream.launch(&scale, config, (&mut data, 2.0f64, 1u64));
        assert_refused(
            too_wide,
            "takes 4 bytes for its argument at index 1, and was given 8",
        );
        assert_refused(
            stream.launch(&scale, config, (&mut data, 2.0f32, 1u32)),
            "index 2",
        );
        let empty = LaunchConfig::for_elements(0);
        assert_refused(
            stream.launch(&scale, empty, (&mut data, 2.0f32)),
            "was given 2",
        );
    }
    assert_eq!(calls(Export::cu_launch_kernel), before);
    assert_eq!(stream.to_vec(&data)?, [3.0]);
    Ok(())
}

fn the_oldest_driver_checks_arguments_too() -> Outcome {
    emulator().set_driver_version(Version::new(11, 4));
    a_wrong_count_or_width_is_an_error_before_the_launch()?;
    values_of_every_width_arrive()
}

fn the_signature_is_looked_up_once() -> Outcome {
    let stream = stream()?;
    let kernels = Kernels::load(stream.context())?;
    let mut data = stream.alloc_zeroed::<u32>(1)?;
    let lookups = || calls(Export::cu_func_get_param_info) + calls(Export::cu_func_get_attribute);
    let before = lookups();
    (0..10).try_for_each(|_| kernels.clone().increment(&stream, &mut data))?;
    assert_eq!((lookups(), stream.to_vec(&data)?[0]), (before, 10));
    Ok(())
}

fn a_host_guard_keeps_a_conflicting_launch_away() -> Outcome {
    let stream = stream()?;
    let kernels = Kernels::load(stream.context())?;
    let mut pinned = stream.context().alloc_pinned::<u32>(2)?;
    let (guarded, mut other) = pinned.split_at_mut(1)?;
    let guard = guarded.read()?;
    assert_err!(kernels.increment(&stream, &mut other), Error::Busy { .. });
    drop(guard);
    // SAFETY: the buffer has two elements.
    unsafe {
        stream.launch(
            &kernels.increment,
            LaunchConfig::new(1, 2),
            (&mut pinned, 2u64),
        )
    }?;
    assert_eq!(*pinned.read()?, [1, 1]);
    Ok(())
}

fn another_devices_kernel_or_memory_is_refused() -> Outcome {
    emulator().set_device_count(2);
    let (near, far) = (stream()?, Stream::new(&Device::new(1)?.primary_context()?)?);
    let kernels = Kernels::load(near.context())?;
    let mut data = far.alloc_zeroed::<u32>(1)?;
    assert_refused(
        kernels.increment(&far, &mut data),
        "cannot run in another on cuda:1",
    );
    assert_err!(
        kernels.increment(&near, &mut data),
        Error::Unreachable {
            stream: 0,
            memory: 1
        }
    );
    Ok(())
}

tests![
    buffers_views_and_values_are_arguments,
    values_of_every_width_arrive,
    a_list_can_be_built_at_run_time,
    a_users_type_can_be_an_argument_and_refuse,
    a_wrong_count_or_width_is_an_error_before_the_launch,
    emulated the_oldest_driver_checks_arguments_too,
    the_signature_is_looked_up_once,
    a_host_guard_keeps_a_conflicting_launch_away,
    emulated another_devices_kernel_or_memory_is_refused,
];
