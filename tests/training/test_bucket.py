"""Runs whose directory is in a bucket, which is a fake on loopback."""

import pytest

import yolojax
from tests.data.samples import write_files
from tests.training.runs import CallAfterStep, assert_same_run
from yolojax.errors import UserError
from yolojax.training import train

URL = "gs://bucket/runs/first"


def copy_run(bucket, directory):
    return write_files(directory, bucket.objects) / "runs/first"


def test_run_in_a_bucket_equals_a_local_one_and_loads(config, reference_run, bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert str(train(config, URL).output_directory) == URL
    assert not list(tmp_path.iterdir())
    directory = copy_run(bucket, tmp_path)
    assert_same_run(directory, reference_run)
    assert sorted(path.name for path in directory.glob("checkpoints/*")) == ["4", "6"]
    assert (directory / "report.html").exists()
    assert yolojax.load(URL).model.names == yolojax.load(reference_run).model.names


def test_interrupted_upload_is_ignored_and_the_run_resumes(config, reference_run, bucket, tmp_path):
    bucket.is_writable = lambda name: not name.endswith("checkpoints/4/commit_success.txt")
    with pytest.raises(UserError, match=f"could not write {URL}.*resumes"):
        train(config, URL)
    bucket.is_writable, steps = lambda name: True, []
    train(
        config, URL, callbacks=[CallAfterStep(step, lambda step=step: steps.append(step)) for step in (2, 3)]
    )
    assert steps == [3]
    assert_same_run(copy_run(bucket, tmp_path), reference_run)


def test_trainer_stops_when_another_takes_over(config, bucket):
    take_over = CallAfterStep(3, lambda: bucket.objects.update({"runs/first/.trainer": b"other"}))
    with pytest.raises(UserError, match="another trainer has taken over"):
        train(config, URL, callbacks=[take_over])
    assert not any("checkpoints/4" in name for name in bucket.objects)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://bucket/run", "Give a local directory or gs://"),
        ("gs://bucket", "Give a local directory or gs://"),
        ("gs://missing/run", "could not write gs://missing/run"),
        ("gs://bucket/photos", "gs://bucket/photos contains files that are not a run's"),
    ],
)
def test_unusable_location_is_rejected_before_training(config, bucket, url, message):
    bucket.objects["photos/a.jpg"] = b"image"
    with pytest.raises(UserError, match=message):
        train(config, url, callbacks=[CallAfterStep(1, pytest.fail)])
    assert bucket.objects == {"photos/a.jpg": b"image"}
