//! The topic of each function, from the names of the documentation groups in the headers.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, bail};

use super::headers::Headers;
use super::ledger::split_variant;
use super::versions::FAMILIES;
use crate::shell;

const PATH: &str = "xtask/bindgen/topics.tsv";

pub(super) struct Topic {
    pub(super) module: String,
    pub(super) title: String,
    groups: Vec<String>,
}

pub(super) struct Groups {
    pub(super) topics: Vec<Topic>,
    by_function: BTreeMap<String, String>,
}

/// The address of NVIDIA's page for a group.
pub(super) fn page(group: &str) -> String {
    let group = group.replace('_', "__");
    format!("https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__{group}.html")
}

impl Groups {
    pub(super) fn read(headers: &Headers) -> Result<Self> {
        let table = fs::read_to_string(shell::workspace_root().join(PATH))?;
        let topics = table.lines().skip(1).map(|line| {
            let [module, title, groups] = line.split('\t').collect::<Vec<_>>()[..] else {
                bail!("{PATH}: expected three columns in {line:?}");
            };
            let groups = groups.split(' ').map(Into::into).collect();
            Ok(Topic {
                module: module.into(),
                title: title.into(),
                groups,
            })
        });
        let mut by_function = BTreeMap::new();
        for family in FAMILIES {
            let text = headers.read(&format!("cuda{family}.h"))?;
            let words: Vec<_> = text
                .split(|c: char| c.is_whitespace() || c == '(')
                .filter(|word| !word.is_empty())
                .collect();
            let mut group = "";
            for pair in words.windows(2) {
                match *pair {
                    ["\\defgroup" | "\\addtogroup", name] => {
                        group = name.trim_start_matches("CUDA_")
                    }
                    // Superseded variants are declared again at the end, outside any group.
                    ["CUDAAPI", name] => drop(
                        by_function
                            .entry(split_variant(name).0.to_owned())
                            .or_insert_with(|| group.to_owned()),
                    ),
                    _ => {}
                }
            }
        }
        Ok(Self {
            topics: topics.collect::<Result<_>>()?,
            by_function,
        })
    }

    /// The index of the export's topic, and its group.
    pub(super) fn of(&self, export: &str) -> Result<(usize, &str)> {
        // A macro may give a declaration a longer name, as it does `cuGraphInstantiate`.
        let mut known = self.by_function.iter().rev();
        let group = known
            .find(|(name, _)| export.starts_with(*name))
            .map(|(_, group)| group);
        let group = group.with_context(|| format!("no header has {export} in a group"))?;
        let topic = self
            .topics
            .iter()
            .position(|topic| topic.groups.contains(group));
        Ok((
            topic.with_context(|| format!("add the group {group} to {PATH}"))?,
            group,
        ))
    }
}
