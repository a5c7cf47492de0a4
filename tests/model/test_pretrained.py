from pathlib import Path

import pytest
import transformers
from safetensors.torch import load_file, save_file

from knntune.spaces.errors import InputError
from tests.tiny import write_generator, write_retriever

WRITERS = {"generator": write_generator, "retriever": write_retriever}


def delete_weights(directory, substring):
    file = Path(directory, "model.safetensors")
    weights = {key: weight.clone() for key, weight in load_file(file).items() if substring not in key}
    save_file(weights, file, {"format": "pt"})


@pytest.mark.parametrize("setting", WRITERS)
def test_checkpoint_with_missing_weights_is_refused(create_trainer, tmp_path, setting):
    delete_weights(WRITERS[setting](tmp_path), ".1.")
    with pytest.raises(InputError, match=rf"{tmp_path}: the checkpoint lacks \d+ of the weights"):
        create_trainer(**{setting: str(tmp_path)})


def test_checkpoint_without_pooler_is_accepted(create_trainer, tmp_path):
    delete_weights(write_retriever(tmp_path), "pooler")
    assert create_trainer(retriever=str(tmp_path)).train_steps(1).isfinite()


@pytest.mark.parametrize(
    ("setting", "options"), [("generator", ()), ("retriever", ("bert",)), ("retriever", ("roberta",))]
)
def test_directory_without_tokenizer_files_is_refused(create_trainer, tmp_path, setting, options):
    WRITERS[setting](tmp_path, *options)
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match=f"{tmp_path}: the tokenizer has no vocabulary"):
        create_trainer(**{setting: str(tmp_path)})


def test_loading_restores_log_level_of_transformers(create_trainer, tmp_path):
    transformers.logging.set_verbosity_warning()
    create_trainer(retriever=write_retriever(tmp_path))
    assert transformers.logging.get_verbosity() == transformers.logging.WARNING
