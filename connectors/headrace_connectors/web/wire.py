"""One request to one server, at an address that has been checked."""

import logging
import re
import ssl
from typing import cast

import httpx

from headrace.contract import FixData, FixSettings, HeadraceError, TryAgain
from headrace.contract.servers import network
from headrace_connectors.web import tls
from headrace_connectors.web.settings import WebSettings, is_loopback, origin

# It logs the headers of replies, where a `Link` or a `Location` may repeat a key.
logging.getLogger("httpcore.http11").addFilter(lambda _: False)

_CONNECT_SECONDS = 10
_HEADERS = {"User-Agent": "Headrace", "Accept": "*/*", "Accept-Encoding": "gzip"}


class Wire:
    """A transport for each server, with the trust that the settings give it."""

    def __init__(self, settings: WebSettings) -> None:
        self._settings = settings
        self._transports: dict[str, httpx.HTTPTransport] = {}

    def send(self, request: httpx.Request, seconds: float) -> httpx.Response:
        setting = "token_url" if request.url == self._settings.token_url else "url"
        return send(self._transport(request.url), request, seconds, setting)

    def close(self) -> None:
        while self._transports:
            self._transports.popitem()[1].close()

    def _transport(self, url: httpx.URL) -> httpx.HTTPTransport:
        """One for each origin, as two names at one address must not share a connection."""
        if (place := origin(url)) in self._transports:
            return self._transports[place]
        settings = self._settings
        is_ours = place in (origin(settings.url), origin(settings.token_url))
        lenient = settings.tls == "off" or (
            is_loopback(url) and (is_ours or is_loopback(settings.url))
        )
        if url.scheme != "https" and not (url.scheme == "http" and lenient):
            raise FixSettings(
                f"The server sent Headrace on to `{url.host}` without TLS.",
                "Have it link to https://, or set `tls` to `off`.",
            )
        shown = None
        if is_ours and settings.client_certificate:
            shown = tls.identity(settings.client_certificate, settings.passphrase)
        verifies = settings.tls != "off" and (bool(settings.tls_ca) or not lenient)
        context = tls.context(settings.tls_ca, shown, verifies=verifies)
        if verifies and settings.tls_ca and place != origin(settings.url):
            context.load_verify_locations(tls.PUBLIC_AUTHORITIES)
        self._transports[place] = httpx.HTTPTransport(verify=context)
        return self._transports[place]


def send(
    transport: httpx.HTTPTransport, request: httpx.Request, seconds: float, setting: str
) -> httpx.Response:
    """Not by httpx's client, which would log URLs, keep cookies and take the machine's proxy.

    The reply's body is still to be read. `seconds` is how long the server may be silent, and
    `setting` is the one that names it.
    """
    url, host = request.url, request.url.raw_host.decode()
    headers = httpx.Headers(_HEADERS)
    headers.update(request.headers)
    timeout = httpx.Timeout(seconds, connect=_CONNECT_SECONDS).as_dict()
    *firsts, last = network.resolve(host, setting)

    def send_to(address: object) -> httpx.Response:
        direct = httpx.Request(
            request.method,
            url.copy_with(host=str(address)),
            headers=headers,
            content=request.content,
            extensions={"sni_hostname": host, "timeout": timeout},
        )
        response = transport.handle_request(direct)
        response.request = request
        return response

    for address in firsts:
        try:
            return send_to(address)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            if _tls_fault(error):
                raise
    return send_to(last)


def body_of(response: httpx.Response, most_megabytes: int) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > most_megabytes << 20:
            raise FixData(
                f"The reply is over {most_megabytes} MB.", "Ask for smaller pages, in `params`."
            )
    return bytes(body)


def failure(error: httpx.RequestError, url: httpx.URL) -> HeadraceError:
    """Names only the host, as the rest of a URL may hold a key or a protected value."""
    host, fault = url.netloc.decode(), _tls_fault(error)
    if isinstance(fault, ssl.SSLCertVerificationError):
        return FixSettings(
            f"The certificate of `{host}` is not trusted: {fault.verify_message.rstrip('.')}.",
            "Give its authority's certificate in `tls_ca`, or set `tls` to `off`.",
        )
    if fault:
        return FixSettings(
            f"TLS with `{host}` failed ({fault.reason}).",
            "Check that it speaks https, and whether it wants a `client_certificate`.",
        )
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        reason = re.sub(r"^\[\w+ -?\d+\] ", "", str(error))  # the socket's, which knows no URL
        cure = "Check the URL, and any firewall."
        return TryAgain(f"`{host}` could not be reached.", cure, detail=reason)
    silent = isinstance(error, httpx.TimeoutException)
    what = "fell silent" if silent else "broke off its reply"
    return TryAgain(f"`{host}` {what}.", "The next sync tries again.")


def _tls_fault(error: BaseException | None) -> ssl.SSLError | None:
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    is_a_fault = isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError)
    return cast(ssl.SSLError, error) if is_a_fault else None
