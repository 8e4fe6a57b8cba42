//! The work of each job.

use anyhow::Result;
use cuda_tensor::DType::{F16, F32, U8};

use super::case::Case;

const GIB: usize = 1 << 30;

/// No side of a case has more.
pub(super) const MOST_BYTES: usize = GIB + GIB / 8;

/// Cases of about 1 GiB, and the share of a plain copy's speed that each must reach.
#[rustfmt::skip]
pub(super) const FIXED: [(&str, f64); 12] = [
    ("transpose_f32      f32  f32  16384,16384     permute:1,0", 0.8),
    ("transpose_f32/odd  f32  f32  16383,16385     permute:1,0", 0.7),
    ("transpose_f16      f16  f16  16384,32768     permute:1,0", 0.8),
    ("transpose_f16/even f16  f16  23170,23174     permute:1,0", 0.8),
    ("transpose_f16/odd  f16  f16  23171,23169     permute:1,0", 0.7),
    ("nchw_nhwc          f16  f16  168,256,112,112 permute:0,2,3,1", 0.8),
    ("nchw_nhwc/64       f16  f16  168,64,224,224  permute:0,2,3,1", 0.8),
    ("nchw_nhwc/3        f16  f16  3568,3,224,224  permute:0,2,3,1", 0.8),
    ("hwc_chw            u8   u8   173,1080,1920,3 permute:0,3,1,2", 0.7),
    ("bshd_bhsd          bf16 bf16 32,4096,32,128  permute:0,2,1,3", 0.85),
    ("crop               f32  f32  16384,16384     slice:0,1,16383,1 slice:1,1,16383,1", 0.85),
    ("cast               f32  bf16 16384,16384", 0.95),
];

pub(super) const CAST_LAYOUT: &str = "
transpose_narrower f32  bf16 8192,14336     permute:1,0
transpose_wider    bf16 f32  8192,14336     permute:1,0
transpose_odd      f16  bf16 12001,14337    permute:1,0
to_planes          u8   f16  40,1080,1920,3 permute:0,3,1,2
to_planes_bgr      u8   f32  24,1080,1920,3 flip:3 permute:0,3,1,2
to_pixels          f32  u8   24,3,1080,1920 permute:0,2,3,1
columns            f32  bf16 32768,6144     slice:1,0,4096,1
columns_odd        f16  f32  32768,6144     slice:1,1,4096,1
padded             f32  bf16 32768,4096     pad:64
padded_odd         u8   f32  65536,1920     pad:3
";

/// What models and imaging pipelines do, from a few kilobytes up.
pub(super) const EVERYDAY: &str = "
transpose_64K      f32  f32  128,128            permute:1,0
transpose_1M       f32  f32  512,512            permute:1,0
transpose_16M      f32  f32  2048,2048          permute:1,0
bshd_1M            bf16 bf16 1,128,32,128       permute:0,2,1,3
hwc_f16_224        u8   f16  224,224,3          permute:2,0,1
hwc_f16_1080p      u8   f16  1080,1920,3        permute:2,0,1
hwc_f16_16x1080p   u8   f16  16,1080,1920,3     permute:0,3,1,2
readme_to_planar   u8   bf16 1080,1920,3        permute:2,0,1
docs_preprocess    u8   f16  8,1080,1920,3      slice:1,28,1052,1 slice:2,448,1472,1 flip:3 permute:0,3,1,2
transpose_bf16_1M  f32  bf16 512,512            permute:1,0
transpose_bf16     f32  bf16 4096,14336         permute:1,0
slice_bf16         f32  bf16 8192,6144          slice:1,0,4096,1
dense_u8_bf16      u8   bf16 16,1080,1920,3
u8_hwc_odd         u8   u8   128,375,500,3      permute:0,3,1,2
u8_patches         u8   u8   512,14,16,14,16,3  permute:0,1,3,5,2,4
u8_pixel_shuffle   u8   u8   16,3,2,2,540,960   permute:0,1,4,2,5,3
step_f32           f32  f32  8192,8192          slice:0,0,8192,2 slice:1,0,8192,2
step_u8_image      u8   u8   16,1080,1920,3     slice:1,0,1080,2 slice:2,0,1920,2
flip_u8_mirror     u8   u8   16,1080,1920,3     flip:2
flip_u8_bgr        u8   u8   16,1080,1920,3     flip:3
broadcast_kv       bf16 bf16 4,8,1,4096,128     broadcast:4,8,4,4096,128
broadcast_last     bf16 bf16 524288,1           broadcast:524288,128
fill_columns       f32  f32  8192,8192          fill:1,1,4097,1
fill_alpha         u8   u8   16,1080,1920,4     fill:3,3,4,1
cat2_first         bf16 bf16 4096,4096          cat:0,2
cat2_last          bf16 bf16 4096,32,64         cat:2,2
stack2_first_64K   bf16 bf16 32,1024            stack:0,2
stack2_last        bf16 bf16 4096,4096          stack:2,2
cat256_first       bf16 bf16 16,1024            cat:0,256
cat256_last        bf16 bf16 4096,16            cat:1,256
stack256_first     u8   u8   224,224,3          stack:0,256
stack256_last      f32  f32  16384              stack:1,256
";

/// Joins of 2 to 1,000 parts, along the first and the last axis.
pub(super) fn joins() -> Result<Vec<Case>> {
    let mut lines = Vec::new();
    for (parts, rows) in [(2, 64), (16, 64), (256, 32), (1000, 16)] {
        let part = format!("bf16 bf16 {rows},256");
        lines.extend([
            format!("concat_{parts}_first {part} cat:0,{parts}"),
            format!("concat_{parts}_last {part} cat:1,{parts}"),
            format!("uneven_{parts}_first {part} cat:0,{parts} uneven:7"),
            format!("uneven_{parts}_last {part} cat:1,{parts} uneven:7"),
            format!("stack_{parts}_first {part} stack:0,{parts}"),
            format!("stack_{parts}_last {part} stack:2,{parts}"),
        ]);
    }
    lines.iter().map(|line| Case::parse(line)).collect()
}

/// Ten permutations of each rank from 2 to 6, none the identity, of 1-, 2- and 4-byte elements.
pub(super) fn random() -> Result<Vec<Case>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let case = |index: usize| {
        let (rank, dtype) = (2 + index / 10, [F32, F16, F32, F16, U8][index % 5]);
        let mut axes: Vec<_> = (0..rank).collect();
        while axes.is_sorted() {
            rng.shuffle(&mut axes);
        }
        // Random shares of the logarithm give short axes as well as long ones.
        let weights: Vec<_> = (0..rank).map(|_| 0.1 + rng.f64()).collect();
        let (len, total) = (GIB / dtype.size(), weights.iter().sum::<f64>());
        let side = |weight: &f64| ((len as f64).powf(weight / total) as usize).max(2);
        let mut shape: Vec<_> = weights.iter().map(side).collect();
        let longest = (0..rank).max_by_key(|&axis| shape[axis]).unwrap_or(0);
        shape[longest] = len / (shape.iter().product::<usize>() / shape[longest]);
        let [shape, axes] =
            [shape, axes].map(|list| format!("{list:?}").replace(['[', ']', ' '], ""));
        Case::parse(&format!(
            "{dtype}[{shape}][{axes}] {dtype} {dtype} {shape} permute:{axes}"
        ))
    };
    (0..50).map(case).collect()
}
