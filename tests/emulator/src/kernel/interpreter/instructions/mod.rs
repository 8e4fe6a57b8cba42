//! What each opcode means.
//!
//! A function here takes the modifiers that it understands from the statement, and emits the
//! instructions. Where the PTX manual leaves a result open, it is the one that a GPU of compute capability 9.0 gives.

mod arithmetic;
mod bits;
mod compare;
mod control;
mod convert;
mod integer;
mod memory;

use super::decode::Decoder;
use crate::kernel::ptx::Parsed;

pub(super) fn decode(d: &mut Decoder<'_>) -> Parsed {
    let opcode = d.statement.opcode;
    match opcode {
        "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max"
            if d.statement.names_a_float() =>
        {
            arithmetic::decode(d)
        }
        "add" | "min" | "max" if let Some(half) = d.statement.take(integer::half_of_pair) => {
            integer::pair(d, half)
        }
        "fma" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" | "copysign" => {
            arithmetic::decode(d)
        }
        "add" | "addc" | "sub" | "subc" => integer::add(d),
        "mul" | "mad" | "madc" | "mul24" | "mad24" => integer::multiply(d),
        "div" | "rem" | "abs" | "neg" | "min" | "max" | "sad" => integer::other(d),
        "dp4a" | "dp2a" => integer::dot_product(d),
        "vadd2" | "vsub2" | "vabsdiff2" | "vmin2" | "vmax2" | "vavrg2" | "vset2" => {
            integer::packed(d, 16)
        }
        "vadd4" | "vsub4" | "vabsdiff4" | "vmin4" | "vmax4" | "vavrg4" | "vset4" => {
            integer::packed(d, 8)
        }
        "and" | "or" | "xor" | "not" | "cnot" | "lop3" => bits::logic(d),
        "shl" | "shr" | "shf" => bits::shift(d),
        "popc" | "clz" | "brev" | "bfind" | "fns" => bits::count(d),
        "bfe" | "bfi" | "bmsk" | "szext" => bits::field(d),
        "prmt" => bits::permute(d),
        "mov" => bits::mov(d),
        "setp" | "set" => compare::compare(d),
        "selp" | "slct" => compare::select(d),
        "testp" => compare::classify(d),
        "cvt" => convert::decode(d),
        "ld" | "ldu" | "st" => memory::load_or_store(d),
        "atom" | "red" => memory::atomic(d),
        "cvta" | "isspacep" => memory::address_space(d),
        "membar" | "fence" => memory::fence(d),
        "prefetch" | "prefetchu" | "createpolicy" => memory::cache_hint(d),
        "bra" | "brx" => control::branch(d),
        "call" => control::call(d),
        "ret" | "exit" | "trap" | "brkpt" | "nanosleep" | "griddepcontrol" => control::other(d),
        "bar" | "barrier" => control::barrier(d),
        "shfl" | "vote" | "match" | "redux" | "activemask" => control::collective(d),
        _ => Err("the instruction is not known".to_owned()),
    }
}
