//! Kernels from other projects and compilers, whose PTX `cargo xtask outside` provides.

use std::path::PathBuf;
use std::{env, fs, ptr};

use anyhow::Result;
use cuda_driver::{Function, LaunchConfig, Module};
use cuda_sys::{CUresult, Driver};
use cuda_tensor::f16;
use cuda_tests::{Outcome, assert_same, context, emulator, skip, stream, tests};

const ROWS: usize = 5;
const COLUMNS: usize = 300;

fn folder() -> Result<PathBuf> {
    match env::var_os("CUDA_TEST_OUTSIDE") {
        Some(folder) => Ok(folder.into()),
        None => skip!("`cargo xtask outside` runs it"),
    }
}

fn kernel(file: &str, name: &str) -> Result<Function> {
    let ptx = fs::read_to_string(folder()?.join(file))?;
    Ok(Module::from_ptx(&context()?, &ptx)?.function(name)?)
}

/// Numbers between -4 and 4.
fn numbers(len: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| 8.0 * random.f32() - 4.0).collect()
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f64], relative_error: f64) {
    assert_eq!(found.len(), expected.len());
    for (index, (&found, expected)) in found.iter().zip(expected).enumerate() {
        let is_close = (f64::from(found) - expected).abs() <= relative_error * expected.abs();
        assert!(is_close, "element {index} is {found}, not {expected}");
    }
}

fn nearly_all_of_candles_kernels_are_decoded() -> Outcome {
    let files = fs::read_dir(folder()?.join("candle"))?;
    let stream = stream()?;
    let launch = Driver::global()?.cu_launch_kernel()?;
    let mut zeros = [0u8; 4096];
    let mut arguments = [zeros.as_mut_ptr().cast(); 64];
    let mut statuses = Vec::new();
    for file in files {
        let ptx = fs::read_to_string(file?.path())?;
        let module = Module::from_ptx(stream.context(), &ptx)?;
        for entry in ptx.split(".entry ").skip(1) {
            let kernel = module.function(entry.split('(').next().unwrap_or(entry))?;
            // A launch decodes the kernel, and one that is only captured never runs.
            let (_, status) = stream.capture(|stream| {
                let arguments = arguments.as_mut_ptr();
                // SAFETY: there are more and longer arguments than any kernel has.
                stream.context().with_current(|| unsafe {
                    launch(
                        kernel.as_raw(),
                        1,
                        1,
                        1,
                        1,
                        1,
                        1,
                        0,
                        stream.as_raw(),
                        arguments,
                        ptr::null_mut(),
                    )
                })
            })?;
            statuses.push(status);
        }
    }
    let total = statuses.len();
    statuses.retain(|&status| status == CUresult::CUDA_SUCCESS);
    let refusals = emulator().take_violations();
    let summary = format!("{} of {total} kernels are decoded", statuses.len());
    assert!(
        total > 500 && 100 * statuses.len() >= 98 * total,
        "{summary}: {refusals:#?}"
    );
    Ok(fs::write(folder()?.join("decoded.txt"), summary)?)
}

fn softmax_of(values: &[f32]) -> Vec<f64> {
    let rows = values.chunks(COLUMNS).flat_map(|row| {
        let powers = row.iter().map(|&value| f64::from(value).exp());
        let sum: f64 = powers.clone().sum();
        powers.map(move |power| power / sum)
    });
    rows.collect()
}

fn candles_softmax_is_right() -> Outcome {
    let softmax = kernel("candle/reduce.ptx", "softmax_f32")?;
    let stream = stream()?;
    let values = numbers(ROWS * COLUMNS, 1);
    let source = stream.alloc_from_host(&values)?;
    let mut target = stream.alloc_zeroed(values.len())?;
    let config = LaunchConfig::new(ROWS as u32, (1, 32));
    // SAFETY: each block uses its row of both buffers.
    unsafe { stream.launch(&softmax, config, (&source, &mut target, COLUMNS as i32)) }?;
    assert_close(&stream.to_vec(&target)?, &softmax_of(&values), 1e-5);
    Ok(())
}

fn tritons_softmax_is_right() -> Outcome {
    let softmax = kernel("triton.ptx", "softmax")?;
    let stream = stream()?;
    let values = numbers(ROWS * COLUMNS, 1);
    let source = stream.alloc_from_host(&values)?;
    let mut target = stream.alloc_zeroed(values.len())?;
    let config = LaunchConfig::new(ROWS as u32, 128).with_shared_memory(16);
    // Triton adds two pointers to scratch memory, which this kernel does not use.
    let arguments = (&source, &mut target, COLUMNS as i32, 0u64, 0u64);
    // SAFETY: each block uses its row of both buffers.
    unsafe { stream.launch(&softmax, config, arguments) }?;
    assert_close(&stream.to_vec(&target)?, &softmax_of(&values), 1e-5);
    Ok(())
}

