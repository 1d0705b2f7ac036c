"""`make bench`: measures toolcell against its targets and its peers. See CONTRIBUTING.md.

It exits with 1 if an answer is wrong or a section breaks. A missed target is only reported.
"""

import argparse
import contextlib
import os
import signal
import sys
import time
import traceback
from pathlib import Path

from chart import chart
from crowd import cores
from findings import CannotRunError, Findings, Gap, Table
from plan import ROOT, Plan
from report import Report, describe_machine, markdown, write_page
from sections import ALIASES, SECTIONS

_PACES = "Calls are 20 ms apart, except in the columns from `back to back` on."


def parse_options() -> argparse.Namespace:
    listing = "\n".join(f"  {name:12}{section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"sections:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="default: all")
    add("--quick", action="store_true", help="a few small calls, to show that it works")
    add("--no-peers", action="store_true", help="install and run no other sandbox")
    add("--no-docker", action="store_true", help="start no Docker engine")
    add("--workers", type=int, default=max(2, cores() // 4), metavar="N", help="to compare with 1")
    add("--before", type=Path, metavar="DIR", help="a checkout for `languages` and `clients`")
    add("--json", type=Path, default=ROOT / "benchmark.json", metavar="FILE")
    add("--docs", action="store_true", help="rewrite these sections of the performance page")
    add("--chart", action="store_true", help="rewrite docs/benchmark.svg")
    options = parser.parse_args()
    options.sections = [ALIASES.get(name, name) for name in options.sections or SECTIONS]
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f'no section "{unknown[0]}". There are: {", ".join(SECTIONS)}.')
    if options.docs and options.quick:
        parser.error("--docs needs real figures: leave out --quick.")
    if options.chart and "work" not in options.sections:
        parser.error("--chart needs the section `work`.")
    if options.before and not (options.before / "executor_server").is_dir():
        parser.error(f"--before: {options.before} is not a checkout of toolcell.")
    if options.before and options.before.resolve() == ROOT:
        parser.error("--before is this checkout, which would be compared with itself.")
    if options.workers < 2:
        parser.error("--workers must be 2 or more.")
    return options


def run_section(name: str, plan: Plan) -> Findings:
    what = f"`{name}` ({SECTIONS[name].__doc__})"
    try:
        yield from SECTIONS[name](plan)
    except CannotRunError as error:
        yield Gap(what, str(error))
    except Exception as error:  # The other sections' figures are still worth having.
        traceback.print_exc()
        yield Gap(what, f"{type(error).__name__}: {error}", failed=True)


def main() -> None:
    options = parse_options()
    # Keep the benchmark away from the machine's own Docker engine and the user's settings.
    for name in [name for name in os.environ if name.startswith(("DOCKER_", "TOOLCELL_"))]:
        del os.environ[name]
    os.environ["DOCKER_HOST"] = "unix:///nonexistent/docker.sock"
    if options.quick:
        os.environ["TOOLCELL_PREWARM"] = "false"
    # Cells that run as other users read what the servers write.
    os.umask(0o022)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))

    caution = " This is a quick run, whose figures mean little." if options.quick else ""
    machine = describe_machine()
    report, page = Report(f"{machine} {_PACES}{caution}"), {}
    print(report.machine, end="\n\n", flush=True)
    with contextlib.ExitStack() as held:
        plan = Plan(
            quick=options.quick,
            peers=not options.no_peers,
            docker=not options.no_docker,
            workers=options.workers,
            before=options.before and options.before.resolve(),
            held=held,
        )
        for name in dict.fromkeys(options.sections):
            started, part = time.monotonic(), Report(machine)
            for finding in run_section(name, plan):
                report.add(finding)
                part.add(finding)
                if isinstance(finding, Table):
                    print(markdown(finding), end="\n\n", flush=True)
            page[name] = part.page_text(name, str(SECTIONS[name].__doc__))
            print(f"({name} took {time.monotonic() - started:.0f} s)\n", file=sys.stderr)
    print(markdown(report.summary()))
    report.write_json(options.json)
    if any(gap.failed for gap in report.gaps):
        sys.exit("A section failed, so no page or chart was written.")
    if options.docs:
        write_page(ROOT / "docs/reference/performance.md", page, SECTIONS)
    if options.chart:
        (ROOT / "docs/benchmark.svg").write_text(chart(report))


if __name__ == "__main__":
    main()
