from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from betasets.cli import main


@pytest.fixture
def run_cli(capsys, monkeypatch, tmp_path):
    """Run a command in this process, in a temporary directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(command, *arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main([*command.split(), *map(str, arguments)])
        out, err = capsys.readouterr()
        code = exit_info.value.code
        if isinstance(code, str):
            code, err = 1, f"{err}{code}\n"
        assert code == status, err
        return SimpleNamespace(out=out, err=err, error=err.splitlines()[-1] if err else "")

    return run_command


@pytest.fixture(scope="session")
def make_leaves():
    """Make a table of n rows, sorted by class as real files often are."""

    def make_table(n_rows, seed=0, classes=("birch", "oak", "pine", "yew")):
        rng = np.random.default_rng(seed)
        codes = np.sort(np.arange(n_rows) % len(classes))
        return pd.DataFrame(
            {
                "leaf_id": [f"L{seed}-{row:03}" for row in range(n_rows)],
                "length": (rng.normal(size=n_rows) + codes).round(4),
                "width": (rng.normal(size=n_rows) + codes % 2).round(4),
                "site": rng.choice(["north", "south"], n_rows),
                "species": np.array(classes)[codes],
            }
        )

    return make_table


@pytest.fixture(scope="session")
def model_bytes(make_leaves, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    make_leaves(600).to_csv(directory / "train.csv", index=False)
    options = "--target species --id leaf_id --learners lda --folds 2 --holdout 300"
    paths = [str(directory / "train.csv"), "-o", str(directory / "m.bsets")]
    with pytest.raises(SystemExit) as exit_info:
        main(["fit", *paths, *options.split()])
    assert exit_info.value.code == 0
    return (directory / "m.bsets").read_bytes()


@pytest.fixture
def new_table(tmp_path, make_leaves, model_bytes):
    """Write rows to predict to new.csv and a model to m.bsets, and return the rows."""
    (tmp_path / "m.bsets").write_bytes(model_bytes)
    (table := make_leaves(200, seed=1)).to_csv(tmp_path / "new.csv", index=False)
    return table
