//! Taking turns with real Vulkan.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use ash::vk;
use cuda_driver::array::{ArrayDescriptor, Format};
use cuda_driver::external::SemaphoreValue::{Binary, Counter};
use cuda_driver::external::*;
use cuda_driver::graph::{Graph, Operation};
use cuda_driver::region::Region;
use cuda_driver::{DeviceBuffer, Error, LaunchConfig, Stream};
use cuda_tests::kernels::Kernels;
use cuda_tests::*;

use super::vk::Vulkan;

const LEN: usize = 4096;
const MOMENT: Duration = Duration::from_millis(10);

/// A buffer that both sides know.
struct Both {
    vulkan: &'static Vulkan,
    theirs: vk::Buffer,
    ours: DeviceBuffer<u32>,
    stream: Stream,
    kernels: Kernels,
}

impl Both {
    fn new() -> Result<Self> {
        let (vulkan, stream) = (Vulkan::get()?, stream()?);
        let exported = vulkan.export_buffer(4 * LEN)?;
        let (handle, flags) = (
            MemoryHandle::OpaqueFd(exported.fd.as_fd()),
            ExternalMemoryFlags::empty(),
        );
        // SAFETY: Vulkan exported just that, and the tests take turns.
        let mut ours = unsafe {
            ExternalMemory::import(stream.context(), handle, exported.bytes, flags)?
                .map_buffer(0, LEN)?
        };
        // A kernel's first launch loads it, which may wait for the device.
        let kernels = Kernels::load(stream.context())?;
        kernels.increment(&stream, &mut ours)?;
        kernels.spin(&stream, Duration::ZERO)?;
        stream.synchronize()?;
        Ok(Self {
            vulkan,
            theirs: exported.object,
            ours,
            stream,
            kernels,
        })
    }

    fn semaphore(&self, kind: vk::SemaphoreType) -> Result<(vk::Semaphore, ExternalSemaphore)> {
        let exported = self.vulkan.export_semaphore(kind)?;
        let handle = match kind {
            vk::SemaphoreType::TIMELINE => SemaphoreHandle::TimelineFd(exported.fd.as_fd()),
            _ => SemaphoreHandle::OpaqueFd(exported.fd.as_fd()),
        };
        // SAFETY: Vulkan exported just that, and the tests keep its rules.
        Ok((exported.object, unsafe {
            ExternalSemaphore::import(self.stream.context(), handle)
        }?))
    }

    fn vulkan_fills(&self, value: u32, signal: (vk::Semaphore, u64)) -> Outcome {
        // SAFETY: the buffer is alive.
        self.vulkan.run(None, Some(signal), |commands| unsafe {
            self.vulkan
                .device
                .cmd_fill_buffer(commands, self.theirs, 0, vk::WHOLE_SIZE, value);
        })
    }

    fn vulkan_reads(&self, wait: (vk::Semaphore, u64)) -> Result<Vec<u32>> {
        let all = [vk::BufferCopy::default().size(4 * LEN as u64)];
        // SAFETY: both buffers are alive, and this long.
        self.vulkan.read(LEN, Some(wait), |commands, host| unsafe {
            self.vulkan
                .device
                .cmd_copy_buffer(commands, self.theirs, host, &all);
        })
    }

    /// So slowly that a side which does not wait sees the old values.
    fn increment_on(&mut self, stream: &Stream) -> cuda_driver::Result<()> {
        self.kernels.spin(stream, MOMENT)?;
        self.kernels.increment(stream, &mut self.ours)
    }
}

fn a_timeline_semaphore_orders_both_sides() -> Outcome {
    let mut both = Both::new()?;
    let (stream, (theirs, ours)) = (
        both.stream.clone(),
        both.semaphore(vk::SemaphoreType::TIMELINE)?,
    );
    stream.wait_semaphores(&[(&ours, Counter(1))])?;
    both.increment_on(&stream)?;
    stream.signal_semaphores(&[(&ours, Counter(2))])?;
    drop(ours);

    let early = stream.synchronize_timeout(3 * MOMENT);
    both.vulkan_fills(41, (theirs, 1))?;
    assert_same(&both.vulkan_reads((theirs, 2))?, &[42; LEN]);
    assert_err!(early, Error::TimedOut);
    Ok(stream.synchronize()?)
}

fn binary_semaphores_order_both_sides() -> Outcome {
    let mut both = Both::new()?;
    let stream = both.stream.clone();
    let (filled, incremented) = (
        both.semaphore(vk::SemaphoreType::BINARY)?,
        both.semaphore(vk::SemaphoreType::BINARY)?,
    );
    for round in [10, 20] {
        both.vulkan_fills(round, (filled.0, 0))?;
        stream.wait_semaphores(&[(&filled.1, Binary)])?;
        both.increment_on(&stream)?;
        stream.signal_semaphores(&[(&incremented.1, Binary)])?;
        assert_same(&both.vulkan_reads((incremented.0, 0))?, &[round + 1; LEN]);
    }
    Ok(())
}

