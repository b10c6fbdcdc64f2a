"""Real CPU PyTorch in another environment, made to look like a CUDA build by `fake_cuda`."""

import shutil

import pytest

from perfscope.collectors.live.python_env import INJECT_FOLDER
from perfscope.collectors.live.python_tracer import WindowLimits
from tests.standins.nvml import uuid

QUICK = WindowLimits(steady_s=0.5, warm_s=0.2)
TRAINING = """
import threading, time, torch
import fake_cuda
from fake_cuda import saved, started, work, work_until

class Optimizer(torch.optim.Optimizer):
    # The base class's constructor takes seconds to import Dynamo.
    def __init__(self):
        self._optimizer_step_pre_hooks = self._optimizer_step_post_hooks = {}

    @torch.optim.Optimizer.profile_hook_step
    def step(self):
        pass

optimizers = Optimizer(), Optimizer()

def step():
    work(); work()
    for optimizer in optimizers:
        optimizer.step()
"""


def program(body):
    return TRAINING + "\nif True:" + body


def steps_of(traced):
    return traced.run.calls[traced.run.calls.kind == "step"]


def test_a_short_program_is_traced_whole_from_its_first_use_of_cuda(trace, torch_python):
    traced = trace(
        torch_python,
        """
        import importlib.util, os, sys
        assert importlib.util.find_spec("torch") and not importlib.util.find_spec("perfscope")
        import torch, fake_cuda
        assert not fake_cuda.driver_initialised()
        assert type(torch.__loader__).__name__ == "SourceFileLoader"
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        for _ in range(4):
            fake_cuda.work()
            optimizer.step()
        print("done", "KINETO_LOG_LEVEL" in os.environ)
        """,
    )
    assert (traced.status, traced.stdout, traced.stderr) == (0, "done False\n", "")
    assert traced.kernels.time_s.sum() == pytest.approx(40e-6)
    assert traced.run.operators.flops.tolist() == [2 * 8**3] * 4
    ((device,), (window,)) = traced.run.info.devices, traced.run.info.windows
    assert (device.uuid, device.gpu.id) == (uuid(1), "h100-sxm")
    assert (window.whole, window.steps, len(steps_of(traced))) == (True, 4, 4)
    assert traced.kernels.start_ns.between(window.start_ns, window.end_ns).all()
    assert traced.run.info.complete and "kernels" not in traced.run.info.missing


def test_a_long_program_is_saved_between_steps_while_it_runs_on(start, torch_python):
    capture = start(torch_python, program("\n work_until(saved, step); step(); input(); print('on')"), limits=QUICK)
    capture.poll_until(1)
    capture.process.stdin.write("\n")
    traced = capture.finish()
    (window,) = traced.run.info.windows
    assert (traced.stdout, traced.stderr) == ("on\n", "")
    assert not window.whole and window.steps >= 5
    assert len(traced.kernels) == 2 * window.steps


def test_a_window_that_fills_up_during_warm_up_is_followed_by_one_that_has_steps(trace, torch_python):
    body = """
        with torch.profiler.record_function("open across the first close"):
            step(); work_until(saved)
            for _ in range(15):
                step(); time.sleep(0.1)
            assert not started(2)
        work_until(lambda: saved(2), step)
    """
    traced = trace(torch_python, program(body), limits=WindowLimits(max_operators=2000))
    assert (traced.status, traced.stderr) == (0, "")
    first, second = traced.run.info.windows
    assert first.steps == 1 and second.steps > 3 and first.end_ns < second.start_ns
    assert "closed during warm-up, so a second was traced" in traced.warnings


def test_work_that_allocates_nothing_is_bounded_by_the_growth_of_the_process(trace, torch_python):
    body = """
        work(); x = torch.ones(1)
        work_until(saved, lambda: [x.add_(1) for _ in range(100)])
        print(int(x))
    """
    traced = trace(torch_python, program(body), limits=WindowLimits(max_operators=3000), duration_s=1000)
    assert traced.status == 0, traced.stderr
    assert int(traced.stdout) < 200_000
    assert "closed before the 1000 s asked for" in traced.warnings


def test_the_bound_holds_while_the_main_thread_is_out_of_reach(trace, torch_python):
    body = """
        import signal
        work(); signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
        work_until(lambda: fake_cuda.touched); time.sleep(0.3)
        print(fake_cuda.touched)
    """
    traced = trace(torch_python, program(body), env={"FAKE_CUDA_GPU": "1"}, limits=WindowLimits(max_operators=200))
    assert (traced.status, traced.stdout) == (0, "{1}\n"), traced.stderr
    assert len(traced.kernels) and "failed" not in traced.warnings


def test_a_window_never_closes_during_graph_capture(trace, torch_python):
    body = """
        work(); graph = torch.cuda.CUDAGraph()
        graph.capture_begin(); step(); time.sleep(1.5); step(); graph.capture_end()
        work_until(saved)
        print(fake_cuda.events)
    """
    traced = trace(torch_python, program(body), duration_s=0.5)
    assert traced.stdout == "[('start', False), ('stop', False)]\n", traced.stderr


def test_graph_replays_count_as_work(trace, torch_python):
    body = "\n work(); work_until(saved, torch.cuda.CUDAGraph().replay)"
    traced = trace(torch_python, program(body), limits=QUICK)
    assert traced.status == 0, traced.stderr
    assert [window.whole for window in traced.run.info.windows] == [False]


