"""Which addresses a host name may lead to."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address

from headrace.contract.errors import FixSettings, TryAgain


def resolve(host: str) -> list[IPv4Address | IPv6Address]:
    """The host's addresses. Connect to these, not to the name, or it may resolve differently."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError) as error:
        passing = getattr(error, "errno", None) == socket.EAI_AGAIN
        raise (TryAgain if passing else FixSettings)(
            f"The host `{host}` was not found.", "Check `host`, and this machine's DNS."
        ) from None
    addresses = list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))
    if any((getattr(each, "ipv4_mapped", None) or each).is_link_local for each in addresses):
        raise FixSettings(
            f"The host `{host}` has a link-local address, where clouds hand out credentials.",
            "Set `host` to the server's own address.",
        )
    return addresses
