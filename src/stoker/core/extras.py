"""Optional dependencies, and what to tell a user who lacks one."""

import importlib.metadata
import importlib.util
import json
import sys

from stoker.core.console import command_line
from stoker.core.errors import BackendUnavailableError, ModelError


def has_module(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def require_extra(extra: str, module: str) -> None:
    if not has_module(module):
        raise BackendUnavailableError(
            f"It needs the {extra!r} extra. Install it with: {install_command(extra)}"
        )


def require_pyav() -> None:
    """It is installed with Stoker only where it has wheels."""
    if not has_module("av"):
        command = command_line([sys.executable, "-m", "pip", "install", "av"])
        raise BackendUnavailableError(f"Reading audio needs PyAV. Install it with: {command}")


def require_llama_cpp() -> None:
    """People often have a build of their own, or a wheel made for another machine."""
    require_extra("gguf", "llama_cpp")
    try:
        version = importlib.import_module("llama_cpp").__version__
    except (OSError, RuntimeError) as error:
        raise ModelError(
            f"llama-cpp-python does not start: {str(error).rstrip('.')}. Install a build that "
            "suits this machine and its GPU driver."
        ) from None
    pins = {each.partition(";")[0].strip() for each in importlib.metadata.requires("stoker") or ()}
    if f"llama-cpp-python=={version}" not in pins:
        raise ModelError(
            f"llama-cpp-python {version} is not the version that Stoker is written for. Install "
            f"that with: {install_command('gguf')}"
        )


def install_command(extra: str) -> str:
    """For the very environment that is running, from wherever Stoker was installed."""
    origin = json.loads(
        importlib.metadata.distribution("stoker").read_text("direct_url.json") or "{}"
    )
    requirement, url = f"stoker[{extra}]", origin.get("url")
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if origin.get("dir_info", {}).get("editable"):
        arguments = ["--editable", f"{url}[{extra}]"]
    else:
        arguments = [f"{requirement} @ {url}" if url else requirement]
    return command_line([sys.executable, "-m", "pip", "install", *arguments])
