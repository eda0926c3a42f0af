"""pyspark.ml Params, generated from a class of settings so that each is declared once."""

from typing import Any, ClassVar, Self

from pyspark.ml.param import Param, Params

from socialrec_spark.settings import Settings


class ColumnSettings(Settings):
    userCol: str = "user"
    """The column of user ids."""
    itemCol: str = "item"
    """The column of item ids."""
    ratingCol: str = "rating"
    """The column of ratings."""
    predictionCol: str = "prediction"
    """The column that `transform` adds."""


class Configured(Params):
    """Has a Param, a getter and a setter for each field of `settings_type`, and for the column names."""

    settings_type: ClassVar[type[Settings]]
    params_type: ClassVar[type[Settings]]

    def __init_subclass__(cls) -> None:
        if "settings_type" not in vars(cls):
            return
        cls.params_type = type("Params", (cls.settings_type, ColumnSettings), {"__module__": __name__})
        for name, field in cls.params_type.model_fields.items():
            title = name[0].upper() + name[1:]
            setattr(cls, name, Param(Params._dummy(), name, field.description or ""))
            setattr(cls, f"get{title}", lambda self, name=name: self.getOrDefault(name))
            setattr(cls, f"set{title}", lambda self, value, name=name: self.setParams(**{name: value}))

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(**dict(self.params_type()))
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        checked = self.params_type.parse(self._values() | params)
        return self._set(**{name: getattr(checked, name) for name in params})

    @property
    def settings(self) -> Any:
        return self.settings_type.among(self._values())

    @property
    def columns(self) -> ColumnSettings:
        return ColumnSettings.among(self._values())

    def _values(self) -> dict[str, Any]:
        return {name: self.getOrDefault(name) for name in self.params_type.model_fields}