def test_a_server_is_traced_on_demand_on_its_working_thread_and_its_gpu_alone(start, torch_python):
    body = """
        work()
        worker = threading.Thread(target=work_until, args=[saved]); worker.start()
        time.sleep(1); assert not started()
        print("serving", flush=True); worker.join()
        assert fake_cuda.touched == {1}, fake_cuda.touched
    """
    capture = start(torch_python, program(body), env={"FAKE_CUDA_GPU": "1"}, on_demand=True, duration_s=0.5)
    capture.expect("serving")
    capture.tracer.open_window()
    traced = capture.finish()
    assert (traced.status, traced.stderr) == (0, "")
    assert len(traced.kernels) > 3 and traced.kernels.operator.notna().all()


def test_work_that_moves_off_the_main_thread_gets_a_window_with_shapes(trace, torch_python):
    body = """
        work()
        worker = threading.Thread(target=work_until, args=[lambda: saved(2)]); worker.start(); worker.join()
    """
    traced = trace(torch_python, program(body), limits=WindowLimits(steady_s=1.5, warm_s=0.2))
    assert (traced.status, traced.stderr) == (0, "")
    assert len(traced.run.operators) > 3
    assert "missed the threads that do the work" in traced.warnings


def test_torch_compile_never_takes_on_our_frames(start, torch_python):
    body = """
        @torch.compile(backend="eager")
        def model(x, seconds):
            y = x @ x
            time.sleep(seconds)  # A graph break: our turn comes here, with Dynamo watching every new frame.
            return y

        frames = torch._dynamo.utils.counters["frames"]
        work(); model(torch.ones(8, 8), 0.3); before = dict(frames)
        print("compiled", flush=True)
        work_until(saved, lambda: model(torch.ones(8, 8), 0.3))
        assert frames == before, frames
    """
    capture = start(torch_python, program(body), on_demand=True, duration_s=1)
    capture.expect("compiled")
    capture.tracer.open_window()
    traced = capture.finish()
    assert traced.status == 0 and str(INJECT_FOLDER) not in traced.stderr, traced.stderr
    assert len(traced.kernels)


def test_we_yield_to_the_programs_own_profiler(trace, torch_python):
    body = """
        work()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as own:
            work(); work()
        print(sum(event.name == "aten::mm" for event in own.events()))
    """
    traced = trace(torch_python, program(body))
    assert (traced.status, traced.stdout, len(traced.kernels)) == (0, "2\n", 1), traced.stderr
    assert "its own PyTorch profiler" in traced.warnings
    assert not traced.run.info.windows[0].whole


def test_a_profiler_that_came_first_explains_the_lack_of_kernels(trace, torch_python):
    body = """
        with torch.autograd.profiler.profile(use_kineto=True) as own:
            work()
        print(sum(event.name == "aten::mm" for event in own.function_events))
    """
    traced = trace(torch_python, program(body))
    assert (traced.status, traced.stdout) == (0, "1\n")
    assert "its own PyTorch profiler" in traced.run.info.missing["kernels"]


def test_data_loader_workers_record_nothing(trace, torch_python):
    body = """
        def collate(batch):
            pages = lambda: int(open("/proc/self/statm").read().split()[1])
            x = torch.ones(1).add_(1)
            before = pages()
            for _ in range(50_000):
                x.add_(1)
            return pages() - before

        work()
        print(max(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate, multiprocessing_context="fork")))
    """
    traced = trace(torch_python, program(body))
    assert traced.status == 0, traced.stderr
    assert int(traced.stdout) * 4096 < 8e6
    assert len(traced.kernels) == len(traced.run.info.windows) == 1 and traced.run.info.complete


def test_torchrun_gives_a_trace_per_rank_and_none_for_the_launcher(trace, torch_python, tmp_path):
    # Its usual store listens on every interface. This rendezvous goes through a file and opens no socket.
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={tmp_path / 'store'}"]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous]
    launcher += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
    env = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    source = """
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["LOCAL_RANK"]
        import torch, fake_cuda
        for _ in range(1 + int(os.environ["RANK"])):
            fake_cuda.work()
    """
    traced = trace(torch_python, source, before=launcher, env=env)
    assert traced.status == 0, traced.stderr
    uuids = {device.id: device.uuid for device in traced.run.info.devices}
    launches = sorted(zip(traced.kernels["rank"], traced.kernels.device.map(uuids), strict=True))
    assert launches == [(0, uuid(0)), (1, uuid(1)), (1, uuid(1))]
    assert len(traced.run.info.windows) == 2


def test_the_program_outlives_perfscope_and_its_folder(start, torch_python):
    capture = start(torch_python, program("\n step(); print('up', flush=True); input(); time.sleep(0.5); step()"))
    capture.expect("up")
    shutil.rmtree(capture.scratch)
    capture.process.stdin.write("\n")
    traced = capture.finish()
    assert (traced.status, traced.stdout, traced.stderr) == (0, "", "")


def test_a_profiler_that_fails_becomes_a_note(trace, torch_python):
    body = """
        torch.autograd.profiler._enable_profiler = lambda *_: 1 / 0
        step(); print("unharmed")
    """
    traced = trace(torch_python, program(body))
    assert (traced.status, traced.stdout, traced.stderr) == (0, "unharmed\n", "")
    assert "Tracing failed (ZeroDivisionError" in traced.run.info.missing["kernels"]
    assert "never saved" not in traced.warnings
