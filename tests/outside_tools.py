"""Tests that need a tool or driver from outside skip without it, except in CI on x86-64."""

import os
import platform
import shutil

import pytest


def unavailable(reason):
    if os.environ.get("CI") and platform.machine() == "x86_64":
        pytest.fail(reason)
    pytest.skip(reason)


def require(program):
    """The path of `program`."""
    return shutil.which(program) or unavailable(f"{program} is not on PATH; see docs/testing.md")
