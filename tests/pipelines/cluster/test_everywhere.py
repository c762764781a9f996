"""Every batch command gives the local answer, wherever it runs and whatever holds its files."""

import os
import signal
import socket
import subprocess
import sys
from itertools import chain
from threading import Thread

import pyarrow.parquet as pq
import pytest
from distributed import get_task_stream
from pyarrow import fs

import markov_engine as me
from markov_engine.hmm.fit import hmm_task
from markov_engine.io.storage import locate, names_in, open_file
from markov_pipelines import ReadSequences
from markov_pipelines.jobs.fitting import fit_model
from markov_pipelines.jobs.running import DryRun, Execution
from markov_pipelines.jobs.shipping import write_wheel
from markov_pipelines.transforms import fitting
from tests.samples import assert_same_hmm
from tests.streams import wait_until

FLAGS = "--key user --time ts --events page --gap 5m"
COLUMNS = {"key": "user", "time": "ts", "events": "page", "gap": "5m"}
FITS = {
    "chain": f"fit chain IN/events {FLAGS} --order 2",
    "hmm": f"fit hmm IN/events {FLAGS} --states 2 --max-iterations 2",
    "classifier": f"fit classifier IN/events {FLAGS} --label kind",
    "detector": "fit detector IN/service.log --key-pattern ord-[0-9]+ --false-alarm-rate 0.01",
}
USES = [
    *(f"{verb} OUT/hmm IN/events" for verb in ("score", "decode", "predict", "impute", "evaluate")),
    "score OUT/chain IN/events",
    "classify OUT/classifier IN/events",
    "detect OUT/detector IN/service.log",
    "templates IN/service.log",
]
DATAFLOW = (
    "--project=offline-test",
    "--region=us-central1",
    "--temp_location=gs://offline-test/tmp",
)


def results(markov, source, target, flags="", commands=USES):
    def run(command):
        markov(command.replace("IN/", f"{source}/").replace("OUT/", f"{target}/"), flags)

    for name, command in FITS.items():
        if any(f"OUT/{name} " in each for each in commands):
            run(f"{command} -o OUT/{name}")
    run("report OUT/hmm IN/events -o OUT/report.html")
    with open_file(f"{target}/report.html") as page:
        found = [page.read().split(b"<h2>")[0]]
    for at, command in enumerate(commands):
        run(f"{command} -o OUT/{at}{'.parquet' if 'evaluate' in command else '/'}")
        system, name = locate(f"{target}/{at}{'.parquet' * ('evaluate' in command)}")
        rows = pq.read_table(name, filesystem=system).to_pylist()
        found.append([{key: value for key, value in row.items() if key != "file"} for row in rows])
    return found


def assert_close(actual, expected):
    if isinstance(expected, dict):
        actual, expected = (list(chain(*each.items())) for each in (actual, expected))
    if not isinstance(expected, list):
        assert actual == (
            pytest.approx(expected, rel=1e-9) if isinstance(expected, float) else expected
        )
        return
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair)


def upload(folder, url):
    system, name = locate(url)
    for path in filter(os.path.isfile, folder.rglob("*")):
        with system.open_output_stream(f"{name}/{path.relative_to(folder)}") as stream:
            stream.write(path.read_bytes())
    return url


def test_on_dask_with_everything_in_s3(markov, inputs, dask, s3, monkeypatch):
    expected = results(markov, inputs, "local")
    monkeypatch.setattr(fitting, "LARGE_COUNTS", 5)
    flags = f"--runner dask --scheduler {dask.scheduler.address} -- --temp_location={s3}/tmp"
    with get_task_stream(dask) as tasks:
        assert_close(results(markov, upload(inputs, f"{s3}/in"), f"{s3}/out", flags), expected)
    assert len({each["worker"] for each in tasks.data}) == 2
    system, name = locate(f"{s3}/tmp")
    assert not any(each.is_file for each in system.get_file_info(fs.FileSelector(name, True, True)))
    said = markov(
        f"fit chain {s3}/in/events --key user --time page --events kind -o m", flags, status=2
    ).err
    assert (said.count("\n"), 'column "page"' in said) == (1, True)


def test_a_killed_workers_part_is_done_again(inputs, dask):
    read, options = ReadSequences(inputs / "events", **COLUMNS), {"max_iterations": 3}
    victim, pid = next(iter(dask.run(os.getpid).items()))

    def kill_when_busy():
        wait_until(lambda: dask.processing()[victim])
        os.kill(pid, signal.SIGKILL)

    (killer := Thread(target=kill_when_busy)).start()
    model = fit_model(
        read, hmm_task(2, **options), Execution("dask", scheduler=dask.scheduler.address)
    )
    killer.join()
    assert victim not in dask.processing()
    assert_same_hmm(model, me.fit_hmm(me.read(inputs / "events", **COLUMNS), 2, **options))


