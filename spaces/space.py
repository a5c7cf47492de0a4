"""A search space: the data, the fixed and searched settings, and the budget."""

from dataclasses import asdict, dataclass, field, replace
from itertools import combinations, product
from typing import Any, Literal

from .errors import InputError, build_unknown_name_error
from .ranges import Range, serialize_range
from .registry import TASKS
from .settings import DataSettings, Params, Settings, setting

MAX_ADJUSTED_SETTINGS = 2
"""The number of searched settings that may be changed to make the defaults feasible."""


@dataclass(frozen=True)
class Budget:
    """The `budget` section of a space file."""

    trials: int | None = setting(None, "Trials per fraction, including reruns; 40 without `hours`.", ge=1)
    hours: float | None = setting(None, "Wall-clock hours, including confirmation and test scoring.", gt=0)
    policy: Literal["halving-gp", "tpe-asha", "random"] = setting(
        "halving-gp", "The sampler and scheduler that choose and stop configurations."
    )
    confirm: bool | None = setting(None, "Rerun the best few with new seeds; `auto` does so from 40 trials.")


@dataclass(frozen=True)
class Resources:
    """The `resources` section of a space file."""

    gpu: float | None = setting(None, "GPUs per trial: 1 if the cluster has any; 0.5 shares one.", ge=0, le=1)
    cpu: float | None = setting(None, "CPUs per trial: up to 4, depending on the node size.", gt=0)


@dataclass(frozen=True)
class Space:
    """A validated space file. `load_space` creates it."""

    task: str
    data: DataSettings
    fractions: tuple[float, ...]
    fixed: Params
    ranges: dict[str, Range]
    budget: Budget
    resources: Resources
    metric: str
    variants: dict[str, Params]
    """The variants that the space file defines, in addition to those of the task."""
    default_variant: str = "full"
    """The variant that provides the default settings."""
    explicit_keys: frozenset[str] = field(default=frozenset(), compare=False)
    """The sections and qualified settings that the user wrote. The values of a preset are defaults."""

    def build_settings(self, params: Params) -> Settings:
        """Build the task's settings: the default variant, overridden by `fixed` and then by `params`."""
        values: dict[str, Any] = self.resolve_variant(self.default_variant) | self.fixed | params
        return TASKS[self.task].settings_class(**values)

    def is_feasible(self, params: Params) -> bool:
        """Return whether the configuration `params` satisfies the task's constraints between settings."""
        return self.build_settings(params).find_conflict() is None

    def build_data_settings(self, fraction: float, seed_offset: int = 0) -> DataSettings:
        """Build the data settings of the sample at `fraction`, with `seed_offset` added to the data seed."""
        return replace(self.data, fraction=fraction, seed=self.data.seed + seed_offset)

    def get_default_params(self, example_count: int) -> Params:
        """Return the default of each searched setting, clamped to its range and adjusted to be feasible.

        Args:
            example_count: The number of training examples, which determines `auto` step counts.

        Raises:
            InputError: If no feasible configuration is found.
        """
        default_settings = self.build_settings({}).resolve_step_counts(example_count)
        clamped = {
            name: value_range.get_nearest_value(getattr(default_settings, name))
            for name, value_range in self.ranges.items()
        }
        for adjusted_count in range(MAX_ADJUSTED_SETTINGS + 1):
            for names in combinations(clamped, adjusted_count):
                for values in product(*(self.ranges[name].get_boundary_values() for name in names)):
                    if self.is_feasible(params := clamped | dict(zip(names, values, strict=True))):
                        return params
        raise InputError(f"no configuration is possible: {self.build_settings(clamped).find_conflict()}")

    def build_boundary_settings(self, example_count: int = 1) -> list[Settings]:
        """Return the default settings for `example_count`, then one copy per choice and interval bound."""
        overrides: list[Params] = [
            {name: value}
            for name, value_range in self.ranges.items()
            for value in value_range.get_boundary_values()
        ]
        default_params = self.get_default_params(example_count)
        return [self.build_settings(default_params | override) for override in [{}, *overrides]]

    def resolve_variant(self, name: str) -> Params:
        """Return the settings of the variant `name`. In names joined by `+`, later ones take precedence.

        Raises:
            InputError: If neither the task nor the space file defines a variant in `name`.
        """
        variants, params = TASKS[self.task].variants | self.variants, Params()
        for component in name.split("+"):
            if component.strip() not in variants:
                raise build_unknown_name_error("variants", "variant", component, variants)
            params |= variants[component.strip()]
        return params

    def to_document(self) -> dict[str, Any]:
        """Return the contents of a space file that loads as this space, with every default explicit."""
        settings = asdict(self.build_settings({}))
        return {
            "task": self.task,
            "defaults": self.default_variant,
            "data": asdict(self.data) | {"fraction": list(self.fractions)},
            "fixed": {name: value for name, value in settings.items() if name not in self.ranges},
            "search": {name: serialize_range(value_range) for name, value_range in self.ranges.items()},
            "metric": self.metric,
            "budget": asdict(self.budget),
            "resources": asdict(self.resources),
            "variants": self.variants,
        }
