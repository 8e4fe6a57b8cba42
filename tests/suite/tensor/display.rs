//! Printing values.

use cuda_tensor::{Bool, DType, DynTensor, Tensor};
use cuda_tests::{Outcome, tests};

use super::model::twins;

fn values_print_as_ndarray_prints_them() -> Outcome {
    let shapes: [&[usize]; 11] = [
        &[],
        &[0],
        &[2, 0, 700],
        &[499],
        &[500],
        &[2, 3],
        &[11, 50],
        &[50, 12],
        &[7, 12, 11],
        &[6, 2, 50],
        &[7, 7, 2, 12],
    ];
    for shape in shapes {
        let (tensor, array) = twins::<i8>(shape, 1)?;
        assert_eq!(format!("{tensor}"), format!("{array}"));
        assert_eq!(format!("{tensor:#5}"), format!("{array:#5}"));
        let reversed = tensor.permute(Vec::from_iter((0..shape.len()).rev()))?;
        assert_eq!(format!("{reversed}"), format!("{}", array.t()));
    }
    assert_eq!(format!("{:.2}", Tensor::full([2], 0.5f32)?), "[0.50, 0.50]");
    assert_eq!(
        Tensor::from_host(&[Bool(0), Bool(9)], [2])?.to_string(),
        "[false, true]"
    );
    Ok(())
}

fn only_the_values_shown_are_fetched() -> Outcome {
    let pair = Tensor::from_host(&[1u8, 2], [2, 1])?;
    let petabytes = pair.broadcast([2, 1 << 50])?;
    let text = "[[1, 1, 1, 1, 1, ..., 1, 1, 1, 1, 1],\n [2, 2, 2, 2, 2, ..., 2, 2, 2, 2, 2]]";
    assert_eq!(petabytes.to_string(), text);
    assert!(format!("{petabytes:#}").contains("out of device memory"));
    Ok(())
}

fn a_dynamic_tensor_prints_in_its_own_type() -> Outcome {
    let tensor = DynTensor::from(Tensor::from_host(&[0u8, 3], [2])?);
    for &dtype in DType::ALL.iter().filter(|&&to| DType::U8.can_cast_to(to)) {
        let expected = if dtype == DType::Bool {
            "[false, true]"
        } else {
            "[0, 3]"
        };
        assert_eq!(tensor.cast(dtype)?.to_string(), expected, "{dtype}");
    }
    Ok(())
}

tests![
    values_print_as_ndarray_prints_them,
    only_the_values_shown_are_fetched,
    a_dynamic_tensor_prints_in_its_own_type,
];
