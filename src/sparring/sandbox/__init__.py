"""Where foreign code runs. A sandbox exposes no host path: files go in and come out as bytes."""

from sparring.sandbox.bubblewrap import Bubblewrap
from sparring.sandbox.protocol import HOME, WORKSPACE, Mount, Result, Sandbox, Spec

__all__ = ["HOME", "WORKSPACE", "Mount", "Result", "Sandbox", "Spec", "open_sandbox"]


def open_sandbox(spec: Spec) -> Sandbox:
    """Start a sandbox, or raise `SandboxError`. Nothing ever runs without one."""
    return Bubblewrap(spec)
