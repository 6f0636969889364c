"""GPUs, Windows and shared storage, imitated on a CPU."""

import errno
import ntpath
import os
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from samples import MISFILED, Listener
from scenes import write_dota
from torch.overrides import TorchFunctionMode
from typer.testing import CliRunner

import labelclean
from labelclean import DetectorOptions, EmbedOptions, InputError, LossOptions, TrainOptions, search
from labelclean.cli.app import app
from labelclean.dataset import paths
from labelclean.detector import checkpoints
from labelclean.detector.inference.tiled import TiledDetector
from labelclean.detector.layers.backbones import untrained_backbone
from labelclean.detector.training.loop import DetectorTrainer
from labelclean.probe import finetune
from labelclean.probe.floating_point import FloatEngine
from labelclean.runtime import hardware
from labelclean.runtime.cache import Cache
from labelclean.runtime.device import choose_device, choose_dtype, fitting_memory

CPU = torch.device("cpu")
PASCAL, VOLTA, TURING, ADA, FUTURE = (6, 1), (7, 0), (7, 5), (8, 9), (13, 0)
CUDA_13_BUILD = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
CUDA_12_BUILD = ["sm_50", "sm_60", "sm_70", "sm_90a", "compute_90"]


@pytest.fixture
def cards(monkeypatch):
    """Give torch cards of some compute capabilities, and kernels for some architectures."""

    def install(*capabilities, built=CUDA_13_BUILD):
        current = [0]

        def capability(card=None):
            return capabilities[current[0] if card is None else getattr(card, "index", card)]

        for name, answer in {
            "is_available": lambda: bool(capabilities),
            "device_count": lambda: len(capabilities),
            "current_device": lambda: current[0],
            "set_device": lambda index: current.insert(0, index),
            "get_device_capability": capability,
            "get_device_name": lambda: "GTX 1080",
            "get_arch_list": lambda: built,
        }.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(search, "gpu_signs", lambda: ["a driver"])

    return install


@pytest.mark.parametrize(
    ("present", "built", "chosen", "searching"),
    [
        ([], CUDA_13_BUILD, "cpu", None),
        ([VOLTA], CUDA_13_BUILD, "cpu", None),
        ([TURING], CUDA_13_BUILD, "cuda:0", 0),
        ([PASCAL, ADA], CUDA_13_BUILD, "cuda:1", 1),
        ([FUTURE], CUDA_13_BUILD, "cpu", None),
        ([FUTURE], CUDA_12_BUILD, "cuda:0", 0),
        ([VOLTA], CUDA_12_BUILD, "cuda:0", 0),
        ([PASCAL], CUDA_12_BUILD, "cuda:0", None),
        ([(9, 4)], ["gfx90a", "gfx942"], "cuda:0", 0),
    ],
)
def test_torch_and_faiss_get_only_cards_that_they_have_kernels_for(
    cards, present, built, chosen, searching
):
    cards(*present, built=built)
    assert str(choose_device("auto")) == chosen
    assert search.search_gpu("auto") == searching
    assert search.search_gpu("cpu") is None


def test_a_card_that_cannot_be_used_is_named(cards):
    cards(PASCAL)
    listener = Listener()
    assert choose_device("auto", listener) == CPU
    assert "no kernels for the GTX 1080 (compute capability 6.1)" in listener.warnings[0]
    with pytest.raises(InputError, match=r"no kernels.*--device cpu"):
        choose_device("cuda")
    cards()
    with pytest.raises(InputError, match="no such device"):
        choose_device("cuda")


