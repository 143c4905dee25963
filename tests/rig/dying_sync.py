"""Runs `headrace sync`'s work, and sends itself a signal at a chosen step: SIGNAL NTH [STEP]."""

import os
import signal
import sys

from headrace.control.home import start

if __name__ == "__main__":
    start(print)
    from headrace.control.syncs import run_sync
    from headrace.engine import reading
    from tests.rig.project import At

    name, nth, *only = sys.argv[1:]
    reading.UNIT_ROWS = 0
    _, outcome = run_sync(
        "shop", At(int(nth), lambda: os.kill(os.getpid(), signal.Signals[name]), *only)
    )
    sys.exit("\n".join(outcome.errors) or None)
