//! Shapes that reach each layout kernel, with ragged edges and at every alignment.

use cuda_tensor::{Tensor, TensorView, s};
use cuda_tests::{Outcome, assert_same, require_gpu, require_no_sanitizer, tests};

use super::model::Step::{self, Flip, Permute, Slice};
use super::model::{check_chain, check_widths, row_major, shrink_device, twins};

fn permutation(shape: &[usize], axes: &[usize]) -> Outcome {
    check_widths(shape, &[Permute(axes.to_vec())])
}

/// Wide words go through tiles only from a larger size on than narrow ones.
fn check_wide_words(shape: &[usize], steps: &[Step]) -> Outcome {
    check_chain::<u32>(shape, steps)?;
    check_chain::<u64>(shape, steps)
}

fn large_matrices_of_wide_words_transpose() -> Outcome {
    let turn = Permute(vec![1, 0]);
    check_wide_words(&[640, 640], std::slice::from_ref(&turn))?;
    check_wide_words(&[3, 379, 377], &[Permute(vec![0, 2, 1])])?;
    for start in 1..=2 {
        let window = Slice(s![1.., start..start + 633].to_vec());
        check_wide_words(&[628, 640], &[window, turn.clone(), Flip(start % 2)])?;
    }
    Ok(())
}

fn matrices_transpose_at_even_and_odd_sizes() -> Outcome {
    permutation(&[128, 256], &[1, 0])?;
    permutation(&[252, 244], &[1, 0])?;
    permutation(&[251, 191], &[1, 0])
}

fn batches_of_matrices_transpose() -> Outcome {
    permutation(&[3, 124, 120], &[0, 2, 1])?;
    permutation(&[125, 2, 123], &[2, 1, 0])
}

fn matrices_transpose_from_any_offset_and_backwards() -> Outcome {
    for start in 1..=4 {
        let window = Slice(s![1.., start..start + 124].to_vec());
        check_widths(&[313, 128], &[window, Permute(vec![1, 0]), Flip(start % 2)])?;
    }
    Ok(())
}

fn channels_move_between_pixels_and_planes() -> Outcome {
    for channels in 2..=5 {
        let chain = [Permute(vec![0, 3, 1, 2])];
        check_chain::<u8>(&[2, 100, 88, channels], &chain)?;
        check_chain::<u16>(&[2, 100, 88, channels], &chain)?;
    }
    check_widths(&[128, 96, 3], &[Flip(2), Permute(vec![2, 0, 1])])?;
    permutation(&[81, 97, 3], &[2, 0, 1])
}

fn short_axes_permute() -> Outcome {
    permutation(&[7, 11, 5, 13, 6], &[4, 2, 0, 3, 1])?;
    permutation(&[70, 90, 3], &[1, 0, 2])?;
    permutation(&[40, 33, 16], &[1, 0, 2])?;
    permutation(&[3, 4, 3, 4, 3, 4, 3, 4], &[7, 6, 5, 4, 3, 2, 1, 0])?;
    check_widths(
        &[300, 400],
        &[Slice(s![..;-2, ..;3].to_vec()), Permute(vec![1, 0])],
    )
}

fn short_axes_permute_through_tiles() -> Outcome {
    shrink_device();
    short_axes_permute()?;
    a_broadcast_transposes()
}

fn check_images_of_bytes(height: usize) -> Outcome {
    let shape = [height, 700, 3];
    check_chain::<u8>(&shape, &[Flip(1)])?;
    check_chain::<u8>(&shape, &[Flip(2)])?;
    check_chain::<u8>(&[height, 600, 4], &[Slice(s![.., 1.., ..3].to_vec())])
}

fn images_of_bytes_mirror_and_lose_a_channel() -> Outcome {
    check_images_of_bytes(if cuda_tests::on_gpu() { 10_000 } else { 20 })
}

fn images_of_bytes_mirror_through_tiles() -> Outcome {
    shrink_device();
    check_images_of_bytes(75)
}

fn rows_copy_at_every_pair_of_alignments() -> Outcome {
    let (src, array) = twins::<u8>(&[3, 401], 1)?;
    let mut dst = Tensor::<u8>::empty([3, 420])?;
    for (to, from) in (0..16).flat_map(|to| (0..16).map(move |from| (to, from))) {
        dst.fill(0)?;
        dst.slice_mut(s![.., to..to + 386])?
            .copy_from(&*src.slice(s![..;-1, from..from + 386])?)?;
        let mut expected = ndarray::Array2::zeros([3, 420]);
        let window = array.slice(ndarray::s![..;-1, from..from + 386]);
        expected
            .slice_mut(ndarray::s![.., to..to + 386])
            .assign(&window);
        assert_same(&dst.to_vec()?, &row_major(&expected));
    }
    if !cuda_tests::on_gpu() {
        let ran = cuda_tests::emulator().executed_kernels();
        assert!(ran.iter().any(|name| name.contains("rows")), "{ran:?}");
    }
    Ok(())
}

