import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodesel import PowerModel, Usage
from nodesel.energy import meters, rapl

TOP = 262_143_328_850
ZONES = {
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "core",
    "intel-rapl:0:1": "dram",
    "intel-rapl:1": "package-1",
    "intel-rapl:2": "psys",
    "intel-rapl-mmio:0": "package-0",
}


def powercap(root, microjoules):
    """Every zone at one reading, in the layout of the kernel's Documentation/power/powercap."""
    (root / "intel-rapl").mkdir(exist_ok=True)
    for zone, name in ZONES.items():
        (root / zone).mkdir(exist_ok=True)
        for file, text in {"name": name, "max_energy_range_uj": TOP, "energy_uj": microjoules}.items():
            (root / "draft").write_text(f"{text}\n")
            (root / "draft").replace(root / zone / file)


@pytest.mark.parametrize(("before", "after"), [(5, 2_000_005), (TOP - 1_500_000, 500_000)], ids=["plain", "wrapped"])
def test_packages_and_memory_are_counted_once(tmp_path, before, after):
    powercap(tmp_path, before)
    with rapl.RaplCounter(str(tmp_path)) as counter:
        powercap(tmp_path, after)
    assert counter.joules == 3 * 2.0


def test_a_long_task_sees_every_wrap(tmp_path, monkeypatch):
    monkeypatch.setattr(rapl, "SAMPLE_SECONDS", 0.002)
    powercap(tmp_path, 0)
    with rapl.RaplCounter(str(tmp_path)) as counter:
        for step in range(1, 6):
            powercap(tmp_path, reading := step * (TOP // 5 * 3) % TOP)
            while counter._last != [reading] * 3:
                time.sleep(0.001)
    assert counter.joules == pytest.approx(3 * 3 * TOP / 1e6)


def test_counters_that_cannot_be_read_give_no_figure(tmp_path):
    with rapl.RaplCounter(str(tmp_path)) as absent:
        powercap(tmp_path, 0)
    with rapl.RaplCounter(str(tmp_path)) as vanished:
        (tmp_path / "intel-rapl:1/energy_uj").unlink()
    with rapl.RaplCounter(str(tmp_path)) as unreadable:
        pass
    assert absent.joules is vanished.joules is unreadable.joules is None


def usage(host="h", joules=None, cpu=1.0):
    return Usage("n", host, 0.0, 2.0, cpu, 1, joules)


def test_the_model_counts_time_and_busy_cores():
    model = PowerModel(idleWatts=3, coreWatts=10)
    assert model._read(usage()) == (16, False)
    assert model._read(usage(cpu=2)) == (2 * model._peak(1), False)
    assert model._read(usage(joules=7.0)) == (7, True)


def test_a_hosts_reading_goes_to_the_tasks_still_running():
    usages = [usage(joules=50.0), usage("other", 9.0), usage(joules=20.0), usage()]
    assert [each.raplJoules for each in meters.shared(usages)] == [40, 9, 10, None]


@given(st.lists(st.floats(0.001, 1e6), min_size=1, max_size=9))
def test_shares_add_up_to_the_hosts_reading(readings):
    shares = meters.shared([usage(joules=each) for each in readings])
    assert sum(each.raplJoules for each in shares) == pytest.approx(max(readings))
