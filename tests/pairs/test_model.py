import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from knntune.spaces.errors import InputError
from knntune.spaces.pairs import PAIRS, PairsData
from knntune.trainables.array_cache import ArrayCache
from knntune.trainables.networks.capacities import FixedCapacities
from knntune.trainables.pairs import bi_encoder, coupling, task
from knntune.trainables.pairs.record_encoder import RecordEncoder, truncate_lengths
from knntune.trainables.pairs.reference_predictor import ReferencePredictor, compress_references
from knntune.trainables.pairs.tables import get_pair_indices
from knntune.trainables.pairs.tfidf import Tfidf
from knntune.trainables.storage import Storage
from knntune.trainables.trainer import Trainer
from tests.model.training import compute_gradients, run_trial
from tests.pairs.tiny_corpus import (
    create_records,
    create_trainer,
    predict_rows,
    sample_dataset,
    write_records,
)
from tests.tiny import write_retriever

ARCHITECTURES = {
    "frozen": {},
    "lora": {"tuning": "lora", "warmup_steps": 3},
    "full": {"tuning": "full", "in_batch": False},
    "cross": {"architecture": "cross-encoder"},
    "cross-lora": {"architecture": "cross-encoder", "tuning": "lora", "warmup_steps": 3},
}
for_each_architecture = pytest.mark.parametrize("kind", ARCHITECTURES.values(), ids=ARCHITECTURES)
NEW_RECORD = {"name": "fresh", "text": "elm works saw far"}


@pytest.fixture(scope="module")
def dataset():
    return sample_dataset(create_records())


@pytest.fixture(scope="module")
def model(tiny, dataset):
    run = create_trainer(tiny.retriever, dataset, max_steps=20, eval_every=20)
    run_trial(run)
    return run.model


def test_only_test_scores_have_baselines(model, dataset):
    predictions = model.predict_test_split(dataset)
    scores = task.compute_scores(predictions, dataset)
    assert scores["f"] == scores["average_precision"] == 1
    assert scores["baselines.always_negative.accuracy"] == 1 - np.mean(dataset.test["relevant"])
    assert 0.6 < scores["baselines.tfidf.average_precision"] <= 1
    assert predictions["units"].to_pylist() == get_pair_indices(dataset.test).tolist()
    assert predictions.to_pylist()[0]["neighbours"] == [" | ".join(dataset.shared["fields"][91].as_py())]
    assert not any("baselines" in key for key in task.compute_scores(model.calibrate(dataset)[0], dataset))


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_encoder_only_variant_learns(tiny, dataset, tuning):
    settings = PAIRS.variants["encoder-only"] | {"tuning": tuning, "dropout": 0.0, "learning_rate": 1e-2}
    run = create_trainer(tiny.retriever, dataset, **settings, max_steps=80, eval_every=80)
    before = run.model.encoder.record_encoder.field_tokens.detach().clone()
    assert run_trial(run)[-1].metrics["average_precision"] > 0.95
    assert (run.model.encoder.record_encoder.field_tokens != before).any(1).all()


def test_paper_cross_encoder_fits_training_pairs(tiny):
    small_dataset = sample_dataset(create_records(), min_pairs=12, pair_share=1e-6)
    settings = PAIRS.variants["paper"] | {"learning_rate": 3e-3, "head_learning_rate": 3e-3, "dropout": 0.0}
    run = create_trainer(tiny.retriever, small_dataset, **settings, max_steps=100, eval_every=100)
    assert run_trial(run)[-1].metrics["threshold"] == 0.5
    is_predicted = (
        run.model.score_pairs(run.model.record_index.records, get_pair_indices(small_dataset.train)) > 0.5
    )
    assert is_predicted.tolist() == small_dataset.train["relevant"].to_pylist()


