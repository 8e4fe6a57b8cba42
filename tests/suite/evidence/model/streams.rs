//! The streams that all threads share. They are replaced at random, and after a reset.

use std::sync::Mutex;

use cuda_driver::{Device, Result, Stream};
use cuda_tests::kernels::Kernels;
use fastrand::Rng;

#[derive(Clone)]
pub(super) struct Lane {
    pub(super) stream: Stream,
    pub(super) kernels: Kernels,
}

pub(super) struct Streams {
    pub(super) devices: Vec<Device>,
    lanes: Vec<[Mutex<Option<Lane>>; 5]>,
}

impl Streams {
    pub(super) fn new() -> Result<Self> {
        let devices: Vec<_> = Device::all()?.into_iter().take(2).collect();
        let lanes = devices.iter().map(|_| Default::default()).collect();
        Ok(Self { devices, lanes })
    }

    pub(super) fn any_device(&self, rng: &mut Rng) -> Device {
        self.devices[rng.usize(..self.devices.len())]
    }

    pub(super) fn pick(&self, device: Device, rng: &mut Rng) -> Result<Lane> {
        let index = rng.usize(..5);
        let mut slot = self.lanes[device.ordinal()][index].lock().unwrap();
        let kept = slot.take().filter(|lane| !lane.stream.context().is_reset());
        let Some(mut lane) = kept else {
            let context = device.primary_context()?;
            let stream = match index {
                0 => Stream::legacy(&context),
                1 => Stream::per_thread(&context),
                2 => context.shared_stream()?,
                _ => Stream::new(&context)?,
            };
            let kernels = Kernels::load(&context)?;
            return Ok(slot.insert(Lane { stream, kernels }).clone());
        };
        if index == 4 && rng.usize(..300) == 0 {
            lane.stream = Stream::new(lane.stream.context())?;
        }
        Ok(slot.insert(lane).clone())
    }
}
