"""The baseline to beat: an entity-marker classifier, with its whole encoder fine-tuned.

    python -m benchmarks.classifier PATH --fraction 0.05 --seeds 3

It trains on the very samples that `knntune study` draws, and has the same use of dev: the best of six
checkpoints, and a threshold for the negative class.
"""

import argparse
import json
import math
import time

import numpy as np
import torch
import transformers
from torch import nn

from knntune.spaces.relation import RelationData
from knntune.spaces.settings import Settings
from knntune.trainables.metrics import compute_micro_scores
from knntune.trainables.networks.device import DeviceConfig
from knntune.trainables.relation import task
from knntune.trainables.relation.calibration import Calibration
from knntune.trainables.relation.example import from_table
from knntune.trainables.relation.passages import build_passage

RECIPES = {
    "sentence-transformers/all-MiniLM-L6-v2": (2e-4, 2e-4, 15),
    "FacebookAI/roberta-base": (5e-5, 5e-4, 10),
}
"""The encoder's learning rate, the head's, and epochs."""
BATCH_SIZE = 16


class Classifier(nn.Module):
    def __init__(self, name, labels):
        super().__init__()
        self.device_config = DeviceConfig.from_settings(Settings())
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.encoder = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)
        width = self.encoder.config.hidden_size
        self.head = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, labels))
        self.to(self.device_config.device)

    def forward(self, examples):
        passages, device = (
            [build_passage(example, markers=True) for example in examples],
            self.device_config.device,
        )
        texts = [passage.text for passage in passages]
        inputs = self.tokenizer(texts, padding=True, return_offsets_mapping=True, return_tensors="pt").to(
            device
        )
        offsets = inputs.pop("offset_mapping")[:, None]
        spans = torch.tensor([passage.spans for passage in passages], device=device)[:, :, None]
        span_masks = ((offsets[..., 0] < spans[..., 1]) & (offsets[..., 1] > spans[..., 0])).float()
        with torch.autocast(device.type, torch.bfloat16, self.device_config.dtype == torch.bfloat16):
            states = self.encoder(**inputs).last_hidden_state
        return self.head(
            (span_masks @ states.float() / span_masks.sum(-1, keepdim=True).clamp(min=1)).flatten(1)
        )

    @torch.no_grad()
    def predict_log_probs(self, examples):
        self.eval()
        order = np.argsort([len(example.text) for example in examples])
        parts = [
            self([examples[row] for row in order[start : start + 64]]) for start in range(0, len(order), 64)
        ]
        return torch.cat(parts).log_softmax(-1).double().cpu().numpy()[order.argsort()][None]


def train_and_test(dataset, name, seed, epochs=None):
    """Test F with the use of dev (`f`), and of the last checkpoint without any (`plain_f`)."""
    labels = dataset.info["labels"]
    negative = labels.index(dataset.info["negative"]) if dataset.info["negative"] else None
    train, dev, test = (from_table(split) for split in (dataset.train, dataset.dev, dataset.test))
    learning_rate, head_learning_rate, default_epochs = RECIPES[name]
    epochs = epochs or default_epochs
    torch.manual_seed(seed)
    start_time = time.process_time()
    model = Classifier(name, len(labels))
    groups = [
        {"params": model.encoder.parameters()},
        {"params": model.head.parameters(), "lr": head_learning_rate},
    ]
    optimizer = torch.optim.AdamW(groups, learning_rate, fused=True)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(train)).split(BATCH_SIZE)]
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))

    def get_label_ids(examples):
        return np.array(
            [labels.index(example.label) if example.label in labels else -1 for example in examples]
        )

    def compute_f(examples, calibration, log_probs):
        predicted_ids, _ = calibration.choose_labels(log_probs, np.ones(log_probs.shape[1:], bool), negative)
        return compute_micro_scores(get_label_ids(examples), predicted_ids, negative)[2]

    best = (-1.0, None, None)
    for step, rows in enumerate(batches, 1):
        batch = [train[row] for row in rows]
        logits = model.train()(batch)
        nn.functional.cross_entropy(logits, model.device_config.to_device(get_label_ids(batch))).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % math.ceil(len(batches) / 6) == 0 or step == len(batches):
            log_probs = model.predict_log_probs(dev)
            calibration = Calibration.fit(
                log_probs, np.ones(log_probs.shape[1:], bool), get_label_ids(dev), negative
            )
            if (f := compute_f(dev, calibration, log_probs)) > best[0]:
                best = (f, calibration, {key: weight.clone() for key, weight in model.state_dict().items()})
    training_end_time = time.process_time()
    plain_f = compute_f(test, Calibration.create_uniform(1), model.predict_log_probs(test))
    costs = {
        "train_cpu_s": training_end_time - start_time,
        "predict_cpu_ms": (time.process_time() - training_end_time) / len(test) * 1e3,
    }
    model.load_state_dict(best[2])
    return {"f": compute_f(test, best[1], model.predict_log_probs(test)), "plain_f": plain_f, **costs}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--encoder", choices=RECIPES, default=next(iter(RECIPES)))
    parser.add_argument("--fraction", type=float, default=1.0)
    parser.add_argument("--per-label", type=int)
    parser.add_argument("--test-size", type=int)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    corpus = task.read_corpus(RelationData(args.path))
    for seed in range(args.seeds):
        data = RelationData(args.path, args.fraction, seed, args.test_size, per_label=args.per_label)
        print(
            json.dumps(
                {"seed": seed, **train_and_test(corpus.sample(data), args.encoder, seed, args.epochs)}
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
