import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from fregata_py.spark.spool import SpoolFolder


@pytest.mark.parametrize(("sizes", "whole"), [([10, 2], [True, True]), ([10, 10], [True, False]), ([20], [False])])
def test_tasks_share_a_quarter_of_the_free_disk_however_uneven_they_are(tmp_path, monkeypatch, sizes, whole):
    def taken():
        return sum(file.stat().st_size for file in tmp_path.iterdir())

    disk, batch = 5_000_000, pa.record_batch([np.arange(10_000)], ["x"])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=disk - taken()))
    writers = [SpoolFolder(str(tmp_path)).writer() for _ in sizes]
    assert [len(list(writer.passing([batch] * size))) for writer, size in zip(writers, sizes, strict=True)] == sizes
    assert [bool(writer.path) for writer in writers] == whole and taken() <= disk / 4
