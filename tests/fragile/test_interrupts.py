import signal
import sys

import pytest

from fregata_py.spark.interrupts import held_back

pytestmark = pytest.mark.versions
_CALL = """
def call(events, fails):
    signal.raise_signal(signal.SIGINT)
    events.append("the call ended")
    if fails:
        raise RuntimeError
"""


@pytest.mark.parametrize("fails", [False, True])
def test_the_profile_hook_reports_the_end_of_a_call_that_is_under_way(fails):
    library, events = {"__name__": "py4j.pretend", "signal": signal}, []
    exec(_CALL, library)
    with pytest.raises(KeyboardInterrupt), held_back(lambda: None):
        try:
            library["call"](events, fails)
        except RuntimeError:
            events.append("its error was seen")
        events.append("the step went on")
    mend = "sys.setprofile no longer reports that return. Update fregata_py/spark/interrupts.py."
    assert events == ["the call ended"], mend
    assert sys.getprofile() is None
