"""Pruning curves, decision boundaries, importances and partial dependence plots."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import bin_into_classes, make_ensemble, make_mixed_table, make_numeric_table

import hornbeam
from hornbeam.explain.curves import compute_size_curve


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize(
    "model",
    [
        hornbeam.DecisionTreeClassifier(max_depth=4),
        hornbeam.C45Classifier(),
        hornbeam.C50Classifier(trials=3),
        hornbeam.C50Classifier(rules=True),
        hornbeam.C50Classifier(rules=True, trials=2),
        make_ensemble(hornbeam.RandomForestClassifier),
        make_ensemble(hornbeam.AdaBoostClassifier),
        make_ensemble(hornbeam.GradientBoostingClassifier),
    ],
    ids=repr,
)
def test_pruning_curve_ends_at_model_scores(model, ax):
    X, signal = make_numeric_table(300)
    y = bin_into_classes(signal, 3)
    model.fit(X[:200], y[:200])
    hornbeam.plot_pruning_curve(model, X[:200], y[:200], X_val=X[200:], y_val=y[200:], ax=ax)
    training, validation, _, best = (line.get_ydata() for line in ax.lines)
    assert (training[-1], validation[-1]) == (model.score(X[:200], y[:200]), model.score(X[200:], y[200:]))
    assert best[0] == validation.max()


def test_size_curve_uses_recorded_losses_or_holdout():
    X, y = make_mixed_table(200)
    tree = hornbeam.DecisionTreeRegressor(ccp_alpha="cv").fit(X, y)
    curve = compute_size_curve(tree)
    assert curve.sizes[curve.best_index] == tree.get_n_leaves()
    curve = compute_size_curve(tree, X, y)
    assert curve.training[-1] == pytest.approx(1) and curve.validation[-1] < 0.9
    with pytest.raises(hornbeam.InputError, match="X and y"):
        compute_size_curve(hornbeam.DecisionTreeRegressor().fit(X, y))


def test_decision_regions_match_predictions(ax):
    X, signal = make_numeric_table(200)
    model = hornbeam.DecisionTreeClassifier(max_depth=4).fit(X[:, :2], bin_into_classes(signal, 3))
    image = hornbeam.plot_decision_boundary(model, X[:, :2], grid_resolution=30, ax=ax).images[0]
    left, right, bottom, top = image.get_extent()
    fractions = (np.arange(30) + 0.5) / 30
    centers = np.dstack(np.meshgrid(left + (right - left) * fractions, bottom + (top - bottom) * fractions)).reshape(
        -1, 2
    )
    assert image.origin == "lower"
    np.testing.assert_array_equal(image.get_array().ravel(), model.predict(centers))


def test_bars_match_importances_and_names_are_not_mathtext(ax):
    X, y = make_mixed_table(200)
    X = X.rename(columns={"색": r"$\nothing{$"})
    model = hornbeam.DecisionTreeRegressor(max_depth=4).fit(X, y)
    hornbeam.plot_importances(model, ax=ax).figure.draw_without_rendering()
    assert [bar.get_width() for bar in ax.patches] == sorted(model.feature_importances_, reverse=True)


@pytest.mark.parametrize("column", ["size", "shop", "flag", "day"])
def test_every_column_type_is_plotted(column):
    X, y = make_mixed_table(100)
    model = hornbeam.DecisionTreeRegressor(max_depth=4).fit(X, y)
    axes = Figure().subplots(3)
    hornbeam.plot_partial_dependence(model, X, column, ax=axes[0])
    hornbeam.plot_decision_boundary(model, X, y, columns=column, ax=axes[1])
    hornbeam.plot_decision_boundary(model, X, y, columns=[column, "count"], grid_resolution=10, ax=axes[2])
    assert all(ax.get_xlabel().startswith(column) for ax in axes)


def test_legend_with_many_classes_is_truncated(ax):
    X, y = np.column_stack([np.arange(200), np.arange(200) % 7]), np.arange(200) // 2
    legend = hornbeam.plot_decision_boundary(hornbeam.DecisionTreeClassifier().fit(X, y), X, y, ax=ax).get_legend()
    assert (len(legend.get_texts()), legend.get_title().get_text()) == (28, "28 of 100")
    assert sum(len(points.get_offsets()) for points in ax.collections) == 200


def test_column_accepts_numpy_integer(ax):
    X, y = make_numeric_table(50)
    model = hornbeam.DecisionTreeRegressor(max_depth=2).fit(X, y)
    column_index = model.feature_importances_.argmax()
    assert hornbeam.plot_decision_boundary(model, X, columns=column_index, ax=ax).get_xlabel() == f"x{column_index}"


@pytest.mark.parametrize("count", [0, 2.5, None])
def test_invalid_count_is_named_in_error(count, ax):
    X, y = make_numeric_table(50)
    model = hornbeam.DecisionTreeRegressor(max_depth=2).fit(X, y)
    with pytest.raises(hornbeam.InputError, match="grid_resolution"):
        hornbeam.plot_decision_boundary(model, X, grid_resolution=count, ax=ax)
    with pytest.raises(hornbeam.InputError, match="max_columns"):
        hornbeam.plot_importances(model, max_columns=count, ax=ax)
