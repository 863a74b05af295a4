"""Replication of the whole paper: Table 1 and the simulations, with each claim's measurement."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from betasets.document.display import ReportMixin, to_records
from betasets.evaluation.comparison.repeated_splits import validate_repetitions
from betasets.paper import simulation_report, simulations, table1_report
from betasets.paper.datasets import Directory
from betasets.paper.printed import EXPERIMENTS, REPETITIONS
from betasets.paper.table1 import Table1, replicate_table1, write_csv
from betasets.report import Page, Section, Table


@dataclass(frozen=True, repr=False, eq=False)
class Replication(ReportMixin):
    """The result of `replicate_all`.

    Attributes
    ----------
    table1 : Table1
        The replicated table.
    simulations : dict of str to DataFrame
        The results of "oracle_risk", "size_error", "learning_curves" and "oracle_gap".
    draws : dict of str to int
        The number of draws of each simulation.
    """

    table1: Table1
    simulations: dict[str, pd.DataFrame]
    draws: dict[str, int]

    @property
    def claims(self) -> pd.DataFrame:
        """One row per claim of the paper, with the columns `topic`, `paper` and `measured`."""
        rows = [(claim.topic, claim.stated, claim.measured) for claim in self._claims]
        return pd.DataFrame(rows, columns=["topic", "paper", "measured"])

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to JSON-serialisable values.

        Returns
        -------
        result : dict
            The keys are "claims", "table1", "simulations" and "draws".
        """
        return {
            "claims": to_records(self.claims),
            "table1": self.table1.to_dict(),
            "simulations": {name: to_records(frame) for name, frame in self.simulations.items()},
            "draws": self.draws,
        }

    def report(self) -> Page:
        """Build the report.

        Returns
        -------
        page : Page
            A table of the claims, followed by the evidence for each.
        """
        cells = self.claims.set_axis(["claim", "the paper", "what we measure"], axis=1)
        note = (
            "K counts the classes, n the labeled rows and N the unlabeled ones. φ is the convex "
            "loss. A slope is followed by its 95% interval."
        )
        table = Table(self.claims, name="claims", note=note, shown=cells)
        evidence = [replace(claim.section, detail=True) for claim in self._claims]
        return replace(
            self.table1.report(),
            title="The paper, replicated",
            findings=table1_report.describe_failures(self.table1),
            sections=[Section("The claims", [table]), *evidence],
        )

    def __repr__(self) -> str:
        # The table of claims is too wide for a terminal, so they are listed as findings.
        page, claims = self.report(), self._claims
        lines = [f"{claim.topic}. Paper: {claim.stated} Here: {claim.measured}" for claim in claims]
        findings = [*lines, *page.findings]
        return replace(page, findings=findings, sections=[claims[0].section]).to_text()

    @cached_property
    def _claims(self) -> list[table1_report.Claim]:
        simulation_claims = simulation_report.build_claims(self.simulations, self.draws)
        return table1_report.build_claims(self.table1) + simulation_claims


def replicate_all(
    out: Directory,
    *,
    data_dir: Directory | None = None,
    datasets: Sequence[str] = tuple(EXPERIMENTS),
    repetitions: int = REPETITIONS,
    seed: int = 0,
    n_jobs: int | None = -1,
) -> Replication:
    """Run `replicate_table1`, then the simulations.

    Parameters
    ----------
    out : str or path-like
        The output directory. It gets the files of `replicate_table1`, `replication.html`, and one
        CSV file per simulation.
    data_dir : str or path-like, default=None
        As for `load_forest`.
    datasets : sequence of {"forest", "plant"}, default=("forest", "plant")
        The data sets of Table 1.
    repetitions : int, default=100
        The number of random splits, at least 2. The simulations' draws grow with it.
    seed : int, default=0
        Seeds the splits, the learners and the simulations.
    n_jobs : int or None, default=-1
        The number of parallel workers; -1 means all cores.

    Returns
    -------
    result : Replication
        Each claim of the paper, with its measurement.

    Examples
    --------
    >>> replicate_all("replication", datasets=["forest"], repetitions=5)  # Slow.  # doctest: +SKIP
    """
    validate_repetitions(repetitions, minimum=2)
    table1 = replicate_table1(
        out, data_dir=data_dir, datasets=datasets, repetitions=repetitions, seed=seed, n_jobs=n_jobs
    )
    frames, draws = simulations.run_simulations(table1.repetitions, seed, n_jobs)
    output_directory = Path(out).expanduser()
    for name, frame in frames.items():
        write_csv(output_directory / f"{name}.csv", frame)
    result = Replication(table1, frames, draws)
    result.to_html(output_directory / "replication.html")
    return result
