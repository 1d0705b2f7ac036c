"""Each denied system call.

An unprivileged process gets EPERM from most of them with no filter at all. So ours is also tried
on top of a filter that answers EDOM. The newer filter's errno wins, and the call is never made.
In case both filters fail, the process that tries has no privileges and can see no other.
"""

import errno
import json
import os
import platform
import socket
import subprocess
import sys

import pytest
from safety import isolated_command
from seccomp_policy import POLICY, number_of

# Written out, so that a name that goes missing from the policy is noticed.
DENIED = """
    unshare setns mount umount2 pivot_root chroot open_tree open_tree_attr move_mount fsopen
    fsconfig fsmount fspick mount_setattr open_by_handle_at name_to_handle_at ptrace
    process_vm_readv process_vm_writev process_madvise process_mrelease pidfd_getfd kcmp
    migrate_pages move_pages bpf perf_event_open userfaultfd io_uring_setup io_uring_enter
    io_uring_register fanotify_init modify_ldt add_key request_key keyctl init_module finit_module
    delete_module kexec_load kexec_file_load reboot swapon swapoff acct quotactl quotactl_fd syslog
    iopl ioperm settimeofday clock_settime sethostname setdomainname umount
"""
ABSENT = "clone3 pidfd_send_signal file_setattr shmget shmat semget msgget mq_open"
ABSENT_WITHOUT_CGROUP = "memfd_create memfd_secret"
ANSWERS = dict.fromkeys(DENIED.split(), "EPERM") | dict.fromkeys(ABSENT.split(), "ENOSYS")

UPPER_HALF = 1 << 32  # The kernel ignores it in these arguments.
CLONE_FLAGS = "NS CGROUP UTS IPC USER PID NET"
REFUSED_USES = {
    **{
        f"CLONE_NEW{kind}": ("clone", 1 << bit)
        for kind, bit in zip(CLONE_FLAGS.split(), (17, *range(25, 31)), strict=True)
    },
    "CLONE_PARENT": ("clone", 0x8000),
    **{
        f"{call} {family}": (call, getattr(socket, family))
        for call in ("socket", "socketpair")
        for family in ("AF_VSOCK", "AF_ALG", "AF_PACKET", "AF_KEY", "AF_TIPC")
    },
    "AF_VSOCK, disguised": ("socket", UPPER_HALF | socket.AF_VSOCK),
    "F_SETOWN": ("fcntl", 0, 8),
    "F_SETOWN_EX": ("fcntl", 0, 15),
    "F_SETLEASE": ("fcntl", 0, 1024),
    "FIOSETOWN": ("ioctl", 0, 0x8901),
    "SIOCSPGRP": ("ioctl", 0, 0x8902),
    "TIOCSTI": ("ioctl", 0, 0x5412),
    "TIOCSTI, disguised": ("ioctl", 0, UPPER_HALF | 0x5412),
    "TIOCLINUX": ("ioctl", 0, 0x541C),
    "FS_IOC_SETFLAGS": ("ioctl", 0, 0x40086602),
    "FS_IOC_FSSETXATTR": ("ioctl", 0, 0x401C5820),
    "a group's priority": ("setpriority", os.PRIO_PGRP, 0),
    "a user's priority": ("setpriority", os.PRIO_USER, 0),
    "a user's I/O priority": ("ioprio_set", 3, 0),
    "a signal to all": ("kill", -1),
    "a signal to the parent's group": ("kill", -63),
    **{
        f"{call} of {pid}": (call, *before, pid)
        for calls, before in [
            ("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo prlimit64", ()),
            ("sched_setaffinity sched_setattr sched_setparam sched_setscheduler", ()),
            ("setpriority", (os.PRIO_PROCESS,)),
            ("ioprio_set", (1,)),
        ]
        for call in calls.split()
        for pid in (1, 63)
    },
}
ORDINARY_USES = {
    "a fork": ("clone", 17),
    "TCP": ("socket", socket.AF_INET6),
    "F_GETFL": ("fcntl", 0, 3),
    "FIONREAD": ("ioctl", 0, 0x541B),
    "a signal to its own child": ("kill", 64),
    "a signal to its own group": ("kill", 0),
    "its own priority": ("setpriority", os.PRIO_PROCESS, 0),
}

