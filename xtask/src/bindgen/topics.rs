//! The module `topics`, in which a reader finds each function and type with a line about it.
//!
//! The lines are made of names, versions and links alone: the headers' comments are NVIDIA's text.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use quote::ToTokens;
use syn::Item;

use super::groups::{Groups, page};
use super::ledger::split_variant;
use super::table::Function;
use super::version_text;
use crate::generated::GeneratedFile;

/// How many functions or types a line names.
const MOST_NAMED: usize = 3;

struct Type {
    kind: &'static str,
    /// For another name of a type, that type.
    target: Option<String>,
    /// The names in its definition.
    parts: BTreeSet<String>,
}

struct Types(BTreeMap<String, Type>);

pub(super) fn names_in(tokens: &impl ToTokens) -> BTreeSet<String> {
    let text = tokens.to_token_stream().to_string();
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .map(Into::into)
        .collect()
}

impl Types {
    fn new(bindings: &syn::File) -> Self {
        let mut types = BTreeMap::new();
        for item in &bindings.items {
            let (name, kind, target) = match item {
                Item::Struct(item) if matches!(item.fields, syn::Fields::Unnamed(_)) => {
                    (&item.ident, "enum", None)
                }
                Item::Struct(item) => (&item.ident, "struct", None),
                Item::Union(item) => (&item.ident, "union", None),
                Item::Type(item) => match &*item.ty {
                    syn::Type::Ptr(_) => (&item.ident, "handle", None),
                    syn::Type::Path(path) if names_in(path).contains("fn") => {
                        (&item.ident, "callback", None)
                    }
                    other => (
                        &item.ident,
                        "integer",
                        Some(other.to_token_stream().to_string()),
                    ),
                },
                Item::Use(syn::ItemUse {
                    tree: syn::UseTree::Path(path),
                    ..
                }) => match &*path.tree {
                    syn::UseTree::Rename(names) => {
                        (&names.rename, "enum", Some(names.ident.to_string()))
                    }
                    _ => continue,
                },
                _ => continue,
            };
            let mut parts = names_in(item);
            parts.remove(&name.to_string());
            types.insert(
                name.to_string(),
                Type {
                    kind,
                    target,
                    parts,
                },
            );
        }
        Self(types)
    }

    fn kind(&self, name: &str) -> Option<&'static str> {
        let known = self.0.get(name)?;
        let of_target = known.target.as_deref().and_then(|target| self.kind(target));
        Some(of_target.unwrap_or(known.kind))
    }

    /// Whether programs have no need to write it: bindgen made it up, or it has a better name.
    fn is_helper(&self, name: &str) -> bool {
        let is_tag = ["_st", "_enum", "_union"]
            .iter()
            .any(|suffix| name.ends_with(suffix));
        let is_latest_variant = |alias: &Type| alias.target.as_deref() == Some(name);
        let (base, _) = split_variant(name);
        is_tag
            || name.contains("__bindgen")
            || (base != name && self.0.get(base).is_some_and(is_latest_variant))
    }

    /// The names, and all the types that their definitions lead to.
    fn reached_from<'a>(&'a self, names: &'a BTreeSet<String>) -> BTreeSet<&'a str> {
        let (mut reached, mut unvisited) = (BTreeSet::new(), Vec::from_iter(names));
        while let Some(name) = unvisited.pop() {
            if let Some(known) = self.0.get(name)
                && reached.insert(&**name)
            {
                unvisited.extend(&known.parts);
            }
        }
        reached
    }
}

fn some_of(functions: &[&Function]) -> String {
    let links: Vec<_> = functions
        .iter()
        .take(MOST_NAMED)
        .map(|function| function.link())
        .collect();
    match functions.len().saturating_sub(MOST_NAMED) {
        0 => links.join(", "),
        more => format!("{} and {more} more", links.join(", ")),
    }
}

fn entry(name: &str, line: &str) -> String {
    format!("/// {line}\npub use crate::generated::{name};\n")
}

