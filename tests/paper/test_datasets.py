import io
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

from betasets.paper import datasets
from betasets.paper.datasets import load_forest, load_plant


@pytest.fixture(autouse=True)
def unset_data_variable(monkeypatch, data_dir):
    monkeypatch.delenv("BETASETS_DATA", raising=False)


@pytest.fixture
def forest_files(data_dir):
    return {name: next(data_dir.rglob(name)) for name in ("training.csv", "testing.csv")}


@pytest.fixture
def server(monkeypatch):
    """Serve `server.body` on loopback, and record the requested paths."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.paths.append(self.path)
            self.send_response(self.server.status)
            self.end_headers()
            self.wfile.write(self.server.body)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.status, server.body = [], 200, b""
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        monkeypatch.setattr(datasets, "ARCHIVE_ROOT", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()
        thread.join()


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_plant_csv(n_rows):
    features = np.random.default_rng(0).random((1600, 64)).round(3)
    table = pd.DataFrame(features, index=np.repeat([f"Genus {k}" for k in range(100)], 16))
    return table.head(n_rows).to_csv(header=False)


def test_forest_concatenates_training_and_test_rows(data_dir, forest_files):
    X, y = load_forest(data_dir)
    expected = np.vstack(
        [
            np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 28))
            for path in forest_files.values()
        ]
    )
    np.testing.assert_allclose(X, expected, rtol=1e-14)
    assert y.value_counts().to_dict() == {"s": 195, "d": 159, "h": 86, "o": 83}
    assert X.index.equals(y.index)


def test_plant_uses_environment_variable(data_dir, monkeypatch):
    monkeypatch.setenv("BETASETS_DATA", str(data_dir))
    X, y = load_plant()
    assert X.shape == (1600, 64)
    assert X.columns[0] == "shape1"
    assert set(y.value_counts()) == {16}


def test_search_skips_other_data_with_same_name(data_dir, forest_files, tmp_path):
    decoy, nested = tmp_path / "a_other", tmp_path / "my data" / "deep"
    decoy.mkdir()
    nested.mkdir(parents=True)
    for name, path in forest_files.items():
        (decoy / name).write_text("id,price\n1,2\n")
        shutil.copy(path, nested / name.upper())
    pd.testing.assert_frame_equal(load_forest(tmp_path)[0], load_forest(data_dir)[0])


def test_spreadsheet_export_gives_same_table(data_dir, forest_files, tmp_path):
    for name, path in forest_files.items():
        text = path.read_text().rstrip().replace(",", ";") + "\n" + ";" * 27 + "\n\n"
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    pd.testing.assert_frame_equal(load_forest(tmp_path)[0], load_forest(data_dir)[0])


def test_zip_members_are_read_directly(tmp_path):
    members = {
        "100 leaves/data_Mar_64.txt": make_plant_csv(1600),
        "data_Tex_64.txt": make_plant_csv(1599),
    }
    (tmp_path / "leaves.zip").write_bytes(build_zip(members))
    assert load_plant("margin", tmp_path)[0].shape == (1600, 64)
    assert load_plant("texture", tmp_path)[0].shape == (1599, 64)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_plant_csv(1500), r"is \(1500, 65\), expected \(1600, 65\)"),
        (make_plant_csv(1600).replace("Genus 1,", "Genus 2,"), "class counts differ"),
        (make_plant_csv(1600).replace(",0.27,", ",,"), "missing or infinite"),
        (make_plant_csv(1600).replace(",0.27,", ",leaf,"), "leaf"),
        ("", "does not contain the Plant data"),
    ],
    ids=["truncated", "relabelled", "missing", "text", "empty"],
)
def test_load_rejects_corrupt_file(tmp_path, content, message):
    (tmp_path / "data_Sha_64.txt").write_text(content)
    with pytest.raises(ValueError, match=message):
        load_plant(data_dir=tmp_path)


def test_missing_files_raise_without_download(server, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"does not contain training\.csv and testing\.csv"):
        load_forest(tmp_path)
    with pytest.raises(FileNotFoundError, match="is not a directory"):
        load_forest(tmp_path / "absent")
    assert server.paths == []


def test_load_plant_rejects_unknown_view():
    with pytest.raises(ValueError, match=r"view='colour'.*'shape', 'margin' or 'texture'"):
        load_plant("colour")


def test_download_is_cached(server, data_dir, forest_files, capsys):
    server.body = build_zip(
        {f"x y/{name}": path.read_bytes() for name, path in forest_files.items()}
    )
    first, second = load_forest(), load_forest()
    assert server.paths == ["/333/forest+type+mapping.zip"]
    pd.testing.assert_frame_equal(first[0], load_forest(data_dir)[0])
    pd.testing.assert_frame_equal(first[0], second[0])
    assert capsys.readouterr() == ("", "")


def test_invalid_download_and_corrupt_cache_are_discarded(server, tmp_path):
    server.body = b"<html>Please log in</html>"
    with pytest.raises(ConnectionError, match=r"BadZipFile.*Get data_Sha_64\.txt"):
        load_plant()
    assert not list(tmp_path.rglob("*.zip"))
    server.body = build_zip({"data_Sha_64.txt": make_plant_csv(1500)})
    with pytest.raises(ConnectionError, match=r"Get data_Sha_64\.txt"):
        load_plant()
    assert not list(tmp_path.rglob("*.zip"))
    server.body = build_zip({"data_Sha_64.txt": make_plant_csv(1600)})
    load_plant()
    next(tmp_path.rglob("*.zip")).write_bytes(server.body[:1000])
    assert len(load_plant()[1]) == 1600
    assert len(server.paths) == 4


def test_connection_error_names_files_and_url():
    with pytest.raises(
        ConnectionError, match=r"Get data_Sha_64\.txt from http.*leaves.*BETASETS_DATA"
    ):
        load_plant()


def test_http_error_names_files(server):
    server.status = 404
    with pytest.raises(ConnectionError, match=r"HTTPError.*Get training\.csv and testing\.csv"):
        load_forest()
