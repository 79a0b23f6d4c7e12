//! Enforces the import order that docs/architecture.md describes. Test code is exempt.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use walkdir::WalkDir;

/// A module may import only modules that come after it.
const RUNNER_LAYERS: &str = "testing cli api operators driver executor task plan runtime \
                             checkpoint sink shuffle report memory storage sys";
const CORE_LAYERS: &str =
    "format api output row schema counters number codec simd error serde_support";

/// Splits `source` into identifiers and single punctuation characters, without line comments and
/// without the trailing test module.
fn tokenize(source: &str) -> Vec<&str> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let is_punctuation = |character: char| !character.is_alphanumeric() && character != '_';
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let pieces = lines.flat_map(|line| line.split_inclusive(is_punctuation));
    let tokens = pieces.flat_map(|piece| {
        <[_; 2]>::from(piece.split_at(piece.find(is_punctuation).unwrap_or(piece.len())))
    });
    tokens.filter(|token| !token.trim().is_empty()).collect()
}

/// Returns the first segment of each path in the use tree that `tokens` starts with.
fn list_first_segments<'t>(tokens: &[&'t str]) -> Vec<&'t str> {
    if tokens[0] != "{" {
        return vec![tokens[0]];
    }
    let (mut segments, mut depth) = (Vec::new(), 0);
    for &[token, next] in tokens.array_windows() {
        depth += i32::from(token == "{") - i32::from(token == "}");
        match (depth, token) {
            (0, _) => break,
            (1, "{" | ",") if next != "}" => segments.push(next),
            _ => {}
        }
    }
    segments
}

/// Returns the names at the crate root that a module at `depth` refers to.
fn list_root_references(source: &str, depth: usize) -> Vec<&str> {
    let tokens = tokenize(source);
    let prefixes = [vec!["crate", ":", ":"], ["super", ":", ":"].repeat(depth)];
    let suffixes = (0..tokens.len()).map(|start| &tokens[start..]);
    let paths =
        suffixes.filter_map(|rest| prefixes.iter().find_map(|it| rest.strip_prefix(&it[..])));
    paths.flat_map(list_first_segments).collect()
}

/// Maps each name that `lib.rs` re-exports to the top-level module that defines it.
fn map_reexports<'s>(root_source: &'s str, layers: &[&str]) -> HashMap<&'s str, &'s str> {
    let (mut modules, mut module, mut previous) = (HashMap::new(), None, "");
    for token in tokenize(root_source) {
        if token == ";" {
            module = None;
        } else if previous != ":" && layers.contains(&token) {
            module = Some(token);
        } else if let Some(module) = module {
            modules.insert(token, module);
        }
        previous = token;
    }
    modules
}

fn find_violations(source_directory: &str, layers: &str) -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(source_directory);
    let layers: Vec<_> = layers.split_whitespace().collect();
    let root_source = fs::read_to_string(root.join("lib.rs")).unwrap();
    let reexports = map_reexports(&root_source, &layers);
    let find_layer = |module: &str| layers.iter().position(|layer| *layer == module);

    let mut violations = Vec::new();
    for entry in WalkDir::new(&root).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        let relative_path = path.strip_prefix(&root).unwrap().to_str().unwrap();
        let Some(module_path) = relative_path.strip_suffix(".rs") else { continue };
        let segments: Vec<_> = module_path.split('/').filter(|it| *it != "mod").collect();
        if segments.contains(&"tests") || ["lib", "internals"].contains(&segments[0]) {
            continue;
        }
        let layer = find_layer(segments[0]).unwrap_or_else(|| panic!("{module_path} has no layer"));
        for name in list_root_references(&fs::read_to_string(&path).unwrap(), segments.len()) {
            let imported_layer = find_layer(name).or_else(|| find_layer(reexports.get(name)?));
            if imported_layer.is_some_and(|imported| imported < layer) {
                violations.push(format!("{relative_path} imports {name}"));
            }
        }
    }
    violations
}

#[test]
fn runner_modules_import_only_lower_layers() {
    assert_eq!(find_violations("src", RUNNER_LAYERS), [""; 0]);
}

#[test]
fn core_modules_import_only_lower_layers() {
    assert_eq!(find_violations("../mr-core/src", CORE_LAYERS), [""; 0]);
}

#[test]
fn references_are_found_in_every_form_of_path() {
    let source = "use crate::{a::{x, y}, b,};\n// crate::z\nuse super::w;\n\
                  fn f() { crate::c::g(super::super::d::H) }";
    assert_eq!(list_root_references(source, 2), ["a", "b", "c", "d"]);
    let reexports = map_reexports("pub use a::x::{One, Two};\npub use other::Three;", &["a"]);
    assert_eq!((reexports.get("Two"), reexports.get("Three")), (Some(&"a"), None));
}