def test_torchrun_shares_out_the_usable_cards(cards, monkeypatch):
    cards(ADA, PASCAL, ADA)
    place = {"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "3", "RANK": "1", "LOCAL_RANK": "1"}
    for name, value in place.items():
        monkeypatch.setenv(name, value)
    assert choose_device("auto").index == torch.cuda.current_device() == 2
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(InputError, match="--nproc-per-node 2"):
        choose_device("auto")


@pytest.mark.parametrize(("present", "used"), [([], set()), ([PASCAL, ADA], {1})])
def test_topofilter_searches_where_torch_runs(photos, cards, monkeypatch, present, used):
    faiss, asked = search.load_faiss(), set()
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 2)
    monkeypatch.setattr(
        faiss, "index_cpu_to_gpus_list", lambda index, gpus: asked.update(gpus) or index
    )
    cards(*present)
    features = np.random.default_rng(0).normal(size=(62, 8))
    rows = labelclean.inject(photos, rate=0).manifest[["label"]]
    labelclean.detect(rows, features=features, method="topofilter")
    assert asked == used


def test_a_driver_is_noticed_without_torch(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(hardware, "_GPU_FILES", ())
    monkeypatch.setenv("SYSTEMROOT", ".")
    assert hardware.gpu_signs() == []
    Path("System32").mkdir()
    Path("System32/nvcuda.dll").touch()
    signs = hardware.gpu_signs()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    assert [] != signs != hardware.gpu_signs()


@pytest.mark.parametrize(
    ("native", "limit", "dtype"),
    [(True, "", torch.bfloat16), (False, "", torch.float32), (True, "avx2", torch.float32)],
)
def test_bf16_is_chosen_only_where_it_is_native(monkeypatch, native, limit, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    assert choose_dtype("auto", CPU) == choose_dtype("int8", CPU) == dtype


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA"),
        RuntimeError("MPS backend out of memory (MPS allocated: 8.9 GB, max allowed: 9.07 GB)."),
        RuntimeError("Invalid buffer size: 14.50 GB"),
    ],
)
def test_lack_of_memory_names_the_fix(photos, embedding, monkeypatch, error):
    def exhausted(_):
        raise error

    monkeypatch.setattr(torch.nn.functional, "gelu", exhausted)
    with pytest.raises(InputError, match=r"out of memory.*--batch-size"):
        labelclean.detect(photos, embedding=replace(embedding, precision="fp32"))


def test_other_errors_are_not_taken_for_lack_of_memory():
    with pytest.raises(InputError, match="out of memory"), fitting_memory():
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="must match"), fitting_memory():
        torch.zeros(2) + torch.zeros(3)


class RequireDevice(TorchFunctionMode):
    """Refuses a tensor made without a device, which on a GPU would be left on the CPU."""

    FACTORIES = frozenset(
        getattr(torch, name)
        for name in (
            *("tensor", "as_tensor", "asarray", "zeros", "ones", "empty", "full", "eye"),
            *("arange", "linspace", "logspace", "tril_indices", "triu_indices"),
            *("rand", "randn", "randint", "randperm"),
        )
    )

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        caller, keywords = sys._getframe(1), keywords or {}
        while caller.f_code.co_name == "__torch_function__":
            caller = caller.f_back
        is_ours = caller.f_globals["__name__"].startswith("labelclean")
        if is_ours and function in self.FACTORIES and keywords.get("device") is None:
            pytest.fail(f"{caller.f_code.co_filename}:{caller.f_lineno}: a tensor with no device")
        return function(*arguments, **keywords)


@pytest.fixture
def guard(monkeypatch):
    """Put methods under the mode, on whichever thread they run. Returns the names that ran."""
    ran = set()

    def guarded(owner, name):
        def method(*arguments, plain=getattr(owner, name)):  # noqa: B008
            ran.add(name)
            with RequireDevice():
                return plain(*arguments)

        monkeypatch.setattr(owner, name, method)
        return ran

    return guarded


def test_the_mode_refuses_a_tensor_without_a_device():
    package = {"__name__": "labelclean.layer", "torch": torch}
    with RequireDevice():
        eval("torch.arange(3, device='cpu')", package)
        with pytest.raises(pytest.fail.Exception, match="no device"):
            eval("torch.arange(3)", package)


