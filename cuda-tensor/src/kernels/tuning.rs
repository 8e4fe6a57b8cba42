//! The figures of `cuda/tuning.cuh`, read at compile time so that each stands once.

macro_rules! figures {
    ($($name:ident)*) => {
        $(pub(super) const $name: usize = figure(concat!(" ", stringify!($name), " = "));)*
    };
}

figures! {
    THREADS WALK_RANK WIDEST SECTOR
    GENERAL_WORDS GENERAL_BYTES
    ROW_WORDS
    DIRECT_VECTORS NARROW_VECTOR WIDE_VECTOR
    STAGED_WORDS STAGED_COPIES STAGED_NARROW_CASTS STAGED_WIDE_CASTS
    INDEXED_WORDS INDEXED_BYTES INLINE_WORDS
}

/// The number that follows `prefix`. If there is none, the crate does not compile.
const fn figure(prefix: &str) -> usize {
    let text = include_bytes!("cuda/tuning.cuh");
    let prefix = prefix.as_bytes();
    let (mut start, mut matched) = (0, 0);
    while matched < prefix.len() {
        if text[start + matched] == prefix[matched] {
            matched += 1;
        } else {
            (start, matched) = (start + 1, 0);
        }
    }
    let (mut next, mut value) = (start + matched, 0);
    while text[next] != b';' {
        assert!(text[next].is_ascii_digit());
        value = value * 10 + (text[next] - b'0') as usize;
        next += 1;
    }
    value
}
