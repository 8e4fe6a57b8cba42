//! NumPy's names for element types.

use std::ffi::c_long;

use crate::DType;

/// Each type's code without the byte order, and then the other names that `numpy.dtype` takes.
const NAMES: &[(DType, &str)] = &[
    (DType::Bool, "b1 ? bool bool_ bool8"),
    (DType::U8, "u1 B uint8 ubyte"),
    (DType::U16, "u2 H uint16 ushort"),
    (DType::U32, "u4 I uint32 uintc"),
    (DType::U64, "u8 Q N P uint64 ulonglong uintp uint"),
    (DType::I8, "i1 b int8 byte"),
    (DType::I16, "i2 h int16 short"),
    (DType::I32, "i4 i int32 intc"),
    (DType::I64, "i8 q n p int64 longlong intp int int_"),
    (DType::F16, "f2 e float16 half"),
    (DType::F32, "f4 f float32 single"),
    (DType::F64, "f8 d float64 double float float_"),
    (DType::C64, "c8 F complex64 csingle"),
    (DType::C128, "c16 D complex128 cdouble complex complex_"),
];

pub(super) const STRUCTURED: &str = "arrays of a structured type are unsupported";

/// The type of an array's elements, as it is stored.
pub(super) struct ElementType {
    /// `None` for strings, dates, long doubles and raw bytes.
    pub(super) dtype: Option<DType>,
    pub(super) size: usize,
    pub(super) is_big_endian: bool,
}

impl ElementType {
    /// Reads a header's `descr`, such as `<f4`, `=i8`, `d` or `float32`.
    pub(super) fn parse(descr: &str) -> Result<Self, String> {
        let name = descr.strip_prefix(['<', '>', '=', '|']).unwrap_or(descr);
        // An element may be described as an array of one value, as in `1f4` or `(1, 1)f4`.
        let is_one = |len: &str| matches!(len.trim(), "" | "1");
        let name = match name.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
            Some((shape, element)) if shape.split(',').all(is_one) => element,
            _ => name.strip_prefix('1').unwrap_or(name),
        };
        if name.contains(',') {
            return Err(STRUCTURED.into());
        }
        let (kind, size) = kind_and_size(name)
            .ok_or_else(|| format!("the header is malformed: '{descr}' is not an element type"))?;
        if kind == 'O' {
            return Err("the array holds Python objects as a pickle, which is never loaded".into());
        }
        Ok(Self {
            dtype: known(&format!("{kind}{size}")),
            size,
            is_big_endian: descr.starts_with('>'),
        })
    }
}

/// The `descr` that NumPy writes for a type, if it has the type.
pub(super) fn descr_of(dtype: DType) -> Option<String> {
    let order = if dtype.size() == 1 { '|' } else { '<' };
    Some(format!("{order}{}", code_of(dtype)?))
}

fn code_of(dtype: DType) -> Option<&'static str> {
    let (_, names) = NAMES.iter().find(|(known, _)| *known == dtype)?;
    names.split(' ').next()
}

fn known(name: &str) -> Option<DType> {
    let has_name = |(_, names): &&(_, &str)| names.split(' ').any(|known| known == name);
    NAMES.iter().find(has_name).map(|&(dtype, _)| dtype)
}

/// NumPy's letter for the kind of element, and its size in bytes.
fn kind_and_size(name: &str) -> Option<(char, usize)> {
    // A date's unit, as in `M8[ns]`, does not change its size.
    let name = name.split_once('[').map_or(name, |(date, _)| date);
    let code = match name {
        "l" | "long" => return Some(('i', size_of::<c_long>())),
        "L" | "ulong" => return Some(('u', size_of::<c_long>())),
        "g" | "longdouble" | "float128" => "f16",
        "G" | "clongdouble" | "complex256" => "c32",
        "M" | "m" | "datetime64" | "timedelta64" => "M8",
        "c" => "S1",
        "S" | "a" | "bytes" | "bytes_" | "U" | "str" | "str_" | "unicode" | "V" | "void" => "V0",
        "O" | "object" | "object_" => "O8",
        _ => known(name).and_then(code_of).unwrap_or(name),
    };
    let mut characters = code.chars();
    let kind = characters.next()?;
    let count: usize = characters.as_str().trim_start().parse().ok()?;
    match (kind, count) {
        ('U', _) => Some((kind, count.checked_mul(size_of::<char>())?)),
        // ml_dtypes saves its `float8_e5m2` as `f1`, and its other types as `V`.
        ('S' | 'a' | 'V' | 'O', _) | ('M' | 'm', 8) | ('f', 1 | 12 | 16) | ('c', 24 | 32) => {
            Some((kind, count))
        }
        _ => known(&format!("{kind}{count}")).map(|_| (kind, count)),
    }
}
