//! What the first use of an operation loads.

use std::time::{Duration, Instant};

use cuda_sys::Export;
use cuda_tensor::{Tensor, concat, f16, preload, reset_device, s, stack};
use cuda_tests::{Outcome, Stall, calls, require_no_sanitizer, stream, tests};

/// The calls that may wait for the whole device.
fn loads() -> usize {
    let exports = [
        Export::cu_module_load_data,
        Export::cu_module_load_data_ex,
        Export::cu_mem_host_alloc,
        Export::cu_mem_alloc_host,
        Export::cu_mem_host_register,
    ];
    exports.map(calls).iter().sum()
}

/// Gives a tensor of ones.
fn use_every_kind_of_kernel() -> cuda_tensor::Result<Tensor<f64>> {
    let mut image = Tensor::from_host(&vec![1u8; 96 * 96 * 3], [96, 96, 3])?;
    image.slice_mut(s![.., .., 1])?.fill(1)?;
    let planes = image.permute([2, 0, 1])?.cast::<f16>()?;
    let turned = planes.transpose(1, 2)?.contiguous()?;
    let rows = turned.reshape([288, 96])?.gather(0, &vec![7; 2000])?;
    let uneven = concat(1, &[rows.slice(s![..2, ..1])?, rows.slice(s![..2, 94..])?])?;
    stack(0, &[&uneven.cast()?, &Tensor::full([2, 3], 1.0)?])
}

fn after_a_preload_nothing_loads_or_waits() -> Outcome {
    require_no_sanitizer("loads its own code at each first launch")?;
    const STALL: Duration = Duration::from_secs(10);
    preload()?;
    let before = loads();
    let elsewhere = stream()?;
    let start = Instant::now();
    let stall = Stall::at_most(&elsewhere, STALL)?;
    let ones = use_every_kind_of_kernel()?;
    preload()?;
    assert!(start.elapsed() < STALL, "it waited for another stream");
    drop(stall);
    assert_eq!(loads(), before);
    assert_eq!(ones.to_vec()?, [1.0; 12]);
    Ok(())
}

fn a_preload_works_again_after_a_reset() -> Outcome {
    preload()?;
    reset_device()?;
    preload()?;
    let before = loads();
    let ones = use_every_kind_of_kernel()?;
    assert_eq!(loads(), before);
    assert_eq!(ones.to_vec()?, [1.0; 12]);
    Ok(())
}

fn a_first_use_loads_only_its_own_kernel() -> Outcome {
    let tensor = Tensor::<f32>::zeros([4])?;
    let before = calls(Export::cu_module_load_data);
    tensor.cast::<f16>()?;
    tensor.cast::<u8>()?;
    assert_eq!(calls(Export::cu_module_load_data) - before, 1);
    Ok(())
}

tests![
    isolated after_a_preload_nothing_loads_or_waits,
    isolated a_preload_works_again_after_a_reset,
    isolated a_first_use_loads_only_its_own_kernel,
];
