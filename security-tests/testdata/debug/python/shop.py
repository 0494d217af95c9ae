"""Shop has a planted bug: its discount is taken for each item, and not once."""

import asyncio
import http.server
import os
import subprocess
import sys
import time


def discounted(sum):
    return sum - 1  # in discounted


def total(prices):
    sum = 0
    for price in prices:
        sum += price  # adds
        sum = discounted(sum)  # calls
    return sum  # returns


def answer(visits):
    return f"visit {visits}"  # answers


class Shop(http.server.BaseHTTPRequestHandler):
    visits = 0

    def do_GET(self):
        Shop.visits += 1
        body = answer(Shop.visits)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())


async def waiter():
    await asyncio.Event().wait()


async def hoard():
    numbers = [i * 2 for i in range(250)]
    long = "0123456789" * 7000 + "end"
    password, key, stored = "hunter" + "2", "ghp_" + "a1B2" * 9, os.environ.get("STORED")
    task = asyncio.create_task(waiter())
    await asyncio.sleep(0)
    print(len(numbers), len(long), len(password), key, stored)  # hoards


def caught():
    try:
        raise ValueError("a small matter")
    except ValueError:
        pass


def main(mode="", port=0):
    if mode == "serve":
        http.server.HTTPServer(("127.0.0.1", int(port)), Shop).serve_forever()
    elif mode == "hoard":
        asyncio.run(hoard())
    elif mode == "crash":
        print("about to crash")
        caught()
        raise RuntimeError("out of stock")  # crashes
    elif mode == "parent":
        subprocess.run([sys.executable, __file__, "child"])
    elif mode == "child":
        while True:
            total([7])
            time.sleep(0.02)
    else:
        print("total", total([10, 20, 30]))


if __name__ == "__main__":
    main(*sys.argv[1:])
