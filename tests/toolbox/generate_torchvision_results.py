"""Write torchvision's box losses, gradients and NMS result for seeded inputs to `torchvision_results.npz`.

Requires the `peers` extra. Run from the repository root:

    python -m tests.toolbox.generate_torchvision_results
"""

from pathlib import Path

import numpy as np

from tests.toolbox.samples import sample_boxes

RESULTS_PATH = Path(__file__).with_name("torchvision_results.npz")
PAIR_COUNT = 1500
CANDIDATE_COUNT = 2000
SCALES = (1, 100)
NMS_THRESHOLD = 0.45
LOSS_FUNCTION_NAMES = {
    "giou": "generalized_box_iou_loss",
    "diou": "distance_box_iou_loss",
    "ciou": "complete_box_iou_loss",
}


def write_results():
    import torch
    import torchvision

    rng = np.random.default_rng(0)
    arrays = {
        "torchvision_version": str(torchvision.__version__),
        "pairs": sample_boxes(rng, 2, PAIR_COUNT).astype(np.float32),
        "nms_boxes": sample_boxes(rng, CANDIDATE_COUNT).astype(np.float32),
        "nms_scores": rng.permutation(CANDIDATE_COUNT).astype(np.float32),
        "nms_labels": rng.integers(5, size=CANDIDATE_COUNT),
    }
    for name, function_name in LOSS_FUNCTION_NAMES.items():
        for scale in SCALES:
            pairs = torch.tensor(scale * arrays["pairs"], requires_grad=True)
            losses = getattr(torchvision.ops, function_name)(*pairs)
            losses.sum().backward()
            arrays[f"{name}_values_{scale}"] = losses.detach().numpy()
            arrays[f"{name}_gradients_{scale}"] = pairs.grad.numpy()
    nms_inputs = (torch.tensor(arrays[f"nms_{field}"]) for field in ("boxes", "scores", "labels"))
    arrays["nms_indices"] = torchvision.ops.batched_nms(*nms_inputs, NMS_THRESHOLD).numpy()
    np.savez_compressed(RESULTS_PATH, **arrays)


if __name__ == "__main__":
    write_results()