fn candles_rms_norm_is_right() -> Outcome {
    let norm = kernel("candle/reduce.ptx", "rmsnorm_f16")?;
    let stream = stream()?;
    let halves = |len, seed| Vec::from_iter(numbers(len, seed).into_iter().map(f16::from_f32));
    let values = halves(ROWS * COLUMNS, 2);
    let weights = halves(COLUMNS, 3);
    let expected = values.chunks(COLUMNS).flat_map(|row| {
        let squares: f64 = row.iter().map(|value| value.to_f64().powi(2)).sum();
        let scale = (squares / COLUMNS as f64 + 1e-5).sqrt();
        let pairs = row.iter().zip(&weights);
        pairs.map(move |(value, weight)| value.to_f64() * weight.to_f64() / scale)
    });
    let expected: Vec<_> = expected.collect();
    let source = stream.alloc_from_host(&values)?;
    let weights = stream.alloc_from_host(&weights)?;
    // These are the sizes of block that candle uses. The second reduces through shared memory.
    for threads in [32, 1024] {
        let mut target = stream.alloc_zeroed::<f16>(values.len())?;
        let arguments = (
            &source,
            &mut target,
            &weights,
            COLUMNS as i32,
            threads,
            1e-5f32,
        );
        // SAFETY: each block uses its row of both buffers, and the weights.
        unsafe { stream.launch(&norm, LaunchConfig::new(ROWS as u32, threads), arguments) }?;
        let found = Vec::from_iter(stream.to_vec(&target)?.into_iter().map(f16::to_f32));
        assert_close(&found, &expected, 1e-3);
    }
    Ok(())
}

fn candles_sort_is_right() -> Outcome {
    let sort = kernel("candle/sort.ptx", "asort_asc_f32")?;
    let stream = stream()?;
    let values = numbers(ROWS * COLUMNS, 4);
    let source = stream.alloc_from_host(&values)?;
    let mut order = stream.alloc_zeroed::<u32>(values.len())?;
    let config = LaunchConfig::new(ROWS as u32, 512).with_shared_memory(4 * 512);
    // SAFETY: each block uses its row of both buffers.
    unsafe { stream.launch(&sort, config, (&source, &mut order, COLUMNS as i32, 512)) }?;
    for (row, found) in values
        .chunks(COLUMNS)
        .zip(stream.to_vec(&order)?.chunks(COLUMNS))
    {
        let mut expected = Vec::from_iter(0..COLUMNS as u32);
        expected.sort_by(|&a, &b| row[a as usize].total_cmp(&row[b as usize]));
        assert_same(found, &expected);
    }
    Ok(())
}

/// Each block of 32 is a scale and its signed bytes. The inputs are chosen so that all is exact.
fn candles_quantized_product_is_right() -> Outcome {
    const LEN: usize = 2048;
    let quantize = kernel("candle/quantized.ptx", "quantize_q8_1")?;
    let multiply = kernel("candle/quantized.ptx", "mul_mat_vec_q8_0_q8_1_cuda1")?;
    let stream = stream()?;
    let mut random = fastrand::Rng::with_seed(5);
    // With a largest element of 127 in each block, quantizing loses nothing.
    let element = |index| {
        if index % 32 == 0 {
            127
        } else {
            random.i8(-127..)
        }
    };
    let vector: Vec<f32> = (0..LEN).map(element).map(f32::from).collect();
    let mut matrix = Vec::new();
    let mut expected = [0.0; ROWS];
    for sum in &mut expected {
        for block in vector.chunks(32) {
            let scale = [0.5, 1.0, 2.0][random.usize(..3)];
            matrix.extend(f16::from_f64(scale).to_le_bytes());
            for &factor in block {
                let weight = random.i8(-16..16);
                matrix.push(weight as u8);
                *sum += scale * f64::from(weight) * f64::from(factor);
            }
        }
    }
    let matrix = stream.alloc_from_host(&matrix)?;
    let vector = stream.alloc_from_host(&vector)?;
    let mut quantized = stream.alloc_zeroed::<u8>(LEN / 32 * 36)?;
    let mut product = stream.alloc_zeroed(ROWS)?;
    let [len, rows] = [LEN as i32, ROWS as i32];
    // SAFETY: the buffers have the sizes that the numbers say.
    unsafe {
        let config = LaunchConfig::for_elements(LEN);
        stream.launch(&quantize, config, (&vector, &mut quantized, len, len))?;
        let arguments = (&matrix, &quantized, &mut product, len, rows, len, rows);
        stream.launch(
            &multiply,
            LaunchConfig::new(ROWS as u32, (32, 4)),
            arguments,
        )?;
    }
    assert_close(&stream.to_vec(&product)?, &expected, 0.0);
    Ok(())
}

fn cooperative_groups_and_cub_run() -> Outcome {
    let values = Vec::from_iter((0..256).map(|index| index * 37 % 101 - 40));
    let subtract = kernel("toolkit.ptx", "subtract_sum")?;
    let stream = stream()?;
    let mut data = stream.alloc_from_host(&values)?;
    let mut sum = stream.alloc_zeroed::<i32>(1)?;
    let config = LaunchConfig::new(4, 64).cooperative();
    // SAFETY: there is an element for each thread.
    unsafe { stream.launch(&subtract, config, (&mut data, &mut sum)) }?;
    let total: i32 = values.iter().sum();
    let mut expected = Vec::from_iter(values.iter().map(|value| value - total));
    assert_same(&stream.to_vec(&data)?, &expected);

    let sort = kernel("toolkit.ptx", "sort_and_scan")?;
    // SAFETY: there are two elements for each thread.
    unsafe { stream.launch(&sort, LaunchConfig::new(1, 128), (&mut data,)) }?;
    expected.sort();
    (1..256).for_each(|index| expected[index] += expected[index - 1]);
    assert_same(&stream.to_vec(&data)?, &expected);
    Ok(())
}

tests![
    emulated nearly_all_of_candles_kernels_are_decoded,
    candles_softmax_is_right,
    candles_rms_norm_is_right,
    candles_sort_is_right,
    candles_quantized_product_is_right,
    tritons_softmax_is_right,
    cooperative_groups_and_cub_run,
];
