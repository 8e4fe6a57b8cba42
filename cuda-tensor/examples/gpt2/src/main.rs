//! Continues a prompt with GPT-2, from a Hugging Face folder such as `distilbert/distilgpt2`.
//!
//! `cargo run --release -- FOLDER "The capital of France is" 20 bf16`

mod cache;
mod config;
mod model;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cuda_tensor::{DType, Tensor, current_stream};
use tokenizers::{DecodeOptions, EncodeOptions};

use cache::Cache;
use config::Config;
use model::Model;

const USAGE: &str = "usage: gpt2 FOLDER PROMPT [NEW_TOKENS [f32 | bf16]]";

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    ensure!((2..=4).contains(&arguments.len()), USAGE);
    let text = |index: usize, default| match arguments.get(index) {
        Some(argument) => argument
            .to_str()
            .with_context(|| format!("{argument:?} is not UTF-8")),
        None => Ok(default),
    };
    let count = text(2, "20")?
        .parse()
        .context("NEW_TOKENS must be a number above 0")?;
    let dtype = match text(3, "f32")? {
        "f32" => DType::F32,
        "bf16" => DType::BF16,
        other => bail!("the weights can be f32 or bf16, not {other:?}"),
    };
    run(
        Path::new(&arguments[0]),
        text(1, "")?,
        std::num::NonZero::get(count),
        dtype,
    )
}

fn run(folder: &Path, prompt: &str, count: usize, dtype: DType) -> Result<()> {
    let path = folder.join("config.json");
    let config = Config::read(&path).with_context(|| format!("cannot use {path:?}"))?;
    let path = folder.join("tokenizer.json");
    let tokenizer = tokenizers::from_file(&path).map_err(anyhow::Error::from_boxed);
    let tokenizer = tokenizer.with_context(|| format!("cannot use {path:?}"))?;

    let encoded = tokenizer.encode(prompt, &EncodeOptions::default()).wait();
    let encoded = encoded.map_err(anyhow::Error::from_boxed)?;
    let tokens = encoded[0].ids();
    ensure!(!tokens.is_empty(), "the prompt is empty");
    ensure!(
        tokens.len().saturating_add(count) <= config.n_positions,
        "the prompt's {} tokens and {count} new ones do not fit the model's context of {}",
        tokens.len(),
        config.n_positions
    );
    if let Some(token) = tokens.iter().find(|&&id| id as usize >= config.vocab_size) {
        bail!("the tokenizer gave token {token}, which is not in the model's vocabulary");
    }

    let context = current_stream()?.context().clone();
    let peak_mib = || anyhow::Ok(context.peak_allocated()? as f64 / f64::from(1 << 20));
    let model = Model::load(folder, config, dtype)?;
    let loading = peak_mib()?;
    context.reset_peak_allocated()?;
    let new = generate(&model, tokens, count)?;

    let continuation = tokenizer.decode(&new, &DecodeOptions::default());
    let continuation = continuation.map_err(anyhow::Error::from_boxed)?;
    writeln!(std::io::stdout(), "{prompt}{continuation}")?;
    eprintln!("new tokens: {new:?}");
    eprintln!(
        "peak device memory: {loading:.2} MiB to load, {:.2} MiB to generate",
        peak_mib()?
    );
    Ok(())
}

/// Takes the likeliest token `count` times, or until the model ends its text.
fn generate(model: &Model, prompt: &[u32], count: usize) -> Result<Vec<u32>> {
    let mut cache = Cache::new(&model.config, prompt.len() + count)?;

    // The whole prompt goes through in one pass.
    let input = Tensor::from_host(&cache.append(prompt)?, [3, prompt.len()])?;
    // SAFETY: the input is from this cache.
    let logits = unsafe { model.forward(&input, &mut cache) }?;
    let mut token = likeliest(&logits)?;

    // The pass for one token is recorded once, with its temporaries. Only its input changes.
    let mut input = Tensor::empty([3, 1])?;
    // SAFETY: the input is filled from this cache before each replay.
    let record = || unsafe { model.forward(&input, &mut cache) };
    let (graph, logits) = cuda_tensor::try_capture(record)?;
    let step = graph.instantiate()?;

    let mut new = vec![token];
    while new.len() < count && Some(token) != model.config.eos_token_id {
        input.copy_from_host(&cache.append(&[token])?)?;
        current_stream()?.launch_graph(&step)?;
        token = likeliest(&logits)?;
        new.push(token);
    }
    Ok(new)
}

fn likeliest(logits: &Tensor<f32>) -> Result<u32> {
    let logits = logits.to_vec()?;
    ensure!(
        logits.iter().all(|logit| logit.is_finite()),
        "the model's logits are not finite"
    );
    // Of equal ones `min_by` keeps the first, as transformers does.
    let best = (0..).zip(logits).min_by(|a, b| b.1.total_cmp(&a.1));
    Ok(best.context("the model has no vocabulary")?.0)
}
