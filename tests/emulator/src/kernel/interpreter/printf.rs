//! The formats of the device's `printf`.

use std::iter::Peekable;
use std::str::Chars;

/// The memory behind a call.
pub(super) trait Arguments {
    type Error;

    /// The next argument, which has 4 or 8 bytes.
    fn next(&mut self, bytes: usize) -> Result<u64, Self::Error>;

    /// The text at an address, up to its NUL or `limit` bytes.
    fn text(&mut self, address: u64, limit: usize) -> Result<String, Self::Error>;
}

/// Widths and precisions are cut to this.
const LONGEST: usize = 4096;

struct Specification {
    flags: String,
    width: usize,
    precision: Option<usize>,
    bits: u32,
    conversion: char,
}

pub(super) fn format<A: Arguments>(format: &str, arguments: &mut A) -> Result<String, A::Error> {
    let mut text = String::new();
    let mut rest = format.chars().peekable();
    while let Some(next) = rest.next() {
        match next {
            '%' => text += &Specification::read(&mut rest, arguments)?.convert(arguments)?,
            plain => text.push(plain),
        }
    }
    Ok(text)
}

fn take_while(rest: &mut Peekable<Chars<'_>>, wanted: &str) -> String {
    std::iter::from_fn(|| rest.next_if(|next| wanted.contains(*next))).collect()
}

impl Specification {
    fn read<A: Arguments>(
        rest: &mut Peekable<Chars<'_>>,
        arguments: &mut A,
    ) -> Result<Self, A::Error> {
        let mut number = |rest: &mut Peekable<Chars<'_>>| match rest.next_if_eq(&'*') {
            Some(_) => arguments.next(4).map(|bits| bits as i32),
            None => Ok(take_while(rest, "0123456789").parse().unwrap_or(0)),
        };
        let mut flags = take_while(rest, "-+ #0");
        let width = number(rest)?;
        if width < 0 {
            flags.push('-');
        }
        let precision = rest.next_if_eq(&'.').map(|_| number(rest)).transpose()?;
        let precision = precision.and_then(|digits| usize::try_from(digits).ok());
        Ok(Self {
            flags,
            width: LONGEST.min(width.unsigned_abs() as usize),
            precision: precision.map(|digits| digits.min(LONGEST)),
            bits: match &*take_while(rest, "hlzjt") {
                "hh" => 8,
                "h" => 16,
                "" => 32,
                _ => 64,
            },
            conversion: rest.next().unwrap_or('%'),
        })
    }

    fn convert<A: Arguments>(&self, arguments: &mut A) -> Result<String, A::Error> {
        let (prefix, body, takes_zeros) = match self.conversion {
            'd' | 'i' | 'u' | 'o' | 'x' | 'X' => {
                let (prefix, digits) =
                    self.integer(arguments.next(self.bits.max(32) as usize / 8)?);
                (prefix, digits, self.precision.is_none())
            }
            'f' | 'F' | 'e' | 'E' | 'g' | 'G' | 'a' | 'A' => {
                let value = f64::from_bits(arguments.next(8)?);
                let sign = self.sign(value.is_sign_negative());
                (sign, self.float(value.abs()), value.is_finite())
            }
            'c' => ("", char::from(arguments.next(4)? as u8).into(), false),
            'p' => match arguments.next(8)? {
                0 => ("", "(nil)".to_owned(), false),
                address => ("0x", format!("{address:x}"), false),
            },
            's' => match arguments.next(8)? {
                0 => ("", "(null)".to_owned(), false),
                address => (
                    "",
                    arguments.text(address, self.precision.unwrap_or(usize::MAX))?,
                    false,
                ),
            },
            '%' => return Ok("%".to_owned()),
            other => return Ok(format!("%{other}")),
        };
        let padding = self.width.saturating_sub(prefix.len() + body.len());
        let text = if self.flags.contains('-') {
            [prefix, &body, &" ".repeat(padding)].concat()
        } else if self.flags.contains('0') && takes_zeros {
            [prefix, &"0".repeat(padding), &body].concat()
        } else {
            [&" ".repeat(padding), prefix, &body].concat()
        };
        Ok(if self.conversion.is_uppercase() {
            text.to_uppercase()
        } else {
            text
        })
    }

    fn sign(&self, is_negative: bool) -> &'static str {
        let mut signs = ["+", " "].into_iter();
        let positive = signs.find(|&sign| self.flags.contains(sign));
        if is_negative {
            "-"
        } else {
            positive.unwrap_or("")
        }
    }

    fn integer(&self, bits: u64) -> (&'static str, String) {
        let unused = 64 - self.bits;
        let signed = (bits << unused) as i64 >> unused;
        let value = bits << unused >> unused;
        let len = self.precision.unwrap_or(1);
        let marked = |mark| {
            if self.flags.contains('#') && value != 0 {
                mark
            } else {
                ""
            }
        };
        match self.conversion {
            'd' | 'i' => (
                self.sign(signed < 0),
                format!("{:0len$}", signed.unsigned_abs()),
            ),
            'u' => ("", format!("{value:0len$}")),
            'o' => (marked("0"), format!("{value:0len$o}")),
            _ => (marked("0x"), format!("{value:0len$x}")),
        }
    }

    fn float(&self, value: f64) -> String {
        let digits = self.precision.unwrap_or(6);
        match self.conversion.to_ascii_lowercase() {
            _ if !value.is_finite() => value.to_string().to_lowercase(),
            'f' => format!("{value:.digits$}"),
            'e' => {
                let (mantissa, exponent) = scientific(value, digits);
                format!("{mantissa}e{exponent:+03}")
            }
            'g' => self.shortest(value, digits.max(1) - 1),
            _ => {
                let biased = (value.to_bits() >> 52) as i32;
                let exponent = if value == 0.0 {
                    0
                } else {
                    biased.max(1) - 1023
                };
                let mantissa = format!("{}.{:013x}", biased.min(1), value.to_bits() << 12 >> 12);
                format!("0x{}p{exponent:+}", self.trimmed(&mantissa))
            }
        }
    }

    /// `%g`, with one significant digit more than `digits`.
    fn shortest(&self, value: f64, digits: usize) -> String {
        let (mantissa, exponent) = scientific(value, digits);
        match usize::try_from(digits as i32 - exponent) {
            Ok(decimals) if exponent >= -4 => self.trimmed(&format!("{value:.decimals$}")).into(),
            _ => format!("{}e{exponent:+03}", self.trimmed(&mantissa)),
        }
    }

    fn trimmed<'t>(&self, number: &'t str) -> &'t str {
        match number.contains('.') && !self.flags.contains('#') {
            true => number.trim_end_matches('0').trim_end_matches('.'),
            false => number,
        }
    }
}

fn scientific(value: f64, digits: usize) -> (String, i32) {
    let text = format!("{value:.digits$e}");
    let (mantissa, exponent) = text.split_once('e').expect("the value is finite");
    (mantissa.to_owned(), exponent.parse().expect("an integer"))
}
