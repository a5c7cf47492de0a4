"""Operations on a trainer that the tests of both tasks share."""

import torch

from knntune.trainables.networks.capacities import Capacities


def run_trial(trainer):
    """Return the reports of the rest of the trial."""
    reports = [trainer.advance()]
    while not reports[-1].finished:
        reports.append(trainer.advance())
    return reports


def randomize_adapters(module):
    """New adapters are zero, which would hide them."""
    torch.manual_seed(1)
    for name, weight in module.named_parameters():
        if name.endswith("adapters.factors"):
            weight.data.add_(0.02 * torch.randn_like(weight))
    return module


def compute_gradients(trainer, capacities=None, step=0):
    """Return the loss of `step`, and the gradient of each trained parameter by name."""
    model, parameters = trainer.model.train(), trainer.model.get_trained_parameters()
    batch, seed = trainer.build_batch(step, capacities or Capacities(trainer.device_config))
    torch.manual_seed(seed)
    loss = sum(map(model.compute_loss, trainer.device_config.to_device(batch.micro_batches)))
    gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
    return loss.detach(), dict(zip(parameters, gradients, strict=True))
