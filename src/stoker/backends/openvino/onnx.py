"""ONNX files for OpenVINO, which follows no link to external data out of the graph's folder."""

import os
import shutil
import tempfile
from pathlib import Path

import openvino as ov

from stoker.core.errors import ModelError
from stoker.formats.onnx import external_data


def read_onnx(path: Path, scratch: Path) -> ov.Model:
    """In the hub's cache every file is a link, so there the files are first put side by side."""
    data = external_data(path)
    if all(file.resolve().is_relative_to(path.parent.resolve()) for file in data):
        return ov.Core().read_model(path)
    try:
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix="onnx-", dir=scratch, ignore_cleanup_errors=True
        ) as folder:
            for file in (path, *data):
                _place(file.resolve(), folder / file.relative_to(path.parent))
            # The graph maps its data, so it outlives the folder.
            return ov.Core().read_model(Path(folder, path.name))
    except OSError as error:
        raise ModelError(
            f"The files of {path} are links, and cannot be copied to {scratch} to be read: "
            f"{error.strerror}. Choose another --cache-dir."
        ) from None


def _place(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(file, target)
    except OSError:  # It is on another disk, or another user's.
        shutil.copyfile(file, target)
