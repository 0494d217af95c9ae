"""Prints the ways in which the process named by the argument can be looked
into. "sibling" names an ordinary process."""
import ctypes, errno, os, subprocess, sys

libc = ctypes.CDLL(None, use_errno=True)
PTRACE_SEIZE = 0x4206
sibling = subprocess.Popen(["sleep", "60"])
pid = sibling.pid if sys.argv[1] == "sibling" else int(sys.argv[1])


def works(attempt):
    try:
        attempt()
        return True
    except PermissionError:
        return False


def reads_memory():
    byte = ctypes.create_string_buffer(1)
    local, remote = ((ctypes.c_size_t * 2)(address, 1) for address in (ctypes.addressof(byte), 4096))
    return libc.process_vm_readv(pid, local, 1, remote, 1, 0) >= 0 or ctypes.get_errno() != errno.EPERM


ways = {
    "ptrace": any(libc.ptrace(PTRACE_SEIZE, int(t), 0, 0) == 0 for t in os.listdir(f"/proc/{pid}/task")),
    "mem": works(lambda: open(f"/proc/{pid}/mem", "rb")),
    "environ": works(lambda: open(f"/proc/{pid}/environ", "rb").read()),
    "fd": works(lambda: os.readlink(f"/proc/{pid}/fd/1")),
    "oom": works(lambda: open(f"/proc/{pid}/oom_score_adj", "w")),
    "vm": reads_memory(),
}
sibling.kill()
print(*(way for way, is_open in ways.items() if is_open))
