//! The keys and values of the tokens so far, in pages.

use anyhow::{Context, Result};
use cuda_tensor::Tensor;

use crate::config::Config;

/// The tokens in a page.
pub const PAGE_LEN: usize = 16;

/// A pool of pages, and the one sequence that draws on it. A server would keep a page table for
/// each of its requests.
pub struct Cache {
    /// A row of each holds one token's key and value. The row's number is called a slot.
    pub layers: Vec<Tensor<f32>>,
    /// The sequence's pages, in order. The kernels read this copy of `pages`.
    pub page_table: Tensor<u32>,
    pages: Vec<u32>,
    free_pages: Vec<u32>,
    len: usize,
}

impl Cache {
    pub fn new(config: &Config, tokens: usize) -> Result<Self> {
        let pages = tokens.div_ceil(PAGE_LEN);
        let layer = |_| Tensor::empty([pages * PAGE_LEN, 2 * config.n_embd]);
        Ok(Self {
            layers: (0..config.n_layer).map(layer).collect::<Result<_, _>>()?,
            page_table: Tensor::zeros([pages])?,
            pages: Vec::new(),
            free_pages: (0..pages as u32).collect(),
            len: 0,
        })
    }

    /// Makes room for `tokens`, and returns the three rows of the model's input: the tokens, their
    /// positions and their slots.
    pub fn append(&mut self, tokens: &[u32]) -> Result<Vec<u32>> {
        let positions = self.len..self.len + tokens.len();
        self.len = positions.end;
        while self.pages.len() * PAGE_LEN < self.len {
            let page = self.free_pages.pop().context("the cache is full")?;
            self.page_table
                .index_axis_mut(0, self.pages.len())?
                .fill(page)?;
            self.pages.push(page);
        }
        let slot = |at: usize| self.pages[at / PAGE_LEN] as usize * PAGE_LEN + at % PAGE_LEN;
        let places = positions.clone().chain(positions.map(slot));
        Ok(tokens
            .iter()
            .copied()
            .chain(places.map(|place| place as u32))
            .collect())
    }
}
