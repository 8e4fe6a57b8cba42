//! Reads from cuda-driver's source which public items wrap which functions.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Context, Result};
use quote::ToTokens;
use syn::{Attribute, ImplItem, Item, Type, Visibility};

use crate::bindgen::split_variant;
use crate::shell;

#[derive(Default)]
pub(super) struct Source {
    /// The public items that carry each doc alias.
    aliases: BTreeMap<String, BTreeSet<String>>,
    words: HashSet<String>,
}

impl Source {
    /// With its macros expanded, since some wrappers come from them.
    pub(super) fn read() -> Result<Self> {
        let mut expand = shell::cargo();
        expand.args([
            "rustc",
            "--quiet",
            "--package",
            "cuda-driver",
            "--lib",
            "--all-features",
        ]);
        expand
            .args(["--profile", "check", "--target-dir"])
            .arg(shell::scratch_dir().join("expanded"));
        expand
            .args(["--", "-Zunpretty=expanded"])
            .env("RUSTC_BOOTSTRAP", "cuda_driver");
        Self::parse(&shell::output(&mut expand)?)
    }

    fn parse(code: &str) -> Result<Self> {
        let mut source = Self::default();
        let words = code.split(|c: char| !c.is_alphanumeric() && c != '_');
        source.words.extend(
            words
                .filter(|word| word.starts_with("cu_"))
                .map(str::to_owned),
        );
        source.add("", syn::parse_file(code)?.items)?;
        Ok(source)
    }

    /// `module` is the innermost public one, with its `::`.
    fn add(&mut self, module: &str, items: Vec<Item>) -> Result<()> {
        for item in items {
            match item {
                Item::Mod(inner) => {
                    let is_public = matches!(inner.vis, Visibility::Public(_));
                    let name = if is_public {
                        &format!("{}::", inner.ident)
                    } else {
                        module
                    };
                    self.add(name, inner.content.unwrap_or_default().1)?;
                }
                Item::Fn(item) => self.note(
                    &item.vis,
                    &item.attrs,
                    format!("{module}{}", item.sig.ident),
                ),
                Item::Struct(item) => self.note(&item.vis, &item.attrs, item.ident.to_string()),
                Item::Enum(item) => self.note(&item.vis, &item.attrs, item.ident.to_string()),
                Item::Impl(block) => {
                    let Type::Path(owner) = &*block.self_ty else {
                        continue;
                    };
                    let owner = &owner
                        .path
                        .segments
                        .last()
                        .context("a path has a segment")?
                        .ident;
                    for item in &block.items {
                        if let ImplItem::Fn(method) = item {
                            self.note(
                                &method.vis,
                                &method.attrs,
                                format!("{owner}::{}", method.sig.ident),
                            );
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn note(&mut self, visibility: &Visibility, attributes: &[Attribute], item: String) {
        if !matches!(visibility, Visibility::Public(_)) {
            return;
        }
        let lists = attributes
            .iter()
            .filter(|attribute| attribute.path().is_ident("doc"));
        for list in lists.filter_map(|attribute| attribute.meta.require_list().ok()) {
            for alias in list
                .to_token_stream()
                .to_string()
                .split('"')
                .skip(1)
                .step_by(2)
            {
                self.aliases
                    .entry(alias.to_owned())
                    .or_default()
                    .insert(item.clone());
            }
        }
    }

    pub(super) fn calls(&self, accessor: &str) -> bool {
        self.words.contains(accessor)
    }

    /// An alias names no variant, so it counts only for the variants that the crate calls.
    pub(super) fn wrappers(&self, accessor: &str, export: &str) -> Vec<String> {
        let items = self
            .aliases
            .get(split_variant(export).0)
            .filter(|_| self.calls(accessor));
        items.into_iter().flatten().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Source;

    #[test]
    fn a_wrapper_is_public_has_the_alias_and_makes_the_call() {
        let code = r#"impl<T> Thing<T> {
            #[doc(alias("cuA", "cuB"))] pub fn shown() { call!(cu_a()) }
            #[doc(alias = "cuC")] pub(crate) fn hidden() { call!(cu_c()) }
        }"#;
        let source = Source::parse(code).unwrap();
        assert_eq!(source.wrappers("cu_a", "cuA_v2"), ["Thing::shown"]);
        for (accessor, export) in [("cu_a_v3", "cuA_v3"), ("cu_b", "cuB"), ("cu_c", "cuC")] {
            assert_eq!(source.wrappers(accessor, export), [""; 0]);
        }
    }
}