pub(super) fn render(
    bindings: &syn::File,
    constants: &[String],
    functions: &[Function],
    groups: &Groups,
) -> Result<[GeneratedFile; 2]> {
    let types = Types::new(bindings);
    let mut modules: Vec<_> = groups
        .topics
        .iter()
        .map(|topic| (&*topic.module, &*topic.title, String::new()))
        .collect();
    let rest = modules.len();
    modules.extend([
        (
            "other_types",
            "Flags and other types that no function names in its signature",
            String::new(),
        ),
        ("constants", "The macros of the headers", String::new()),
        ("signatures", "The type of each function", String::new()),
        (
            "helpers",
            "The tags and versioned names behind the types, and their unnamed members",
            String::new(),
        ),
    ]);
    let [other_types, macros, signatures, helpers] = [0, 1, 2, 3].map(|index| rest + index);
    let reference = format!("[NVIDIA's page]({})", page("TYPES"));

    let reached: Vec<_> = functions
        .iter()
        .map(|function| types.reached_from(&function.names))
        .collect();
    for name in types.0.keys() {
        if types.is_helper(name) {
            modules[helpers].2 += &entry(name, "Lies behind a type of another topic.");
            continue;
        }
        let direct: Vec<_> = functions
            .iter()
            .filter(|function| function.names.contains(name))
            .collect();
        let all = functions
            .iter()
            .zip(&reached)
            .filter(|(_, reached)| reached.contains(&**name));
        let all: Vec<_> = all.map(|(function, _)| function).collect();
        let what = format!("The C {} `{name}`", types.kind(name).unwrap_or("type"));
        let (users, how) = if direct.is_empty() {
            (&all, "inside an argument of")
        } else {
            (&direct, "used by")
        };
        // It goes to the topic that uses it most.
        let home = users
            .iter()
            .map(|function| function.topic)
            .max_by_key(|&topic| {
                (
                    users
                        .iter()
                        .filter(|function| function.topic == topic)
                        .count(),
                    usize::MAX - topic,
                )
            });
        let line = match all.iter().map(|function| function.since).min() {
            Some(since) => format!(
                "{what}, {how} {}. Since CUDA {}. {reference}.",
                some_of(users),
                version_text(since)
            ),
            None => format!("{what}. {reference}."),
        };
        modules[home.unwrap_or(other_types)].2 += &entry(name, &line);
    }
    for name in constants {
        modules[macros].2 += &entry(name, &format!("The C macro `{name}`. {reference}."));
    }
    for function in functions {
        modules[signatures].2 +=
            &format!("pub use crate::generated::{};\n", function.row.pointer_type);
    }

    let mut code = String::from(
        "//! The functions and types by topic. Each type is also at the crate's root.\n\n",
    );
    let mut index = String::from("| Topic | Has |\n|---|---|\n");
    for (topic, (module, title, entries)) in modules.iter().enumerate() {
        code += &format!("/// {title}.\n");
        let mut own = functions
            .iter()
            .filter(|function| function.topic == topic)
            .peekable();
        if own.peek().is_some() {
            code += "///\n/// | Function | Arguments | Since CUDA |\n/// |---|---|---|\n";
        }
        for function in own {
            let names = function
                .parameters
                .iter()
                .map(|parameter| parameter.split(':').next().unwrap_or(""));
            let names = names.collect::<Vec<_>>().join(", ");
            code += &format!(
                "/// | {} | {names} | {} |\n",
                function.link(),
                version_text(function.since)
            );
        }
        code += &format!("pub mod {module} {{\n{entries}}}\n\n");
        index += &format!("| [`{module}`](topics::{module}) | {title} |\n");
    }
    Ok([
        GeneratedFile::rust("bindgen", "cuda-sys/src/generated/topics.rs", &code)?,
        GeneratedFile {
            path: "cuda-sys/src/generated/topics.md".into(),
            text: index,
        },
    ])
}
