//! The kernels of `texels.cu`, with their host functions for the emulator.

use cuda_driver::texture::{Surface, Texture};
use cuda_driver::{DeviceBuffer, LaunchConfig, Module, Result, Stream};
use cuda_emulator::{Fault, Launch};

use crate::regions::positions;

pub(in crate::regions) struct Texels(pub(super) Module);

pub(super) fn grid([width, height, depth]: [usize; 3]) -> LaunchConfig {
    LaunchConfig::new((width as u32, height as u32, depth as u32), 1)
}

impl Texels {
    pub(in crate::regions) fn load(stream: &Stream) -> Result<Self> {
        if !cuda_tests::on_gpu() {
            register();
        }
        Module::from_ptx(stream.context(), include_str!("texels.ptx")).map(Self)
    }

    /// Queues a read of each texel, with the kernel `texels_{how}`.
    pub(in crate::regions) fn read(
        &self,
        stream: &Stream,
        how: &str,
        texture: &Texture,
        extent: [usize; 3],
    ) -> Result<DeviceBuffer<u32>> {
        let (function, mut out) = (
            self.0.function(&format!("texels_{how}"))?,
            stream.alloc(extent.iter().product())?,
        );
        // SAFETY: each block writes its own element.
        unsafe { stream.launch(&function, grid(extent), (&mut out, texture)) }?;
        Ok(out)
    }

    pub(super) fn read_level(
        &self,
        stream: &Stream,
        texture: &Texture,
        level: u32,
        extent: [usize; 3],
    ) -> Result<Vec<u32>> {
        let (function, mut out) = (
            self.0.function("texels_level")?,
            stream.alloc(extent.iter().product())?,
        );
        // SAFETY: each block writes its own element.
        unsafe { stream.launch(&function, grid(extent), (&mut out, texture, level)) }?;
        stream.to_vec(&out)
    }

    /// Only on a GPU.
    pub(super) fn sample(
        &self,
        stream: &Stream,
        texture: &Texture,
        at: &[[f32; 2]],
    ) -> Result<Vec<f32>> {
        let (mut out, points) = (stream.alloc(at.len())?, stream.alloc_from_host(at)?);
        // SAFETY: each block uses its own elements.
        unsafe {
            stream.launch(
                &self.0.function("texels_sample")?,
                grid([at.len(), 1, 1]),
                (&mut out, texture, &points),
            )
        }?;
        stream.to_vec(&out)
    }

    /// Adds its index to each texel.
    pub(in crate::regions) fn add_position(
        &self,
        stream: &Stream,
        surface: &mut Surface,
        extent: [usize; 3],
    ) -> Result<()> {
        // SAFETY: each block uses its own texel.
        unsafe {
            stream.launch(
                &self.0.function("texels_add_position")?,
                grid(extent),
                (surface,),
            )
        }
    }
}

fn blocks(launch: &Launch<'_, '_>) -> impl Iterator<Item = (usize, [usize; 3])> + use<> {
    positions(launch.grid().map(|blocks| blocks as usize)).enumerate()
}

fn read(launch: &mut Launch<'_, '_>, level: u32) -> Result<(), Fault> {
    let (out, texture): (u64, _) = (launch.argument(0)?, launch.argument(1)?);
    for (index, at) in blocks(launch) {
        let texel: u32 = launch.read_texture(texture, level, at)?;
        launch.slice_mut(out + 4 * index as u64, 1)?[0] = texel;
    }
    Ok(())
}

fn register() {
    let emulator = cuda_tests::emulator();
    for how in ["fetch", "1d", "2d", "3d", "layered"] {
        emulator.register_kernel(&format!("texels_{how}"), |launch| read(launch, 0));
    }
    emulator.register_kernel("texels_level", |launch| {
        let level = launch.argument(2)?;
        read(launch, level)
    });
    emulator.register_kernel("texels_add_position", |launch| {
        let surface = launch.argument(0)?;
        blocks(launch).try_for_each(|(index, at)| {
            let texel: u32 = launch.read_surface(surface, at)?;
            launch.write_surface(surface, at, texel.wrapping_add(index as u32))
        })
    });
}
