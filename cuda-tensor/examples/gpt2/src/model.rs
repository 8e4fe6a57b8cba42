//! The weights, and the forward pass.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use cuda_tensor::driver::{Argument, Function, LaunchConfig, Module};
use cuda_tensor::safetensors::{Checkpoint, LoadPlan};
use cuda_tensor::{DType, DynTensor, Tensor, TensorRef, current_stream, s};

use crate::cache::{Cache, PAGE_LEN};
use crate::config::Config;

const WARP: u32 = 32;

pub struct Model {
    pub config: Config,
    /// Their shapes agree with `config`, which every launch below relies on.
    weights: BTreeMap<String, DynTensor>,
    add: Function,
    attention: Function,
    gelu: Function,
    layer_norm: Function,
    linear: Function,
}

impl Model {
    /// Loads matrices as `dtype` and vectors as f32, whichever type the file has.
    pub fn load(folder: &Path, config: Config, dtype: DType) -> Result<Self> {
        let checkpoint = Checkpoint::open(folder)?;
        let has_prefix = checkpoint.entry("transformer.wte.weight").is_some();
        let prefix = if has_prefix { "transformer." } else { "" };

        let mut loads = Vec::new();
        for (name, mut shape) in config.weights() {
            let part = checkpoint.part(&format!("{prefix}{name}"))?;
            let stored = part.shape();
            ensure!(
                stored == shape,
                "`{name}` has the shape {stored:?}, but config.json implies {shape:?}"
            );
            let part = part.cast(if shape.len() == 2 { dtype } else { DType::F32 })?;
            // A layer's matrix is stored with a column for each output, and `linear` reads rows.
            let is_transposed = shape.len() == 2 && name.starts_with("h.");
            if is_transposed {
                shape.reverse();
            }
            loads.push((
                name,
                DynTensor::empty(part.dtype(), shape)?,
                part,
                is_transposed,
            ));
        }
        let mut plan = LoadPlan::new();
        for (_, weight, part, is_transposed) in &mut loads {
            match is_transposed {
                true => plan.add_into(weight.transpose_mut(0, 1)?, part.clone())?,
                false => plan.add_into(weight, part.clone())?,
            }
        }
        plan.run()?;

        let module = Module::from_ptx(current_stream()?.context(), include_str!("kernels.ptx"))?;
        Ok(Self {
            config,
            weights: loads
                .into_iter()
                .map(|(name, weight, ..)| (name, weight))
                .collect(),
            add: module.function("add")?,
            attention: module.function("attention")?,
            gelu: module.function("gelu")?,
            layer_norm: module.function("layer_norm")?,
            linear: module.function(&format!("linear_{dtype}"))?,
        })
    }

    /// Queues the work for some tokens, and returns the logits of the one that follows them.
    ///
    /// # Safety
    /// Whenever that work runs, `input` holds rows from [`Cache::append`] of this cache, which was
    /// made for this model's config.
    pub unsafe fn forward(&self, input: &Tensor<u32>, cache: &mut Cache) -> Result<Tensor<f32>> {
        let tokens = input.index_axis(0, 0)?;
        let positions = input.index_axis(0, 1)?;
        let slots = input.index_axis(0, 2)?;
        let Config {
            n_embd: width,
            n_head: heads,
            ..
        } = self.config;

        let mut hidden = self.embed("wte", &tokens)?;
        self.add(&mut hidden, &self.embed("wpe", &positions)?)?;
        for (layer, cached) in cache.layers.iter_mut().enumerate() {
            let name = |part| format!("h.{layer}.{part}");

            let x = self.layer_norm(&name("ln_1"), &hidden)?;
            let qkv = self.linear(&name("attn.c_attn"), &x)?;
            cached.scatter_from(0, &slots, &qkv.slice(s![.., width..])?)?;
            let mut x = hidden.empty_like()?;
            let scores = cached.shape()[0] * size_of::<f32>();
            let grid = warps(heads, tokens.len())?.with_shared_memory(scores);
            let table = &cache.page_table;
            let arguments = (
                &mut x,
                &qkv,
                &positions,
                &*cached,
                table,
                PAGE_LEN as u32,
                width,
            );
            // SAFETY: the caller promises that each position has a page, and so a score too.
            unsafe { current_stream()?.launch(&self.attention, grid, arguments) }?;
            self.add(&mut hidden, &self.linear(&name("attn.c_proj"), &x)?)?;

            let x = self.layer_norm(&name("ln_2"), &hidden)?;
            let x = self.gelu(self.linear(&name("mlp.c_fc"), &x)?)?;
            self.add(&mut hidden, &self.linear(&name("mlp.c_proj"), &x)?)?;
        }
        let last = self.layer_norm("ln_f", &hidden.slice(s![-1..])?)?;
        self.linear("wte", &last)
    }

    fn weight(&self, name: &str) -> &DynTensor {
        &self.weights[&format!("{name}.weight")]
    }

    fn bias(&self, name: &str) -> Argument<'_> {
        let bias = self.weights.get(&format!("{name}.bias"));
        bias.map_or(Argument::NULL, DynTensor::strided_argument)
    }

    fn embed(&self, name: &str, rows: &TensorRef<u32>) -> Result<Tensor<f32>> {
        Ok(self
            .weight(name)
            .gather(0, rows)?
            .cast(DType::F32)?
            .into_typed()?)
    }

    fn add(&self, sum: &mut Tensor<f32>, x: &Tensor<f32>) -> Result<()> {
        assert_eq!(sum.shape(), x.shape());
        let grid = LaunchConfig::for_elements(x.len());
        // SAFETY: the kernel touches `len` elements of each.
        Ok(unsafe { current_stream()?.launch(&self.add, grid, (sum, x, x.len())) }?)
    }

    fn gelu(&self, mut x: Tensor<f32>) -> Result<Tensor<f32>> {
        let len = x.len();
        let grid = LaunchConfig::for_elements(len);
        // SAFETY: the kernel touches `len` elements.
        unsafe { current_stream()?.launch(&self.gelu, grid, (&mut x, len)) }?;
        Ok(x)
    }

    fn layer_norm(&self, name: &str, x: &TensorRef<f32>) -> Result<Tensor<f32>> {
        let Config {
            n_embd: width,
            layer_norm_epsilon: epsilon,
            ..
        } = self.config;
        let mut y = x.empty_like()?;
        let grid = warps(1, x.shape()[0])?;
        let arguments = (
            &mut y,
            x,
            self.weight(name),
            self.bias(name),
            width,
            epsilon,
        );
        // SAFETY: the weight, the bias and each row of `x` and `y` have `width` floats.
        unsafe { current_stream()?.launch(&self.layer_norm, grid, arguments) }?;
        Ok(y)
    }

    fn linear(&self, name: &str, x: &Tensor<f32>) -> Result<Tensor<f32>> {
        let weight = self.weight(name);
        let (outputs, inputs) = (weight.shape()[0], weight.shape()[1]);
        let mut y = Tensor::empty([x.shape()[0], outputs])?;
        let grid = warps(outputs, x.shape()[0])?;
        let arguments = (&mut y, x, weight, self.bias(name), inputs);
        // SAFETY: a row of `x` has `inputs` floats, and the kernel is the one for the weight's type.
        unsafe { current_stream()?.launch(&self.linear, grid, arguments) }?;
        Ok(y)
    }
}

/// A grid with `each` warps for every token.
fn warps(each: usize, tokens: usize) -> Result<LaunchConfig> {
    let grid = (u32::try_from(each)?, u32::try_from(tokens)?);
    Ok(LaunchConfig::new(grid, WARP))
}
