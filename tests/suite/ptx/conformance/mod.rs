//! Each form of each instruction gives what it gave on a GPU.
//!
//! `recorded.txt` has a line for each form of `forms.txt`: a checksum of its results, or all of
//! them if it is approximate. After a change to the forms or their inputs, record it anew.

mod form;
mod inputs;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::{env, fs};

use anyhow::{Result, ensure};
use cuda_driver::{LaunchConfig, Module, Stream};
use cuda_tensor::{bf16, f16};
use cuda_tests::{Outcome, require_gpu, require_version, skip, stream, tests};

use form::{Form, THREADS, Tolerance};
use inputs::Float;

/// What a form has computed: a row of its cases for each of its results.
struct Computed<'a> {
    form: &'a Form,
    values: Vec<u64>,
}

fn compute<'a>(stream: &Stream, forms: &'a [Form]) -> Result<Vec<Computed<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for form in forms {
        let group = groups.entry((form.inputs(), form.cases()));
        group.or_default().push(form);
    }
    let mut computed = Vec::new();
    for ((kinds, cases), forms) in groups {
        let kernel =
            Module::from_ptx(stream.context(), &form::module(&forms))?.function("forms")?;
        let rows: usize = forms.iter().map(|form| form.results().len()).sum();
        let inputs = stream.alloc_from_host(&inputs::rows(&kinds, cases))?;
        let mut results = stream.alloc_zeroed::<u64>(rows * cases)?;
        let mut room = stream.alloc_zeroed::<u64>(2 * cases)?;
        let config = LaunchConfig::new((cases / THREADS) as u32, THREADS as u32);
        // SAFETY: each thread uses its own element of each row, and two elements of the room.
        unsafe { stream.launch(&kernel, config, (&inputs, &mut results, &mut room)) }?;
        let results = stream.to_vec(&results)?;
        let mut rest = &results[..];
        for form in forms {
            let values = rest.split_off(..form.results().len() * cases);
            let values = values.expect("it has rows for each form").to_vec();
            computed.push(Computed { form, values });
        }
    }
    Ok(computed)
}

impl Computed<'_> {
    fn checksum(&self) -> String {
        let sum = crc32fast::hash(bytemuck::cast_slice(&self.values));
        format!("crc {sum:08x}")
    }

    fn in_full(&self) -> String {
        let words: Vec<_> = self.values.iter().map(|bits| format!("{bits:x}")).collect();
        words.join(" ")
    }

    /// How it differs from its line of a recording, if it does.
    fn difference(&self, recorded: &str) -> Option<String> {
        if recorded.starts_with("crc") {
            return (recorded != self.checksum()).then(|| "the checksum differs".to_owned());
        }
        let parse = |word| u64::from_str_radix(word, 16).expect("a hexadecimal number");
        let recorded: Vec<_> = recorded.split(' ').map(parse).collect();
        assert_eq!(recorded.len(), self.values.len(), "{}", self.form.text);
        let is_right = |index: usize| {
            let pair = [self.values[index], recorded[index]];
            let tolerance = self.form.tolerance;
            pair[0] == pair[1]
                || tolerance.is_some_and(|t| is_near(self.form.results()[0], pair, t))
        };
        let wrong: Vec<_> = (0..recorded.len()).filter(|&at| !is_right(at)).collect();
        wrong.first()?;
        let cases = self.form.cases();
        let rows = inputs::rows(&self.form.inputs(), cases);
        let examples = wrong.iter().step_by(wrong.len().div_ceil(4)).map(|&at| {
            let inputs: Vec<_> = rows.iter().skip(at % cases).step_by(cases).collect();
            let [found, wanted] = [self.values[at], recorded[at]];
            format!("\n    {inputs:x?} gives {found:x}, not {wanted:x}")
        });
        let examples: String = examples.collect();
        Some(format!("{} results differ{examples}", wrong.len()))
    }
}

fn is_near(kind: &str, pair: [u64; 2], tolerance: Tolerance) -> bool {
    if let Some(half) = kind.strip_suffix("x2") {
        let halves = [0, 16].map(|shift| pair.map(|bits| bits >> shift & 0xFFFF));
        return halves.iter().all(|&pair| is_near(half, pair, tolerance));
    }
    let [a, b] = pair.map(|bits| match kind {
        "f16" => f16::from_bits(bits as u16).into(),
        "bf16" => bf16::from_bits(bits as u16).into(),
        "f32" => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    });
    if a.is_nan() || b.is_nan() {
        return a.is_nan() && b.is_nan();
    }
    let sign = Float::named(kind).expect("only floats are rough").sign();
    let has_one_sign = (pair[0] ^ pair[1]) & sign == 0;
    has_one_sign && pair[0].abs_diff(pair[1]) <= tolerance.steps
        || (a - b).abs() < tolerance.distance
}

fn record(folder: &Path, device: &str, computed: &[Computed<'_>]) -> Outcome {
    let mut short = format!("# Recorded on {device}. Do not edit: see docs/testing.md.\n");
    let mut long = short.clone();
    for one in computed {
        let values = one.in_full();
        long += &format!("{}\t{values}\n", one.form.text);
        let kept = one
            .form
            .tolerance
            .map_or_else(|| one.checksum(), |_| values);
        short += &format!("{}\t{kept}\n", one.form.text);
    }
    fs::write(folder.join("recorded.txt"), short)?;
    Ok(fs::write(folder.join("in_full.txt"), long)?)
}

fn every_form_gives_the_recorded_results() -> Outcome {
    require_version(12, 1)?;
    let stream = stream()?;
    let device = stream.context().device();
    if device.compute_capability()? != (9, 0) {
        skip!("the results were recorded at compute capability 9.0");
    }
    let forms = form::all();
    let computed = compute(&stream, &forms)?;
    if let Some(folder) = env::var_os("CUDA_TEST_RECORD") {
        require_gpu("only a GPU's results are recorded")?;
        let device = format!(
            "{}, CUDA {}",
            device.name()?,
            cuda_driver::driver_version()?
        );
        record(folder.as_ref(), &device, &computed)?;
    }
    let recording = match env::var_os("CUDA_TEST_RECORDED") {
        Some(file) => fs::read_to_string(file)?,
        None => include_str!("recorded.txt").to_owned(),
    };
    let recorded: HashMap<_, _> = recording
        .lines()
        .filter_map(|line| line.split_once('\t'))
        .collect();
    let problems = computed.iter().filter_map(|one| {
        let problem = match recorded.get(&*one.form.text) {
            Some(line) => one.difference(line)?,
            None => "it is not recorded".to_owned(),
        };
        Some(format!("{}: {problem}", one.form.text))
    });
    let problems: Vec<_> = problems.collect();
    ensure!(
        problems.is_empty(),
        "{}\n{} of {} forms are wrong",
        problems.join("\n"),
        problems.len(),
        forms.len()
    );
    Ok(())
}

tests![every_form_gives_the_recorded_results];
