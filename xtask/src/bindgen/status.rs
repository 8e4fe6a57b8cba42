//! The names of the status codes. A stub driver cannot give them: its `cuGetErrorName` fails too.

use anyhow::{Context, Result};
use quote::ToTokens;
use syn::{ImplItem, Item};

use super::sys_file;
use crate::generated::GeneratedFile;

pub(super) fn render(bindings: &syn::File) -> Result<[GeneratedFile; 2]> {
    let constants = bindings.items.iter().find_map(|item| match item {
        Item::Impl(block) if block.self_ty.to_token_stream().to_string() == "cudaError_enum" => {
            Some(&block.items)
        }
        _ => None,
    });
    let (mut names, mut statuses) = (String::new(), String::new());
    for constant in constants.context("the headers have no CUresult")? {
        let ImplItem::Const(constant) = constant else {
            continue;
        };
        let name = constant.ident.to_string();
        names += &format!("Self::{name} => \"{name}\",\n");
        statuses += &format!(
            "/// `{name}`.\n#[doc(alias = \"{name}\")]\npub const {}: Self = Self(CUresult::{name});\n",
            camel_case(
                name.trim_start_matches("CUDA_")
                    .trim_start_matches("ERROR_")
            )
        );
    }
    let names = format!(
        "impl super::CUresult {{\n\
         /// The constant's name, or `None` for a code that is newer than these bindings.\n\
         pub const fn name(self) -> Option<&'static str> {{ Some(match self {{\n{names}_ => return None, }}) }} }}"
    );
    let statuses = format!(
        "use cuda_sys::CUresult;\n\n#[allow(non_upper_case_globals)]\nimpl super::Status {{\n{statuses}}}"
    );
    Ok([
        sys_file("status_names", &names)?,
        GeneratedFile::rust(
            "bindgen",
            "cuda-driver/src/base/status/generated.rs",
            &statuses,
        )?,
    ])
}

fn camel_case(name: &str) -> String {
    let words = name.split('_');
    words
        .map(|word| word[..1].to_owned() + &word[1..].to_lowercase())
        .collect()
}
