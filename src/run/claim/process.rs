//! Another process, as a waiter names it.

use std::fs;

pub struct Process {
    name: String,
    uid: String,
    /// By Ctrl-Z, SIGSTOP or a debugger.
    pub is_stopped: bool,
}

impl Process {
    /// `None` if it has ended, or `/proc` hides it.
    pub fn read(pid: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        Some(Self {
            name: field("Name:")?.into(),
            uid: field("Uid:")?.split('\t').next()?.into(),
            is_stopped: field("State:")?.starts_with(['T', 't']),
        })
    }
}

/// Such as `process 4121 (python, user ada)`.
pub fn describe(pid: u32) -> String {
    let Some(process) = Process::read(pid) else {
        return format!("process {pid}");
    };
    let user = user_name(&process.uid).unwrap_or(process.uid);
    let state = if process.is_stopped { ", stopped" } else { "" };
    // Another user chose the name, and it goes to this one's terminal.
    format!("process {pid} ({}, user {user}{state})", process.name.escape_debug())
}

/// From the file alone, since a static program cannot ask a directory service.
fn user_name(uid: &str) -> Option<String> {
    let users = fs::read_to_string("/etc/passwd").ok()?;
    let entry = users.lines().find(|entry| entry.split(':').nth(2) == Some(uid))?;
    entry.split(':').next().map(Into::into)
}
