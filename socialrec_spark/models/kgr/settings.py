"""The settings of KGR."""

from typing import Literal, Self

from pydantic import Field, model_validator

from socialrec_spark.models.rating import RatingSettings

POOLED_PER_USER, LEAST_POOLED = 250, 12_000_000
"""Members' ratings that trust groups may pool before they are capped: per user, and whatever the number of users."""

_RATINGS_PER_MEMBER = 25  # a guess, which only sizes the blocks


class KGRSettings(RatingSettings):
    variant: Literal["kgr_group", "kgr_item", "hybrid_sum", "hybrid_product", "kmr_user", "kmr_item"] = "kgr_group"
    """What the kernel compares: groups; items by groups' ratings; items by groups' and people's ratings; or,
    from people's ratings alone, users or items."""
    maxGroupSize: int | None = Field(None, ge=0)
    """Most members of a group; 0 for no limit, 1 for everyone alone. By default groups are whole, unless trust
    groups would pool more than 12 million ratings and 250 per user."""
    residuals: Literal["regularised", "additive", "multiplicative"] = "regularised"
    """The baseline that residuals are taken against: penalised biases, arithmetic means or geometric means."""
    centreRatios: bool = True
    """Take the cosine of multiplicative residuals less 1. Otherwise it mostly tells who rated, and not how."""
    kernel: Literal["polynomial", "linear", "gaussian", "poly_gaussian"] = "polynomial"
    """The input kernel, a function of the cosine between two columns' residuals."""
    degree: float | None = Field(None, gt=0)
    """p: by default 8 for the polynomial kernel (12 on people's ratings), and 1 for the poly-Gaussian (at most 2)."""
    width: float = Field(0.5, gt=0)
    """w, of the Gaussian and poly-Gaussian kernels."""
    beta: float = Field(0.5, ge=0, le=1)
    """β: in `hybrid_sum`, the share of the kernel that comes from groups' ratings."""
    sigma: float = Field(0.25, gt=0)
    """σ of the output kernel, in the residuals' unit: standard deviations of the ratings if regularised."""
    bound: float = Field(20.0, gt=0)
    """C: the most that a cell's α may be, or for Frank-Wolfe the sum of a column's."""
    solver: Literal["one_pass", "frank_wolfe"] = "one_pass"
    """Solve each block alone, or the paper's coupled problem in one task."""
    sweeps: int = Field(20, ge=1)
    """Most sweeps of the one-pass solver over a block."""
    maxIter: int = Field(200, ge=1)
    """Most Frank-Wolfe iterations."""
    tol: float = Field(0.01, ge=0)
    """Frank-Wolfe stops once its duality gap is this share of its bound on the optimum."""
    statistic: Literal["mean", "median", "mode"] = "mean"
    """Which point of the predicted density is the prediction."""
    shrinkage: float | None = Field(None, ge=0)
    """κ: the weight of the baseline against the density. By default chosen on the validation slice."""
    validationShare: float = Field(0.1, ge=0, le=0.5)
    """Share of people's training ratings held back to choose `shrinkage`. The model is then trained on all."""
    exactColumns: int = Field(3_000, ge=0)
    """The kernel is exact for up to this many columns, and made of Nyström features for more."""
    landmarks: int = Field(256, ge=1, le=4096)
    """The number of most-rated columns that Nyström features are made from."""
    features: int = Field(64, ge=1)
    """Most Nyström features per column."""

    @model_validator(mode="after")
    def _is_a_kernel(self) -> Self:
        if self.kernel == "poly_gaussian" and self.power > 2:
            raise ValueError("the poly_gaussian kernel needs a degree of at most 2")
        return self

    @property
    def power(self) -> float:
        if self.degree or self.kernel != "polynomial":
            return self.degree or 1.0
        return 12.0 if self.personal else 8.0

    @property
    def personal(self) -> bool:
        """Whether the model learns from people's ratings as they are."""
        return self.variant.startswith("kmr") or self.maxGroupSize == 1

    @property
    def item_blocks(self) -> bool:
        return self.variant in ("kgr_group", "kmr_user")

    def added_ratings_per_user(self) -> int | None:
        return POOLED_PER_USER if self.maxGroupSize is None else self.maxGroupSize * _RATINGS_PER_MEMBER or None