fn crops_and_long_rows_copy() -> Outcome {
    check_widths(&[3, 20, 301], &[Slice(s![.., 1..-1, 1..-1].to_vec())])?;
    check_widths(&[40, 300], &[Slice(s![1..-1, 2..-2].to_vec())])?;
    permutation(&[2, 30, 4, 128], &[0, 2, 1, 3])
}

fn a_broadcast_transposes() -> Outcome {
    let (tensor, array) = twins::<u16>(&[70, 1, 50], 1)?;
    for axes in [[2, 1, 0], [0, 2, 1], [1, 2, 0]] {
        let expected = array
            .broadcast([70, 9, 50])
            .expect("it fits")
            .permuted_axes(axes);
        assert_same(
            &tensor.broadcast([70, 9, 50])?.permute(axes)?.to_vec()?,
            &row_major(expected),
        );
    }
    Ok(())
}

/// Large enough to go through tiles on a real device.
fn random_permutations_of_millions_of_elements() -> Outcome {
    require_gpu("is slow on the CPU")?;
    require_no_sanitizer("is slow there")?;
    let mut rng = fastrand::Rng::with_seed(5);
    for rank in [3, 4, 5, 6] {
        let mut shape: Vec<_> = (1..rank).map(|_| rng.usize(2..24)).collect();
        shape.insert(
            rng.usize(..rank),
            4_000_000 / shape.iter().product::<usize>() + 2,
        );
        let mut axes: Vec<_> = (0..rank).collect();
        axes.rotate_left(rng.usize(1..rank));
        axes.swap(0, 1);
        let (tensor, array) = twins::<u16>(&shape, 1)?;
        assert_same(
            &tensor.permute(&axes)?.to_vec()?,
            &row_major(&array.permuted_axes(axes)),
        );
    }
    Ok(())
}

fn more_than_2_to_the_32_elements_transpose_crop_fill_and_cast() -> Outcome {
    require_gpu("takes 20 GiB")?;
    require_no_sanitizer("takes 20 GiB")?;
    if cuda_tensor::memory_status()?.free < 20 << 30 {
        cuda_tests::skip!("needs 20 GiB of free device memory");
    }
    const ROWS: usize = 65_539;
    const COLUMNS: usize = 65_541;
    // Element [r, c] is `line[3 * r + c]`, so the host need not hold the matrix.
    let (line, host) = twins::<u8>(&[3 * ROWS + COLUMNS], 1)?;
    let matrix = TensorView::from_strided_buffer(line.storage(), [ROWS, COLUMNS], [3, 1], 0)?
        .contiguous()?;
    let row = |r: usize| Vec::from_iter((0..COLUMNS).map(|c| host[3 * r + c]));
    let column = |c: usize| Vec::from_iter((0..ROWS).map(|r| host[3 * r + c]));
    assert!(matrix.len() > 1 << 32);

    let mut turned = matrix.transpose(0, 1)?.contiguous()?;
    for index in [0, 32_767, 32_800, 65_536, ROWS - 1] {
        assert_same(&matrix.index_axis(0, index)?.to_vec()?, &row(index));
        assert_same(&matrix.index_axis(1, index)?.to_vec()?, &column(index));
        assert_same(&turned.index_axis(0, index)?.to_vec()?, &column(index));
    }
    turned.slice_mut(s![.., 1..])?.fill(7)?;
    assert_eq!(
        turned.slice(s![-1, ..3])?.to_vec()?,
        [host[COLUMNS - 1], 7, 7]
    );
    assert_eq!(turned.get([COLUMNS - 1, ROWS - 1])?, 7);
    drop(turned);

    let cropped = matrix.slice(s![..;-1, 1..])?.contiguous()?;
    assert_same(&cropped.slice(s![-1])?.to_vec()?, &row(0)[1..]);
    drop(cropped);
    let halves = matrix.cast::<cuda_tensor::f16>()?;
    assert_same(
        &halves.slice(s![-1])?.cast::<u8>()?.to_vec()?,
        &row(ROWS - 1),
    );
    drop((halves, matrix));
    Ok(cuda_tensor::trim()?)
}

tests![
    matrices_transpose_at_even_and_odd_sizes,
    batches_of_matrices_transpose,
    large_matrices_of_wide_words_transpose,
    matrices_transpose_from_any_offset_and_backwards,
    channels_move_between_pixels_and_planes,
    short_axes_permute,
    emulated short_axes_permute_through_tiles,
    images_of_bytes_mirror_and_lose_a_channel,
    emulated images_of_bytes_mirror_through_tiles,
    rows_copy_at_every_pair_of_alignments,
    crops_and_long_rows_copy,
    a_broadcast_transposes,
    random_permutations_of_millions_of_elements,
    more_than_2_to_the_32_elements_transpose_crop_fill_and_cast,
];
