//! Just enough Vulkan to export memory and semaphores, and to work on them.

use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use ash::{khr, vk};
use cuda_tests::skip;

const MEMORY_FD: vk::ExternalMemoryHandleTypeFlags = vk::ExternalMemoryHandleTypeFlags::OPAQUE_FD;
const SEMAPHORE_FD: vk::ExternalSemaphoreHandleTypeFlags =
    vk::ExternalSemaphoreHandleTypeFlags::OPAQUE_FD;
const PATIENCE_NS: u64 = 5_000_000_000;

/// One for the process, since making it is slow. Its objects end with the process too.
pub(super) struct Vulkan {
    _entry: ash::Entry,
    instance: ash::Instance,
    pub(super) device: ash::Device,
    memory_types: vk::PhysicalDeviceMemoryProperties,
    pool: vk::CommandPool,
}

pub(super) struct Exported<T> {
    pub(super) object: T,
    pub(super) fd: OwnedFd,
    /// Of the allocation; 0 for a semaphore.
    pub(super) bytes: usize,
}

impl Vulkan {
    pub(super) fn get() -> Result<&'static Self> {
        static VULKAN: OnceLock<Result<Vulkan>> = OnceLock::new();
        cuda_tests::require_gpu("uses real Vulkan")?;
        match VULKAN.get_or_init(Self::new) {
            Ok(vulkan) => Ok(vulkan),
            Err(error) => skip!("Vulkan is not usable: {error:#}"),
        }
    }

    fn new() -> Result<Self> {
        let uuid = cuda_driver::Device::new(0)?.uuid()?.to_bytes();
        // SAFETY: each call gets live handles, and structures that outlive it.
        unsafe {
            let entry = ash::Entry::load()?;
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
            let info = vk::InstanceCreateInfo::default().application_info(&application);
            let instance = entry.create_instance(&info, None)?;
            let mut physical_devices = instance.enumerate_physical_devices()?.into_iter();
            let physical = physical_devices.find(|&physical| {
                let mut ids = vk::PhysicalDeviceIDProperties::default();
                let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut ids);
                instance.get_physical_device_properties2(physical, &mut properties);
                ids.device_uuid == uuid
            });
            let physical = physical.context("it does not see device 0")?;

            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            let extensions = [
                khr::external_memory_fd::NAME.as_ptr(),
                khr::external_semaphore_fd::NAME.as_ptr(),
            ];
            let mut features =
                vk::PhysicalDeviceVulkan12Features::default().timeline_semaphore(true);
            let info = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_extension_names(&extensions)
                .push_next(&mut features);
            let device = instance.create_device(physical, &info, None)?;
            Ok(Self {
                pool: device.create_command_pool(&Default::default(), None)?,
                memory_types: instance.get_physical_device_memory_properties(physical),
                _entry: entry,
                instance,
                device,
            })
        }
    }

    fn allocation(
        &self,
        needs: vk::MemoryRequirements,
        flags: vk::MemoryPropertyFlags,
    ) -> Result<vk::MemoryAllocateInfo<'static>> {
        let mut types = (0..).zip(self.memory_types.memory_types_as_slice());
        let fitting = types.find(|(index, it)| {
            needs.memory_type_bits >> index & 1 == 1 && it.property_flags.contains(flags)
        });
        let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size);
        Ok(info.memory_type_index(fitting.context("no memory type fits")?.0))
    }

    /// With an image, the allocation is dedicated to it.
    fn export_memory(
        &self,
        needs: vk::MemoryRequirements,
        image: vk::Image,
    ) -> Result<Exported<vk::DeviceMemory>> {
        let mut export = vk::ExportMemoryAllocateInfo::default().handle_types(MEMORY_FD);
        let mut dedicated = vk::MemoryDedicatedAllocateInfo::default().image(image);
        let info = self.allocation(needs, vk::MemoryPropertyFlags::DEVICE_LOCAL)?;
        // SAFETY: as in `new`, and the descriptor is new.
        unsafe {
            let object = self
                .device
                .allocate_memory(&info.push_next(&mut export).push_next(&mut dedicated), None)?;
            let info = vk::MemoryGetFdInfoKHR::default()
                .memory(object)
                .handle_type(MEMORY_FD);
            let fd = khr::external_memory_fd::Device::new(&self.instance, &self.device)
                .get_memory_fd(&info)?;
            let (fd, bytes) = (OwnedFd::from_raw_fd(fd), needs.size as usize);
            Ok(Exported { object, fd, bytes })
        }
    }

    pub(super) fn export_buffer(&self, bytes: usize) -> Result<Exported<vk::Buffer>> {
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(MEMORY_FD);
        let usage = vk::BufferUsageFlags::TRANSFER_SRC | vk::BufferUsageFlags::TRANSFER_DST;
        let info = vk::BufferCreateInfo::default()
            .size(bytes as u64)
            .usage(usage);
        // SAFETY: as in `new`.
        unsafe {
            let object = self
                .device
                .create_buffer(&info.push_next(&mut external), None)?;
            let needs = self.device.get_buffer_memory_requirements(object);
            let Exported {
                object: memory,
                fd,
                bytes,
            } = self.export_memory(needs, vk::Image::null())?;
            self.device.bind_buffer_memory(object, memory, 0)?;
            Ok(Exported { object, fd, bytes })
        }
    }

    /// Four 8-bit channels, in a dedicated allocation and the general layout.
    pub(super) fn export_image(
        &self,
        [width, height]: [u32; 2],
        levels: u32,
    ) -> Result<Exported<vk::Image>> {
        let mut external = vk::ExternalMemoryImageCreateInfo::default().handle_types(MEMORY_FD);
        let usage = vk::ImageUsageFlags::TRANSFER_SRC | vk::ImageUsageFlags::SAMPLED;
        let info = vk::ImageCreateInfo::default()
            .image_type(vk::ImageType::TYPE_2D)
            .format(vk::Format::R8G8B8A8_UINT)
            .extent(vk::Extent3D {
                width,
                height,
                depth: 1,
            })
            .mip_levels(levels)
            .array_layers(1)
            .samples(vk::SampleCountFlags::TYPE_1)
            .usage(usage);
        let all = vk::ImageSubresourceRange::default()
            .aspect_mask(vk::ImageAspectFlags::COLOR)
            .level_count(levels)
            .layer_count(1);
        // SAFETY: as in `new`.
        unsafe {
            let object = self
                .device
                .create_image(&info.push_next(&mut external), None)?;
            let needs = self.device.get_image_memory_requirements(object);
            let Exported {
                object: memory,
                fd,
                bytes,
            } = self.export_memory(needs, object)?;
            self.device.bind_image_memory(object, memory, 0)?;
            let barrier = vk::ImageMemoryBarrier::default()
                .image(object)
                .subresource_range(all)
                .new_layout(vk::ImageLayout::GENERAL);
            let stage = vk::PipelineStageFlags::ALL_COMMANDS;
            self.run(None, None, |commands| {
                self.device.cmd_pipeline_barrier(
                    commands,
                    stage,
                    stage,
                    Default::default(),
                    &[],
                    &[],
                    &[barrier],
                );
            })?;
            Ok(Exported { object, fd, bytes })
        }
    }

    pub(super) fn export_semaphore(
        &self,
        kind: vk::SemaphoreType,
    ) -> Result<Exported<vk::Semaphore>> {
        let mut export = vk::ExportSemaphoreCreateInfo::default().handle_types(SEMAPHORE_FD);
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(kind);
        let info = vk::SemaphoreCreateInfo::default()
            .push_next(&mut export)
            .push_next(&mut kind);
        // SAFETY: as in `new`, and the descriptor is new.
        unsafe {
            let object = self.device.create_semaphore(&info, None)?;
            let info = vk::SemaphoreGetFdInfoKHR::default()
                .semaphore(object)
                .handle_type(SEMAPHORE_FD);
            let fd = khr::external_semaphore_fd::Device::new(&self.instance, &self.device)
                .get_semaphore_fd(&info)?;
            let fd = OwnedFd::from_raw_fd(fd);
            Ok(Exported {
                object,
                fd,
                bytes: 0,
            })
        }
    }

    /// Runs the recorded commands between a wait and a signal, and waits for them.
    pub(super) fn run(
        &self,
        wait: Option<(vk::Semaphore, u64)>,
        signal: Option<(vk::Semaphore, u64)>,
        record: impl FnOnce(vk::CommandBuffer),
    ) -> Result<()> {
        let ((waits, wait_values), (signals, signal_values)) = (wait.unzip(), signal.unzip());
        let stages = wait.map(|_| vk::PipelineStageFlags::ALL_COMMANDS);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(wait_values.as_slice())
            .signal_semaphore_values(signal_values.as_slice());
        let device = &self.device;
        // SAFETY: as in `new`. Tests run one at a time, so the pool and the queue are ours alone.
        unsafe {
            let info = vk::CommandBufferAllocateInfo::default().command_pool(self.pool);
            let commands = device.allocate_command_buffers(&info.command_buffer_count(1))?;
            device.begin_command_buffer(commands[0], &Default::default())?;
            record(commands[0]);
            device.end_command_buffer(commands[0])?;
            let submit = vk::SubmitInfo::default()
                .command_buffers(&commands)
                .wait_semaphores(waits.as_slice())
                .wait_dst_stage_mask(stages.as_slice())
                .signal_semaphores(signals.as_slice());
            let fence = device.create_fence(&Default::default(), None)?;
            device.queue_submit(
                device.get_device_queue(0, 0),
                &[submit.push_next(&mut values)],
                fence,
            )?;
            Ok(device.wait_for_fences(&[fence], true, PATIENCE_NS)?)
        }
    }

    /// The `len` words that `record` copies into a buffer of the host's.
    pub(super) fn read(
        &self,
        len: usize,
        wait: Option<(vk::Semaphore, u64)>,
        record: impl FnOnce(vk::CommandBuffer, vk::Buffer),
    ) -> Result<Vec<u32>> {
        let info = vk::BufferCreateInfo::default().size(4 * len as u64);
        let on_host =
            vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_COHERENT;
        let device = &self.device;
        // SAFETY: as in `new`, and the mapping holds `len` words once the commands are done.
        unsafe {
            let buffer =
                device.create_buffer(&info.usage(vk::BufferUsageFlags::TRANSFER_DST), None)?;
            let needs = device.get_buffer_memory_requirements(buffer);
            let memory = device.allocate_memory(&self.allocation(needs, on_host)?, None)?;
            device.bind_buffer_memory(buffer, memory, 0)?;
            self.run(wait, None, |commands| record(commands, buffer))?;
            let words = device.map_memory(memory, 0, vk::WHOLE_SIZE, Default::default())?;
            Ok(std::slice::from_raw_parts(words.cast(), len).to_vec())
        }
    }
}
