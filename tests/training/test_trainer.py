import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from jaxsep import UserError, train
from jaxsep.data import resident, synthetic
from jaxsep.data.resident import has_room, resident_bytes
from jaxsep.training.completion import complete
from jaxsep.training.config import Config
from jaxsep.training.trainer import Trainer, examples_of

OLD_RUN = Path(__file__).parents[1] / "formats" / "version1" / "run"


def config_for(root, model="lstm", stored=None, **changes):
    folders = {"data": str(root / "speech"), "noise": [str(root / "noise")]}
    return complete(Config.resolve(model, "small", folders | changes), stored)


@pytest.mark.parametrize(
    ("limit", "setting", "kept"), [(1, None, False), (2**29, None, True), (1, True, True), (2**29, False, False)]
)
def test_the_setting_overrides_the_limit_on_a_resident_corpus(speech, monkeypatch, limit, setting, kept):
    monkeypatch.setattr(resident, "MAX_CPU_BYTES", limit)
    assert (Trainer(config_for(speech, resident=setting)).resident_corpus is not None) == kept


@pytest.mark.parametrize(("used", "step", "kept"), [(0, 5, True), (5, 5, False), (0, 9, False), (9.5, 0, False)])
def test_the_corpus_stays_on_accelerators_only_beside_the_step(speech, used, step, kept):
    examples, _ = examples_of(config_for(speech))
    unit = resident_bytes(examples)
    devices = [
        SimpleNamespace(memory_stats={"bytes_limit": 10 * unit, "bytes_in_use": x * unit}.copy) for x in (0, used)
    ]
    assert has_room(examples, devices, lambda: step * unit) == kept


@pytest.mark.parametrize("changed", ["speech/train/speaker02/utterance.wav", "noise/train/hum/hum.wav"])
def test_data_is_known_by_its_audio_and_not_by_its_paths(speech, tmp_path, changed):
    original, copy = Trainer(config_for(speech)).data_digest, shutil.copytree(speech, tmp_path / "copy")
    assert Trainer(config_for(copy)).data_digest == original
    audio = (copy / changed).read_bytes()
    (copy / changed).write_bytes(audio[:-8] + bytes(8))
    assert Trainer(config_for(copy)).data_digest != original


def test_fine_tuning_trains_on_the_given_noise_alone(speech):
    def generated(**changes):
        return config_for(speech, "compact", **changes).mixing.generated

    assert generated() == 0.6 and generated(init_from="compact") == 0
    assert generated(init_from="compact", **{"mix.generated": 0.3}) == 0.3
    assert generated(init_from="compact", stored=Config.resolve("compact")) == 0.6


def test_fine_tuning_the_shipped_weights_keeps_their_loss_and_their_uneven_talkers(speech):
    def chosen(**changes):
        config = config_for(speech, "compact", init_from="compact", **changes)
        return config.loss["kind"], config.mixing.uneven

    assert chosen() == ("compressed+disturbance", 0.15)
    assert chosen(**{"loss.kind": "mae"}) == ("mae", 0.15)
    assert chosen(stored=Config.resolve("compact")) == ("compressed", 0)  # a run that began without them resumes


@pytest.mark.slow
def test_an_old_runs_best_score_is_not_held_against_new_examples(tmp_path, capsys):
    synthetic.write_speech(tmp_path / "data", speakers=3, seconds=1)
    run = shutil.copytree(OLD_RUN, tmp_path / "run")
    config, checkpoint = run / "config.toml", run / "checkpoints/4/_CHECKPOINT_METADATA"
    config.write_text(config.read_text().replace('"/data', f'"{tmp_path.as_posix()}/data'))
    checkpoint.write_text(checkpoint.read_text().replace("0.21819239854812622", "0.0"))  # its best loss
    train.main(["--config", str(config), "--steps", "8", "--out", str(run)])
    saved = json.loads((run / "checkpoints/8/_CHECKPOINT_METADATA").read_text())["custom_metadata"]["progress"]
    assert json.loads(saved)["best"]["valid_loss"] > 0 and "scored again" in capsys.readouterr().err


def speech_in(*patterns):
    return [f"speech/{pattern.format(n=n, half=n // 2)}" for pattern in patterns for n in range(6)]


OLD_LAYOUTS = {
    "lone speaker": speech_in("me_{n}.wav", "me_{n}.b.wav"),
    "readers": speech_in("english/book_{n}_reader_{half}_0.wav", "french/book_{n}_reader_{half}_1.wav"),
    "named splits": speech_in("train_set/{n}/a.wav", "valid_set/{n}/b.wav"),
    "validated on test files": speech_in("train_set/{n}/a.wav", "test_set/{n}/b.wav", "test/{n}/c.wav"),
    "videos": [*speech_in("{n}/a.flac", "{n}/a.mov", "{n}0/b.mkv"), "noise/wind.mov"],
}


def old_trainer(root, names):
    for index, name in enumerate([*names, "noise/hum.wav"]):
        synthetic.write(root / name, np.ones(900 + 10 * index), 16000)
    return Trainer(config_for(root, **{"mix.speeds": (0.9, 1)}))


@pytest.mark.parametrize(
    ("layout", "stored"),  # as 0.3.0 digested them
    [
        ("lone speaker", "4d7badc1989d2babc72fe360bc3eb362580bca3e64613d3ce3781bdf734733cb"),
        ("readers", "970528127a58534e546c0d215fb9b801085b68c69d71b37ca63f287390564729"),
        ("named splits", "88a521719f2b159237e6ff56aa37de03cfab1039a5eeec2c100da615d0f02d89"),
        ("validated on test files", "4ffe4a5c98c8d818e15149656f94aec0974ac1e51a945fd5f4298075d47eddcf"),
        ("videos", "54956b47be7002c139ab3847118e04d8cff7d7b52e365f19a283904466bd3b16"),
    ],
)
def test_an_old_run_knows_its_data_though_it_is_now_split_otherwise(tmp_path, layout, stored):
    trainer = old_trainer(tmp_path, OLD_LAYOUTS[layout])
    trainer.check_same_data(stored)
    synthetic.write(tmp_path / OLD_LAYOUTS[layout][0], np.ones(5000), 16000)
    with pytest.raises(UserError, match="data has changed"):
        trainer.check_same_data(stored)


def test_an_old_run_that_trained_on_test_files_is_refused_by_name(tmp_path):
    trainer = old_trainer(tmp_path, speech_in("training/{n}/a.wav", "testing/{n}/b.wav"))
    with pytest.raises(UserError, match=r"trained on test files such as .*testing/0/b.wav"):
        trainer.check_same_data("0" * 64)
