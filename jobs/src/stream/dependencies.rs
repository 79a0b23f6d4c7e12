//! The files that a job's commands name. If one is edited, a resumed run repeats all tasks.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::Stream;
use super::shell::Script;

/// Extensions of scripts that may import other scripts from their own directory.
const SCRIPT_EXTENSIONS: [&str; 10] =
    ["py", "rb", "pl", "pm", "js", "mjs", "sh", "R", "php", "lua"];

impl Stream {
    /// The paths that the commands' words could name, directly or through `PATH`, and the scripts
    /// beside those. Most do not exist.
    pub(super) fn list_dependencies(&self) -> Vec<PathBuf> {
        let search_path = self.get_variable("PATH").unwrap_or_default();
        let commands = [Some(&self.mapper), self.combiner.as_ref(), self.reducer.as_ref()];
        let words = commands.into_iter().flatten().flat_map(|text| Script::parse(text).words);
        let mut paths = BTreeSet::new();
        for word in words {
            let word = self.expand_variables(word).replace(['\'', '"', '\\'], "");
            // A word may be `--config=PATH`, or a whole command as in `sh -c 'awk -f PATH'`.
            let parts = word.split(|c: char| c.is_whitespace() || "=,;&|<>()`".contains(c));
            for name in parts.chain([&*word]).filter(|name| !name.is_empty()) {
                paths.insert(PathBuf::from(name));
                if !name.contains('/') {
                    let mut candidates = env::split_paths(&search_path).map(|it| it.join(name));
                    paths.extend(candidates.find(|path| path.is_file()));
                }
            }
        }
        let modules: Vec<_> = paths.iter().flat_map(|path| list_sibling_scripts(path)).collect();
        paths.extend(modules);
        // With `--files`, a relative path names a shipped file, which the cache tracks.
        paths.into_iter().filter(|path| self.files.is_empty() || path.is_absolute()).collect()
    }

    /// The value of an environment variable as the commands see it.
    pub(super) fn get_variable(&self, name: &str) -> Option<OsString> {
        let overridden = self.environment.iter().rfind(|(other, _)| other == name);
        overridden.map(|(_, value)| value.into()).or_else(|| env::var_os(name))
    }

    /// Replaces `$NAME`, `${NAME}` and a leading `~/` in `word`.
    fn expand_variables(&self, word: &str) -> String {
        let word = word.strip_prefix("~/").map_or(word.to_owned(), |rest| format!("$HOME/{rest}"));
        let mut parts = word.split('$');
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let part = part.trim_prefix('{');
            let rest = part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
            let value = self.get_variable(&part[..part.len() - rest.len()]).unwrap_or_default();
            expanded.extend([&value.to_string_lossy(), rest.trim_prefix('}')]);
        }
        expanded
    }
}

/// Lists the scripts in the directory of `path`, if `path` is a script.
fn list_sibling_scripts(path: &Path) -> Vec<PathBuf> {
    let is_script = |path: &Path| {
        path.extension().is_some_and(|actual| SCRIPT_EXTENSIONS.iter().any(|it| actual == *it))
    };
    if !is_script(path) || !path.is_file() {
        return Vec::new();
    }
    // A directory that cannot be listed does not prevent the script from running.
    let entries = fs::read_dir(path.with_file_name(".")).into_iter().flatten().flatten();
    let siblings = entries.map(|entry| path.with_file_name(entry.file_name()));
    siblings.filter(|it| is_script(it) && it.is_file() && fs::File::open(it).is_ok()).collect()
}
