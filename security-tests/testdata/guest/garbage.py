"""Dials the sandbox's link socket over and over until its input ends, and sends
noise or nothing. It prints a line after the first 150 dials."""
import collections
import itertools
import random
import select
import socket
import sys

noise = random.Random(1)
held = collections.deque(maxlen=500)
for dial in itertools.count(1):
    if select.select([sys.stdin], [], [], 0)[0]:
        break
    link = socket.socket(socket.AF_UNIX)
    link.connect("/run/carrel/link.sock")
    held.append(link)
    if dial % 2:
        try:
            link.sendall(noise.randbytes(1 << 20))
        except ConnectionError:
            pass
    if dial == 150:
        print("under way", flush=True)
