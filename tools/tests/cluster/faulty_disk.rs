//! Stands between processes that a test starts and their disk, by way of seccomp_unotify(2). It needs no privileges.
//!
//! Syncs that it lets pass succeed at once, so that a busy machine's own disk never seems to hang.

use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::{fs, io, mem, thread};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data, seccomp_notif, sock_filter};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Sync,
    /// At an offset, or to standard error.
    Write,
    Advise,
    NewRing,
    Submit,
}

pub enum Answer {
    Pass,
    Fail(i32),
    /// The rule is asked again until it has another answer.
    Hang,
}

type Rule = Box<dyn FnMut(Call, &Path) -> Answer + Send>;

const CALLS: [(libc::c_long, Call); 6] = [
    (libc::SYS_fsync, Call::Sync),
    (libc::SYS_fdatasync, Call::Sync),
    (libc::SYS_pwrite64, Call::Write),
    (libc::SYS_fadvise64, Call::Advise),
    (libc::SYS_io_uring_setup, Call::NewRing),
    (libc::SYS_io_uring_enter, Call::Submit),
];

pub struct FaultyDisk(Arc<Mutex<Rule>>);

/// io_uring is refused, since what it does cannot be seen from here.
fn sound(call: Call, _: &Path) -> Answer {
    if call == Call::NewRing { Answer::Fail(libc::EPERM) } else { Answer::Pass }
}

impl FaultyDisk {
    /// `None` where seccomp is not allowed. It then says that the test is left out.
    pub fn new() -> Option<FaultyDisk> {
        if let Err(error) = thread::spawn(install_filter).join().unwrap() {
            // Unlike `eprintln`, this shows for a test that passes.
            let test = thread::current().name().unwrap_or_default().to_owned();
            _ = writeln!(io::stderr(), "{test} is NOT RUN: it needs seccomp's notifications: {error}");
            return None;
        }
        Some(FaultyDisk(Arc::new(Mutex::new(Box::new(sound)))))
    }

    /// From now on `rule` sees each call, with the path of its file. `None` is what a sound disk would do.
    pub fn set(&self, mut rule: impl FnMut(Call, &Path) -> Option<Answer> + Send + 'static) {
        *self.0.lock().unwrap() =
            Box::new(move |call, path| rule(call, path).unwrap_or_else(|| sound(call, path)));
    }

    pub fn mend(&self) {
        self.set(|_, _| None);
    }

    /// Runs `work` on this disk. So does every thread and process that it starts, for as long as that lives.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let ((give, listener), rule) = (mpsc::channel(), self.0.clone());
        thread::spawn(move || listener.recv().map(|listener| supervise(&listener, &rule)));
        let filtered = move || {
            give.send(install_filter().unwrap()).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(filtered).join().unwrap())
    }
}

impl Drop for FaultyDisk {
    fn drop(&mut self) {
        self.mend();
    }
}

fn install_filter() -> io::Result<OwnedFd> {
    let step = |code: u32, k: u32, jt: usize, jf: u8| sock_filter { code: code as u16, jt: jt as u8, jf, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let mut program = vec![load(mem::offset_of!(seccomp_data, nr))];
    // A jump says how many steps to skip.
    for (place, (number, _)) in CALLS.iter().enumerate() {
        program.push(step(BPF_JMP | BPF_JEQ, *number as u32, CALLS.len() - place + 2, 0));
    }
    program.extend([
        step(BPF_JMP | BPF_JEQ, libc::SYS_write as u32, 0, 3),
        load(mem::offset_of!(seccomp_data, args)),
        step(BPF_JMP | BPF_JEQ, libc::STDERR_FILENO as u32, 0, 1),
        step(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ]);
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the program and its steps outlive the call, which copies them.
    let listener = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) };
    if listener < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
}

/// Until no thread has the filter any more.
fn supervise(listener: &OwnedFd, rule: &Mutex<Rule>) {
    let mut waiting = Vec::new();
    loop {
        let mut polled = [PollFd::new(listener, PollFlags::IN)];
        _ = poll(&mut polled, Some(&Timespec { tv_sec: 0, tv_nsec: 10_000_000 }));
        match polled[0].revents() {
            events if events.contains(PollFlags::HUP) => return,
            events if events.contains(PollFlags::IN) => waiting.extend(receive(listener)),
            _ => {}
        }
        waiting.retain(|request| !answer(listener, request, &mut rule.lock().unwrap()));
    }
}

/// `None` if the caller has been killed meanwhile.
fn receive(listener: &OwnedFd) -> Option<seccomp_notif> {
    // SAFETY: it is plain integers, which the kernel wants to be zero, and it outlives the call that fills it.
    unsafe {
        let mut request: seccomp_notif = mem::zeroed();
        (libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut request) == 0)
            .then_some(request)
    }
}

/// Returns false if the call is to hang.
fn answer(listener: &OwnedFd, request: &seccomp_notif, rule: &mut Rule) -> bool {
    let known = CALLS.iter().find(|(number, _)| *number == libc::c_long::from(request.data.nr));
    let call = known.map_or(Call::Write, |&(_, call)| call);
    let path = fs::read_link(format!("/proc/{}/fd/{}", request.pid, request.data.args[0]));
    let (error, flags) = match rule(call, &path.unwrap_or_default()) {
        Answer::Hang => return false,
        Answer::Fail(errno) => (-errno, 0),
        Answer::Pass if call == Call::Sync => (0, 0),
        Answer::Pass => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
    };
    let mut response = libc::seccomp_notif_resp { id: request.id, val: 0, error, flags };
    // SAFETY: the response outlives the call, which fails only if the caller has been killed or interrupted.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) };
    true
}
