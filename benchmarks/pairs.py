"""The figures of docs/pairs.md. Times are CPU seconds.

    python -m benchmarks.pairs table PATH EXPORT    the searched model, its ablations and the baselines
    python -m benchmarks.pairs paper PATH EXPORT    a shortened cross-encoder beside it, on a sample of test
    python -m benchmarks.pairs speed PATH EXPORT    scoring every test pair, with each architecture
    python -m benchmarks.pairs labels               labelling 8,000 and 80,000 made-up records

EXPORT is a folder from `knntune export`, of a bi-encoder.
"""

import argparse
import json
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch.nn.functional as F

from knntune.spaces.pairs import PAIRS, PAPER, PairsData
from knntune.trainables.metrics import nest_scores
from knntune.trainables.pairs import task
from knntune.trainables.pairs.bi_encoder import get_frozen_vectors
from knntune.trainables.pairs.metrics import compute_metrics, find_best_threshold
from knntune.trainables.pairs.tables import get_pair_indices
from knntune.trainables.predictor import Predictor
from knntune.trainables.trainer import Trainer

METRICS = ("accuracy", "macro_f", "f", "f_not_relevant", "roc_auc", "average_precision")


def print_row(name, runs):
    cells = ([run[key] for run in runs] for key in METRICS)
    cells = [
        f"{np.mean(values):.3f}" + (f" ± {np.std(values, ddof=1):.3f}" if runs[1:] else "")
        for values in cells
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def load_dataset(path, **data):
    data = PairsData(path=path, **data)
    return task.read_corpus(data).sample(data)


def load_export(directory):
    """The model, whose stored vectors spare the trials here from encoding the records again."""
    model = Predictor(directory).model
    if model.encoder.record_encoder.is_frozen:
        get_frozen_vectors(model.encoder.record_encoder.identity).update(model.encoder.vector_cache)
    return model


def train_and_test(settings, dataset):
    """The test scores of the checkpoint that is best on dev."""
    trainer = Trainer("pairs", settings, dataset, "macro_f")
    while not trainer.advance().finished:
        pass
    with tempfile.TemporaryDirectory() as directory:
        trainer.save_best_model(Path(directory))
        trainer.model.load(Path(directory))
    return task.compute_scores(trainer.model.predict_test_split(dataset), dataset)


def score_untrained_encoder(model, dataset):
    """Cosines of the frozen encoder's vectors: centred or not, whichever is better on dev."""
    vectors, results = (
        model.device_config.to_device(model.encoder.get_vectors(model.record_index.records)),
        [],
    )
    for centre in (0, model.encoder.centre):
        unit_vectors = F.normalize(vectors - centre).cpu().numpy()
        dev, test = (
            (split["relevant"].to_numpy(), np.prod(unit_vectors[get_pair_indices(split)], 1).sum(-1))
            for split in (dataset.dev, dataset.test)
        )
        threshold = find_best_threshold(*dev)
        results.append([compute_metrics(gold, score, score >= threshold) for gold, score in (dev, test)])
    return max(results, key=lambda splits: splits[0]["macro_f"])[1]


def compare_variants(model, dataset, variants, seed_count):
    print(dataset.counts, "relevant in test:", dataset.test["relevant"].to_numpy().sum())
    for variant in variants:
        runs = [
            train_and_test(replace(model.settings, **PAIRS.variants[variant], seed=seed), dataset)
            for seed in range(seed_count)
        ]
        print_row(variant, runs)
    for name, scores in nest_scores(runs[0])["baselines"].items():
        print_row(name, [scores])
    if model.encoder.record_encoder.is_frozen:
        print_row("untrained encoder", [score_untrained_encoder(model, dataset)])


def print_ablations(args):
    compare_variants(load_export(args.export), load_dataset(args.path), args.variants.split(","), args.seeds)


def compare_cross_encoders(args):
    """Both cross-encoders get a threshold from dev. With the paper's one half, a short run finds nothing."""
    model, dataset = load_export(args.export), load_dataset(args.path, test_size=args.test_pairs)
    compare_variants(model, dataset, ["full"], args.seeds)
    dev = np.random.default_rng(0).permutation(len(dataset.dev))[: args.dev_pairs]
    dataset = replace(dataset, dev=dataset.dev.take(dev))
    for batch_size, learning_rate in ((256, 1e-5), (32, 1e-4)):
        step_count = args.train_pairs // batch_size
        overrides = {
            "batch_size": batch_size,
            "max_steps": step_count,
            "eval_every": step_count,
            "calibrate": True,
        }
        overrides |= {
            "learning_rate": learning_rate,
            "head_learning_rate": learning_rate,
            "max_length": args.max_length,
        }
        start_time = time.process_time()
        runs = [
            train_and_test(replace(model.settings, **PAPER | overrides, seed=seed), dataset)
            for seed in range(args.seeds)
        ]
        print_row(f"cross-encoder, {step_count} steps of {batch_size} at {learning_rate:g}", runs)
        print(f"{time.process_time() - start_time:.0f} s", flush=True)


def measure_speed(args):
    """Nothing is known of the test records beforehand. The cross-encoder's time is scaled from a sample."""
    model, dataset = load_export(args.export), load_dataset(args.path)
    cross_encoder = task.get_model_class()(replace(model.settings, **PAPER), dataset.info)
    cross_encoder.attach(dataset)
    model.encoder.vector_cache.clear()
    model.lexical_scorer.tfidf.cache.retain_records(
        model.record_index.records[row] for row in model.record_index.training_indices
    )
    pairs, seconds = get_pair_indices(dataset.test), []
    sampled_pairs = np.random.default_rng(0).permutation(pairs)[: args.timed_pairs]
    for scorer, scored_pairs in ((model, pairs), (cross_encoder.eval(), sampled_pairs)):
        start_time = time.process_time()
        scorer.score_pairs(scorer.record_index.records, scored_pairs)
        seconds.append((time.process_time() - start_time) * len(pairs) / len(scored_pairs))
    print(f"{len(pairs):,} pairs: bi-encoder {seconds[0]:.1f} s, cross-encoder {seconds[1]:.0f} s")
    print(f"{seconds[1] / seconds[0]:.0f} times as fast")


def measure_labelling(args):
    """Each record cites 30 papers, with a long tail of popularity."""
    rng = np.random.default_rng(0)
    for count in (8000, 80_000):
        with tempfile.TemporaryDirectory() as directory:
            file = Path(directory, "records.jsonl")
            cited = (200_000 * rng.random((count, 30)) ** 2.3).astype(int)
            rows = (
                {"id": index, "name": f"set {index}", "references": paper_ids.tolist()}
                for index, paper_ids in enumerate(cited)
            )
            file.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
            start_time = time.process_time()
            corpus = task.read_corpus(PairsData(), file)
            read_time = time.process_time()
            dataset = corpus.sample(PairsData())
        print(
            f"{count:,} records: read in {read_time - start_time:.1f} s, "
            f"labelled in {time.process_time() - read_time:.1f} s; "
            f"{dataset.counts}, {dataset.test['relevant'].to_numpy().mean():.1%} relevant; "
            f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = {
        "table": print_ablations,
        "paper": compare_cross_encoders,
        "speed": measure_speed,
        "labels": measure_labelling,
    }
    parser.add_argument("command", choices=commands)
    parser.add_argument("path", nargs="?")
    parser.add_argument("export", nargs="?")
    parser.add_argument("--variants", default=",".join(PAIRS.ablations))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--train-pairs", type=int, default=4096)
    parser.add_argument("--dev-pairs", type=int, default=1000)
    parser.add_argument("--test-pairs", type=int, default=3000)
    parser.add_argument("--timed-pairs", type=int, default=100)
    parser.add_argument("--max-length", type=int, default=48, help="of a record, for the cross-encoder")
    args = parser.parse_args()
    if args.command != "labels" and not args.export:
        parser.error("give PATH and EXPORT")
    commands[args.command](args)


if __name__ == "__main__":
    main()
