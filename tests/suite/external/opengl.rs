//! Taking turns with real OpenGL.

use std::time::Duration;

use cuda_driver::Device;
use cuda_driver::graphics::opengl::{self, ImageTarget};
use cuda_driver::graphics::{DeviceList, ImageFlags, MapAccess};
use cuda_driver::region::Region;
use cuda_tests::kernels::Kernels;
use cuda_tests::*;

use super::egl::Gl;

fn the_context_runs_on_our_device() -> Outcome {
    let _gl = Gl::new()?;
    assert_eq!(opengl::devices(DeviceList::All)?, [Device::new(0)?]);
    Ok(())
}

fn opengl_sees_what_another_stream_did_to_its_buffer() -> Outcome {
    let (gl, mapper, worker) = (Gl::new()?, stream()?, stream()?);
    let kernels = Kernels::load(mapper.context())?;
    let name = gl.buffer(&Vec::from_iter(0..5000))?;
    // SAFETY: the buffer and its context outlive the resource.
    let mut resource =
        unsafe { opengl::register_buffer(mapper.context(), name, MapAccess::ReadWrite) }?;
    for round in 1..3 {
        mapper.with_mapped(&mut resource, |mapped| {
            kernels.spin(&worker, Duration::from_millis(10))?;
            kernels.increment(&worker, &mut mapped.buffer_mut()?)
        })??;
        assert_same(
            &gl.read_buffer(name, 5000)?,
            &Vec::from_iter(round..5000 + round),
        );
    }
    Ok(())
}

fn the_levels_of_a_texture_go_both_ways() -> Outcome {
    let (gl, stream) = (Gl::new()?, stream()?);
    let (large, small) = (random::<u32>(96 * 40, 1), random::<u32>(48 * 20, 2));
    let name = gl.texture([96, 40], 2, &large)?;
    let (target, access) = (ImageTarget::Texture2D, MapAccess::ReadWrite);
    // SAFETY: the texture and its context outlive the resource.
    let mut resource = unsafe {
        opengl::register_image(stream.context(), name, target, access, ImageFlags::SURFACE)
    }?;
    let seen = stream.with_mapped(&mut resource, |mapped| {
        let mut level = mapped.mipmapped_array()?.level(1)?;
        stream.copy_region(level.region_mut()?, Region::from_slice(&small, [48, 20])?)?;
        stream.region_to_vec(mapped.array(0, 0)?.region()?)
    })??;
    assert_same(&seen, &large);
    assert_same(&gl.read_texture(name, 1, small.len())?, &small);
    Ok(())
}

tests![
    the_context_runs_on_our_device,
    opengl_sees_what_another_stream_did_to_its_buffer,
    the_levels_of_a_texture_go_both_ways,
];
