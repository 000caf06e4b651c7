"""Holds the trials against their data, so that a mistake shows before any of them starts."""

from collections.abc import Sequence

from jaxsep.data.corpus import find_corpus
from jaxsep.evaluation.plan import Plan, make_plan
from jaxsep.evaluation.settings import Evaluation
from jaxsep.evaluation.tasks import ICA, MUSIC, SPEECH
from jaxsep.inference.loading import ModelSpec
from jaxsep.inference.methods import is_ica
from jaxsep.models.registry import MODELS, find_recipe
from jaxsep.runtime import settings
from jaxsep.runtime.errors import UserError, unknown
from jaxsep.sweeps.trials import Trial, defaults

ABOUT_DATA = ("model", "preset", "data", "noise", "init_from", "model.sources", "mix.kinds", "mix.held_out", "mix.snrs")


def check_data(trials: Sequence[Trial], splits: Sequence[str], rank: str | None) -> None:
    if not all(trial.settings.get("data") for trial in trials):
        raise UserError("the sweep has no data; add --data DIR")
    models = {trial.model for trial in trials}
    tasks = {ICA if is_ica(m) else MUSIC if m in MODELS and find_recipe(m).task == "music" else SPEECH for m in models}
    if len(tasks) > 1:
        raise UserError(f"{', '.join(sorted(models))} do different jobs and cannot be ranked together; split the sweep")
    task = tasks.pop()

    for trial in {tuple(map(trial.settings.get, ABOUT_DATA)): trial for trial in trials}.values():
        if trial.model in MODELS:
            _check_training(trial)
    if "test" in splits:
        trained = (trial for trial in trials if trial.model in MODELS)
        for folders in {
            (trial.settings["data"], each.evaluation["data"]) for trial in trained for each in trial.scorings
        }:
            _check_unseen(*folders)
    # The seed only picks excerpts, so one plan stands for all seeds.
    evaluations = {tuple((each.evaluation | {"seed": 0}).items()) for trial in trials for each in trial.scorings}
    for evaluation in evaluations:
        for split in splits:
            plan = make_plan(settings.update(Evaluation(), dict(evaluation, split=split)), task == ICA)
            if plan.task != task:
                data = dict(evaluation)["data"]
                raise UserError(f"{data} is data for {plan.task.title.lower()}; give data that suits {min(models)}")
            _check_rank(plan, rank)


def _check_training(trial: Trial) -> None:
    config = defaults(trial.model, trial.settings.get("preset")).update(trial.changes)
    config.mixing.source_names(trial.settings["data"], config.network.sources)
    config.mixing.survey(trial.settings["data"], config.options.noise, "train")
    if config.options.init_from:
        ModelSpec.parse(config.options.init_from).weights  # noqa: B018 (raises if there are none)


def _check_unseen(training: str, testing: str) -> None:
    corpora = find_corpus(training, "train"), find_corpus(testing, "test")
    seen, tested = ({file.path for item in corpus.items for file in item.sources.values()} for corpus in corpora)
    if seen & tested:
        raise UserError(
            f"--test would score what was trained on; put test data in {testing}/test, or set evaluate.data"
        )


def _check_rank(plan: Plan, rank: str | None) -> None:
    names = [metric.name for metric in plan.metrics]
    if plan.task == MUSIC:
        names += [f"{source}.{name}" for source in plan.sources for name in names]
    if rank and rank not in names:
        raise unknown("rank", rank, names)
