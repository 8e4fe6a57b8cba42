//! The names of the accessors. Rows are only ever added, so that an accessor keeps its ABI.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Result, bail};

use crate::generated::GeneratedFile;
use crate::shell;

const PATH: &str = "xtask/bindgen/accessors.tsv";

pub(crate) struct Row {
    pub(crate) accessor: String,
    pub(crate) pointer_type: String,
    pub(crate) export: String,
}

pub(crate) struct Ledger {
    pub(crate) rows: Vec<Row>,
}

impl Ledger {
    pub(crate) fn read() -> Result<Self> {
        let text = fs::read_to_string(shell::workspace_root().join(PATH))?;
        let rows = text.lines().skip(1).map(|line| {
            let [accessor, pointer_type, export] = line.split('\t').collect::<Vec<_>>()[..] else {
                bail!("{PATH}: expected three columns in {line:?}");
            };
            Ok(Row {
                accessor: accessor.into(),
                pointer_type: pointer_type.into(),
                export: export.into(),
            })
        });
        let rows = rows.collect::<Result<_>>()?;
        Ok(Self { rows })
    }

    /// Adds a row for each new export. The first variant of a function gets its bare name,
    /// and later ones carry their version.
    pub(super) fn extended<T>(mut self, exports: &BTreeMap<String, T>) -> Self {
        for export in exports.keys() {
            if self.rows.iter().any(|row| &row.export == export) {
                continue;
            }
            let (base, variant) = split_variant(export);
            let mut accessor = snake_case(base);
            let mut pointer_type = format!("PFN_{base}");
            if self.rows.iter().any(|row| row.accessor == accessor) {
                accessor += &format!("_v{variant}");
                pointer_type += &format!("V{variant}");
            }
            self.rows.push(Row {
                accessor,
                pointer_type,
                export: export.clone(),
            });
        }
        self
    }

    pub(super) fn render(&self) -> GeneratedFile {
        let mut text = String::from("accessor\tpointer_type\texport\n");
        for row in &self.rows {
            text += &format!("{}\t{}\t{}\n", row.accessor, row.pointer_type, row.export);
        }
        let path = PATH.into();
        GeneratedFile { path, text }
    }
}

/// `cuCtxCreate_v4` is variant 4 of `cuCtxCreate`.
pub(crate) fn split_variant(export: &str) -> (&str, usize) {
    let split = export.rsplit_once("_v");
    let versioned = split.and_then(|(base, variant)| Some((base, variant.parse().ok()?)));
    versioned.unwrap_or((export, 1))
}

/// Words that the rule of capital letters would cut wrongly.
const WORDS: &[&str] = &[
    "AtoA",
    "AtoD",
    "AtoH",
    "DtoA",
    "DtoD",
    "DtoH",
    "HtoA",
    "HtoD",
    "D2D16",
    "D2D32",
    "D2D8",
    "D3D10",
    "D3D11",
    "D3D9",
    "D16",
    "D32",
    "D8",
    "2D",
    "3D",
    "P2P",
    "Im2col",
    "GPUDirect",
    "SMem",
    "L2",
    "1D",
    "Direct3D",
];

fn snake_case(mut name: &str) -> String {
    let mut words = Vec::new();
    while !name.is_empty() {
        let known = WORDS.iter().find(|word| name.starts_with(**word));
        let length = known.map_or_else(|| word_length(name), |word| word.len());
        words.push(name[..length].to_lowercase());
        name = name[length..].trim_start_matches('_');
    }
    words.join("_")
}

fn word_length(name: &str) -> usize {
    let run =
        |from: usize, class: fn(&u8) -> bool| name.bytes().skip(from).take_while(class).count();
    let capitals = run(0, u8::is_ascii_uppercase);
    let lower = run(capitals, u8::is_ascii_lowercase);
    match (capitals, lower) {
        (0, 0) => run(0, u8::is_ascii_digit).max(1),
        // An acronym ends before the capital that starts the next word.
        (2.., 1..) => capitals - 1,
        _ => capitals + lower,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_naming_rule_gives_every_accessor_of_the_ledger() {
        for row in Ledger::read().unwrap().rows {
            let rule = snake_case(split_variant(&row.export).0);
            assert_eq!(split_variant(&row.accessor).0, rule);
        }
    }

    #[test]
    fn a_newer_variant_never_takes_an_existing_accessor() {
        let exports = BTreeMap::from([("cuMemAlloc_v3".to_owned(), ())]);
        let rows = Ledger::read().unwrap().extended(&exports).rows;
        let export_of = |name| &rows.iter().find(|row| row.accessor == name).unwrap().export;
        assert_eq!(export_of("cu_mem_alloc"), "cuMemAlloc_v2");
        assert_eq!(export_of("cu_mem_alloc_v3"), "cuMemAlloc_v3");
    }
}
