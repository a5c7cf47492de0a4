"""Declares settings, and defines those that all tasks share.

A setting is a dataclass field created by `setting`. Validation, overrides, the tables in the docs and
MLflow's params are all derived from that one declaration.
"""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from math import ceil
from typing import Literal, Self

Value = bool | int | float | str | None
Params = dict[str, Value]


def setting[T](
    default: T,
    description: str,
    *,
    legacy: object = MISSING,
    is_path: bool = False,
    is_training_only: bool = False,
    cost_sign: Literal[-1, 0, 1] = 1,
    expensive_choices: tuple[str, ...] = (),
    **bounds: float,
) -> T:
    """Declare a setting, as `dataclasses.field` declares a field.

    Args:
        default: The default value. None is written `auto` in a space file.
        description: One line for the docs.
        legacy: The value that reproduces the behaviour from before the setting existed. Stored runs, models
            and exported configurations that lack the setting take it. Every added setting needs one.
        is_path: Whether a value that names an existing path relative to the space file is made absolute.
        is_training_only: Whether a data setting describes only the training files, so that exports omit it.
        cost_sign: Whether a larger number makes a trial slower (1), faster (-1) or neither (0), for plans.
        expensive_choices: The text values that make a trial slower, for plans.
        bounds: Any of `ge`, `gt`, `le` and `lt`.
    """
    metadata = {
        "description": description,
        "legacy": legacy,
        "is_path": is_path,
        "is_training_only": is_training_only,
        "cost_sign": cost_sign,
        "expensive_choices": expensive_choices,
        "bounds": bounds,
    }
    return field(default=default, metadata=metadata)


def get_legacy_values(settings_class: type) -> Params:
    """Return the `legacy` value of each setting of `settings_class` that declares one."""
    values = {declaration.name: declaration.metadata["legacy"] for declaration in fields(settings_class)}
    return {name: value for name, value in values.items() if value is not MISSING}


def inherit_setting[T](parent: type, name: str, default: T, description: str | None = None) -> T:
    """Redeclare the setting `name` of `parent` with another `default` and, optionally, `description`."""
    metadata = next(parent_field.metadata for parent_field in fields(parent) if parent_field.name == name)
    return field(
        default=default, metadata={**metadata, "description": description or metadata["description"]}
    )


@dataclass(frozen=True)
class Settings:
    """The settings of the training loop. Each task subclasses it."""

    max_steps: int | None = setting(None, "Steps after the warm-up; `auto` depends on the data size.", ge=1)
    warmup_steps: int | None = setting(
        None, "Initial steps, in which the main network is not updated; `auto` depends on the task.", ge=0
    )
    eval_every: int | None = setting(
        None, "Steps between evaluations on dev; `auto` is a sixth of max_steps.", ge=1, cost_sign=-1
    )
    patience: int = setting(5, "Stop after this many evaluations without a better dev score.", ge=1)
    batch_size: int = setting(16, "Examples per step.", ge=1, le=65536)
    learning_rate: float = setting(1e-3, "Peak learning rate of AdamW.", gt=0, cost_sign=0)
    weight_decay: float = setting(0.01, "Weight decay of AdamW; not applied to biases or norms.", ge=0)
    schedule: Literal["linear", "constant"] = setting(
        "linear", "`linear` raises each learning rate over a tenth of its steps, then decays it to zero."
    )
    clip_norm: float = setting(1.0, "Maximum gradient norm of each network; 0 disables clipping.", ge=0)
    seed: int = setting(0, "Seeds initial weights, data order and dropout.", ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "`auto` selects a GPU if one is available.")
    precision: Literal["auto", "bf16", "fp32"] = setting(
        "auto", "`auto` selects bf16 if the hardware supports it.", expensive_choices=("fp32",)
    )

    def find_conflict(self) -> str | None:
        """Return a description of the constraint between settings that these values violate, or None."""
        return None

    def get_pretrained_models(self) -> dict[str, str]:
        """Return the pretrained models that a trial loads, by setting name."""
        raise NotImplementedError

    def find_architecture_mismatch(self, setting_name: str, config: Mapping[str, object]) -> str | None:
        """Return why the pretrained model with `config` does not suit the setting `setting_name`, or None."""
        return (
            "is not a text encoder; try FacebookAI/roberta-base" if config.get("is_encoder_decoder") else None
        )

    def compute_default_steps(self, example_count: int) -> tuple[int, int]:
        """Return the default `warmup_steps` and `max_steps` for `example_count` training examples."""
        raise NotImplementedError

    def resolve_step_counts(self, example_count: int) -> Self:
        """Return a copy with every `auto` step count resolved for `example_count` training examples."""
        default_warmup_steps, default_max_steps = self.compute_default_steps(example_count)
        max_steps = self.max_steps or default_max_steps
        return replace(
            self,
            warmup_steps=default_warmup_steps if self.warmup_steps is None else self.warmup_steps,
            max_steps=max_steps,
            eval_every=self.eval_every or ceil(max_steps / 6),
        )


@dataclass(frozen=True)
class DataSettings:
    """The settings of a space file's `data` section that all tasks share."""

    path: str | None = setting(
        None, "A file, a directory or hf://OWNER/NAME.", is_path=True, is_training_only=True
    )
    fraction: float = setting(
        1.0, "Fraction of the training split to train on: 0.05 or 5%.", gt=0, le=1, is_training_only=True
    )
    seed: int = setting(
        0,
        "Seeds the sample. It is the same for every trial of a search.",
        ge=0,
        lt=2**32,
        is_training_only=True,
    )
    test_size: int | None = setting(
        None, "Score only a fixed random subset of test, of this size.", ge=1, is_training_only=True
    )

    def get_examples_per_label(self) -> int | None:
        """Return the number of training examples per label, if that replaces sampling by `fraction`."""
        return None


@dataclass(frozen=True)
class TaskSettings:
    """A task's entry in the registry: what a space file can set, and how a report reads its predictions."""

    module: str
    """The name of the module that implements the `Task` protocol."""
    settings_class: type[Settings]
    data_class: type[DataSettings]
    metrics: tuple[str, ...]
    """The scores that a search can maximise. The first is the default."""
    default_ranges: Mapping[str, object]
    """The `search` section of a space file that has none."""
    variants: dict[str, Params]
    ablations: tuple[str, ...]
    """The default variants of a study."""
    score_is_positive_probability: bool = False
    """Whether a prediction's `score` is the probability of the positive class, not of the predicted label."""
    neighbours_title: str = "Nearest training examples"
    """The report's heading for the `neighbours` of a prediction."""
