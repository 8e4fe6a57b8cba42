//! Every method of a stream from before a reset returns `DeviceReset`, whatever its arguments.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use cuda_driver::array::{Array, ArrayDescriptor, ArrayFlags, ArrayPart, Format, TilePool};
use cuda_driver::graph::{Graph, GraphExec, SharedTemporaries};
use cuda_driver::graphics::GraphicsResource;
use cuda_driver::managed::Attachment;
use cuda_driver::region::CopyBatch;
use cuda_driver::stream_ops::{Condition, MemOpBatch, Signal};
use cuda_driver::*;
use cuda_tests::kernels::Kernels;
use cuda_tests::*;

/// These call nothing and cannot fail, or make a stream.
const INFALLIBLE: [&str; 9] = [
    "as_raw",
    "borrow_raw",
    "context",
    "device",
    "from_foreign",
    "from_raw",
    "lease",
    "legacy",
    "per_thread",
];

struct Things {
    stream: Stream,
    buffer: DeviceBuffer<u32>,
    other: DeviceBuffer<u32>,
    pinned: PinnedBuffer<u32>,
    managed: DeviceBuffer<u32>,
    event: Event,
    signal: Signal<u32>,
    kernels: Kernels,
    graph: GraphExec,
    shared: SharedTemporaries,
    array: Array,
    tiles: TilePool,
    graphics: GraphicsResource,
}

impl Things {
    fn new() -> Result<Self> {
        // An older driver would refuse the newer methods for its age.
        emulator().set_driver_version(Version::new(13, 0));
        let (context, stream) = (context()?, stream()?);
        let sparse = ArrayDescriptor::new([256, 256], Format::U32).with_flags(ArrayFlags::SPARSE);
        Ok(Self {
            buffer: stream.alloc(4)?,
            other: stream.alloc(4)?,
            pinned: context.alloc_pinned(4)?,
            managed: context.alloc_managed(4)?,
            event: Event::new(&context)?,
            signal: Signal::new(&context, 0)?,
            kernels: Kernels::load(&context)?,
            graph: Graph::new(&context)?.instantiate()?,
            shared: SharedTemporaries::new(&context)?,
            array: Array::new(&context, sparse)?,
            tiles: TilePool::new(&context, 1)?,
            // SAFETY: every call on it is refused before the driver sees the handle.
            graphics: unsafe { GraphicsResource::borrow_raw(std::ptr::dangling_mut(), context) }?,
            stream,
        })
    }
}

