"""Builds Paddle models in either format, and runs saved ones on Paddle's unoptimized executor.

It works with Paddle 2.6 too, which writes only the older format but has more of the old operators.
"""

import contextlib
import warnings
from pathlib import Path

import numpy as np
import pytest

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    paddle = pytest.importorskip("paddle", reason="needs paddlepaddle: `make judges`")

# Its handlers can hang a process that has crashed.
paddle.disable_signal_handler()

IS_PADDLE_3 = int(paddle.__version__.split(".")[0]) >= 3
FORMATS = ["pdmodel", "json"] if IS_PADDLE_3 else ["pdmodel"]


@contextlib.contextmanager
def static_mode(form):
    """Gives an executor, and a scope of its own."""
    paddle.enable_static()
    older = form == "pdmodel" and IS_PADDLE_3
    try:
        with (
            paddle.pir_utils.OldIrGuard() if older else contextlib.nullcontext(),
            paddle.static.scope_guard(paddle.static.Scope()),
            paddle.utils.unique_name.guard(),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield paddle.static.Executor(paddle.CPUPlace())
    finally:
        paddle.disable_static()


def in_json():
    return paddle.framework.in_pir_mode()


def weight(array):
    """A parameter of the program that is being built."""
    initializer = paddle.nn.initializer.Assign(array)
    return paddle.create_parameter(array.shape, array.dtype.name, default_initializer=initializer)


def operator(kind, inputs, outputs, **attributes):
    """An operator of the older format, as it is stored. `outputs` maps slots to element types."""
    block = paddle.static.default_main_program().current_block()
    results = {
        slot: block.create_var(name=paddle.utils.unique_name.generate(kind), dtype=dtype)
        for slot, dtype in outputs.items()
    }
    block.append_op(type=kind, inputs=inputs, outputs=results, attrs=attributes)
    return list(results.values())


def feed_of(arrays):
    return {f"x{i}": array for i, array in enumerate(arrays)}


def save(build, arrays, folder, form, dynamic=(), adjust=lambda: None):
    """Saves `build` of inputs like these arrays, with the axes in `dynamic` left open.

    `adjust` may change the weights, which are in the global scope by then.
    """
    with static_mode(form) as executor:
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup):
            paddle.seed(0)
            inputs = [
                paddle.static.data(
                    name, [-1 if a in dynamic else n for a, n in enumerate(x.shape)], x.dtype.name
                )
                for name, x in feed_of(arrays).items()
            ]
            try:
                outputs = build(*inputs)
            except (TypeError, ValueError) as error:
                if form == "pdmodel" and "must be Value" in str(error):
                    pytest.skip("only Paddle 2 can write this in the older format")
                raise
        executor.run(startup)
        adjust()
        outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        prefix = str(folder / "model")
        paddle.static.save_inference_model(prefix, inputs, outputs, executor, program=main)
    return folder / f"model.{form}"


def paddle_outputs(path, *feeds):
    """For each feed, the outputs of the program in this file."""
    path = Path(path)
    with static_mode(path.suffix[1:]) as executor:
        program, _, outputs = paddle.static.load_inference_model(
            str(path.with_suffix("")), executor
        )
        if not in_json():
            # Declared shapes do not bind Paddle's own predictor either.
            for variable in program.list_vars():
                variable.desc.set_need_check_feed(False)
        return [
            [np.array(y) for y in executor.run(program, feed, outputs, return_numpy=False)]
            for feed in feeds
        ]
