"""`make bench`: the product, nanobot and a bare relay on the same work. `ARGS="latency burst"` picks rows."""

import argparse
import asyncio
import gc
import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress

from tests.bench.contenders import Nanobot, Relay, Threadhand, install_nanobot
from tests.bench.model import running_model
from tests.bench.rows import ROWS

OTHERS = ("long_session", "knowledge", "alert_storm", "large_inputs")
WITH_PEER = {"latency", "burst", "start"}
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
COLUMNS = [kind.name for kind in (Threadhand, Nanobot, Relay)]


def main():
    parser = argparse.ArgumentParser(prog="make bench")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join([*ROWS, *OTHERS]))
    parser.add_argument("--no-peer", action="store_true", help="leave nanobot out")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    rows = asked.rows or [*ROWS, *OTHERS]
    if unknown := set(rows) - {*ROWS, *OTHERS}:
        parser.error(f"there is no row {min(unknown)}")

    if WITH_PEER & set(rows) and not (asked.no_peer or asked.isolated):
        if shutil.which("unshare") and subprocess.run([*ISOLATED, "true"]).returncode == 0:
            install_nanobot()
            os.execvp("unshare", [*ISOLATED, sys.executable, "-m", "tests.bench", "--isolated", *rows])
        print("nanobot is left out: it reaches for the network, and no namespace without one can be made here.\n")

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    began = time.monotonic()
    if chosen := [ROWS[name] for name in rows if name in ROWS]:
        asyncio.run(measure(chosen, [Threadhand, *[Nanobot] * asked.isolated, Relay]))
    for name in (name for name in rows if name in OTHERS):
        print(flush=True)
        subprocess.run([sys.executable, "-m", f"tests.bench.{name}"], check=True)
    print(f"\n{os.cpu_count()} cores, Python {sys.version.split()[0]}, {time.monotonic() - began:.0f} s in all")


async def measure(rows, kinds):
    gc.disable()  # A pause of the driver's would count against whoever is being timed.
    print(f"| | {' | '.join(COLUMNS)} | Target: at most | |\n{'|---' * 6}|", flush=True)
    with running_model() as model:
        for row in rows:
            async for line in row(model, kinds):
                figures = [line.form.format(line.figures[name]) if name in line.figures else "" for name in COLUMNS]
                print(f"| {' | '.join([line.what, *figures, line.target, verdict(line)])} |", flush=True)
            gc.collect()


def verdict(line):
    if not line.limit:
        return ""
    with suppress(KeyError):
        limit = line.limit(line.figures)
        return "met" if line.figures[Threadhand.name] <= limit else f"MISSED: over {line.form.format(limit)}"
    return "not compared"


if __name__ == "__main__":
    main()