@for_each_architecture
def test_saved_model_predicts_same_in_either_order(tiny, dataset, tmp_path, kind):
    run = create_trainer(tiny.retriever, dataset, **kind)
    run_trial(run)
    run.model.create_snapshot().save(tmp_path)
    loaded = task.get_model_class()(run.settings, dataset.info)
    loaded.load(tmp_path)
    assert loaded.predict_test_split(dataset)["score"].to_numpy() == pytest.approx(
        run.model.predict_test_split(dataset)["score"].to_numpy(), abs=1e-5
    )
    (one,), (other,) = (
        predict_rows(loaded, [{"first": a, "second": b}]) for a, b in [(NEW_RECORD, "r7"), ("r7", NEW_RECORD)]
    )
    assert one["score"] == other["score"]
    best = predict_rows(loaded, [NEW_RECORD])[0]["neighbours"][0]
    assert best["score"] == pytest.approx(
        predict_rows(run.model, [{"first": NEW_RECORD, "second": best["id"]}])[0]["score"], abs=1e-5
    )


@for_each_architecture
def test_resumed_trial_is_identical(tiny, dataset, tmp_path, kind):
    complete, resumed = (create_trainer(tiny.retriever, dataset, **kind) for _ in range(2))
    complete.advance()
    complete.save(tmp_path / "checkpoint")
    resumed.load(tmp_path / "checkpoint")
    first, second = run_trial(complete)[-1].metrics, run_trial(resumed)[-1].metrics
    assert (first["loss"], first["threshold"]) == (second["loss"], second["threshold"])


@for_each_architecture
def test_gradient_is_independent_of_micro_batch_size(tiny, dataset, kind):
    run = create_trainer(tiny.retriever, dataset, **kind, dropout=0.0, head_dropout=0.0, batch_size=32)
    expected, run.micro_batch_size = compute_gradients(run), 1
    torch.testing.assert_close(compute_gradients(run), expected, atol=1e-5, rtol=1e-3)
    sampled = FixedCapacities(run.device_config, lambda capacities: run.build_batch(0, capacities))
    torch.testing.assert_close(compute_gradients(run, sampled), expected, atol=1e-5, rtol=1e-3)


def test_workers_divide_and_share_frozen_vectors(tiny, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(bi_encoder, "SHARD_SIZE", 16)
    settings, encode, encoded_records = (
        create_trainer(tiny.retriever, dataset).settings,
        RecordEncoder.encode,
        [],
    )

    def start_worker():
        bi_encoder.get_frozen_vectors.cache_clear()
        model = Trainer("pairs", settings, dataset, shared_cache=ArrayCache(Storage(str(tmp_path)))).model
        return model.encoder.get_vectors(model.record_index.records)

    def encode_until_limit(record_encoder, sequences):
        if len(encoded_records) >= record_limit:
            raise InterruptedError
        encoded_records.extend(sequences)
        return encode(record_encoder, sequences)

    monkeypatch.setattr(RecordEncoder, "encode", encode_until_limit)
    record_limit = 40
    with pytest.raises(InterruptedError):
        start_worker()
    record_limit = 100
    np.testing.assert_array_equal(start_worker(), start_worker())
    assert len(encoded_records) == len(set(encoded_records)) == 100


def test_blocks_agree_with_one_pair_at_a_time(model, dataset, monkeypatch):
    known_records, pairs = model.record_index.records, get_pair_indices(dataset.test)
    expected = [model.score_pairs(known_records, pair[None])[0] for pair in pairs]
    monkeypatch.setattr(coupling, "BLOCK_CELLS", 20)
    assert model.score_pairs(known_records, pairs) == pytest.approx(expected, abs=1e-5)


def test_predict_lists_related_records_and_scores_pairs_in_input_order(model, tmp_path):
    new, pair, known = predict_rows(model, [NEW_RECORD, {"first": "r0", "second": "r1"}, {"id": "r3"}])
    assert [int(row["id"][1:]) % 5 for row in new["neighbours"]] == [2] * 10
    assert (pair["label"], pair["first"], pair["second"]) == ("not_relevant", "r0", "r1")
    assert known["label"] == "relevant"
    assert "r3" not in [row["id"] for row in known["neighbours"]]
    assert len(model.encoder.vector_cache) == 100
    (tmp_path / "pairs.csv").write_text("first_text,second_id\nelm works,r2\nelm works,r3\n")
    assert [row["label"] for row in predict_rows(model, tmp_path / "pairs.csv")] == [
        "relevant",
        "not_relevant",
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"first": "r0"}, "needs both"),
        ({"first": "r0", "second": "nobody"}, "no record with the id 'nobody'"),
        ({"title": "Owls"}, r"no text in any of its fields \(name, text\)"),
    ],
)
def test_invalid_query_error_names_location(model, tmp_path, row, message):
    with pytest.raises(InputError, match=f"new.jsonl, line 2: .*{message}"):
        predict_rows(model, write_records(tmp_path / "new.jsonl", [NEW_RECORD, row]))