ON_TOP_OF_EDOM = """
import ctypes, errno, json, os, sys
import pyseccomp
from executor_server.backends.seccomp import compile_filter
from executor_server.cellkit import kernel, wire

assert os.getuid() != 0 and os.getpid() == 2, "this process is not isolated"
uses = json.load(sys.stdin)
ours = compile_filter(wire.SHIELDED_IDS, has_cgroup=False)
libc = ctypes.CDLL(None, use_errno=True)
below = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
below.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.ERRNO(errno.EDOM))
for number in {number for number, *_ in uses.values() if number < 1 << 30}:
    below.add_rule(pyseccomp.ERRNO(errno.EDOM), number)
below.load()
kernel.install_seccomp(ours)
answers = {}
for name, arguments in uses.items():
    libc.syscall(*map(ctypes.c_long, arguments))
    answers[name] = errno.errorcode[ctypes.get_errno()]
print(json.dumps(answers), flush=True)
os._exit(0)
"""


PLAIN = [call for call in (*ANSWERS, *ABSENT_WITHOUT_CGROUP.split()) if number_of(call) >= 0]


@pytest.fixture(scope="module")
def answers():
    uses = {call: (call,) for call in PLAIN} | REFUSED_USES | ORDINARY_USES
    numbered = {name: [number_of(call), *rest] for name, (call, *rest) in uses.items()}
    numbered["x32"] = [1 << 30 | number_of("getpid")]
    command = isolated_command(sys.executable, "-c", ON_TOP_OF_EDOM)
    return json.loads(subprocess.check_output(command, input=json.dumps(numbered).encode()))


@pytest.mark.parametrize("call", PLAIN)
def test_the_filter_denies(answers, call):
    assert answers[call] == ANSWERS.get(call, "ENOSYS")


@pytest.mark.parametrize("use", REFUSED_USES)
def test_the_filter_refuses_by_argument(answers, use):
    assert answers[use] == "EPERM"


@pytest.mark.parametrize("use", ORDINARY_USES)
def test_the_filter_lets_through(answers, use):
    assert answers[use] == errno.errorcode[errno.EDOM]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="x32 is a part of x86-64")
def test_the_filter_denies_other_calling_conventions(answers):
    assert answers["x32"] == "ENOSYS"


def test_every_call_in_the_policy_is_tested():
    listed = POLICY["denied"] + POLICY["absent"] + POLICY["absent_without_cgroup"]
    assert set(listed) == {*ANSWERS, *ABSENT_WITHOUT_CGROUP.split()}
    by_argument = {call for call, *_ in REFUSED_USES.values()}
    assert {*POLICY["shielded"], *(rule["call"] for rule in POLICY["rules"])} <= by_argument


def test_a_tool_is_behind_the_filter(isolated_tools, inside):
    numbers = {call: number_of(call) for call in ANSWERS if call in PLAIN}
    seen = inside("return {c: syscall(n, -1, -1, -1, -1, -1) for c, n in x.items()}", numbers)
    assert seen == {call: ANSWERS[call] for call in numbers}
    body = """
        new_user, invalid_without_vm = 0x10000000, 0x800
        leased = os.open(TMP + "/f", os.O_RDONLY | os.O_CREAT)
        return [
            syscall(x, new_user | invalid_without_vm, 0, 0, 0, 0),
            attempt(socket.socket, socket.AF_VSOCK, socket.SOCK_SEQPACKET),
            attempt(fcntl.fcntl, leased, fcntl.F_SETLEASE, fcntl.F_WRLCK),
        ]
    """
    assert inside(body, number_of("clone")) == ["EPERM"] * 3
