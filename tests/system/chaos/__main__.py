"""`make chaos`: real processes take a stream of requests, and are killed and cut off while they work on them."""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

from tests.system.chaos.platforms import Matrix, Slack
from tests.system.chaos.storm import storm

SETUPS = ("sqlite", "cluster")
PLATFORMS = {"slack": Slack, "matrix": Matrix}


def main():
    parser = argparse.ArgumentParser("make chaos ARGS=", description=__doc__)
    parser.add_argument("--setup", choices=SETUPS, help="one process on SQLite, or three on PostgreSQL; else both")
    parser.add_argument("--platform", choices=PLATFORMS, default="slack", help="Slack's fake, or a real Synapse")
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--freezes", type=int, default=3, help="the cluster's SIGSTOPs")
    parser.add_argument("--restarts", type=int, default=2, help="of the cluster's database")
    parser.add_argument("--outages", type=int, default=2, help="each of: the model down, its 429s, the platform down")
    parser.add_argument("--storms", type=int, default=1, help="of 100 alerts in 10 seconds")
    parser.add_argument("--dead-after", type=float, default=3, help="the cluster's setting, in seconds")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--break-started", action="store_true", help="never store a call's `started` mark")
    options, kept = parser.parse_args(), True
    if min(options.requests, options.kills) < 1:
        parser.error("it takes a request and a kill")

    for setup in [options.setup] if options.setup else SETUPS:
        folder = Path(tempfile.mkdtemp(prefix=f"chaos-{setup}-"))
        print(f"{setup} and {options.platform}, seed {options.seed}, with its logs in {folder}", flush=True)
        report = asyncio.run(storm(folder, setup == "cluster", PLATFORMS[options.platform](), options))
        print(report, flush=True)
        kept &= report.promise_kept
    return int(not kept)


sys.exit(main())
