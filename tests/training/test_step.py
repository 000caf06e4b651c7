import jax
import numpy as np
import pytest

from jaxsep.training.options import Options
from jaxsep.training.request import Request, complete
from jaxsep.training.step import schedule
from jaxsep.training.trainer import Trainer


@pytest.fixture(scope="module")
def make(songs):
    size = {"model.depth": 2, "model.width": 8, "model.segment": 258, "model.rate": 8000, "data": str(songs)}
    return lambda **changes: Trainer(complete(Request("waveunet", "small", size | changes)))


def one_step(trainer, batch=None):
    state = trainer.initial_state()
    return jax.device_get(trainer.compile(state)(state, trainer.knobs, batch or next(trainer.batches())))


def test_accumulation_and_remat_give_the_same_gradient(make):
    (plain, metrics), (split, split_metrics) = one_step(make()), one_step(make(accumulate=2, remat=True))
    assert split_metrics["loss"] == pytest.approx(metrics["loss"], rel=1e-5)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), plain.optimizer.mu, split.optimizer.mu)


def test_a_non_finite_step_changes_only_the_counters(make):
    trainer = make()
    batch = next(trainer.batches())
    after, _ = one_step(trainer, batch._replace(gains=batch.gains * np.nan))
    expected = jax.device_get(trainer.initial_state())._replace(step=1, skipped=1, streak=1)
    jax.tree.map(np.testing.assert_array_equal, after, expected)


def test_rate_seed_and_loss_weights_do_not_change_the_program(make):
    def program(trainer):
        return (
            jax.jit(trainer.steps.train).lower(trainer.state_shapes, trainer.knobs, next(trainer.batches())).as_text()
        )

    assert program(make()) == program(make(seed=5, learning_rate=0.1, **{"loss.floor": 0.5}))


def test_the_cosine_schedule_warms_up_and_ends_at_one_percent():
    options = Options(schedule="cosine", warmup_steps=9, decay_steps=109)
    np.testing.assert_allclose(
        schedule(options, np.array([0, 9, 59, 109, 500])), [0.1, 1, 0.505, 0.01, 0.01], rtol=1e-5
    )


def test_weight_decay_shrinks_the_weights_apart_from_the_gradient(make):
    start = make().initial_state().variables
    plain, decayed = (one_step(make(weight_decay=x, learning_rate=0.1, warmup_steps=0))[0].variables for x in (0, 2))
    jax.tree.map(lambda a, b, w: np.testing.assert_allclose(a - b, 0.2 * w, atol=1e-5), plain, decayed, start)
