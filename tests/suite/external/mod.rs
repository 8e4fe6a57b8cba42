//! External memory and semaphores, and graphics interop.
//!
//! On a GPU the other side is real Vulkan, or OpenGL on a headless EGL display. Tests skip where
//! those are missing. The emulator plays the other side itself.
#![cfg(target_os = "linux")]

mod arguments;
mod egl;
mod egl_stream;
mod imports;
mod mapping;
mod opengl;
mod vk;
mod vulkan;
