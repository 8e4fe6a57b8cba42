//! The allocations of a language model that runs one operation at a time, as PyTorch runs it.

use std::fmt;

use anyhow::{Context, Result, bail};

const LAYERS: usize = 16;
/// Bytes for each token, with elements of two bytes.
const HIDDEN: usize = 2 * 2048;
const KEYS: usize = 2 * 1024;
const EXPANDED: usize = 2 * 5632;
const LOGITS: usize = 2 * 32_000;

#[derive(Clone, Copy)]
pub(super) enum Step {
    Alloc { slot: usize, bytes: usize },
    Free { slot: usize },
    Synchronize,
}

/// As text, each step is a line: `SLOT BYTES` allocates, `SLOT 0` frees, and `0 -1` synchronizes.
#[derive(Default)]
pub(super) struct Trace {
    pub(super) steps: Vec<Step>,
    /// One more than the highest slot.
    pub(super) slots: usize,
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| match step {
            Step::Alloc { slot, bytes } => writeln!(f, "{slot} {bytes}"),
            Step::Free { slot } => writeln!(f, "{slot} 0"),
            Step::Synchronize => writeln!(f, "0 -1"),
        })
    }
}

impl Trace {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut trace = Self::default();
        let mut live = std::collections::HashMap::new();
        for (index, line) in text.lines().enumerate() {
            let mut read = || {
                match line.split_whitespace().collect::<Vec<_>>()[..] {
                    [] => {}
                    [_, "-1"] => trace.steps.push(Step::Synchronize),
                    [name, "0"] => {
                        trace.free([live.remove(name).context("the slot is not live")?])
                    }
                    [name, bytes] => drop(live.insert(name, trace.alloc(bytes.parse()?))),
                    _ => bail!("expected a slot and a size"),
                }
                Ok(())
            };
            read().with_context(|| format!("line {} of the trace", index + 1))?;
        }
        Ok(trace)
    }

    /// Batches of random size and prompt length. Each reads its prompts and decodes 15 tokens.
    pub(super) fn serving(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut trace = Self::default();
        trace.parameters(1);
        for _ in 0..20 {
            let batch = random.usize(1..=24);
            let prompt = random.usize(16..=2048);
            let mut cache = [None; 2 * LAYERS];
            for decoded in 0..16 {
                let tokens = if decoded == 0 { batch * prompt } else { batch };
                let mut state = trace.alloc(tokens * HIDDEN);
                for cache in cache.chunks_mut(2) {
                    trace.layer(&mut state, tokens, false, |trace| {
                        // Appending to the keys and values copies them into a longer tensor.
                        for entry in cache {
                            let longer = trace.alloc(batch * (prompt + decoded) * KEYS);
                            trace.free(entry.replace(longer));
                        }
                    });
                }
                let logits = trace.alloc(batch * LOGITS);
                trace.free([state, logits]);
                trace.steps.push(Step::Synchronize);
            }
            trace.free(cache.into_iter().flatten());
        }
        trace
    }

    /// Steps of Adam on batches of random length. Activations live until the backward pass.
    pub(super) fn training(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut trace = Self::default();
        // The weights, and the optimizer's two moments, which have elements of four bytes.
        for scale in [1, 2, 2] {
            trace.parameters(scale);
        }
        for _ in 0..60 {
            let tokens = 4 * random.usize(128..=1024);
            let mut state = trace.alloc(tokens * HIDDEN);
            let saved: Vec<_> = (0..LAYERS)
                .map(|_| trace.layer(&mut state, tokens, true, |_| ()))
                .collect();
            let loss = [LOGITS, 2 * LOGITS, 2 * LOGITS].map(|bytes| trace.alloc(tokens * bytes));
            trace.free(loss);
            let mut gradients = Vec::new();
            for activations in saved.into_iter().rev() {
                trace.layer(&mut state, tokens, false, |_| ());
                gradients.extend(LAYER_WEIGHTS.map(|bytes| (trace.alloc(bytes), bytes)));
                trace.free(activations.into_iter().rev());
            }
            for (gradient, bytes) in gradients {
                let update = trace.alloc(2 * bytes);
                trace.free([update, gradient]);
            }
            trace.free([state]);
            trace.steps.push(Step::Synchronize);
        }
        trace
    }

    fn alloc(&mut self, bytes: usize) -> usize {
        let slot = self.slots;
        self.slots += 1;
        self.steps.push(Step::Alloc { slot, bytes });
        slot
    }

    fn free(&mut self, slots: impl IntoIterator<Item = usize>) {
        self.steps
            .extend(slots.into_iter().map(|slot| Step::Free { slot }));
    }

    fn parameters(&mut self, scale: usize) {
        let embeddings = [LOGITS * HIDDEN / 2; 2];
        for bytes in embeddings.into_iter().chain(LAYER_WEIGHTS.repeat(LAYERS)) {
            self.alloc(scale * bytes);
        }
    }

    /// Runs one layer on `state`. With `saves`, it returns the results that a backward pass needs.
    fn layer(
        &mut self,
        state: &mut usize,
        tokens: usize,
        saves: bool,
        attend: impl FnOnce(&mut Self),
    ) -> Vec<usize> {
        let mut saved = Vec::new();
        // Each operation's result replaces the one before, and the last is returned.
        let mut chain = |trace: &mut Self, widths: &[usize]| {
            let mut last = trace.alloc(tokens * widths[0]);
            for (index, width) in widths[1..].iter().enumerate() {
                let input = std::mem::replace(&mut last, trace.alloc(tokens * width));
                match saves && index % 3 == 0 {
                    true => saved.push(input),
                    false => trace.free([input]),
                }
            }
            last
        };
        let normalise = [2 * HIDDEN, 2 * HIDDEN, 4, 4, 4, 2 * HIDDEN, HIDDEN, HIDDEN];
        let input = chain(self, &normalise);
        let queries = chain(self, &[HIDDEN, HIDDEN, KEYS, HIDDEN, HIDDEN, HIDDEN]);
        let keys = chain(self, &[KEYS, KEYS, KEYS / 2, KEYS, KEYS, KEYS]);
        let values = chain(self, &[KEYS]);
        attend(self);
        let attended = chain(self, &[HIDDEN, 64, HIDDEN, HIDDEN]);
        self.free([keys, values, queries, input, *state]);
        let input = chain(self, &normalise);
        let gate = chain(self, &[EXPANDED, EXPANDED]);
        *state = chain(self, &[EXPANDED, EXPANDED, HIDDEN, HIDDEN]);
        self.free([gate, input, attended]);
        saved
    }
}

/// The bytes of attention's four matrices, of the three that follow it, and of two norms.
const LAYER_WEIGHTS: [usize; 9] = {
    let square = HIDDEN * HIDDEN / 2;
    let narrow = KEYS * HIDDEN / 2;
    let wide = EXPANDED * HIDDEN / 2;
    [
        square, narrow, narrow, square, wide, wide, wide, HIDDEN, HIDDEN,
    ]
};
