"""Reads the JSON file that describes a stored directory and gives its format version."""

import json
from pathlib import Path
from typing import Any

from ..spaces.errors import InputError

MODEL_FILE = "model.json"
MODEL_FORMAT = 2


def read_manifest(file: Path, kind: str, max_format: int) -> dict[str, Any]:
    """Returns the contents of `file`, the manifest of a "run" or a "model" as `kind` says.

    Raises:
        InputError: The file is missing or damaged, or its format is above `max_format`.
    """
    try:
        manifest: dict[str, Any] = json.loads(file.read_bytes())
        version = int(manifest["format"])
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"{file.parent}: not a {kind} directory: it has no {file.name}") from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file}: damaged, or not written by knntune ({error})") from error
    if version > max_format:
        raise InputError(
            f"{file}: this {kind} has format {version}, and the maximum is {max_format}; upgrade knntune"
        )
    return manifest
