"""A pytest plug-in that shows what did not run.

The log names the instruction sets, and `--strict-skips` fails any skip that is not EXPECTED.
`--skip-unimportable` is for offline machines, which lack some of the judges.
"""

import re

import pytest

from ferrule import _core

# Missing hardware, and the cases that need another version of Paddle than the installed one.
EXPECTED = re.compile(r"GPU|CUDA|TF32|VNNI|AVX-512|the processor lacks|Paddle 2|version of Paddle")
ISAS = ("avx512bf16", "avx512vnni", "avx512", "avx2vnni", "avx2", "neondot", "neon", "portable")
HAS_VNNI = _core.has_isa("avx512vnni") or _core.has_isa("avx2vnni")


def use_isa(isa, monkeypatch):
    if not _core.has_isa(isa):
        pytest.skip(f"the processor lacks {isa}")
    monkeypatch.setenv("FERRULE_ISA", isa)


def pytest_addoption(parser):
    parser.addoption("--strict-skips", action="store_true", help="fail on unexpected skips")
    parser.addoption(
        "--skip-unimportable", action="store_true", help="skip files that need a missing package"
    )


def pytest_terminal_summary(terminalreporter):
    ran = [isa for isa in ISAS if _core.has_isa(isa)]
    absent = ", ".join(isa for isa in ISAS if isa not in ran)
    terminalreporter.write_line(f"cpu's kernels ran for {', '.join(ran)}, and not for {absent}.")


def failed_if_unexpected(report, config):
    if config.getoption("strict_skips") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not EXPECTED.search(reason):
            report.outcome, report.longrepr = "failed", f"an unexpected skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return failed_if_unexpected((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    missing = report.failed and re.search(r"No module named '\w+'", str(report.longrepr))
    if missing and collector.config.getoption("skip_unimportable"):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, missing[0])
    return failed_if_unexpected(report, collector.config)
