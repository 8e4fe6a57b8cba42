//! Turns bindgen's `extern` declarations into the lazily resolved table.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use quote::ToTokens;
use syn::{ForeignItem, Item, Signature};

use super::groups::{Groups, page};
use super::ledger::Row;
use super::topics::names_in;
use super::versions::Versions;
use super::{Ledger, split_variant, sys_file, version_text};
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

/// What is known about one export.
pub(super) struct Function<'a> {
    pub(super) row: &'a Row,
    /// Each as `name: Type`.
    pub(super) parameters: Vec<String>,
    result: String,
    /// The words of its signature.
    pub(super) names: BTreeSet<String>,
    pub(super) since: usize,
    pub(super) topic: usize,
    group: &'a str,
}

impl Function<'_> {
    pub(super) fn returns(&self, type_name: &str) -> bool {
        self.result.strip_prefix("-> ") == Some(type_name)
    }

    /// Its C name, which leads to its accessor.
    pub(super) fn link(&self) -> String {
        format!(
            "[`{}`](crate::Driver::{})",
            self.row.export, self.row.accessor
        )
    }
}

/// An export's signature comes from the first of `bindings` that declares it.
pub(super) fn declared<'a>(
    ledger: &'a Ledger,
    bindings: [&syn::File; 2],
    versions: &Versions,
    groups: &'a Groups,
) -> Result<Vec<Function<'a>>> {
    let declared = bindings.map(functions);
    let mut found = Vec::new();
    for row in &ledger.rows {
        let export = &row.export;
        let Some(signature) = declared.iter().find_map(|functions| functions.get(export)) else {
            eprintln!("warning: these headers do not declare {export}");
            continue;
        };
        let since = versions.since(export);
        let (topic, group) = groups.of(export)?;
        let parameters = signature
            .inputs
            .iter()
            .map(|input| input.to_token_stream().to_string());
        found.push(Function {
            row,
            parameters: parameters.map(|parameter| tidy(&parameter)).collect(),
            result: signature.output.to_token_stream().to_string(),
            names: names_in(&signature.inputs),
            since: since.with_context(|| format!("no typedef gives the version of {export}"))?,
            topic,
            group,
        });
    }
    Ok(found)
}

pub(super) fn render(functions: &[Function], groups: &Groups) -> Result<Vec<GeneratedFile>> {
    let [mut pointers, mut exports, mut details, mut list] = [const { String::new() }; 4];
    let mut by_topic = vec![String::new(); groups.topics.len()];
    for (index, function) in functions.iter().enumerate() {
        let Function { result, since, .. } = function;
        let Row {
            accessor,
            pointer_type,
            export,
        } = function.row;
        let parameters = function.parameters.join(", ");
        let (base, _) = split_variant(export);
        let (version, page) = (version_text(*since), page(function.group));
        let shown = parameters.replace("::core::ffi::", "");

        pointers += &format!(
            "/// The type of {}. Since CUDA {version}.\n\
             pub type {pointer_type} = unsafe extern \"C\" fn({parameters}) {result};\n",
            function.link()
        );
        by_topic[function.topic] += &format!(
            "/// `{export}({shown})`\n///\n/// Since CUDA {version}. [NVIDIA's page]({page}).\n\
             #[doc(alias = \"{base}\")]\n#[inline]\n\
             pub fn {accessor}(&self) -> Result<{pointer_type}, LoaderError> {{ \
             unsafe {{ self.function(Export::{accessor}) }} }}\n"
        );
        exports += &format!("/// `{export}`.\npub const {accessor}: Self = Self({index});\n");
        details += &format!("(c\"{export}\", \"{accessor}\", {since}),\n");
        list += &format!("            {accessor} {pointer_type} {export}({parameters});\n");
    }
    let blocks = groups.topics.iter().zip(by_topic);
    let accessors: String = blocks
        .map(|(topic, methods)| format!("/// # {}\nimpl Driver {{\n{methods}}}\n\n", topic.title))
        .collect();
    let count = functions.len();
    Ok(vec![
        sys_file("pointers", &format!("use super::*;\n\n{pointers}"))?,
        sys_file(
            "accessors",
            &format!("use super::*;\nuse crate::{{Driver, Export, LoaderError}};\n\n{accessors}"),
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
pub(super) fn tidy(parameters: &str) -> String {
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
