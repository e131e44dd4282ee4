import csv

import pytest

from nodesel.cli import main

CLEAN = "node,delay,sigma,failure,budget,power\n" + "".join(
    f"n{at},{2 + at / 2},0.15,0.01,{300.5 + at},{9.25 - at}\n" for at in range(8)
)


@pytest.fixture
def simulate(capsys, tmp_path):
    def run(*args, text=None, code=0):
        if text is not None:
            (tmp_path / "nodes.csv").write_text(text, encoding="utf-8", newline="")
            args += "--population", tmp_path / "nodes.csv", "--rounds", 20
        actual = main(["simulate", *map(str, args)])
        out, err = capsys.readouterr()
        assert actual == code and err.count("\n") == bool(code), err
        return err if code else out

    return run


def test_the_table_agrees_with_the_history(simulate, tmp_path):
    out = simulate("--history", tmp_path / "history.csv", "--plot", tmp_path / "plot.svg")
    table = {cells[0]: cells for cells in map(str.split, out.splitlines()[3:7])}
    assert list(table) == ["paced", "eans", "random", "cs-ucb-q"] and table["paced"][4] == "0"
    header, *rows = csv.reader((tmp_path / "history.csv").read_text().splitlines())
    assert header == ["policy", "round", "model", "node", "delay", "energy"]
    assert sum(row[:2] == ["eans", "1"] for row in rows) == 20
    for name, cells in table.items():
        assert sum(float(row[5]) for row in rows if row[0] == name) == pytest.approx(float(cells[3]), abs=0.5)
    slowest = {}
    for _, turn, model, _, delay, _ in (row for row in rows if row[0] == "random"):
        slowest[turn, model] = max(slowest.get((turn, model), 0), float(delay))
    assert sum(slowest.values()) / 400 == pytest.approx(float(table["random"][2]), abs=1e-3)
    assert "eans, V = 10" in (tmp_path / "plot.svg").read_text()


def test_the_seed_decides(simulate):
    first, again, other = (simulate("--policy", "paced", "--seed", seed, text=CLEAN).split()[-4:] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", ").replace("node, delay", '"Node", DELAY '),
        "Our nodes, by delay\n\n" + CLEAN.replace("\nn3", "\n,,,,,\n\nn3"),
        "\n".join(",".join(["x", *reversed(line.split(","))]) for line in CLEAN.splitlines()),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(simulate, text):
    assert simulate(text=text) == simulate(text=CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("303.5", "-303.5", "line 5, the budget of node 'n3' is -303.5"),
        ("303.5", "", "the budget of node 'n3' is missing"),
        ("303.5", "NaN", "the budget of node 'n3' is nan"),
        ("303.5", "303,5", "line 5, has 7 cells"),
        ("budget", "joules", "Check: budget"),
        ("n3", "n2", "2 nodes named 'n2'"),
        ("n7", "Total", "may not be a node"),
        ("0.01", "5", "a probability"),
        (CLEAN[CLEAN.index("n5") :], "", "K = 6 nodes"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(simulate, old, new, words):
    assert words in simulate(text=CLEAN.replace(old, new), code=2)


def test_a_number_that_could_be_two_is_refused(simulate):
    assert "unclear whether '1,303'" in simulate(text=CLEAN.replace(",", ";").replace("303.5", "1,303"), code=2)


def test_the_population_is_never_overwritten(simulate, tmp_path):
    assert "named twice" in simulate("--history", tmp_path / "nodes.csv", text=CLEAN, code=2)
    assert (tmp_path / "nodes.csv").read_text() == CLEAN
