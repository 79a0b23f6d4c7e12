//! The part of the process's environment on which a job's result may depend.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use mr_core::Result;

use crate::storage::metadata_file;

/// Variables that identify a terminal, a login or a scheduler's allocation, and so differ between
/// a run and its resumption. A trailing `*` matches any suffix.
#[rustfmt::skip]
const SESSION_VARIABLES: [&str; 36] = [
    "_", "OLDPWD", "SHLVL", "PS1", "COLUMNS", "LINES", "TERM", "TERM_*", "COLORTERM", "LS_COLORS",
    "GPG_TTY", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "WINDOW", "WINDOWID", "STY", "TMUX*",
    "SSH_*", "XDG_SESSION_*", "DBUS_*", "GNOME_TERMINAL_*", "VSCODE_*", "INVOCATION_ID",
    "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", "KRB5CCNAME", "HOSTNAME", "TMPDIR", "SLURM*", "SRUN_*",
    "PBS_*", "LSB_*", "PMI_*", "PMIX_*", "KUBERNETES_*",
];

/// Hashes the names and values of `variables`, except for those of the session.
pub fn fingerprint_variables(variables: impl Iterator<Item = (OsString, OsString)>) -> Result<u64> {
    let variables = variables.map(|(name, value)| (name.into_vec(), value.into_vec()));
    let sorted: BTreeMap<_, _> = variables.filter(|(name, _)| !is_session_variable(name)).collect();
    metadata_file::compute_fingerprint(0, &Vec::from_iter(sorted))
}

fn is_session_variable(name: &[u8]) -> bool {
    SESSION_VARIABLES.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix.as_bytes()),
        None => name == pattern.as_bytes(),
    })
}
