//! DLPack imports, from a producer that the tests play.

use std::ptr::{self, NonNull};

use cuda_driver::{DeviceBuffer, Stream};
use cuda_tensor::dlpack::ffi::*;
use cuda_tensor::dlpack::{Import, VERSION};
use cuda_tensor::{DType, Error, Result, with_stream};
use cuda_tests::*;

use super::{Release, Releases};

/// Has the `i32` values 0 to 11.
struct Producer {
    stream: Stream,
    memory: DeviceBuffer<i32>,
    releases: Releases,
}

/// The manager's context: the shape, the strides, and the witness of the deleter's call.
type Kept = (Vec<i64>, Vec<i64>, Release);

/// # Safety
/// `managed` came from `Producer::import`, and is not used again.
unsafe extern "C" fn delete(managed: *mut DLManagedTensorVersioned) {
    // SAFETY: both boxes were made by `Producer::import`.
    drop(unsafe { Box::from_raw(Box::from_raw(managed).manager_ctx.cast::<Kept>()) });
}

/// # Safety
/// `managed` came from `Producer::import`, and is not used again.
unsafe extern "C" fn delete_legacy(managed: *mut DLManagedTensor) {
    // SAFETY: the box was made by `Producer::import`, around a versioned tensor.
    unsafe { delete(Box::from_raw(managed).manager_ctx.cast()) };
}

impl Producer {
    fn new() -> Result<Self> {
        let stream = stream()?;
        Ok(Self {
            memory: stream.alloc_from_host(&Vec::from_iter(0..12))?,
            stream,
            releases: Releases::default(),
        })
    }

    /// No strides are null ones. A tensor whose major version is edited to 0 goes in the legacy form.
    fn import(
        &self,
        shape: &[i64],
        strides: &[i64],
        edit: impl FnOnce(&mut DLManagedTensorVersioned),
    ) -> Result<Import> {
        let mut kept: Box<Kept> = Box::new((shape.into(), strides.into(), self.releases.owner()));
        let pointer = |values: &mut Vec<i64>| {
            if values.is_empty() {
                ptr::null_mut()
            } else {
                values.as_mut_ptr()
            }
        };
        let mut managed = Box::new(DLManagedTensorVersioned {
            dl_tensor: DLTensor {
                data: self.memory.as_raw() as _,
                device: DLDevice {
                    device_type: 2,
                    device_id: 0,
                },
                ndim: shape.len() as i32,
                dtype: DLDataType {
                    code: 0,
                    bits: 32,
                    lanes: 1,
                },
                shape: pointer(&mut kept.0),
                strides: pointer(&mut kept.1),
                byte_offset: 0,
            },
            version: VERSION,
            manager_ctx: Box::into_raw(kept).cast(),
            deleter: Some(delete),
            flags: 0,
        });
        edit(&mut managed);
        if managed.version.major != 0 {
            // SAFETY: the memory outlives the import, and was written on this stream.
            return unsafe {
                Import::from_versioned(NonNull::from(Box::leak(managed)), &self.stream)
            };
        }
        let legacy = Box::new(DLManagedTensor {
            dl_tensor: managed.dl_tensor,
            manager_ctx: Box::into_raw(managed).cast(),
            deleter: Some(delete_legacy),
        });
        // SAFETY: as above.
        unsafe { Import::from_legacy(NonNull::from(Box::leak(legacy)), &self.stream) }
    }
}

fn assert_imports(shape: &[i64], strides: &[i64], byte_offset: u64, expected: &[i32]) -> Outcome {
    let producer = Producer::new()?;
    for major in [0, 1] {
        let import = producer.import(shape, strides, |managed| {
            managed.version = DLPackVersion { major, minor: 99 };
            managed.dl_tensor.byte_offset = byte_offset;
        })?;
        let tensor = import.into_tensor()?.into_typed::<i32>()?;
        assert_eq!(tensor.to_vec()?, expected);
        assert!(tensor.is_empty() || tensor.as_raw() == producer.memory.as_raw() + byte_offset);
    }
    context()?.synchronize()?;
    assert_eq!(producer.releases.count(), 2);
    Ok(())
}

fn null_strides_are_row_major() -> Outcome {
    assert_imports(&[2, 3], &[], 0, &[0, 1, 2, 3, 4, 5])
}

fn a_byte_offset_moves_the_first_element() -> Outcome {
    assert_imports(&[2, 2], &[4, 1], 20, &[5, 6, 9, 10])?;
    assert_imports(&[], &[], 44, &[11])
}

fn negative_strides_give_the_right_values() -> Outcome {
    assert_imports(&[3, 2], &[-4, -2], 44, &[11, 9, 7, 5, 3, 1])?;
    assert_imports(&[2, 2], &[-1, 6], 4, &[1, 7, 0, 6])
}

fn cupys_unsigned_negative_strides_give_the_right_values() -> Outcome {
    let unsigned = |stride: i64| ((stride * 4) as u64 / 4) as i64;
    assert_imports(&[2, 2], &[unsigned(-3), unsigned(-2)], 20, &[5, 3, 2, 0])
}

fn an_axis_of_one_or_none_may_have_any_stride() -> Outcome {
    assert_imports(&[1, 2], &[i64::MIN, 1], 0, &[0, 1])?;
    assert_imports(&[0, 5], &[i64::MAX, -7], 0, &[])?;
    let empty = Producer::new()?.import(&[0], &[], |managed| {
        managed.dl_tensor.data = ptr::null_mut()
    })?;
    assert_eq!(empty.info().len, 0);
    Ok(())
}

