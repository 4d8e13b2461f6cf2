"""Connects to a coordinator with the command line's credentials and settings."""

import os
import re
from pathlib import Path
from typing import Any

import grpc

from opsmith._errors import InputError
from opsmith._options import Access, FilePath

_SETTINGS = {
    # A coordinator is on the user's own network, whatever proxy is set for the web.
    "grpc.enable_http_proxy": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 2000,
    "grpc.keepalive_time_ms": 10000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.max_receive_message_length": -1,
}


def _read(path: FilePath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _pem(given: FilePath | None, variable: str) -> bytes | None:
    path = given or os.environ.get(variable)
    if not path:
        return None
    content = _read(path)
    if b"-----BEGIN " not in content:
        raise InputError(f"{path} does not hold a certificate or a key in PEM form")
    return content


def _token(file: FilePath | None) -> str | None:
    """Errors never quote it."""
    text = _read(file).decode("utf-8-sig", "replace") if file else os.environ.get("OPSMITH_TOKEN")
    if not file and not text:
        return None
    lines = (line.strip() for line in (text or "").splitlines())
    tokens = [line for line in lines if line and not line.startswith("#")]
    if len(tokens) != 1 or not re.fullmatch("[!-~]+", tokens[0]):
        source = file or "OPSMITH_TOKEN"
        raise InputError(f"{source} must hold one token, of printable ASCII with no spaces")
    return tokens[0]


def open_channel(server: str, access: Access) -> Any:
    """Connects when it is first used, and again within seconds after a loss."""
    if not re.fullmatch(r"[^/]+:[0-9]{1,5}", server):
        raise InputError(f"a server is HOST:PORT, not '{server}'")
    authority = _pem(access.get("tls_ca"), "OPSMITH_TLS_CA")
    certificate = _pem(access.get("tls_cert"), "OPSMITH_TLS_CERT")
    key = _pem(access.get("tls_key"), "OPSMITH_TLS_KEY")
    token = _token(access.get("token_file"))
    if bool(certificate) != bool(key):
        raise InputError("tls_cert and tls_key go together")
    if not authority:
        if token or certificate:
            raise InputError("credentials travel only over TLS: give tls_ca, or set OPSMITH_TLS_CA")
        return grpc.insecure_channel(server, list(_SETTINGS.items()))
    credentials = grpc.ssl_channel_credentials(authority, key, certificate)
    if token:
        bearer = grpc.access_token_call_credentials(token)
        credentials = grpc.composite_channel_credentials(credentials, bearer)
    return grpc.secure_channel(server, credentials, list(_SETTINGS.items()))
