//! Copies on machines that refuse to pin memory, and in programs that pin memory or threads.

use cuda_driver::region::{Layout, Region, RegionMut};
use cuda_driver::set_transfer_threads;
use cuda_sys::{CUresult, Export};
use cuda_tests::*;

use super::{assert_is_staged, expect_workers};
use crate::basics::MIB;

const LENGTHS: [usize; 5] = [12, 200_000, 300_000, 3 * MIB + 1, 9 * MIB];

fn without_pinned_memory_every_copy_still_arrives() -> Outcome {
    for calls_before in 0..1000 {
        emulator().fail_call(
            Some(Export::cu_mem_host_alloc),
            calls_before,
            CUresult::CUDA_ERROR_OUT_OF_MEMORY,
        );
    }
    set_transfer_threads(3)?;
    let stream = stream()?;
    stream.context().preload()?;
    let file = tempfile::tempfile()?;
    for len in LENGTHS {
        let data = random::<u8>(len, 1);
        let before = calls(Export::cu_memcpy_htod_async);
        let buffer = stream.alloc_from_host(&data)?;
        assert_eq!(calls(Export::cu_memcpy_htod_async) - before, 1);
        stream.copy_to_file(&file, 0, &buffer)?;
        let mut loaded = stream.alloc::<u8>(len)?;
        stream.copy_from_file(&mut loaded, &file, 0)?;
        assert_same(&stream.to_vec(&loaded)?, &data);
    }
    assert_eq!(emulator().successes(Export::cu_mem_host_alloc), 0);
    // Copies do not ask again at every call.
    assert!(calls(Export::cu_mem_host_alloc) < 20);
    emulator().cancel_failures();
    stream.context().preload()?;
    assert_is_staged(&stream)
}

fn a_slice_is_copied_whatever_part_of_it_is_registered() -> Outcome {
    let stream = stream()?;
    for (threads, len) in [1, 3]
        .into_iter()
        .flat_map(|threads| LENGTHS.map(|len| (threads, len)))
    {
        set_transfer_threads(threads)?;
        let data = random::<u8>(len, 2);
        for registered in [0..len / 3, len / 3..len / 2, len / 2..len, 0..len] {
            let mut buffer = stream.alloc_zeroed::<u8>(len)?;
            let mut rows = stream.alloc_zeroed::<u8>(len / 6 * 2)?;
            let packed = Layout::new([len / 6, 2]);
            stream.context().with_registered(&data[registered], |_| {
                stream.copy_from_host(&mut buffer, &data)?;
                let region = Region::from_slice(&data, packed.with_pitch(len / 2))?;
                stream.copy_region(rows.region_mut(packed)?, region)
            })??;
            assert_same(&stream.to_vec(&buffer)?, &data);
            let mut found = vec![0; rows.len()];
            stream.copy_region(
                RegionMut::from_slice(&mut found, packed)?,
                rows.region(packed)?,
            )?;
            assert_same(
                &found,
                &[&data[..len / 6], &data[len / 2..][..len / 6]].concat(),
            );
        }
    }
    Ok(())
}

fn a_slice_of_pinned_memory_is_not_staged() -> Outcome {
    set_transfer_threads(3)?;
    let stream = stream()?;
    let data = random::<u8>(9 * MIB, 3);
    let pinned = stream.context().alloc_pinned_from_host(&data)?;
    let before = calls(Export::cu_memcpy_htod_async);
    let buffer = stream.alloc_from_host(&pinned.read()?[1..])?;
    assert_eq!(calls(Export::cu_memcpy_htod_async) - before, 1);
    assert_same(&stream.to_vec(&buffer)?, &data[1..]);
    Ok(())
}

fn the_threads_fill_a_pinned_buffer() -> Outcome {
    let stream = stream()?;
    let data = random::<u8>(9 * MIB + 1, 4);
    set_transfer_threads(2)?;
    let mut pinned = stream.context().alloc_pinned_from_host(&data)?;
    assert_same(&pinned.read()?, &data);
    expect_workers(1)?;

    set_transfer_threads(4)?;
    stream.copy_from_host(&mut pinned.slice_mut(1..)?, &data[..9 * MIB])?;
    assert_same(&pinned.read()?[1..], &data[..9 * MIB]);
    expect_workers(3)
}

fn after_preloading_no_copy_pins_memory() -> Outcome {
    set_transfer_threads(15)?;
    let stream = stream()?;
    stream.context().preload()?;
    let pins = calls(Export::cu_mem_host_alloc);
    for len in LENGTHS.into_iter().chain([70 * MIB]) {
        let data = random::<u8>(len, 5);
        assert_same(&stream.to_vec(&*stream.alloc_from_host(&data)?)?, &data);
    }
    assert_eq!(calls(Export::cu_mem_host_alloc), pins);
    expect_workers(14)
}

#[cfg(target_os = "linux")]
fn a_first_caller_on_one_core_does_not_confine_the_workers() -> Outcome {
    let allowed = |status: &str| {
        status
            .lines()
            .find(|line| line.starts_with("Cpus_allowed_list"))
            .map(str::to_owned)
    };
    let all_cores = allowed(&std::fs::read_to_string("/proc/self/status")?);
    let threads = std::thread::available_parallelism()?.get().min(15);
    if threads == 1 {
        skip!("needs two cores");
    }
    let upload_on_one_core = move || -> Outcome {
        // SAFETY: a set of zeros is valid, and it is as long as the call is told.
        unsafe {
            let mut cores = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&cores), &cores), 0);
        }
        stream()?.alloc_from_host(&random::<u8>(40 * MIB, 6))?;
        assert_eq!(cuda_driver::transfer_threads(), threads);
        Ok(())
    };
    std::thread::spawn(upload_on_one_core).join().unwrap()?;
    expect_workers(threads - 1)?;
    super::eventually(|| {
        Ok(super::workers()?
            .iter()
            .all(|worker| allowed(worker) == all_cores))
    })
}

#[cfg(target_os = "linux")]
tests![isolated a_first_caller_on_one_core_does_not_confine_the_workers];

tests![
    emulated without_pinned_memory_every_copy_still_arrives,
    isolated a_slice_is_copied_whatever_part_of_it_is_registered,
    isolated a_slice_of_pinned_memory_is_not_staged,
    isolated the_threads_fill_a_pinned_buffer,
    isolated after_preloading_no_copy_pins_memory,
];
