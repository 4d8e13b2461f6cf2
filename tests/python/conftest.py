"""Fixtures for the Python package's tests and the manual's."""

import os

import pytest
from support import Coordinator


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own folder, and none of the developer's settings."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith("OPSMITH_"):
            monkeypatch.delenv(name)


@pytest.fixture
def coordinator(tmp_path):
    with Coordinator(tmp_path / "served.db") as running:
        yield running
