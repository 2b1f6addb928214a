"""A user's own Flax module, box loss and head, in the trainer and as parts."""

import itertools
import json
import shutil
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import yolojax
from tests.training.runs import assert_same_run
from yolojax import loss, network, zoo
from yolojax.cli import main
from yolojax.config import Config, Loss, Train
from yolojax.data.synthetic import write_synthetic_dataset
from yolojax.errors import UserError
from yolojax.heads import CustomHead, LossSums
from yolojax.layers import AnchorFree, Grid, Yolo
from yolojax.structs import GroundTruth
from yolojax.training import Callback, TrainStep, initialize_variables, iterate_batches

EXAMPLE = Path(__file__).parents[2] / "examples/custom_model.py"
IMAGES = np.random.default_rng(0).random((4, 32, 32, 3), np.float32)


class LinenBackbone(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train)(nn.Conv(4, (8, 8), 8)(x))
        return {"coarse": nn.Dropout(0.5, deterministic=not train)(nn.max_pool(x, (2, 2), (2, 2))), "fine": x}


class NnxBackbone(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.conv, self.norm = nnx.Conv(3, 4, (8, 8), 8, rngs=rngs), nnx.BatchNorm(4, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        x = self.norm(self.conv(x))
        return x, self.dropout(nnx.max_pool(x, (2, 2), (2, 2)))


class CountingHead(CustomHead):
    """Regresses the object count, and outputs it as the score of the entire image."""

    @staticmethod
    def count_channels(classes):
        return classes

    def compute_loss(self, outputs, ground_truth, settings):
        return LossSums({"count": (outputs[0].mean() - ground_truth.valid.sum() / 100) ** 2})

    def decode(self, outputs):
        return jnp.array([[0.0, 0, *self.image_size]]), jax.nn.sigmoid(outputs[0].mean((0, 1)))[None]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_synthetic_dataset(tmp_path_factory.mktemp("data") / "shapes", {"train": 16, "val": 4})


@pytest.mark.parametrize("build_module", [LinenBackbone, NnxBackbone])
def test_module_has_batch_statistics_over_all_devices_and_keyed_dropout(build_module):
    graph = zoo.build_detector(build_module(), "yolox", classes=2, size=32, neck=False)
    assert [(layer.stride, layer.channels) for layer in graph.layers[:2]] == [(8, 4), (16, 4)]
    variables = network.init(graph, jax.random.key(0))
    params = variables["params"]["layer000"]
    kernel = next(array for name, array in params.items() if name.endswith("kernel"))
    features = jax.lax.conv_general_dilated(
        IMAGES, kernel, (8, 8), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )

    apply = partial(network.apply_training, graph, variables, axis_name="devices")
    apply = jax.jit(jax.vmap(apply, (0, None), axis_name="devices"))
    (outputs, stats), (other_outputs, _) = (
        apply(IMAGES.reshape(2, 2, 32, 32, 3), jax.random.key(seed)) for seed in (0, 1)
    )
    mean, variance = (array[0] for _, array in sorted(stats["layer000"].items()))
    np.testing.assert_allclose(
        [mean, variance], [features.mean((0, 1, 2)), features.var((0, 1, 2))], atol=1e-5
    )
    np.testing.assert_array_equal(outputs[0], other_outputs[0])
    assert not np.allclose(outputs[1], other_outputs[1])
    inference_features = network.apply(graph, variables, IMAGES, layers=[0])[0]
    np.testing.assert_allclose(inference_features, features, atol=1e-4)  # the initial statistics


def test_example_resumes_bit_for_bit_and_needs_its_config(data, tmp_path, capsys):
    class StopAtStep2(Callback):
        def on_step_end(self, trainer, metrics):
            if metrics["step"] == 1:
                trainer.request_stop()

    train = partial(yolojax.train_model, EXAMPLE, data, steps=4, batch_size=4, image_size=32)
    reference, run = tmp_path / "reference", tmp_path / "run"
    train(output_directory=reference)
    assert train(output_directory=run, callbacks=[StopAtStep2()]).progress.step == 2
    model = train(output_directory=run).model
    assert_same_run(run, reference)
    assert jax.device_count() == 4
    assert (
        json.loads((run / "config.json").read_text())["settings"]["loss.box_function"] == "compute_box_loss"
    )
    assert "By class" in (run / "report.html").read_text()

    image = data / "val/images/0000.jpg"
    assert main(["predict", str(run), str(image), "--json"]) == 2
    assert (
        "custom code (Backbone), which a run directory does not store. Pass the --config"
        in capsys.readouterr().err
    )
    assert main(["predict", str(run), str(image), "--json", "--score", "0", "--config", str(EXAMPLE)]) == 0
    assert json.loads(capsys.readouterr().out)["detections"] == yolojax.load(model, score=0)(image).as_json()
    assert yolojax.export_model(run, tmp_path / "model", "stablehlo", config=EXAMPLE)[0].is_file()
    for format in ("onnx", "darknet"):
        with pytest.raises(UserError, match="stablehlo"):
            yolojax.export_model(model, tmp_path / "other", format)

    changed = Path(shutil.copy(EXAMPLE, tmp_path))
    changed.write_text(EXAMPLE.read_text().replace("(64, 64, 1)", "(64, 32, 1)"))
    with pytest.raises(UserError, match="another network"):
        yolojax.train_model(changed, data, steps=4, batch_size=4, image_size=32, output_directory=run)
    with pytest.raises(UserError, match="Backbone has other variables"):
        yolojax.load(run, config=changed)


def test_linen_module_trains_under_a_custom_head(data, tmp_path):
    graph = zoo.build_detector(LinenBackbone(), CountingHead, size=32, neck=False)
    config = Config(graph, str(data), train=Train(steps=3, batch_size=4, image_size=32))
    yolojax.train_model(config, output_directory=tmp_path / "run")
    assert "count" in json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[0])
    result = yolojax.load(tmp_path / "run", config=config)(data / "val/images/0000.jpg")
    assert result.boxes.tolist() == [[0, 0, 160, 160]] * 3


@pytest.mark.parametrize(
    ("compute_loss", "head", "shape"),
    [
        (
            lambda raw, truth, head, *args: loss.yolov4([raw], truth, [head], *args),
            Yolo(2, ((9, 9),), (0,)),
            7,
        ),
        (lambda raw, truth, head, *args: loss.yolox([raw], truth, [head], *args)[0], AnchorFree(2), 7),
        (loss.yolov1, Grid(2, side=4, per_cell=True), 12),
    ],
    ids=["v4", "yolox", "v1"],
)
def test_custom_box_loss_sees_only_valid_boxes(compute_loss, head, shape):
    raw = np.random.default_rng(0).uniform(0.1, 0.9, (4, 4, shape)).astype(np.float32)
    truth = GroundTruth(np.float32([[4, 6, 20, 18], [0] * 4]), np.int32([1, 0]), np.array([True, False]))

    def differentiate(box):
        return jax.jit(
            jax.value_and_grad(lambda raw: compute_loss(raw, truth, head, (32, 32), Loss(box=box)).coord)
        )(raw)

    value, gradient = differentiate(lambda pred, target: jnp.log(pred[:, 2] / target[:, 2]) ** 2)
    assert value > 0
    assert np.isfinite(gradient).all()
    if isinstance(head, Yolo):
        assert differentiate(loss.giou)[0] == pytest.approx(differentiate("giou")[0])
    with pytest.raises(UserError, match=r"unreduced losses \[N\], got shape \(\)"):
        differentiate(lambda pred, target: pred.sum())


def test_parts_train_without_the_trainer(data):
    records = yolojax.data.open_dataset(data)["train"]
    graph = zoo.build_detector(NnxBackbone(), "v1", classes=3, size=32, neck=False)
    batches = list(itertools.islice(iterate_batches(records, graph, 4), 2))
    np.testing.assert_array_equal(
        batches[1].images, next(iterate_batches(records, graph, 4, first_step=1)).images
    )
    step = TrainStep(Config(graph), graph)
    state, run_step, losses = step.create_state(initialize_variables(graph, 0)), jax.jit(step), []
    for _ in range(30):
        state, terms = run_step(state, batches[0], 0, 0.01)
        losses.append(terms["loss"])
    assert losses[-1] < 0.8 * losses[0]


def test_network_is_a_linen_module():
    net = zoo.Builder()
    net.anchor_head(4, AnchorFree(1))
    module = network.Network(graph := yolojax.graph.Graph(tuple(net.layers), 32, 32))
    variables = module.init(jax.random.key(0), IMAGES)
    np.testing.assert_array_equal(module.apply(variables, IMAGES), network.apply(graph, variables, IMAGES))
    _, updated = module.apply(variables, IMAGES, train=True, mutable="batch_stats")
    batch_mean = network.apply_training(graph, variables, IMAGES, None)[1]["layer000"]["mean"]
    np.testing.assert_allclose(updated["batch_stats"]["layer000"]["mean"], 0.1 * batch_mean, rtol=1e-5)
