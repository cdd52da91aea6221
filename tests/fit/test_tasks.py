"""Everyday models, each judged by its own task's score from the generated C at default settings."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TASKS = [
    "anomaly_score",
    "digits_transformer",
    "gru_state_copied",
    "gru_zero_state",
    "keras_normalization",
    "lstm_with_variables",
    "mobilenet_v3",
    "no_samples",
    "outputs_in_own_units",
    "precise_regression",
    "rare_fault",
    "scaler_in_model",
    "sensors_in_own_units",
    "spoken_digits",
]


@pytest.mark.parametrize("task", TASKS)
def test_a_task_keeps_its_score(shared, need_board, tmp_path, task):
    need_board("cortex-m4f")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, shared / "tools/taskcard", task, "--keep", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert done.returncode == 0, done.stdout + done.stderr
    summary = json.loads((tmp_path / task / "summary.json").read_text())
    assert summary["shortfall"] is None
    assert summary["arithmetic"] == ("fixed" if summary["samples"] else "float")
    assert bool(summary["samples"]) == (shared / "tasks" / task / "calibration.npz").exists()
