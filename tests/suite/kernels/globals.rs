//! The variables of modules and libraries.

use std::time::Duration;

use cuda_driver::{Error, LaunchConfig, Library, MemoryKind, Status, attribute};
use cuda_tests::kernels::Kernels;
use cuda_tests::{Outcome, assert_err, require_version, skip, stream, tests};

use super::features::{self, step};
use super::{assert_refused, assert_status};

const LATE: Duration = Duration::from_millis(20);

fn a_global_has_an_address_a_size_and_a_value() -> Outcome {
    let stream = stream()?;
    let module = features::module(stream.context())?;
    let mut counter = module.global("counter")?;
    assert_eq!((counter.size(), counter.kind()), (4, MemoryKind::Device));
    assert_eq!(counter.address(), module.global("counter")?.address());
    assert_eq!(counter.load::<u32>(&stream)?, 5);
    counter.store(&stream, &70u32)?;
    step(&stream, &module.function("features_count")?)?;
    assert_refused(counter.load::<u64>(&stream), "has 4 bytes, and `u64` has 8");
    assert_refused(counter.store(&stream, &1u8), "has 4 bytes");
    drop(module);
    stream.context().synchronize()?;
    assert_eq!(counter.load::<u32>(&stream)?, 71);
    Ok(())
}

fn a_global_is_a_buffer() -> Outcome {
    let stream = stream()?;
    let module = features::module(stream.context())?;
    let (mut table, mut counter) = (module.global("table")?, module.global("counter")?);
    assert_eq!(
        stream.to_vec(&table.reinterpret::<f32>()?)?,
        [1.0, 2.0, 3.0, 4.0]
    );
    stream.copy_from_host(
        &mut table.reinterpret_mut()?.into_slice(2..)?,
        &[8.0f32, 9.0],
    )?;
    let (mut copy, increment) = (
        stream.alloc::<f32>(4)?,
        Kernels::load(stream.context())?.increment,
    );
    // SAFETY: the first kernel writes four elements, and the second one.
    unsafe {
        stream.launch(
            &module.function("features_table")?,
            LaunchConfig::new(1, 4),
            (&mut copy,),
        )?;
        stream.launch(&increment, LaunchConfig::new(1, 1), (&mut counter, 1u64))?;
    }
    assert_eq!(stream.to_vec(&copy)?, [1.0, 2.0, 8.0, 9.0]);
    assert_eq!(counter.load::<u32>(&stream)?, 6);
    Ok(())
}

fn launches_count_as_writing_exposed_globals() -> Outcome {
    let (first, second) = (stream()?, stream()?);
    let (kernels, module) = (
        Kernels::load(first.context())?,
        features::module(first.context())?,
    );
    let (count, mut counter) = (
        module.function("features_count")?,
        module.global("counter")?,
    );
    kernels.spin(&first, LATE)?;
    step(&first, &count)?;
    step(&second, &count)?;
    assert_eq!(counter.load::<u32>(&second)?, 7);
    kernels.spin(&first, LATE)?;
    counter.store(&first, &100u32)?;
    step(&second, &count)?;
    assert_eq!(module.global("counter")?.load::<u32>(&first)?, 101);
    Ok(())
}

fn a_first_lookup_follows_earlier_launches() -> Outcome {
    let (first, second) = (stream()?, stream()?);
    let (kernels, module) = (
        Kernels::load(first.context())?,
        features::module(first.context())?,
    );
    let count = module.function("features_count")?;
    step(&first, &count)?;
    kernels.spin(&first, LATE)?;
    step(&first, &count)?;
    assert_eq!(module.global("counter")?.load::<u32>(&second)?, 7);
    Ok(())
}

