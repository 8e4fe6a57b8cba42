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

pub(super) struct Types(BTreeMap<String, Type>);

pub(super) fn names_in(tokens: &impl ToTokens) -> BTreeSet<String> {
    let text = tokens.to_token_stream().to_string();
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .map(Into::into)
        .collect()
}

impl Types {
    pub(super) fn new(bindings: &syn::File) -> Self {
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

    pub(super) fn kind(&self, name: &str) -> Option<&'static str> {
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

    /// The line of a helper, which leads to the nearest types that programs do write.
    fn helper_line(&self, name: &str) -> String {
        let mut level = BTreeSet::from([name]);
        let mut seen = level.clone();
        while !level.is_empty() {
            let outer = self.0.iter().filter(|(outer, known)| {
                level.iter().any(|inner| known.parts.contains(*inner)) && seen.insert(outer)
            });
            level = outer.map(|(outer, _)| &**outer).collect();
            let named = level.iter().filter(|outer| !self.is_helper(outer));
            let links: Vec<_> = named
                .map(|outer| format!("[`{outer}`](crate::{outer})"))
                .collect();
            if !links.is_empty() {
                return match name.contains("__bindgen") {
                    true => format!("An unnamed member of {}.", some_of(&links)),
                    false => format!(
                        "The C name `{name}`, which lies behind {}.",
                        some_of(&links)
                    ),
                };
            }
        }
        format!("The C name `{name}`, which no other type uses.")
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

pub(super) fn some_of(links: &[String]) -> String {
    match links.len().saturating_sub(MOST_NAMED) {
        0 => links.join(", "),
        more => format!("{} and {more} more", links[..MOST_NAMED].join(", ")),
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
            "Names that programs seldom write: C tags, versioned names and unnamed members",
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
            modules[helpers].2 += &entry(name, &types.helper_line(name));
            continue;
        }
        let what = format!("The C {} `{name}`", types.kind(name).unwrap_or("type"));
        if functions.iter().all(|function| function.returns(name)) {
            let line = format!("{what}, which every function returns. {reference}.");
            modules[0].2 += &entry(name, &line);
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
        let mut users = users.clone();
        users.sort_by_key(|function| Some(function.topic) != home);
        let links: Vec<_> = users.iter().map(|function| function.link()).collect();
        let line = match all.iter().map(|function| function.since).min() {
            Some(since) => format!(
                "{what}, {how} {}. Since CUDA {}. {reference}.",
                some_of(&links),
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
    let mut index = String::from("| Topic | Contents |\n|---|---|\n");
    for (topic, (module, title, entries)) in modules.iter().enumerate() {
        code += &format!("/// {title}.\n");
        let mut own: Vec<_> = functions
            .iter()
            .filter(|function| function.topic == topic)
            .collect();
        own.sort_by_key(|function| &function.row.export);
        if !own.is_empty() {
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
        if topic != helpers {
            index += &format!("| [`{module}`](topics::{module}) | {title} |\n");
        }
    }
    Ok([
        GeneratedFile::rust("bindgen", "cuda-sys/src/generated/topics.rs", &code)?,
        GeneratedFile {
            path: "cuda-sys/src/generated/topics.md".into(),
            text: index,
        },
    ])
}
