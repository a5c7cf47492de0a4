"""What one trial does: data, models, scores and the training loop."""
