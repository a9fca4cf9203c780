"""scikit-learn's callback protocol: a `fit` task, with a subtask per iteration."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from sklearn import get_config
from sklearn.callback import CallbackContext, CallbackSupportMixin, with_callbacks
from sklearn.utils.metadata_routing import process_routing

from hornbeam.estimators.base import Estimator
from hornbeam.runtime.monitor import IterationMonitor

type TrainingFunction = Callable[[IterationMonitor | None], Any]  # returns the model


class IterativeEstimator(CallbackSupportMixin, Estimator):
    """Base class of the ensembles, which report each iteration to the callbacks of `set_callbacks`."""

    def _has_callbacks(self) -> bool:
        return hasattr(self, "_skl_callbacks")

    def _run_training(
        self, train: TrainingFunction, max_iterations: int, X: Any, y: Any, metadata: dict[str, Any], params: dict
    ) -> Self:
        """Store the model that `train` returns. If a callback raises an exception, the previous model is kept.

        `metadata` holds the named arguments of `fit` after `y`, and `params` the others, which only callbacks accept.
        """
        if params and not (self._has_callbacks() and get_config()["enable_metadata_routing"]):
            raise TypeError(f"{type(self).__name__}.fit() got an unexpected keyword argument {next(iter(params))!r}")
        if not self._has_callbacks():
            return self._set_trained_model(train(None))
        metadata = {name: value for name, value in (metadata | params).items() if value is not None}
        previous_model = vars(self).get("_model")
        try:
            return self._run_monitored_training(train, max_iterations, X, y, metadata)
        except BaseException:
            self.__dict__.pop("_model", None)
            if previous_model is not None:
                self._set_model(previous_model)
            raise

    @with_callbacks
    def _run_monitored_training(
        self, train: TrainingFunction, max_iterations: int, X: Any, y: Any, metadata: dict[str, Any]
    ) -> Self:
        if get_config()["enable_metadata_routing"]:
            hook_metadata = process_routing(self, "fit", **metadata).callback
        else:
            hook_metadata = self._get_manual_callback_params(metadata.get("sample_weight"))
        context = self._init_callback_context(max_subtasks=max_iterations)
        monitor = _CallbackMonitor(self, X, y, hook_metadata, context)
        context.call_on_fit_task_begin(**monitor.build_arguments("on_fit_task_begin", None))
        model = train(monitor)
        self._set_trained_model(model)
        context.call_on_fit_task_end(**monitor.build_arguments("on_fit_task_end", lambda: model))
        return self


@dataclass
class _CallbackMonitor:
    """The `IterationMonitor` that calls the hooks of the callbacks of `estimator`."""

    estimator: IterativeEstimator
    X: Any
    y: Any
    hook_metadata: Any  # by hook name
    fit_context: CallbackContext
    iteration_context: Any = None

    def begin_iteration(self, build_model: Callable[[], Any] | None) -> None:
        self.iteration_context = self.fit_context.subcontext(task_name="iteration")
        self.iteration_context.call_on_fit_task_begin(**self.build_arguments("on_fit_task_begin", build_model))

    def end_iteration(self, build_model: Callable[[], Any]) -> bool:
        return self.iteration_context.call_on_fit_task_end(**self.build_arguments("on_fit_task_end", build_model))

    def build_arguments(self, hook_name: str, build_model: Callable[[], Any] | None) -> dict[str, Any]:
        def build_attributes() -> dict[str, Any] | None:
            return None if build_model is None else {"_model": self.estimator._complete_model(build_model())}

        return {
            "estimator": self.estimator,
            "X": self.X,
            "y": self.y,
            "metadata": self.hook_metadata[hook_name],
            "reconstruction_attributes": build_attributes,
        }
