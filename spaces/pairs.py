"""The settings, `data` section and named variants of the pairs task."""

from dataclasses import dataclass
from math import ceil
from typing import Literal

from .settings import DataSettings, Params, Settings, TaskSettings, inherit_setting, setting

BI_ENCODER_STEPS = 120
"""Each step trains on all pairs of its records, so a bi-encoder needs few steps at any data size."""
PAPER_EPOCHS = 3.0


@dataclass(frozen=True)
class PairsData(DataSettings):
    """The `data` section of a space file for the pairs task."""

    references: str | None = setting(
        None,
        "The file of reference lists, if it is not `references.*` beside the records.",
        is_path=True,
        is_training_only=True,
    )
    intent: Literal["any", "background", "methodology", "result"] = setting(
        "any", "A shared reference counts only if both papers cite it with this intent."
    )
    id_column: str | None = setting(None, "The column that identifies a record, if it is not `id` or `url`.")
    paper_column: str | None = setting(
        None, "The column that identifies a record's paper, if it is not `paper`."
    )
    pair_share: float = setting(0.1, "Fraction of their pairs that train and dev keep.", gt=0, le=1)
    min_pairs: int = setting(20_000, "Train and dev keep at least this many pairs, or all they have.", ge=1)
    max_pairs: int = setting(2_500_000, "No split keeps more pairs than this.", ge=1)


@dataclass(frozen=True)
class PairsSettings(Settings):
    """The hyperparameters of the bi-encoder and the cross-encoder."""

    encoder: str = setting(
        "sentence-transformers/all-MiniLM-L6-v2", "A text encoder: a hub name or a directory.", is_path=True
    )
    architecture: Literal["bi-encoder", "cross-encoder"] = setting(
        "bi-encoder",
        "One pass of the encoder for each record, or for each pair.",
        expensive_choices=("cross-encoder",),
    )
    fields: str = setting("all", "The fields that are read: `all`, `title+abstract`, or `-abstract`.")
    tuning: Literal["frozen", "lora", "full"] | None = setting(
        None, "How the encoder is trained; `auto` is frozen for a bi-encoder and full for a cross-encoder."
    )
    batch_size: int = inherit_setting(Settings, "batch_size", 256)
    learning_rate: float = inherit_setting(Settings, "learning_rate", 1e-5)
    head_learning_rate: float = setting(
        1e-2, "Peak learning rate of all but the encoder, which uses learning_rate.", gt=0, cost_sign=0
    )
    epochs: float | None = setting(
        None, "Passes over the training pairs; `auto` is 3 for a cross-encoder, else 120 steps.", gt=0
    )
    max_length: int = setting(256, "Maximum tokens per record. The longest fields are truncated first.", ge=8)
    lora_rank: int = setting(16, "Rank of the adapters.", ge=1, le=1024)
    dropout: float = setting(0.1, "Dropout inside an encoder that is trained.", ge=0, lt=1)
    head_size: int = setting(64, "Width of the bi-encoder's learned projection.", ge=0, le=4096)
    head_dropout: float = setting(0.3, "Dropout on the input of the encoder's head.", ge=0, lt=1)
    in_batch: bool = setting(True, "A bi-encoder learns from every pair among a batch's records.")
    lexical: bool = setting(True, "Add the TF-IDF cosine of the two records to the score.")
    reference_rank: int = setting(
        128, "Width of the reference lists that are predicted from words; 0 disables them.", ge=0, le=4096
    )
    ridge: float = setting(1.0, "The penalty of the regression from words to reference lists.", ge=1e-3)
    calibrate: bool = setting(True, "Fit the threshold on dev. If false, the threshold is 0.5.")

    @property
    def is_cross_encoder(self) -> bool:
        """Whether the encoder reads both records of a pair in one pass."""
        return self.architecture == "cross-encoder"

    @property
    def resolved_tuning(self) -> str:
        """`tuning`, with `auto` resolved."""
        return self.tuning or ("full" if self.is_cross_encoder else "frozen")

    def get_pretrained_models(self) -> dict[str, str]:
        """Return the encoder."""
        return {"encoder": self.encoder}

    def compute_default_steps(self, example_count: int) -> tuple[int, int]:
        """Return no warm-up, and `epochs` passes over `example_count` pairs or the bi-encoder's constant."""
        if not self.epochs and not self.is_cross_encoder:
            return 0, BI_ENCODER_STEPS
        return 0, ceil((self.epochs or PAPER_EPOCHS) * example_count / self.batch_size)


ENCODER_ONLY: Params = {"lexical": False, "reference_rank": 0}

PAPER: Params = {
    **ENCODER_ONLY,
    "architecture": "cross-encoder",
    "tuning": "full",
    "batch_size": 256,
    "epochs": PAPER_EPOCHS,
    "learning_rate": 1e-5,
    "head_learning_rate": 1e-5,
    "head_dropout": 0.1,
    "weight_decay": 0.01,
    "schedule": "linear",
    "calibrate": False,
}

PAIRS = TaskSettings(
    module="knntune.trainables.pairs.task",
    settings_class=PairsSettings,
    data_class=PairsData,
    metrics=("macro_f", "f", "average_precision", "roc_auc"),
    default_ranges={
        "head_learning_rate": {"low": 2e-3, "high": 3e-2, "log": True},
        "head_dropout": {"low": 0.0, "high": 0.6, "step": 0.1},
        "reference_rank": [32, 64, 128, 256],
        "ridge": {"low": 0.3, "high": 3.0, "log": True},
    },
    variants={
        "full": {},
        "no-lexical": {"lexical": False},
        "no-references": {"reference_rank": 0},
        "encoder-only": ENCODER_ONLY,
        "sampled-pairs": {"in_batch": False},
        "lora": {"tuning": "lora", "learning_rate": 3e-4, "batch_size": 32, "warmup_steps": 120},
        "cross-encoder": {"architecture": "cross-encoder"},
        "paper": PAPER,
    },
    ablations=("full", "no-lexical", "no-references", "encoder-only", "sampled-pairs"),
    score_is_positive_probability=True,
    neighbours_title="Paired with",
)