@pytest.mark.parametrize(
    ("model", "name"),
    [("oriented-rcnn", "test_resnet"), ("roi-transformer", "lsknet-t"), ("redet", "reresnet18")],
)
def test_detectors_make_every_tensor_on_their_device(guard, model, name):
    guard(DetectorTrainer, "step")
    ran = guard(TiledDetector, "_in_tiles")
    start = untrained_backbone(name).network.state_dict()
    save_file({f"backbone.network.{k}": v for k, v in start.items()}, "start.safetensors")
    labelclean.train_det(
        write_dota(Path("d"), scenes=2),
        val="d",
        detector=DetectorOptions(model=model, epochs=1, scale=0.5),
        loss=LossOptions(dld=True, el=0),
        embedding=EmbedOptions(backbone=name, weights="start.safetensors", device="cpu"),
    )
    assert ran == {"step", "_in_tiles"}


def test_the_probes_make_every_tensor_on_their_device(guard, photos, embedding, backbone):
    for name in ("train_epoch", "evaluate"):
        guard(finetune._Network, name)
    ran, small = guard(FloatEngine, "__call__"), replace(backbone, input_size=32)
    for options in (replace(embedding, precision="fp32"), small):
        labelclean.detect(photos, embedding=options)
    training = TrainOptions(probe="finetune", epochs=1)
    labelclean.detect(photos, embedding=small, method="aum", training=training)
    assert ran == {"train_epoch", "evaluate", "__call__"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's mappings from /proc")
def test_a_resumed_run_keeps_no_checkpoint_mapped(train, monkeypatch):
    mapped = []

    def write(file, *rest, plain=checkpoints.write):
        mapped.append(str(Path("run").resolve()) in Path("/proc/self/maps").read_text())
        plain(file, *rest)

    train(epochs=1)
    monkeypatch.setattr(checkpoints, "write", write)
    train(epochs=2, resume=True)
    assert set(mapped) == {False}


def test_paths_on_two_drives(monkeypatch):
    monkeypatch.setattr(paths, "os", SimpleNamespace(path=ntpath, fspath=os.fspath))
    assert paths.relative_if_possible(r"C:\data\a.png", r"C:\work") == r"..\data\a.png"
    assert paths.relative_if_possible(r"D:\data\a.png", r"C:\work") == r"D:\data\a.png"
    assert paths.common_folder([r"C:\data\a", r"c:\data\b"]) == r"C:\data"
    with pytest.raises(InputError, match=r"several drives \(C:, D:\)"):
        paths.common_folder([r"C:\data\a", r"D:\data\b"])


def test_findings_are_shown_from_another_drive(photos, tiny_weights, monkeypatch):
    def relpath(path, start=os.curdir, plain=os.path.relpath):
        if start == os.curdir:
            raise ValueError("path is on mount 'D:', start on mount 'C:'")
        return plain(path, start)

    monkeypatch.setattr(os.path, "relpath", relpath)
    options = ["--weights", str(tiny_weights), "--input-size", "28"]
    result = CliRunner().invoke(app, ["detect", str(photos), *options], env={"COLUMNS": "300"})
    assert result.exit_code == 0
    assert MISFILED[0] in result.stdout


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS])
def without_locks(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    for name in ("lockf", "flock"):
        monkeypatch.setattr(pytest.importorskip("fcntl"), name, refuse)


def test_outputs_are_written_where_the_storage_has_no_locks(photos, without_locks):
    assert (labelclean.inject(photos).out / "manifest.csv").exists()


def test_the_cache_takes_no_locks_where_the_storage_has_none(tmp_path, without_locks):
    folder, listener = tmp_path / "50% of what?", Listener()
    with Cache(folder, "kind", None, listener) as cache:
        cache.store([(b"old", b"1")])
        with cache.part(0) as part:
            part.store([(b"first", b"2")])
        # While this lock is held, any attempt to take one would fail.
        with closing(sqlite3.connect(next(folder.glob("*.part0")))) as other:
            other.execute("BEGIN EXCLUSIVE")
            part.store([(b"second", b"3")])
            cache.absorb_parts()
        assert len(list(cache.fetch([b"old", b"first", b"second"]))) == 3
    assert listener.warnings == []
