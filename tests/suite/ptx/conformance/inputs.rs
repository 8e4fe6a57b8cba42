//! The values that forms are run on: every pair of edge cases, and then values near the edges.
//!
//! The recorded results depend on these, so the random numbers are our own and never change.

const EDGES: usize = 24;

/// The SplitMix64 generator.
struct Random(u64);

impl Random {
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.bits() % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }
}

/// The width of the register that holds a kind. A predicate has one bit.
pub(super) fn register_bits(kind: &str) -> u32 {
    match kind {
        "pred" => 1,
        "s8" | "u8" | "s16" | "u16" | "b16" | "f16" | "bf16" | "bytes" => 16,
        "s64" | "u64" | "b64" | "f64" => 64,
        _ => 32,
    }
}

/// A row of `cases` values for each kind.
pub(super) fn rows(kinds: &[&str], cases: usize) -> Vec<u64> {
    let mut values = Vec::new();
    let edge_cases = EDGES.pow(kinds.len().min(2) as u32);
    for (position, kind) in kinds.iter().enumerate() {
        let mut random = Random(position as u64);
        values.extend((0..cases).map(|case| {
            let edge = match position {
                0 | 1 if case < edge_cases => Some(case / EDGES.pow(position as u32) % EDGES),
                _ if case < edge_cases || random.below(8) == 0 => {
                    Some(random.below(EDGES as u64) as usize)
                }
                _ => None,
            };
            value(kind, case, edge, &mut random) & u64::MAX >> (64 - register_bits(kind))
        }));
    }
    values
}

/// The edge case with this number, or else a random value.
fn value(kind: &str, case: usize, edge: Option<usize>, random: &mut Random) -> u64 {
    if let Some(half) = kind.strip_suffix("x2") {
        let high = value(half, case, edge.map(|edge| (7 * edge + 5) % EDGES), random);
        return high << 16 | value(half, case, edge, random);
    }
    if let Some(float) = Float::named(kind) {
        return edge.map_or_else(|| float.random(random), |edge| float.edge(edge));
    }
    match kind {
        // Whole warps and blocks agree in the first cases, so that votes have each outcome.
        "pred" if case < 256 => case as u64 / 128,
        "pred" => random.below(2),
        "bytes" => (case + 256 * (case / 4 + 7 * case)) as u64,
        "count" if edge.is_some_and(|edge| edge < 4) => random.pick(&[255, 256, 1 << 31, u64::MAX]),
        "count" | "byte" if edge.is_some() => random.pick(&[0, 1, 15, 16, 31, 32, 33, 63, 64, 255]),
        "count" | "byte" => random.below(66),
        // The error of a sine is bounded only near zero.
        "angle" => {
            let any = f32::from_bits(value("f32", case, edge, random) as u32);
            let angle = if any.is_finite() { any % 3.1 } else { any };
            angle.to_bits().into()
        }
        _ => integer(register_bits(kind), edge, random),
    }
}

fn integer(bits: u32, edge: Option<usize>, random: &mut Random) -> u64 {
    let sign = 1u64 << (bits - 1);
    let middle = 1u64 << (bits / 2);
    let small = [0, 1, 2, 3, 7, -1, -2, -7, 127, 128, 255, 256, -128, -129];
    let large = [sign, sign + 1, sign - 1, sign - 2, middle, middle - 1];
    let patterns = [u64::MAX / 3, u64::MAX / 3 * 2, 0x7F_FFFF, 0x80_0000];
    if let Some(edge) = edge {
        let small = small.into_iter().map(|value: i64| value as u64);
        let mut all = small.chain(large).chain(patterns);
        return all.nth(edge).expect("there are that many");
    }
    let magnitude = match random.below(3) {
        0 => random.bits(),
        1 => random.bits() >> (63 - random.below(bits.into())),
        // At or beside a tie, when it is rounded to a float.
        _ => {
            let precision = random.pick(&[8, 11, 24, 53]);
            let tie = 1 << 63 | 1 << (63 - precision) | random.below(2) << (64 - precision);
            let tie = tie >> (63 - random.below(bits.into()));
            tie.wrapping_add(random.pick(&[0, 0, 1, u64::MAX]))
        }
    };
    random.pick(&[magnitude, magnitude, magnitude.wrapping_neg()])
}

#[derive(Clone, Copy)]
pub(super) struct Float {
    exponent_bits: u32,
    fraction_bits: u32,
}

impl Float {
    pub(super) fn named(kind: &str) -> Option<Self> {
        let (exponent_bits, fraction_bits) = match kind {
            "f16" => (5, 10),
            "bf16" => (8, 7),
            "f32" => (8, 23),
            "f64" => (11, 52),
            _ => return None,
        };
        Some(Self {
            exponent_bits,
            fraction_bits,
        })
    }

    pub(super) fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    fn bias(self) -> u64 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    fn edge(self, edge: usize) -> u64 {
        let step = 1 << self.fraction_bits;
        let one = self.bias() * step;
        let infinity = self.sign() - step;
        let three = one + step + step / 2;
        // The last is a quiet NaN, or with the sign a signalling one.
        let nan = infinity
            + if edge.is_multiple_of(2) {
                step / 2 + 5
            } else {
                step / 4 + 3
            };
        let tiny = [0, 1, step - 1, step];
        let plain = [one - step, one - 1, one, one + 1, three];
        let huge = [infinity - 1, infinity, nan];
        [&tiny[..], &plain, &huge].concat()[edge / 2] | (edge as u64 % 2 * self.sign())
    }

    /// A finite number, often near the limit of a narrower type or at a tie between two of its values.
    fn random(self, random: &mut Random) -> u64 {
        const LIMITS: [i64; 16] = [
            7, 8, 15, 16, 31, 32, 63, 64, 127, -6, -9, -15, -24, -126, -133, -149,
        ];
        let bias = self.bias() as i64;
        let exponent = match random.below(4) {
            0 => random.below(2 * self.bias() + 1) as i64 - bias,
            1 => random.pick(&LIMITS) + random.pick(&[-1, 0, 0, 1]),
            _ => random.below(8) as i64 - 3,
        };
        let kept = random.pick(&[1, 2, 3, 4, 8, 11, 24, 64, 64, 64]);
        let leading = random.bits() | random.pick(&[0, 0, 0, u64::MAX]);
        let fraction = leading >> (64 - kept) << (64 - kept) >> (64 - self.fraction_bits);
        let fraction = fraction | random.pick(&[0, 0, 0, 1]);
        let biased = (exponent + bias).clamp(0, 2 * bias) as u64;
        (random.below(2) * self.sign()) | biased << self.fraction_bits | fraction
    }
}
