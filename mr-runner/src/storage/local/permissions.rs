//! Transfers the owner, group, mode and ACLs of an existing output directory to its replacement.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use mr_core::{IoContext, Result};
use rustix::fs::{XattrFlags, getxattr, removexattr, setxattr};
use rustix::io::Errno;

/// The extended attributes in which Linux exposes ACLs.
const ACL_ATTRIBUTES: &[&str] = match cfg!(target_os = "linux") {
    true => &["system.posix_acl_access", "system.posix_acl_default", "system.nfs4_acl"],
    false => &[],
};
/// `XATTR_SIZE_MAX` of Linux.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;
const OWNER_ACCESS: u32 = 0o700;

/// The attributes that control access to a file or directory.
#[derive(PartialEq)]
pub(crate) struct Permissions {
    owner: u32,
    group: u32,
    mode: u32,
    /// The value of each of [`ACL_ATTRIBUTES`], if it is set.
    acls: Vec<Option<Vec<u8>>>,
}

impl Permissions {
    pub fn read(path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        let mut buffer = vec![0; MAX_ATTRIBUTE_BYTES];
        let read_acl = |name: &&str| match getxattr(path, *name, &mut buffer[..]) {
            Ok(len) => Ok((len > 0).then(|| buffer[..len].to_vec())),
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
            Err(errno) => Err(errno),
        };
        let acls = ACL_ATTRIBUTES.iter().map(read_acl).collect::<Result<_, _>>()?;
        let mode = metadata.mode() & 0o7777;
        Ok(Self { owner: metadata.uid(), group: metadata.gid(), mode, acls })
    }

    /// Sets these attributes on `path`. Equal ones are not written, so a filesystem that cannot
    /// change them causes no error.
    pub fn apply(&self, path: &Path) -> Result {
        let current = Self::read(path).io_context("read the permissions of", path)?;
        if current == *self {
            return Ok(());
        }
        if current.group != self.group {
            let action = format!("keep the output's group {} for", self.group);
            chown(path, None, Some(self.group)).io_context(&action, path)?;
        }
        if current.owner != self.owner {
            match chown(path, Some(self.owner), None) {
                // Only a privileged user can transfer ownership.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                other => other.io_context("set the owner of", path)?,
            }
        }
        for ((name, acl), current_acl) in ACL_ATTRIBUTES.iter().zip(&self.acls).zip(&current.acls) {
            let result = match acl {
                _ if acl == current_acl => continue,
                Some(acl) => setxattr(path, *name, acl, XattrFlags::empty()),
                None => removexattr(path, *name),
            };
            result.map_err(io::Error::from).io_context("set the ACL of", path)?;
        }
        if (current.mode, &current.acls) != (self.mode, &self.acls) {
            set_mode(path, self.mode)?;
        }
        Ok(())
    }
}

fn set_mode(path: &Path, mode: u32) -> Result {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).io_context("set the mode of", path)
}

/// Gives the contents of a staging directory the permissions that they would have if they were
/// created in the existing output directory. Its methods take paths relative to both.
pub(crate) struct InheritedPermissions<'a> {
    /// `None` if the output directory does not exist.
    output: Option<&'a Path>,
    staging: &'a Path,
    /// Directories whose mode denies their owner access, which [`finish`](Self::finish) applies.
    deferred_modes: Vec<(PathBuf, u32)>,
}

impl<'a> InheritedPermissions<'a> {
    pub fn new(output: &'a Path, staging: &'a Path) -> Self {
        let output = Some(output).filter(|output| !matches!(output.try_exists(), Ok(false)));
        Self { output, staging, deferred_modes: Vec::new() }
    }

    /// Creates `directory`, with the permissions of the directory that it replaces, if any.
    pub fn create_directory(&mut self, directory: &Path) -> Result {
        let path = self.staging.join(directory);
        fs::create_dir_all(&path).io_context("create", &path)?;
        let Some(replaced) = self.output.map(|output| output.join(directory)) else {
            return Ok(());
        };
        let permissions = match Permissions::read(&replaced) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            other => other.io_context("read the permissions of", &replaced)?,
        };
        let mode = permissions.mode;
        Permissions { mode: mode | OWNER_ACCESS, ..permissions }.apply(&path)?;
        if mode & OWNER_ACCESS != OWNER_ACCESS {
            self.deferred_modes.push((path, mode));
        }
        Ok(())
    }

    /// The permissions that a new file in `directory` inherits. Parts need them set, because they
    /// are created in the scratch directory and linked. `None` if both inherit from one parent,
    /// which is not so if `is_foreign`: the parts are in the work directory of another output.
    pub fn probe_new_file(
        &self,
        directory: &Path,
        is_foreign: bool,
    ) -> Result<Option<Permissions>> {
        let path = self.staging.join(directory).join(".probe");
        let probe = || {
            File::create_new(&path)?;
            let permissions = Permissions::read(&path)?;
            fs::remove_file(&path).map(|()| permissions)
        };
        (self.output.is_some() || is_foreign)
            .then(|| probe().io_context("create", &path))
            .transpose()
    }

    /// Call this after the last file is created.
    pub fn finish(self) -> Result {
        self.deferred_modes.iter().rev().try_for_each(|(path, mode)| set_mode(path, *mode))
    }
}
