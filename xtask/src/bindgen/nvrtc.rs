//! Turns the run-time compiler's declarations into types and accessors.

use anyhow::Result;
use quote::ToTokens;
use syn::Item;

use super::table::{functions, tidy};
use super::topics::{Types, names_in, some_of};
use crate::generated::GeneratedFile;

const PAGE: &str = "[NVIDIA's page](https://docs.nvidia.com/cuda/nvrtc/index.html)";

pub(super) fn render(bindings: &syn::File) -> Result<GeneratedFile> {
    let mut code = String::from("use super::Nvrtc;\nuse crate::LoaderError;\n\n");
    for item in &bindings.items {
        match item {
            Item::ForeignMod(_) => continue,
            Item::Struct(item) => code += &type_line(bindings, &item.ident.to_string()),
            Item::Type(item) => code += &type_line(bindings, &item.ident.to_string()),
            _ => {}
        }
        code += &format!("{}\n", item.to_token_stream());
    }
    let mut accessors = String::new();
    for (export, signature) in functions(bindings) {
        let (parameters, result) = (
            signature.inputs.to_token_stream(),
            signature.output.to_token_stream(),
        );
        let accessor = snake_case(&export);
        let shown = tidy(&parameters.to_string()).replace("::core::ffi::", "");
        code += &format!(
            "/// The type of {}.\n\
             pub type PFN_{export} = unsafe extern \"C\" fn({parameters}) {result};\n",
            link(&export)
        );
        accessors += &format!(
            "/// `{export}({})`\n///\n/// {PAGE}.\n#[doc(alias = \"{export}\")]\n\
             pub fn {accessor}(&self) -> Result<PFN_{export}, LoaderError> {{ \
             unsafe {{ self.function(\"{export}\") }} }}\n",
            shown.trim_end_matches(',')
        );
    }
    code += &format!("\n/// # The compiler's functions\nimpl Nvrtc {{\n{accessors}}}");
    GeneratedFile::rust("bindgen", "cuda-sys/src/nvrtc/generated.rs", &code)
}

/// A function's C name, which leads to its accessor.
fn link(export: &str) -> String {
    format!("[`{export}`](Nvrtc::{})", snake_case(export))
}

/// The doc comment of a type, made of names and links alone.
fn type_line(bindings: &syn::File, name: &str) -> String {
    let kind = Types::new(bindings).kind(name).unwrap_or("type");
    let users: Vec<_> = functions(bindings)
        .iter()
        .filter(|(_, signature)| names_in(signature).contains(name))
        .map(|(export, _)| link(export))
        .collect();
    let usage = match users.is_empty() {
        true => "which lies behind a handle".into(),
        false => format!("used by {}", some_of(&users)),
    };
    format!("/// The C {kind} `{name}`, {usage}. {PAGE}.\n")
}

/// `nvrtcGetPTXSize` gives `nvrtc_get_ptx_size`.
fn snake_case(name: &str) -> String {
    let letters = name.replace("OptiXIR", "OptixIr").into_bytes();
    let mut snake = String::new();
    for (index, letter) in letters.iter().enumerate() {
        let is_lower = |index: usize| letters.get(index).is_some_and(u8::is_ascii_lowercase);
        if letter.is_ascii_uppercase() && (is_lower(index.wrapping_sub(1)) || is_lower(index + 1)) {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase().into());
    }
    snake
}
