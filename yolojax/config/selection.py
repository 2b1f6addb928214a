"""Selects the bundled config whose recipe suits a pretrained network."""

from yolojax.config.loading import load_config
from yolojax.graph import Graph, compute_variable_shapes, with_classes

DEFAULT_CONFIG, BACKBONE_CONFIG = "yolox_tiny", "v4_resnet18"
# Where no network is the same, the first with the same type of head is selected.
_CANDIDATE_CONFIGS = (
    DEFAULT_CONFIG, "yolox_nano", "yolox_s", "v4_tiny", "v4", "v7_tiny", "v1_fast", "v1", "v1_pretrain",
    BACKBONE_CONFIG, "v1_resnet18",
)  # fmt: skip


def select_config(graph: Graph) -> str:
    """Return the name of the bundled config with the same network as `graph`, or else the same head."""

    def rank_config(name: str) -> tuple[bool, bool]:
        network = with_classes(load_config(name).network, graph.classes)
        has_same_head = set(map(type, network.heads.values())) == set(map(type, graph.heads.values()))
        return has_same_head, compute_variable_shapes(network) == compute_variable_shapes(graph)

    return max(_CANDIDATE_CONFIGS, key=rank_config)
