"""Detection and evaluation with a trained model."""
