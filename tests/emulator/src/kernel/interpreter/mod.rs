//! Runs PTX, and checks what it does.
//!
//! | Part | Job |
//! |---|---|
//! | [`decode`] | Turns a kernel and the functions that it calls into [`Code`], once |
//! | [`instructions`] | Says what each opcode means. This is where to add one |
//! | [`execute`] | Runs the code a warp at a time, so that one dispatch serves 32 threads |
//! | [`checks`] | Remembers who touched which bytes, and finds the races among a kernel's threads |
//!
//! A register is 32 lanes of 64 bits, whatever its type. The bits above a value's width are
//! unspecified, so each instruction cuts its inputs to size and none needs to clean its result.

mod checks;
mod code;
mod decode;
mod execute;
mod float;
mod instructions;
mod options;
mod printf;
mod types;

pub(crate) use code::Code;
pub(super) use decode::decode;
pub(super) use execute::run;
