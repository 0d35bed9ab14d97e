"""Which device OpenVINO is to use, and what it says when it cannot."""

import re

import openvino as ov

from stoker.core.errors import ModelError

CPU = "CPU"
_SOURCE_LOCATION = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:?")
_LONGEST_REASON = 200


def choose_device(wanted: str | None) -> str:
    device = (wanted or CPU).upper()
    if device == CPU:
        return device  # Listing devices would load the drivers of all the others.
    present = ov.Core().available_devices
    # Two of a kind are listed as GPU.0 and GPU.1, and one alone as GPU. Both names work for it.
    if not {device, f"{device}.0", device.removesuffix(".0")} & set(present):
        raise ModelError(
            f"OpenVINO finds no device {wanted!r} on this machine, only {', '.join(present)}. "
            "Choose one of those with --device, or install the device's driver."
        )
    return device


def reason_of(error: RuntimeError) -> str:
    """OpenVINO's message in one line, without the trail of C++ files that it came through."""
    words = _SOURCE_LOCATION.sub("", str(error)).split()
    return " ".join(words)[:_LONGEST_REASON].rstrip(".!") or "no reason was given"
