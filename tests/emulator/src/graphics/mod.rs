//! Resources of graphics APIs. The emulator stands in for those APIs, with objects that a test adds.

mod egl;
mod register;
mod resource;

use crate::Emulator;
use crate::state::lock;

#[derive(Clone, Copy)]
enum GraphicsObject {
    Buffer { bytes: usize },
    Image { size: [usize; 2], levels: u32 },
}

/// An object's name is its index plus one. Without any, there is no graphics context.
#[derive(Default)]
struct GraphicsObjects(Vec<GraphicsObject>);

/// # Standing in for a graphics API
impl Emulator {
    /// Adds a buffer of a graphics API, and returns its name, which you can register. For APIs
    /// whose objects are pointers, use the name as the address. The contents last as long as one
    /// registration.
    pub fn add_graphics_buffer(self, bytes: usize) -> u32 {
        add(GraphicsObject::Buffer { bytes })
    }

    /// Adds an image with four 8-bit channels, and returns its name, which is used like that from
    /// [`add_graphics_buffer`](Self::add_graphics_buffer).
    pub fn add_graphics_image(self, size: [usize; 2], levels: u32) -> u32 {
        add(GraphicsObject::Image { size, levels })
    }
}

fn add(object: GraphicsObject) -> u32 {
    let mut state = lock();
    let objects = &mut state.area::<GraphicsObjects>().0;
    objects.push(object);
    objects.len() as u32
}
