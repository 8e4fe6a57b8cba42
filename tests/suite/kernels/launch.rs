//! Launches, and what they refuse.

use cuda_tests::kernels::Kernels;
use cuda_tests::{Outcome, stream, tests};

fn buffers_and_values_are_arguments() -> Outcome {
    let stream = stream()?;
    let kernels = Kernels::load(stream.context())?;
    let a = stream.alloc_from_host(&[1.0f32, 2.0, 3.0])?;
    let mut sum = stream.alloc::<f32>(3)?;
    kernels.add(&stream, &mut sum, &a, &a)?;
    kernels.scale(&stream, &mut sum, 0.25)?;
    assert_eq!(stream.to_vec(&sum)?, [0.5, 1.0, 1.5]);
    Ok(())
}

tests![buffers_and_values_are_arguments];
