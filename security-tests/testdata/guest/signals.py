"""Sends every signal to each of the guest's threads, in every way there is,
until standard input ends. Prints how many the kernel accepted."""
import ctypes, fcntl, os, platform, select, struct, sys

libc = ctypes.CDLL(None, use_errno=True)
TGKILL, QUEUE, THREAD_QUEUE = {"x86_64": (234, 129, 297), "aarch64": (131, 138, 240)}[platform.machine()]
SI_QUEUE = -1
threads = [int(name) for name in os.listdir("/proc/1/task")]


def by_file_owner(signal):
    """Has the kernel itself send the signal, as news of a readable pipe."""
    read, write = os.pipe()
    fcntl.fcntl(read, fcntl.F_SETOWN, 1)
    fcntl.fcntl(read, fcntl.F_SETSIG, signal)
    fcntl.fcntl(read, fcntl.F_SETFL, os.O_ASYNC)
    os.write(write, b"x")
    os.close(read)
    os.close(write)


print("started", flush=True)
accepted = 0
while True:
    for signal in range(1, 65):
        info = struct.pack("iii116x", signal, 0, SI_QUEUE)
        results = [libc.kill(1, signal), libc.syscall(QUEUE, 1, signal, info)]
        for thread in threads:
            results += [libc.syscall(TGKILL, 1, thread, signal), libc.syscall(THREAD_QUEUE, 1, thread, signal, info)]
        by_file_owner(signal)
        accepted += results.count(0)
    if select.select([sys.stdin], [], [], 0)[0]:
        break
print(accepted)