/// Calls every method, and gives their names.
fn assert_all_refuse(old: &Stream, things: &mut Things) -> anyhow::Result<BTreeSet<&'static str>> {
    let Things {
        stream,
        buffer,
        other,
        pinned,
        managed,
        event,
        signal,
        kernels,
        graph,
        shared,
        array,
        tiles,
        graphics,
    } = things;
    let (file, config) = (tempfile::tempfile()?, LaunchConfig::new(1, 1));
    file.set_len(16)?;
    let mut names = BTreeSet::new();
    let mut refused = |name: &'static str, outcome: Result<()>| {
        assert!(
            matches!(outcome, Err(Error::DeviceReset)),
            "`{name}` gave {outcome:?}"
        );
        names.insert(name);
    };
    macro_rules! refuse {
        ($($name:ident $(::<$element:ty>)? ($($argument:expr),*);)*) => {
            $(refused(stringify!($name), old.$name$(::<$element>)?($($argument),*).map(drop));)*
        };
    }
    refuse! {
        access_window();
        add_capture_dependencies(&[]);
        alloc::<u32>(4);
        alloc::<u32>(0);
        alloc_from_host(&[1u32]);
        alloc_with::<u32>(4, &AllocOptions::exportable());
        alloc_with::<u32>(4, &AllocOptions::managed());
        alloc_with::<u32>(4, &AllocOptions::in_current_pool());
        alloc_zeroed::<u32>(4);
        capture(|_| Ok(()));
        capture_info();
        capture_into(&mut Graph::new(&context()?)?, &[], |_| Ok(()));
        capture_sharing(shared, |_| Ok(()));
        copy(buffer, other);
        copy_batch(&CopyBatch::new());
        copy_from_file(buffer, &file, 0);
        copy_from_host(buffer, &[0; 4]);
        copy_region(buffer.region_mut([2, 2])?, other.region([2, 2])?);
        copy_region_within(buffer.region_mut([2, 2])?, [0, 0], [0, 1], [2, 1]);
        copy_settings_from(stream);
        copy_to_file(&file, 0, buffer);
        copy_to_host(&mut [0; 4], buffer);
        fill(buffer, 1);
        fill_region(buffer.region_mut([2, 2])?, 1);
        fork();
        id();
        is_blocking();
        is_capturing();
        is_complete();
        join(stream);
        launch_graph(graph);
        launch_host_fn(|| ());
        launch_host_fn_once(|| ());
        map_array(&mut *array, ArrayPart::Whole, tiles);
        memory_domain();
        prefetch(managed, old.device());
        prefetch_batch::<u32>(&[], old.device());
        priority();
        record(event);
        region_to_vec(buffer.region([2, 2])?);
        run_batch(&MemOpBatch::new());
        set_access_window(None);
        set_capture_dependencies(&[]);
        try_capture(|_| Ok::<_, Error>(()));
        set_memory_domain(MemoryDomain::Default);
        set_wait_policy(WaitPolicy::Auto);
        signal(signal, 1);
        signal_semaphores(&[]);
        synchronize();
        synchronize_timeout(Duration::ZERO);
        to_vec(buffer);
        unmap_array(&mut *array, ArrayPart::Whole);
        upload_batch(UploadBatch::new());
        upload_graph(graph);
        wait(event);
        wait_policy();
        wait_semaphores(&[]);
        wait_signal(signal, Condition::AtLeast(0));
        wait_value(pinned, 0, Condition::AtLeast(0));
        with_all_mapped([&mut *graphics], |_| ());
        with_mapped(graphics, |_| ());
        write_value(pinned, 0, 1);
    }
    // SAFETY: nothing is queued.
    unsafe {
        refuse! {
            attach(managed, Attachment::Global);
            capture_in_place(|_| Ok::<_, Error>(()));
            discard_batch::<u32>(&mut []);
            launch(&kernels.spin, config, (0u64,));
            launch_with(&kernels.spin, config, &[], (0u64,));
        }
    }
    refused("completion", pollster::block_on(old.completion()));
    refused("new", Stream::new(old.context()).map(drop));
    refused(
        "with_priority",
        Stream::with_priority(old.context(), 0).map(drop),
    );
    refused(
        "into_raw",
        old.clone().into_raw().map(drop).map_err(Error::from),
    );
    // What takes a stream as an argument.
    refused("export_ptr", buffer.export_ptr(Some(old)).map(drop));
    refused("with_ptr", buffer.with_ptr(old, |_| ()));
    refused("join", stream.join(old));
    refused("copy_settings_from", stream.copy_settings_from(old));
    Ok(names)
}

fn refusing_methods() -> anyhow::Result<BTreeSet<&'static str>> {
    let mut before = Things::new()?;
    let old = before.stream.clone();
    let legacy = Stream::legacy(old.context());
    // So that the cache could serve a request.
    drop(old.alloc::<u32>(4)?);
    old.device().reset()?;
    let mut after = Things::new()?;
    assert_all_refuse(&legacy, &mut after)?;
    assert_all_refuse(&old, &mut after)?;
    assert_all_refuse(&old, &mut before)
}

fn every_method_returns_device_reset() -> Outcome {
    refusing_methods().map(drop)
}

fn add_methods_under(folder: &Path, names: &mut BTreeSet<String>) -> Outcome {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            add_methods_under(&path, names)?;
            continue;
        }
        for block in fs::read_to_string(path)?.split("\nimpl Stream {").skip(1) {
            let lines = block.lines().take_while(|line| *line != "}");
            let public = lines.filter_map(|line| line.strip_prefix("    pub ")?.split_once("fn "));
            names.extend(
                public.filter_map(|(_, rest)| Some(rest.split(['<', '(']).next()?.to_owned())),
            );
        }
    }
    Ok(())
}

fn no_method_is_left_out() -> Outcome {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../cuda-driver/src");
    if !source.exists() {
        skip!("needs the project's source");
    }
    let mut methods = BTreeSet::new();
    add_methods_under(&source, &mut methods)?;
    assert!(
        methods.contains("launch"),
        "the search has found only {methods:?}"
    );
    let tested = refusing_methods()?;
    methods.retain(|name| !tested.contains(&**name) && !INFALLIBLE.contains(&&**name));
    assert!(methods.is_empty(), "add {methods:?} to `assert_all_refuse`");
    Ok(())
}

tests![emulated every_method_returns_device_reset, emulated no_method_is_left_out];
