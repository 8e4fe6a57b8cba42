//! The scope of a mapping.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use anyhow::Result;
use cuda_driver::graphics::opengl::{self, ImageTarget};
use cuda_driver::graphics::{GraphicsResource, ImageFlags, MapAccess};
use cuda_driver::texture::Surface;
use cuda_driver::{Device, Error, Stream};
use cuda_sys::{CUresult, Export};
use cuda_tests::*;

use super::egl::Gl;

const LEN: usize = 100;

/// The resources drop before their context.
struct Scene {
    buffer: GraphicsResource,
    image: GraphicsResource,
    stream: Stream,
    _gl: Option<Gl>,
}

fn scene() -> Result<Scene> {
    let (gl, stream) = (on_gpu().then(Gl::new).transpose()?, stream()?);
    let (buffer, image) = match &gl {
        Some(gl) => (gl.buffer(&[0; LEN])?, gl.texture([10, 10], 4, &[0; LEN])?),
        None => (
            emulator().add_graphics_buffer(4 * LEN),
            emulator().add_graphics_image([10, 10], 4),
        ),
    };
    let (context, access) = (stream.context(), MapAccess::ReadWrite);
    // SAFETY: the objects and their context outlive the resources.
    unsafe {
        Ok(Scene {
            buffer: opengl::register_buffer(context, buffer, access)?,
            image: opengl::register_image(
                context,
                image,
                ImageTarget::Texture2D,
                access,
                ImageFlags::SURFACE,
            )?,
            stream,
            _gl: gl,
        })
    }
}

fn contents(stream: &Stream, buffer: &mut GraphicsResource) -> Result<Vec<u32>> {
    Ok(stream.with_mapped(buffer, |mapped| stream.to_vec(&mapped.buffer()?))??)
}

fn several_resources_are_mapped_at_once_for_any_stream() -> Outcome {
    let (scene, other) = (&mut scene()?, stream()?);
    let maps = calls(Export::cu_graphics_map_resources);
    scene
        .stream
        .with_all_mapped([&mut scene.buffer, &mut scene.image], |mapped| {
            let [buffer, image] = mapped else {
                panic!("two were mapped")
            };
            let (mut buffer, mut image) = (buffer.buffer_mut::<u32>()?, image.array(0, 0)?);
            other.fill(&mut buffer, 7)?;
            scene
                .stream
                .copy_region(image.region_mut()?, buffer.region([10, 10])?)?;
            other.fill(&mut buffer, 0)?;
            other.copy_region(
                buffer.region_mut([10, 5])?,
                image.region()?.crop([0, 0], [10, 5])?,
            )
        })??;
    assert_eq!(calls(Export::cu_graphics_map_resources), maps + 1);
    assert_eq!(
        contents(&scene.stream, &mut scene.buffer)?,
        [[7; LEN / 2], [0; LEN / 2]].concat()
    );
    assert_eq!(scene.stream.with_all_mapped([], |mapped| mapped.len())?, 0);
    Ok(())
}

fn nothing_that_leaves_the_scope_can_be_used() -> Outcome {
    let Scene {
        buffer,
        image,
        stream,
        ..
    } = &mut scene()?;
    let (mut array, levels) = stream.with_mapped(image, |mapped| {
        anyhow::Ok((mapped.array(0, 1)?, mapped.mipmapped_array()?))
    })??;
    assert_eq!(levels.levels(), 4);
    assert_err!(
        stream.region_to_vec(array.region::<u32>()?),
        Error::InvalidArgument { .. }
    );
    assert_err!(levels.level(0), Error::InvalidArgument { .. });
    assert_err!(Surface::new(&mut array), Error::InvalidArgument { .. });

    let graph = stream.with_mapped(buffer, |mapped| {
        let mut elements = mapped.buffer_mut::<u32>()?;
        stream
            .capture(|stream| stream.fill(&mut elements, 1))?
            .0
            .instantiate()
    })??;
    assert_err!(stream.launch_graph(&graph), Error::InvalidArgument { .. });
    Ok(())
}

fn a_graph_that_names_a_mapped_array_never_reaches_the_driver_again() -> Outcome {
    let Scene { image, stream, .. } = &mut scene()?;
    let mut texels = stream.alloc::<u32>(LEN)?;
    let (graph, ()) = stream.with_mapped(image, |mapped| {
        let array = mapped.array(0, 0)?;
        stream.capture(|stream| stream.copy_region(texels.region_mut([10, 10])?, array.region()?))
    })??;
    assert_err!(graph.instantiate(), Error::InvalidArgument { .. });
    assert_err!(graph.try_clone(), Error::InvalidArgument { .. });
    Ok(())
}

