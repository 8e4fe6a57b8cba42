//! Runs the program on the seeded model in `tiny/`, on a GPU or on the emulator that
//! `CUDA_DRIVER_LIBRARY` names. `tests/interop/seeded_gpt2.py` of the main workspace wrote that
//! folder, and the results that transformers gets from it.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

/// A copy of the model that a test may change.
struct Tiny {
    folder: TempDir,
    expected: Value,
}

impl Tiny {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for file in fs::read_dir("tests/tiny").unwrap().map(Result::unwrap) {
            fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        }
        let expected = read_json(&folder.path().join("expected.json"));
        Self { folder, expected }
    }

    fn with_config(key: &str, value: Value) -> Self {
        let tiny = Self::new();
        let path = tiny.folder.path().join("config.json");
        let mut config = read_json(&path);
        config[key] = value;
        fs::write(path, config.to_string()).unwrap();
        tiny
    }

    fn prompt(&self) -> &str {
        self.expected["prompt"].as_str().unwrap()
    }

    fn tokens(&self, dtype: &str) -> &[Value] {
        self.expected[dtype]["tokens"].as_array().unwrap()
    }

    fn run(&self, arguments: &[&str]) -> Output {
        let mut program = Command::new(env!("CARGO_BIN_EXE_gpt2"));
        program.env("CUDA_EMULATOR_RACE_CHECKS", "1");
        program
            .arg(self.folder.path())
            .args(arguments)
            .output()
            .unwrap()
    }

    /// The text, and the new tokens.
    fn generate(&self, dtype: &str) -> (String, Vec<Value>) {
        let output = self.run(&[self.prompt(), &self.tokens(dtype).len().to_string(), dtype]);
        let report = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{report}");
        // The emulator prints a line for each race or other mistake.
        let [tokens, memory] = report.lines().collect::<Vec<_>>()[..] else {
            panic!("{report}");
        };
        assert!(memory.starts_with("peak device memory: 0."), "{memory}");
        let tokens = serde_json::from_str(tokens.strip_prefix("new tokens: ").unwrap());
        (String::from_utf8(output.stdout).unwrap(), tokens.unwrap())
    }

    #[track_caller]
    fn refuses(&self, arguments: &[&str], cause: &str) {
        let output = self.run(arguments);
        let report = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{report}");
        assert!(report.contains(cause), "{report}");
    }
}

fn read_json(path: &Path) -> Value {
    fs::read_to_string(path).unwrap().parse().unwrap()
}

#[test]
fn tokens_and_text_equal_those_of_transformers() {
    let tiny = Tiny::new();
    assert_ne!(tiny.tokens("f32"), tiny.tokens("bf16"));
    for dtype in ["f32", "bf16"] {
        let (text, tokens) = tiny.generate(dtype);
        assert_eq!(tokens, tiny.tokens(dtype), "{dtype}");
        assert_eq!(
            text.strip_suffix('\n'),
            tiny.expected[dtype]["text"].as_str()
        );
    }
}

#[test]
fn names_need_no_prefix_and_the_end_token_stops_it() {
    let expected = Tiny::new().tokens("f32")[..3].to_vec();
    let tiny = Tiny::with_config("eos_token_id", expected[2].clone());
    let path = tiny.folder.path().join("model.safetensors");
    let mut file = fs::read(&path).unwrap();
    let len = u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
    let header = &mut file[8..][..len];
    let renamed = str::from_utf8(header).unwrap().replace("transformer.", "");
    header.copy_from_slice(format!("{renamed:len$}").as_bytes());
    fs::write(path, file).unwrap();
    assert_eq!(tiny.generate("f32").1, expected);
}

#[test]
fn bad_arguments_are_refused() {
    let tiny = Tiny::new();
    tiny.refuses(&[], "usage:");
    tiny.refuses(&[""], "the prompt is empty");
    tiny.refuses(&[&"a ".repeat(500)], "context of 80");
    tiny.refuses(&["a", "80"], "context of 80");
    tiny.refuses(&["a", &usize::MAX.to_string()], "context of 80");
    tiny.refuses(&["a", "0"], "a number above 0");
    tiny.refuses(&["a", "1", "f64"], "f32 or bf16");
}

#[test]
fn a_missing_or_broken_file_is_named() {
    for name in ["config.json", "tokenizer.json", "model.safetensors"] {
        let tiny = Tiny::new();
        fs::write(tiny.folder.path().join(name), "{").unwrap();
        tiny.refuses(&["a"], name);
        fs::remove_file(tiny.folder.path().join(name)).unwrap();
        tiny.refuses(&["a"], name.trim_start_matches("model"));
    }
}

#[test]
fn a_config_that_does_not_fit_is_refused() {
    for (key, value, cause) in [
        ("model_type", json!("llama"), "\"llama\", not \"gpt2\""),
        ("activation_function", json!("relu"), "is \"relu\""),
        ("n_head", json!(0), "multiple of `n_head`"),
        ("n_head", json!(5), "multiple of `n_head`"),
        ("n_embd", json!(3u64 << 62), "config.json implies"),
        ("n_layer", json!(u64::MAX), "h.2.ln_1.weight"),
        ("vocab_size", json!(1), "not in the model's vocabulary"),
    ] {
        Tiny::with_config(key, value).refuses(&["a"], cause);
    }
}
