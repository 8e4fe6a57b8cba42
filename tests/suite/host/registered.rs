//! Registration of owners.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuda_driver::{Device, Error, LaunchConfig, MemoryKind};
use cuda_sys::{CUresult, Export};
use cuda_tests::kernels::Kernels;
use cuda_tests::*;

/// Gives another vector at each call, and counts its drops.
struct Fickle {
    lent: Vec<Vec<u32>>,
    drops: Arc<AtomicUsize>,
}

impl AsMut<[u32]> for Fickle {
    fn as_mut(&mut self) -> &mut [u32] {
        self.lent = vec![vec![0; 100 << self.lent.len()]; self.lent.len() + 1];
        &mut self.lent[0]
    }
}

impl Drop for Fickle {
    fn drop(&mut self) {
        self.drops.fetch_add(1, Ordering::Relaxed);
    }
}

fn fickle() -> (Fickle, impl Fn() -> usize) {
    let (lent, drops) = (Vec::new(), Arc::<AtomicUsize>::default());
    let seen = drops.clone();
    (Fickle { lent, drops }, move || seen.load(Ordering::Relaxed))
}

fn a_vec_is_pinned_in_place_and_given_back() -> Outcome {
    let stream = stream()?;
    let kernels = Kernels::load(stream.context())?;
    let data: Vec<u32> = (0..100_003).collect();
    let (start, len) = (data.as_ptr(), data.len());
    let mut host = stream.context().register(data)?;
    assert_eq!((host.kind(), host.len()), (MemoryKind::Pinned, len));

    let mut device = stream.alloc(len)?;
    let stall = Stall::new(&stream)?;
    stream.copy(&mut device, &host)?;
    stream.copy(&mut host, &device)?;
    assert!(!stream.is_complete()?, "a copy waited for the stream");
    drop(stall);
    // SAFETY: it touches `len` elements.
    unsafe {
        stream.launch(
            &kernels.increment,
            LaunchConfig::for_elements(len),
            (&mut host, len),
        )
    }?;

    let data = host.into_inner()?;
    assert_eq!(data.as_ptr(), start);
    assert_same(&data, &Vec::from_iter(1..100_004));
    // It is ordinary memory again.
    stream.context().register(data)?.into_inner()?;
    Ok(())
}

fn elements_inside_the_owner_survive_moves() -> Outcome {
    let stream = stream()?;
    let mut moved = Box::new(stream.context().register([0u16; 5])?);
    stream.fill(&mut moved, 9)?;
    assert_eq!(moved.into_inner()?, [9; 5]);
    Ok(())
}

fn an_owner_is_asked_for_its_elements_once() -> Outcome {
    let stream = stream()?;
    let mut host = stream.context().register(fickle().0)?;
    stream.fill(&mut host, 3)?;
    assert_eq!(*host.read()?, [3; 100]);
    host.write()?[99] = 4;
    let owner = host.into_inner()?;
    assert_eq!((owner.lent.len(), &owner.lent[0][98..]), (1, &[3, 4][..]));
    Ok(())
}

fn neighbours_on_one_page_are_registered_apart() -> Outcome {
    let stream = stream()?;
    let vecs: Vec<_> = (0..16u8).map(|value| vec![value; 24]).collect();
    let buffers = vecs.into_iter().map(|vec| stream.context().register(vec));
    let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
    for (value, buffer) in (0..).zip(buffers) {
        let mut device = stream.alloc(24)?;
        stream.copy(&mut device, &buffer)?;
        assert_eq!(stream.to_vec(&device)?, [value; 24]);
        buffer.into_inner()?;
    }
    Ok(())
}

fn an_empty_owner_never_reaches_the_driver() -> Outcome {
    let before = calls(Export::cu_mem_host_register);
    let host = context()?.register(Vec::<f64>::new())?;
    assert!(host.read()?.is_empty());
    assert!(host.into_inner()?.is_empty());
    assert_eq!(calls(Export::cu_mem_host_register), before);
    Ok(())
}

