//! Gathers and scatters, against ndarray.

use cuda_tensor::{
    DType, DynTensor, Element, Error, Indices, Tensor, TensorView, TensorViewMut, capture,
    current_stream, s,
};
use cuda_tests::{
    Outcome, assert_err, assert_same, random, require_gpu, require_no_sanitizer, tests,
};
use fastrand::Rng;
use ndarray::Axis;

use super::model::{Window, for_seeds, launches, random_shape, row_major, twins};

/// Positions, and perhaps the same on the device, in any type and with any stride.
struct List(Vec<usize>, Option<DynTensor>);

impl List {
    fn anywhere(positions: Vec<usize>, rng: &mut Rng) -> anyhow::Result<Self> {
        let types = [DType::I64, DType::U64, DType::I32, DType::U32, DType::U16];
        let Some(&dtype) = types.get(rng.usize(..2 * types.len())) else {
            return Ok(Self(positions, None));
        };
        let step = rng.usize(1..3);
        let numbers = Vec::from_iter(
            positions
                .iter()
                .flat_map(|&position| vec![position as u64; step]),
        );
        let tensor = Tensor::from_host(&numbers, [numbers.len()])?
            .as_dyn()
            .cast(dtype)?;
        Ok(Self(
            positions,
            Some(tensor.into_slice(s![..;step as isize])?),
        ))
    }

    fn repeating(count: usize, len: usize, rng: &mut Rng) -> anyhow::Result<Self> {
        Self::anywhere((0..count).map(|_| rng.usize(..len)).collect(), rng)
    }

    fn distinct(count: usize, len: usize, rng: &mut Rng) -> anyhow::Result<Self> {
        Self::anywhere(shuffled(len, rng)[..count].to_vec(), rng)
    }

    fn indices(&self) -> Indices<'_> {
        self.1.as_ref().map_or((&self.0).into(), Indices::from)
    }
}

fn shuffled(len: usize, rng: &mut Rng) -> Vec<usize> {
    let mut positions = Vec::from_iter(0..len);
    rng.shuffle(&mut positions);
    positions
}

/// Runs each operation along one axis of random views.
fn check_all<T: Element>(shape: &[usize], rng: &mut Rng) -> Outcome {
    let axis = rng.usize(..shape.len());
    let len = shape[axis];
    let count = rng.usize(..=len);
    let mut listed_shape = shape.to_vec();
    listed_shape[axis] = count;
    let src = Window::<T>::random(shape, rng)?;
    let mut listed = Window::<T>::random(&listed_shape, rng)?;
    let mut dst = Window::<T>::random(shape, rng)?;
    let scatter = |dst: &mut Window<T>, to: &List, values: ndarray::ArrayViewD<'_, T>| {
        for (&position, values) in to.0.iter().zip(values.axis_iter(Axis(axis))) {
            dst.array_mut()
                .index_axis_mut(Axis(axis), position)
                .assign(&values);
        }
    };

    let from = List::repeating(rng.usize(..2 * len), len, rng)?;
    let gathered = src.view()?.gather(axis, from.indices())?;
    let expected = src.array().select(Axis(axis), &from.0);
    assert_eq!(gathered.shape(), expected.shape());
    assert_same(&gathered.to_vec()?, &row_major(&expected));

    let from = List::repeating(count, len, rng)?;
    listed
        .view_mut()?
        .gather_from(axis, &*src.view()?, from.indices())?;
    listed
        .array_mut()
        .assign(&src.array().select(Axis(axis), &from.0));
    listed.check()?;

    let to = List::distinct(count, len, rng)?;
    dst.view_mut()?
        .scatter_from(axis, to.indices(), &*listed.view()?)?;
    scatter(&mut dst, &to, listed.array());
    dst.check()?;

    let to = List::distinct(count, len, rng)?;
    dst.view_mut()?
        .copy_indexed(axis, to.indices(), &*src.view()?, from.indices())?;
    scatter(&mut dst, &to, listed.array());
    dst.check()?;

    let to = List::distinct(count, len, rng)?;
    dst.view_mut()?
        .copy_indexed_within(axis, to.indices(), from.indices())?;
    let read = dst.array().select(Axis(axis), &from.0);
    scatter(&mut dst, &to, read.view());
    dst.check()
}

