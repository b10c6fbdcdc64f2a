"""The system calls that a confined candidate may make, enforced by seccomp.

Landlock guards the contents of files. This guards the rest: sockets, other processes, the keyring, shared memory, and
the modes and owners of files. Whatever is not listed fails as if the kernel lacked it.
"""

import ctypes
import errno
import os
from functools import cache

_ALLOWED = """
    read write readv writev pread64 pwrite64 preadv pwritev lseek close close_range dup dup2 dup3 pipe pipe2 sendfile
    stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat getdents getdents64
    getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 creat ftruncate fsync fdatasync
    fadvise64 umask mmap munmap mremap mprotect madvise mincore msync brk membarrier get_mempolicy
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigpending rt_sigtimedwait sigaltstack restart_syscall
    alarm getitimer setitimer pause nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    futex set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity sched_getparam getcpu
    sched_getscheduler sched_get_priority_max sched_get_priority_min getpriority
    fork vfork execve exit exit_group wait4 waitid getpid getppid gettid getpgrp getpgid getsid
    getuid geteuid getgid getegid getresuid getresgid getgroups getrlimit setrlimit getrusage uname sysinfo getrandom
"""
_PRETENDED = "chmod fchmod fchmodat chown fchown lchown fchownat utime utimes utimensat flock"
"""Landlock lets these act on anyone's files. Compilers and `shutil` need them to succeed, so they do nothing."""
_REFUSED = "socket socketpair kill setsid setpgid"
"""These fail with a plain "permission denied". With the last two, a child could outlive its process group."""

_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_MASKED_EQUAL = 7
_LOW_WORD = 0xFFFFFFFF
_NEW_NAMESPACES = 0x7E020000
_DESCRIPTOR_CONTROLS = (0, 1, 2, 3, 4, 1030)  # F_DUPFD, F_GETFD, F_SETFD, F_GETFL, F_SETFL and F_DUPFD_CLOEXEC
_HARMLESS_IOCTLS = (0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)  # is it a terminal, and a descriptor's own flags
_THREAD_NAMING = (15, 16)  # PR_SET_NAME and PR_GET_NAME


class _Condition(ctypes.Structure):
    """That an argument, under a mask, has a value."""

    _fields_ = (
        ("position", ctypes.c_uint),
        ("comparison", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


@cache
def libseccomp() -> ctypes.CDLL:
    """Raises `OSError` if it is not installed."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    return library


def restrict_system_calls() -> None:
    """From here on, for this thread and whatever it starts."""
    library = libseccomp()
    rules = ctypes.c_void_p(library.seccomp_init(_FAIL_WITH | errno.ENOSYS))

    def add(action: int, name: str, *conditions: _Condition) -> None:
        number = library.seccomp_syscall_resolve_name(name.encode())
        if number >= 0:  # this architecture has it
            array = (_Condition * len(conditions))(*conditions)
            _check(library.seccomp_rule_add_array(rules, action, number, len(conditions), array))

    for action, names in ((_ALLOW, _ALLOWED), (_FAIL_WITH, _PRETENDED), (_FAIL_WITH | errno.EACCES, _REFUSED)):
        for name in names.split():
            add(action, name)
    for name, position, mask, value in _allowed_with_argument():
        add(_ALLOW, name, _Condition(position, _MASKED_EQUAL, mask, value))
    _check(library.seccomp_load(rules))


def _allowed_with_argument() -> list[tuple[str, int, int, int]]:
    """Each is a call, the position of an argument, a mask, and the value that allows the call."""
    this_process = 0
    allowed = [
        ("clone", 0, _NEW_NAMESPACES, 0),
        ("prlimit64", 0, _LOW_WORD, this_process),
        ("tgkill", 0, _LOW_WORD, os.getpid()),
        *(("fcntl", 1, _LOW_WORD, control) for control in _DESCRIPTOR_CONTROLS),
        *(("ioctl", 1, _LOW_WORD, request) for request in _HARMLESS_IOCTLS),
        *(("prctl", 0, _LOW_WORD, option) for option in _THREAD_NAMING),
    ]
    # Before Linux 6.2, Landlock lets a file be emptied by opening it for reading with O_TRUNC.
    for name, flags in (("open", 1), ("openat", 2)):
        allowed += [(name, flags, os.O_TRUNC, 0), *((name, flags, os.O_ACCMODE, to) for to in (os.O_WRONLY, os.O_RDWR))]
    return allowed


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
