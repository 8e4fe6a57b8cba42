//! Sorts bindgen's types and constants into one file for each kind.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use quote::ToTokens;
use syn::{Fields, Item};

use super::sys_file;
use crate::generated::GeneratedFile;

/// Also gives the names of the constants.
pub(super) fn split(
    bindings: &syn::File,
    cuda_h: &str,
) -> Result<(Vec<GeneratedFile>, Vec<String>)> {
    let mut files = BTreeMap::<&str, String>::new();
    let mut last_type = "structs";
    for item in &bindings.items {
        let kind = match item {
            Item::ForeignMod(_) => continue,
            Item::Const(constant) if constant.ident == "_" => "layout",
            Item::Const(_) => "constants",
            Item::Type(_) | Item::Use(_) => "aliases",
            Item::Struct(newtype) if matches!(newtype.fields, Fields::Unnamed(_)) => "enums",
            // An enum's constants come before it, and a struct's impls after it.
            Item::Impl(block) if matches!(block.items[..], [syn::ImplItem::Const(_), ..]) => {
                "enums"
            }
            Item::Impl(_) => last_type,
            Item::Struct(_) => "structs",
            Item::Union(_) => "unions",
            other => bail!("unexpected item: {}", other.to_token_stream()),
        };
        if matches!(item, Item::Struct(_) | Item::Union(_)) {
            last_type = kind;
        }
        let code = item.to_token_stream().to_string();
        let code = code.replace("pub use self ::", "pub use super ::");
        *files.entry(kind).or_default() += &format!("{code}\n");
    }
    let casts = cuda_h.lines().filter_map(cast_macro);
    files.entry("constants").or_default().extend(casts);
    let constants = files["constants"]
        .lines()
        .filter_map(|line| line.split([' ', ':']).nth(2));
    let constants = constants.map(Into::into).collect();
    let files = files
        .into_iter()
        .map(|(kind, code)| sys_file(kind, &format!("use super::*;\n\n{code}")));
    Ok((files.collect::<Result<_>>()?, constants))
}

/// Translates `#define NAME ((TYPE)VALUE)`, which bindgen drops.
fn cast_macro(line: &str) -> Option<String> {
    let (name, body) = line.strip_prefix("#define ")?.split_once(' ')?;
    let cast = body.trim().strip_prefix("((")?.strip_suffix(')')?;
    let (c_type, value) = cast.split_once(')')?;
    let rust_type = c_type.replace("void*", "*mut ::core::ffi::c_void");
    name.starts_with("CU_")
        .then(|| format!("pub const {name}: {rust_type} = {value} as {rust_type};\n"))
}
