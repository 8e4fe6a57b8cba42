//! Attributes of kernels and of launches.

use std::time::Duration;

use cuda_driver::{
    AccessWindow, CacheConfig, ClusterScheduling, Dim3, Error, Event, KernelSetting,
    LaunchAttribute, LaunchConfig, MemoryDomain, Persistence, Result, Stream,
};
use cuda_sys::Export;
use cuda_tests::kernels::Kernels;
use cuda_tests::{Outcome, assert_err, calls, context, require_version, stream, tests};

use super::{assert_refused, features};

fn a_kernel_describes_itself() -> Outcome {
    let context = context()?;
    let found = Kernels::load(&context)?.add.attributes()?;
    assert_eq!(found.max_threads_per_block, 1024);
    assert!((1..64).contains(&found.registers), "{found:?}");
    assert_eq!((found.static_shared_memory, found.local_memory), (0, 0));
    assert_eq!(found.max_dynamic_shared_memory, 48 << 10);
    assert_eq!(found.ptx_architecture, (5, 0));
    assert_eq!(
        found.binary_architecture,
        context.device().compute_capability()?
    );
    assert_eq!(
        (found.shared_memory_carveout, found.required_cluster),
        (None, None)
    );
    assert!(!found.needs_cluster);
    Ok(())
}

fn settings_are_read_back() -> Outcome {
    let add = Kernels::load(&context()?)?.add;
    add.set_cache_config(CacheConfig::PreferL1)?;
    for percent in [Some(0), Some(100), None] {
        add.set_attribute(KernelSetting::SharedMemoryCarveout(percent))?;
        assert_eq!(add.attributes()?.shared_memory_carveout, percent);
    }
    assert_refused(
        add.set_attribute(KernelSetting::SharedMemoryCarveout(Some(101))),
        "above 100",
    );
    let huge = KernelSetting::MaxDynamicSharedMemory(1 << 32);
    assert_refused(add.set_attribute(huge), "beyond any device");
    assert_eq!(add.attributes()?.max_dynamic_shared_memory, 48 << 10);
    Ok(())
}

fn cluster_settings_are_read_back() -> Outcome {
    let cluster = features::cluster(&context()?)?;
    cluster.set_attribute(KernelSetting::RequiredCluster((2, 2).into()))?;
    cluster.set_attribute(KernelSetting::NonPortableClusterSize(true))?;
    cluster.set_attribute(KernelSetting::ClusterScheduling(ClusterScheduling::Spread))?;
    let found = cluster.attributes()?;
    assert_eq!(found.required_cluster, Some(Dim3::new(2, 2, 1)));
    assert!(found.non_portable_cluster_size);
    assert_eq!(found.cluster_scheduling, ClusterScheduling::Spread);
    Ok(())
}

/// Launches the cluster kernel, and gives the size of its cluster.
fn launch_with(stream: &Stream, attributes: &[LaunchAttribute]) -> anyhow::Result<u32> {
    let cluster = features::cluster(stream.context())?;
    let mut size = stream.alloc_zeroed::<u32>(1)?;
    stream.synchronize()?;
    let (config, before) = (
        LaunchConfig::new(8, 32).with_cluster(2),
        calls(Export::cu_launch_kernel_ex),
    );
    // SAFETY: the kernel writes one element, which no earlier work still uses.
    unsafe { stream.launch_with(&cluster, config, attributes, (&mut size,)) }?;
    assert_eq!(calls(Export::cu_launch_kernel_ex), before + 1);
    Ok(stream.to_vec(&size)?[0])
}

fn a_launch_takes_hints() -> Outcome {
    require_version(12, 5)?;
    let stream = stream()?;
    let window = stream.alloc::<u8>(4096)?;
    let hints = [
        LaunchAttribute::Priority(*stream.context().stream_priorities()?.start()),
        LaunchAttribute::AccessWindow(AccessWindow::new(&window, Persistence::Streaming)),
        LaunchAttribute::MemoryDomain(MemoryDomain::Remote),
        LaunchAttribute::ClusterScheduling(ClusterScheduling::LoadBalancing),
        LaunchAttribute::SharedMemoryCarveout(50),
        LaunchAttribute::ProgrammaticSerialization,
    ];
    for hint in hints {
        assert_eq!(
            launch_with(&stream, &[hint]).map_err(|error| error.context(format!("{hint:?}")))?,
            2
        );
    }
    assert_eq!(launch_with(&stream, &hints)?, 2);
    Ok(())
}