fn a_read_only_or_broadcast_tensor_is_viewed_or_copied() -> Outcome {
    let producer = Producer::new()?;
    for (flags, strides, expected) in [(1, [2, 1], [0, 1, 2, 3]), (0, [0, 1], [0, 1, 0, 1])] {
        let import = producer.import(&[2, 2], &strides, |managed| managed.flags = flags)?;
        assert_eq!(import.is_read_only(), flags == 1);
        let (_, import) = import
            .into_tensor()
            .expect_err("it cannot be written")
            .into_parts();
        assert_eq!(import.view::<i32>()?.to_vec()?, expected);
        assert_err!(import.view::<u32>(), Error::TypeMismatch { .. });
        let copy = import.to_tensor()?;
        assert_eq!(
            (copy.dtype(), copy.view::<i32>()?.to_vec()?),
            (DType::I32, expected.into())
        );
    }
    Ok(())
}

fn the_deleter_runs_once_after_queued_work() -> Outcome {
    let (producer, ours) = (Producer::new()?, stream()?);
    let import = producer.import(&[3], &[], |_| {})?;
    let stall = Stall::new(&ours)?;
    let copy = with_stream(&ours, || import.to_tensor())?;
    drop(import);
    producer.stream.synchronize()?;
    assert_eq!(producer.releases.count(), 0);
    drop(stall);
    ours.synchronize()?;
    assert_eq!(producer.releases.count(), 1);
    assert_eq!(copy.view::<i32>()?.to_vec()?, [0, 1, 2]);
    context()?.trim()?;
    assert_eq!(producer.releases.count(), 1);
    Ok(())
}

fn a_refused_tensor_is_deleted_and_its_fault_named() -> Outcome {
    type Edit = fn(&mut DLManagedTensorVersioned);
    let cases: [(&[i64], Edit, &str); 12] = [
        (&[2], |m| m.version.major = 2, "DLPack 2."),
        (&[2], |m| m.dl_tensor.device.device_type = 1, "host memory"),
        (&[2], |m| m.dl_tensor.device.device_id = 5, "on device 5"),
        (&[2], |m| m.dl_tensor.dtype.code = 3, "element type"),
        (&[2], |m| m.dl_tensor.dtype.lanes = 4, "element type"),
        (&[2], |m| m.dl_tensor.ndim = -1, "-1 axes"),
        (&[1; 9], |_| {}, "9 axes"),
        (&[-2], |_| {}, "shape"),
        (&[i64::MAX, 2], |_| {}, "overflows"),
        (&[2], |m| m.dl_tensor.shape = ptr::null_mut(), "no shape"),
        (
            &[2],
            |m| m.dl_tensor.byte_offset = 2,
            "cannot be the address",
        ),
        (
            &[2],
            |m| m.dl_tensor.data = ptr::null_mut(),
            "cannot be the address",
        ),
    ];
    let producer = Producer::new()?;
    for (earlier, (shape, edit, cause)) in cases.into_iter().enumerate() {
        let error = producer.import(shape, &[], edit).expect_err(cause);
        assert!(error.to_string().contains(cause), "{error} lacks {cause}");
        assert_eq!(producer.releases.count(), earlier + 1);
    }
    Ok(())
}

fn the_deleter_still_runs_after_a_reset() -> Outcome {
    let producer = Producer::new()?;
    let import = producer.import(&[3], &[], |_| {})?;
    cuda_tensor::reset_device()?;
    assert_err!(import.to_tensor(), Error::DeviceReset);
    drop(import);
    assert_eq!(producer.releases.count(), 1);
    Ok(())
}

fn packed_floats_come_in_groups_or_as_single_values() -> Outcome {
    let producer = Producer::new()?;
    let import = |shape: &[i64], strides: &[i64], (code, bits, lanes), flags| {
        producer.import(shape, strides, |managed| {
            managed.dl_tensor.dtype = DLDataType { code, bits, lanes };
            managed.flags = flags;
        })
    };
    for (shape, strides, theirs, ours, bytes) in [
        ([2, 1], [4, 1], (17, 4, 2), DType::F4E2M1X2, &[0, 1][..]),
        ([2, 2], [16, 1], (17, 4, 1), DType::F4E2M1X2, &[0, 2]),
        (
            [2, 4],
            [4, 1],
            (16, 6, 1),
            DType::F6E3M2X4,
            &[0, 0, 0, 0, 1, 0],
        ),
    ] {
        let tensor = import(&shape, &strides, theirs, 0)?.to_tensor()?;
        assert_eq!((tensor.dtype(), tensor.shape()), (ours, &[2, 1][..]));
        assert_eq!(tensor.to_bytes()?, bytes);
    }
    let padded = DLManagedTensorVersioned::IS_SUBBYTE_TYPE_PADDED;
    for (shape, strides, flags) in [
        ([2, 3], [4, 1], 0),
        ([2, 2], [3, 1], 0),
        ([2, 2], [1, 2], 0),
        ([2, 2], [2, 1], padded),
    ] {
        let refused = import(&shape, &strides, (17, 4, 1), flags);
        assert_err!(refused, Error::InvalidArgument { reason } if reason.contains("f4e2m1x2"));
    }
    Ok(context()?.synchronize()?)
}

tests![
    packed_floats_come_in_groups_or_as_single_values,
    null_strides_are_row_major,
    a_byte_offset_moves_the_first_element,
    negative_strides_give_the_right_values,
    cupys_unsigned_negative_strides_give_the_right_values,
    an_axis_of_one_or_none_may_have_any_stride,
    a_read_only_or_broadcast_tensor_is_viewed_or_copied,
    the_deleter_runs_once_after_queued_work,
    a_refused_tensor_is_deleted_and_its_fault_named,
    emulated the_deleter_still_runs_after_a_reset,
];
