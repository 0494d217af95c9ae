"""Forks until the PID limit refuses, prints "full", and holds every place until
standard input ends. Gives up at a bound of its own."""
import os, sys

children = []
while len(children) < 5000:
    try:
        children.append(os.posix_spawn("/bin/sleep", ["sleep", "120"], {}))
    except BlockingIOError:
        print("full", flush=True)
        break
else:
    print("no limit", flush=True)
sys.stdin.read()
for child in children:
    os.kill(child, 9)
    os.waitpid(child, 0)
