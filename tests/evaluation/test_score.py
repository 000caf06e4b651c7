"""`jaxsep.score`, and the task that it scores a model for."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxsep
from jaxsep.inference.loading import ModelSpec
from jaxsep.inference.weights import Weights, write_weights


def score(studio, **settings):
    return jaxsep.score(data=studio.root / "data", out=studio.out, workers=1, metrics=["si_sdr"], **settings)


def test_it_returns_the_summary_and_takes_a_model_as_text_or_as_a_spec(studio):
    studio.pair("a", studio.voice(0))
    label = "a=b:c,d"  # which no text could give
    summary = score(studio, model=["text=wiener:exponent=0.5", ModelSpec(label, "wiener", {"exponent": 0.5})])
    assert summary == studio.summary() and list(summary) == ["input", "text", label]
    assert summary["text"] == summary[label] != summary["input"]
    with pytest.raises(jaxsep.UserError, match="snr"):
        score(studio, snrs=[0])


@pytest.mark.slow
def test_a_music_model_that_was_trained_on_speech_is_scored_as_an_enhancer(studio, music_model):
    model = jaxsep.models.build(
        "m1", depth=2, width=8, sources=("speech", "noise"), rate=16000, channels=1, segment=512
    )
    variables = jax.tree.map(lambda x: np.full(x.shape, 0.1, np.float32), model.variable_shapes())
    write_weights(path := studio.root / "m1.safetensors", Weights("m1", model, variables, "enhancement"))
    studio.write("data/a", studio.voice(0))
    studio.write("noise/hiss/a", studio.hiss(0, 30_000))
    summary = score(studio, model=path, noise=studio.root / "noise", snr=5)
    assert list(summary[str(path)]) == ["speech"] and summary[str(path)]["speech"]["missing"] == 0
    assert summary["input"]["speech"]["si_sdr"] == pytest.approx(5, abs=0.2)
    with pytest.raises(jaxsep.UserError, match=r"is for enhancement and .* for music"):
        score(studio, model=[path, music_model("vocals", "other")])


def test_talkers_that_are_swapped_and_late_score_as_perfect(studio):
    talkers = [studio.hiss(seed, 8000) for seed in (1, 2)]
    for folder, audio in {"s1": talkers[0], "s2": talkers[1], "mix": sum(talkers)}.items():
        studio.write(f"data/tt/{folder}/a", audio, 8000)
    for number, audio in zip((2, 1), talkers, strict=True):
        studio.write(f"tool/a/talker{number}", np.pad(audio, (40, 0))[:-40], 8000)
    summary = score(studio, estimates=studio.tool)
    assert [scores["si_sdr"] for scores in summary["tool"].values()] == [100, 100]
    assert studio.table()[-1]["lag_ms"] == "5.0"


@pytest.mark.slow
def test_a_script_without_a_main_guard_is_not_run_again_by_the_workers(studio):
    studio.pair("a", studio.voice(0))
    code = "import jaxsep\nprint('started', flush=True)\njaxsep.score(data='data', out='out', estimates='tool')"
    (studio.root / "script.py").write_text(code)
    assert subprocess.check_output([sys.executable, "script.py"], cwd=studio.root, text=True) == "started\n"
    assert studio.summary()["tool"]["speech"]["missing"] == 0
