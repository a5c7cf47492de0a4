"""Resolves the name of a pretrained model to a revision. It imports no torch, so that errors come early."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ...spaces.errors import InputError
from ...spaces.settings import Settings


@dataclass(frozen=True)
class Source:
    """A pretrained model: a hub name or a directory."""

    name: str
    revision: str | None = None
    """The hub's commit. None for a directory."""

    def estimate_cost(self) -> int:
        """Returns layers × width², to which the model's arithmetic is roughly proportional."""
        config, _ = _read_config(self.name)
        layer_count = config.get("num_layers") or config.get("num_hidden_layers") or config.get("n_layers", 1)
        return int(
            layer_count * (config.get("d_model") or config.get("hidden_size") or config.get("dim", 1)) ** 2
        )


@cache
def _read_config(name: str) -> tuple[dict[str, Any], str | None]:
    """Returns the model's configuration and revision: the cached one, or else the hub's latest."""
    if Path(name).is_dir():
        return json.loads(Path(name, "config.json").read_bytes()), None
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached_file = try_to_load_from_cache(name, "config.json")
    file = Path(cached_file if isinstance(cached_file, str) else hf_hub_download(name, "config.json"))
    return json.loads(file.read_bytes()), file.parent.name


def resolve_source(settings: Settings, setting_name: str) -> Source:
    """Returns the pretrained model that the setting `setting_name` of `settings` names, with its revision.

    Raises:
        InputError: The model cannot be found, or its architecture does not suit the setting.
    """
    name = getattr(settings, setting_name)
    try:
        config, revision = _read_config(name)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"{setting_name}: '{name}' is neither a model directory nor an accessible hub model ({cause})"
        ) from error
    if mismatch := settings.find_architecture_mismatch(setting_name, config):
        raise InputError(f"{setting_name}: '{name}' {mismatch}")
    return Source(name, revision)
