//! Turns the run-time compiler's declarations into types and accessors.

use anyhow::Result;
use quote::ToTokens;
use syn::Item;

use super::table::functions;
use crate::generated::GeneratedFile;

pub(super) fn render(bindings: &syn::File) -> Result<GeneratedFile> {
    let mut code = String::from("use super::Nvrtc;\nuse crate::LoaderError;\n\n");
    for item in &bindings.items {
        if !matches!(item, Item::ForeignMod(_)) {
            code += &format!("{}\n", item.to_token_stream());
        }
    }
    let mut accessors = String::new();
    for (export, signature) in functions(bindings) {
        let (parameters, result) = (
            signature.inputs.to_token_stream(),
            signature.output.to_token_stream(),
        );
        let accessor = snake_case(&export);
        code += &format!(
            "/// The type of `{export}`.\n\
             pub type PFN_{export} = unsafe extern \"C\" fn({parameters}) {result};\n"
        );
        accessors += &format!(
            "/// `{export}`.\n#[doc(alias = \"{export}\")]\n\
             pub fn {accessor}(&self) -> Result<PFN_{export}, LoaderError> {{ \
             unsafe {{ self.function(\"{export}\") }} }}\n"
        );
    }
    code += &format!("\nimpl Nvrtc {{\n{accessors}}}");
    GeneratedFile::rust("bindgen", "cuda-sys/src/nvrtc/generated.rs", &code)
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