fn check_any_width(len: usize, rng: &mut Rng) -> Outcome {
    let checks = [
        check_all::<u8>,
        check_all::<i16>,
        check_all::<f32>,
        check_all::<u64>,
    ];
    checks[rng.usize(..4)](&random_shape(len, rng), rng)
}

fn small_random_views_gather_and_scatter_as_ndarray_does() -> Outcome {
    for_seeds(150, |rng| check_any_width(rng.usize(1..500), rng))
}

fn large_random_views_gather_and_scatter_as_ndarray_does() -> Outcome {
    for_seeds(12, |rng| check_any_width(rng.usize(40_000..50_000), rng))
}

fn pages_of_every_alignment_move_in_one_launch() -> Outcome {
    let mut rng = Rng::with_seed(1);
    for width in [499, 998, 1996, 3992, 7984] {
        let (cache, array) = twins::<u8>(&[100, width], 1)?;
        let from = shuffled(100, &mut rng);
        let before = launches();
        let pages = cache.gather(0, &from)?;
        assert_eq!(launches() - before, 1);
        assert_same(&pages.to_vec()?, &row_major(&array.select(Axis(0), &from)));
    }
    Ok(())
}

fn pages_swap_between_the_device_and_pinned_memory() -> Outcome {
    const SHAPE: [usize; 2] = [2000, 20];
    let mut rng = Rng::with_seed(1);
    let (mut cache, array) = twins::<u32>(&SHAPE, 1)?;
    let mut pinned = cache.context().alloc_pinned::<u32>(cache.len())?;
    let pages = shuffled(SHAPE[0], &mut rng);
    let slots = shuffled(SHAPE[0], &mut rng);

    TensorViewMut::from_buffer(&mut pinned, SHAPE)?.copy_indexed(0, &slots, &cache, &pages)?;
    for (&slot, &page) in slots.iter().zip(&pages) {
        let found = &pinned.read()?[slot * SHAPE[1]..][..SHAPE[1]];
        assert_same(found, &row_major(array.index_axis(Axis(0), page)));
    }
    cache.fill(0)?;
    cache.copy_indexed(
        0,
        &pages,
        &*TensorView::from_buffer(&pinned, SHAPE)?,
        &slots,
    )?;
    assert_same(&cache.to_vec()?, &row_major(&array));
    Ok(())
}

fn pages_that_are_apart_move_within_a_tensor_in_one_launch() -> Outcome {
    // The host looks for shared positions in one way on a short axis, and in another on a long one.
    for len in [6, 100_000] {
        let mut data = random::<u16>(len, 1);
        let mut cache = Tensor::from_host(&data, [len])?;
        let before = launches();
        cache.copy_indexed_within(0, &[5, 0], &[2, 2])?;
        assert_eq!(launches() - before, 1);
        cache.copy_indexed_within(0, &[3, 4], &[4, 3])?;
        assert_eq!(launches() - before, 3);
        data[5] = data[2];
        data[0] = data[2];
        data.swap(3, 4);
        assert_same(&cache.to_vec()?, &data);
    }
    Ok(())
}