/// The driver describes such an edge only to the queries that take edge data.
fn a_graph_keeps_a_programmatic_edge() -> Outcome {
    require_version(12, 5)?;
    let stream = stream()?;
    let cluster = features::cluster(stream.context())?;
    let config = LaunchConfig::new(8, 32).with_cluster(2);
    let mut sizes = [stream.alloc_zeroed::<u32>(1)?, stream.alloc_zeroed(1)?];
    stream.synchronize()?;
    let (graph, ()) = stream.capture(|private| {
        let overlap = [LaunchAttribute::ProgrammaticSerialization];
        // SAFETY: each kernel writes one element, of a buffer of its own.
        let launch = |size| unsafe { private.launch_with(&cluster, config, &overlap, (size,)) };
        sizes.iter_mut().try_for_each(launch)
    })?;
    let [(first, second)] = graph.edges()?[..] else {
        panic!("two launches should have one edge");
    };
    assert_eq!(graph.dependencies(second)?, [first]);
    assert_eq!(graph.dependents(first)?, [second]);
    stream.launch_graph(&graph.instantiate()?)?;
    for size in &sizes {
        assert_eq!(stream.to_vec(size)?, [2]);
    }
    Ok(())
}

fn a_launch_may_prefer_a_larger_cluster() -> Outcome {
    require_version(12, 8)?;
    let size = launch_with(&stream()?, &[LaunchAttribute::PreferredCluster(4.into())])?;
    assert!(size == 2 || size == 4, "{size}");
    Ok(())
}

fn a_launch_records_its_events() -> Outcome {
    require_version(12, 3)?;
    let stream = stream()?;
    features::cluster(stream.context())?;
    let kernels = Kernels::load(stream.context())?;
    let kinds: [for<'a> fn(&'a Event) -> LaunchAttribute<'a>; 2] = [
        |event| LaunchAttribute::ProgrammaticEvent(event),
        |event| LaunchAttribute::StartedEvent(event),
    ];
    for (kind, blocks) in [(kinds[0], 1), (kinds[1], 1), (kinds[0], 0)] {
        let (before, event) = (Event::new(stream.context())?, Event::new(stream.context())?);
        kernels.spin(&stream, Duration::from_millis(10))?;
        stream.record(&before)?;
        let config = LaunchConfig::new(blocks, 1);
        // SAFETY: the kernel touches no memory.
        unsafe { stream.launch_with(&kernels.spin, config, &[kind(&event)], (0u64,)) }?;
        event.synchronize()?;
        assert!(before.is_complete()?, "{:?} came too early", kind(&event));
    }
    Ok(())
}

fn a_captured_launch_cannot_record_an_event() -> Outcome {
    let stream = stream()?;
    let (spin, event) = (
        Kernels::load(stream.context())?.spin,
        Event::new(stream.context())?,
    );
    let attributes = [LaunchAttribute::ProgrammaticEvent(&event)];
    let record = |stream: &Stream| -> Result<()> {
        // SAFETY: the kernel touches no memory.
        unsafe { stream.launch_with(&spin, LaunchConfig::new(1, 1), &attributes, (0u64,)) }
    };
    assert_err!(stream.capture(record), Error::Capturing { .. });
    Ok(())
}

tests![
    a_kernel_describes_itself,
    settings_are_read_back,
    cluster_settings_are_read_back,
    a_launch_takes_hints,
    a_graph_keeps_a_programmatic_edge,
    a_launch_may_prefer_a_larger_cluster,
    a_launch_records_its_events,
    a_captured_launch_cannot_record_an_event,
];
