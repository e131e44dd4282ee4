"""Make the files that the benchmarks read, for the public sets that are published in another form."""

import argparse
import gzip
import tarfile
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
from sklearn.datasets import dump_svmlight_file, fetch_openml
from sklearn.feature_extraction.text import CountVectorizer

from tests.benchmarks.sources import SOURCES, instructions


def w8a(folder, train, test):
    """The published training file, shuffled and cut 70/30."""
    lines = (folder / "w8a").read_bytes().splitlines()
    order = np.random.default_rng(0).permutation(len(lines))
    for path, part in zip((train, test), np.split(order, [int(0.7 * len(lines))]), strict=True):
        path.write_bytes(b"".join(lines[at] + b"\n" for at in part))


def news20(folder, train, test):
    """Counts of the training posts' words, in posts sorted by group and file name."""
    with tarfile.open(folder / "20news-bydate.tar.gz") as archive:
        posts = sorted(
            (*PurePosixPath(member.name).parts[-3:], archive.extractfile(member).read().decode("latin-1"))
            for member in archive
            if member.isfile()
        )
    posts = pd.DataFrame(posts, columns=["part", "group", "file", "text"])
    labels, training = pd.factorize(posts["group"], sort=True)[0], posts["part"].str.endswith("train").to_numpy()
    words = CountVectorizer().fit(posts["text"][training])
    for path, chosen in (train, training), (test, ~training):
        with gzip.open(path, "wb") as file:
            dump_svmlight_file(words.transform(posts["text"][chosen]), labels[chosen], file)


def flights(folder, path):
    pd.read_csv(folder / "flights.csv").loc[:, "year":].to_parquet(path)  # R's row names come before the year.


def fremtpl2(folder, path):
    table = fetch_openml(data_id=41214, as_frame=True, parser="pandas", cache=False).frame
    for name in "Area", "VehBrand", "VehGas", "Region":
        table[name] = table[name].astype(str).str.strip("'")
    table.to_parquet(path)


CONVERTERS = {each.__name__: each for each in (w8a, news20, flights, fremtpl2)}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.convert", description=__doc__)
    parser.add_argument("name", choices=CONVERTERS)
    parser.add_argument("--data", type=Path, default=Path("data"), metavar="DIR", help="the folder of data sets")
    args = parser.parse_args()
    folder = args.data / args.name
    folder.mkdir(parents=True, exist_ok=True)
    # The files get their names last, so that an interrupted run does not leave what looks like a whole set.
    drafts = {folder / f"{file}.part": folder / file for file in SOURCES[args.name].files}
    try:
        CONVERTERS[args.name](folder, *drafts)
    except OSError as error:
        parser.exit(1, f"{error}\n{instructions(args.data, args.name)}\n")
    for draft, path in drafts.items():
        print(f"Wrote {draft.replace(path)}")


if __name__ == "__main__":
    main()