fn replays_count_as_writing_exposed_globals() -> Outcome {
    let (first, second) = (stream()?, stream()?);
    let (kernels, module) = (
        Kernels::load(first.context())?,
        features::module(first.context())?,
    );
    let (count, counter) = (
        module.function("features_count")?,
        module.global("counter")?,
    );
    let graph = first
        .capture(|stream| step(stream, &count))?
        .0
        .instantiate()?;
    kernels.spin(&first, LATE)?;
    first.launch_graph(&graph)?;
    assert_eq!(counter.load::<u32>(&second)?, 6);
    module.global("counter")?;
    assert_err!(module.global("table"), Error::Busy { .. });
    drop(graph);
    first.context().synchronize()?;
    assert_eq!(module.global("table")?.size(), 16);
    Ok(())
}

fn the_host_accesses_a_managed_variable_in_place() -> Outcome {
    require_version(12, 0)?;
    let stream = stream()?;
    if !stream
        .device()
        .attribute(attribute::CONCURRENT_MANAGED_ACCESS)?
    {
        skip!("the device has no concurrent managed access");
    }
    let library = Library::from_ptx(stream.context(), features::ptx())?;
    let (add_two, mut tally) = (
        library.kernel("features_tally")?.function()?,
        library.managed("tally")?,
    );
    assert_eq!((tally.size(), tally.kind()), (4, MemoryKind::Managed));
    assert_eq!(tally.load::<i32>(&stream)?, 40);
    let mut elements = tally.reinterpret_mut::<i32>()?;
    let mut guard = elements.write()?;
    guard[0] = -10;
    assert_err!(step(&stream, &add_two), Error::Busy { .. });
    drop(guard);
    step(&stream, &add_two)?;
    assert_eq!(*elements.read()?, [-8]);
    Ok(())
}

fn a_modules_managed_variable_is_managed_too() -> Outcome {
    let stream = stream()?;
    if !stream
        .device()
        .attribute(attribute::CONCURRENT_MANAGED_ACCESS)?
    {
        skip!("the device has no concurrent managed access");
    }
    let tally = features::module(stream.context())?.global("tally")?;
    assert_eq!(*tally.reinterpret::<i32>()?.read()?, [40]);
    Ok(())
}

fn a_librarys_global_is_its_modules() -> Outcome {
    require_version(12, 0)?;
    let stream = stream()?;
    let library = Library::from_ptx(stream.context(), features::ptx())?;
    let mut counter = library.global("counter")?;
    assert_eq!(
        counter.address(),
        library.module()?.global("counter")?.address()
    );
    counter.store(&stream, &10u32)?;
    step(&stream, &library.kernel("features_count")?.function()?)?;
    let counter = counter.into_owned();
    drop(library);
    assert_eq!(counter.load::<u32>(&stream)?, 11);
    Ok(())
}

fn an_unknown_global_is_not_found() -> Outcome {
    let module = features::module(stream()?.context())?;
    let error = assert_status(module.global("nothing"), Status::NotFound);
    assert!(error.to_string().contains("global `nothing`"), "{error}");
    assert_refused(module.global("counter\0"), "NUL");
    Ok(())
}

fn a_first_lookup_follows_launches_after_one_on_pinned_memory() -> Outcome {
    let (first, second) = (stream()?, stream()?);
    let (kernels, module) = (
        Kernels::load(first.context())?,
        features::module(first.context())?,
    );
    let (table, count) = (
        module.function("features_table")?,
        module.function("features_count")?,
    );
    let mut pinned = first.context().alloc_pinned::<f32>(4)?;
    // SAFETY: it writes four elements.
    unsafe { first.launch(&table, LaunchConfig::new(1, 4), (&mut pinned,)) }?;
    kernels.spin(&first, LATE)?;
    step(&first, &count)?;
    assert_eq!(module.global("counter")?.load::<u32>(&second)?, 6);
    Ok(())
}

tests![
    a_global_has_an_address_a_size_and_a_value,
    a_global_is_a_buffer,
    launches_count_as_writing_exposed_globals,
    a_first_lookup_follows_earlier_launches,
    replays_count_as_writing_exposed_globals,
    the_host_accesses_a_managed_variable_in_place,
    a_modules_managed_variable_is_managed_too,
    a_librarys_global_is_its_modules,
    an_unknown_global_is_not_found,
    a_first_lookup_follows_launches_after_one_on_pinned_memory,
];
