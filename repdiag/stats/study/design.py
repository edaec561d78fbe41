"""The `[analysis]` table of a study file: what will be tested, declared before the study runs."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from repdiag.core.settings import Settings


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)


Level = bool | int | float | str
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Where = dict[str, Annotated[tuple[Level, ...], BeforeValidator(_listed), Field(min_length=1)]]


class Conditions(Settings):
    """A table of means, with intervals across seeds."""

    by: Names = ()
    """Each combination of these columns is a row."""
    columns: Names = Field(min_length=1)
    """The outcomes and diagnostics to average."""
    where: Where = Field(default_factory=dict)
    title: str = ""


class Contrast(Settings):
    """Each level of a column against its reference level, paired by seed."""

    outcomes: Names = Field(min_length=1)
    by: str
    reference: Level | None = None
    """The level that the others are compared with. Default: the first in sort order."""
    within: Names = ()
    """Compare separately in each combination of these columns."""
    where: Where = Field(default_factory=dict)
    primary: bool = False
    """The tests of this comparison's first outcome are corrected apart from the exploratory ones."""
    title: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.by in self.within:
            raise ValueError(f"{self.by!r} is in both by and within. Take it out of within.")
        return self


class Ranking(Settings):
    """The regression of the primary outcome again, on other runs: another task's, say. It is exploratory."""

    diagnostics: Names = Field(min_length=1)
    controls: Names = ()
    where: Where = Field(default_factory=dict)
    title: str = ""


# For each statistic: the keys that it needs, and those that it may have
_RULES = {
    "mean": (("outcome",), ()),
    "difference": (("outcome", "by", "level", "reference"), ()),
    "slope": (("outcome", "predictor"), ("controls",)),
    "r2": (("outcome", "predictor"), ()),
}


class Claim(Settings):
    """A source's claim, and the rule that decides it from the table of runs."""

    text: str
    published: str = ""
    """The source's own figure, as text."""
    statistic: Literal["mean", "difference", "slope", "r2"] | None = None
    outcome: str | None = None
    where: Where = Field(default_factory=dict)
    by: str | None = None
    level: Level | None = None
    reference: Level | None = None
    predictor: str | None = None
    controls: Names = ()
    above: float | None = None
    """The claim holds if the whole 95% interval is above this."""
    below: float | None = None
    """The claim holds if the whole 95% interval is below this."""
    not_tested: str = ""
    """The reason, for a claim that has no rule."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.not_tested) == (self.statistic is not None):
            raise ValueError("A claim needs either a statistic or a reason in not_tested, and not both.")
        if self.statistic is None:
            return self
        needed, optional = _RULES[self.statistic]
        for key in ("outcome", "by", "level", "reference", "predictor", "controls"):
            given = getattr(self, key) not in (None, ())
            if key in needed and not given:
                raise ValueError(f"A claim with statistic = {self.statistic!r} needs {key}.")
            if given and key not in needed + optional:
                raise ValueError(f"A claim with statistic = {self.statistic!r} takes no {key}.")
        if self.above is None and self.below is None:
            raise ValueError("A claim with a statistic needs a bound: above, below or both.")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError(f"Nothing is above {self.above} and below {self.below}. Swap the bounds.")
        return self


class Design(Settings):
    """What a study's report tests."""

    outcome: str = "heldout_exact"
    """The primary outcome."""
    diagnostic: str = "he"
    """The primary diagnostic."""
    outcomes: Names = ()
    """Further outcomes, which are exploratory."""
    diagnostics: Names = ()
    """Further diagnostics, which are exploratory."""
    controls: Names = ()
    """What the study varies on purpose, such as coverage and teacher."""
    crossed: bool = True
    """Give each combination of the controls its own level. False assumes that their effects add up."""
    cluster: str = "seed"
    """The independent unit."""
    where: Where = Field(default_factory=dict)
    """Only these rows enter the regression."""
    regression: bool = True
    """False for a study of conditions and comparisons alone."""
    exploratory: bool = False
    """True if this design was chosen after the runs. Then no test is primary."""
    rankings: Annotated[tuple[Ranking, ...], BeforeValidator(_listed)] = ()
    conditions: Annotated[tuple[Conditions, ...], BeforeValidator(_listed)] = ()
    comparisons: Annotated[tuple[Contrast, ...], BeforeValidator(_listed)] = ()
    claims: Annotated[tuple[Claim, ...], BeforeValidator(_listed)] = ()
    higher_is_better: dict[str, bool] = Field(default_factory=dict)
    """The direction of outcomes or diagnostics whose runs declare none."""
    notes: Names = ()
    """Paragraphs for the report, such as how many variants were tried beforehand."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(contrast.primary for contrast in self.comparisons) > 1:
            raise ValueError("Only one comparison can be primary.")
        outcomes = {self.outcome, *self.outcomes}
        diagnostics = {self.diagnostic, *self.diagnostics}
        controls = set(self.controls)
        twice = (outcomes & diagnostics) | (outcomes & controls) | (diagnostics & controls)
        if twice:
            raise ValueError(f"{min(twice)!r} can be only one of an outcome, a diagnostic and a control.")
        return self


class Columns(Settings):
    """What each column of runs.csv is, as the runs declare it."""

    config: Names = ()
    outcomes: Names = ()
    primary: Names = ()
    """The outcomes that measure generalization."""
    diagnostics: Names = ()
    """The headline one first."""
    by_site: Names = ()
    higher_is_better: dict[str, bool] = Field(default_factory=dict)
