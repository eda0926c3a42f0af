"""Trust-aware recommendation on Apache Spark."""

from importlib import import_module
from typing import Any

# Imported on first use: every Python worker imports this package, and needs none of them.
_EXPORTS = {
    "models.social_ranker.estimator": ("SocialRanker", "SocialRankerModel"),
    "models.weighted_als": ("WeightedALS", "WeightedALSModel"),
    "models.trust_wmf": ("TrustWMF", "TrustWMFModel"),
    "models.influence_mf": ("InfluenceMF", "InfluenceMFModel"),
    "models.blend.estimator": ("Blend", "BlendModel"),
    "models.kgr.estimator": ("KGR", "KGRModel"),
    "pipeline.stages": ("influence", "reputation", "pearson_neighbours", "trust_group_ratings", "pseudo_ratings"),
    "sample": ("Sample",),
    "spark.session": ("start_session",),
    "report.run_view": ("open_run",),
    "pipeline.notebook": ("new_run", "read_inputs"),
    "errors": ("InputError",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
