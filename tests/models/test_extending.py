"""The example in docs/extending.md, run as it is printed."""

import ast
import re
from pathlib import Path

import numpy as np

import jaxsep.models
from jaxsep import train
from jaxsep.models.registry import MODELS

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"


def test_one_file_and_one_line_add_a_model(songs, tmp_path, monkeypatch, capsys):
    file, line = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    (tmp_path / "gated.py").write_text(file)
    monkeypatch.setattr(jaxsep.models, "__path__", [*jaxsep.models.__path__, str(tmp_path)])
    monkeypatch.setitem(MODELS, *ast.literal_eval(f"{{{line}}}").popitem())

    flags = "--model gated --preset small --model.width 32 --model.segment 1024 --steps 200 --valid-examples 16"
    train.main([*flags.split(), "--data", str(songs), "--out", str(tmp_path / "run")])
    before, after = map(float, re.search(r"mean +(\S+) +(\S+)", capsys.readouterr().out).groups())
    assert after > before + 2
    audio = np.random.default_rng(0).standard_normal((3001, 2))
    sources = jaxsep.load(tmp_path / "run")(audio, 44100)
    assert list(sources) == ["bass", "drums", "vocals", "other"]
    np.testing.assert_allclose(sum(sources.values()), audio, atol=1e-5)
