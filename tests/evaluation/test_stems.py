"""Models and data that do not divide a song in the same way."""

import jax
import numpy as np
import pytest

import jaxsep
from jaxsep import metrics
from jaxsep.inference.weights import write_weights


@pytest.fixture
def model(tiny_network, tmp_path):
    def write(*sources):
        network = tiny_network("waveunet")[0].clone(sources=sources, depth=2, rate=16000)
        rng = np.random.default_rng(0)
        weights = jax.tree.map(lambda x: 0.1 * rng.standard_normal(x.shape, np.float32), network.variable_shapes())
        write_weights(tmp_path / f"{len(sources)}.safetensors", "waveunet", network, weights)
        return str(tmp_path / f"{len(sources)}.safetensors")

    return write


def song(studio, *names):
    stems = {name: studio.voice(seed) for seed, name in enumerate(names)}
    for name, audio in stems.items():
        studio.write(f"data/song/{name}", audio)
    return stems, sum(stems.values())


def test_stems_that_a_model_lacks_join_its_last_source(studio, model):
    (stems, mixture), path = song(studio, "vocals", "drums", "other"), model("vocals", "backing")
    studio.evaluate(model=(f"m={path}",), metrics=("track_sdr",))
    expected = metrics.track_sdr(stems["drums"] + stems["other"], jaxsep.load(path)(mixture, 16000)["backing"])
    assert studio.summary()["m"]["backing"]["track_sdr"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("rest", ["other", "accompaniment"])
def test_sources_that_the_data_lacks_join_its_rest(studio, model, rest):
    (stems, mixture), path = song(studio, "vocals", rest), model("drums", "vocals", "other")
    studio.evaluate(model=(f"m={path}",), metrics=("track_sdr",))
    expected = metrics.track_sdr(stems[rest], mixture - jaxsep.load(path)(mixture, 16000)["vocals"])
    assert studio.summary()["m"][rest]["track_sdr"] == pytest.approx(expected, abs=1e-3)


def test_a_rerun_leaves_no_track_of_the_last_one(studio):
    song(studio, "vocals", "other")
    stale = studio.out / "museval" / "input" / "test" / "gone.json"
    stale.parent.mkdir(parents=True)
    stale.write_text("{}")
    studio.evaluate()
    assert [path.name for path in stale.parent.iterdir()] == ["song.json"]
