import re

import pytest

import hornbeam
from hornbeam.cli.model_types import build_estimator, get_model_types
from hornbeam.data.task import Task
from hornbeam.estimators.parameters import ALL_MODELS, PARAMETERS


def test_options_are_passed_to_estimator(run_cli, sales):
    options = "--max-depth 2 --min-samples-leaf 0.1 --criterion entropy --ccp-alpha 0 --random-state 3"
    run_cli(f"fit sales.csv --target sold -o model.hbm {options} --class-weight", "{'yes': 2}")
    expected = hornbeam.DecisionTreeClassifier(
        max_depth=2, min_samples_leaf=0.1, criterion="entropy", ccp_alpha=0, random_state=3, class_weight={"yes": 2}
    )
    assert hornbeam.load("model.hbm").get_params() == expected.get_params()


@pytest.mark.parametrize(
    ("options", "method"),
    [("", "out_of_bag"), ("--bootstrap", "out_of_bag"), ("--no-bootstrap", "split"), ("--bootstrap False", "split")],
)
def test_boolean_flag_value_is_optional(run_cli, sales, options, method):
    summary = run_cli(f"fit {options} sales.csv --target sold --model forest --n-estimators 5 --json").parse_json()
    assert summary["held_out"]["method"] == method


def parse_help_panels(help_text):
    """Return each option's help text by panel title and option name."""
    _, *parts = re.split(r"^(\S.*):$", re.sub(r"(?<=\w-)\n +", "", help_text), flags=re.MULTILINE)
    panels = {}
    for title, body in zip(parts[::2], parts[1::2], strict=True):
        _, *entries = re.split(r"^  (?:-o, )?--([\w-]+)", body, flags=re.MULTILINE)
        panels[title] = {name: " ".join(text.split()) for name, text in zip(entries[::2], entries[1::2], strict=True)}
    return panels


def is_parameter_supported(model_type, name):
    """Return whether the estimator of `model_type` or its base tree has parameter `name`, in any task."""
    tasks = [task for task in (Task.CLASSIFICATION, Task.REGRESSION) if model_type in get_model_types(task)]
    parameter_names = {key for task in tasks for key in build_estimator(model_type, task, {}).get_params()}
    return bool({name, f"estimator__{name}"} & parameter_names)


def test_fit_help_groups_options_in_panels(run_cli):
    panels = {
        title.partition(" (")[0]: options for title, options in parse_help_panels(run_cli("fit --help").stdout).items()
    }
    expected_options = {
        "Options": "model",
        "Input table": "target",
        "Output": "output",
        "Validation": "group",
        "All models": "max-depth",
        "Tree growth": "criterion",
        "Ensembles": "n-estimators",
        "Forests and bagging": "bootstrap",
        "Boosting": "learning-rate",
        "Gradient boosting": "subsample",
        "ID3, C4.5 and C5.0": "confidence",
    }
    assert list(panels) == ["Arguments", *expected_options]
    assert all(option in panels[title] for title, option in expected_options.items())


def test_fit_help_lists_the_model_types_that_accept_each_option(run_cli):
    listed_model_types = {}
    for title, options in parse_help_panels(run_cli("fit --help").stdout).items():
        for option, text in options.items():
            if match := re.search(r"\[models: (.*)\]", text) or re.search(r"\(--model (.*)\)", title):
                listed_model_types[option.replace("-", "_")] = set(match[1].split(", "))
            elif title == "All models":
                listed_model_types[option.replace("-", "_")] = set(ALL_MODELS)
    assert listed_model_types == {
        name: {model_type for model_type in ALL_MODELS if is_parameter_supported(model_type, name)}
        for name, parameter in PARAMETERS.items()
        if parameter.is_cli_option
    }
