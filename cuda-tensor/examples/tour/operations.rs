//! Creating, copying, setting and freeing tensors, each with a check of its result.

use std::fmt::Debug;
use std::io::Write;

use cuda_tensor::{DType, Error, Tensor, memory_status, reset_device, set_device, trim};

use crate::Result;

const DATA: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

pub(crate) fn walk(out: &mut impl Write) -> Result {
    let mut steps = Steps { out, count: 0 };

    set_device(0)?;
    let device = Tensor::<f32>::empty([2, 3])?.device();
    steps.check("Set Device", "set_device(0)", device, 0)?;

    let mut a = Tensor::<f32>::zeros([2, 3])?;
    steps.check(
        "Create Tensor",
        "Tensor::zeros([2, 3])",
        a.to_vec()?,
        [0.0; 6],
    )?;

    let info = a.info();
    let found = (info.dtype, &info.shape[..], &info.strides[..], info.bytes);
    let expected = (DType::F32, &[2, 3][..], &[3, 1][..], 24);
    steps.check("Get Tensor Information", "a.info()", found, expected)?;

    a.fill(0.5)?;
    steps.check("Set Tensor", "a.fill(0.5)", a.to_vec()?, [0.5; 6])?;

    let mut b = Tensor::from_host(&DATA, [2, 3])?;
    let call = "Tensor::from_host(&data, [2, 3])";
    steps.check("Create Tensor & Host To Device", call, b.to_vec()?, DATA)?;

    let c = b.try_clone()?;
    let negated = DATA.map(|value| -value);
    b.copy_from_host(&negated)?;
    steps.check("Copy Tensor", "b.try_clone()", c.to_vec()?, DATA)?;
    steps.check(
        "Host To Device",
        "b.copy_from_host(&negated)",
        b.to_vec()?,
        negated,
    )?;

    a.copy_from(&b)?;
    steps.check("Device To Device", "a.copy_from(&b)", a.to_vec()?, negated)?;

    let mut host = [0.0; 6];
    c.copy_to_host(&mut host)?;
    steps.check("Device To Host", "c.copy_to_host(&mut host)", host, DATA)?;
    steps.check("Device To Host & Free", "c.into_vec()", c.into_vec()?, DATA)?;

    let before = memory_status()?.allocated;
    let large = Tensor::<u8>::full([1 << 20], 7)?;
    let grown = memory_status()?.allocated - before;
    steps.check(
        "Get Memory Status",
        "memory_status().allocated grew by",
        grown,
        1 << 20,
    )?;

    large.free()?;
    trim()?;
    let left = memory_status()?.allocated - before;
    steps.check("Free Memory", "large.free() leaves of that", left, 0)?;

    reset_device()?;
    let is_stale = matches!(a.to_vec(), Err(Error::DeviceReset));
    let works_again = Tensor::from_host(&DATA, [6])?.into_vec()? == DATA;
    let call = "reset_device() ends old tensors";
    steps.check("Reset Device", call, is_stale && works_again, true)
}

struct Steps<'a, W> {
    out: &'a mut W,
    count: usize,
}

impl<W: Write> Steps<'_, W> {
    fn check<Expected: Debug>(
        &mut self,
        operation: &str,
        call: &str,
        found: impl PartialEq<Expected> + Debug,
        expected: Expected,
    ) -> Result {
        if found != expected {
            return Err(format!("{operation} gave {found:?}, not {expected:?}").into());
        }
        self.count += 1;
        let count = self.count;
        Ok(writeln!(
            self.out,
            "{count:2}. {operation:<31} ok  {call:<34} {found:?}"
        )?)
    }
}
