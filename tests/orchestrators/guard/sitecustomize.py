"""Keeps each Python process on loopback. One that missed the host override fails, and is noted."""

import os
import sys
from pathlib import Path


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "localhost", "127.0.0.1", "::1"):
        with Path(os.environ["REFUSED_HOSTS"]).open("a") as refused:
            print(host, file=refused)
        raise PermissionError(f"The tests stay on loopback, and {host} is not.")


sys.addaudithook(refuse_other_hosts)
