"""Builds what a release ships, into dist/. `make dist` installs what this needs, and runs it.

The compiler and the bundled libraries are conda-forge's, in build/dist, so the result does not
depend on the host's C library or on what .venv holds. See cmake/manylinux.cmake.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORK, DIST = ROOT / "build/dist", ROOT / "dist"
VERSION = re.search(r"project\(ferrule VERSION ([\d.]+)", (ROOT / "CMakeLists.txt").read_text())[1]
TOOLCHAIN = f"-DCMAKE_TOOLCHAIN_FILE={ROOT / 'cmake/manylinux.cmake'}"
# auditwheel lets only the host's policies be named.
POLICIES = {"x86_64": "manylinux_2_28_x86_64", "aarch64": "auto"}
AARCH64_ROOT = ROOT / "build/aarch64-libraries/usr"
LIBRARIES = {"x86_64": WORK / "libraries/lib", "aarch64": AARCH64_ROOT / "lib/aarch64-linux-gnu"}
# The first Python whose stable ABI nanobind can use.
ABI3_PYTHON = WORK / "toolchain/bin/python3.12"

ENVIRONMENTS = {
    "toolchain": "gxx_impl_linux-64=12 sysroot_linux-64=2.28 python=3.12 pip",
    "libraries": "freetype libjpeg-turbo libpng libraqm libwebp-base yaml-cpp-static=0.8 zlib",
    "old-runtime": "--no-deps libstdcxx-ng=7.3",
}
# What is compiled in or bundled, by the package that has its licence. NOTICE lists the same.
CONDA_PARTS = """fribidi graphite2 libfreetype6 libglib libgomp libharfbuzz libiconv libjpeg-turbo
    libpng libraqm libwebp-base pcre2 yaml-cpp-static"""
DEBIAN_PARTS = """fonts-dejavu-core libcli11-dev libfmt-dev libhwy-dev libprotozero-dev
    libxxhash-dev nlohmann-json3-dev"""


def run(*words, **environment):
    # auditwheel looks for patchelf on the path.
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | {k: str(v) for k, v in environment.items()}
    subprocess.run(list(map(str, words)), cwd=ROOT, env=environment, check=True)


def empty(name):
    shutil.rmtree(WORK / name, ignore_errors=True)
    (WORK / name).mkdir(parents=True)
    return WORK / name


def only(folder):
    (entry,) = folder.iterdir()
    return entry


def expose_glib(architecture):
    """Has HarfBuzz ask for GLib by its file's full name, and returns that file.

    Under its usual name auditwheel leaves GLib to the system, and slim systems lack it.
    """
    links = "libharfbuzz.so.0", "libglib-2.0.so.0"
    harfbuzz, glib = ((LIBRARIES[architecture] / name).resolve() for name in links)
    patched = harfbuzz.with_name("patched")
    run("patchelf", "--replace-needed", links[1], glib.name, "--output", patched, harfbuzz)
    patched.replace(harfbuzz)
    return glib


def fetch_toolchain():
    if not os.environ.get("CONDA"):
        sys.exit("error: this needs micromamba, mamba or conda, and `make dist` found none")
    for name, packages in ENVIRONMENTS.items():
        stamp = WORK / name / "packages.txt"
        if not stamp.exists() or stamp.read_text() != packages:
            shutil.rmtree(WORK / name, ignore_errors=True)
            options = "--yes --quiet --override-channels --channel conda-forge"
            run(os.environ["CONDA"], "create", "-p", WORK / name, *f"{options} {packages}".split())
            stamp.write_text(packages)
    # This compiler would write its own folder into the run path of all that it links.
    for specs in (WORK / "toolchain/lib/gcc").glob("*/*/specs"):
        plain = re.sub(r"%\{!static:-rpath [^}]*\}", "", specs.read_text())
        specs.unlink()  # it may be a hard link into conda's cache
        specs.write_text(plain)
    glib = expose_glib("x86_64")
    # conda writes its prefix into GLib, as the folder for translations that nothing here reads.
    prefix = bytes(WORK / "libraries")
    glib.write_bytes(glib.read_bytes().replace(prefix, b"/nonexistent".ljust(len(prefix), b"/")))


def copy_conda_licences(folder, environment, names):
    for name in names.split():
        (record,) = (environment / "conda-meta").glob(f"{name}-[0-9]*.json")
        package = Path(json.loads(record.read_text())["link"]["source"])
        for texts in package.glob("*/licenses"):
            shutil.copytree(texts, folder / name, dirs_exist_ok=True)


def copy_licences(folder, architecture):
    folder.mkdir(parents=True, exist_ok=True)
    documents = [Path("/usr/share/doc", name) for name in DEBIAN_PARTS.split()]
    if architecture == "aarch64":
        documents += (AARCH64_ROOT / "share/doc").glob("*/")
    else:
        copy_conda_licences(folder, WORK / "libraries", CONDA_PARTS)
    for text in (each / "copyright" for each in documents):
        if text.exists():
            shutil.copy(text, folder / f"{text.parent.name}.txt")


def unpacked(wheel, name):
    run(sys.executable, "-m", "wheel", "unpack", wheel, "-d", folder := empty(name))
    return only(folder)


def packed(tree):
    run(sys.executable, "-m", "wheel", "pack", tree, "-d", folder := empty("packed"))
    return only(folder)


def describe(tree, project, architecture, requirements=()):
    """Makes a folder of files that need no particular Python an unpacked wheel."""
    info = tree / f"{project}-{VERSION}.dist-info"
    info.mkdir()
    fields = ["Metadata-Version: 2.1", f"Name: {project}", f"Version: {VERSION}"]
    fields += [f"Requires-Dist: {each}" for each in requirements]
    (info / "METADATA").write_text("\n".join(fields) + "\n")
    tag = f"py3-none-linux_{architecture}"
    (info / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
    return info


def repaired(tree, architecture, *options):
    """The tree as a wheel with renamed copies of the libraries that the system may lack.

    auditwheel fails if anything in it needs a later system than the policy's.
    """
    policy = "--plat", POLICIES[architecture], "--only-plat"
    repair = sys.executable, "-m", "auditwheel", "repair", *policy, *options
    search = {"AUDITWHEEL_LD_LIBRARY_PATH": LIBRARIES[architecture]}
    run(*repair, "-w", result := empty("repaired"), packed(tree), **search)
    return only(result)


def publish(file):
    shutil.move(file, DIST / file.name)


def archive(tree, name, suffix):
    def anonymous(member):
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    with tarfile.open(WORK / f"{name}.tar.{suffix}", f"w:{suffix}") as file:
        file.add(tree, name, filter=anonymous)
    publish(WORK / f"{name}.tar.{suffix}")


def source():
    run(sys.executable, "-m", "build", "--sdist", "-o", folder := empty("source"))
    publish(only(folder))


def wheels():
    """One for Python 3.12 and later, and one for this Python if it is older."""
    fetch_toolchain()
    for python in [ABI3_PYTHON, *([sys.executable] if sys.version_info < (3, 12) else [])]:
        settings = f"build-dir={WORK}/build-{{wheel_tag}}", "cmake.define.FERRULE_ONEDNN=OFF"
        options = [f"--config-settings={each}" for each in (*settings, f"cmake.args={TOOLCHAIN}")]
        run(python, "-m", "pip", "wheel", "--no-deps", "-w", raw := empty("raw"), *options, ".")
        tree = unpacked(only(raw), "wheel")
        copy_licences(next(tree.glob("*.dist-info")) / "licenses/bundled", "x86_64")
        publish(repaired(tree, "x86_64"))


def installed(build, *options):
    run("cmake", "-B", build, "-G", "Ninja", "--log-level=WARNING", *options)
    run("cmake", "--build", build, "--target", "ferrule_executable", "ferrule_plugins")
    run("cmake", "--install", build, "--prefix", tree := empty("installed"))
    return tree


def sdk_tree(tree, architecture, *options):
    """auditwheel bundles for an SDK too: those of a project named `lib` go to lib/ferrule."""
    link = tree / "lib/libferrule.so"
    target = link.readlink()
    link.unlink()
    info = describe(tree, "lib", architecture)
    tree = unpacked(repaired(tree, architecture, "--lib-sdir", "/ferrule", *options), "sdk")
    shutil.rmtree(tree / info.name)
    (tree / "lib/libferrule.so").symlink_to(target)
    copy_licences(tree / "share/doc/ferrule/bundled", architecture)
    return tree


def sdk():
    """Also the wheel of the oneDNN plug-in, which is too large for the main one.

    oneDNN's folder joins each after auditwheel, which would take the C++ runtime in it for the
    system's, and give the plug-in another OpenMP than oneDNN's.
    """
    fetch_toolchain()
    tree = installed(WORK / "build-sdk", TOOLCHAIN, "-DCMAKE_INSTALL_LIBDIR=lib")
    engine = Path(shutil.move(tree / "lib/ferrule_onednn", empty("engine")))
    shutil.copy(ROOT / ".venv/sdk/lib/libgomp.so.1", engine)
    copy_conda_licences(engine, ROOT / ".venv/sdk", "libgomp libstdcxx onednn")
    in_engine = "--exclude", "libfdnn.so.3", "--exclude", "libgomp.so.1"

    own = empty("onednn")
    (own / "ferrule").mkdir()
    shutil.copy(tree / "lib/libferrule_onednn.so", own / "ferrule")
    describe(own, "ferrule_onednn", "x86_64", [f"ferrule=={VERSION}"])
    own = unpacked(repaired(own, "x86_64", "--exclude", "libferrule.so.*", *in_engine), "onednn")
    shutil.copytree(engine, own / "ferrule" / engine.name)
    publish(packed(own))

    tree = sdk_tree(tree, "x86_64", *in_engine)
    shutil.copytree(engine, tree / "lib" / engine.name)
    archive(tree, f"ferrule-{VERSION}-linux-x86_64", "gz")


def aarch64():
    """With Debian's cross compiler and libraries: conda-forge's are not all there for it."""
    run("scripts/install_packages.sh", "g++-aarch64-linux-gnu")
    run("scripts/fetch_aarch64_libraries.sh", AARCH64_ROOT.parent)
    expose_glib("aarch64")
    options = "--preset", "aarch64", "-DFERRULE_TESTS=OFF", "-DCMAKE_INSTALL_LIBDIR=lib"
    tree = sdk_tree(installed(WORK / "build-aarch64", *options), "aarch64")
    archive(tree, f"ferrule-{VERSION}-linux-aarch64", "gz")


def gpu_check():
    """What bench/gpu_report.py needs on an offline machine that has Python 3.12 and PyTorch."""
    tree = empty("gpu-check")
    (wheel,) = DIST.glob(f"ferrule-{VERSION}-cp312-abi3-*.whl")
    # The benchmark exports its networks with onnxscript.
    judges = "onnx==1.24.*", "onnxruntime", "onnxscript", "pytest-xdist", "hypothesis", "ml_dtypes"
    install = "install", "--quiet", "--no-compile", "--target", tree / "packages"
    run(ABI3_PYTHON, "-m", "pip", *install, wheel, *judges)
    # NumPy and SymPy must stay the ones that the machine's PyTorch works with.
    for pattern in "numpy*", "*sympy*", "mpmath*", "bin", "onnxruntime/capi/libonnxruntime.so*":
        for path in (tree / "packages").glob(pattern):
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    sources = shutil.ignore_patterns("__pycache__", "vision", "compat", "project")
    for folder in "bench", "tests/python":
        shutil.copytree(ROOT / folder, tree / folder, ignore=sources)
    shutil.copy(ROOT / "pyproject.toml", tree)
    archive(tree, f"ferrule-{VERSION}-gpu-check", "xz")


PARTS = {part.__name__: part for part in (source, wheels, sdk, aarch64, gpu_check)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    DIST.mkdir(exist_ok=True)
    for name in parts:
        PARTS[name]()


if __name__ == "__main__":
    main()
