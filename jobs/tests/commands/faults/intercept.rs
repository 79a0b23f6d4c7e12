//! Stops `mr` at each system call on a file, and lets the test choose its result.
//!
//! A seccomp filter forwards the calls. It covers every thread, also where the C library is
//! bypassed, and needs neither privileges nor a hook in the program.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::process::{Command, Output};
use std::sync::mpsc;
use std::{io, mem, thread};

use libc::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Open,
    Read,
    Write,
    Sync,
    Rename,
    /// A rename that swaps two names.
    Exchange,
    Link,
    MakeDirectory,
    Remove,
    Lock,
}

/// An intercepted system call that has not executed yet.
#[derive(Clone, Debug)]
pub struct Call {
    pub kind: Kind,
    /// The path, or the destination if the call has two.
    pub path: String,
    thread: pid_t,
}

impl Call {
    pub fn is(&self, kind: Kind, part_of_path: &str) -> bool {
        self.kind == kind && self.path.contains(part_of_path)
    }

    /// A number from the calling process's `/proc/PID/status`.
    pub fn read_status_field(&self, name: &str) -> i32 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.thread)).unwrap();
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// Sends a signal to the calling process.
    pub fn send_signal(&self, signal: c_int) {
        // SAFETY: no memory is involved.
        assert_eq!(unsafe { kill(self.read_status_field("Tgid"), signal) }, 0);
    }
}

/// The action that the test takes on an intercepted call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultAction {
    Continue,
    Fail(c_int),
    Kill,
    /// The call never returns, as on an unresponsive file server.
    Hang,
}

/// The index of the argument that identifies a call's file.
#[derive(Clone, Copy)]
enum Target {
    Descriptor(usize),
    Path(usize),
}

const CALLS: &[(c_long, Kind, Target)] = &[
    (SYS_openat, Kind::Open, Target::Path(1)),
    (SYS_read, Kind::Read, Target::Descriptor(0)),
    (SYS_pread64, Kind::Read, Target::Descriptor(0)),
    (SYS_write, Kind::Write, Target::Descriptor(0)),
    (SYS_writev, Kind::Write, Target::Descriptor(0)),
    (SYS_pwrite64, Kind::Write, Target::Descriptor(0)),
    (SYS_copy_file_range, Kind::Write, Target::Descriptor(2)),
    (SYS_fsync, Kind::Sync, Target::Descriptor(0)),
    (SYS_fdatasync, Kind::Sync, Target::Descriptor(0)),
    (SYS_flock, Kind::Lock, Target::Descriptor(0)),
    (SYS_renameat, Kind::Rename, Target::Path(3)),
    (SYS_renameat2, Kind::Rename, Target::Path(3)),
    (SYS_linkat, Kind::Link, Target::Path(3)),
    (SYS_mkdirat, Kind::MakeDirectory, Target::Path(1)),
    (SYS_unlinkat, Kind::Remove, Target::Path(1)),
    (SYS_open, Kind::Open, Target::Path(0)),
    (SYS_rename, Kind::Rename, Target::Path(1)),
    (SYS_mkdir, Kind::MakeDirectory, Target::Path(0)),
    (SYS_unlink, Kind::Remove, Target::Path(0)),
    (SYS_rmdir, Kind::Remove, Target::Path(0)),
];

/// Runs `command` until it exits. Each intercepted call blocks while `decide` runs.
pub fn intercept(mut command: Command, mut decide: impl FnMut(&Call) -> FaultAction) -> Output {
    let (sender, receiver) = mpsc::channel();
    // Only this thread and what it starts are filtered.
    let parent = thread::spawn(move || {
        sender.send(install_filter()).unwrap();
        command.output().unwrap()
    });
    let (listener, mut killed) = (receiver.recv().unwrap(), false);
    while !parent.is_finished() {
        let Some(notification) = receive_notification(&listener) else { continue };
        let call = decode_call(&notification).filter(|_| !killed);
        let (error, flags) = match call.as_ref().map_or(FaultAction::Continue, &mut decide) {
            FaultAction::Continue => (0, SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            FaultAction::Fail(errno) => (-errno, 0),
            FaultAction::Hang => continue,
            FaultAction::Kill => {
                call.unwrap().send_signal(SIGKILL);
                killed = true;
                continue;
            }
        };
        let answer = seccomp_notif_resp { id: notification.id, val: 0, error, flags };
        // SAFETY: the request takes this type. It fails if a signal has interrupted the call.
        unsafe { ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    }
    parent.join().unwrap()
}

fn install_filter() -> OwnedFd {
    let step =
        |code: u32, jt: usize, k: u32| sock_filter { code: code as u16, jt: jt as u8, jf: 0, k };
    let mut program = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for (index, (number, ..)) in CALLS.iter().enumerate() {
        program.push(step(BPF_JMP | BPF_JEQ, CALLS.len() - index, *number as u32));
    }
    program.extend([SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF].map(|it| step(BPF_RET, 0, it)));
    let filter = sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // SAFETY: `filter` points to a live program, and the descriptor returned is new.
    unsafe {
        assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64), 0);
        let listener = syscall(
            SYS_seccomp,
            SECCOMP_SET_MODE_FILTER,
            SECCOMP_FILTER_FLAG_NEW_LISTENER,
            &filter,
        );
        assert!(listener >= 0, "these tests need Linux 5.5: {}", io::Error::last_os_error());
        OwnedFd::from_raw_fd(listener as c_int)
    }
}

fn receive_notification(listener: &OwnedFd) -> Option<seccomp_notif> {
    let mut ready = pollfd { fd: listener.as_raw_fd(), events: POLLIN, revents: 0 };
    // SAFETY: a notification holds only integers, and each call gets the type that it takes.
    unsafe {
        let mut notification = mem::zeroed();
        poll(&mut ready, 1, 10);
        let is_received = ready.revents & POLLIN != 0
            && ioctl(ready.fd, SECCOMP_IOCTL_NOTIF_RECV, &mut notification) == 0;
        is_received.then_some(notification)
    }
}

/// `None` for pipes, and for the system's own files.
fn decode_call(notification: &seccomp_notif) -> Option<Call> {
    let (thread, number, arguments) =
        (notification.pid as pid_t, c_long::from(notification.data.nr), notification.data.args);
    let &(_, mut kind, target) = CALLS.iter().find(|call| call.0 == number)?;
    if number == SYS_renameat2 && arguments[4] as c_uint & RENAME_EXCHANGE != 0 {
        kind = Kind::Exchange;
    }
    let path = match target {
        Target::Descriptor(index) => {
            let link = fs::read_link(format!("/proc/{thread}/fd/{}", arguments[index] as c_int));
            link.ok().filter(|path| path.is_absolute())?.display().to_string()
        }
        Target::Path(index) => {
            let (memory, mut bytes) = (File::open(format!("/proc/{thread}/mem")).ok()?, [0; 1024]);
            memory.read_at(&mut bytes, arguments[index]).ok()?;
            String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned()
        }
    };
    let is_system = ["/proc/", "/sys/", "/dev/null", "/etc/"].iter().any(|it| path.starts_with(it));
    (!is_system && !path.contains(".so.")).then_some(Call { kind, path, thread })
}
