"""The settings, `data` section and named variants of the relation task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from .settings import DataSettings, Params, Settings, TaskSettings, inherit_setting, setting


@dataclass(frozen=True)
class RelationData(DataSettings):
    """The `data` section of a space file for the relation task."""

    format: str | None = setting(
        None, "The format's name, if it cannot be detected from the file's structure.", is_training_only=True
    )
    negative: str | None = setting(None, "The label that means no relation, if it has no conventional name.")
    columns: dict[str, str] | None = setting(None, "A table's custom column names, such as {text: sentence}.")
    templates: dict[str, str] | None = setting(
        None, "Maps each label to a template that contains {head} and {tail}."
    )
    window: int = setting(1, "In documents, unrelated pairs are formed within this many sentences.", ge=1)
    per_label: int | None = setting(
        None, "Train on this many examples per label instead of a fraction.", ge=1, is_training_only=True
    )
    ids: dict[float, dict[str, str]] | None = setting(
        None,
        "Id lists that replace sampled fractions: {0.01: {train: FILE, dev: FILE}}.",
        is_path=True,
        is_training_only=True,
    )

    def get_examples_per_label(self) -> int | None:
        return self.per_label


@dataclass(frozen=True)
class RelationSettings(Settings):
    """The hyperparameters of the retriever and the generator."""

    warmup_steps: int | None = inherit_setting(
        Settings,
        "warmup_steps",
        None,
        "Initial steps, in which the generator is not updated; `auto` depends on the data size.",
    )
    generator: str = setting("google/flan-t5-large", "A T5 model: a hub name or a directory.", is_path=True)
    retriever: str = setting(
        "FacebookAI/roberta-base", "A text encoder: a hub name or a directory.", is_path=True
    )
    k: int = setting(2, "Neighbours in the soft prompt.", ge=1, le=256)
    subset_size: int = setting(32, "Retrieval candidates per query in a training step.", ge=2, le=8192)
    temperature: float = setting(0.1, "Temperature of the soft kNN. Lower is closer to exact top-k.", gt=0)
    database_size: int = setting(5000, "Maximum number of training examples kept for retrieval.", ge=1)
    lora_rank: int = setting(32, "Rank of the adapters on both models.", ge=1, le=1024)
    lora_alpha: float = setting(32.0, "Adapters are scaled by lora_alpha / lora_rank.", gt=0)
    lora_dropout: float = setting(0.0, "Dropout on the adapters' inputs.", ge=0, lt=1)
    dropout: float = setting(0.1, "Dropout inside both pretrained models.", ge=0, lt=1)
    retriever_learning_rate: float = setting(
        1e-3, "Peak learning rate of all but the generator, which uses learning_rate.", gt=0, cost_sign=0
    )
    max_length: int = setting(
        192, "A longer text is truncated to this many tokens around its entities.", ge=16
    )
    use_generator: bool = setting(True, "If false, only the retriever predicts.")
    use_retriever: bool = setting(True, "If false, the generator's input is only the sentence.")
    train_retriever: bool = setting(True, "Whether the retriever's encoder is updated.")
    neighbours: Literal["nearest", "random", "none"] = setting(
        "nearest", "Which neighbours the prompt contains."
    )
    slots: Literal["entities", "cls"] = setting(
        "entities", "An example's vectors: head, tail and relation, or only the first token's."
    )
    markers: bool = setting(True, "Mark the entities, and their types, in the sentence.")
    database_text: Literal["sentence", "template"] = setting(
        "sentence",
        "`template` appends its gold template to a database example; `sentence` adds a label slot.",
        expensive_choices=("template",),
    )
    retrieval_loss: float = setting(1.0, "Weight of the retriever's own loss on labels and neighbours.", ge=0)
    pull_limit: float = setting(
        1.0,
        "Limit of the generator's gradient on the retriever, as a multiple of the retriever's; 0 is none.",
        ge=0,
        legacy=0.0,
    )
    generator_loss: Literal["trie", "tokens"] = setting(
        "trie",
        "Cross-entropy at the trie's branches, or on every token over the whole vocabulary.",
        expensive_choices=("tokens",),
    )
    prompt_noise: float = setting(
        0.6, "Fraction of training examples that receive another example's prompt.", ge=0, lt=1
    )
    blank_start: bool = setting(
        True, "Initialize the prompt's vectors to T5's padding token, not randomly.", legacy=False
    )
    vote: bool = setting(True, "Mix the retriever's label distribution into the generator's.")
    calibrate: bool = setting(True, "Fit the mixture weights and the negative class's threshold on dev.")

    def find_conflict(self) -> str | None:
        """Require a trained component that predicts, and `k` below `subset_size`."""
        if not self.use_generator and not (self.use_retriever and self.vote and self.retrieval_loss):
            return "without use_generator, use_retriever and vote must be true and retrieval_loss above 0"
        if self.use_retriever and self.k >= self.subset_size:
            return f"k ({self.k}) must be below subset_size ({self.subset_size})"
        return None

    def get_pretrained_models(self) -> dict[str, str]:
        """Return the generator and the retriever, if they are enabled."""
        enabled = {"generator": self.use_generator, "retriever": self.use_retriever}
        return {name: getattr(self, name) for name, is_enabled in enabled.items() if is_enabled}

    def find_architecture_mismatch(self, setting_name: str, config: Mapping[str, object]) -> str | None:
        if setting_name != "generator":
            return super().find_architecture_mismatch(setting_name, config)
        return None if config.get("model_type") == "t5" else "is not a T5 model; try google/flan-t5-base"

    def compute_default_steps(self, example_count: int) -> tuple[int, int]:
        """Scale both step counts with the square root of `example_count`."""
        max_steps = round(7.5 * example_count**0.5)
        return max_steps // 2, max_steps


PAPER: Params = {
    "k": 10,
    "subset_size": 32,
    "temperature": 1.0,
    "lora_rank": 32,
    "lora_alpha": 16.0,
    "lora_dropout": 0.1,
    "dropout": 0.1,
    "learning_rate": 5e-4,
    "retriever_learning_rate": 1e-3,
    "weight_decay": 5e-6,
    "batch_size": 64,
    "warmup_steps": 300,
    "eval_every": 100,
    "patience": 5,
    "database_size": 5000,
    "schedule": "constant",
    "clip_norm": 0.0,
    "markers": False,
    "database_text": "template",
    "retrieval_loss": 0.0,
    "pull_limit": 0.0,
    "generator_loss": "tokens",
    "prompt_noise": 0.0,
    "blank_start": False,
    "vote": False,
    "calibrate": False,
}

RELATION = TaskSettings(
    module="knntune.trainables.relation.task",
    settings_class=RelationSettings,
    data_class=RelationData,
    metrics=("f", "macro_f", "accuracy"),
    default_ranges={
        "k": {"low": 1, "high": 8, "log": True},
        "subset_size": [24, 32, 48, 64],
        "warmup_steps": {"low": 0, "high": 300, "step": 25},
        "lora_rank": [8, 16, 32, 64],
        "learning_rate": {"low": 3e-4, "high": 3e-3, "log": True},
        "retriever_learning_rate": {"low": 5e-4, "high": 4e-3, "log": True},
    },
    variants={
        "full": {},
        "no-retriever": {"use_retriever": False, "warmup_steps": 0},
        "frozen-retriever": {"train_retriever": False},
        "no-warmup": {"warmup_steps": 0},
        "random-neighbours": {"neighbours": "random"},
        "cls": {"slots": "cls"},
        "query-only": {"neighbours": "none"},
        "no-vote": {"vote": False},
        "retriever-only": {"use_generator": False},
        "paper": PAPER,
    },
    ablations=(
        "full",
        "no-retriever",
        "frozen-retriever",
        "no-warmup",
        "random-neighbours",
        "cls",
        "query-only",
    ),
)
