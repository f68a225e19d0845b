"""JAXMPI_PROFILE, and the traces of jax.profiler."""

import gzip
import json
import re
from pathlib import Path

import pytest

from jaxmpi._runtime.report.profile import page, summary
from jaxmpi._runtime.report.profile.part import Part, Site, Sums
from jobs import GLOO, MPI_ONLY, SUM, job, python, slow

ODD_NAME = 'a "b"\n\\c`\x1b'
# The second node's clock is a day ahead.
SKEWED = ["sh", "-c", 'exec unshare --time --monotonic $((PMI_RANK / 2 * 86400)) "$@"', "-"]


def read(folder):
    assert sorted(path.name for path in folder.iterdir()) == ["profile.json", "trace.json"]
    profile, trace = (json.loads((folder / f"{n}.json").read_text()) for n in ("profile", "trace"))
    return profile, [event for event in trace["traceEvents"] if event["ph"] == "X"]


def row_of(profile, program):
    (row,) = (row for row in profile["collectives"] if row["program"] == program)
    return row


@pytest.fixture(scope="module", params=["one node", slow("two nodes")])
def straggling(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    env = {"JAXMPI_PROFILE": " ~/my profile/new ", "HOME": home}
    if request.param == "one node":
        result = job(["straggler.py"], 3, env)
    else:
        cluster = request.getfixturevalue("cluster")
        result = cluster.run([*SKEWED, *python(["straggler.py"])], [0, 0, 1], env)
    result.succeeded(3)
    return result.err, *read(home / "my profile" / "new")


def test_the_page_names_the_slow_rank_and_the_program(straggling):
    text, _, _ = straggling
    assert text.count("profile of 3 ranks") == 1
    assert "Slowest: rank 2," in text
    assert "the others wait for rank 2, above all in all-reduce of `total_mass`" in text
    assert re.search(r" 5 +2\.5 MiB .*/s  all-reduce of `total_mass` \(straggler.py:", text)
    assert "Dropped" not in text
    assert "tiny" not in text


def test_the_figures_are_those_of_the_job(straggling):
    _, profile, _ = straggling
    assert (profile["slowest_rank"], profile["complete"]) == (2, True)
    row = row_of(profile, "total_mass")
    assert (row["kind"], row["calls"], row["bytes"]) == ("all-reduce", 5, 5 << 19)
    waits = [rank["waiting"] * rank["seconds"] for rank in profile["ranks"]]
    assert min(waits[:2]) > waits[2] + 0.5  # Rank 2 sleeps for a second.
    for rank in profile["ranks"]:
        assert rank["computing"] + rank["waiting"] + rank["moving"] == pytest.approx(1)


def test_the_trace_has_all_ranks_on_one_clock(straggling):
    _, _, events = straggling
    calls = [
        [(e["ts"], e["ts"] + e["dur"]) for e in events if e["pid"] == rank and is_sum(e)]
        for rank in range(3)
    ]
    assert list(map(len, calls)) == [5, 5, 5]
    for spans in zip(*calls, strict=True):  # Nobody can leave before all have come.
        assert max(start for start, _ in spans) < min(end for _, end in spans) + 20_000


def is_sum(event):
    return event["name"] == "all-reduce of total_mass" and event["args"]["bytes"]


def test_a_name_may_hold_anything(straggling):
    text, profile, events = straggling
    assert row_of(profile, ODD_NAME)["calls"] == 1
    assert f"all-reduce of {ODD_NAME}" in {event["name"] for event in events}
    assert 'all-reduce of `a "b"\\n\\c`\\x1b`' in text


@pytest.mark.slow
def test_a_million_calls_take_bounded_memory_and_files(tmp_path):
    result = job(["profiles/million_calls.py"], env={"JAXMPI_PROFILE": tmp_path})
    assert all(report["grown"] < 64 << 10 for report in result.succeeded(2))
    profile, events = read(tmp_path)
    assert profile["collectives"][0]["calls"] == 10**6 + 1
    assert (tmp_path / "trace.json").stat().st_size < 32 << 20
    calls = [event for event in events if "args" in event]
    assert len(calls) + profile["dropped"]["calls_in_trace"] == 2 * (10**6 + 1)
    assert re.search(r"Dropped from the trace: 1,9\d\d,\d\d\d calls", result.err)
    assert "many tiny calls: 1,000,001" in result.err


@pytest.mark.parametrize(
    ("fate", "env"), [("raises", MPI_ONLY), slow("raises", {}), slow("dies", {})]
)
def test_a_failed_job_leaves_what_it_had(fate, env, tmp_path):
    result = job(["straggler.py", fate], 3, env | {"JAXMPI_PROFILE": tmp_path})
    result.failed(*["no input", "until the job failed"] * (fate == "raises"))
    for draft in tmp_path.glob(".*.draft"):
        draft.unlink()
    profile, events = read(tmp_path)
    assert not profile["complete"]
    assert (profile["slowest_rank"], row_of(profile, "total_mass")["calls"]) == (2, 3)
    assert {event["pid"] for event in events if is_sum(event)} == {0, 1, 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "phrase"), [("/dev/null/x", "cannot be written"), ("On", "must name a folder")]
)
def test_a_bad_folder_is_an_error_at_the_start(value, phrase):
    result = job(
        "jax.distributed.initialize(); RANK or print('begun')", env={"JAXMPI_PROFILE": value}
    )
    result.failed("JAXMPI_PROFILE", phrase)
    assert "begun" not in result.out


