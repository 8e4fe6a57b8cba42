//! Refuses a regeneration that would break programs written against the checked-in bindings.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use quote::ToTokens;
use syn::{Item, Visibility};

use crate::generated::GeneratedFile;

pub(super) fn ensure_only_additions(files: &[GeneratedFile]) -> Result<()> {
    let mut lost = Vec::new();
    for file in files
        .iter()
        .filter(|file| file.path.extension() == Some("rs".as_ref()))
    {
        lost.extend(lost_items(
            &file.checked_in().unwrap_or_default(),
            &file.text,
        )?);
    }
    ensure!(
        lost.is_empty(),
        "these items would change or go; pass --force to write them all the same:\n{}",
        lost.join("\n")
    );
    Ok(())
}

fn lost_items(old: &str, new: &str) -> Result<Vec<String>> {
    let kept: HashSet<_> = public_items(new)?.into_iter().collect();
    let old = public_items(old)?.into_iter();
    Ok(old.filter(|item| !kept.contains(item)).collect())
}

/// Each public item as text. Of a constant or a function, only the name counts: values such as
/// `CUDA_VERSION` and the enums' upper bounds move with every release.
fn public_items(code: &str) -> Result<Vec<String>> {
    let mut items = Vec::new();
    // Doc comments may change freely.
    let lines = code
        .lines()
        .filter(|line| !line.trim_start().starts_with("///"));
    for item in syn::parse_file(&Vec::from_iter(lines).join("\n"))?.items {
        match &item {
            Item::Struct(_) | Item::Union(_) | Item::Type(_) => {
                items.push(item.to_token_stream().to_string());
            }
            Item::Use(alias) if matches!(alias.vis, Visibility::Public(_)) => {
                items.push(item.to_token_stream().to_string());
            }
            Item::Const(constant) => items.push(constant.ident.to_string()),
            Item::Impl(block) => items.extend(block.items.iter().filter_map(|item| match item {
                syn::ImplItem::Const(constant) => Some(constant.ident.to_string()),
                syn::ImplItem::Fn(function) => Some(function.sig.ident.to_string()),
                _ => None,
            })),
            _ => {}
        }
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::lost_items;

    const OLD: &str = "pub struct A { pub reserved: [u8; 8] } impl E { pub const X: E = E(0); }";

    #[test]
    fn additions_pass() {
        let new = format!("{OLD} pub struct B; impl E {{ pub const Y: E = E(1); }}");
        assert_eq!(lost_items(OLD, &new).unwrap(), [""; 0]);
    }

    #[test]
    fn a_new_doc_comment_passes() {
        let new = format!("/// The C struct `A`.\n{OLD}");
        assert_eq!(lost_items(OLD, &new).unwrap(), [""; 0]);
    }

    #[test]
    fn a_changed_field_and_a_removed_constant_are_reported() {
        let lost = lost_items(OLD, "pub struct A { pub flags: u64 }").unwrap();
        assert!(matches!(&lost[..], [a, x] if a.contains("struct A") && x == "X"));
    }
}
