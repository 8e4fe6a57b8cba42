//! Which stream an operation runs on, and that streams are ordered.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;
use std::time::Duration;

use cuda_sys::Export;
use cuda_tensor::{Tensor, current_stream, synchronize, with_stream};
use cuda_tests::{Outcome, Stall, calls, stream, tests};

fn threads_share_a_stream_unless_a_scope_overrides_it() -> Outcome {
    let (shared, outer, inner) = (current_stream()?, stream()?, stream()?);
    let tensor = Tensor::<u8>::empty([1])?;
    with_stream(&outer, || -> Outcome {
        assert_eq!(with_stream(&inner, || tensor.stream())?, inner);
        assert_eq!(
            thread::spawn(current_stream).join().expect("no panic")?,
            shared
        );
        let unwinding = || with_stream(&inner, || resume_unwind(Box::new(())));
        assert!(catch_unwind(AssertUnwindSafe(unwinding)).is_err());
        assert_eq!(current_stream()?, outer);
        Ok(())
    })?;
    assert_eq!(tensor.stream()?, shared);
    Ok(())
}

fn a_layout_kernel_waits_for_other_streams_and_is_waited_for() -> Outcome {
    let (writer, reader) = (stream()?, stream()?);
    let mut tensor = Tensor::from_host(&[1, 2, 3, 4], [2, 2])?;
    // Loading a module may wait for the device, so it comes before the stall.
    tensor.flip(0)?.to_vec()?;
    let _stall = Stall::at_most(&writer, Duration::from_millis(20))?;
    with_stream(&writer, || tensor.index_axis_mut(1, 0)?.fill(0))?;
    let turned = with_stream(&reader, || tensor.transpose(0, 1)?.contiguous())?;
    tensor.fill(9)?;
    assert_eq!(turned.to_vec()?, [0, 0, 2, 4]);
    Ok(())
}

fn a_loop_on_one_stream_records_no_events() -> Outcome {
    let mut tensor = Tensor::<f32>::zeros([8, 8])?;
    let mut step = || -> Outcome {
        let halves = tensor.transpose(0, 1)?.cast::<cuda_tensor::f16>()?;
        Ok(tensor.cast_from(&halves)?)
    };
    step()?;
    let events = || calls(Export::cu_event_record) + calls(Export::cu_stream_wait_event);
    let before = events();
    (0..20).try_for_each(|_| step())?;
    assert_eq!(events(), before);
    Ok(synchronize()?)
}

tests![
    threads_share_a_stream_unless_a_scope_overrides_it,
    a_layout_kernel_waits_for_other_streams_and_is_waited_for,
    isolated a_loop_on_one_stream_records_no_events,
];
