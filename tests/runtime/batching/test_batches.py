import itertools
import multiprocessing
import pickle
import socket
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.cli.output.preview import Preview
from fixtensor.runtime.batching import executors
from support.cli import fixtensor, run_json
from support.graphs import parsed
from support.small_models import declared, dense, one_node, samples, saved


def rows_of(results):
    return [row for (y,) in results for row in y.raw.tolist()]


@pytest.fixture
def session():
    return ft.Session(dense(), ft.FP32x32, "floor")


@pytest.mark.parametrize("wrap", [np.array, np.ndarray.tolist, lambda x: ft.Tensor(x, ft.FP32x32)])
def test_a_feed_is_cut_in_order(session, wrap):
    feed = {"x": wrap(samples(10))}
    results = list(session.run_batches(feed, batch_size=4))
    assert [len(y) for (y,) in results] == [4, 4, 2]
    assert rows_of(results) == rows_of([session.run(None, feed)])


def test_the_default_batch_shrinks_as_rows_grow_inside_the_model():
    def lengths(columns):
        model = one_node("Expand", declared("x", ["N", 1]), constants={"to": [1, columns]})
        return [len(y) for (y,) in ft.Session(model).run_batches({"x": samples(20, 1)})]

    assert (lengths(2), lengths(2**17)) == ([20], [8, 8, 4])


def test_an_input_of_another_length_goes_whole_to_each_batch():
    session = ft.Session(one_node("MatMul", declared("x", ["N", 3]), declared("w", ["K", 2])))
    feed = {"x": samples(10), "w": samples(3, 2)}
    assert rows_of(session.run_batches(feed, batch_size=4)) == rows_of([session.run(None, feed)])


def scored(queries, keys, last="y = ReduceMax<keepdims=0>(s, one)"):
    return parsed(f"""g (float[{queries}, 2] q, float[{keys}, 2] keys) => (y) <int64[1] one = {{1}}>
        {{ t = Transpose(keys)  s = MatMul(q, t)  {last} }}""")


def whole_numbers(rows):
    return np.arange(2 * rows).reshape(rows, 2) * 7 % 11 - 5


@pytest.mark.parametrize("axes", [("1", "M"), ("3", "M"), ("N", "M"), ("?", "?")])
@pytest.mark.parametrize("count", [11, 12])
def test_an_input_is_not_cut_for_being_as_long_as_the_samples(axes, count):
    q, keys = whole_numbers(12), whole_numbers(count)[::-1]
    session = ft.Session(scored(*axes), ft.FP16x16)
    results = list(session.run_batches({"q": q, "keys": keys}, batch_size=3))
    assert len(results) > 1
    assert rows_of(results) == ((q @ keys.T).max(axis=1) << 16).tolist()


def test_the_command_line_keeps_such_an_input_whole(tmp_path):
    q, keys = whole_numbers(3), whole_numbers(3)[::-1]
    np.savez(tmp_path / "in.npz", q=q, keys=keys)
    fixtensor("run", saved(scored(1, "M"), tmp_path), tmp_path / "in.npz", "-o", tmp_path / "y.npz")
    assert np.load(tmp_path / "y.npz")["y"].tolist() == (q @ keys.T).max(axis=1).tolist()


def test_inputs_with_axes_of_other_names_are_cut_together_given_a_proof():
    model = one_node("Add", declared("a", ["N", 2]), declared("b", ["M", 2]))
    session = ft.Session(model, ft.FP16x16)
    a, b = whole_numbers(6), whole_numbers(6)[::-1]
    results = list(session.run_batches({"a": a, "b": b}, batch_size=2))
    assert (len(results), rows_of(results)) == (3, ((a + b) << 16).tolist())


def test_nothing_is_cut_on_a_guess():
    session, x = ft.Session(scored("N", "M", "y = ReduceSum(s)")), whole_numbers(6)
    with pytest.warns(ft.FixtensorWarning, match="whether 'keys' has a row for each of 'q'"):
        ((y,),) = session.run_batches({"q": x, "keys": x}, batch_size=2)
    assert y.item() == (x @ x.T).sum()


