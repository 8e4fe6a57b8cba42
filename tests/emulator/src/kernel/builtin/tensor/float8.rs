//! The 8-bit floats, by way of their 128 magnitudes.

pub(super) struct Float8 {
    mantissa_bits: u32,
    bias: i32,
    /// The code of the largest finite value.
    largest: u8,
    infinity: Option<u8>,
}

pub(super) const E4M3: Float8 = Float8 {
    mantissa_bits: 3,
    bias: 7,
    largest: 0x7e,
    infinity: None,
};

pub(super) const E5M2: Float8 = Float8 {
    mantissa_bits: 2,
    bias: 15,
    largest: 0x7b,
    infinity: Some(0x7c),
};

impl Float8 {
    pub(super) fn decode(&self, bits: u8) -> f64 {
        let (code, one) = (bits & 0x7f, 1 << self.mantissa_bits);
        let (exponent, fraction) = (
            i32::from(code / one),
            f64::from(code % one) / f64::from(one),
        );
        let magnitude = match exponent {
            _ if Some(code) == self.infinity => f64::INFINITY,
            _ if code > self.largest => f64::NAN,
            0 => fraction * 2f64.powi(1 - self.bias),
            _ => (1.0 + fraction) * 2f64.powi(exponent - self.bias),
        };
        if bits == code { magnitude } else { -magnitude }
    }

    /// Rounds to the nearest finite value, and ties to the even code.
    pub(super) fn encode(&self, value: f64) -> u8 {
        let sign = u8::from(value.is_sign_negative()) << 7;
        if value.is_nan() {
            return sign | 0x7f;
        }
        let rounds_higher = |&code: &u8| {
            let middle = self.decode(code).midpoint(self.decode(code + 1));
            value.abs() > middle || value.abs() == middle && code % 2 == 1
        };
        let codes: [u8; 128] = std::array::from_fn(|code| code as u8);
        sign | codes[..self.largest.into()].partition_point(rounds_higher) as u8
    }
}