fn a_dropped_owner_outlives_the_work_on_it() -> Outcome {
    let stream = stream()?;
    let (owner, drops) = fickle();
    let mut host = stream.context().register(owner)?;
    host.write()?.fill(5);
    let mut device = stream.alloc(host.len())?;
    let stall = Stall::new(&stream)?;
    stream.copy(&mut device, &host)?;
    drop(host);
    assert_eq!(drops(), 0);
    drop(stall);
    stream.context().synchronize()?;
    assert_eq!(drops(), 1);
    assert_eq!(stream.to_vec(&device)?, [5; 100]);
    Ok(())
}

fn a_graph_keeps_the_owner() -> Outcome {
    let stream = stream()?;
    let (owner, drops) = fickle();
    let mut host = stream.context().register(owner)?;
    host.write()?.fill(6);
    let mut device = stream.alloc(host.len())?;
    let graph = stream
        .capture(|stream| stream.copy(&mut device, &host))?
        .0
        .instantiate()?;

    let (error, host) = host.into_inner().map(drop).unwrap_err().into_parts();
    assert!(matches!(error, Error::Busy { .. }), "{error}");
    drop(host);
    stream.context().synchronize()?;
    assert_eq!(drops(), 0);
    stream.launch_graph(&graph)?;
    assert_eq!(stream.to_vec(&device)?, [6; 100]);
    drop(graph);
    stream.context().trim()?;
    stream.context().synchronize()?;
    assert_eq!(drops(), 1);
    Ok(())
}

fn a_forgotten_buffer_leaks_its_owner() -> Outcome {
    let stream = stream()?;
    let (owner, drops) = fickle();
    let mut host = stream.context().register(owner)?;
    stream.fill(&mut host, 1)?;
    std::mem::forget(host);
    stream.context().synchronize()?;
    assert_eq!(drops(), 0);
    Ok(())
}

fn a_failure_hands_the_owner_back() -> Outcome {
    let context = context()?;
    for export in [
        Export::cu_mem_host_register,
        Export::cu_mem_host_get_device_pointer,
    ] {
        emulator().fail_call(Some(export), 0, CUresult::CUDA_ERROR_UNKNOWN);
        let (error, data) = context.register(vec![1u8, 2]).unwrap_err().into_parts();
        assert!(error.to_string().contains(export.name()), "{error}");
        assert_eq!(context.register(data)?.into_inner()?, [1, 2]);
    }
    let host = context.register(vec![3u8])?;
    emulator().fail_call(
        Some(Export::cu_mem_host_unregister),
        0,
        CUresult::CUDA_ERROR_UNKNOWN,
    );
    let (_, host) = host.into_inner().unwrap_err().into_parts();
    assert_eq!(host.into_inner()?, [3]);
    Ok(())
}

fn the_owner_comes_back_after_a_reset() -> Outcome {
    let stream = stream()?;
    let mut host = stream.context().register(vec![0u32; 5000])?;
    let (owner, drops) = fickle();
    let other = stream.context().register(owner)?;
    stream.fill(&mut host, 8)?;
    Device::new(0)?.reset()?;

    assert_err!(host.read(), Error::DeviceReset);
    drop(other);
    assert_eq!(drops(), 1);
    let data = host.into_inner()?;
    assert_eq!(data, [8; 5000]);
    context()?.register(data)?.into_inner()?;
    Ok(())
}

tests![
    a_vec_is_pinned_in_place_and_given_back,
    elements_inside_the_owner_survive_moves,
    an_owner_is_asked_for_its_elements_once,
    neighbours_on_one_page_are_registered_apart,
    an_empty_owner_never_reaches_the_driver,
    a_dropped_owner_outlives_the_work_on_it,
    a_graph_keeps_the_owner,
    emulated a_forgotten_buffer_leaks_its_owner,
    emulated a_failure_hands_the_owner_back,
    isolated the_owner_comes_back_after_a_reset,
];