def test_an_input_as_long_as_a_batch_does_not_pass_for_all_samples():
    session = ft.Session(one_node("Add", declared("a", ["N", 3]), declared("b", ["N", 3])))
    with pytest.raises(ft.FixtensorError, match="different numbers of samples"):
        session.run_batches({"a": samples(8), "b": samples(4)}, batch_size=4)


@pytest.mark.filterwarnings("error")
def test_a_square_input_is_not_split():
    session = ft.Session(one_node("Relu", declared("x", ["N", "N"])))
    assert [y.shape for (y,) in session.run_batches({"x": samples(20, 20)})] == [(20, 20)]


def test_bad_requests_fail_at_once(session):
    with pytest.raises(ft.FixtensorError, match="batch_size"):
        session.run_batches({"x": samples(3)}, batch_size=0)
    with pytest.raises(ft.FixtensorError, match=r"\[2, 3\], but got \[5, 3\]"):
        ft.Session(dense(2)).run_batches({"x": samples(5)})
    pair = ft.Session(one_node("Add", declared("a", [1, 3]), declared("b", [1, 3])))
    with pytest.raises(ft.FixtensorError, match="different numbers of samples"):
        pair.run_batches({"a": samples(2), "b": samples(3)})


def test_an_endless_stream_is_read_only_a_little_ahead(session, monkeypatch):
    monkeypatch.setattr(pickle, "dumps", None)  # threads share the session
    taken = itertools.count()
    feeds = ({"x": [[number, 0, 0]]} for number in taken)
    with ThreadPoolExecutor(2) as threads:
        results = list(itertools.islice(session.run_batches(feeds, executor=threads), 20))
    assert [float(y[0, 0]) for (y,) in results] == [number / 2 + 0.125 for number in range(20)]
    assert next(taken) <= 24


def test_errors_and_limits_reach_across_threads():
    session = ft.Session(one_node("Expand", declared("x", ["N", 1]), constants={"to": [1, 9]}))
    with ThreadPoolExecutor(2) as threads, ft.limits(elements=10):
        results = session.run_batches([{"x": samples(n, 1)} for n in (1, 2)], executor=threads)
        assert next(results)[0].shape == (1, 9)
        with pytest.raises(MemoryError, match=r"^batch 1: node"):
            next(results)


def count_sessions_sent(monkeypatch):
    sent, submit = [], executors._Dispatcher._submit

    def counting(self, feed, pickled):
        sent.extend([] if pickled is None else [pickled])
        return submit(self, feed, pickled)

    monkeypatch.setattr(executors._Dispatcher, "_submit", counting)
    return sent


def test_a_process_keeps_the_session_that_it_is_sent(session, monkeypatch):
    feed, sent = {"x": samples(40)}, count_sessions_sent(monkeypatch)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        results = list(session.run_batches(feed, batch_size=1, executor=process))
    assert rows_of(results) == rows_of([session.run(None, feed)])
    assert 1 <= len(sent) <= 2


def test_a_cluster_that_loses_a_worker_gives_the_digest_of_a_plain_run(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    np.save(tmp_path / "x.npy", samples(120))
    arguments = (saved(dense(), tmp_path), tmp_path / "x.npy")
    expected, sent, arrivals = run_json(*arguments), count_sessions_sent(monkeypatch), []
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    ) as cluster:
        victim = pytest.importorskip("psutil").Process(cluster.workers[0].pid)

        def kill_midway(self, piece):
            arrivals.append(piece)
            if len(arrivals) == 20:
                victim.kill()

        monkeypatch.setattr(Preview, "add", kill_midway)
        address = cluster.scheduler_address
        assert run_json(*arguments, "--batch-size", 2, "--scheduler", address) == expected
        assert len(arrivals) == 60 and not sent
        victim.wait(timeout=30)


def test_an_absent_scheduler_exits_2(tmp_path):
    dask = pytest.importorskip("dask")
    np.save(tmp_path / "x.npy", samples(2))
    arguments = (saved(dense(), tmp_path), tmp_path / "x.npy", "--scheduler")
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        result = fixtensor("run", *arguments, f"127.0.0.1:{deaf.getsockname()[1]}", status=2)
    assert "cannot reach a Dask scheduler" in result.stderr
