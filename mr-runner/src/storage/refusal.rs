//! The errors with which every committer refuses a destination.

use std::fmt::Display;
use std::path::Path;

use mr_core::{Error, Setting, message};

/// Why a run may not publish at a destination.
pub enum Refusal<'a> {
    /// A directory is expected.
    IsFile,
    /// A file is expected.
    IsNotFile,
    /// The directory has files and no manifest, for this reason.
    IsNotOutput(&'a dyn Display),
    HasOutput,
    HasFile,
    /// The output has a file at this path that its manifest does not list.
    HasUnlistedFile(&'a Path),
}

impl Refusal<'_> {
    pub fn into_error(self, output: &Path) -> Error {
        let (output, overwrite) = (output.display(), Setting::Overwrite.enable());
        Error::new(match self {
            Self::IsFile => {
                message!("{output} is a file, and an output is a directory; choose another name")
            }
            Self::IsNotFile => {
                message!("{output} is not a regular file, which {} needs", Setting::SingleFile)
            }
            Self::IsNotOutput(cause) => message!(
                "{output} is neither empty nor a job's output, so it is left alone ({cause})"
            ),
            Self::HasOutput => message!(
                "{output} already holds an output; {} to replace it, or {} to extend it",
                overwrite,
                Setting::Append.enable()
            ),
            Self::HasFile => message!("{output} already exists; {} to replace it", overwrite),
            Self::HasUnlistedFile(path) => {
                let path = path.display();
                message!("cannot overwrite {output}: no job wrote {path}; move it first")
            }
        })
    }
}
