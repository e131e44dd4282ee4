import io
import sys
import time

import pytest

from fregata_py.spark import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "shown"), [(Terminal, True), (io.StringIO, False)])
def test_a_long_step_shows_a_bar_on_a_terminal(spark, monkeypatch, stream, shown):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stderr", stream())
    with progress.Progress(spark, "Fit", 2) as log, log.step("pass 1"):
        time.sleep(0.15)
    assert ("Fit: pass 1 |" in sys.stderr.getvalue()) == shown


@pytest.mark.classic
def test_jobs_are_labelled_and_the_users_label_comes_back(spark):
    context = spark.sparkContext
    context.setJobDescription("mine")
    with progress.Progress(spark, "Fit", 1) as log, log.step("pass 1"):
        assert context.getLocalProperty("spark.job.description") == "Fit: pass 1"
    assert context.getLocalProperty("spark.job.description") == "mine"
    context.setJobDescription(None)
