"""The per-sample gradients example: its commands, its private steps and the files that it reads."""

import re
import zipfile

import numpy as np
import pytest

import fxforms as fx
from examples.command_line import InputError
from examples.per_sample_grads import data, model, private
from examples.per_sample_grads.__main__ import main

KEY = fx.random.key(0)
Y = np.arange(200) % 2
X = (np.random.default_rng(0).normal(size=(200, 2)) + 6 * Y[:, None]).round(2).astype(np.float32)
LINES = [f"{a:.2f},{b:.2f},{('café', 'tea')[y]}" for (a, b), y in zip(X, Y, strict=True)]
CLEAN = "\n".join(["width,height,kind", *LINES, ""])


def loaded(tmp_path, content, **options):
    path = tmp_path / "data.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return data.load(path, **options)


def test_the_demo_agrees_with_a_loop_and_finds_flipped_labels(capsys):
    main(["demo"])
    out = capsys.readouterr().out
    assert float(re.search(r"largest difference (\S+)", out)[1]) < 1e-4
    found, count = map(int, re.search(r"(\d+) of the (\d+) largest", out).groups())
    assert count == 90 and found > 0.8 * count


def test_private_training_learns_within_its_budget(tmp_path, capsys):
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    files = ["--data", str(tmp_path / "data.npz"), "--plot", str(tmp_path / "plot.png")]
    main(["private", *files, "--epsilon", "2", "--epochs", "3", "--batch", "40"])
    epsilon, accuracy = re.search(r"([\d.]+) +[\d.]+ +([\d.]+)%", capsys.readouterr().out).groups()
    assert 1.9 < float(epsilon) <= 2 and float(accuracy) > 90
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_ranking_names_the_line_of_a_wrong_label(tmp_path, capsys):
    lines = CLEAN.splitlines()
    lines[41] = lines[41].replace("café", "tea")
    (tmp_path / "data.csv").write_text("\n".join(lines), encoding="utf-8")
    files = ["--data", str(tmp_path / "data.csv"), "--plot", str(tmp_path / "plot.svg")]
    main(["rank", *files, "--flip", "0", "--top", "1"])
    assert "line 42 " in capsys.readouterr().out


@pytest.mark.parametrize("size", [0, 1, private.CHUNK, private.CHUNK + 5])
def test_a_batch_of_any_size_sums_its_clipped_gradients(size):
    params, rows = model.init(KEY, 2, 2, hidden=4), np.arange(size) * 2 + size % 2
    expected = np.zeros(fx.ravel_pytree(params)[0].size)
    for row in rows:
        grad = fx.ravel_pytree(fx.grad(model.loss)(params, X[row], Y[row]))[0]
        expected += grad / max(1, np.linalg.norm(grad) / 0.5)
    total = private.clipped_sum(params, data.Data(X, Y, [0, 1], None), rows, 0.5)
    np.testing.assert_allclose(fx.ravel_pytree(total)[0], expected, rtol=1e-4, atol=1e-5)


def test_an_empty_batch_takes_a_step_of_the_accounted_noise():
    examples, schedule = data.Data(X, Y, [0, 1], None), private.Schedule(sampling=1e-9, steps=1)
    options = {"clip": 0.5, "rate": 1e-9 * len(Y), "hidden": 1000}
    quiet, noisy = (private.train(KEY, examples, schedule, noise=n, **options) for n in (0.0, 3.0))
    step = fx.ravel_pytree(noisy)[0] - fx.ravel_pytree(quiet)[0]
    assert step.std() == pytest.approx(3.0 * 0.5, rel=0.05)


SAME_TABLE = {
    "clean": CLEAN,
    "no header": "\n".join(LINES),
    "byte-order mark": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 and tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "title and blank rows": "Sizes, 2024\n,,\n" + CLEAN.replace("\n", "\n\n"),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "index column": "\n".join(f"{i or ''},{line}" for i, line in enumerate(CLEAN.splitlines())),
    "a label's case": CLEAN.removesuffix("tea\n") + " Tea",
    "label first": re.sub(r"(.*),(.*)", r"\2,\1", CLEAN),
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_spreadsheet_forms_give_the_clean_table(name, tmp_path):
    found = loaded(tmp_path, SAME_TABLE[name])
    assert (found.x == X).all() and (found.y == Y).all() and found.classes == ["café", "tea"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (b"PK\3\4\0\0", "not text"),
        (CLEAN[:-5], "line 201 has no label"),
        (CLEAN[:-2], "line 201 is the only example of the class 'te'"),
        (CLEAN + "1,,tea", "line 202, column 'height'"),
        (CLEAN + "1,2,tea,4", "line 202 has a value in column 4"),
        (CLEAN + "1,1e99,tea", "line 202 has a value that is NaN, infinite or too large"),
        (CLEAN.replace("café", "tea"), "two classes"),
        ("a;b\n" + "1,234;x\n2;y\n" * 9, "--decimal"),
        (CLEAN.replace(".", ","), "line 1 has 3 cells, but the rows below it have 5"),
        (CLEAN.replace("kind", "kind\n,,tea"), "line 2, column 'width'"),
        (CLEAN.replace("kind", "kind\nNA,NA,tea"), "line 2 .* has 'NA' twice"),
        ("a,b,c,d\n?,-,NA,1\n" + "1,2,3,0\n4,5,6,1\n" * 9, "line 2, column 'a'"),
        (CLEAN + "1,2,NaN", "line 202 has no label"),
    ],
    ids=range(14),
)
def test_a_bad_table_gets_one_line_that_names_the_cause(content, message, tmp_path):
    with pytest.raises(InputError, match=message) as caught:
        loaded(tmp_path, content)
    assert "\n" not in str(caught.value)


def test_options_settle_the_label_and_the_decimal_mark(tmp_path):
    found = loaded(tmp_path, "b;a\n" + "x;1,234\ny;2\n" * 9, label="B", decimal=",")
    assert found.x[0, 0] == np.float32(1.234) and found.classes == ["x", "y"]


def test_bad_archives_and_missing_files_are_named(tmp_path):
    path = tmp_path / "data.npz"
    with pytest.raises(SystemExit, match=r"data\.npz: No such file"):
        main(["rank", "--data", str(path)])
    for arrays, message in [({"x": X}, "named x and y"), ({"x": X, "y": Y[1:]}, "for each label")]:
        np.savez(path, **arrays)
        with pytest.raises(InputError, match=message):
            data.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x", "text")
        archive.writestr("y", "text")
    with pytest.raises(InputError, match="a row of numbers"):
        data.load(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="cut short"):
        data.load(path)