def test_with_every_bundle_run_twice(markov, inputs, monkeypatch):
    expected = results(markov, inputs, "once")
    monkeypatch.setattr(fitting, "LARGE_COUNTS", 5)
    assert_close(results(markov, inputs, "twice", "-- --direct_runner_bundle_repeat=1"), expected)
    assert all(name.startswith("markov-") for name in names_in("twice/0"))


def test_in_separate_processes(markov, inputs):
    flags = "--workers 1 -- --direct_running_mode=multi_processing"
    assert_close(results(markov, inputs, "apart", flags), results(markov, inputs, "together"))


@pytest.mark.parametrize("store", ["s3", "gs"])
def test_an_object_store_holds_inputs_outputs_and_checkpoints(markov, inputs, store, request):
    url = f"{request.getfixturevalue(store)}/all"
    found = results(markov, upload(inputs, url), url, f"-- --temp_location={url}/tmp", USES[:1])
    assert_close(found, results(markov, inputs, "local", commands=USES[:1]))
    assert len(me.read(f"{url}/events/shard=[01]/*.parquet", **COLUMNS).values) == len(
        me.read(inputs / "events", where="shard<2", **COLUMNS).values
    )
    fit = f"{FITS['hmm'].replace('IN', url)} --checkpoint {url}/fit -o {url}/again"
    assert ["Took 3 passes" in markov(fit).err for _ in range(2)] == [False, True]
    stream = f"stream {url}/hmm {url}/events --lateness 9d --checkpoint {url}/state -o {url}/live/"
    assert ["Scored 400 events" in markov(stream).err for _ in range(2)] == [True, True]
    system, name = locate(f"{url}/live")
    assert len(pq.read_table(name, filesystem=system)) == 400


@pytest.fixture
def no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))


@pytest.mark.usefixtures("no_network")
def test_every_job_translates_for_dataflow(markov, inputs):
    for name, command in FITS.items():
        markov(command.replace("IN/", "in/"), "-o", name)
    for command in [*FITS.values(), *USES, "report OUT/hmm IN/events"]:
        words = command.replace("IN/", "in/").replace("OUT/", "")
        said = markov(words, "-o out.parquet --runner dataflow --dry-run --", *DATAFLOW).err
        assert "Nothing was run" in said
    assert not os.path.exists("out.parquet")


@pytest.mark.usefixtures("no_network")
def test_the_graph_stays_small_for_many_files_and_many_iterations(tmp_path):
    (first := tmp_path / "0.csv").write_text("user,ts,page\nu,1700000000,a\n")
    for at in range(1, 2000):
        (tmp_path / f"{at}.csv").hardlink_to(first)
    sizes = []
    for files in ("1*.csv", "*.csv"):
        with pytest.raises(DryRun) as checked:
            fit_model(
                ReadSequences(tmp_path / files, **COLUMNS),
                hmm_task(16),
                Execution("dataflow", None, None, DATAFLOW, True),
            )
        sizes.append(checked.value.size)
    assert max(sizes) < 1_000_000
    assert sizes[0] == pytest.approx(sizes[1], abs=1000)


def test_the_wheel_that_workers_get_installs_and_runs(tmp_path):
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-index",
        "--target",
        "site",
    ]
    subprocess.run([*install, write_wheel(str(tmp_path))], cwd=tmp_path, check=True)
    code = (
        "import markov_pipelines.transforms as t, markov_engine as m; print(t.__file__, m.__file__)"
    )
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "site", text=True)
    assert found.count(str(tmp_path / "site")) == 2


@pytest.mark.parametrize("store", ["s3", "gs"])
def test_reading_fails_if_object_is_replaced_after_planning(store, request):
    url = f"{request.getfixturevalue(store)}/replaced.csv"
    filesystem, path = locate(url)

    def upload_page(page):
        with filesystem.open_output_stream(path) as stream:
            stream.write(b"user,page\n1," + page + b"\n")

    upload_page(b"home")
    plan = ReadSequences(url, key="user").plan
    upload_page(b"cart")

    with pytest.raises(me.InputError, match="was replaced while the job was reading it"):
        list(plan.layout.stretches(plan.pieces[0]))
