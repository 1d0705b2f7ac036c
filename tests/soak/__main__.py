"""PYTHONPATH=tests python -m soak"""

import argparse
import contextlib
import os
import sys

import private_engine

from .rounds import Plan, soak


def main():
    parser = argparse.ArgumentParser(description="Soak a server of its own. See CONTRIBUTING.md.")
    parser.add_argument("--calls", type=int, default=Plan.calls)
    parser.add_argument("--rounds", type=int, default=Plan.rounds)
    parser.add_argument("--seed", type=int, default=Plan.seed)
    parser.add_argument("--workers", type=int, default=Plan.workers)
    parser.add_argument("--no-docker", action="store_true", help="Run every language natively.")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be 2 or more: the first gives the readings to compare with.")
    if not options.no_docker and (reason := private_engine.missing()):
        parser.error(f"{reason}. Or pass --no-docker.")
    for name in [name for name in os.environ if name.startswith(("DOCKER_", "TOOLCELL_"))]:
        del os.environ[name]
    sys.stdout.reconfigure(line_buffering=True)
    with contextlib.nullcontext() if options.no_docker else private_engine.Engine() as engine:
        if engine:
            print("Building images on a private Docker engine.")
            engine.build_images("php", "ruby", "shell")
        plan = Plan(options.calls, options.rounds, options.seed, options.workers)
        return bool(soak(engine, plan).breaches)


sys.exit(main())
