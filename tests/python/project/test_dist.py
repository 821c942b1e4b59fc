"""What `make dist` leaves in dist/, tried as a stranger would."""

import os
import re
import shutil
import subprocess
import tarfile
import zipfile

import pytest
from support import ROOT
from support.backend_list import simulated_folder
from support.processes import build_go, run

import ferrule

pytestmark = pytest.mark.heavy

# conda-forge's Python 3.12 runs on any glibc from 2.17 on.
PYTHON = ROOT / "build/dist/toolchain/bin/python3.12"
# ONNX Runtime finds a cat, COCO's class 15, with this score.
CAT = "15 0.62 ["
PRINTED_CAT = r"0\.62\d +15 "


def built(pattern):
    found = sorted(ROOT.glob(f"dist/{pattern}"))
    if not found:
        pytest.skip("the release is not built: run `make dist`")
    return found[-1]


def unpacked(pattern, folder):
    with tarfile.open(built(pattern)) as archive:
        archive.extractall(folder / "unpacked", filter="tar")
    (tree,) = (folder / "unpacked").iterdir()
    return tree.rename(folder / "elsewhere")


@pytest.fixture
def cat(shared, tmp_path):
    model = shared / "models/yolox_nano/yolox_nano.onnx"
    ferrule.with_preset(model, "yolox").save(tmp_path / "model.onnx")
    shutil.copy(shared / "photos/chelsea.png", tmp_path / "cat.png")
    return "model.onnx", "cat.png"


@pytest.fixture
def sdk(tmp_path, monkeypatch):
    """The x86-64 SDK, with the C example built against it as `predict`."""
    tree = unpacked("*-linux-x86_64.tar.gz", tmp_path)
    monkeypatch.setenv("PKG_CONFIG_PATH", str(tree / "lib/pkgconfig"))
    flags = run("pkg-config", "--cflags", "--libs", "ferrule", cwd=tmp_path).split()
    compiler = PYTHON.with_name("x86_64-conda-linux-gnu-gcc")
    # This compiler links for an old glibc, and does not look at the system's other libraries.
    flags.append("-Wl,--allow-shlib-undefined")
    run(compiler, ROOT / "examples/c/predict.c", *flags, "-o", "predict", cwd=tmp_path)
    return tree


def contents(path):
    if path.suffix == ".whl":
        with zipfile.ZipFile(path) as wheel:
            return {name: wheel.read(name) for name in wheel.namelist()}
    with tarfile.open(path) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}


@pytest.mark.parametrize(
    "pattern", ["*-abi3-*.whl", "*_onednn-*.whl", "*-x86_64.tar.gz", "*-aarch64.tar.gz"]
)
def test_it_names_no_build_folder_and_credits_what_it_bundles(pattern):
    files = contents(built(pattern))
    assert [name for name, data in files.items() if bytes(ROOT) + b"/" in data] == []
    notice = (ROOT / "NOTICE").read_text().lower()
    aliases = {"z": "zlib", "sharpyuv": "webp", "webpdemux": "webp", "brotlidec": "brotli"}
    aliases |= {"brotlicommon": "brotli", "png16": "png"}
    bundled = {m[1] for name in files if (m := re.search(r"/lib(\w+)[^/]*-[0-9a-f]{8}\.", name))}
    assert bundled or "onednn" in pattern
    assert [name for name in bundled if aliases.get(name, name) not in notice] == []


def test_the_wheel_is_small():
    with zipfile.ZipFile(built("*-abi3-*.whl")) as wheel:
        sizes = [each.compress_size for each in wheel.infolist() if "_cuda.so" not in each.filename]
    assert sum(sizes) < 15e6


def test_the_wheels_run_every_engine(cat, tmp_path):
    run(PYTHON, "-m", "venv", "venv", cwd=tmp_path)
    wheel = f"{built('*-abi3-*.whl')}[onednn,onnxruntime]"
    run("venv/bin/pip", "install", "--find-links", ROOT / "dist", wheel, cwd=tmp_path)
    run("venv/bin/pip", "install", "--no-deps", "openvino", cwd=tmp_path)
    for backend in "cpu", "onednn", "onnxruntime", "openvino":
        said = run("venv/bin/ferrule", "predict", *cat, "--backend", backend, cwd=tmp_path)
        assert re.search(PRINTED_CAT, said), backend