def test_evaluation_reads_test_split_of_directory_or_whole_file(model, dataset, tmp_path):
    file = write_records(
        tmp_path / "records.jsonl", [dict(reversed(row.items())) for row in create_records()]
    )
    from_directory, complete = (
        task.read_evaluation_dataset(path, PairsData(), model.info) for path in (tmp_path, file)
    )
    assert model.predict_test_split(from_directory)["score"] == model.predict_test_split(dataset)["score"]
    assert complete.counts == {"train": 0, "dev": 0, "test": 4950}
    assert task.compute_scores(model.predict_test_split(complete), complete)[
        "baselines.random_prior.f"
    ] == pytest.approx(950 / 4950)


def test_excluded_field_has_no_effect(tiny, dataset):
    run = create_trainer(tiny.retriever, dataset, fields="-name")
    run_trial(run)
    one, other = predict_rows(
        run.model, [{"first": NEW_RECORD | {"name": name}, "second": "r2"} for name in ("n2", "hux bay")]
    )
    assert one["score"] == other["score"]


def test_pair_has_field_tokens_and_segments(tiny, dataset):
    record_encoder = create_trainer(
        tiny.retriever, dataset, architecture="cross-encoder", max_length=8
    ).model.encoder.record_encoder
    (tokens,) = record_encoder.tokenize([(("ada", "saw " * 20), ("", "far"))])
    words = [
        record_encoder.backbone.tokenizer.id_to_token(token) if token >= 0 else token
        for token in tokens.token_ids
    ]
    assert words == ["[CLS]", -1, "ada", -2, *["saw"] * 5, "[SEP]", -1, -2, "far", "[SEP]"]
    assert tokens.segment_ids.tolist() == [0] * 10 + [1] * 4


@pytest.mark.parametrize("layout", ["roberta", "mpnet"])
def test_other_encoders_take_records_longer_than_their_positions(tmp_path, dataset, layout):
    encoder = write_retriever(tmp_path, layout, max_position_embeddings=20)
    assert (
        0 < run_trial(create_trainer(encoder, dataset, architecture="cross-encoder"))[-1].metrics["loss"] < 2
    )


@given(st.lists(st.integers(0, 30), min_size=1, max_size=6).map(np.array), st.integers(6, 60))
def test_truncation_cuts_longest_fields_first(lengths, max_total):
    limit = max(limit for limit in range(31) if np.minimum(lengths, limit).sum() <= max_total)
    assert truncate_lengths(lengths, max_total).tolist() == np.minimum(lengths, limit).tolist()


def test_training_record_gets_leave_one_out_prediction():
    rows = create_records(20)
    texts = [(row["name"], row["text"]) for row in rows]
    tfidf, references = Tfidf(texts), coupling.build_incidence_matrix([row["references"] for row in rows])
    x, targets, expected = tfidf(texts).toarray(), compress_references(references, 8), []
    for index in range(20):
        other_rows, other_targets = np.delete(x, index, 0), np.delete(targets, index, 0)
        expected.append(
            x[index]
            @ np.linalg.solve(
                other_rows.T @ other_rows + 0.5 * np.eye(x.shape[1]), other_rows.T @ other_targets
            )
        )
    actual = ReferencePredictor.fit(tfidf, texts, references, 8, 0.5)(texts)
    assert actual == pytest.approx(expected / np.sqrt(np.square(expected).sum(1).mean()), abs=1e-4)


def test_task_imports_without_torch():
    code = "import sys, knntune.trainables.pairs.task; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
