"""The docstrings of the public API, compared with its signatures."""

import ast
import inspect
import re
import subprocess
import sys
from annotationlib import Format
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import ALL_ESTIMATORS

import hornbeam
import hornbeam.dask
from hornbeam.estimators.parameters import PARAMETERS, get_model_type
from hornbeam.explain.dependence import partial_dependence
from hornbeam.export.rules import rules_of
from hornbeam.files.tables import read_with_notes
from hornbeam.files.tables.read import ReadOptions

PUBLIC_OBJECTS = [getattr(hornbeam, name) for name in hornbeam.__all__]
PUBLIC_CLASSES = list(filter(inspect.isclass, PUBLIC_OBJECTS))
PUBLIC_MEMBERS = [
    inspect.getattr_static(public_class, name)
    for public_class in PUBLIC_CLASSES
    for name in dir(public_class)
    if not name.startswith("_")
]


def select_defined_in_hornbeam(candidates):
    return [
        function
        for function in dict.fromkeys(filter(inspect.isfunction, candidates))
        if function.__module__.startswith("hornbeam.")
    ]


DASK_FUNCTIONS = [getattr(hornbeam.dask, name) for name in hornbeam.dask.__all__]
FUNCTIONS = select_defined_in_hornbeam(
    [*PUBLIC_OBJECTS, *PUBLIC_MEMBERS, *DASK_FUNCTIONS, partial_dependence, read_with_notes, rules_of]
)
PROPERTY_GETTERS = select_defined_in_hornbeam(member.fget for member in PUBLIC_MEMBERS if isinstance(member, property))


def get_qualified_name(value):
    return f"{value.__module__}.{value.__qualname__}"


def parse_section(documented, title):
    """Return the entries of the numpydoc section `title` as (heading, description) pairs."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(documented.__doc__), flags=re.MULTILINE)
    body = dict(zip(parts[1::2], parts[2::2], strict=True)).get(title, "")
    entries = re.findall(r"^(\S.*)((?:\n(?: .*)?$)*)", body, re.MULTILINE)
    return [(heading, " ".join(description.split())) for heading, description in entries]


def get_documented_names(documented, title):
    entries = parse_section(documented, title)
    assert all(description for _, description in entries)
    return [name.lstrip("*") for heading, _ in entries for name in heading.partition(" : ")[0].split(", ")]


@pytest.mark.parametrize("function", FUNCTIONS, ids=get_qualified_name)
def test_function_documents_its_parameters_and_result(function):
    signature = inspect.signature(function, annotation_format=Format.STRING)
    expected_names = [name for name in signature.parameters if name != "self"]
    if function is hornbeam.read_table:
        expected_names[-1:] = ReadOptions.__annotations__
    assert function.__doc__
    assert get_documented_names(function, "Parameters") == expected_names
    assert bool(get_documented_names(function, "Returns")) == (signature.return_annotation != "None")


@pytest.mark.parametrize("getter", PROPERTY_GETTERS, ids=get_qualified_name)
def test_property_documents_its_type(getter):
    assert re.match(r"\S.* : \S", getter.__doc__)


@pytest.mark.parametrize("public_class", PUBLIC_CLASSES, ids=get_qualified_name)
def test_class_documents_its_parameters(public_class):
    expected_names = list(inspect.signature(public_class).parameters) if "__init__" in vars(public_class) else []
    assert not public_class.__doc__.startswith(f"{public_class.__name__}(")  # the default docstring of a dataclass
    assert get_documented_names(public_class, "Parameters") == expected_names


@pytest.mark.parametrize("estimator_class", ALL_ESTIMATORS)
def test_estimator_documents_defaults_and_fitted_attributes(estimator_class):
    defaults = estimator_class().get_params()
    for heading, description in parse_section(estimator_class, "Parameters"):
        name = heading.partition(" : ")[0]
        assert heading.endswith(f", default={defaults[name]!r}")
        assert description == PARAMETERS[name].describe(get_model_type(estimator_class))
    properties = inspect.getmembers_static(estimator_class, lambda member: isinstance(member, property))
    expected_names = [name for name, _ in properties if not name.startswith("_")]
    assert get_documented_names(estimator_class, "Attributes") == expected_names


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameter_table_lists_the_model_types_of_the_signatures(name):
    parameter = PARAMETERS[name]
    expected = {get_model_type(cls) for cls in ALL_ESTIMATORS if name in inspect.signature(cls).parameters}
    assert sorted(parameter.model_types) == sorted(expected)
    assert all(set(model_types) < expected for model_types in parameter.model_descriptions)


@pytest.mark.parametrize(
    ("class_name", "heading", "included", "excluded"),
    [
        ("BaggingRegressor", "max_features : integer >= 1 or float in (0.0, 1.0], default=1.0", "estimator", "split"),
        ("RandomForestClassifier", "n_estimators : integer >= 1, default=100", "base estimators", "boosting"),
        ("RandomForestClassifier", "ccp_alpha : number >= 0, default=0.0", "pruning", "'cv'"),
        ("AdaBoostClassifier", "n_estimators : integer >= 1, default=50", "boosting", "base estimators"),
        ("AdaBoostRegressor", "loss : {'linear', 'square', 'exponential'}, default='linear'", "weight", "callable"),
        ("GradientBoostingClassifier", "loss : {'log_loss'} or callable, default='log_loss'", "Hessians", "weight"),
        ("GradientBoostingRegressor", "max_bins : integer in [2, 255], default=255", "bins", "None"),
        ("C45Classifier", "min_samples_leaf : integer >= 1, default=2", "two branches", "float"),
        ("C50Classifier", "rules : bool, default=False", "rule set", "None"),
    ],
)
def test_estimator_documents_only_its_model_type(class_name, heading, included, excluded):
    description = dict(parse_section(getattr(hornbeam, class_name), "Parameters"))[heading]
    assert included in description
    assert excluded not in description


def test_subclass_docstring_is_unchanged():
    @dataclass(kw_only=True)
    class CustomClassifier(hornbeam.DecisionTreeClassifier):
        """A subclass with a parameter that is not in the table."""

        custom_parameter: int = 0

    assert CustomClassifier.__doc__ == "A subclass with a parameter that is not in the table."


def test_estimators_import_without_docstrings():
    script = "import hornbeam; print('Parameters' in (hornbeam.DecisionTreeClassifier.__doc__ or ''))"
    assert subprocess.check_output([sys.executable, "-OO", "-c", script], text=True) == "False\n"


def test_static_imports_match_public_names():
    module = ast.parse(Path(hornbeam.__file__).read_text(encoding="utf-8"))
    (block,) = (statement for statement in module.body if isinstance(statement, ast.If))
    assert ast.unparse(block.test) == "TYPE_CHECKING"
    assert all(alias.asname == alias.name for statement in block.body for alias in statement.names)
    namespace = {}
    exec(compile(ast.Module(block.body), hornbeam.__file__, "exec"), {}, namespace)
    assert namespace == {name: getattr(hornbeam, name) for name in [*hornbeam.__all__, "dask"]}
