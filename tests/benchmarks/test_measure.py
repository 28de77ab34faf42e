"""The benchmark's measurements, checked against programs whose use of memory and disk is known."""

import hashlib
import textwrap
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import pytest

from benchmarks import floor, report
from benchmarks.contenders import TARGETS, Contender
from benchmarks.measure import ContenderError, Measurement, measure

MB = 10**6


def measure_program(folder, source, **options):
    prelude = "import os, subprocess, sys, tempfile, time, zipfile\nos.chdir(sys.argv[1])\n"

    def command(_, output):
        (output.parent / "program.py").write_text(prelude + textwrap.dedent(source))
        return ["program", str(output)]

    return measure(Contender("program", "", command, "", runs=1, **options), folder, folder)


def test_brief_peaks_of_a_tool_and_its_child_are_seen_apart(tmp_path):
    source = """
        subprocess.run([sys.executable, "-c", "b'x' * 200_000_000"], check=True)
        len(b"x" * 80_000_000)
    """
    result = measure_program(tmp_path, source)
    assert 80 * MB < result.own_memory < 130 * MB
    assert 200 * MB < result.child_memory < 250 * MB


def test_temporary_disk_counts_nameless_files_and_litter_but_not_the_result(tmp_path):
    source = """
        with zipfile.ZipFile("partial", "w") as wheel:
            wheel.writestr("libgomp.so.1", os.urandom(8_000_000))
        with tempfile.TemporaryFile() as nameless, open("beside", "wb") as beside:
            for file, size in ((nameless, 1_000_000), (beside, 2_000_000)):
                file.write(os.urandom(size))
                file.flush()
                os.fsync(file.fileno())
            time.sleep(1)
        os.remove("beside")
        os.rename("partial", "done.whl")
    """
    result = measure_program(tmp_path, source, bundles="libgomp*")
    assert result.temporary_disk == pytest.approx(3 * MB, rel=0.1)
    assert result.output_size == pytest.approx(8 * MB, rel=0.01)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("sys.exit('out of luck')", "out of luck"),
        ("os._exit(0)", "peak memory is unknown"),
        ("zipfile.ZipFile('empty.whl', 'w').close()", "libgomp"),
    ],
)
def test_a_contender_that_did_not_do_the_job_gets_no_time(tmp_path, source, message):
    with pytest.raises(ContenderError, match=message):
        measure_program(tmp_path, source, bundles="libgomp*")


def test_a_contender_that_times_itself_is_not_timed_by_the_wall_clock(tmp_path):
    source = "print('noise', 'seconds: 1e-05', 'seconds: 70', 'seconds: 900', sep='\\n')"
    assert measure_program(tmp_path, source, times_itself=True).seconds == 70
    with pytest.raises(ContenderError, match="no times"):
        measure_program(tmp_path, "", times_itself=True)


def test_targets_are_met_missed_or_not_measured():
    baseline = Measurement((120,), 800 * MB, 0, 0, 100 * MB)
    ours = Measurement((1, 2, 50), 201 * MB, 0, 0, 102 * MB)

    def verdicts(results):
        rows = report.figures(results)
        assert "manywheel repair" in report.table(rows)
        return {t.figure: report.verdict(t, rows) for t in TARGETS if t.contender == "manywheel"}

    assert verdicts(
        {"manywheel": ours, "auditwheel": baseline, "floor": Measurement((1.3,), 0, 0, 0, 0)}
    ) == {
        "speedup": "met",
        "floor_ratio": "missed",
        "temporary_disk_mb": "met",
        "size_ratio": "missed",
        "own_memory_mb": "missed",
    }
    assert verdicts({"manywheel": ours})["speedup"] == "not measured"


def test_the_floor_hashes_every_byte(tmp_path):
    members = {
        "empty": b"",
        "stored": b"s" * 600_000,
        "deflated": hashlib.shake_128().hexdigest(10**6).encode(),
    }
    with ZipFile(tmp_path / "a.whl", "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data, ZIP_STORED if name == "stored" else ZIP_DEFLATED)
    expected = {name: hashlib.sha256(data).digest() for name, data in members.items()}
    assert floor.hash_members(tmp_path / "a.whl") == expected
