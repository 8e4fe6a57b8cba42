//! The message for a kernel's name that its module or library does not have.

use std::cmp::Reverse;

use super::explained;
use crate::base::error::{Error, Result};
use crate::base::status::Status;

/// A library may have thousands of kernels.
const MOST_LISTED: usize = 12;

/// Adds the name to the error of its lookup. If it was not found, also the names that exist, where
/// the driver can list them.
pub(super) fn explain(
    error: Error,
    name: &str,
    all: impl FnOnce() -> Result<Vec<String>>,
) -> Error {
    let is_unknown = error.status() == Some(Status::NotFound);
    explained(error, || match is_unknown.then(all) {
        Some(Ok(all)) => format!("kernel `{name}`; {}", alternatives(name, all)),
        _ => format!("kernel `{name}`"),
    })
}

fn alternatives(name: &str, mut all: Vec<String>) -> String {
    // A mangled name holds each identifier behind its length: `scale` becomes `_Z5scalePf`.
    let path = name.split(['<', '(']).next().unwrap_or(name);
    let identifier = path.rsplit("::").next().unwrap_or(path);
    let part = format!("{}{identifier}", identifier.len());
    let is_mangled_form = |other: &String| other.starts_with("_Z") && other.contains(&part);
    let shared = |other: &str| {
        other
            .bytes()
            .zip(name.bytes())
            .take_while(|(a, b)| a == b)
            .count()
    };
    let distance = |other: &String| (!is_mangled_form(other), Reverse(shared(other)));
    all.sort_unstable_by(|a, b| (distance(a), a).cmp(&(distance(b), b)));

    let listed: Vec<_> = all
        .iter()
        .take(MOST_LISTED)
        .map(|name| format!("`{name}`"))
        .collect();
    let mut text = match all.len() {
        0 => {
            return "there are no kernels, and a template makes none until it is instantiated"
                .into();
        }
        _ => format!("there are: {}", listed.join(", ")),
    };
    if all.len() > MOST_LISTED {
        text += &format!(" and {} more", all.len() - MOST_LISTED);
    }
    if is_mangled_form(&all[0]) {
        text +=
            "; C++ has mangled its name, so declare it `extern \"C\"`, or use the first of these";
    }
    text
}
