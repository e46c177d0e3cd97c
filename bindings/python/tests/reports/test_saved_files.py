"""What saving and loading do for every kind of file: both reports and fitted tables."""

import json
import os
import stat
from pathlib import Path

import pytest

import nonlin

TESTS = Path(__file__).parents[1]
SAMPLES = {
    nonlin.DiagnosisReport: TESTS / "reports/diagnosis-v1.json",
    nonlin.ComparisonReport: TESTS / "compare/comparison-v1.json",
    nonlin.Fitted: TESTS.parents[2] / "crates/nonlin/tests/data/fitted-v1.json",
}


@pytest.fixture(params=SAMPLES, ids=lambda kind: kind.__name__)
def saved(request):
    return request.param.load(SAMPLES[request.param])


@pytest.mark.parametrize("name", ["old.json", "old.html", "new.json"])
def test_a_save_that_fails_changes_nothing(saved, tmp_path, full_disk, name):
    before = {tmp_path / "old.json": "earlier", tmp_path / "old.html": "earlier"}
    for path, text in before.items():
        path.write_text(text)
    with full_disk(100), pytest.raises(OSError, match=name):
        saved.save(tmp_path / name)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before


def test_links_and_permissions_are_kept(saved, tmp_path):
    link, file = tmp_path / "link.json", tmp_path / "file.json"
    link.symlink_to(file.name)
    saved.save(link)
    file.chmod(0o640)
    file.write_text("earlier")
    saved.save(link)
    assert link.is_symlink() and stat.S_IMODE(file.stat().st_mode) == 0o640
    assert type(saved).load(file).to_json() == saved.to_json()


def test_standard_output_can_be_saved_to(saved, tmp_path, capfd):
    (tmp_path / "out.json").symlink_to("/dev/stdout")
    os.write(1, b"earlier ")
    saved.save(tmp_path / "out.json")
    assert capfd.readouterr().out.strip() == "earlier " + saved.to_json()


def test_a_bad_path_raises_what_open_would(saved, tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        saved.save(tmp_path / "absent/a.json")
    assert raised.value.filename == str(tmp_path / "absent/a.json")
    (tmp_path / "folder.json").mkdir()
    with pytest.raises(IsADirectoryError, match="folder.json"):
        saved.save(tmp_path / "folder.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_loads_as_windows_saves_it(saved, tmp_path, encoding):
    (tmp_path / "a.json").write_text(saved.to_json() + "\n", encoding, newline="\r\n")
    assert json.loads(type(saved).load(tmp_path / "a.json").to_json()) == json.loads(saved.to_json())


def test_a_damaged_file_is_refused_with_its_cause(saved, tmp_path):
    path, text = tmp_path / "a\x1b[2J.json", saved.to_json()
    deep = "[" * 10**5 + "]" * 10**5
    for content, cause in [
        (f'{{"added": {deep}, {text[1:]}', "nested too deeply"),
        (deep, "nested too deeply"),
        (json.dumps(list(json.loads(text).values())), "not a JSON object"),
        ("", "it is empty"),
        *((text[:length], "truncated") for length in range(1, len(text), 97)),
    ]:
        path.write_text(content)
        with pytest.raises(ValueError, match=rf"a\\x1b\[2J\.json.*{cause}"):
            type(saved).load(path)
        with pytest.raises(ValueError, match=cause):
            type(saved)(content)
    os.truncate(path, (1 << 30) + 1)
    with pytest.raises(ValueError, match="larger than the limit"):
        type(saved).load(path)


def test_an_endless_stream_is_refused():
    with pytest.raises(ValueError, match="larger than the limit of 16 MiB"):
        nonlin.Fitted.load("/dev/zero")
