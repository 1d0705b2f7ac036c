"""The least that a process for each call costs. It times one fork for each line of stdin."""

import json
import os
import sys
import time


def call(request: str) -> bytes:
    scope: dict = {}
    exec(compile("def main(x):\n    return x", "tool.py", "exec"), scope)
    return json.dumps(scope["main"](json.loads(request))).encode()


if __name__ == "__main__":
    for _ in range(20):  # A child then has less to set up, and so fewer pages to copy.
        call('{"a": 1}')
    answers, to_parent = os.pipe()
    for line in sys.stdin:
        started = time.perf_counter()
        if not (child := os.fork()):
            os.write(to_parent, call(line))
            os._exit(0)
        os.waitpid(child, 0)
        answer = os.read(answers, 4096).decode()
        print(json.dumps([time.perf_counter() - started, answer]), flush=True)
