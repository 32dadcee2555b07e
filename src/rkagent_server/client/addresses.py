"""A server's address: whether it can be used, its credentials, and the proxy that leads to it."""

import base64
import ipaddress
from urllib.parse import SplitResult, unquote, urlsplit


def parse_url(text: str) -> SplitResult:
    """Split an http or https address. Any other text is a ValueError that names it."""
    try:
        url = urlsplit(text)
        port_of(url)  # these two raise for a bad port and a bad host name
        host = authority(url)
    except ValueError as error:
        raise ValueError(f"{text} is not an address: {error}") from None
    is_plain = host.isprintable() and " " not in host
    if url.scheme not in ("http", "https") or not url.hostname or not is_plain:
        raise ValueError(f"{text} is not an address like http://127.0.0.1:8080/v1")
    return url


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def authority(url: SplitResult) -> str:
    """The host and any port, in ASCII and without the user's name and password."""
    host = (url.hostname or "").encode("idna").decode()
    return (f"[{host}]" if ":" in host else host) + (f":{url.port}" if url.port else "")


def basic_credentials(header: str, url: SplitResult) -> dict[str, str]:
    """The header that carries the name and password in an address, if it has any."""
    pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return {header: f"Basic {base64.b64encode(pair.encode()).decode()}"} if pair != ":" else {}


def proxy_for(url: SplitResult) -> SplitResult | None:
    """The proxy that the environment names. None may carry a local conversation away."""
    if _is_loopback(url.hostname or ""):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(authority(url)) or proxy_bypass(url.hostname or ""):
        return None
    try:
        return parse_url(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:  # whose message would show the proxy's password
        raise ValueError("a proxy variable holds no http or https address") from None


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
