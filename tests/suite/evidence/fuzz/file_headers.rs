//! Headers of npy and safetensors files, damaged at random.

use std::path::Path;

use anyhow::ensure;
use cuda_tensor::{DynTensor, Error, Result, npy, safetensors};
use cuda_tests::*;
use fastrand::Rng;

use super::{extreme, fuzz};

const DATA_BYTES: usize = 24;

/// What the two grammars give a meaning to.
const WORDS: &str = r#"( ) [ ] { } , : ' " \ - + 0 1 L j e . True None null 1e999 \x \N{ \ud800 é b' '''
    U S V O M8[ns] m8 c8 f2 > | = F4 BOOL F6_E2M3 'shape' "shape" __metadata__"#;

fn damaged(header: &str, rng: &mut Rng) -> Vec<u8> {
    let words: Vec<_> = WORDS.split_whitespace().collect();
    let mut bytes = header.as_bytes().to_vec();
    for _ in 0..rng.usize(1..4) {
        let digits: Vec<_> = (0..bytes.len())
            .filter(|&at| bytes[at].is_ascii_digit())
            .collect();
        let word = words[rng.usize(..words.len())];
        let (at, new) = match (rng.u8(..8), rng.choice(digits)) {
            (0 | 1, Some(digit)) => (digit, (extreme(rng) as u64).to_string().into_bytes()),
            (2, Some(digit)) => (
                digit.saturating_sub(1),
                format!("{word}{}", extreme(rng) as u64).into_bytes(),
            ),
            (3, _) => (rng.usize(..=bytes.len()), vec![rng.u8(..)]),
            (4, _) => (
                rng.usize(..=bytes.len()),
                word.repeat(rng.usize(..2000)).into_bytes(),
            ),
            _ => (rng.usize(..=bytes.len()), word.as_bytes().to_vec()),
        };
        bytes.splice(at..bytes.len().min(at + rng.usize(..3)), new);
    }
    bytes
}

/// Each file is refused in one line, or gives no more than the data that it holds.
fn check(
    header: &str,
    preamble: fn(usize) -> Vec<u8>,
    load: fn(&Path) -> Result<Vec<DynTensor>>,
) -> Outcome {
    let (file, mut verdicts) = (tempfile::NamedTempFile::new()?, [0; 2]);
    fuzz(1500, |rng| {
        let header = damaged(header, rng);
        let contents = [&preamble(header.len())[..], &header, &[7; DATA_BYTES]].concat();
        std::fs::write(&file, contents)?;
        let (loaded, text) = (load(file.path()), String::from_utf8_lossy(&header));
        verdicts[usize::from(loaded.is_ok())] += 1;
        match loaded {
            Ok(tensors) => {
                let bytes: Result<Vec<_>> = tensors.iter().map(DynTensor::to_bytes).collect();
                ensure!([7; DATA_BYTES].starts_with(&bytes?.concat()), "{text}");
            }
            Err(error) => {
                ensure!(
                    matches!(error, Error::InvalidFile { .. }),
                    "{error:?} for {text}"
                );
                ensure!(error.to_string().lines().count() == 1, "{error:?}");
            }
        }
        Ok(())
    })?;
    assert!(verdicts.iter().all(|&count| count > 0), "{verdicts:?}");
    Ok(())
}

fn a_damaged_npy_header_is_refused_or_stays_within_the_data() -> Outcome {
    check(
        "{'descr': '<f4', 'fortran_order': True, 'shape': (2, 3), }\n",
        |len| [&b"\x93NUMPY\x02\x00"[..], &(len as u32).to_le_bytes()].concat(),
        |path| Ok(vec![npy::load(path)?]),
    )
}

fn a_damaged_safetensors_header_is_refused_or_stays_within_the_data() -> Outcome {
    check(
        r#"{"a":{"dtype":"F32","shape":[2,2],"data_offsets":[0,16]},"__metadata__":{"k":"v"},
            "b":{"dtype":"U8","shape":[8],"data_offsets":[16,24]},
            "c":{"dtype":"I64","shape":[3,0,2],"data_offsets":[24,24]}}"#,
        |len| (len as u64).to_le_bytes().to_vec(),
        |path| Ok(safetensors::load(path)?.into_values().collect()),
    )
}

tests![
    emulated a_damaged_npy_header_is_refused_or_stays_within_the_data,
    emulated a_damaged_safetensors_header_is_refused_or_stays_within_the_data,
];
