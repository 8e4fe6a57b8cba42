//! The sizes that requests are rounded up to, so that freed blocks fit later requests.

/// The smallest block, and the step between small classes.
const SMALLEST: usize = 512;
/// The step between large classes, which is the driver's own granularity.
const LARGEST_STEP: usize = 2 << 20;

/// Eight classes for each doubling, so that at most an eighth of a block over 4 KiB is unused.
/// `bytes` is from 1 to `isize::MAX`.
#[inline]
pub(super) fn round_up(bytes: usize) -> usize {
    let step = ((1 << bytes.ilog2()) / 8).clamp(SMALLEST, LARGEST_STEP);
    (bytes + step - 1) & !(step - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_holds_its_request_with_bounded_waste() {
        let near_powers = (0..62).flat_map(|bit| [(1 << bit), (1 << bit) + 1, (3 << bit) - 1]);
        for bytes in (1..20_000).chain(near_powers) {
            let class = round_up(bytes);
            assert!(class >= bytes && class - bytes < (bytes / 8).clamp(SMALLEST, LARGEST_STEP));
            assert_eq!(round_up(class), class);
        }
    }
}
