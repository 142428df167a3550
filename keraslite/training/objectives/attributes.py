"""Arguments of `compile` that are assigned to a model later: each takes effect, or is refused."""

from typing import TYPE_CHECKING, Any

from keraslite.backend import user_code

if TYPE_CHECKING:
    from keraslite.training.trainer import Trainer


class CompileArgument:
    """An attribute of models. A subclass whose code uses the name keeps it for its own purpose."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: "Trainer | None", owner: type) -> Any:
        if model is None:
            return self
        if self.name in vars(model):
            return vars(model)[self.name]
        if self.name != "loss_weights" or not model.compiled or self._is_users(model):
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}")
        return model._keras_engine.objective.arguments[self.name]

    def __set__(self, model: "Trainer", value: Any) -> None:
        is_own = not model.compiled or self._is_users(model)
        if not is_own or self._was_given_to_compile(model):
            if self.name != "loss_weights":
                raise AttributeError(
                    f"Setting `{self.name}` on a compiled model would do nothing. Call `compile` "
                    "again, with `optimizer=model.optimizer` to keep the optimizer's state."
                )
            model._keras_engine.objective.set_loss_weights(value)
        if is_own:
            vars(model)[self.name] = value
        else:
            vars(model).pop(self.name, None)

    def __delete__(self, model: "Trainer") -> None:
        self.__set__(model, None)
        vars(model).pop(self.name, None)

    def _is_users(self, model: "Trainer") -> bool:
        return self.name in user_code.names_in_methods(type(model))

    def _was_given_to_compile(self, model: "Trainer") -> bool:
        held = vars(model).get(self.name)
        if held is None or not model.compiled:
            return False
        return held is model._keras_engine.objective.arguments.get(self.name)
