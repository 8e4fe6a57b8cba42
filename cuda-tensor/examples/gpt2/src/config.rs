//! The model's `config.json`.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

#[derive(serde::Deserialize)]
pub struct Config {
    pub n_embd: usize,
    pub n_head: usize,
    pub n_inner: Option<usize>,
    pub n_layer: usize,
    pub n_positions: usize,
    pub vocab_size: usize,
    pub layer_norm_epsilon: f32,
    pub eos_token_id: Option<u32>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let json: Value = std::fs::read_to_string(path)?.parse()?;
        let kind = &json["model_type"];
        ensure!(kind == "gpt2", "`model_type` is {kind}, not \"gpt2\"");
        // These are the defaults. With another value, our kernels would compute something else.
        for (key, supported) in [
            ("activation_function", json!("gelu_new")),
            ("scale_attn_by_inverse_layer_idx", json!(false)),
            ("scale_attn_weights", json!(true)),
            ("tie_word_embeddings", json!(true)),
        ] {
            let found = json.get(key).unwrap_or(&supported);
            ensure!(*found == supported, "`{key}` is {found}, not {supported}");
        }
        let config: Self = serde_json::from_value(json)?;
        ensure!(
            config.n_embd > 0 && config.n_embd.is_multiple_of(config.n_head),
            "`n_embd` must be a positive multiple of `n_head`"
        );
        Ok(config)
    }

    /// The name and stored shape of every weight.
    pub fn weights(&self) -> impl Iterator<Item = (String, Vec<usize>)> {
        let width = self.n_embd;
        let inner = self.n_inner.unwrap_or(width.saturating_mul(4));
        let outside = [
            ("wte.weight", vec![self.vocab_size, width]),
            ("wpe.weight", vec![self.n_positions, width]),
            ("ln_f.weight", vec![width]),
            ("ln_f.bias", vec![width]),
        ];
        let in_layer = [
            ("ln_1", vec![width]),
            ("attn.c_attn", vec![width, width.saturating_mul(3)]),
            ("attn.c_proj", vec![width, width]),
            ("ln_2", vec![width]),
            ("mlp.c_fc", vec![width, inner]),
            ("mlp.c_proj", vec![inner, width]),
        ];
        let layers = (0..self.n_layer).flat_map(move |layer| {
            in_layer.clone().into_iter().flat_map(move |(name, shape)| {
                let outputs = shape[shape.len() - 1];
                let bias = (format!("h.{layer}.{name}.bias"), vec![outputs]);
                [(format!("h.{layer}.{name}.weight"), shape), bias]
            })
        });
        let outside = outside.map(|(name, shape)| (name.to_owned(), shape));
        outside.into_iter().chain(layers)
    }
}
