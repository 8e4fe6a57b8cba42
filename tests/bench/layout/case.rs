//! One copy, cast, fill or join, in a notation that PyTorch's side reads too.

use anyhow::{Context, Result, bail, ensure};
use cuda_tensor::{DType, DynView, Slice};

/// `NAME FROM TO SHAPE STEPS`, such as `planes u8 f16 1080,1920,3 flip:2 permute:2,0,1`.
///
/// | Step | Meaning |
/// |---|---|
/// | `permute:AXES`, `flip:AXIS`, `broadcast:SHAPE`, `slice:AXIS,START,END,STEP` | A view of the source |
/// | `pad:COUNT` | The result's rows have this many untouched elements at each end |
/// | `fill:AXIS,START,END,STEP` | That slice of the source is filled |
/// | `cat:AXIS,COUNT`, `stack:AXIS,COUNT` | That many sources are joined |
/// | `uneven:COUNT` | Along the joined axis, part `i` is shorter by `i % COUNT` |
pub(super) struct Case {
    pub(super) line: String,
    pub(super) name: String,
    pub(super) from: DType,
    pub(super) to: DType,
    pub(super) shape: Vec<usize>,
    steps: Vec<(String, Vec<usize>)>,
}

impl Case {
    pub(super) fn parse(line: &str) -> Result<Self> {
        let words = Vec::from_iter(line.split_whitespace());
        ensure!(words.len() >= 4, "the case `{line}` is too short");
        let dtype = |name: &str| {
            let found = DType::ALL.iter().find(|dtype| dtype.name() == name);
            found
                .copied()
                .with_context(|| format!("there is no type {name}"))
        };
        let numbers = |list: &str| {
            list.split(',')
                .map(str::parse)
                .collect::<Result<Vec<_>, _>>()
        };
        let step = |step: &&str| {
            let (kind, list) = step.split_once(':').context("a step has a colon")?;
            Ok((kind.to_owned(), numbers(list)?))
        };
        Ok(Self {
            line: line.to_owned(),
            name: words[0].to_owned(),
            from: dtype(words[1])?,
            to: dtype(words[2])?,
            shape: numbers(words[3])?,
            steps: words[4..].iter().map(step).collect::<Result<_>>()?,
        })
    }

    pub(super) fn parse_all(lines: &str) -> Result<Vec<Self>> {
        lines.trim().lines().map(Self::parse).collect()
    }

    /// The numbers of the step of this kind.
    pub(super) fn step(&self, kind: &str) -> Option<&[usize]> {
        let found = self.steps.iter().find(|(name, _)| name == kind);
        found.map(|(_, numbers)| &numbers[..])
    }

    pub(super) fn source_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.from.size()
    }

    /// The view that is copied, of a source of the case's shape.
    pub(super) fn view<'a>(&self, source: DynView<'a>) -> Result<DynView<'a>> {
        self.steps.iter().try_fold(source, |view, (kind, numbers)| {
            Ok(match kind.as_str() {
                "permute" => view.permute(numbers)?,
                "flip" => view.flip(numbers[0])?,
                "broadcast" => view.broadcast(numbers)?,
                "slice" | "fill" => view.slice_axis(numbers[0], slice(numbers))?,
                "pad" => view,
                _ => bail!("`{kind}` gives no view"),
            })
        })
    }
}

/// Of the numbers of a `slice` or `fill`.
pub(super) fn slice(numbers: &[usize]) -> Slice {
    (numbers[1]..numbers[2], numbers[3] as isize).into()
}