fn a_graph_keeps_a_host_list_and_reads_a_device_list_at_each_replay() -> Outcome {
    let (mut table, _) = twins::<u32>(&[3000], 1)?;
    let order = shuffled(3000, &mut Rng::with_seed(1));
    let mut tokens = Tensor::<i32>::zeros([2])?;
    let (graph, (by_host, by_device)) =
        capture(|| Ok((table.gather(0, &order.clone())?, table.gather(0, &tokens)?)))?;
    let graph = graph.instantiate()?;
    for round in 2..4 {
        let data = random::<u32>(3000, round as u64);
        table.copy_from_host(&data)?;
        tokens.copy_from_host(&[round, 2999])?;
        current_stream()?.launch_graph(&graph)?;
        assert_same(
            &by_host.to_vec()?,
            &Vec::from_iter(order.iter().map(|&position| data[position])),
        );
        assert_eq!(by_device.to_vec()?, [data[round as usize], data[2999]]);
    }
    Ok(())
}

fn a_bad_host_list_is_an_error_with_nothing_written() -> Outcome {
    let src = Tensor::full([3, 2], 1u8)?;
    let mut dst = Tensor::<u8>::zeros([3, 2])?;
    let message = |result: cuda_tensor::Result<()>| {
        assert_err!(result, Error::InvalidArgument { .. }).to_string()
    };
    let outside = message(dst.gather_from(0, &src, &[0, 1, 3]));
    assert!(outside.contains("index 3, at place 2"), "{outside}");
    let negative = message(dst.scatter_from(0, &[0, -1, 2], &src));
    assert!(negative.contains("index -1, at place 1"), "{negative}");
    let twice = message(dst.scatter_from(0, &[2, 0, 2], &src));
    assert!(twice.contains("index 2 would be written twice"), "{twice}");
    message(dst.copy_indexed_within(0, &[0usize], &[usize::MAX]));
    message(dst.gather_from(2, &src, &[0]));
    message(dst.gather_from(0, &src, &Tensor::<f32>::zeros([3])?));
    message(dst.gather_from(0, &src, &Tensor::<u32>::zeros([3, 1])?));
    assert_err!(
        dst.gather_from(0, &src, &[0, 1]),
        Error::LengthMismatch { src: 2, dst: 3 }
    );
    for shape in [&[3, 3][..], &[3], &[3, 2, 1]] {
        assert_err!(
            dst.gather_from(0, &Tensor::zeros(shape)?, &[0, 1, 2]),
            Error::ShapeMismatch { .. }
        );
    }
    let signed = Tensor::<i8>::zeros([3, 2])?;
    assert_err!(
        dst.as_dyn_mut().gather_from(0, &signed, &[0, 1, 2]),
        Error::TypeMismatch { .. }
    );
    assert_eq!(dst.to_vec()?, [0; 6]);
    Ok(())
}

fn a_bad_device_index_reads_zeros_and_writes_nothing() -> Outcome {
    // The rows beside the view would show an access just outside it.
    let data = Vec::from_iter(1..=8u16);
    let mut whole = Tensor::from_host(&data, [4, 2])?;
    let values = Tensor::full([6, 2], 9u16)?;
    let wide = Tensor::from_host(&[-1, 2, 1, 1 << 32, i64::MAX, i64::MIN], [6])?;
    let narrow = Tensor::from_host(&[-1, 2, 1, 100, i32::MAX, i32::MIN], [6])?;
    let bytes = Tensor::from_host(&[-1, 2, 1, 100, i8::MAX, i8::MIN], [6])?;
    let unsigned = narrow.reinterpret::<u32>()?;
    for list in [
        wide.as_dyn(),
        narrow.as_dyn(),
        bytes.as_dyn(),
        unsigned.as_dyn(),
    ] {
        whole.copy_from_host(&data)?;
        let mut view = whole.slice_mut(s![1..3])?;
        assert_eq!(
            view.gather(0, &list)?.to_vec()?,
            [0, 0, 0, 0, 5, 6, 0, 0, 0, 0, 0, 0]
        );
        assert_eq!(view.slice(s![..0])?.gather(0, &list)?.to_vec()?, [0; 12]);
        view.scatter_from(0, &list, &values)?;
        view.slice_mut(s![..0])?.scatter_from(0, &list, &values)?;
        assert_eq!(whole.to_vec()?, [1, 2, 3, 4, 9, 9, 7, 8]);
    }
    Ok(())
}

