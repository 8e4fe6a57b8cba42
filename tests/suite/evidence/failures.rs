//! Fails every driver call of each main workflow in turn, each time in a new process.

use std::env;

use cuda_driver::{Device, Result, Stream};
use cuda_sys::CUresult;
use cuda_tensor::{Tensor, safetensors, with_stream};
use cuda_tests::kernels::Kernels;
use cuda_tests::*;

/// It checks its own results if it gets that far.
type Workflow = fn() -> Result<()>;

const WORKFLOWS: [(&str, Workflow); 8] = [
    ("tensors", tensors),
    ("large", large_transfers),
    ("streams", two_streams),
    ("layout", layout),
    ("graph", graph),
    ("file", file),
    ("context", own_context),
    ("reset", reset),
];

fn tensors() -> Result<()> {
    let mut tensor = Tensor::from_host(&[1u64, 2, 3], [3])?;
    let clone = tensor.try_clone()?;
    tensor.fill(0x0102_0304_0506_0708)?;
    assert_eq!(tensor.to_vec()?, [0x0102_0304_0506_0708; 3]);
    tensor.free()?;
    cuda_tensor::trim()?;
    cuda_tensor::memory_status()?;
    assert_eq!(clone.into_vec()?, [1, 2, 3]);
    Ok(())
}

fn large_transfers() -> Result<()> {
    cuda_driver::set_transfer_threads(2)?;
    let data = random::<u8>(1 << 20, 1);
    assert_same(&Tensor::from_host(&data, [data.len()])?.to_vec()?, &data);
    Ok(())
}

fn two_streams() -> Result<()> {
    let (context, first) = (context()?, stream()?);
    let (second, kernels) = (Stream::legacy(&context), Kernels::load(&context)?);
    let (mut pinned, mut device) = (context.alloc_pinned::<u32>(2)?, first.alloc(2)?);
    pinned.write()?.copy_from_slice(&[1, 2]);
    second.copy(&mut device, &pinned)?;
    kernels.increment(&first, &mut device)?;
    second.copy(&mut pinned, &device)?;
    drop(device);
    assert_eq!(*pinned.read()?, [2, 3]);
    Ok(())
}

fn layout() -> Result<()> {
    let tensor = Tensor::from_host(&[1u8, 2, 3, 4, 5, 6], [2, 3])?;
    assert_eq!(
        tensor.transpose(0, 1)?.cast::<f32>()?.to_vec()?,
        [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]
    );
    Ok(())
}

fn graph() -> Result<()> {
    let (stream, kernels) = (stream()?, Kernels::load(&context()?)?);
    let mut total = stream.alloc_zeroed::<u32>(2)?;
    let (graph, ()) = stream.capture(|stream| {
        let mut temporary = stream.alloc(2)?;
        stream.copy(&mut temporary, &total)?;
        kernels.increment(stream, &mut temporary)?;
        stream.copy(&mut total, &temporary)
    })?;
    let graph = graph.instantiate()?;
    (0..2).try_for_each(|_| stream.launch_graph(&graph))?;
    drop(graph);
    assert_eq!(stream.to_vec(&total)?, [2, 2]);
    Ok(())
}

fn file() -> Result<()> {
    let (folder, data) = (tempfile::tempdir()?, random::<u16>(50_000, 2));
    let path = folder.path().join("one.safetensors");
    safetensors::save(&path, [("one", &Tensor::from_host(&data, [data.len()])?)])?;
    assert_same(
        &safetensors::load(&path)?["one"].view::<u16>()?.to_vec()?,
        &data,
    );
    Ok(())
}

fn own_context() -> Result<()> {
    with_stream(&Device::new(0)?.create_context()?.shared_stream()?, tensors)
}

fn reset() -> Result<()> {
    let device = Device::new(1)?;
    let _old = device
        .primary_context()?
        .shared_stream()?
        .alloc_from_host(&[1u8])?;
    device.reset()?;
    let stream = device.primary_context()?.shared_stream()?;
    assert_eq!(stream.to_vec(&*stream.alloc_from_host(&[2u8])?)?, [2]);
    Ok(())
}

/// Prints "error", "absorbed" (as in a `Drop`, or by a retry), or "unreached" past the last call.
fn runs_with_one_failure() -> Outcome {
    let plan = env::var("PLAN")?;
    let [name, call, status] = plan.split(' ').collect::<Vec<_>>()[..] else {
        anyhow::bail!("a bad plan")
    };
    let (_, workflow) = WORKFLOWS
        .into_iter()
        .find(|(known, _)| *known == name)
        .expect("a workflow");
    emulator().set_device_count(2);
    let bystander = Tensor::full([3], 7u8)?;

    emulator().fail_call(None, call.parse()?, CUresult(status.parse()?));
    let outcome = workflow();
    let unreached = emulator().cancel_failures() != 0;

    assert_eq!(bystander.to_vec()?, [7; 3]);
    tensors()?;
    assert_eq!(emulator().take_violations(), []);
    match outcome {
        Err(error) if unreached => return Err(error.into()),
        Err(_) => print!("error"),
        Ok(()) => print!("{}", if unreached { "unreached" } else { "absorbed" }),
    }
    Ok(())
}

fn sweep(status: CUresult) -> Outcome {
    for (name, _) in WORKFLOWS {
        let mut errors = 0;
        for call in 0.. {
            let plan = format!("{name} {call} {}", status.0);
            let output = child_process("runs_with_one_failure")
                .env("PLAN", &plan)
                .output()?;
            anyhow::ensure!(
                output.status.success(),
                "{plan}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
            match &output.stdout[..] {
                b"unreached" => break,
                verdict => errors += usize::from(verdict == b"error"),
            }
        }
        assert!(
            errors >= 5,
            "only {errors} failures in {name} reached its caller"
        );
    }
    Ok(())
}

fn any_call_may_fail() -> Outcome {
    sweep(CUresult::CUDA_ERROR_UNKNOWN)
}

fn any_call_may_run_out_of_memory() -> Outcome {
    sweep(CUresult::CUDA_ERROR_OUT_OF_MEMORY)
}

tests![child runs_with_one_failure, emulated any_call_may_fail, emulated any_call_may_run_out_of_memory];