fn a_captured_graph_takes_turns_at_each_replay() -> Outcome {
    let mut both = Both::new()?;
    let stream = both.stream.clone();
    let (filled, incremented) = (
        both.semaphore(vk::SemaphoreType::BINARY)?,
        both.semaphore(vk::SemaphoreType::BINARY)?,
    );
    let (graph, ()) = stream.capture(|stream| {
        stream.wait_semaphores(&[(&filled.1, Binary)])?;
        both.increment_on(stream)?;
        stream.signal_semaphores(&[(&incremented.1, Binary)])
    })?;
    let (graph, filled, incremented) = (graph.instantiate()?, { filled }.0, { incremented }.0);
    for round in [10, 20] {
        both.vulkan_fills(round, (filled, 0))?;
        stream.launch_graph(&graph)?;
        assert_same(&both.vulkan_reads((incremented, 0))?, &[round + 1; LEN]);
    }
    Ok(())
}

fn semaphore_nodes_take_turns_and_get_new_values() -> Outcome {
    let mut both = Both::new()?;
    let (stream, (theirs, ours)) = (
        both.stream.clone(),
        both.semaphore(vk::SemaphoreType::TIMELINE)?,
    );
    let at = |value| [(&ours, Counter(value))];
    let config = LaunchConfig::for_elements(LEN);
    let mut graph = Graph::new(stream.context())?;
    let wait = graph.add(&[], Operation::wait_semaphores(&at(1)))?;
    // SAFETY: it touches `LEN` elements.
    let increment =
        unsafe { Operation::launch(&both.kernels.increment, config, (&mut both.ours, LEN)) };
    let increment = graph.add(&[wait], increment)?;
    let signal = graph.add(&[increment], Operation::signal_semaphores(&at(2)))?;
    let mut graph = graph.instantiate()?;
    for turn in [1, 3] {
        stream.launch_graph(&graph)?;
        let early = stream.synchronize_timeout(MOMENT);
        both.vulkan_fills(turn as u32, (theirs, turn))?;
        assert_same(
            &both.vulkan_reads((theirs, turn + 1))?,
            &[turn as u32 + 1; LEN],
        );
        assert_err!(early, Error::TimedOut);
        graph.set(wait, Operation::wait_semaphores(&at(turn + 2)))?;
        graph.set(signal, Operation::signal_semaphores(&at(turn + 3)))?;
    }
    Ok(())
}

fn vulkan_reads_each_level_of_an_imported_image() -> Outcome {
    let (vulkan, stream) = (Vulkan::get()?, stream()?);
    let image = vulkan.export_image([96, 40], 3)?;
    let (handle, flags) = (
        MemoryHandle::OpaqueFd(image.fd.as_fd()),
        ExternalMemoryFlags::DEDICATED,
    );
    // SAFETY: Vulkan exported just that, and each side waits before the other starts.
    let levels = unsafe {
        let memory = ExternalMemory::import(stream.context(), handle, image.bytes, flags)?;
        memory.map_mipmapped_array(0, ArrayDescriptor::new([96, 40], Format::U8X4), 3)?
    };
    for level in 0..3 {
        let (width, height) = (96u32 >> level, 40u32 >> level);
        let texels = random::<u32>((width * height) as usize, level.into());
        let region = Region::from_slice(&texels, [width as usize, height as usize])?;
        stream.copy_region(levels.level(level)?.region_mut()?, region)?;
        stream.synchronize()?;

        let part = vk::ImageSubresourceLayers::default().aspect_mask(vk::ImageAspectFlags::COLOR);
        let copy = vk::BufferImageCopy::default()
            .image_subresource(part.mip_level(level).layer_count(1))
            .image_extent(vk::Extent3D {
                width,
                height,
                depth: 1,
            });
        // SAFETY: the image is alive, and the buffer holds the level.
        let seen = vulkan.read(texels.len(), None, |commands, host| unsafe {
            let layout = vk::ImageLayout::GENERAL;
            vulkan
                .device
                .cmd_copy_image_to_buffer(commands, image.object, layout, host, &[copy]);
        })?;
        assert_same(&seen, &texels);
    }
    Ok(())
}

tests![
    a_timeline_semaphore_orders_both_sides,
    binary_semaphores_order_both_sides,
    a_captured_graph_takes_turns_at_each_replay,
    semaphore_nodes_take_turns_and_get_new_values,
    vulkan_reads_each_level_of_an_imported_image,
];
