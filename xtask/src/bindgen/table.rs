//! Turns bindgen's `extern` declarations into the lazily resolved table.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use quote::ToTokens;
use syn::{ForeignItem, Item, Signature};

use super::ledger::Row;
use super::versions::Versions;
use super::{Ledger, split_variant, sys_file};
use crate::generated::GeneratedFile;

pub(super) fn functions(bindings: &syn::File) -> BTreeMap<String, &Signature> {
    let blocks = bindings.items.iter().filter_map(|item| match item {
        Item::ForeignMod(block) => Some(&block.items),
        _ => None,
    });
    let functions = blocks.flatten().filter_map(|item| match item {
        ForeignItem::Fn(function) => Some((function.sig.ident.to_string(), &function.sig)),
        _ => None,
    });
    functions.collect()
}

/// An export's signature comes from the first of `bindings` that declares it.
pub(super) fn render(
    ledger: &Ledger,
    bindings: [&syn::File; 2],
    versions: &Versions,
) -> Result<Vec<GeneratedFile>> {
    let declared = bindings.map(functions);
    let [
        mut pointers,
        mut accessors,
        mut exports,
        mut details,
        mut list,
    ] = [const { String::new() }; 5];
    let mut count = 0;
    for row in &ledger.rows {
        let Row {
            accessor,
            pointer_type,
            export,
        } = row;
        let Some(signature) = declared.iter().find_map(|functions| functions.get(export)) else {
            eprintln!("warning: these headers do not declare {export}");
            continue;
        };
        let since = versions
            .since(export)
            .with_context(|| format!("no typedef gives the version of {export}"))?;
        let parameters = signature.inputs.to_token_stream().to_string();
        let parameters = parameters.trim_end_matches([' ', ',']);
        let result = signature.output.to_token_stream();
        let (base, _) = split_variant(export);
        let (major, minor) = (since / 1000, since % 1000 / 10);

        pointers += &format!(
            "/// The type of `{export}`.\n\
             pub type {pointer_type} = unsafe extern \"C\" fn({parameters}) {result};\n"
        );
        accessors += &format!(
            "/// `{export}`, since CUDA {major}.{minor}.\n#[doc(alias = \"{base}\")]\n#[inline]\n\
             pub fn {accessor}(&self) -> Result<{pointer_type}, LoaderError> {{ \
             unsafe {{ self.function(Export::{accessor}) }} }}\n"
        );
        exports += &format!("/// `{export}`.\npub const {accessor}: Self = Self({count});\n");
        details += &format!("(c\"{export}\", \"{accessor}\", {since}),\n");
        let parameters = tidy(parameters);
        list += &format!("            {accessor} {pointer_type} {export}({parameters});\n");
        count += 1;
    }
    Ok(vec![
        sys_file("pointers", &format!("use super::*;\n\n{pointers}"))?,
        sys_file(
            "accessors",
            &format!(
                "use super::*;\nuse crate::{{Driver, Export, LoaderError}};\n\nimpl Driver {{\n{accessors}}}"
            ),
        )?,
        sys_file(
            "exports",
            &format!(
                "use crate::Export;\n\nimpl Export {{\n{exports}}}\n\n\
                 pub(crate) static EXPORTS: [(&::core::ffi::CStr, &str, u32); {count}] = [\n{details}];"
            ),
        )?,
        sys_file("for_each_export", &for_each_export(&list))?,
    ])
}

fn for_each_export(list: &str) -> String {
    format!(
        "/// Calls the macro `$callback` with `accessor PointerType export(name: Type, …);` for every export.\n\
         ///\n\
         /// For code that implements or intercepts a driver. The types need `use cuda_sys::*`.\n\
         #[macro_export]\n\
         macro_rules! for_each_export {{\n    ($callback:ident) => {{\n        $callback! {{\n{list}        }}\n    }};\n}}\n"
    )
}

/// rustfmt leaves a macro's body alone, so the spaces between its tokens are removed here.
fn tidy(parameters: &str) -> String {
    let spacing = [
        (":: core :: ffi :: ", "::core::ffi::"),
        (" : ", ": "),
        (" ,", ","),
        ("* ", "*"),
    ];
    spacing
        .iter()
        .fold(parameters.to_owned(), |text, (from, to)| {
            text.replace(from, to)
        })
}