def test_the_sdk_serves_c_go_and_cmake(sdk, cat, tmp_path):
    assert run("./predict", *cat, cwd=tmp_path).startswith(CAT)
    build_go(ROOT / "examples/go/predict.go", "in-go", cwd=tmp_path)
    assert run("./in-go", *cat, cwd=tmp_path).startswith(CAT)
    run("cmake", ROOT / "examples/cpp", "-B", "cpp", f"-DCMAKE_PREFIX_PATH={sdk}", cwd=tmp_path)
    run("cmake", "--build", "cpp", cwd=tmp_path)
    # An exception from the library, caught by a program that another compiler built.
    done = subprocess.run(
        ["cpp/predict", "absent.onnx", "x.png"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode > 0
    assert b"absent.onnx" in done.stderr


def test_the_sdk_runs_engines_from_their_wheels(sdk, cat, tmp_path):
    wheels = "--no-deps", "--target", sdk / "lib/ferrule", "onnxruntime", "openvino"
    run(PYTHON, "-m", "pip", "install", *wheels, cwd=tmp_path)
    for backend in "onednn", "onnxruntime", "openvino":
        said = run(sdk / "bin/ferrule", "predict", *cat, "--backend", backend, cwd=tmp_path)
        assert re.search(PRINTED_CAT, said), backend


def test_the_aarch64_sdk_under_qemu(cat, tmp_path):
    program = unpacked("*-linux-aarch64.tar.gz", tmp_path) / "bin/ferrule"
    # The cross compiler's root lacks zlib, which every real system has.
    shutil.copy(ROOT / "build/aarch64-libraries/usr/lib/aarch64-linux-gnu/libz.so.1", tmp_path)
    qemu = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_LIBRARY_PATH={tmp_path}"
    assert re.search(PRINTED_CAT, run(*qemu, program, "predict", *cat, cwd=tmp_path))


@pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap and chroot need root")
def test_an_old_debian_without_a_compiler(sdk, cat, tmp_path):
    """Debian 11 has glibc 2.31, and none of the libraries for pictures."""
    root = tmp_path / "root"
    run("debootstrap", "--variant=minbase", "bullseye", root, cwd=tmp_path)
    inside = root / tmp_path.relative_to("/")
    shutil.copytree(sdk, inside / sdk.name, symlinks=True)
    for name in *cat, "predict":
        shutil.copy(tmp_path / name, inside)
    shutil.copytree(PYTHON.parents[1], root / "python", symlinks=True, ignore=only_python)
    wheel = built("*-abi3-*.whl")
    run(PYTHON, "-m", "pip", "install", "--target", inside / "packages", wheel, cwd=tmp_path)

    def there(command):
        # The loader finds an executable's own folder through /proc.
        script = f"mount -t proc proc /proc && cd {tmp_path} && {command} {' '.join(cat)}"
        return run("unshare", "--mount", "chroot", root, "sh", "-c", script, cwd=tmp_path)

    assert there("./predict").startswith(CAT)
    assert re.search(PRINTED_CAT, there(f"{sdk.name}/bin/ferrule predict --draw drawn"))
    python = "PYTHONPATH=packages /python/bin/python3.12"
    assert re.search(PRINTED_CAT, there(f"{python} -m ferrule predict"))


def only_python(_, names):
    return [name for name in names if re.match(r"x86_64-conda|gcc|libstdc|libgcc", name)]


def test_the_gpu_check_rehearsed_on_the_simulated_gpu(tmp_path):
    assert built("*-gpu-check.tar.xz").stat().st_size < 60e6
    tree = unpacked("*-gpu-check.tar.xz", tmp_path)
    (tree / "build/release").mkdir(parents=True)
    (tree / "build/release/simulated").symlink_to(simulated_folder())
    run(PYTHON, "-m", "venv", "venv", cwd=tmp_path)
    # What a machine with PyTorch and torchvision has.
    run("venv/bin/pip", "install", "numpy", "pillow", cwd=tmp_path)
    rehearsal = tree / "bench/gpu_report.py", "--rehearse", "--minutes", 30
    run("venv/bin/python", *rehearsal, cwd=tmp_path)
    assert len(re.findall(r"\d+ passed", (tree / "build/gpu-report.md").read_text())) == 2