@pytest.mark.slow
def test_a_full_folder_is_left_without_a_stray_file(tmp_path):
    (tmp_path / ".profile.json.draft").symlink_to("/dev/full")
    job(SUM, env={"JAXMPI_PROFILE": tmp_path}).failed("No space left")
    assert not list(tmp_path.glob(".*"))


@pytest.mark.slow
def test_a_job_on_gloo_is_told_that_it_gets_no_profile(tmp_path):
    result = job(SUM, env=GLOO | {"JAXMPI_PROFILE": tmp_path})
    result.succeeded(2, "gloo")
    assert result.err.count("no profile is taken") == 1


def made_up(rank, waits):
    rows = [
        (
            Site("`step` (job.py:1, on nothing)", "all-reduce", group, 0),
            Sums(9, 9 << 20, wait, wait),
        )
        for group, wait in waits.items()
    ]
    return Part(rank, 1.0, 0.0, 10.0, rows, [], "", 0, 1 << 20, [])


def test_many_ranks_fit_on_a_page_and_a_rank_that_takes_no_part_is_not_blamed():
    """On a mesh of 32 by 32, rank 700 holds up its row, and that row all columns."""
    parts = [
        made_up(
            rank,
            {
                rank // 32: 4.0 * (rank // 32 == 700 // 32 and rank != 700),
                100 + rank % 32: 4.0 * (rank // 32 != 700 // 32),
            },
        )
        for rank in range(1024)
    ]
    figures = summary.summarise([*parts, made_up(1024, {})], [], is_complete=True)
    assert figures["slowest_rank"] == 700
    text = page.render(figures, Path("folder"))
    assert len(text.splitlines()) < 20
    assert re.search(r"median +60.0% +40.0% +0.0% +1.0 MiB\n.*\n +700 +100.0% +0.0%", text)


@pytest.mark.per_jax
def test_every_rank_keeps_its_own_trace_of_jax(tmp_path):
    job(["profiles/jax_trace.py", tmp_path]).succeeded(2)
    assert [path.name for path in tmp_path.iterdir()] == ["plugins"]
    for rank in range(2):
        (planes,) = tmp_path.glob(f"plugins/profile/*/*-rank{rank}.xplane.pb")
        (perfetto,) = tmp_path.glob(f"plugins/profile/*/perfetto_trace-rank{rank}.json.gz")
        for content in (planes.read_bytes(), gzip.decompress(perfetto.read_bytes())):
            assert set(re.findall(rb"only on (\d)", content)) == {str(rank).encode()}
