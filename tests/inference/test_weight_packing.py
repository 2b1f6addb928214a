import jax
import numpy as np
import pytest

from yolojax.inference.weight_packing import PackedArrays


@pytest.mark.parametrize(("max_size", "leaf_count"), [(0, 5), (17, 2), (1000, 1)])
def test_pack_and_unpack_round_trip(max_size, leaf_count):
    draw = np.random.default_rng(0).random
    tree = {"a": [draw(shape, np.float32) for shape in [(17,), (3, 20), (), (2, 1, 8)]], "b": {}}
    packed = PackedArrays.pack(tree, max_size)
    assert len(jax.tree.leaves(packed)) == leaf_count
    jax.tree.map(np.testing.assert_array_equal, jax.jit(PackedArrays.unpack)(packed), tree)