fn a_panic_unmaps() -> Outcome {
    let Scene { buffer, stream, .. } = &mut scene()?;
    let unwound = catch_unwind(AssertUnwindSafe(|| {
        stream.with_mapped(buffer, |mapped| -> Outcome {
            stream.fill(&mut mapped.buffer_mut()?, 3u32)?;
            resume_unwind(Box::new("on purpose"))
        })
    }));
    assert!(unwound.is_err());
    assert_eq!(contents(stream, buffer)?, [3; LEN]);
    Ok(())
}

fn the_wrong_kind_of_access_is_named() -> Outcome {
    let Scene {
        buffer,
        image,
        stream,
        ..
    } = &mut scene()?;
    buffer.set_access(MapAccess::ReadOnly)?;
    let messages = stream.with_all_mapped([&mut *buffer, image], |mapped| {
        [
            mapped[0].buffer_mut::<u32>().err(),
            mapped[0].buffer::<[u8; 3]>().err(),
            mapped[0].array(0, 0).err(),
            mapped[1].buffer::<u32>().err(),
            mapped[1].array(0, 4).err(),
        ]
        .map(|error| error.map_or(String::new(), |error| error.to_string()))
    })?;
    let expected = [
        "the resource is mapped for reading only",
        "400 bytes are no whole number of `[u8; 3]`",
        "the resource is a buffer, not an image",
        "the resource is an image, not a buffer",
        "the image has no level 4 of layer 0",
    ];
    assert_eq!(messages, expected);
    buffer.set_access(MapAccess::WriteDiscard)?;
    stream.with_mapped(buffer, |mapped| {
        stream.fill(&mut mapped.buffer_mut()?, 9u32)
    })??;
    buffer.set_access(MapAccess::ReadOnly)?;
    assert_eq!(contents(stream, buffer)?, [9; LEN]);
    Ok(())
}

fn captures_resets_and_other_contexts_are_refused() -> Outcome {
    let (Scene { buffer, stream, .. }, device) = (&mut scene()?, Device::new(0)?);
    assert_err!(
        stream.capture(|stream| stream.with_mapped(buffer, |_| ())),
        Error::Capturing { .. }
    );
    let foreign = Stream::new(&device.create_context()?)?;
    assert_err!(
        foreign.with_mapped(buffer, |_| ()),
        Error::InvalidArgument { .. }
    );
    assert_err!(
        stream.with_mapped(buffer, |_| device.reset())?,
        Error::Busy { .. }
    );
    device.reset()?;
    assert_err!(
        cuda_tests::stream()?.with_mapped(buffer, |_| ()),
        Error::DeviceReset
    );
    Ok(())
}

fn a_failure_to_order_still_unmaps() -> Outcome {
    let (Scene { buffer, stream, .. }, other) = (&mut scene()?, stream()?);
    let scope = stream.with_mapped(buffer, |mapped| {
        other.fill(&mut mapped.buffer_mut()?, 5u32)?;
        emulator().fail_call(
            Some(Export::cu_stream_wait_event),
            0,
            CUresult::CUDA_ERROR_UNKNOWN,
        );
        anyhow::Ok(())
    });
    assert_err!(scope, Error::Driver { .. });
    assert_eq!(contents(stream, buffer)?, [5; LEN]);
    Ok(())
}

fn a_raw_resource_goes_out_and_comes_back() -> Outcome {
    let Scene {
        buffer,
        image,
        stream,
        _gl,
    } = scene()?;
    drop(image);
    let (raw, unregistered) = (
        buffer.into_raw(),
        calls(Export::cu_graphics_unregister_resource),
    );
    // SAFETY: it has one owner at a time.
    unsafe {
        let mut borrowed = GraphicsResource::borrow_raw(raw, stream.context().clone())?;
        assert_eq!(contents(&stream, &mut borrowed)?.len(), LEN);
        drop(borrowed);
        drop(GraphicsResource::from_raw(raw, stream.context().clone())?);
    }
    assert_eq!(
        calls(Export::cu_graphics_unregister_resource),
        unregistered + 1
    );
    Ok(())
}

tests![
    several_resources_are_mapped_at_once_for_any_stream,
    nothing_that_leaves_the_scope_can_be_used,
    a_graph_that_names_a_mapped_array_never_reaches_the_driver_again,
    a_panic_unmaps,
    the_wrong_kind_of_access_is_named,
    emulated captures_resets_and_other_contexts_are_refused,
    emulated a_failure_to_order_still_unmaps,
    a_raw_resource_goes_out_and_comes_back,
];
