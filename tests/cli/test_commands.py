import csv
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import kl_div
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

import bregcore
from bregcore.datasets import topic_rows

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and devices")
TRIANGLE = "name,x,y\na,1,1\nb,7,9\nc,4,4\n"
COMMANDS = ["ball", "ball --rows", "neighbors", "cluster -k 2", "distances"]


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def start(line, **options):
    arguments = [sys.executable, "-P", "-m", "bregcore", *line.split()]
    return subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, **options)


def test_ball_in_each_form(command):
    command.save(TRIANGLE)
    result = command.json("ball rows.csv")
    assert result["center"] == pytest.approx([4, 5])
    assert result["lower_bound"] <= result["radius"] == pytest.approx(5)
    assert result["coreset"]["name"] == ["a", "b"]
    assert ["radius", "5"] in [line.split() for line in command("ball rows.csv").splitlines()]
    command("ball rows.csv -o ball.csv")
    values = {(r["quantity"], r["of"]): r["value"] for r in table(Path("ball.csv").read_text())}
    assert float(values["center", "y"]) == pytest.approx(5)
    command("ball rows.csv -o ball.npz")
    assert np.load("ball.npz")["coreset.name"].tolist() == ["a", "b"]


def test_ball_scores_other_rows(command):
    command.save(TRIANGLE)
    rows = table(command("ball rows.csv --queries -", stdin=b"4,6\n4,11\n"))
    assert [float(row["distance"]) for row in rows] == pytest.approx([1, 6])
    assert [row["inside"] for row in rows] == ["True", "False"]


def test_ball_of_real_probabilities(command, dataset):
    P = dataset("softmax_cifar10")["P"]
    path = os.path.join(os.environ["BREGCORE_DATA"], "softmax_cifar10.npz")
    result = command.json("ball --metric kl", path)
    assert kl_div(P, result["center"]).sum(axis=1).max() == pytest.approx(result["radius"], 1e-10)
    assert result["gap"] <= 1e-9


@pytest.mark.parametrize("in_steps", [False, True])
@pytest.mark.parametrize("queries", ["", "--queries rows.npy"])
def test_neighbors_match_brute_force(command, monkeypatch, in_steps, queries):
    X = topic_rows(60, 12)
    X[::7] = X[0]
    np.save("rows.npy", X)
    if in_steps:
        monkeypatch.setattr("bregcore.cli.console.on_terminal", lambda: True)
        monkeypatch.setattr("bregcore.cli.steps._PRODUCTS_PER_STEP", 1000)
    D = kl_div(X[:, None], X).sum(axis=2)
    if not queries:
        np.fill_diagonal(D, np.inf)
    rows = table(command(f"neighbors rows.npy -k 3 -m KL {queries}"))
    assert ("searching [####" in command.err) == in_steps
    expected = np.argsort(D, axis=1, kind="stable")[:, :3]
    assert [int(row["neighbor"]) for row in rows] == expected.ravel().tolist()
    found = [float(row["distance"]) for row in rows]
    np.testing.assert_allclose(found, np.sort(D)[:, :3].ravel(), atol=1e-13)


def test_names_come_from_an_array(command):
    np.savez("rows.npz", P=[[0.0], [1], [5]], y=np.array([7, 8, 9], np.uint16))
    rows = table(command("neighbors rows.npz --names y -k 1"))
    assert [row["name"] + row["neighbor_name"] for row in rows] == ["78", "87", "98"]
    rows = table(command("neighbors rows.npz --names y -k 1 --queries -", stdin=b"y,x\nq,4\n"))
    assert rows[0]["neighbor_name"] == "9"
    assert "no array called 'z'" in command.refusal("neighbors rows.npz --names z")


def test_transitive_clusters_follow_shapes(command):
    X, truth = make_moons(300, noise=0.04, random_state=0)
    np.save("rows.npy", X)
    rows = table(command("cluster rows.npy -k 2 --method transitive --plot moons.png"))
    assert adjusted_rand_score(truth, [row["cluster"] for row in rows]) == 1


def test_kmeans_on_sparse_counts(command, rng):
    truth = np.arange(40) % 2
    counts = rng.poisson(3 * np.kron(np.eye(2), np.ones(6))[truth])
    sparse.save_npz("counts.npz", sparse.csr_array(counts))
    command("cluster counts.npz -k 2 -m kl_simplex -o labels.npy --plot clusters.svg")
    assert adjusted_rand_score(truth, np.load("labels.npy")) == 1


def test_distances_keep_their_direction_and_infinities(command):
    command.save("1,0\n1,1\n")
    assert command.json("distances rows.csv -m kl")["distance"] == [[0, 1], ["Infinity", 0]]
    assert command("distances rows.csv -m reverse_kl") == "row,0,1\n0,0.0,inf\n1,1.0,0.0\n"
    smoothed = command.json("distances rows.csv -m reverse_kl --smoothing 1")["distance"]
    assert smoothed[0][1] == pytest.approx(kl_div(2, 1))


def test_distances_as_files(command):
    X = topic_rows(9, 4, np.float32)
    np.save("rows.npy", X)
    command("distances rows.npy -m jensenshannon -o D.NPY")
    command("distances rows.npy -m jensenshannon -o D.tsv")
    np.testing.assert_allclose(np.load("D.NPY"), cdist(X, X, "jensenshannon"), rtol=1e-5)
    np.testing.assert_array_equal(np.loadtxt("D.tsv", "f4", skiprows=1)[:, 1:], np.load("D.NPY"))


