"""The `Model` record, the pretrained model registry, batch-norm folding and anchor fitting."""
