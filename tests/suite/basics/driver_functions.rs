//! Functions of the driver that only other libraries call. These hold the emulator to the GPU.

use std::ffi::{CStr, CString};
use std::ptr;
use std::time::Duration;

use cuda_driver::graph::Graph;
use cuda_sys::{
    CUdriverProcAddressQueryResult as Found, CUgraphInstantiate_flags as Flags, CUresult,
    CUstreamCaptureMode, Driver, Export,
};
use cuda_tests::*;

use super::{raw, raw_status};

fn a_function_is_found_in_the_variant_of_the_callers_version() -> Outcome {
    require_version(12, 0)?;
    let look_up = |symbol: &CStr, version| -> anyhow::Result<_> {
        let mut function = ptr::null_mut();
        let mut found = Found::CU_GET_PROC_ADDRESS_SUCCESS;
        // SAFETY: the name ends in NUL, and both outputs are valid.
        let status = unsafe {
            raw_status!(cu_get_proc_address(
                symbol.as_ptr(),
                &mut function,
                version,
                0,
                &mut found
            ))
        };
        Ok((status, found, function))
    };
    let old = look_up(c"cuCtxCreate", 11030)?;
    let new = look_up(c"cuCtxCreate", 11040)?;
    assert_eq!(old, look_up(c"cuCtxCreate", 3020)?);
    assert_eq!(new, look_up(c"cuCtxCreate", 12000)?);
    assert!(!old.2.is_null() && !new.2.is_null() && old.2 != new.2);
    if !on_gpu() {
        let address = Driver::global()?.address(Export::cu_ctx_create_v3);
        assert_eq!(address, ptr::NonNull::new(new.2));
    }
    let absent = |why| (CUresult::CUDA_SUCCESS, why, ptr::null_mut());
    assert_eq!(
        look_up(c"cuLibraryLoadData", 11040)?,
        absent(Found::CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT)
    );
    assert_eq!(
        look_up(c"cuNothing", 12000)?,
        absent(Found::CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND)
    );
    assert_eq!(
        look_up(c"cuInit", 99000)?.0,
        CUresult::CUDA_ERROR_INVALID_VALUE
    );
    Ok(())
}

fn the_newest_way_to_create_a_context_needs_no_parameters() -> Outcome {
    require_version(12, 5)?;
    let device = cuda_driver::Device::new(0)?.as_raw();
    let mut created = ptr::null_mut();
    let mut current = ptr::null_mut();
    // SAFETY: the outputs are valid, and the context is this test's.
    unsafe {
        raw!(cu_ctx_create_v4(&mut created, ptr::null_mut(), 0, device));
        raw!(cu_ctx_get_current(&mut current));
        raw!(cu_ctx_destroy(created));
    }
    assert!(!created.is_null() && created == current);
    Ok(())
}

fn a_module_loads_from_a_file_and_its_unload_waits() -> Outcome {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("general.ptx");
    let path = CString::new(file.to_str().unwrap())?;
    let stream = stream()?;
    let mut done = stream.context().alloc_pinned::<u8>(1)?;
    let mut module = ptr::null_mut();
    stream.context().make_current()?;
    // SAFETY: the path ends in NUL, and the outputs are valid. The fill has ended before the read.
    unsafe {
        let status = raw_status!(cu_module_load(&mut module, path.as_ptr()));
        assert_eq!(status, CUresult::CUDA_ERROR_FILE_NOT_FOUND);
        std::fs::write(&file, kernels::PTX)?;
        raw!(cu_module_load(&mut module, path.as_ptr()));
        raw!(cu_module_get_function(
            &mut ptr::null_mut(),
            module,
            c"test_add".as_ptr()
        ));

        let _stall = Stall::at_most(&stream, Duration::from_millis(50))?;
        stream.fill(&mut done, 7)?;
        raw!(cu_module_unload(module));
        assert_eq!((done.as_raw() as *const u8).read_volatile(), 7);
    }
    Ok(())
}

fn a_graph_that_frees_on_launch_runs_again_without_a_free_node() -> Outcome {
    let stream = stream()?;
    let mut graph = Graph::new(stream.context())?;
    graph.add_alloc::<u8>(&[], 64)?;
    let flags = Flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH
        .0
        .into();
    let mut exec = ptr::null_mut();
    stream.context().make_current()?;
    // SAFETY: the handles are alive, and the output is valid.
    unsafe {
        raw!(cu_graph_instantiate_with_flags(
            &mut exec,
            graph.as_raw(),
            flags
        ));
        raw!(cu_graph_launch(exec, stream.as_raw()));
        raw!(cu_graph_launch(exec, stream.as_raw()));
        raw!(cu_stream_synchronize(stream.as_raw()));
        raw!(cu_graph_exec_destroy(exec));
    }
    Ok(())
}

fn a_query_of_a_captured_event_names_the_event_and_not_the_mode() -> Outcome {
    require_no_sanitizer("makes calls fail on purpose")?;
    let stream = stream()?;
    let event = cuda_driver::Event::new(stream.context())?;
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    stream.context().make_current()?;
    // SAFETY: the handles are alive, and an invalid capture gives no graph.
    let statuses = unsafe {
        raw!(cu_stream_begin_capture(stream.as_raw(), mode));
        raw!(cu_event_record(event.as_raw(), stream.as_raw()));
        [
            raw_status!(cu_event_query(event.as_raw())),
            raw_status!(cu_stream_end_capture(stream.as_raw(), &mut ptr::null_mut())),
        ]
    };
    assert_eq!(
        statuses,
        [
            CUresult::CUDA_ERROR_CAPTURED_EVENT,
            CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        ]
    );
    Ok(())
}

tests![
    a_function_is_found_in_the_variant_of_the_callers_version,
    isolated the_newest_way_to_create_a_context_needs_no_parameters,
    isolated a_module_loads_from_a_file_and_its_unload_waits,
    isolated a_graph_that_frees_on_launch_runs_again_without_a_free_node,
    isolated a_query_of_a_captured_event_names_the_event_and_not_the_mode,
];
