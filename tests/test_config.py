"""Config files and `--set`."""

import pytest

from yolojax.config import Augment, Config, Loss, load_config, override
from yolojax.config.schema import flatten_config
from yolojax.errors import UserError
from yolojax.graph import compute_output_shapes


@pytest.mark.parametrize(
    "name",
    [
        "v4",
        "v4_tiny",
        "v4_paper",
        "v1",
        "v1_fast",
        "v1_pretrain",
        "demo",
        "v7_tiny",
        "yolox_nano",
        "yolox_tiny",
        "yolox_s",
    ],
)
def test_bundled_config_name_equals_its_file(name, request):
    config = load_config(name)
    assert config == load_config(request.config.rootpath / f"configs/{name}.py")
    assert len(compute_output_shapes(config.network)) == len(config.network.layers)


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ({"loss": Loss(box="giou")}, {"loss.box": "giou"}),
        ({"loss": Loss(coord=3.0, iou_target=False)}, {"loss.coord": 3.0, "loss.iou_target": False}),
        ({"augment": Augment(flip=0)}, {"augment.flip": 0}),
    ],
)
def test_config_changes_only_the_named_fields(section, expected):
    network = load_config("demo").network
    assert flatten_config(Config(network, **section)) == flatten_config(Config(network)) | expected


def test_strings_are_parsed_by_setting_type():
    text_values = {
        "optimizer.rate": "3e-4",
        "augment.flip": ".25",
        "train.fit_input": "False",
        "train.sizes": "[320, 416]",
    }
    config = override(
        load_config("demo"), text_values | {"weights": "none", "data": "2007", "optimizer.clip_norm": "None"}
    )
    assert (config.optimizer.rate, config.augment.flip, config.train.fit_input) == (3e-4, 0.25, False)
    assert (config.train.sizes, config.weights, config.data) == ((320, 416), "none", "2007")


def test_length_override_clears_the_other_lengths():
    train = override(load_config("demo"), {"train.epochs": 3}).train
    assert (train.epochs, train.steps, train.minutes) == (3, None, None)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.batchsize", "4", "Did you mean train.batch_size"),
        ("rate", "4", "Did you mean optimizer.rate"),
        ("lr", "0.1", "Did you mean optimizer.rate"),
        ("optimizer.learning_rate", "0.1", "Did you mean optimizer.rate"),
        ("train.ema", "0.999", "Did you mean train.average"),
        ("train.batch_size", "0", ">= 1"),
        ("optimizer.rate", "nan", "optimizer.rate"),
        ("loss.box", "eiou", "eiou"),
    ],
)
def test_invalid_override_names_the_setting(key, value, message):
    with pytest.raises(UserError, match=message):
        override(load_config("demo"), {key: value})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "must define get_config"),
        ("def get_config():\n    return Confg()", "line 2: NameError"),
        (
            "from yolojax.config import Optimizer\nOptimizer(lr=0.1)",
            "line 2: .*optimizer.lr. Did you mean optimizer.rate",
        ),
        ("from yolojax.config import Config\nConfig(ema=0.9)", "line 2: .*Did you mean train.average"),
    ],
)
def test_invalid_config_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "custom.py").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "custom.py")
