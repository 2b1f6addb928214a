"""AP after a fixed training budget, on each dataset in a directory that `accuracy_sets.py` assembled."""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from yolojax.storage.run_directory import read_metrics


class Score(NamedTuple):
    step_count: int
    ap_by_split: dict[str, float]


def print_accuracy_table(args: argparse.Namespace) -> None:
    datasets = sorted(path for path in args.sets.resolve().iterdir() if path.is_dir())
    splits = ["val", "test"] if args.score_test else ["val"]
    print(f"| Dataset | Steps | {' | '.join(f'AP on {split}' for split in splits)} |")
    print("|---" * (2 + len(splits)) + "|")
    scores = []
    for dataset in datasets:
        with tempfile.TemporaryDirectory() as directory:
            scores.append(_train_and_score(dataset, Path(directory), args))
        cells = " | ".join(f"{scores[-1].ap_by_split[split]:.3f}" for split in splits)
        print(f"| {dataset.name} | {scores[-1].step_count} | {cells} |", flush=True)
    means = (statistics.fmean(score.ap_by_split[split] for score in scores) for split in splits)
    print(f"| Mean | | {' | '.join(f'{mean:.3f}' for mean in means)} |")


def _train_and_score(dataset: Path, directory: Path, args: argparse.Namespace) -> Score:
    """Train as a first-time user does: in a new process, with an empty compilation cache."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(directory / "compiled")}

    def run_command(*arguments: str | Path) -> str:
        command = [sys.executable, "-m", "yolojax", *arguments, "--data", dataset]
        process = subprocess.run(command, cwd=args.checkout, env=environment, capture_output=True, text=True)
        if process.returncode:
            raise SystemExit(f"{dataset.name}: {process.stderr}")
        return process.stdout

    run_directory = (args.output_directory or directory).resolve() / dataset.name
    run_command("train", *shlex.split(args.train_options), "--out", run_directory)
    rows = read_metrics(run_directory)
    ap_by_split = {"val": max(row.get("val_coco_ap", 0.0) for row in rows)}
    if args.score_test:
        ap_by_split["test"] = json.loads(run_command("eval", run_directory, "--split", "test", "--json"))[
            "coco_ap"
        ]
    return Score(rows[-1]["step"], ap_by_split)
