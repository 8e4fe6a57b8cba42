//! The work of each job: about 1 GiB.

use cuda_tensor::DType::{self, BF16, F16, F32, U8};

const GIB: usize = 1 << 30;

/// No case has more.
pub(super) const MOST_BYTES: usize = GIB + GIB / 8;

/// A view of a row-major tensor, to be copied or cast into another.
#[derive(Clone)]
pub(super) struct Case {
    pub(super) from: DType,
    pub(super) to: DType,
    pub(super) shape: Vec<usize>,
    /// Whether the view leaves one element off each edge, before it permutes.
    pub(super) cropped: bool,
    pub(super) axes: Vec<usize>,
}

impl Case {
    fn permutation(dtype: DType, shape: &[usize], axes: &[usize]) -> Self {
        Self {
            from: dtype,
            to: dtype,
            shape: shape.to_vec(),
            cropped: false,
            axes: axes.to_vec(),
        }
    }

    /// The bytes that it reads and writes.
    pub(super) fn traffic(&self) -> usize {
        let lens = self
            .shape
            .iter()
            .map(|len| len - 2 * usize::from(self.cropped));
        lens.product::<usize>() * (self.from.size() + self.to.size())
    }
}

/// Each row's name, its case, and the share of the ceiling that it must reach.
pub(super) fn fixed() -> Vec<(&'static str, Case, f64)> {
    let new = Case::permutation;
    let mut crop = new(F32, &[16384, 16384], &[0, 1]);
    let mut cast = crop.clone();
    (crop.cropped, cast.to) = (true, BF16);
    vec![
        ("transpose_f32", new(F32, &[16384, 16384], &[1, 0]), 0.8),
        ("transpose_f32/odd", new(F32, &[16383, 16385], &[1, 0]), 0.7),
        ("transpose_f16", new(F16, &[16384, 32768], &[1, 0]), 0.8),
        (
            "transpose_f16/even",
            new(F16, &[23170, 23174], &[1, 0]),
            0.8,
        ),
        ("transpose_f16/odd", new(F16, &[23171, 23169], &[1, 0]), 0.7),
        (
            "nchw_nhwc",
            new(F16, &[168, 256, 112, 112], &[0, 2, 3, 1]),
            0.8,
        ),
        (
            "nchw_nhwc/64",
            new(F16, &[168, 64, 224, 224], &[0, 2, 3, 1]),
            0.8,
        ),
        (
            "nchw_nhwc/3",
            new(F16, &[3568, 3, 224, 224], &[0, 2, 3, 1]),
            0.8,
        ),
        (
            "hwc_chw",
            new(U8, &[173, 1080, 1920, 3], &[0, 3, 1, 2]),
            0.7,
        ),
        (
            "bshd_bhsd",
            new(BF16, &[32, 4096, 32, 128], &[0, 2, 1, 3]),
            0.85,
        ),
        ("crop", crop, 0.85),
        ("cast", cast, 0.95),
    ]
}

/// Ten permutations of each rank from 2 to 6, none the identity, of 1-, 2- and 4-byte elements.
pub(super) fn random() -> Vec<Case> {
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
        Case::permutation(dtype, &shape, &axes)
    };
    (0..50).map(case).collect()
}