@pytest.mark.parametrize("line", COMMANDS)
def test_names_stay_text(command, line):
    names = ["=1+1", "@SUM(A1)", "\x1b[2Jx", r"$\bad$ a"]
    command.save(
        "name,=x,$\\y{$\n" + "".join(f"{n},{i % 2},{i // 2}\n" for i, n in enumerate(names))
    )
    shown = command(f"{line} rows.csv --plot picture.png") + command.err
    command(f"{line} rows.csv -o out.csv")
    written = Path("out.csv").read_text()
    assert "\x1b" not in shown + written
    assert not any(
        cell.startswith(("=", "@")) for row in csv.reader(io.StringIO(written)) for cell in row
    )
    if line == "distances":
        assert command.json("distances rows.csv")["from"] == names


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ball missing.csv", "missing.csv: No such file"),
        ("ball rows.csv -m kll", "Did you mean 'kl'?"),
        ("ball rows.csv -m itakura_saito", "line 3, column 2 (x) of rows.csv is 0.0"),
        ("ball rows.csv --nu 2", "nu"),
        ("ball rows.csv --smoothing 1", "--smoothing is for kl"),
        ("ball rows.csv -o ball.npy", "needs .npz"),
        ("ball rows.csv -o ./rows.csv", "will not write over the input"),
        ("ball --queries rows.csv -o rows.csv", "will not write over the input"),
        ("ball rows.csv -o no/ball.json", "there is no folder no"),
        ("ball rows.csv -o a.png --plot a.png", "the same file"),
        ("ball rows.csv --plot a.doc", "ends in .png"),
        ("neighbors rows.csv -k 3", "only 2 other rows"),
        ("neighbors rows.csv -k 0", "argument -k"),
        ("cluster rows.csv -k 4", "-k is 4"),
        ("cluster rows.csv", "required: -k"),
        ("cluster rows.csv -k 2 --method transitive -m kl", "symmetric"),
        ("distances - -", "only one"),
        ("experiment -B 5", "invalid choice"),
        ("fit", "invalid choice"),
    ],
)
def test_refusals(command, line, cause):
    content = TRIANGLE.replace("b,7", "b,0")
    command.save(content)
    assert cause in command.refusal(line)
    assert os.listdir() == ["rows.csv"]
    assert Path("rows.csv").read_text() == content


def test_a_result_too_large_for_memory(command):
    np.save("rows.npy", np.zeros((2_000_000, 1), np.float32))
    assert "not enough memory" in command.refusal("distances rows.npy")


def test_a_missing_extra_names_the_install_command(command, monkeypatch):
    monkeypatch.delitem(sys.modules, "bregcore.cli.pictures", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "bregcore.plot", raising=False)
    assert 'pip install "bregcore[plot]"' in command.refusal("demo")
    assert "Euclidean" in command("demo --no-plot")


def test_demo(command):
    lines = command("demo").splitlines()
    assert [line.split()[0] for line in lines] == ["Euclidean", "Itakura-Saito", "Kullback-Leibler"]
    assert all("center" in line and "radius" in line for line in lines)
    assert Path("bregcore-demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("number", range(5))
def test_experiment_converges(command, number):
    result = command.json(f"experiment -B {number} -g {number} -d 3 -n 99 -k 2 -S 3 --no-plot")
    assert result["iteration"] == list(range(1, 201))
    assert result["mean_error"][-1] < result["mean_error"][0] / 30
    assert min(result["radius_excess"]) > -1e-9
    if result["metric"] == "sqeuclidean":
        assert np.less_equal(result["mean_error"], result["bound"]).all()


def test_experiment_is_repeatable(command):
    assert command("experiment -S 2") == command("experiment -S 2 --no-plot")
    assert os.listdir() == ["bregcore-experiment.png"]


@pytest.mark.parametrize("line", ["", "--version", "demo -h", "experiment -h", "ball -h"])
def test_help_and_version(command, capsys, line):
    with pytest.raises(SystemExit) as caught:
        command.run(line)
    assert caught.value.code == 0
    expected = bregcore.__version__ if "version" in line else "examples:"
    assert expected in capsys.readouterr().out


@posix_only
def test_a_closed_pipe(command):
    np.save("rows.npy", topic_rows(300, 2))
    with start("distances rows.npy", stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read().splitlines()[1:] == [
            "bregcore: the output was closed before the result was complete"
        ]
    assert process.returncode == 141


@posix_only
def test_ctrl_c_leaves_no_file(command):
    np.save("rows.npy", topic_rows(3000, 2))
    with start("distances rows.npy -o out.csv") as process:
        process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == "bregcore: interrupted\n"
    assert process.returncode == 130
    assert os.listdir() == ["rows.npy"]


def test_a_slow_ball_shows_a_clock(command, monkeypatch, rng):
    np.save("rows.npy", rng.random((3000, 30)))
    monkeypatch.setattr("bregcore.cli.console._SECONDS_PER_TICK", 1e-4)
    monkeypatch.setattr("bregcore.cli.console.on_terminal", lambda: True)
    assert "so far" not in command("ball rows.npy --method bbc")
    assert "s so far" in command.err


def test_csv_is_not_passed_off_as_another_format(command):
    assert "cannot write .gz files" in command.refusal("distances -o out.csv.gz", stdin=b"1\n2\n")
