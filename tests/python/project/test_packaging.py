"""Ferrule as others install it: each way gives a working program outside the checkout."""

import sys

import pytest
from support import ROOT
from support.backend_list import skip_if_missing
from support.processes import build_go, run

import ferrule


@pytest.fixture
def demo(tmp_path):
    """A folder with the example's model.onnx and image.npy, whose stripes are of class 4."""
    assert "the model says 60" in run(
        sys.executable, ROOT / "examples/classifier.py", ".", cwd=tmp_path
    )
    return tmp_path


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The C++ library in `prefix`, which is not where it was installed."""
    if not (ROOT / "build/release/bin/ferrule").exists():
        pytest.skip("the C++ library is not built: run `make test`")
    run("cmake", "--install", ROOT / "build/release", "--prefix", tmp_path / "first", cwd=tmp_path)
    (tmp_path / "first").rename(tmp_path / "prefix")
    monkeypatch.setenv("PKG_CONFIG_PATH", str(next(tmp_path.glob("prefix/**/pkgconfig"))))


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("language", ["c", pytest.param("go", marks=pytest.mark.heavy)])
def test_examples_of_the_c_interface(language, shared, tmp_path):
    source = ROOT / f"examples/{language}/predict.{language}"
    if language == "c":
        flags = run("pkg-config", "--cflags", "--libs", "ferrule", cwd=tmp_path).split()
        strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"
        run("cc", *strict, source, *flags, "-o", "predict", cwd=tmp_path)
    else:
        assert run("gofmt", "-d", source, cwd=tmp_path) == ""
        build_go(source, "predict", cwd=tmp_path)
    model = shared / "models/yolox_nano/yolox_nano.onnx"
    ferrule.with_preset(model, "yolox").save(tmp_path / "model.onnx")
    found = run("./predict", "model.onnx", shared / "photos/chelsea.png", cwd=tmp_path)
    # ONNX Runtime finds a cat, COCO's class 15, with this score.
    assert found.startswith("15 0.62 [")


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_an_installed_executable_finds_an_engines_wheel(backend, demo, monkeypatch):
    skip_if_missing(backend)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    command = "prefix/bin/ferrule", "run", "model.onnx", "-i", "image.npy", "--backend", backend
    assert f"pip install {backend}" in run("prefix/bin/ferrule", "backends", cwd=demo)
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    assert "scores" in run(*command, "--no-fallback", cwd=demo)


@pytest.mark.usefixtures("installed")
def test_an_installation_names_no_folder_of_the_build(tmp_path):
    files = [path for path in (tmp_path / "prefix").rglob("*") if path.is_file()]
    assert [path.name for path in files if bytes(ROOT) + b"/" in path.read_bytes()] == []


@pytest.mark.usefixtures("installed")
def test_find_package(demo):
    prefix = f"-DCMAKE_PREFIX_PATH={demo / 'prefix'}"
    run("cmake", "-S", ROOT / "examples/cpp", "-B", "example", "-G", "Ninja", prefix, cwd=demo)
    run("cmake", "--build", "example", cwd=demo)
    assert run("example/classify", "model.onnx", "image.npy", cwd=demo).startswith("class 4,")
    assert "scores" in run("prefix/bin/ferrule", "run", "model.onnx", "-i", "image.npy", cwd=demo)


@pytest.mark.parametrize(
    "source", ["wheel", *(pytest.param(x, marks=pytest.mark.heavy) for x in ("git", "archive"))]
)
def test_pip_install(source, demo, monkeypatch):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        # From the objects of `make install`.
        again = "--no-build-isolation", f"--config-settings=build-dir={ROOT}/build/wheel"
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", *again, "-w", "dist", ROOT, cwd=demo)
    elif source == "archive":
        run(sys.executable, "-m", "build", "--sdist", "-o", "dist", ROOT, cwd=demo)
    if source != "wheel":
        # With the compiler and the relative paths of `make test-clang`, ccache has the objects.
        monkeypatch.setenv("CXX", "clang++-19")
        monkeypatch.setenv("SKBUILD_BUILD_DIR", "build/clang")
        for variable in "TMPDIR", "CCACHE_BASEDIR":
            monkeypatch.setenv(variable, str(demo))
    if source != "git":
        (requirement,) = (demo / "dist").iterdir()
    run(sys.executable, "-m", "venv", "venv", cwd=demo)
    run("venv/bin/pip", "install", requirement, cwd=demo)
    assert "scores" in run("venv/bin/ferrule", "run", "model.onnx", "-i", "image.npy", cwd=demo)
    program = "import ferrule, numpy; print(ferrule.Runtime('model.onnx').infer(numpy.load('image.npy'))[0].argmax())"  # noqa: E501
    assert run("venv/bin/python", "-c", program, cwd=demo) == "4\n"
