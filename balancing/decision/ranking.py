"""`Decision`: the candidates ranked against one baseline, with simultaneous verdicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from balancing.decision.contrast import Contrast, Verdict
from balancing.result import Result

DEFAULT_POLICY_NAME = "the new policy"
LOGGING_POLICY_NAME = "the logging policy"


@dataclass(frozen=True, eq=False)
class Candidate:
    """A policy other than the baseline, with a contrast for each metric, the primary one first."""

    name: Any
    contrasts: Sequence[Contrast]

    @property
    def primary(self) -> Contrast:
        return self.contrasts[0]

    @property
    def guardrails(self) -> list[Contrast]:
        return [contrast for contrast in self.contrasts[1:] if contrast.metric.is_guardrail]

    @property
    def verdict(self) -> Verdict:
        """The primary metric's verdict, unless a guardrail is harmed or lacks support."""
        verdict = self.primary.verdict
        if verdict not in (Verdict.BETTER, Verdict.INCONCLUSIVE):
            return verdict
        guardrail_verdicts = {guardrail.verdict for guardrail in self.guardrails}
        if Verdict.WORSE in guardrail_verdicts:
            return Verdict.HARMS_GUARDRAIL
        if verdict is Verdict.BETTER and Verdict.UNSUPPORTED in guardrail_verdicts:
            return Verdict.UNSUPPORTED
        return verdict

    def get_verdict(self, metric_index: int) -> Verdict:
        """Return the overall verdict for the primary metric, and another metric's own."""
        return self.contrasts[metric_index].verdict if metric_index else self.verdict


@dataclass(frozen=True, eq=False)
class Decision:
    """The verdicts on one or more policies, by one estimator.

    Attributes
    ----------
    results : mapping
        By policy name, the baseline included: a result for each metric, the primary one first.
    baseline_name : hashable
        A key of `results`, the control action of an effect, or "the logging policy".
    candidates : sequence of Candidate
        Ranked: those that are better come first and the unsupported last, each by estimate.
    comparison_count : int
        The number of intervals that hold together at the results' level.
    """

    results: Mapping[Any, Sequence[Result]]
    baseline_name: Any
    candidates: Sequence[Candidate]
    comparison_count: int

    @property
    def top_candidate(self) -> Candidate:
        """The first candidate. It is recommended only if its verdict is BETTER."""
        return self.candidates[0]

    @property
    def verdict(self) -> Verdict:
        return self.top_candidate.verdict

    @property
    def recommended(self) -> Candidate | None:
        return self.top_candidate if self.verdict is Verdict.BETTER else None

    @property
    def result(self) -> Result:
        """The top candidate's result on the primary metric."""
        return self.top_candidate.primary.result


def decide_policies(
    results: Mapping[Any, Sequence[Result]],
    baseline: Any = None,
    comparison_count: int | None = None,
) -> Decision:
    """Rank policies against a baseline.

    Parameters
    ----------
    results : mapping
        By policy name: a result for each metric, the primary one first.
    baseline : hashable, optional
        A key of `results`; by default the last. A single policy is compared with the logging
        policy, and an effect's treatment with its control.
    comparison_count : int, optional
        By default the number of candidates times the number of metrics.

    Returns
    -------
    Decision
    """
    names = list(results)
    first = results[names[0]]
    references: Sequence[Result | None] = [None] * len(first)
    if len(names) == 1:
        baseline = LOGGING_POLICY_NAME if first[0].effect is None else first[0].effect.control
    else:
        baseline = names[-1] if baseline is None else baseline
        references = results[baseline]
        names.remove(baseline)
    count = comparison_count or len(names) * len(first)
    confidence = first[0].confidence.adjust(count)
    candidates = [
        Candidate(
            name,
            [Contrast(*pair, confidence) for pair in zip(results[name], references, strict=True)],
        )
        for name in names
    ]
    return Decision(results, baseline, sorted(candidates, key=_get_rank_key), count)


def decide_results(results: Sequence[Result]) -> Decision:
    """Return the decision on one policy or effect, from its result on each metric."""
    effect, name = results[0].effect, results[0].policy_name or DEFAULT_POLICY_NAME
    if baselines := [each.baseline for each in results if each.baseline]:
        return decide_policies(
            {name: results, baselines[0].name: [each.result for each in baselines]}
        )
    return decide_policies({name if effect is None else effect.treatment: results})


def _get_rank_key(candidate: Candidate) -> tuple[bool, bool, float]:
    is_unsupported = candidate.primary.verdict is Verdict.UNSUPPORTED
    return candidate.verdict is not Verdict.BETTER, is_unsupported, -candidate.primary.improvement
