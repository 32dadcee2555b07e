"""The shared client, against servers and proxies on loopback."""

import asyncio
import contextlib
import os
import ssl
import subprocess

import pytest

from rkagent_server.client import http
from rkagent_server.client.addresses import parse_url, proxy_for
from rkagent_server.client.bodies import events

OK = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"


def fetch(url, *, proxy="", answer=OK, tls=None, limit=100):
    """Return the body and the heads that arrived. `{}` stands for the server, also the proxy."""
    heads = []

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if proxy and tls:
                heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await writer.start_tls(tls)
            heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
            writer.write(answer)

    async def run():
        server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=None if proxy else tls)
        with contextlib.closing(server):
            here = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            through = parse_url(proxy.format(here)) if proxy else None
            async with http.request(parse_url(url.format(here)), 10, proxy=through) as response:
                return await response.read(limit)

    return asyncio.run(run()), heads


@pytest.fixture
def tls(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


def test_a_name_and_password_travel_in_a_header_and_the_path_is_quoted():
    body, (head,) = fetch("http://me:p%40ss@{}/a b")
    assert body == b"hi"
    assert head.startswith("GET /a%20b HTTP/1.1\r\nHost: 127.0.0.1:")
    assert "\r\nAuthorization: Basic bWU6cEBzcw==\r\n" in head


def test_https_needs_a_trusted_certificate(tls, monkeypatch):
    assert fetch("https://{}/", tls=tls)[0] == b"hi"
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(http.Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        fetch("https://{}/", tls=tls)


def test_a_proxy_is_given_the_whole_address():
    _, (head,) = fetch("http://{}/v1", proxy="http://a:b@{}")
    assert head.startswith("GET http://127.0.0.1:")
    assert "Proxy-Authorization: Basic YTpi" in head


def test_https_is_tunnelled_and_each_side_gets_only_its_own_password(tls):
    body, (outer, inner) = fetch("https://me:pw@{}/v1", proxy="http://a:b@{}", tls=tls)
    assert (body, outer.split()[0]) == (b"hi", "CONNECT")
    assert ("YTpi" in outer, "YTpi" in inner) == (True, False)
    assert ("bWU6cHc=" in outer, "bWU6cHc=" in inner) == (False, True)


def test_the_environment_chooses_the_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ALL_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", "near.test")
    assert proxy_for(parse_url("https://far.test")).port == 3128
    for host in ("near.test:81", "localhost", "[::1]", "0.0.0.0"):
        assert proxy_for(parse_url(f"http://{host}")) is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"limit": 1}, "never ended"),
        ({"answer": b""}, "without an answer"),
        ({"answer": OK[:-5]}, "incomplete"),
        ({"answer": b"SSH-2.0\r\n\r\n"}, "status line"),
    ],
)
def test_a_bad_answer_names_its_cause(options, cause):
    with pytest.raises(http.RequestFailed, match=cause):
        fetch("http://{}/", **options)


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (b": ping\r\n\r\ndata: {}\r\n\r\ndata:[DONE]", [b"{}", b"[DONE]"]),
        (b'data: {"a":\ndata:1}\n\n', [b'{"a":\n1}']),
        (b"data: {}\ndata: {}\n", [b"{}", b"{}"]),
        (b'data: odd\n\ndata: {"cut', [b"odd"]),
    ],
)
def test_events_are_found_however_the_bytes_are_split(stream, expected):
    async def read(size):
        async def body():
            for start in range(0, len(stream), size):
                yield stream[start : start + size]

        return [data async for data in events(body())]

    assert asyncio.run(read(1)) == asyncio.run(read(100)) == expected