fn untyped_tensors_of_every_type_gather() -> Outcome {
    for &dtype in DType::ALL {
        let bytes = random::<u8>(3 * dtype.size(), 1);
        let mut tensor = DynTensor::zeros(dtype, [3])?;
        tensor.copy_from_bytes(&bytes)?;
        let expected = bytes.rchunks(dtype.size()).collect::<Vec<_>>().concat();
        assert_same(&tensor.gather(0, &[2, 1, 0])?.to_bytes()?, &expected);
    }
    Ok(())
}

fn more_than_2_to_the_32_elements_gather_scatter_and_join() -> Outcome {
    require_gpu("takes 14 GiB")?;
    require_no_sanitizer("takes 14 GiB")?;
    if cuda_tensor::memory_status()?.free < 14 << 30 {
        cuda_tests::skip!("needs 14 GiB of free device memory");
    }
    const SIDE: usize = 65_541;
    // Element [r, c] is `line[3 * r + c]`, so the host need not hold the matrix.
    let (line, host) = twins::<u8>(&[4 * SIDE], 1)?;
    let matrix =
        TensorView::from_strided_buffer(line.storage(), [SIDE, SIDE], [3, 1], 0)?.contiguous()?;
    let check = |found: &Tensor<u8>, source: &dyn Fn(usize, usize) -> (usize, usize)| -> Outcome {
        for row in [0, 32_767, 32_800, 65_535, SIDE - 1] {
            let expected = (0..SIDE)
                .map(|column| source(row, column))
                .map(|(r, c)| host[3 * r + c]);
            assert_same(
                &found.index_axis(0, row)?.to_vec()?,
                &Vec::from_iter(expected),
            );
        }
        Ok(())
    };
    let order = shuffled(SIDE, &mut Rng::with_seed(1));
    let mut result = matrix.gather(0, &order)?;
    check(&result, &|row, column| (order[row], column))?;
    result.gather_from(1, &matrix, &order)?;
    check(&result, &|row, column| (row, order[column]))?;
    result.scatter_from(0, &Vec::from_iter((0..SIDE).rev()), &matrix)?;
    check(&result, &|row, column| (SIDE - 1 - row, column))?;
    drop(result);

    let far = [SIDE * SIDE - 1, 1 << 32, 5];
    let expected = far.map(|position| host[3 * (position / SIDE) + position % SIDE]);
    assert_eq!(
        matrix.reshape([SIDE * SIDE])?.gather(0, &far)?.to_vec()?,
        expected
    );

    // Three parts that are alike, and then many that are not.
    let mut thirds = matrix.chunk(1, 3)?;
    thirds.rotate_left(1);
    check(&cuda_tensor::concat(1, &thirds)?, &|row, column| {
        (row, (column + SIDE / 3) % SIDE)
    })?;
    check(
        &cuda_tensor::concat(0, &matrix.chunk(0, 2000)?)?,
        &|row, column| (row, column),
    )?;
    drop(thirds);
    drop(matrix);
    Ok(cuda_tensor::trim()?)
}

tests![
    small_random_views_gather_and_scatter_as_ndarray_does,
    large_random_views_gather_and_scatter_as_ndarray_does,
    isolated pages_of_every_alignment_move_in_one_launch,
    pages_swap_between_the_device_and_pinned_memory,
    isolated pages_that_are_apart_move_within_a_tensor_in_one_launch,
    a_graph_keeps_a_host_list_and_reads_a_device_list_at_each_replay,
    a_bad_host_list_is_an_error_with_nothing_written,
    a_bad_device_index_reads_zeros_and_writes_nothing,
    untyped_tensors_of_every_type_gather,
    more_than_2_to_the_32_elements_gather_scatter_and_join,
];
