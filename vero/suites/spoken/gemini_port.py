"""A second port to the gateway, with TLS: Google's SDK opens a Live session on no other."""

import asyncio
import socket
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from ipaddress import ip_address
from pathlib import Path
from tempfile import NamedTemporaryFile

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from vero.sandbox.protocol import ConnectionHandler


@cache
def _identity() -> tuple[ssl.SSLContext, bytes]:
    """A key that lives as long as this process, and its certificate, which is good for loopback alone."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=vero gateway")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(pem := serialization.Encoding.PEM)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with NamedTemporaryFile(buffering=0) as file:
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        file.write(certificate)
        context.load_cert_chain(file.name)
    return context, certificate


def trusted_certificates() -> bytes:
    """The port's, and the usual authorities, which an agent with `--allow-host` still needs."""
    return _identity()[1] + Path(certifi.where()).read_bytes()


def behind_tls(handler: ConnectionHandler) -> ConnectionHandler:
    async def serve(connection: socket.socket) -> None:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        try:
            transport, _ = await loop.connect_accepted_socket(
                lambda: protocol, connection, ssl=_identity()[0]
            )
        except OSError:
            return
        writer, (near, far) = asyncio.StreamWriter(transport, protocol, reader, loop), socket.socketpair()
        plain_reader, plain_writer = await asyncio.open_connection(sock=near)
        await asyncio.gather(handler(far), _copy(reader, plain_writer), _copy(plain_reader, writer))

    return serve


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()
