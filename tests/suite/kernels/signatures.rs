//! Signatures from PTX, on random declarations. On a GPU the driver confirms what is expected.

use std::fmt::Write;

use cuda_driver::{Module, Version};
use cuda_tests::{Outcome, context, emulator, tests};
use fastrand::Rng;

use super::features;

const HEADER: &str = ".version 7.4\n.target sm_50\n.address_size 64\n";
const TYPES: [(&str, usize); 9] = [
    (".u8", 1),
    (".s8", 1),
    (".b16", 2),
    (".u16", 2),
    (".f32", 4),
    (".s32", 4),
    (".u64", 8),
    (".b64", 8),
    (".f64", 8),
];
const GAPS: [&str; 5] = [
    " ",
    "\n\t",
    " /* .param .u8 hidden, ) */ ",
    " // .entry hidden(.param .u8 x)\n",
    "\r\n",
];

/// The offset and size of each parameter.
type Layout = Vec<(usize, usize)>;

fn random_kernel(name: &str, rng: &mut Rng) -> (String, Layout) {
    let (mut declarations, mut layout, mut end) = (Vec::new(), Vec::new(), 0usize);
    for index in 0..rng.usize(..12) {
        let gap = GAPS[rng.usize(..GAPS.len())];
        let (text, size, alignment) = match rng.u8(..4) {
            0 => {
                let (size, alignment) = (rng.usize(1..200), 1 << rng.u32(..5));
                (
                    format!(".align {alignment} .b8 p{index}[{size}]"),
                    size,
                    alignment,
                )
            }
            1 => (format!(".u64 .ptr{gap}.global .align 64 p{index}"), 8, 8),
            _ => {
                let (kind, size) = TYPES[rng.usize(..TYPES.len())];
                (format!("{kind}{gap}p{index}"), size, size)
            }
        };
        declarations.push(format!("{gap}.param{gap}{text}"));
        layout.push((end.next_multiple_of(alignment), size));
        end = end.next_multiple_of(alignment) + size;
    }
    let list = match declarations.is_empty() && rng.bool() {
        true => String::new(),
        false => format!("({})", declarations.join(",")),
    };
    (
        format!(".visible .entry {name}{list}\n.maxntid 256, 1, 1\n{{ ret; }}\n"),
        layout,
    )
}

fn check_random_kernels(seed: u64) -> Outcome {
    let mut rng = Rng::with_seed(seed);
    let mut ptx = format!("{HEADER}.func helper(.param .u32 x) {{ ret; }}\n");
    let mut layouts = Vec::new();
    // Many a name begins with another.
    for index in 0..20 {
        let (text, layout) = random_kernel(&format!("k${index}"), &mut rng);
        write!(ptx, "{text}")?;
        layouts.push(layout);
    }
    let module = Module::from_ptx(&context()?, &ptx)?;
    assert_eq!(module.functions()?.len(), layouts.len());
    for (index, expected) in layouts.iter().enumerate() {
        let function = module.function(&format!("k${index}"))?;
        let found = function.parameters().expect("loaded from PTX").iter();
        let found: Layout = found.map(|found| (found.offset, found.size)).collect();
        assert_eq!(&found, expected, "seed {seed}, kernel {index} of\n{ptx}");
    }
    Ok(())
}

fn the_driver_lays_out_random_signatures_as_expected() -> Outcome {
    check_random_kernels(0)
}

fn random_signatures_are_read_from_ptx() -> Outcome {
    emulator().set_driver_version(Version::new(12, 0));
    (0..100).try_for_each(check_random_kernels)
}

fn mangled_ptx_never_panics() -> Outcome {
    emulator().set_driver_version(Version::new(12, 0));
    let pieces = [
        ".entry",
        ".param",
        ".align 0",
        ".align",
        ".ptr",
        "(",
        ")",
        ",",
        "[",
        "]",
        "[0x",
        "[99999999999999999999]",
        "[18446744073709551615]",
        "/*",
        "//",
        "\"",
        "\u{20ac}",
        ".",
        ".v4",
        " ",
    ];
    let (context, mut rng) = (context()?, Rng::with_seed(1));
    let lines = features::ptx().lines();
    let heads =
        lines.filter(|line| line.starts_with(['.', ')', '{', '}']) || line.starts_with("\t.param"));
    let original: Vec<char> = heads.flat_map(|line| line.chars().chain(['\n'])).collect();
    let (mut loaded, mut refused) = (0, 0);
    for _ in 0..2000 {
        let mut text = original.clone();
        for _ in 0..rng.u8(1..4) {
            let start = rng.usize(..=text.len());
            let end = (start + rng.usize(..8)).min(text.len());
            text.splice(start..end, pieces[rng.usize(..pieces.len())].chars());
        }
        text.truncate(rng.usize(..text.len() * 4));
        match Module::from_ptx(&context, &String::from_iter(text)) {
            Ok(_) => loaded += 1,
            Err(_) => refused += 1,
        }
    }
    assert!(
        loaded > 100 && refused > 100,
        "{loaded} loaded and {refused} refused"
    );
    Ok(())
}

tests![
    the_driver_lays_out_random_signatures_as_expected,
    emulated random_signatures_are_read_from_ptx,
    emulated mangled_ptx_never_panics,
];
